"""A running command, shaped like `subprocess.Popen`."""

import errno
import os
import select
import signal
import subprocess
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from types import TracebackType
from typing import IO, Any, Self

from pysbx._errors import SandboxClosedError, shortage
from pysbx._interrupts import HeldInterrupts, allow_interrupts
from pysbx._native.calls import new_flag, raise_flag
from pysbx._records import Alert, Denial, Layer
from pysbx.launch.blocking import drive, drop
from pysbx.launch.execution import NOTHING_ATTACHED, Attachment
from pysbx.sandbox.call import encode_input, timeout_error
from pysbx.sandbox.capture import Capture
from pysbx.sandbox.exchange import Exchange
from pysbx.sandbox.pipe_files import open_pipe, read_rest
from pysbx.sandbox.request import Launch, NewExecution, Request


class Process:
    """What `popen` returns. `pid` is the command's own, as the caller sees it."""

    def __init__(self, new_execution: NewExecution, request: Request, bufsize: int) -> None:
        if not isinstance(bufsize, int):
            raise TypeError("bufsize must be an integer")
        with HeldInterrupts(), ExitStack() as undo:
            ending = _Ending()
            undo.callback(ending.close)
            launch = undo.enter_context(Launch(new_execution, request))
            launch.start(allow_interrupts, announce=True)
            execution = launch.execution
            job = execution.job
            drive(execution, until=lambda: job.started)
            if not job.pid:
                raise SandboxClosedError("the sandbox ended before the command started.")
            allow_interrupts()
            undo.pop_all()
            self.args = request.args
            self.pid: int = job.pid
            self.layers: dict[str, Layer] = dict(execution.layers)
            self._request = request
            self._exchange: Exchange | None = None
            self._output: tuple[Any, Any] | None = None
            self._communicating = threading.Lock()
            self._ending: _Ending | None = ending
            self._log = launch.log
            self._execution = execution
            self.stdin, self.stdout, self.stderr = [
                None if fd is None else open_pipe(fd, "rw"[index == 0], request, bufsize)
                for index, fd in enumerate(launch.pipes)
            ]

    @property
    def returncode(self) -> int | None:
        return self._execution.job.returncode

    @property
    def denials(self) -> list[Denial]:
        """What has been blocked so far. File denials need the output of `communicate`."""
        failed, exchange = bool(self.poll()), self._exchange
        return self._execution.denials(exchange.error_output(failed) if exchange else b"")

    @property
    def alerts(self) -> list[Alert]:
        """What a person should look at. It is known once the command has ended."""
        return self._execution.alerts

    def poll(self) -> int | None:
        self._follow(deadline=0)
        return self.returncode

    def wait(self, timeout: float | None = None) -> int:
        self._follow(_deadline(timeout))
        if self.returncode is None:
            raise subprocess.TimeoutExpired(self.args, timeout or 0)
        return self.returncode

    def communicate(
        self, input: str | bytes | None = None, timeout: float | None = None
    ) -> tuple[Any, Any]:
        """As in subprocess, a timeout leaves the command running, and a later call goes on."""
        deadline = _deadline(timeout)
        self._refuse_a_fork()
        with self._communicating:
            if self._exchange and input:
                raise ValueError("Cannot send input after starting communication")
            exchange = self._exchange = self._exchange or self._begin_exchange(input)
            self._execution.attachment = exchange
            try:
                self._follow(deadline, exchange)
            finally:
                self._execution.attachment = NOTHING_ATTACHED
            if self.returncode is None:
                raise timeout_error(self._request, timeout or 0, exchange)
            exchange.drain()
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
        self._execution.signal(number)

    def terminate(self) -> None:
        """Send TERM to the command."""
        self.send_signal(signal.SIGTERM)

    def kill(self) -> None:
        """Send KILL to the command and all its descendants."""
        self._execution.end(grace_ms=0)

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        self._close_files()
        if self._execution.session.owner != os.getpid():
            return
        # The terminal's Ctrl-C reached only us, since the command has a session of its own.
        if kind is KeyboardInterrupt:
            self._execution.end()
        self.wait()

    def __del__(self) -> None:
        if hasattr(self, "_execution"):
            drop(self._execution)

    def __repr__(self) -> str:
        return f"<pysbx.Process: returncode: {self.returncode} args: {self.args!r:.60}>"

    def _follow(self, deadline: float | None, attachment: Attachment = NOTHING_ATTACHED) -> None:
        self._refuse_a_fork()
        with HeldInterrupts():
            ending = self._ending
            wake = {ending.fd: select.POLLIN} if ending else None
            drive(self._execution, attachment, deadline, wake=wake)
            if ending and self._execution.job.finished:
                self._ending = None
                raise_flag(ending.fd)
                if self._log:
                    self._log.end(self.returncode, self._execution.denials(b""), self.alerts)
            del ending

    def _refuse_a_fork(self) -> None:
        """Raise in a fork, which would take the events that its parent is waiting for."""
        if self._execution.session.owner != os.getpid():
            raise SandboxClosedError("only the process that started a command can wait for it.")

    def _begin_exchange(self, input: str | bytes | None) -> Exchange:
        if self.stdin and not self.stdin.closed:
            _ignoring_broken_pipe(self.stdin.flush)
        files = (self.stdin, self.stdout, self.stderr)
        pipes = [file.fileno() if file and not file.closed else None for file in files]
        content = encode_input(input, self._request)
        return Exchange(pipes, content, self._close_stdin, None)

    def _close_stdin(self) -> None:
        if self.stdin:
            _ignoring_broken_pipe(self.stdin.close)

    def _close_files(self) -> None:
        for file in filter(None, (self.stdout, self.stderr)):
            file.close()
        self._close_stdin()


class _Ending:
    """Wakes the threads that wait for a command, when another thread has taken its last event.

    Each of them holds a reference, so the descriptor stays open until the last one has woken.
    """

    fd = -1

    def __init__(self) -> None:
        try:
            self.fd = new_flag()
        except OSError as error:
            raise shortage(error.errno, "start the command") from None

    def close(self) -> None:
        fd, self.fd = self.fd, -1
        if fd >= 0:
            os.close(fd)

    __del__ = close


def _rest_of(file: IO[Any] | None, capture: Capture | None) -> Any:
    return read_rest(file, capture.as_bytes()) if file and capture and not file.closed else None


def _deadline(timeout: float | None) -> float | None:
    return None if timeout is None else time.monotonic() + timeout


def _ignoring_broken_pipe(action: Callable[[], None]) -> None:
    with suppress(BrokenPipeError):
        action()
