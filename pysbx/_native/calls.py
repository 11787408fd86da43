"""The C core's functions, raising OSError as the os module's do."""

import fcntl
import os

from pysbx._native._core import ffi, lib

O_PATH = 0o10000000  # the os module lacks it in a Python that was built against an old libc


def checked(result: int, path: str | None = None) -> int:
    if result < 0:
        raise OSError(ffi.errno, os.strerror(ffi.errno), path)
    return result


def open_exact(path: str, flags: int = O_PATH) -> int:
    """Open a path, failing with ELOOP if any part of it is a symlink."""
    return checked(lib.sbx_open_exact(os.fsencode(path), flags), path)


def memory_file(content: bytes = b"") -> int:
    fd = checked(lib.sbx_memfd(b"pysbx"))
    try:
        fill(fd, content)
    except BaseException:
        os.close(fd)
        raise
    return fd


def fill(fd: int, content: bytes) -> None:
    """Write the content of an empty file, and leave its position at the start."""
    written = 0
    while written < len(content):
        written += os.pwrite(fd, content[written:], written)


def pidfd_of(pid: int) -> int:
    return checked(lib.sbx_pidfd_open(pid))


def access_mode(fd: int) -> int:
    """Return O_RDONLY, O_WRONLY, O_RDWR or O_PATH, as the descriptor was opened."""
    return fcntl.fcntl(fd, fcntl.F_GETFL) & (os.O_ACCMODE | O_PATH)


def new_flag() -> int:
    """Return a descriptor that becomes readable, for good, once `raise_flag` is called on it."""
    return checked(lib.sbx_eventfd())


def raise_flag(fd: int) -> None:
    os.write(fd, (1).to_bytes(8, "little"))


def spawn(program: str, arguments: list[str], descriptors: list[int]) -> int:
    """Start a program with an empty environment, and return its pid.

    Each descriptor gets its index as its number. The program has a session of its own, which keeps
    the terminal's signals away, so that only the launcher passes them on.
    """
    texts = [os.fsencode(argument) for argument in arguments]
    if any(b"\0" in text for text in texts):
        raise ValueError("embedded null byte")
    words = [ffi.new("char[]", text) for text in texts]
    pid = lib.sbx_spawn(os.fsencode(program), [*words, ffi.NULL], descriptors, len(descriptors))
    return checked(pid, program)


def reap(pid: int) -> int | None:
    """Wait for a child and return its status, or None if the program has SIGCHLD ignored."""
    try:
        return os.waitpid(pid, 0)[1]
    except ChildProcessError:
        return None


def read_log(fd: int) -> str:
    """Return the start of what a program has written to a memory file."""
    return os.pread(fd, 16384, 0).decode(errors="replace").strip()
