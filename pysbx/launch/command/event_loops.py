"""The few things that the async driver needs of asyncio and of trio. Neither is imported here."""

import select
import sys
from collections.abc import Awaitable, Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from typing import Any

from pysbx.launch.command.execution import Interests

# A function that waits for the event, and one that sets it from any thread.
Event = tuple[Callable[[], Awaitable[object]], Callable[[], None]]


class Asyncio:
    def __init__(self, asyncio: Any) -> None:
        self.interruptions: tuple[type[BaseException], ...] = (asyncio.CancelledError,)
        self._asyncio = asyncio
        self._loop = asyncio.get_running_loop()

    async def checkpoint(self) -> None:
        await self._asyncio.sleep(0)

    def shield(self) -> AbstractContextManager[object]:
        anyio = sys.modules.get("anyio")  # its scopes cancel a task again and again
        return anyio.CancelScope(shield=True) if anyio else nullcontext()

    def new_event(self) -> Event:
        event = self._asyncio.Event()

        def announce() -> None:
            with suppress(RuntimeError):  # the loop has closed
                self._loop.call_soon_threadsafe(event.set)

        return event.wait, announce

    def is_running(self) -> bool:
        return bool(self._loop.is_running())

    def run_from_thread(self, function: Callable[[], Awaitable[object]]) -> object:
        return self._asyncio.run_coroutine_threadsafe(function(), self._loop).result()

    async def until_ready(self, interests: Interests, seconds: float | None) -> None:
        loop, ready = self._loop, self._asyncio.Event()
        timer = None if seconds is None else loop.call_later(seconds, ready.set)
        try:
            for fd, events in interests.items():
                if events & select.POLLIN:
                    loop.add_reader(fd, ready.set)
                if events & select.POLLOUT:
                    loop.add_writer(fd, ready.set)
            await ready.wait()
        finally:
            for fd, events in interests.items():
                if events & select.POLLIN:
                    loop.remove_reader(fd)
                if events & select.POLLOUT:
                    loop.remove_writer(fd)
            if timer:
                timer.cancel()


class Trio:
    def __init__(self, trio: Any) -> None:
        # trio delivers Ctrl-C to a task as it does a cancellation.
        self.interruptions: tuple[type[BaseException], ...] = (trio.Cancelled, KeyboardInterrupt)
        self._trio = trio
        self._token = trio.lowlevel.current_trio_token()

    async def checkpoint(self) -> None:
        await self._trio.lowlevel.checkpoint()

    def shield(self) -> AbstractContextManager[object]:
        scope: AbstractContextManager[object] = self._trio.CancelScope(shield=True)
        return scope

    def new_event(self) -> Event:
        event = self._trio.Event()

        def announce() -> None:
            with suppress(self._trio.RunFinishedError):
                self._token.run_sync_soon(event.set)

        return event.wait, announce

    def is_running(self) -> bool:
        with suppress(self._trio.RunFinishedError):
            self._token.run_sync_soon(bool)
            return True
        return False

    def run_from_thread(self, function: Callable[[], Awaitable[object]]) -> object:
        return self._trio.from_thread.run(function, trio_token=self._token)

    async def until_ready(self, interests: Interests, seconds: float | None) -> None:
        trio = self._trio
        waits = {
            select.POLLIN: trio.lowlevel.wait_readable,
            select.POLLOUT: trio.lowlevel.wait_writable,
        }

        async def watch(wait: Callable[[int], Awaitable[None]], fd: int) -> None:
            await wait(fd)
            nursery.cancel_scope.cancel()

        try:
            async with trio.open_nursery() as nursery:
                if seconds is not None:
                    nursery.cancel_scope.deadline = trio.current_time() + seconds
                for fd, events in interests.items():
                    for event, wait in waits.items():
                        if events & event:
                            nursery.start_soon(watch, wait, fd)
                await trio.sleep_forever()
        except BaseExceptionGroup as group:
            raise group.exceptions[0] from None


def running_loop() -> Asyncio | Trio:
    trio = sys.modules.get("trio")
    if trio:
        with suppress(RuntimeError):
            trio.lowlevel.current_task()
            return Trio(trio)
    if asyncio := sys.modules.get("asyncio"):
        return Asyncio(asyncio)
    raise RuntimeError("pysbx's async methods run on asyncio or on trio")
