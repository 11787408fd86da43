"""Short-lived threads for the calls that block and cannot be cancelled.

They are daemons, unlike an executor's, so a stuck lookup cannot keep the launcher from exiting.
"""

import asyncio
import errno
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from pysbx.net.waiter import Waiter, wake


class Threads:
    """Runs up to `count` functions at once. The tasks of any more wait their turn."""

    def __init__(self, waiter: Waiter, name: str, count: int) -> None:
        self._waiter = waiter
        self._name = name
        self._slots = asyncio.Semaphore(count)

    async def run(self, function: Callable[[], None]) -> None:
        """Wait for a function to return on a thread, or raise OSError, as when the sandbox ends."""
        waiter, loop = self._waiter, self._waiter.loop
        bell, has_returned = loop.create_future(), False

        def note_return() -> None:
            nonlocal has_returned
            has_returned = True
            self._slots.release()  # not before, or stuck threads could pile up
            wake(bell)

        def call() -> None:
            try:
                function()
            finally:
                with suppress(RuntimeError):  # the loop has closed
                    loop.call_soon_threadsafe(note_return)

        await self._slots.acquire()
        try:
            threading.Thread(target=call, name=self._name, daemon=True).start()
        except RuntimeError:
            self._slots.release()
            raise OSError(errno.EAGAIN, "too many threads") from None
        while not has_returned:
            if time.monotonic() >= waiter.set_up_cutoff:
                raise TimeoutError
            await waiter.wait({}, waiter.set_up_cutoff, bell)
            bell = loop.create_future()
