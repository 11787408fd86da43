"""Read a shell's output between its commands, so that a job in the background never stalls."""

import os
import select
import signal
import threading
from contextlib import suppress

from pysbx._native.calls import new_flag, raise_flag

MAX_KEPT_BYTES = 2**20  # of each stream

_CHUNK = 2**16


class IdleReader:
    """A thread that keeps the end of what arrives on some pipes, until `stop`."""

    def __init__(self, pipes: list[int]) -> None:
        self._kept = {fd: bytearray() for fd in pipes}
        self._dropped = dict.fromkeys(pipes, 0)
        self._stop = new_flag()
        self._thread = threading.Thread(target=self._read, name="pysbx-shell", daemon=True)
        try:
            self._thread.start()
        except RuntimeError:
            os.close(self._stop)
            raise

    def stop(self) -> list[tuple[bytes, int]]:
        """Return what each pipe has brought, and how many bytes before that were dropped."""
        raise_flag(self._stop)
        self._thread.join()
        os.close(self._stop)
        return [(bytes(kept), self._dropped[fd]) for fd, kept in self._kept.items()]

    def _read(self) -> None:
        signal.pthread_sigmask(signal.SIG_BLOCK, range(1, signal.SIGRTMIN - 2))
        poller = select.poll()
        for fd in (self._stop, *self._kept):
            poller.register(fd, select.POLLIN)
        while self._stop not in (ready := dict(poller.poll())):
            for fd in ready:
                with suppress(BlockingIOError):
                    if not (chunk := os.read(fd, _CHUNK)):
                        poller.unregister(fd)
                    (kept := self._kept[fd]).extend(chunk)
                    self._dropped[fd] += max(len(kept) - MAX_KEPT_BYTES, 0)
                    del kept[:-MAX_KEPT_BYTES]
