"""A command's pipes as the file objects that `subprocess.Popen` would give."""

import io
from typing import IO, Any

from pysbx.sandbox.request import Request


class _Pipe(io.FileIO):
    collected: bytes | None = None  # the rest of the stream, if it was read past this object

    def readall(self) -> bytes:
        return super().readall() if self.collected is None else self.collected

    def read(self, size: int | None = -1, /) -> bytes:
        return super().read(size) if self.collected is None else self.collected


def open_pipe(fd: int, mode: str, request: Request, bufsize: int) -> IO[Any]:
    file: Any = _Pipe(fd, mode)
    if bufsize:
        buffered = io.BufferedWriter if mode == "w" else io.BufferedReader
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
