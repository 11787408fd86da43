"""Ask the user's own remotes what they hold, since a command can forge the result of a fetch."""

import os
import re
from contextlib import suppress

from pysbx.gitwrite import unreviewed
from pysbx.gitwrite.confined import ConfinedGit, profile_for
from pysbx.gitwrite.keeping import TROUBLE
from pysbx.gitwrite.refs import OBJECT
from pysbx.gitwrite.rules import folder_of, remote_urls
from pysbx.gitwrite.sides import Place
from pysbx.policy.model import Profile

_FOR_THE_NETWORK = ("/etc", "/run/systemd/resolve")
_PASSED_ON = ("SSH_AUTH_SOCK", "SSL_CERT_FILE", "GIT_SSL_CAINFO")


def tips_of_remotes(place: Place, outer: Profile | None) -> set[str]:
    """Return the remotes' branches and tags. `outer` has the network that may be used to ask.

    The git that asks has none of the repository's settings, and sees nothing a command can write.
    """
    tips: set[str] = set()
    for url in remote_urls(place.mirror.common):
        folder = folder_of(url, place.checkout)
        if (
            unreviewed.has(url)
            or url.startswith("-")
            or (folder and folder not in place.rules.remotes)
        ):
            continue
        if folder:
            profile = profile_for(place.rules, [folder])
        elif outer and outer.network.mode != "off":
            network = outer.network._replace(publish_ports=(), on_connect=None)
            profile = profile_for(place.rules, _FOR_THE_NETWORK)._replace(network=network)
        else:
            continue
        git = ConfinedGit(place.rules.programs[0], profile, place.work_folder)
        variables = {name: os.environ[name] for name in _PASSED_ON if name in os.environ}
        try:
            with suppress(*TROUBLE):
                variables["GIT_WORK_TREE"] = ""
                listed = git.run(variables, "ls-remote", "--heads", "--tags", folder or url)
                tips.update(re.findall(f"(?m)^({OBJECT})\t", os.fsdecode(listed)))
        finally:
            git.close()
    return tips
