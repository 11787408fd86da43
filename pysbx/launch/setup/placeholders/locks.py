"""The locks by which runs share a placeholder. A mount falls off when its target is removed.

A socket or a symlink cannot be opened, so the lock for a path is one byte of a folder above it,
chosen by the rest of the path. One descriptor thus holds any number of placeholders, the lock
follows the folder if that is renamed, and the kernel drops it when a run is killed.

A folder can only be locked for reading, which keeps nobody out. So each side announces itself and
then looks for the other: a run that wants a placeholder waits while one is being removed, and a
run that removes one leaves it if anybody wants it.
"""

import fcntl
import os
import struct

_GET, _SET = 36, 37  # F_OFD_GETLK and F_OFD_SETLK, which some builds of Python lack
_RANGE = struct.Struct("hhqqi4x")
_PRIME = 2**61 - 31
_FIRST_BYTE = 2**61  # far beyond what any other program locks
_REMOVING = _FIRST_BYTE - 1

FOLDER = os.O_RDONLY | os.O_DIRECTORY


def want(folder: int, relative: str) -> None:
    _set(folder, fcntl.F_RDLCK, _byte_for(relative))


def is_wanted(folder: int, relative: str) -> bool:
    return _is_locked(folder, _byte_for(relative), 1)


def is_any_wanted(folder: int) -> bool:
    return _is_locked(folder, _FIRST_BYTE, _PRIME)


def announce_removal(folder: int) -> None:
    _set(folder, fcntl.F_RDLCK, _REMOVING)


def is_removal_announced(folder: int) -> bool:
    return _is_locked(folder, _REMOVING, 1)


def unlock(folder: int) -> None:
    """Drop every lock. Closing would not do, since stage two or a fork shares the descriptor."""
    _set(folder, fcntl.F_UNLCK, 0, 0)


def _byte_for(relative: str) -> int:
    return _FIRST_BYTE + int.from_bytes(os.fsencode(relative), "little") % _PRIME


def _set(folder: int, kind: int, start: int, length: int = 1) -> None:
    fcntl.fcntl(folder, _SET, _RANGE.pack(kind, os.SEEK_SET, start, length, 0))


def _is_locked(folder: int, start: int, length: int) -> bool:
    """Say whether another run has a lock there. One on the whole folder announces no removal."""
    answer = fcntl.fcntl(folder, _GET, _RANGE.pack(fcntl.F_WRLCK, os.SEEK_SET, start, length, 0))
    kind, _, first, _, _ = _RANGE.unpack(answer)
    return bool(kind != fcntl.F_UNLCK and (first >= _REMOVING or start != _REMOVING))
