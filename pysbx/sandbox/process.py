"""A running command, shaped like `subprocess.Popen`."""

import errno
import os
import signal
import subprocess
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from types import TracebackType
from typing import IO, Any, Self

from pysbx._errors import SandboxError
from pysbx._records import Denial, Layer
from pysbx.sandbox.call import encode_input, timeout_error
from pysbx.sandbox.capture import Capture
from pysbx.sandbox.exchange import Exchange
from pysbx.sandbox.pipe_files import open_pipe, read_rest
from pysbx.sandbox.request import NewJob, Request, close_pipes, start_job

# Another thread may take the event that a waiting one is looking for.
_LOOK_AGAIN_SECONDS = 0.2


class Process:
    """What `popen` returns. `pid` is the command's own, as the caller sees it."""

    def __init__(self, new_job: NewJob, request: Request, bufsize: int) -> None:
        if not isinstance(bufsize, int):
            raise TypeError("bufsize must be an integer")
        job, pipes = start_job(new_job, request, announce=True)
        try:
            while not job.started and job.status is None:
                job.advance()
            if not job.pid:
                raise SandboxError("the sandbox ended before the command started.")
        except BaseException:
            job.abandon()
            close_pipes(pipes)
            raise
        self.args = request.args
        self.pid: int = job.pid
        self.layers: dict[str, Layer] = dict(job.layers)
        self._request = request
        self._exchange: Exchange | None = None
        self._output: tuple[Any, Any] | None = None
        self._following = threading.Lock()
        self._job = job
        self.stdin, self.stdout, self.stderr = [
            None if fd is None else open_pipe(fd, "rw"[index == 0], request, bufsize)
            for index, fd in enumerate(pipes)
        ]

    @property
    def returncode(self) -> int | None:
        return self._job.returncode

    @property
    def denials(self) -> list[Denial]:
        """What has been blocked so far. File denials need the output of `communicate`."""
        self.poll()
        return self._exchange.denials() if self._exchange else list(self._job.denials)

    def poll(self) -> int | None:
        self._refuse_a_fork()
        if self._following.acquire(blocking=False):
            try:
                self._job.wait(deadline=0)
            finally:
                self._following.release()
        return self.returncode

    def wait(self, timeout: float | None = None) -> int:
        deadline = _deadline(timeout)
        # The lock is not held while idle, so that another thread can still `communicate`.
        while (returncode := self.poll()) is None:
            left = _LOOK_AGAIN_SECONDS if deadline is None else deadline - time.monotonic()
            if left <= 0:
                raise subprocess.TimeoutExpired(self.args, timeout or 0)
            if self._following.locked():
                time.sleep(min(left, _LOOK_AGAIN_SECONDS / 10))
            else:
                self._job.poller().poll(min(left, _LOOK_AGAIN_SECONDS) * 1000)
        with self._following:  # the thread that saw the end may still be cleaning up
            return returncode

    def communicate(
        self, input: str | bytes | None = None, timeout: float | None = None
    ) -> tuple[Any, Any]:
        """As in subprocess, a timeout leaves the command running, and a later call goes on."""
        deadline = _deadline(timeout)
        self._refuse_a_fork()
        with self._following:
            if self._exchange and input:
                raise ValueError("Cannot send input after starting communication")
            exchange = self._exchange = self._exchange or self._begin_exchange(input)
            if not exchange.run(deadline):
                raise timeout_error(self._request, timeout or 0, exchange)
            try:
                self._output = self._output or (
                    _rest_of(self.stdout, exchange.stdout),
                    _rest_of(self.stderr, exchange.stderr),
                )
            finally:
                self._close_files()
            return self._output

    def send_signal(self, number: int) -> None:
        if not 0 <= number < signal.NSIG:
            raise OSError(errno.EINVAL, os.strerror(errno.EINVAL))
        self._job.signal(number)

    def terminate(self) -> None:
        """Send TERM to the command."""
        self.send_signal(signal.SIGTERM)

    def kill(self) -> None:
        """Send KILL to the command and all its descendants."""
        self._job.end(grace_ms=0)

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        self._close_files()
        if self._job.session.owner != os.getpid():
            return
        # The terminal's Ctrl-C reached only us, since the command has a session of its own.
        if kind is KeyboardInterrupt:
            self._job.end()
        self.wait()

    def __del__(self) -> None:
        if hasattr(self, "_job"):
            self._job.drop()

    def __repr__(self) -> str:
        return f"<pysbx.Process: returncode: {self.returncode} args: {self.args!r:.60}>"

    def _refuse_a_fork(self) -> None:
        """A fork would take the events that the parent is waiting for."""
        if self._job.session.owner != os.getpid():
            raise SandboxError("only the process that started a command can wait for it.")

    def _begin_exchange(self, input: str | bytes | None) -> Exchange:
        if self.stdin and not self.stdin.closed:
            _ignoring_broken_pipe(self.stdin.flush)
        files = (self.stdin, self.stdout, self.stderr)
        pipes = [file.fileno() if file and not file.closed else None for file in files]
        content = encode_input(input, self._request)
        return Exchange(self._job, pipes, content, self._close_stdin, None)

    def _close_stdin(self) -> None:
        if self.stdin:
            _ignoring_broken_pipe(self.stdin.close)

    def _close_files(self) -> None:
        for file in filter(None, (self.stdout, self.stderr)):
            file.close()
        self._close_stdin()


def _rest_of(file: IO[Any] | None, capture: Capture | None) -> Any:
    return read_rest(file, capture.as_bytes()) if file and capture and not file.closed else None


def _deadline(timeout: float | None) -> float | None:
    return None if timeout is None else time.monotonic() + timeout


def _ignoring_broken_pipe(action: Callable[[], None]) -> None:
    with suppress(BrokenPipeError):
        action()
