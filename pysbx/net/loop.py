"""A small scheduler that runs every connection of one gateway as a coroutine on one thread.

asyncio would do, but importing it takes longer than a whole launch, and it logs and imports
lazily inside a program that is not ours.
"""

import math
import os
import select
import threading
import time
import types
from collections import deque
from collections.abc import Coroutine, Generator, Mapping
from functools import cached_property
from typing import Any

from pysbx._native.calls import new_flag, raise_flag

READ = select.POLLIN
WRITE = select.POLLOUT
HANG_UP = 0  # poll always reports it
NEVER = math.inf

# After stop(): how long connections may take to be set up, and to deliver what was sent.
SET_UP_GRACE_SECONDS = 0.1
DRAIN_SECONDS = 1.0

_SCRATCH_BYTES = 512 * 1024
_FLAG_BYTES = 8

Task = Coroutine[Any, Any, None]
_Wait = tuple[Mapping[int, int], float]


class Loop:
    """Only `submit` and `stop` may be called from another thread."""

    def __init__(self) -> None:
        self.stopping = False
        self.set_up_cutoff = NEVER
        self.current: Task | None = None
        self._end = NEVER
        self._bell = new_flag()
        self._submitted: deque[Task] = deque()
        self._stop_requested = False
        self._poll = select.poll()
        self._poll.register(self._bell, READ)
        self._interests: dict[Task, Mapping[int, int]] = {}
        self._deadlines: dict[Task, float] = {}
        self._waiter_of: dict[int, Task] = {}

    @cached_property
    def scratch(self) -> memoryview:
        """One buffer for all tasks. Its contents do not survive an await."""
        return memoryview(bytearray(_SCRATCH_BYTES))

    def spawn(self, task: Task) -> None:
        parent = self.current
        self._resume(task, None)
        self.current = parent

    def run(self) -> None:
        """Run until every task has ended, or for DRAIN_SECONDS after `stop`."""
        try:
            while self._interests and time.monotonic() < self._end:
                for task, ready in self._next_round().items():
                    if task in self._interests:  # or an earlier one has cancelled it
                        self._withdraw(task)
                        self._resume(task, ready)
                while self._submitted:
                    self.spawn(self._submitted.popleft())
        finally:
            self.stopping = True
            while self._interests:
                self.cancel(next(iter(self._interests)))

    def submit(self, task: Task) -> None:
        """Have the running loop spawn a task."""
        self._submitted.append(task)
        raise_flag(self._bell)

    def stop(self) -> None:
        self._stop_requested = True
        raise_flag(self._bell)

    def close(self) -> None:
        while self._submitted:
            self._submitted.pop().close()
        os.close(self._bell)

    def cancel(self, task: Task) -> None:
        """End a waiting task where it stands."""
        self._withdraw(task)
        task.close()

    def wake(self, task: Task) -> None:
        if task in self._interests:
            self._deadlines[task] = 0

    @types.coroutine
    def wait(
        self, interests: Mapping[int, int], deadline: float = NEVER
    ) -> Generator[_Wait, set[int], set[int]]:
        """Return the descriptors that are ready: none at the deadline, on `wake` or on `stop`.

        A descriptor has at most one waiting task.
        """
        return (yield interests, deadline)

    async def until_ready(self, descriptor: int, events: int, deadline: float) -> None:
        """Wait for one step of setting up a connection, or raise TimeoutError."""
        while not await self.wait({descriptor: events}, min(deadline, self.set_up_cutoff)):
            if time.monotonic() >= min(deadline, self.set_up_cutoff):
                raise TimeoutError

    def _next_round(self) -> dict[Task, set[int]]:
        soonest = min(self._end, min(self._deadlines.values(), default=NEVER))
        timeout = None if soonest == NEVER else max(0.0, soonest - time.monotonic()) * 1000
        events = self._poll.poll(timeout)
        now = time.monotonic()
        due: dict[Task, set[int]] = {t: set() for t, at in self._deadlines.items() if at <= now}
        for descriptor, _ in events:
            if descriptor != self._bell:
                due.setdefault(self._waiter_of[descriptor], set()).add(descriptor)
                continue
            os.read(descriptor, _FLAG_BYTES)
            if self.stopping or not self._stop_requested:
                continue
            self.stopping = True
            self.set_up_cutoff = now + SET_UP_GRACE_SECONDS
            self._end = now + DRAIN_SECONDS
            due = {task: due.get(task, set()) for task in self._interests}
        return due

    def _resume(self, task: Task, ready: set[int] | None) -> None:
        self.current = task
        try:
            interests, deadline = task.send(ready)
        except (StopIteration, OSError):
            return  # the task has ended, or its connection has failed, which concerns no other
        except Exception as error:
            # A fault of ours. It is reported as a thread's would be, and the other tasks go on.
            facts = (type(error), error, error.__traceback__, threading.current_thread())
            threading.excepthook(threading.ExceptHookArgs(facts))
            return
        self._interests[task] = interests
        if deadline != NEVER:
            self._deadlines[task] = deadline
        for descriptor, events in interests.items():
            self._waiter_of[descriptor] = task
            self._poll.register(descriptor, events)

    def _withdraw(self, task: Task) -> None:
        self._deadlines.pop(task, None)
        for descriptor in self._interests.pop(task):
            del self._waiter_of[descriptor]
            self._poll.unregister(descriptor)


class Slots:
    """A semaphore for the tasks of one loop."""

    def __init__(self, loop: Loop, count: int) -> None:
        self.taken = 0
        self._loop = loop
        self._count = count
        self._queue: list[Task] = []

    @property
    def is_full(self) -> bool:
        return self.taken == self._count

    async def acquire(self) -> None:
        task = self._loop.current
        assert task is not None
        self._queue.append(task)
        try:
            while self.is_full:
                await self._loop.wait({})
            self.taken += 1
        finally:
            self._queue.remove(task)
            self._wake_next()

    def release(self) -> None:
        self.taken -= 1
        self._wake_next()

    def _wake_next(self) -> None:
        if self._queue and not self.is_full:
            self._loop.wake(self._queue[0])

    async def __aenter__(self) -> None:
        await self.acquire()

    async def __aexit__(self, *exception: object) -> None:
        self.release()
