"""What a finished command leaves."""

import subprocess
from typing import Any

from pysbx._records import Alert, Denial, Layer
from pysbx.launch.execution import Execution
from pysbx.sandbox.exchange import Exchange
from pysbx.sandbox.request import Request


class Result(subprocess.CompletedProcess[Any]):
    """A `CompletedProcess` that also says what was enforced, and what was blocked."""

    truncated: bool
    layers: dict[str, Layer]
    denials: list[Denial]
    alerts: list[Alert]

    def check_returncode(self) -> None:
        """Raise `CalledProcessError` for a failure. Its `result` is this object."""
        if self.returncode:
            error = subprocess.CalledProcessError(
                self.returncode, self.args, self.stdout, self.stderr
            )
            raise with_result(error, self)


def build_result(
    request: Request, execution: Execution, exchange: Exchange, cancelled: bool = False
) -> Result:
    job, captures = execution.job, (exchange.stdout, exchange.stderr)
    result = Result(request.args, job.returncode or 0)
    result.truncated = False
    if any(captures):
        encoding, cut_short = request.text_encoding, job.timed_out or cancelled
        result.stdout, result.stderr = [
            each
            and (each.as_text(encoding, request.errors, cut_short) if encoding else each.as_bytes())
            for each in captures
        ]
        result.truncated = any(each and each.truncated for each in captures)
    result.layers = dict(execution.layers)
    result.denials = execution.denials(exchange.error_output(bool(job.returncode)))
    result.alerts = execution.alerts
    return result


def with_result(error: BaseException, result: Result) -> BaseException:
    error.result = result  # type: ignore[attr-defined]
    return error
