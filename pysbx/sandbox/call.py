"""One call of `run` or `arun`."""

import math
import os
import subprocess
import threading
from collections.abc import Callable
from functools import partial
from typing import Any

from pysbx.launch.job import Job
from pysbx.sandbox.capture import Capture
from pysbx.sandbox.exchange import Exchange
from pysbx.sandbox.request import (
    Arguments,
    NewJob,
    Pipes,
    Request,
    SpawnKeywords,
    checked_request,
    close_pipes,
    start_job,
)
from pysbx.sandbox.result import Result, with_result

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
        new_job: NewJob,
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
        if max_output is not None and (not isinstance(max_output, int) or max_output < 0):
            raise ValueError("max_output is a number of bytes, 0 or more")
        if timeout is not None and math.isnan(timeout):
            raise ValueError("timeout is a number of seconds, or None")
        self._request = checked_request(args, keywords)
        self._input = encode_input(input, self._request)
        self._new_job = new_job
        self._timeout = timeout
        self._check = check
        self._max_output = max_output
        self._job: Job | None = None
        self._cancelled = False

    def run(self) -> Result:
        job, pipes = start_job(self._new_job, self._request, self._timeout)
        try:
            self._job = job
            if self._cancelled:
                job.end()
            exchange = Exchange(job, pipes, self._input, _stdin_closer(pipes), self._max_output)
            exchange.run()
        finally:
            close_pipes(pipes)
            if job.status is None:
                job.abandon()
        return self._conclude(job, exchange)

    async def run_in_thread(self) -> Result:
        """A thread of its own, as a long command must not take a place in the loop's executor."""
        import asyncio
        from concurrent.futures import Future

        outcome: Future[Result] = Future()
        outcome.set_running_or_notify_cancel()

        def work() -> None:
            try:
                outcome.set_result(self.run())
            except BaseException as error:
                outcome.set_exception(error)

        self._new_job = partial(self._unless_cancelled, self._new_job)
        finished = asyncio.wrap_future(outcome)
        finished.add_done_callback(lambda done: done.cancelled() or done.exception())
        threading.Thread(target=work, name="pysbx-run", daemon=True).start()
        try:
            await asyncio.wait([finished])
        except asyncio.CancelledError as cancellation:
            self._cancelled = True
            if self._job:
                self._job.end()
            await asyncio.wait([finished])
            if outcome.exception() is None:
                with_result(cancellation, outcome.result())
            raise
        finally:
            finished.cancel()  # after a second cancellation, the loop may close before the thread
        return outcome.result()

    def _unless_cancelled(self, new_job: NewJob, streams: tuple[int, ...]) -> Job:
        """A task that is cancelled during the set-up must not start its command."""
        job = new_job(streams)
        if self._cancelled:
            job.abandon()
            raise InterruptedError
        return job

    def _conclude(self, job: Job, exchange: Exchange) -> Result:
        request = self._request
        captures = (exchange.stdout, exchange.stderr)
        result = Result(request.args, job.returncode or 0)
        result.truncated = False
        if any(captures):
            cut_short = job.timed_out or self._cancelled
            result.stdout, result.stderr = [
                each and _content(each, request, cut_short) for each in captures
            ]
            result.truncated = any(each and each.truncated for each in captures)
        result.layers = dict(job.layers)
        result.denials = exchange.denials()
        if self._cancelled:
            return result
        if job.timed_out:
            raise with_result(timeout_error(request, self._timeout or 0, exchange), result)
        if self._check:
            result.check_returncode()
        return result


def _content(capture: Capture, request: Request, cut_short: bool) -> str | bytes:
    encoding = request.text_encoding
    return capture.as_text(encoding, request.errors, cut_short) if encoding else capture.as_bytes()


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
    """As in subprocess, the output so far is bytes even in text mode, and None if there is none."""
    captures = (exchange.stdout, exchange.stderr)
    stdout, stderr = [each.as_bytes() if each and each.total else None for each in captures]
    return subprocess.TimeoutExpired(request.args, timeout, stdout, stderr)


def _stdin_closer(pipes: Pipes) -> Callable[[], None]:
    def close() -> None:
        fd, pipes[0] = pipes[0], None
        if fd is not None:
            os.close(fd)

    return close
