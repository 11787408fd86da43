"""The C core's functions, raising OSError as the os module's do."""

import os

from pysbx._native._core import ffi, lib


def checked(result: int, path: str | None = None) -> int:
    if result < 0:
        raise OSError(ffi.errno, os.strerror(ffi.errno), path)
    return result


def open_exact(path: str, flags: int = os.O_PATH) -> int:
    """Open a path, failing with ELOOP if any part of it is a symlink."""
    return checked(lib.sbx_open_exact(os.fsencode(path), flags), path)


def memory_file(content: bytes = b"") -> int:
    fd = checked(lib.sbx_memfd(b"pysbx"))
    try:
        written = 0
        while written < len(content):
            written += os.pwrite(fd, content[written:], written)
    except BaseException:
        os.close(fd)
        raise
    return fd


def pidfd_of_self() -> int:
    return checked(lib.sbx_pidfd_of_self())
