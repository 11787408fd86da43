"""Which of the launcher's descriptors a command may be given."""

import fcntl
import os
import stat

from pysbx._errors import SandboxError
from pysbx._native.calls import memory_file
from pysbx.launch.instructions import NULL, Command
from pysbx.paths.resolve import is_within
from pysbx.plan.build import Plan

MAX_COPIED_BYTES = 2**26

_NULL_DEVICE = os.makedev(1, 3)
_NAMES = {0: "stdin", 1: "stdout", 2: "stderr"}


def checked_stream(fd: int, target: int) -> int:
    """The source for the command's descriptor `target`."""
    status = os.fstat(fd)
    if stat.S_ISDIR(status.st_mode):
        raise SandboxError(
            f"{_name_of(fd, target)} is a folder, and would lead out of the sandbox.\n"
            "grant the folder with --read or --write instead"
        )
    return NULL if stat.S_ISCHR(status.st_mode) and status.st_rdev == _NULL_DEVICE else fd


def inherited_stream(fd: int) -> int:
    """A standard stream that was closed at start-up may since have become any file of ours."""
    try:
        is_ours = not os.get_inheritable(fd)
    except OSError:
        return NULL
    return NULL if is_ours else checked_stream(fd, fd)


def guarded_streams(plan: Plan, command: Command, copies: list["Copy"]) -> tuple[list[int], bool]:
    """The descriptors to send, and whether stage two must feed stdin through a pipe of its own.

    A command can open a descriptor again through /proc/self/fd, for writing too. The caller must
    close what this adds to `copies`, once the command has ended.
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
        # A file with no name, such as a shell's here-document, is the caller's alone.
        if stat.S_ISREG(status.st_mode) and (not status.st_nlink or _only_a_mount_guards(plan, fd)):
            copies.append(Copy(fd, _name_of(fd, target), status.st_size))
            descriptors[-1] = copies[-1].fd
    return descriptors, feed


def _name_of(fd: int, target: int) -> str:
    return _NAMES.get(target, f"descriptor {fd}")


def _only_a_mount_guards(plan: Plan, fd: int) -> bool:
    """Landlock only grants, so inside a writable folder it protects nothing."""
    if plan.backend != "bwrap":
        return False
    path = os.readlink(f"/proc/self/fd/{fd}")
    roots = (root for root, entry in plan.files.entries.items() if entry.access == "write")
    return plan.files.access(path) != "write" and any(is_within(path, root) for root in roots)


class Copy:
    """Stands in for a file that the command may read, but must not change."""

    def __init__(self, original: int, name: str, size: int) -> None:
        if size > MAX_COPIED_BYTES:
            raise SandboxError(
                f"{name} is a file that the command must not change, so it can only be given a "
                f"copy, and it is larger than {MAX_COPIED_BYTES >> 20} MiB.\npass it through a pipe"
            )
        self._start = os.lseek(original, 0, os.SEEK_CUR)
        self._size = size
        self.fd = memory_file(os.pread(original, size, 0))
        try:
            os.lseek(self.fd, self._start, os.SEEK_SET)
            self._original = os.dup(original)
        except OSError:
            os.close(self.fd)
            raise

    def close(self) -> None:
        """The caller reads on from where the command stopped."""
        try:
            if (reached := min(os.lseek(self.fd, 0, os.SEEK_CUR), self._size)) > self._start:
                os.lseek(self._original, reached, os.SEEK_SET)
        finally:
            os.close(self.fd)
            os.close(self._original)
