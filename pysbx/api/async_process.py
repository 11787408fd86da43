"""A running command, for asyncio and trio. It holds no thread and no task."""

from typing import Any, Self

from pysbx.api.async_streams import Reader, Writer
from pysbx.api.call import encode_input
from pysbx.api.exchange import Exchange
from pysbx.api.request import Launch, NewExecution, Request
from pysbx.api.started import StartedCommand, start_and_announce
from pysbx.launch.command.blocking import drive
from pysbx.launch.command.execution import NOTHING_ATTACHED
from pysbx.launch.command.steps import Call, Steps, Turns, follow, run_async


def start_process(
    new_execution: NewExecution, request: Request, pty: tuple[int, int] | None
) -> Steps["AsyncProcess"]:
    return AsyncProcess((yield from start_and_announce(new_execution, request, pty)))


class AsyncProcess(StartedCommand):
    """What `apopen` gives: a `Process` whose waits, reads and writes are awaited."""

    def __init__(self, launch: Launch) -> None:
        super().__init__(launch)
        stdin, *outputs = self._pipes
        request = launch.request
        self.stdin = Writer(stdin, request) if stdin else None
        self.stdout, self.stderr = [Reader(pipe, request) if pipe else None for pipe in outputs]
        self._output: tuple[Any, Any] | None = None
        self._following = Turns()

    def poll(self) -> int | None:
        self._refuse_a_fork()
        if self._following.take_now():  # or a task is already taking the events
            try:
                drive(self._execution, deadline=0)
            finally:
                self._following.give_back()
            self._log_end()
        return self.returncode

    async def wait(self) -> int:
        """Wait for the command to end. A cancellation leaves it running."""
        await run_async(self._following.around(self._until_the_end()))
        return self.returncode or 0

    async def communicate(self, input: str | bytes | None = None) -> tuple[Any, Any]:
        """Send input, close stdin, and return the rest of the output once the command has ended.

        A cancellation leaves the command running, and a later call goes on.
        """
        return await run_async(self._following.around(self._communicating(input)))

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, kind: type[BaseException] | None, *_: object) -> None:
        """Close the streams and wait. After an exception, end the command as a timeout does."""
        await run_async(self._leaving(end=kind is not None), is_clean_up=True)

    def _until_the_end(self, exchange: Exchange | None = None) -> Steps[None]:
        self._refuse_a_fork()
        yield from follow(self._execution, exchange or NOTHING_ATTACHED)
        self._log_end()

    def _communicating(self, input: str | bytes | None) -> Steps[tuple[Any, Any]]:
        if self._exchange and input:
            raise ValueError("Cannot send input after starting communication")
        if not self._exchange:
            streams = (self.stdin, self.stdout, self.stderr)
            pipes = [each.fileno() if each and not each.closed else None for each in streams]
            content = encode_input(input, self._request)
            self._exchange = Exchange(pipes, content, self._close_stdin, None)
        exchange = self._execution.attachment = self._exchange
        try:
            yield from self._until_the_end(exchange)
        finally:
            self._execution.attachment = NOTHING_ATTACHED
        exchange.drain()
        self._close_streams()
        self._output = self._output or (
            self.stdout and exchange.stdout and self.stdout._rest(exchange.stdout.as_bytes()),
            self.stderr and exchange.stderr and self.stderr._rest(exchange.stderr.as_bytes()),
        )
        return self._output

    def _leaving(self, end: bool) -> Steps[None]:
        self._close_streams()
        if end:
            self._execution.end()
        try:
            yield from self._following.around(self._until_the_end())
        except BaseException:
            self._execution.end()
            try:
                yield from self._following.around(self._until_the_end())
            finally:
                yield Call(self._execution.release)
            raise

    def _close_stdin(self) -> None:
        if self.stdin:
            self.stdin.close()

    def _close_streams(self) -> None:
        for stream in filter(None, (self.stdout, self.stderr, self.stdin)):
            stream.close()
