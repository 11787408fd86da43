"""The one walk of the workspace that finds both its .env files and its nested repositories."""

from pysbx._typing import NamedTuple
from pysbx.plan.files.scan import Match, find_matches
from pysbx.profile.model import Glob, Profile

_ENV_FILES = "**/{.env,.env[._-]*,*.env,.dev.vars,.flaskenv}"
# A scan does not enter what it matches. These hold most of a workspace's files, none the user's.
_NOT_ENTERED = "**/{node_modules,site-packages,.git,.cache}"
_DEEPEST_REPOSITORY = 2  # levels below the workspace


class Findings(NamedTuple):
    env_files: list[Match]  # and the folders that cannot be searched
    repositories: list[str]  # the folders near the top that have a .git


def scan_workspace(profile: Profile) -> Findings:
    workspace = profile.workspace
    env_files = Glob(workspace, _ENV_FILES, "--hide-secrets")
    globs = [env_files] * profile.hide_secrets + [Glob(workspace, _NOT_ENTERED, "--hide-secrets")]
    depth = profile.glob_depth if profile.hide_secrets else _DEEPEST_REPOSITORY + 1
    matches = find_matches(globs, depth, ["/proc", "/dev"])
    levels = range(top := workspace.rstrip("/").count("/") + 2, top + _DEEPEST_REPOSITORY)
    return Findings(
        [match for match in matches if match.glob is env_files],
        [path[:-5] for path, _, _ in matches if path[-5:] == "/.git" and path.count("/") in levels],
    )
