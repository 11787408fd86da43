"""Read git's files within limits. A command may have written any of them."""

import os
import stat
import time

from pysbx._errors import SHORTAGES, ProfileError
from pysbx._text import printable
from pysbx.paths.resolve import resolve

MAX_PATH = 4096
MAX_PLACES = 32768  # that one launch protects

_CLOCK_REALTIME_COARSE = 5
_SECOND = 10**9


class Allowance:
    """A number of bytes that several files share, so that many files cost no more than one."""

    def __init__(self, size: int, what: str) -> None:
        self._left = self._size = size
        self._what = what

    def read(self, path: str) -> bytes:
        """Return a whole file, or refuse it. Its end may hold the very line that matters."""
        size = _size_of(path)
        self.spend(path, size)
        return _read(path, size)

    def spend(self, path: str, size: int) -> None:
        if size > self._left:
            raise too_much(path, f"{self._size // 1024:,} KiB of {self._what}")
        self._left -= size


def too_much(path: str, limit: str) -> ProfileError:
    return ProfileError(
        f"cannot tell what git would run: {printable(path)} goes past the limit of {limit}.",
        fix="look at what has put it there, or pass --no-protect-metadata",
    )


def read_start(path: str, size: int) -> bytes:
    """Return up to `size` bytes of a regular file, and nothing for any other path."""
    return _read(path, min(size, _size_of(path)))


def read_pointer(path: str, prefix: str = "") -> str | None:
    """Return the path in a `.git`, `commondir` or `gitdir` file."""
    # git takes up to 1 MiB, so padding with line ends must not hide the path.
    text = os.fsdecode(read_start(path, 2**20).rstrip(b"\r\n").partition(b"\0")[0])
    if not text.startswith(prefix) or not 0 < len(text) - len(prefix) < MAX_PATH:
        return None
    return os.path.join(os.path.dirname(path), text[len(prefix) :])


def real_path(path: str) -> str:
    """Return a path without its symlinks, or as it is if the kernel could not follow it either."""
    try:
        return resolve(path).path
    except ProfileError:
        return os.path.normpath(path)


def entries_of(folder: str, most: int) -> list[os.DirEntry[str]]:
    """Return up to `most` entries of a folder, and none if it cannot be listed."""
    try:
        with os.scandir(folder) as entries:
            return [entry for _, entry in zip(range(most), entries, strict=False)]
    except OSError:
        return []


def file_clock() -> int:
    """Return the time by the clock that stamps files, which lags behind the usual one."""
    return time.clock_gettime_ns(_CLOCK_REALTIME_COARSE)


def is_since(stamp: int, moment: int) -> bool:
    """Say whether a file's time may be at or after a moment. Some file systems round it down."""
    return stamp >= moment or (stamp % _SECOND == 0 and stamp + 2 * _SECOND > moment)


def _size_of(path: str) -> int:
    try:
        status = os.stat(path)
    except OSError:
        return 0
    return status.st_size if stat.S_ISREG(status.st_mode) else 0


def _read(path: str, size: int) -> bytes:
    if not size:
        return b""
    try:
        fd = os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY)
    except (FileNotFoundError, PermissionError):
        return b""
    except OSError as error:
        if error.errno in SHORTAGES:
            raise
        raise ProfileError(f"cannot read {printable(path)}: {error.strerror}.") from None
    try:
        # git replaces its files by renaming, so this may be a newer and longer one.
        now = os.fstat(fd)
        return os.read(fd, min(now.st_size, 2 * size + 2**16)) if stat.S_ISREG(now.st_mode) else b""
    finally:
        os.close(fd)
