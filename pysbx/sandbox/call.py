"""One call of `run` or `arun`."""

import os
import subprocess
import threading
from collections.abc import Callable
from typing import Any

from pysbx.launch.job import Job
from pysbx.sandbox.exchange import Exchange
from pysbx.sandbox.request import (
    Arguments,
    NewJob,
    Pipes,
    Request,
    SpawnKeywords,
    close_pipes,
    start_job,
)
from pysbx.sandbox.result import Result, with_result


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
        self._request = Request(args, **keywords)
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
        return outcome.result()

    def _conclude(self, job: Job, exchange: Exchange) -> Result:
        request = self._request
        captures = (exchange.stdout, exchange.stderr)
        # A command that was cut short may have stopped in the middle of a character.
        errors = request.errors or ("replace" if job.timed_out or self._cancelled else None)
        encoding = request.text_encoding
        stdout, stderr = [each and each.content(encoding, errors) for each in captures]
        result = Result(request.args, job.returncode or 0, stdout, stderr)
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


def encode_input(input: str | bytes | None, request: Request) -> bytes | None:
    if input is None:
        return None
    encoding = request.text_encoding
    if isinstance(input, str) != bool(encoding):
        raise TypeError(f"input must be {'str in text mode' if encoding else 'bytes without text'}")
    return (
        input.encode(encoding or "", request.errors or "strict")
        if isinstance(input, str)
        else input
    )


def timeout_error(request: Request, timeout: float, exchange: Exchange) -> Exception:
    """As in subprocess, the output so far is bytes even in text mode, and None if there is none."""
    captures = (exchange.stdout, exchange.stderr)
    stdout, stderr = [each.content() if each and each.total else None for each in captures]
    return subprocess.TimeoutExpired(request.args, timeout, stdout, stderr)


def _stdin_closer(pipes: Pipes) -> Callable[[], None]:
    def close() -> None:
        fd, pipes[0] = pipes[0], None
        if fd is not None:
            os.close(fd)

    return close
