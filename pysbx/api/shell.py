"""A shell that keeps its folder, variables and functions from one command to the next."""

import math
import os
import signal
import time
from collections.abc import Callable
from typing import Self

from pysbx._errors import SandboxClosedError, SandboxError
from pysbx._records import true_status
from pysbx.api import shell_script as script
from pysbx.api.approvals import tie_to_this_loop
from pysbx.api.call import check_bounds, timeout_error
from pysbx.api.log import CommandLog, listening_logger
from pysbx.api.request import Request
from pysbx.api.result import Result, Usage, add_output, with_result
from pysbx.api.shell_process import ShellProcess
from pysbx.launch.command.instructions import Command
from pysbx.launch.command.limit_watch import LimitWatch
from pysbx.launch.command.pool import Pool
from pysbx.launch.command.steps import Call, Steps, Turns, run_async, run_blocking

_STARTING_SECONDS = 60


class Shell:
    """What `live.shell()` gives. Its commands take turns. After an `exit`, the next starts anew."""

    def __init__(
        self,
        pool: Pool,
        command: Command,
        on_close: Callable[["Shell"], None],
    ) -> None:
        self._pool = pool
        self._command = command
        self._on_close = on_close
        self._turn = Turns()
        self._process: ShellProcess | None = None
        self._last_status = 0
        self._cpu_seconds = 0.0
        self._is_closed = self._is_interrupted = False

    def run(
        self,
        command: str,
        *,
        timeout: float | None = None,
        check: bool = False,
        max_output: int | None = None,
        text: bool = True,
    ) -> Result:
        """Run a command, and return its captured output. A timeout ends it and keeps the shell."""
        return run_blocking(self._in_turn(command, timeout, check, max_output, text))

    async def arun(
        self,
        command: str,
        *,
        timeout: float | None = None,
        check: bool = False,
        max_output: int | None = None,
        text: bool = True,
    ) -> Result:
        """Run a command from asyncio or trio. A cancellation ends it as a timeout does."""
        tie_to_this_loop(self._pool.instance.plan.profile)
        return await run_async(self._in_turn(command, timeout, check, max_output, text))

    def interrupt(self) -> None:
        """End the running command, if there is one, as Ctrl-C would. Any thread may call this."""
        self._is_interrupted = True
        if process := self._process:
            process.interrupt()

    def close(self) -> None:
        """End the shell and all that it has started."""
        run_blocking(self._closing())

    async def aclose(self) -> None:
        await run_async(self._closing(), is_clean_up=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    def _in_turn(
        self, command: str, timeout: float | None, check: bool, max_output: int | None, text: bool
    ) -> Steps[Result]:
        if not isinstance(command, str):
            raise TypeError("a shell's command is a string")
        if "\0" in command:
            raise ValueError("embedded null byte")
        check_bounds(timeout, max_output)
        self._pool.require_open()
        try:
            result = yield from self._turn.around(self._running(command, timeout, max_output, text))
        finally:
            if self._is_closed:
                yield from self._closing()
        if check:
            result.check_returncode()
        return result

    def _running(
        self, command: str, timeout: float | None, max_output: int | None, text: bool
    ) -> Steps[Result]:
        encoded, self._is_interrupted = os.fsencode(command), False
        process = yield from self._ready_process()
        execution, instance, token = process.execution, self._pool.instance, script.new_token()
        job, watch = execution.job, LimitWatch(instance)
        exchange = process.new_exchange(max_output)
        job.denials.clear()
        execution.forget_denials()
        execution.start_counting_connections()
        instance.denial_watchers.add(job.note_denial)
        since, began = process.now(), time.monotonic()
        deadline = None if timeout is None or math.isinf(timeout) else began + timeout
        process.is_interrupted = self._is_interrupted
        process.send(script.command_line(encoded, token, self._last_status, process.is_bash), token)
        logger = listening_logger()
        log = logger and CommandLog(logger, command, is_script=True)
        error: BaseException | None = None
        timed_out = False
        try:
            yield from process.until_answered(exchange, deadline)
        except BaseException as cancellation:
            error = cancellation
        if is_cut_short := not (process.answer or job.finished):
            if not (error or process.is_interrupted):
                timed_out = True
            try:
                number = signal.SIGTERM if error or timed_out else signal.SIGINT
                yield from process.stop_command(exchange, since, number)
            except BaseException:  # a second cancellation
                yield from self._end_process()
                raise
        exchange.drain()
        instance.denial_watchers.discard(job.note_denial)

        status, job.directory = process.answer or (job.returncode or 0, job.directory)
        result = Result(command, status)
        add_output(result, exchange, "utf-8" if text else None, "replace", is_cut_short)
        used_before, self._cpu_seconds = self._cpu_seconds, process.cpu_seconds()
        cpu_seconds = max(self._cpu_seconds - used_before, 0)
        result.usage = Usage(time.monotonic() - began, cpu_seconds, None)
        result.limit = watch.culprit(status, cpu_seconds)
        result.layers = dict(execution.walls)
        result.denials = execution.denials(exchange.error_output(bool(status)))
        result.connections = execution.new_connections()
        result.alerts = instance.new_alerts()
        result.returncode = true_status(status, result.alerts) or 0
        self._last_status = status
        if log:
            log.end(status, result.denials, result.alerts)
        if job.finished:
            yield from self._end_process()
        else:
            process.idle()
        if timed_out:
            error = timeout_error(Request(command), timeout or 0, exchange)
        if error:
            raise with_result(error, result)
        return result

    def _ready_process(self) -> Steps[ShellProcess]:
        if self._is_closed:
            raise SandboxClosedError("this shell has been closed.", fix="start a new one")
        if process := self._process:
            self._pool.instance.require_rules()
            process.take_events()
            if not process.execution.job.finished:
                return process
            yield from self._end_process()
        return (yield from self._new_process())

    def _new_process(self) -> Steps[ShellProcess]:
        process: ShellProcess = yield Call(ShellProcess, self._pool, self._command)
        self._process = process
        self._last_status, self._cpu_seconds = 0, 0
        try:
            yield from process.greet(time.monotonic() + _STARTING_SECONDS)
            if not process.answer:
                self._pool.require_open()
                raise SandboxError("the shell ended or stalled before its first command.")
        except BaseException:
            yield from self._end_process()
            raise
        self._pool.instance.denial_watchers.discard(process.execution.job.note_denial)
        return process

    def _end_process(self) -> Steps[None]:
        if process := self._process:
            self._process = None
            yield Call(process.close)

    def _closing(self) -> Steps[None]:
        """Close it. If a command is running, whoever waits for that lets go of the pipes."""
        if self._pool.instance.owner != os.getpid():
            return
        self._is_closed = True
        self._on_close(self)
        if self._turn.take_now():
            try:
                yield from self._end_process()
            finally:
                self._turn.give_back()
        elif process := self._process:
            process.execution.end(grace_ms=0)
