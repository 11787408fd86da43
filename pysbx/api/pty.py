"""The caller's side of a command's own terminal."""

import fcntl
import os
import struct
from contextlib import suppress

_TCGETS, _TIOCSWINSZ = 0x5401, 0x5414
_ICANON = 2
_SETTINGS = struct.Struct("12xI5xc14x")  # the local modes and the end-of-file key, of a termios


def window_size(size: tuple[int, int]) -> bytes:
    """Return rows and columns as the kernel takes them."""
    is_pair = isinstance(size, tuple | list) and len(size) == 2
    if not (is_pair and all(isinstance(each, int) and 0 < each < 2**16 for each in size)):
        raise ValueError("a pty's size is (rows, columns), each from 1 to 65535")
    return struct.pack("4H", *size, 0, 0)


def set_window_size(master: int, size: bytes) -> None:
    fcntl.ioctl(master, _TIOCSWINSZ, size)


def type_end_of_input(master: int) -> None:
    """Type Ctrl-D. Where lines are edited it takes two, as the first may only end a line."""
    with suppress(OSError):  # the command has ended, or has stopped reading
        modes, key = _SETTINGS.unpack(fcntl.ioctl(master, _TCGETS, bytes(_SETTINGS.size)))
        os.write(master, key * (2 if modes & _ICANON else 1))
