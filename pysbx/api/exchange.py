"""Feed a command its input, and collect its output, while a driver follows it."""

import errno
import os
import select
from collections.abc import Callable, Sequence

from pysbx.api.capture import Capture
from pysbx.launch.command.execution import Attachment, Interests

_CHUNK = 2**16
_LARGEST_PIPE = 2**20


class Exchange(Attachment):
    """It ends when the command does, since a process left behind may hold the pipes for ever."""

    def __init__(
        self,
        pipes: Sequence[int | None],
        input: memoryview,
        close_stdin: Callable[[], None],
        max_output: int | None,
    ) -> None:
        self._stdin = pipes[0]
        self._close_stdin = close_stdin
        self._input = input
        self.stdout, self.stderr = [None if fd is None else Capture(max_output) for fd in pipes[1:]]
        self._reading: dict[int, Capture] = {}
        for fd, capture in ((pipes[1], self.stdout), (pipes[2], self.stderr)):
            if fd is not None and capture:
                # A command can open its own pipe for reading, and take back what we were told of.
                os.set_blocking(fd, False)
                self._reading[fd] = capture
        if self._stdin is not None and self._input:
            os.set_blocking(self._stdin, False)
        elif self._stdin is not None:
            self._end_input()

    def interests(self) -> Interests:
        interests = dict.fromkeys(self._reading, select.POLLIN)
        if self._stdin is not None:
            interests[self._stdin] = select.POLLOUT
        return interests

    def serve(self, ready: Interests) -> None:
        for fd in ready:
            if fd == self._stdin:
                self._write(fd)
            elif fd in self._reading:
                self._read(fd)

    def drain(self) -> list[int]:
        for fd in list(self._reading):
            for _ in range(_LARGEST_PIPE // _CHUNK + 1):
                if not self._read(fd):
                    break
        still_open, self._reading = list(self._reading), {}
        return still_open

    def error_output(self, failed: bool) -> bytes:
        """Return the part of the output in which to look for complaints.

        Error text on the stdout of a command that succeeded is data, such as a log it printed.
        """
        searched = (self.stdout if failed else None, self.stderr)
        return b"\n".join([each.sample() for each in searched if each and each.total])

    def _write(self, fd: int) -> None:
        try:
            self._input = self._input[os.write(fd, self._input[:_CHUNK]) :]
        except BlockingIOError:
            return
        except OSError:  # nothing reads the pipe or the pty any more
            self._input = self._input[:0]
        if not self._input:
            self._end_input()

    def _end_input(self) -> None:
        self._stdin = None
        self._close_stdin()

    def _read(self, fd: int) -> bool:
        """Take one chunk, and say whether there was one."""
        try:
            chunk = os.read(fd, _CHUNK)
        except BlockingIOError:
            return False
        except OSError as error:
            if error.errno != errno.EIO:  # which is how a pty ends
                raise
            chunk = b""
        if chunk:
            self._reading[fd].add(chunk)
        else:
            del self._reading[fd]
        return bool(chunk)
