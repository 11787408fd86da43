"""Short-lived threads for the blocking steps of async calls.

The event loop's own executor would do, but the host program can fill it with work that is waiting
for one of our commands. These threads end as soon as there is nothing to do.
"""

import errno
import os
import threading
from collections import deque
from collections.abc import Callable
from typing import Any, Generic, TypeVar

from pysbx._errors import shortage

MAX_WORKERS = 8

_T = TypeVar("_T")


class Work(Generic[_T]):
    """A function that runs on a worker, which then calls `announce`."""

    def __init__(self, function: Callable[[], _T], announce: Callable[[], None]) -> None:
        self.finished = False
        self._function = function
        self._announce = announce
        self._error: BaseException | None = None
        self._running = threading.Lock()
        self._running.acquire()
        _workers.add(self)

    def run(self) -> None:
        try:
            self._value = self._function()
        except BaseException as error:
            self._error = error
        self.finished = True
        self._running.release()
        self._announce()

    def join(self) -> None:
        with self._running:
            pass

    def result(self) -> _T:
        if self._error:
            raise self._error
        return self._value


class _Workers:
    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._lock = threading.Lock()
        self._queue: deque[Work[Any]] = deque()
        self._count = 0

    def add(self, work: Work[Any]) -> None:
        with self._lock:
            if self._count < MAX_WORKERS:
                try:
                    threading.Thread(target=self._serve, name="pysbx-worker", daemon=True).start()
                    self._count += 1
                except RuntimeError:
                    if not self._count:
                        raise shortage(errno.EAGAIN, "start a thread") from None
            self._queue.append(work)

    def _serve(self) -> None:
        while True:
            with self._lock:
                if not self._queue:
                    self._count -= 1
                    return
                work = self._queue.popleft()
            work.run()


_workers = _Workers()
os.register_at_fork(after_in_child=_workers.reset)
