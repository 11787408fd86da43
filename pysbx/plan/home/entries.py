"""Enter the list of what the agent profile shows into the file policy."""

import os

from pysbx.paths.resolve import is_within, parent_of
from pysbx.plan.files.policy import PRIVATE_HOME, Entry, FilePolicy, OpenPolicy
from pysbx.plan.home.redaction import content_of, read_settings
from pysbx.plan.home.survey import is_tool_state
from pysbx.policy.home import home_folder
from pysbx.policy.model import Home, PrivateView

_LOGIN_SCRIPT = "/etc/profile"
_CLOSED = Entry("hidden", "only what is listed is shown here", "view")
_CACHE = Entry("write", "a cache, whose changes stay private", "list")
# Every tool keeps its state in these, even if a workspace lies there too.
_SHARED = (".config", ".cache", ".local", ".local/share", ".local/state")


def enter_list(policy: OpenPolicy, home: Home, view: PrivateView) -> None:
    """Call this before the profile's own rules are entered, which then take precedence."""
    for path in view.private_homes:
        policy.entries[path] = PRIVATE_HOME
    if not view.lasting_home:
        policy.entries |= dict.fromkeys(home.private, _CLOSED)
    for path, origin, is_folder, takes_programs in home.readable:
        entry = Entry("read", origin, "list", is_folder)
        if takes_programs and policy.deciding(path)[1] == PRIVATE_HOME:
            # The private folder gets a link to each program. At this depth, `../lib` still works.
            beside = f"{parent_of(path)}/.host-{os.path.basename(path)}"
            policy.entries[beside], policy.moved[beside] = entry, path
        else:
            policy.entries[path] = entry
    policy.entries |= dict.fromkeys(dict(view.layered_caches), _CACHE)
    policy.links.update(home.links)


def close_the_ways(policy: OpenPolicy, home: Home) -> None:
    """Make the folders read-only that are in the private home only as the way to something shown.

    A write to one, as in `mv report ..`, is meant for the host's folder, and so must fail.
    """
    top = home_folder()
    if policy.entries.get(top) != PRIVATE_HOME:
        return
    for path in (*policy.entries, *policy.links):
        if is_within(path, top) and not is_tool_state(path, top):
            first = f"{top}/{path[len(top) + 1 :].partition('/')[0]}"
            if first != path:
                policy.entries.setdefault(first, _CLOSED)
    above = parent_of(home.project)
    if policy.deciding(above)[0] == top and above[len(top) + 1 :] not in _SHARED:
        policy.entries.setdefault(above, _CLOSED)


def unwritten_copies(home: Home, policy: FilePolicy) -> dict[str, bytes]:
    """Return the settings files that lie in no private home, and so must be mounted one by one."""
    entries = ((copy, policy.deciding(copy.path)[1]) for copy in home.copies)
    return {
        copy.path: content_of(copy)
        for copy, entry in entries
        if entry != PRIVATE_HOME
        if (entry.access in ("hidden", "private") and os.path.isfile(copy.source))
        or (entry.access == "read" and copy.is_always_made)
    }


def login_script(policy: FilePolicy) -> dict[str, bytes]:
    """Return /etc/profile with PATH kept, if it would replace that, as Debian's does.

    Agents run `bash -lc`, and the user's start-up files, which would mend PATH, are not shown.
    """
    content = read_settings(_LOGIN_SCRIPT) if policy.access(_LOGIN_SCRIPT) == "read" else None
    if not content or b'PATH="/' not in content:
        return {}
    ending = b"\nPATH=${pysbx_path:+$pysbx_path:}$PATH; unset pysbx_path\n"
    return {_LOGIN_SCRIPT: b"pysbx_path=$PATH\n" + content + ending}
