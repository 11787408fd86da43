"""A list of each run's placeholders, which tells later runs where a killed one has left some.

A journal holds absolute paths, with a NUL between them. Before them comes its workspace's device
and inode, and its path. It is only a hint, so a host without /dev/shm goes without.
"""

import fcntl
import os
from contextlib import suppress
from typing import NamedTuple

from pysbx._native.calls import open_exact
from pysbx.launch.setup.placeholders.removal import remove_unwanted
from pysbx.paths.resolve import is_within
from pysbx.plan.files.own_files import journal_folder

_MAX_BYTES = 2**22
# A journal whose workspace has been renamed gets this and the workspace's identity as its name.
_MOVED = "moved-"


class Journal(NamedTuple):
    path: str
    fd: int  # locked for as long as the run lasts

    def close(self, keep: bool) -> None:
        with suppress(OSError):
            fcntl.flock(self.fd, fcntl.LOCK_UN) if keep else os.unlink(self.path)
        os.close(self.fd)


def write(workspace: str, paths: tuple[str, ...]) -> Journal | None:
    folder = journal_folder()
    path = f"{folder}/{os.urandom(8).hex()}"
    try:
        with suppress(FileExistsError):
            os.mkdir(folder, 0o700)
        _require_ours(folder)
        fd = open_exact(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL)
    except OSError:
        return None
    with suppress(OSError):
        fcntl.flock(fd, fcntl.LOCK_EX)
        os.write(fd, os.fsencode("\0".join([f"{_identity(workspace)}:{workspace}", *paths])))
    return Journal(path, fd)


def reclaim(workspace: str) -> None:
    """Remove what killed runs have left, also in this workspace under an earlier name."""
    folder = journal_folder()
    try:
        _require_ours(folder)
        names = os.listdir(folder)
    except OSError:
        return
    for name in names:
        if not name.startswith(_MOVED) or name.startswith(f"{_MOVED}{_identity(workspace)}-"):
            with suppress(OSError):
                _reclaim(f"{folder}/{name}", workspace)


def _reclaim(path: str, workspace: str) -> None:
    with open(open_exact(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
        fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        content = file.read(_MAX_BYTES)
    if not content:  # its run has yet to lock it
        return
    paths = os.fsdecode(content).split("\0")
    identity, _, then = paths.pop(0).partition(":")
    paths = [each for each in paths if each.startswith("/")]
    is_here = identity == _identity(workspace)
    if is_here:
        paths += [workspace + each[len(then) :] for each in paths if is_within(each, then)]
    if not remove_unwanted(paths):
        return
    if is_here or identity == _identity(then):
        os.unlink(path)
    else:
        os.rename(path, f"{os.path.dirname(path)}/{_MOVED}{identity}-{os.urandom(4).hex()}")


def _identity(folder: str) -> str:
    try:
        status = os.stat(folder)
    except OSError:
        return "gone"
    return f"{status.st_dev:x}.{status.st_ino:x}"


def _require_ours(folder: str) -> None:
    """Raise if another user has made the folder since it was chosen."""
    if os.lstat(folder).st_uid != os.getuid():
        raise PermissionError
