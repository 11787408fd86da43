"""Drive an Execution from a task of asyncio or trio. A running command holds no thread."""

from collections.abc import Awaitable, Callable
from typing import TypeVar

from pysbx.launch.blocking import poll, seconds_until
from pysbx.launch.event_loops import current_loop
from pysbx.launch.execution import Attachment, Execution
from pysbx.launch.workers import Work

_T = TypeVar("_T")


class Driver:
    """The waits of one call. A cancellation does not cut them short, so nothing is left running.

    It is kept in `cancellation` instead, for the caller to raise once it has cleaned up.
    """

    def __init__(self) -> None:
        self.cancellation: BaseException | None = None
        self._cancellations = 0
        self._loop = current_loop()

    async def checkpoint(self) -> None:
        """Raise a cancellation that came before the call."""
        await self._loop.checkpoint()

    async def in_thread(self, function: Callable[[], _T]) -> _T:
        """Return the result of a step that blocks for a moment, such as setting a sandbox up."""
        done, announce = self._loop.new_event()
        work = Work(function, announce)
        try:
            while not work.finished:
                await self._wait(done)
        finally:
            work.join()  # this blocks only if the task is being destroyed, and can await no more
        return work.result()

    async def drive(self, execution: Execution, attachment: Attachment) -> None:
        """Follow a command until it has ended. The caller must release it.

        A cancellation ends it as a timeout does, and a second one kills it.
        """
        answered = 0
        while not execution.job.finished:
            if answered < self._cancellations:
                answered = self._cancellations
                execution.end() if answered == 1 else execution.end(grace_ms=0)
            interests, moment = execution.next_wait(attachment)
            await self._wait(self._loop.until_ready, interests, seconds_until(moment))
            with execution.lock:
                execution.advance(poll(interests, 0), attachment)

    async def _wait(self, wait: Callable[..., Awaitable[object]], *arguments: object) -> None:
        try:
            if self.cancellation is None:
                await wait(*arguments)
            else:
                with self._loop.shield():  # or a cancel scope would interrupt every later wait
                    await wait(*arguments)
        except self._loop.interruptions as cancellation:
            self.cancellation = self.cancellation or cancellation
            self._cancellations += 1
