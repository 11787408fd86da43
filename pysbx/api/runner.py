"""The ways to run a command, which cold and warm sandboxes share."""

from typing import TYPE_CHECKING, Unpack

from pysbx.api.call import Call, RunKeywords
from pysbx.api.process import Process
from pysbx.api.request import Arguments, SpawnKeywords, checked_request
from pysbx.api.result import Result
from pysbx.launch.command.execution import Execution
from pysbx.launch.command.steps import run_async

if TYPE_CHECKING:
    from pysbx.api.async_process import AsyncProcess
    from pysbx.api.starting import Starting


class Runner:
    def run(self, args: Arguments, **keywords: Unpack[RunKeywords]) -> Result:
        """Run a command and wait for it, as `subprocess.run` does.

        `max_output` keeps at most that many bytes of each captured stream: its head and its tail.
        A timeout sends TERM, then KILL, to the command and all its descendants.
        """
        return Call(self._new_execution, args, **keywords).run()

    async def arun(self, args: Arguments, **keywords: Unpack[RunKeywords]) -> Result:
        """Run a command from asyncio or trio. A cancellation ends it as a timeout does."""
        return await Call(self._for_this_loop()._new_execution, args, **keywords).arun()

    def popen(
        self,
        args: Arguments,
        *,
        bufsize: int = -1,
        pty: tuple[int, int] | None = None,
        **keywords: Unpack[SpawnKeywords],
    ) -> Process:
        """Start a command, as `subprocess.Popen` does. `pty` is a terminal's rows and columns."""
        return Process(self._new_execution, checked_request(args, keywords), bufsize, pty)

    def apopen(
        self,
        args: Arguments,
        *,
        pty: tuple[int, int] | None = None,
        **keywords: Unpack[SpawnKeywords],
    ) -> "Starting[AsyncProcess]":
        """Start a command from asyncio or trio. Await this, or use it in an `async with`."""
        from pysbx.api.async_process import start_process
        from pysbx.api.starting import Starting

        async def start() -> "AsyncProcess":
            new_execution = self._for_this_loop()._new_execution
            return await run_async(start_process(new_execution, request, pty))

        request = checked_request(args, keywords)
        return Starting(start())

    def _for_this_loop(self) -> "Runner":
        """Return the runner whose `on_connect` runs on the event loop that is calling."""
        return self

    def _new_execution(
        self, streams: tuple[int, ...], pty: bool, timeout: float | None
    ) -> Execution:
        raise NotImplementedError
