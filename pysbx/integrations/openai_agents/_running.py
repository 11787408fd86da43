"""A command that goes on between the model's turns."""

import asyncio
import codecs
import time

import pysbx
from pysbx.integrations._support import exit_status
from pysbx.integrations.openai_agents._notes import denial_notes

_KEPT_BYTES = 2**19  # at each end of the output that nobody has taken yet
_LAST_OUTPUT_SECONDS = 0.2  # the wait after an exit, if a background process holds the pipe open


class RunningCommand:
    """Follows a process on tasks of its own, and holds its output until that is taken."""

    def __init__(self, process: pysbx.AsyncProcess) -> None:
        self.last_used = time.monotonic()
        self._process = process
        self._unread = bytearray()
        self._dropped = 0
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._reading = asyncio.create_task(self._read())
        self._task = asyncio.create_task(self._follow())

    @property
    def has_ended(self) -> bool:
        return self._task.done()

    async def send(self, text: str, seconds: float) -> None:
        """Type into the terminal. What the command has not taken after `seconds` is dropped."""
        if self._process.stdin is None:
            raise RuntimeError("stdin is not available for this process")  # the SDK's tool reads it
        try:
            await asyncio.wait_for(self._process.stdin.write(text.encode()), seconds)
        except TimeoutError:
            self._keep(b"\n[the command did not read all of the input]\n")
        except (OSError, ValueError):
            pass  # The terminal has closed, and the exit status will say why.

    async def take(self, seconds: float) -> tuple[str, int | None]:
        """Wait at most this long for the end. Return the new output, and any exit status."""
        await asyncio.wait([self._task], timeout=seconds)
        self.last_used = time.monotonic()
        if self._dropped:
            self._unread[_KEPT_BYTES:_KEPT_BYTES] = b"\n[%d bytes were cut]\n" % self._dropped
        text = self._decoder.decode(self._unread, final=self.has_ended)
        self._unread, self._dropped = bytearray(), 0
        return text, exit_status(self._task.result()) if self.has_ended else None

    async def end(self) -> None:
        self._process.kill()
        await asyncio.wait([self._task])

    async def _follow(self) -> int:
        returncode = await self._process.wait()
        await asyncio.wait([self._reading], timeout=_LAST_OUTPUT_SECONDS)
        if returncode:
            self._keep(denial_notes(self._process.denials).encode())
        return returncode

    async def _read(self) -> None:
        """Read to the very end, so that a server that was left running can go on logging."""
        async with self._process as process:
            assert process.stdout
            while chunk := await process.stdout.read(2**16):
                self._keep(chunk)
            await process.wait()  # or closing its terminal would hang it up

    def _keep(self, chunk: bytes) -> None:
        self._unread += chunk
        self._dropped += max(len(self._unread) - 2 * _KEPT_BYTES, 0)
        del self._unread[_KEPT_BYTES:-_KEPT_BYTES]
