"""Which of the launcher's descriptors a command may be given."""

import fcntl
import os
import stat

from pysbx._errors import SandboxError
from pysbx._native.calls import memory_file
from pysbx.launch.instructions import NULL, Command
from pysbx.plan.launch import Plan
from pysbx.profile.resolve import is_within

MAX_COPIED_BYTES = 2**26

_NULL_DEVICE = os.makedev(1, 3)
_NAMES = {0: "stdin", 1: "stdout", 2: "stderr"}


def checked_stream(fd: int, target: int) -> int:
    """The source for the command's descriptor `target`."""
    status = os.fstat(fd)
    if stat.S_ISDIR(status.st_mode):
        raise SandboxError(
            f"{_NAMES.get(target, f'descriptor {fd}')} is a folder, and would lead out of the "
            "sandbox.\ngrant the folder with --read or --write instead"
        )
    return NULL if stat.S_ISCHR(status.st_mode) and status.st_rdev == _NULL_DEVICE else fd


def inherited_stream(fd: int) -> int:
    """A standard stream that was closed at start-up may since have become any file of ours."""
    try:
        is_ours = not os.get_inheritable(fd)
    except OSError:
        return NULL
    return NULL if is_ours else checked_stream(fd, fd)


def guarded_streams(plan: Plan, command: Command, made: list[int]) -> tuple[list[int], bool]:
    """The descriptors to send, and whether stage two must feed stdin through a pipe of its own.

    A command can open a descriptor again through /proc/self/fd, for writing too. The caller must
    close what this adds to `made`.
    """
    descriptors = []
    feed = False
    for target, fd in sorted(command.streams.items()):
        if fd < 0:
            continue
        descriptors.append(fd)
        if plan.backend == "none" or (target == 0 and command.private_stdin):
            continue
        if fcntl.fcntl(fd, fcntl.F_GETFL) & (os.O_ACCMODE | os.O_PATH) != os.O_RDONLY:
            continue
        status = os.fstat(fd)
        feed |= target == 0 and stat.S_ISFIFO(status.st_mode)
        if stat.S_ISREG(status.st_mode) and (path := _path_unknown_to_landlock(plan, fd)):
            made.append(_copy(fd, path, status.st_size))
            descriptors[-1] = made[-1]
    return descriptors, feed


def _path_unknown_to_landlock(plan: Plan, fd: int) -> str | None:
    """Landlock only grants, so inside a writable folder only a mount protects a file."""
    if plan.backend != "bwrap":
        return None
    path = os.readlink(f"/proc/self/fd/{fd}")
    roots = (root for root, entry in plan.files.entries.items() if entry.access == "write")
    is_protected = plan.files.access(path) in ("read", "deny")
    return path if is_protected and any(is_within(path, root) for root in roots) else None


def _copy(fd: int, path: str, size: int) -> int:
    if size > MAX_COPIED_BYTES:
        raise SandboxError(
            f"{path} is protected, so the command can only be given a copy of it, and it is larger "
            f"than {MAX_COPIED_BYTES >> 20} MiB.\npass it through a pipe"
        )
    copy = memory_file(os.pread(fd, size, 0))
    os.lseek(copy, os.lseek(fd, 0, os.SEEK_CUR), os.SEEK_SET)
    return copy
