"""Short-lived threads for the calls that block and cannot be cancelled."""

import errno
import os
import threading
import time
from collections.abc import Callable

from pysbx._native.calls import new_flag, raise_flag
from pysbx.net.loop import NEVER, READ, Loop, Slots


class Threads:
    """Runs up to `count` functions at once. The tasks of any more wait their turn."""

    def __init__(self, loop: Loop, name: str, count: int) -> None:
        self._loop = loop
        self._name = name
        self._slots = Slots(loop, count)

    async def run(self, function: Callable[[], None]) -> None:
        """Wait for a function to return on a thread, or raise OSError, as when the loop stops."""
        await self._slots.acquire()
        try:
            if time.monotonic() >= self._loop.set_up_cutoff:
                raise TimeoutError
            call = _Call(self._name, function)
        except BaseException:
            self._slots.release()
            raise
        try:
            # No deadline of ours: giving up early would let stuck threads pile up.
            await self._loop.until_ready(call.done_signal, READ, NEVER)
            call.join()
        finally:
            self._loop.spawn(self._release_after(call))

    async def _release_after(self, call: "_Call") -> None:
        """Free a call's slot once its thread has ended, which a cancelled task cannot wait for."""
        try:
            if call.is_alive() and not self._loop.stopping:
                await self._loop.until_ready(call.done_signal, READ, NEVER)
        finally:
            call.abandon()
            self._slots.release()


class _Call(threading.Thread):
    def __init__(self, name: str, function: Callable[[], None]) -> None:
        super().__init__(name=name, daemon=True)
        self.done_signal = new_flag()
        self._function = function
        self._signal_lock = threading.Lock()
        self._abandoned = False
        try:
            self.start()
        except RuntimeError:
            self.abandon()
            raise OSError(errno.EAGAIN, "too many threads") from None

    def run(self) -> None:
        try:
            self._function()
        finally:
            # Once abandoned, the descriptor's number may belong to somebody else.
            with self._signal_lock:
                if not self._abandoned:
                    raise_flag(self.done_signal)

    def abandon(self) -> None:
        with self._signal_lock:
            self._abandoned = True
            os.close(self.done_signal)
