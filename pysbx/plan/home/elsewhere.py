"""The private folders of the container profile. Nothing can be mounted, so variables lead there."""

import os

from pysbx.paths.resolve import is_within, parent_of
from pysbx.paths.state import short_way_to
from pysbx.plan.files.policy import PRIVATE_HOME, Entry, OpenPolicy, rebase
from pysbx.plan.home.redaction import content_of, read_settings
from pysbx.policy import home as tables
from pysbx.policy.model import Home, Profile

_REAL = Entry("hidden", "the command has a private folder in its place", "view")
_OWN_HOME = Entry("write", PRIVATE_HOME.origin, "list")
_OWN_TMP = Entry("write", "the temporary folder of this workspace", "list")
_WORDS = (*tables.TOOL_HOMES, *tables.CACHE_HOMES, *sum(tables.SETTINGS.values(), ()))
_MOVABLE = {word[1:].partition("/")[0] for word in _WORDS if word[0] == "$"}


def without_mounts(home: Home) -> Home:
    """Leave out the copies for the system's folders, and have git's name each other from `~`."""
    top = tables.home_folder()
    copies = (
        copy._replace(renames=tuple((x, _from_home(y, top)) for x, y in copy.renames))
        for copy in home.copies
    )
    return home._replace(copies=tuple(copies), added=())


def _from_home(path: str, top: str) -> str:
    return rebase(path, top, "~") if is_within(path, top) else path


def grant_private_folders(policy: OpenPolicy, profile: Profile) -> None:
    """Grant the folders in the store, and plan a link there for all that a view would mount."""
    entries = policy.entries
    for beside, path in policy.moved.items():  # a folder of programs, which takes new ones too
        policy.links[beside] = path
        entries[path] = entries.pop(beside, _REAL)
    for path in entries.keys() - policy.moved.values() - {"/"}:
        is_on_top = policy.deciding(parent_of(path))[1] == PRIVATE_HOME
        if is_on_top and entries[path].access != "private":
            policy.links[path] = path
    _grant_what_cargo_finds(policy, profile)
    for real, folder in profile.view.kept_folders:
        if entries.get(real) == PRIVATE_HOME:
            entries[real] = _REAL
        entries[os.path.realpath(folder)] = _OWN_TMP if real == "/tmp" else _OWN_HOME


def _grant_what_cargo_finds(policy: OpenPolicy, profile: Profile) -> None:
    """Cargo looks for settings in each folder above a project, and stops at any it cannot read."""
    for copy in profile.view.home.copies if profile.view.home else ():
        above, found, _ = copy.path.rpartition("/.cargo/")
        is_on_the_way = found and is_within(profile.workspace, above or "/")
        if is_on_the_way and content_of(copy) == read_settings(copy.source):  # so it has no secret
            policy.entries[copy.source] = Entry("read", "a known settings file", "list", False)


def private_variables(profile: Profile) -> tuple[dict[str, str], str]:
    """Return the variables that lead to the private folders, and the same as Java's options."""
    folders = dict(profile.view.kept_folders)
    tmp = short_way_to(folders.pop("/tmp"))

    def moved(path: str) -> str:
        real = os.path.realpath(path) if path[:1] == "/" else ""
        around = max((x for x in folders if real and is_within(real, x)), key=len, default=None)
        return rebase(real, around, folders[around]) if around else path

    home = folders.get(tables.home_folder(), tmp)
    movable = _MOVABLE.union(*(program.variables for program in profile.programs))
    given = {name: os.environ[name] for name in movable if name in os.environ}
    given |= {name: value for name, value in profile.environment.set if name in movable}
    variables = {name: moved(value) for name, value in given.items() if moved(value) != value}
    kept = {name: value for name, value in profile.environment.set if name in ("HOME", "TMPDIR")}
    variables |= {"HOME": home, "TMPDIR": tmp} | kept
    return variables, f'-Duser.home="{home}" -Djava.io.tmpdir="{tmp}"'
