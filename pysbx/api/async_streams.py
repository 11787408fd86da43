"""A command's pipes, or its terminal, as files whose methods are awaited."""

import codecs
import os
import select
from collections.abc import Callable
from typing import Any, Self, TypeVar

from pysbx.api.call import encode_input
from pysbx.api.pipe_files import Pipe
from pysbx.api.request import Request
from pysbx.launch.command.steps import Steps, Turns, Wait, run_async

_T = TypeVar("_T")

_CHUNK = 2**16
_LONGEST_LINE = 2**20


class _Stream:
    def __init__(self, pipe: Pipe, request: Request) -> None:
        os.set_blocking(pipe.fileno(), False)
        self.closed = False
        self._pipe = pipe
        self._request = request
        self._turn = Turns()

    def fileno(self) -> int:
        return self._pipe.fileno()

    def close(self) -> None:
        """Close it. If a task is waiting on it, that happens once the task has woken."""
        self.closed = True
        if self._turn.take_now():
            self._pipe.close()
            self._turn.give_back()

    async def _in_turn(self, steps: Steps[_T]) -> _T:
        if self.closed:
            raise ValueError("I/O operation on closed file")
        try:
            return await run_async(self._turn.around(steps))
        finally:
            if self.closed:
                self.close()


class Writer(_Stream):
    async def write(self, data: str | bytes) -> None:
        """Send all of `data`, waiting whenever the command is not reading."""
        await self._in_turn(self._writing(encode_input(data, self._request)))

    def _writing(self, rest: memoryview) -> Steps[None]:
        while rest:
            if (written := self._pipe.write(rest[:_CHUNK])) is None:
                yield Wait({self.fileno(): select.POLLOUT})
            rest = rest[written:]


class Reader(_Stream):
    """It gives bytes, or in text mode strings. `async for` gives lines."""

    def __init__(self, pipe: Pipe, request: Request) -> None:
        super().__init__(pipe, request)
        self._decode: Callable[[bytes, bool], Any] = lambda chunk, _: chunk
        self._newline: Any = b"\n"
        if encoding := request.text_encoding:
            decoder = codecs.getincrementaldecoder(encoding)(request.errors or "strict")
            self._decode, self._newline = decoder.decode, "\n"
        self._unread = self._newline[:0]

    async def read(self, size: int = -1) -> Any:
        """Return at most `size` as soon as there is any, or with no size all up to the end."""
        return await self._in_turn(self._reading(size))

    async def readline(self) -> Any:
        """Return the next line, or a MiB of it. At the end of the stream, it is empty."""
        return await self._in_turn(self._reading_line())

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Any:
        if line := await self.readline():
            return line
        raise StopAsyncIteration

    def _reading(self, size: int) -> Steps[Any]:
        if size >= 0:
            if size and not self._unread:
                self._unread = yield from self._next()
            return self._take(size)
        pieces = [self._unread]
        try:
            while piece := (yield from self._next()):
                pieces.append(piece)
        finally:  # so that a cancellation loses nothing
            self._unread = self._newline[:0].join(pieces)
        return self._take(len(self._unread))

    def _reading_line(self) -> Steps[Any]:
        while self._newline not in self._unread and len(self._unread) < _LONGEST_LINE:
            if not (piece := (yield from self._next())):
                break
            self._unread += piece
        return self._take(self._unread.find(self._newline) + 1 or _LONGEST_LINE)

    def _next(self) -> Steps[Any]:
        while not self.closed:
            yield Wait({self.fileno(): select.POLLIN})
            chunk: bytes | None = self._pipe.read(_CHUNK)
            if chunk is not None and ((piece := self._decode(chunk, not chunk)) or not chunk):
                return piece
        return self._newline[:0]

    def _take(self, size: int) -> Any:
        taken, self._unread = self._unread[:size], self._unread[size:]
        return taken

    def _rest(self, collected: bytes) -> Any:
        """Return what has been read ahead, followed by `collected`."""
        return self._take(len(self._unread)) + self._decode(collected, True)
