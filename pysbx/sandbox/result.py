"""What a finished command leaves."""

import struct
import subprocess
from typing import Any, NamedTuple

from pysbx._records import Alert, Denial, Layer
from pysbx.sandbox.exchange import Exchange
from pysbx.sandbox.request import Launch


class Usage(NamedTuple):
    """What a command cost. Processes that it left running are not counted."""

    wall_seconds: float
    cpu_seconds: float
    peak_memory: int  # in bytes, of its largest process


class Result(subprocess.CompletedProcess[Any]):
    """A `CompletedProcess` that also says what was enforced, and what was blocked."""

    truncated: bool = False
    dropped_bytes: int = 0
    layers: dict[str, Layer]
    denials: list[Denial]
    alerts: list[Alert]
    _used: tuple[float, bytes] = (0, b"")  # the wall time, and an sbx_usage

    @property
    def usage(self) -> Usage:
        return usage_of(*self._used)

    def check_returncode(self) -> None:
        """Raise `CalledProcessError` for a failure. Its `result` is this object."""
        if self.returncode:
            error = subprocess.CalledProcessError(
                self.returncode, self.args, self.stdout, self.stderr
            )
            raise with_result(error, self)


def usage_of(wall_seconds: float, used: bytes) -> Usage:
    microseconds, kibibytes = struct.unpack("QQ", used) if used else (0, 0)
    return Usage(wall_seconds, microseconds / 1e6, kibibytes * 1024)


def build_result(launch: Launch, exchange: Exchange, cancelled: bool = False) -> Result:
    request, execution = launch.request, launch.execution
    job, captures = execution.job, (exchange.stdout, exchange.stderr)
    result = Result(request.args, job.returncode or 0)
    result.truncated = False
    result._used = execution.ended_at - execution.started_at, job.used
    if any(captures):
        encoding, cut_short = request.text_encoding, job.timed_out or cancelled
        result.stdout, result.stderr = [
            each
            and (each.as_text(encoding, request.errors, cut_short) if encoding else each.as_bytes())
            for each in captures
        ]
        result.dropped_bytes = sum(each.dropped for each in captures if each)
        result.truncated = bool(result.dropped_bytes)
    result.layers = dict(execution.layers)
    result.denials = execution.denials(exchange.error_output(bool(job.returncode)))
    result.alerts = execution.alerts
    if launch.log:
        launch.log.end(result.returncode, result.denials, result.alerts)
    return result


def with_result(error: BaseException, result: Result) -> BaseException:
    error.result = result  # type: ignore[attr-defined]
    return error
