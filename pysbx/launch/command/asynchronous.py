"""Drive an Execution from a task of asyncio or trio. A running command holds no thread."""

from collections.abc import Awaitable, Callable
from typing import TypeVar

from pysbx.launch.command.blocking import poll, seconds_until
from pysbx.launch.command.event_loops import running_loop
from pysbx.launch.command.execution import Attachment, Execution, Interests
from pysbx.launch.command.workers import Work

_T = TypeVar("_T")


class Driver:
    """The waits of one call. A cancellation does not cut them short, so nothing is left running.

    It is kept in `cancellation` instead, for the caller to raise once it has cleaned up.
    """

    def __init__(self) -> None:
        self.cancellation: BaseException | None = None
        self.cancellations = 0
        self._loop = running_loop()
        self.new_event = self._loop.new_event

    async def checkpoint(self) -> None:
        """Raise a cancellation that came before the call."""
        await self._loop.checkpoint()

    async def in_thread(self, function: Callable[[], _T]) -> _T:
        """Return the result of a step that blocks for a moment, such as setting a sandbox up."""
        done, announce = self._loop.new_event()
        work = Work(function, announce)
        try:
            while not work.finished:
                await self.wait(done)
        finally:
            work.join()  # this blocks only if the task is being destroyed, and can await no more
        return work.result()

    async def drive(self, execution: Execution, attachment: Attachment) -> None:
        """Follow a command until it has ended. The caller must release it.

        A cancellation ends it as a timeout does, and a second one kills it.
        """
        answered = 0
        while not execution.job.finished:
            if answered < self.cancellations:
                answered = self.cancellations
                execution.end() if answered == 1 else execution.end(grace_ms=0)
            ready = await self.poll(*execution.next_wait(attachment))
            with execution.lock:
                execution.advance(ready, attachment)

    async def poll(self, interests: Interests, moment: float | None) -> Interests:
        """Wait until a descriptor is ready or the moment has come, and return the ready ones."""
        await self.wait(self._loop.until_ready, interests, seconds_until(moment))
        return poll(interests, 0)

    async def wait(self, wait: Callable[..., Awaitable[object]], *arguments: object) -> None:
        try:
            if self.cancellation is None:
                await wait(*arguments)
            else:
                with self._loop.shield():  # or a cancel scope would interrupt every later wait
                    await wait(*arguments)
        except self._loop.interruptions as cancellation:
            self.cancellation = self.cancellation or cancellation
            self.cancellations += 1
