"""Waiting on raw sockets from asyncio tasks, and the short grace that they get at the end.

asyncio's streams would copy each byte into buffers of ours. The proxy leaves it in the kernel's
queue until the other side takes it, so it only needs to know when a socket is ready.
"""

import asyncio
import math
import select
import threading
import time
from collections.abc import Callable, Coroutine, Mapping
from functools import cached_property, partial

READ = select.POLLIN
WRITE = select.POLLOUT
HANG_UP = 0  # both directions have ended, or the connection was reset
NEVER = math.inf

# At the end: how long connections may take to be set up, and to deliver what was sent.
SET_UP_GRACE_SECONDS = 0.1
DRAIN_SECONDS = 1.0

_SCRATCH_BYTES = 512 * 1024


class Waiter:
    """Holds the tasks of one sandbox's network. Use it only on the thread of its loop."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.loop = loop
        self.stopping = False
        self.set_up_cutoff = NEVER
        self._tasks: set[asyncio.Task[None]] = set()
        self._sleepers: set[asyncio.Future[None]] = set()
        # asyncio cannot watch for a hang-up alone, but it can watch an epoll that does.
        self._hang_ups = select.epoll()
        self._on_hang_up: dict[int, Callable[[], None]] = {}
        loop.add_reader(self._hang_ups, self._report_hang_ups)

    @cached_property
    def scratch(self) -> memoryview:
        """One buffer for all tasks. Its contents do not survive an await."""
        return memoryview(bytearray(_SCRATCH_BYTES))

    def spawn(self, work: Coroutine[object, None, None]) -> "asyncio.Task[None]":
        task = self.loop.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._forget)
        return task

    async def finish(self) -> None:
        """Wake every task, and cancel those that have not ended after DRAIN_SECONDS."""
        self.stopping = True
        self.set_up_cutoff = time.monotonic() + SET_UP_GRACE_SECONDS
        end = time.monotonic() + DRAIN_SECONDS
        for sleeper in self._sleepers:
            wake(sleeper)
        while self._tasks:
            if is_late := time.monotonic() >= end:
                for task in self._tasks:
                    task.cancel()
            await asyncio.wait(self._tasks, timeout=None if is_late else end - time.monotonic())

    def close(self) -> None:
        self._hang_ups.close()

    async def wait(
        self,
        interests: Mapping[int, int],
        deadline: float = NEVER,
        bell: "asyncio.Future[None] | None" = None,
    ) -> set[int]:
        """Return the descriptors that are ready: none at the deadline or when the end begins.

        Waking `bell` ends the wait too.
        """
        loop, sleeper = self.loop, bell or self.loop.create_future()
        ready: set[int] = set()

        def note(descriptor: int) -> None:
            ready.add(descriptor)
            wake(sleeper)

        timer = None if deadline == NEVER else loop.call_at(deadline, wake, sleeper)
        self._sleepers.add(sleeper)
        try:
            for descriptor, events in interests.items():
                if events & READ:
                    loop.add_reader(descriptor, note, descriptor)
                if events & WRITE:
                    loop.add_writer(descriptor, note, descriptor)
                if events == HANG_UP:
                    self._hang_ups.register(descriptor, HANG_UP)
                    self._on_hang_up[descriptor] = partial(note, descriptor)
            await sleeper
        finally:
            self._sleepers.remove(sleeper)
            if timer:
                timer.cancel()
            for descriptor, events in interests.items():
                if events & READ:
                    loop.remove_reader(descriptor)
                if events & WRITE:
                    loop.remove_writer(descriptor)
                if events == HANG_UP and descriptor in self._on_hang_up:
                    del self._on_hang_up[descriptor]
                    self._hang_ups.unregister(descriptor)
        return ready

    async def until_ready(self, descriptor: int, events: int, deadline: float) -> None:
        """Wait for one step of setting up a connection, or raise TimeoutError."""
        while not await self.wait({descriptor: events}, min(deadline, self.set_up_cutoff)):
            if time.monotonic() >= min(deadline, self.set_up_cutoff):
                raise TimeoutError

    def _report_hang_ups(self) -> None:
        for descriptor, _ in self._hang_ups.poll(0):
            self._on_hang_up[descriptor]()

    def _forget(self, task: "asyncio.Task[None]") -> None:
        self._tasks.remove(task)
        error = None if task.cancelled() else task.exception()
        if error and not isinstance(error, OSError):  # a failed connection concerns no other
            report_fault(error)


def wake(sleeper: "asyncio.Future[None]") -> None:
    if not sleeper.done():
        sleeper.set_result(None)


def report_fault(error: BaseException) -> None:
    """Report a fault of ours as a thread's would be. The other tasks go on."""
    facts = (type(error), error, error.__traceback__, threading.current_thread())
    threading.excepthook(threading.ExceptHookArgs(facts))
