"""Have git inside pass over the hidden files that it does not track.

Otherwise `git add -A` would commit a hidden .env as empty, and a later `git checkout .` on the host
would empty the real one.
"""

import os
from contextlib import suppress

from pysbx._native.calls import open_exact
from pysbx.git import layout, sources
from pysbx.git.config import parse_config
from pysbx.git.reading import read_start, real_path
from pysbx.paths.resolve import is_within
from pysbx.plan.files.policy import FilePolicy
from pysbx.policy.model import Profile
from pysbx.policy.secrets import fits

_MOST_BYTES = 2**20


def ignore_file(profile: Profile, files: FilePolicy) -> bytes:
    """Return the user's own ignore file with those files added, or nothing if it needs none."""
    workspace, home = profile.project, profile.view.home
    copied = [copy.source for copy in home.copies if copy.format == "public"] if home else []
    hidden = [
        path
        for path, entry in files.host.changes
        if entry.shown is not None and not entry.is_folder and is_within(path, workspace)
    ]
    folders = (workspace, *layout.folders_above(workspace)) if hidden else ()
    checkout = next((each for each in folders if os.path.exists(f"{each}/.git")), workspace)
    text = os.fsdecode(read_start(f"{checkout}/.gitignore", _MOST_BYTES)) if hidden else ""
    lines = [line.rstrip(" \r") for line in text.split("\n") if not line.startswith("#")]
    names = [os.path.relpath(path, checkout) for path in hidden]
    if not (names := [name for name in names if not _is_plainly_ignored(name, lines)]):
        return b""
    escaped = ("".join(map(_escaped, name)) for name in names)
    own = _users_own(checkout, files, copied)
    return own + os.fsencode("".join(f"\n/{name}" for name in escaped))


def _is_plainly_ignored(path: str, lines: list[str]) -> bool:
    """Spot the usual case, in which git's settings can stay as they are."""
    name = os.path.basename(path)
    is_taken_back = any(line[:1] == "!" and fits(name, line[1:]) for line in lines)
    return not is_taken_back and any(fits(name, line) or line == f"/{path}" for line in lines)


def _escaped(letter: str) -> str:
    return "?" if letter in "\r\n" else f"\\{letter}" if letter in "\\*?[ " else letter


def _users_own(checkout: str, files: FilePolicy, copied: list[str]) -> bytes:
    path = f"{os.environ.get('XDG_CONFIG_HOME') or os.path.expanduser('~/.config')}/git/ignore"
    common = layout.common_folder(layout.git_folder_of(checkout))
    for file in (*sources.user_files(checkout), f"{common}/config"):
        for setting in parse_config(read_start(file, _MOST_BYTES)):
            if setting.key == "core.excludesfile":
                path = os.path.join(checkout, sources.expand_path(setting.value))
    # A command may have written that setting, so it must not bring in a file that is hidden.
    path = real_path(path)
    is_covered = files.host_path(path) != path or files.access(path) not in ("read", "write")
    if path in copied or (not is_covered and files.host.access(path) in ("read", "write")):
        with suppress(OSError):
            fd = open_exact(path)
            try:
                return read_start(f"/proc/self/fd/{fd}", _MOST_BYTES)
            finally:
                os.close(fd)
    return b""
