"""Which of the launcher's descriptors a command may be given."""

import os
import stat
import warnings

from pysbx._errors import SandboxError
from pysbx._native._core import lib
from pysbx._native.calls import access_mode, checked, memory_file
from pysbx.launch.command.instructions import NULL, Command
from pysbx.paths.resolve import is_within
from pysbx.plan.build import Plan

MAX_COPIED_BYTES = 2**26

_NAMES = {0: "stdin", 1: "stdout", 2: "stderr"}


def checked_stream(fd: int, target: int) -> int:
    """Return the source for the command's descriptor `target`."""
    return _source(fd, target, checked(lib.sbx_stream_kind(fd)))


def _source(fd: int, target: int, kind: int) -> int:
    if kind & lib.SBX_IS_FOLDER:
        raise SandboxError(
            f"{_name_of(fd, target)} is a folder, and would lead out of the sandbox.",
            fix="grant the folder with --read or --write instead",
        )
    return NULL if kind & lib.SBX_IS_NULL else fd


def inherited_stream(fd: int) -> int:
    """Return the source for a standard stream that the command inherits.

    One that was closed at start-up may since have become any file of ours, so it becomes NULL.
    """
    kind = lib.sbx_stream_kind(fd)
    if kind == 0:
        return fd
    return NULL if kind < 0 or kind & lib.SBX_IS_CLOSED_ON_EXEC else _source(fd, fd, kind)


def guarded_streams(plan: Plan, command: Command, copies: list["Copy"]) -> tuple[list[int], bool]:
    """Return the descriptors to send, and whether the supervisor must feed stdin through a pipe.

    A command can open a descriptor again through /proc/self/fd, for writing too, so some input is
    replaced by a copy. Close what this adds to `copies` once the command has ended.
    """
    descriptors = []
    feed = False
    for target, fd in sorted(command.streams.items()):
        if fd < 0:
            continue
        descriptors.append(fd)
        if not plan.backend.has_filter or (target == 0 and command.private_stdin):
            continue
        mode = access_mode(fd)
        if mode != os.O_RDONLY and (target, mode) != (0, os.O_RDWR):
            continue
        status = os.fstat(fd)
        feed |= target == 0 and mode == os.O_RDONLY and stat.S_ISFIFO(status.st_mode)
        if stat.S_ISREG(status.st_mode) and _needs_a_copy(plan, fd, target, mode, status):
            copies.append(Copy(fd, _name_of(fd, target), status.st_size))
            descriptors[-1] = copies[-1].fd
            if target:
                _warn_of_copy(_name_of(fd, target))
    return descriptors, feed


def _needs_a_copy(plan: Plan, fd: int, target: int, mode: int, status: os.stat_result) -> bool:
    if not status.st_nlink:
        return target == 0  # such as the here-document from which a shell reads its script
    # Landlock stops a file from being opened again for writing, unless a grant lies above it.
    if mode == os.O_RDONLY and not plan.backend.has_view:
        return False
    path = os.readlink(f"/proc/self/fd/{fd}")
    policy, view = plan.files.host, plan.profile.view
    # Under a layer, the command writes a file of its own, and the host's must stay as it is.
    layered = [*view.private_folders, *[plan.profile.workspace] * view.has_draft]
    if any(is_within(path, root) for root in filter(None, (*layered, view.rootfs))):
        return True
    if policy.access(path) == "write":
        return False
    grants = (root for root, entry in policy.entries.items() if entry.access == "write")
    return mode == os.O_RDWR or any(is_within(path, root) for root in grants)


def _warn_of_copy(name: str) -> None:
    warnings.warn(
        f"{name} is a file that the policy protects, so the command gets a copy of it",
        RuntimeWarning,
        stacklevel=1,
    )


def _name_of(fd: int, target: int) -> str:
    return _NAMES.get(target, f"descriptor {fd}")


class Copy:
    """Stands in for a file that the command may read, but must not change."""

    def __init__(self, original: int, name: str, size: int) -> None:
        if size > MAX_COPIED_BYTES:
            raise SandboxError(
                f"{name} is a file that the command must not change, so it can only be given a "
                f"copy, and it is larger than {MAX_COPIED_BYTES >> 20} MiB.",
                fix="pass it through a pipe",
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
        """Close the copy, and move the caller's position on to where the command stopped."""
        try:
            if (reached := min(os.lseek(self.fd, 0, os.SEEK_CUR), self._size)) > self._start:
                os.lseek(self._original, reached, os.SEEK_SET)
        finally:
            os.close(self.fd)
            os.close(self._original)
