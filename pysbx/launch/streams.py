"""Which of the launcher's descriptors a command may be given."""

import os
import stat

from pysbx._errors import SandboxError
from pysbx.launch.instructions import NULL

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
