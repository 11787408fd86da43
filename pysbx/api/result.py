"""What a finished command leaves."""

import subprocess
from functools import cached_property
from typing import Any, NamedTuple

from pysbx._records import Alert, Denial, Layer
from pysbx.api.exchange import Exchange
from pysbx.api.request import Launch
from pysbx.launch.command.execution import Execution
from pysbx.launch.command.job import decode_usage


class Usage(NamedTuple):
    """What a command cost. Processes that it left running are not counted."""

    wall_seconds: float
    cpu_seconds: float
    peak_memory: int | None  # in bytes, of its largest process; None for a shell's command


class Result(subprocess.CompletedProcess[Any]):
    """A `CompletedProcess` that also says what was enforced, and what was blocked."""

    truncated: bool = False
    dropped_bytes: int = 0
    layers: dict[str, Layer]
    denials: list[Denial]
    alerts: list[Alert]
    connections: dict[str, int]  # how many reached each HOST:PORT
    limit: str | None = None  # the keyword of the one that made the command fail
    _used: tuple[float, bytes] = 0, b""  # the wall time, and an sbx_usage

    @cached_property
    def usage(self) -> Usage:
        return Usage(self._used[0], *decode_usage(self._used[1]))

    def check_returncode(self) -> None:
        """Raise `CalledProcessError` for a failure. Its `result` is this object."""
        if self.returncode:
            error = subprocess.CalledProcessError(
                self.returncode, self.args, self.stdout, self.stderr
            )
            raise with_result(error, self)


def usage_of(execution: Execution) -> Usage:
    job = execution.job
    return Usage(execution.ended_at - execution.started_at, job.cpu_seconds, job.peak_memory)


def begin_result(launch: Launch) -> Result:
    """Return the result of a command that has just started. This is time that nobody waits for."""
    result = Result(launch.request.args, 0)
    result.truncated = False
    result.layers = dict(launch.execution.walls)
    result.denials = []
    return result


def end_result(result: Result, launch: Launch, exchange: Exchange, cancelled: bool = False) -> None:
    execution, complaints = launch.execution, b""
    job = execution.job
    result.returncode = job.returncode or 0
    result._used = execution.ended_at - execution.started_at, job.used
    result.limit, result.alerts = execution.limit, execution.alerts
    result.connections = execution.connections
    if exchange.stdout or exchange.stderr:
        request, cut_short = launch.request, job.timed_out or cancelled
        add_output(result, exchange, request.text_encoding, request.errors, cut_short)
        complaints = exchange.error_output(bool(job.returncode))
    if job.denials or complaints:
        result.denials = execution.denials(complaints)
    if launch.log:
        launch.log.end(result.returncode, result.denials, result.alerts)


def add_output(
    result: Result, exchange: Exchange, encoding: str | None, errors: str | None, cut_short: bool
) -> None:
    captures = (exchange.stdout, exchange.stderr)
    result.stdout, result.stderr = [
        each and (each.as_text(encoding, errors, cut_short) if encoding else each.as_bytes())
        for each in captures
    ]
    result.dropped_bytes = sum(each.dropped for each in captures if each)
    result.truncated = bool(result.dropped_bytes)


def with_result(error: BaseException, result: Result) -> BaseException:
    error.result = result  # type: ignore[attr-defined]
    return error
