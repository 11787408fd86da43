"""Feed a command and collect its output while following its events, all in one thread."""

import os
import select
import time
from collections.abc import Callable

from pysbx._records import Denial
from pysbx.launch.job import MAX_DENIALS, Job
from pysbx.report.file_denials import infer_denials
from pysbx.sandbox.capture import Capture
from pysbx.sandbox.request import Pipes

_CHUNK = 2**16
_LARGEST_PIPE = 2**20


class Exchange:
    """It ends when the command does. A process left behind may hold the pipes for ever."""

    def __init__(
        self,
        job: Job,
        pipes: Pipes,
        input: memoryview,
        close_stdin: Callable[[], None],
        max_output: int | None,
    ) -> None:
        self._job = job
        self._poller = job.poller()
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
                self._poller.register(fd, select.POLLIN)
        if self._stdin is not None and self._input:
            os.set_blocking(self._stdin, False)
            self._poller.register(self._stdin, select.POLLOUT)
        elif self._stdin is not None:
            self._stdin = None
            close_stdin()

    def run(self, deadline: float | None = None) -> bool:
        """Say whether the command ended before the deadline."""
        job = self._job
        job.give_up_pipes = self._drain
        try:
            while job.status is None:
                ready = job.poll(self._poller, deadline)
                if job.status is not None:
                    break
                for fd, _ in ready:
                    self._write(fd) if fd == self._stdin else self._read(fd)
                if deadline is not None and time.monotonic() >= deadline:
                    return False
        finally:
            job.give_up_pipes = None
        self._drain()
        return True

    def denials(self) -> list[Denial]:
        job = self._job
        # Error text on the stdout of a command that succeeded is data, such as a log it printed.
        searched = (self.stdout if job.returncode else None, self.stderr)
        output = b"\n".join([each.sample() for each in searched if each and each.total])
        inferred = infer_denials(job.session.plan, output, job.directory) if output else []
        return [*job.denials, *inferred][:MAX_DENIALS]

    def _write(self, fd: int) -> None:
        try:
            self._input = self._input[os.write(fd, self._input[:_CHUNK]) :]
        except BlockingIOError:
            return
        except BrokenPipeError:
            self._input = self._input[:0]
        if not self._input:
            self._poller.unregister(fd)
            self._stdin = None
            self._close_stdin()

    def _read(self, fd: int) -> None:
        try:
            chunk = os.read(fd, _CHUNK)
        except BlockingIOError:
            return
        if chunk:
            self._reading[fd].add(chunk)
        else:
            self._poller.unregister(fd)
            del self._reading[fd]

    def _drain(self) -> list[int]:
        """Take what the pipes hold now, and return those that something may still write to."""
        reading, self._reading = self._reading, {}
        still_open = []
        for fd, capture in reading.items():
            try:
                for _ in range(_LARGEST_PIPE // _CHUNK + 1):
                    if not (chunk := os.read(fd, _CHUNK)):
                        break
                    capture.add(chunk)
                else:
                    still_open.append(fd)
            except BlockingIOError:
                still_open.append(fd)
        return still_open
