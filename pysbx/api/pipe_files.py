"""A command's pipes, or its terminal, as the file objects that `subprocess.Popen` would give."""

import errno
import io
import os
from collections.abc import Callable
from typing import IO, Any

from pysbx.api.pty import type_end_of_input
from pysbx.api.request import Launch, Request


class Pipe(io.FileIO):
    is_pty = False
    collected: bytes | None = None  # the rest of the stream, if it was read past this object

    def readall(self) -> bytes:
        return super().readall() if self.collected is None else self.collected

    def read(self, size: int | None = -1, /) -> bytes:
        return super().read(size) if self.collected is None else self.collected


class _Pty(Pipe):
    """It ends as a pipe does. The kernel has EIO for that, and no way to close one direction."""

    is_pty = True

    def readall(self) -> bytes:
        if self.collected is not None:
            return self.collected
        return b"".join(iter(lambda: self.read(io.DEFAULT_BUFFER_SIZE) or b"", b""))

    def read(self, size: int | None = -1, /) -> bytes:
        is_all = size is None or size < 0
        return self.readall() if is_all else _or_end(super().read, size, b"")

    def readinto(self, buffer: Any, /) -> int | None:
        return _or_end(super().readinto, buffer, 0)  # type: ignore[no-any-return]

    def close(self) -> None:
        if not self.closed and self.writable():
            was_blocking = os.get_blocking(self.fileno())
            os.set_blocking(self.fileno(), False)
            type_end_of_input(self.fileno())
            os.set_blocking(self.fileno(), was_blocking)
        super().close()


def _or_end(read: Callable[[Any], Any], argument: Any, end: Any) -> Any:
    try:
        return read(argument)
    except OSError as error:
        if error.errno != errno.EIO:
            raise
        return end


def raw_pipe(launch: Launch, index: int) -> Pipe | None:
    """Take over the caller's end of stdin, stdout or stderr, if it has one."""
    fd, kind = launch.pipes[index], _Pty if index in launch.on_pty else Pipe
    return None if fd is None else kind(fd, "r" if index else "w")


def as_popen_gives(pipe: Pipe, request: Request, bufsize: int) -> IO[Any]:
    file: Any = pipe
    if bufsize:
        buffered = io.BufferedWriter if pipe.writable() else io.BufferedReader
        file = buffered(file, bufsize if bufsize > 1 else io.DEFAULT_BUFFER_SIZE)
    if encoding := request.text_encoding:
        file = io.TextIOWrapper(
            file, encoding, request.errors, line_buffering=bufsize == 1, write_through=True
        )
    return file  # type: ignore[no-any-return]


def read_rest(file: IO[Any], collected: bytes) -> Any:
    """What an earlier `readline` left in the file's buffers, followed by `collected`."""
    binary = getattr(file, "buffer", file)
    pipe: Any = getattr(binary, "raw", binary)
    pipe.collected = collected
    return file.read()
