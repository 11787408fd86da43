"""A running command, shaped like `subprocess.Popen`."""

import os
import select
import subprocess
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from types import TracebackType
from typing import IO, Any, Self

from pysbx._errors import shortage
from pysbx._interrupts import HeldInterrupts
from pysbx._native.calls import new_flag, raise_flag
from pysbx.api.call import encode_input, timeout_error
from pysbx.api.capture import Capture
from pysbx.api.exchange import Exchange
from pysbx.api.pipe_files import as_popen_gives, read_rest
from pysbx.api.request import NewExecution, Request
from pysbx.api.started import StartedCommand, start_and_announce
from pysbx.launch.command.blocking import drive
from pysbx.launch.command.execution import NOTHING_ATTACHED, Attachment
from pysbx.launch.command.steps import run_blocking


class Process(StartedCommand):
    """What `popen` returns. `pid` is the command's own, as the caller sees it."""

    def __init__(
        self,
        new_execution: NewExecution,
        request: Request,
        bufsize: int,
        pty: tuple[int, int] | None,
    ) -> None:
        if not isinstance(bufsize, int):
            raise TypeError("bufsize must be an integer")
        with HeldInterrupts(), ExitStack() as undo:
            ending = _Ending()
            undo.callback(ending.close)
            launch = run_blocking(start_and_announce(new_execution, request, pty))
            undo.pop_all()
            super().__init__(launch)
            self._output: tuple[Any, Any] | None = None
            self._communicating = threading.Lock()
            self._ending: _Ending | None = ending
            self.stdin, self.stdout, self.stderr = [
                pipe and as_popen_gives(pipe, request, bufsize) for pipe in self._pipes
            ]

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

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        self._close_files()
        if self._execution.instance.owner != os.getpid():
            return
        # The terminal's Ctrl-C reached only us, since the command has a session of its own.
        if kind is KeyboardInterrupt:
            self._execution.end()
        self.wait()

    def _follow(self, deadline: float | None, attachment: Attachment = NOTHING_ATTACHED) -> None:
        self._refuse_a_fork()
        with HeldInterrupts():
            ending = self._ending
            wake = {ending.fd: select.POLLIN} if ending else None
            drive(self._execution, attachment, deadline, wake=wake)
            if ending and self._execution.job.finished:
                self._ending = None
                raise_flag(ending.fd)
                self._log_end()
            del ending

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
