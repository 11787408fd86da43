"""One call of `run` or `arun`."""

import math
import subprocess
from collections.abc import Callable
from typing import Any

from pysbx._interrupts import HeldInterrupts, allow_interrupts
from pysbx.api.exchange import Exchange
from pysbx.api.request import (
    Arguments,
    Launch,
    NewExecution,
    Request,
    SpawnKeywords,
    checked_request,
)
from pysbx.api.result import Result, begin_result, end_result, with_result
from pysbx.launch.command.asynchronous import Driver
from pysbx.launch.command.blocking import drive
from pysbx.launch.command.execution import Execution

_NO_INPUT = memoryview(b"")


class RunKeywords(SpawnKeywords, total=False):
    input: str | bytes | None
    capture_output: bool
    timeout: float | None
    check: bool
    max_output: int | None


class Call:
    def __init__(
        self,
        new_execution: NewExecution,
        args: Arguments,
        input: str | bytes | None = None,
        capture_output: bool = False,
        timeout: float | None = None,
        check: bool = False,
        max_output: int | None = None,
        **keywords: Any,
    ) -> None:
        if input is not None:
            if keywords.get("stdin") is not None:
                raise ValueError("stdin and input arguments may not both be used.")
            keywords["stdin"] = subprocess.PIPE
        if capture_output:
            if keywords.get("stdout") is not None or keywords.get("stderr") is not None:
                raise ValueError("stdout and stderr arguments may not be used with capture_output.")
            keywords["stdout"] = keywords["stderr"] = subprocess.PIPE
        if timeout is not None or max_output is not None:
            check_bounds(timeout, max_output)
        self._request = checked_request(args, keywords)
        self._input = _NO_INPUT if input is None else encode_input(input, self._request)
        self._new_execution = new_execution
        self._timeout = timeout
        self._check = check
        self._max_output = max_output

    def run(self) -> Result:
        launch = Launch(self._new_execution, self._request)
        with HeldInterrupts():
            try:
                exchange = self._start(launch, allow_interrupts)
                execution, result = launch.execution, begin_result(launch)
                drive(execution, exchange)
                if exchange.stdout or exchange.stderr:
                    exchange.drain()
            finally:
                launch.close()
        end_result(result, launch, exchange)
        if self._check or execution.job.timed_out:
            self._judge(result, execution, exchange)
        return result

    async def arun(self) -> Result:
        driver = Driver()
        await driver.checkpoint()

        def raise_cancellation() -> None:
            if driver.cancellation:
                raise driver.cancellation

        def finish() -> Result:
            exchange.drain()
            launch.close()
            end_result(result := begin_result(launch), launch, exchange, bool(driver.cancellation))
            return result

        with Launch(self._new_execution, self._request) as launch:
            try:
                exchange = await driver.in_thread(lambda: self._start(launch, raise_cancellation))
                execution = launch.execution
                await driver.drive(execution, exchange)
                result = await driver.in_thread(finish)
            except Exception:
                raise_cancellation()
                raise
        if driver.cancellation:
            raise with_result(driver.cancellation, result)
        if execution.job.refusal:
            raise execution.job.refusal
        self._judge(result, execution, exchange)
        return result

    def _start(self, launch: Launch, last_chance: Callable[[], None]) -> Exchange:
        launch.start(last_chance, self._timeout)
        exchange = Exchange(launch.pipes, self._input, launch.close_stdin, self._max_output)
        launch.execution.attachment = exchange
        return exchange

    def _judge(self, result: Result, execution: Execution, exchange: Exchange) -> None:
        if execution.job.timed_out:
            raise with_result(timeout_error(self._request, self._timeout or 0, exchange), result)
        if self._check:
            result.check_returncode()


def check_bounds(timeout: float | None, max_output: int | None) -> None:
    if max_output is not None and (not isinstance(max_output, int) or max_output < 0):
        raise ValueError("max_output is a number of bytes, 0 or more")
    if timeout is not None and math.isnan(timeout):
        raise ValueError("timeout is a number of seconds, or None")


def encode_input(input: str | bytes | None, request: Request) -> memoryview:
    if input is None or len(input) == 0:
        return _NO_INPUT
    encoding = request.text_encoding
    if isinstance(input, str) != bool(encoding):
        raise TypeError(f"input must be {'str in text mode' if encoding else 'bytes without text'}")
    if isinstance(input, str):
        return memoryview(input.encode(encoding or "", request.errors or "strict"))
    return memoryview(input).cast("B")


def timeout_error(request: Request, timeout: float, exchange: Exchange) -> Exception:
    """Return a TimeoutExpired. As in subprocess, its output is bytes or None, even in text mode."""
    captures = (exchange.stdout, exchange.stderr)
    stdout, stderr = [each.as_bytes() if each and each.total else None for each in captures]
    return subprocess.TimeoutExpired(request.args, timeout, stdout, stderr)
