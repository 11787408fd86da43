"""What `Process` and `AsyncProcess` have in common."""

import errno
import os
import signal

from pysbx._errors import SandboxClosedError
from pysbx._interrupts import allow_interrupts
from pysbx._records import Alert, Denial, Layer
from pysbx.api.exchange import Exchange
from pysbx.api.pipe_files import raw_pipe
from pysbx.api.pty import set_window_size, window_size
from pysbx.api.request import Launch, NewExecution, Request
from pysbx.api.result import Usage, usage_of
from pysbx.launch.command.blocking import drop
from pysbx.launch.command.steps import LAST_CHANCE, Call, Steps, follow


def start_and_announce(
    new_execution: NewExecution, request: Request, pty: tuple[int, int] | None
) -> Steps[Launch]:
    """Start a command, and wait until its program is running."""
    launch = Launch(new_execution, request)
    launch.window = None if pty is None else window_size(pty)
    try:
        yield Call(lambda: launch.start(allow_interrupts, announce=True))
        job = launch.execution.job
        yield from follow(launch.execution, until=lambda: job.started)
        if not job.pid:
            raise SandboxClosedError("the sandbox ended before the command started.")
        yield LAST_CHANCE
    except BaseException:
        yield Call(launch.close)
        raise
    return launch


class StartedCommand:
    def __init__(self, launch: Launch) -> None:
        execution = launch.execution
        self.args = launch.request.args
        self.pid: int = execution.job.pid or 0
        self.layers: dict[str, Layer] = dict(execution.walls)
        self._request = launch.request
        self._log = launch.log
        self._pipes = [raw_pipe(launch, index) for index in range(3)]
        self._exchange: Exchange | None = None
        self._execution = execution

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

    @property
    def usage(self) -> Usage | None:
        """What the command cost. It is known once the command has ended."""
        return usage_of(self._execution) if self._execution.ended_at else None

    @property
    def limit(self) -> str | None:
        """The keyword of the limit that made the command fail, if one did."""
        return self._execution.limit

    def poll(self) -> int | None:
        raise NotImplementedError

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

    def resize(self, rows: int, columns: int) -> None:
        """Change the size of the command's pty, which sends it SIGWINCH."""
        if not self._execution.had_pty:
            raise ValueError("the command has no terminal: start it with pty=(rows, columns)")
        size = window_size((rows, columns))
        for pipe in self._pipes:
            if pipe and pipe.is_pty and not pipe.closed:
                set_window_size(pipe.fileno(), size)

    def __del__(self) -> None:
        if hasattr(self, "_execution"):
            drop(self._execution)

    def __repr__(self) -> str:
        return (
            f"<pysbx.{type(self).__name__}: returncode: {self.returncode} args: {self.args!r:.60}>"
        )

    def _log_end(self) -> None:
        if self._log and self._execution.job.finished:
            log, self._log = self._log, None
            log.end(self.returncode, self._execution.denials(b""), self.alerts)

    def _refuse_a_fork(self) -> None:
        """Raise in a fork, which would take the events that its parent is waiting for."""
        if self._execution.instance.owner != os.getpid():
            raise SandboxClosedError("only the process that started a command can wait for it.")
