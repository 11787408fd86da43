"""Pass a redirected stderr on unchanged, and keep its end for the hints."""

import _thread
import os
import select

KEPT_BYTES = 2**15
_CHUNK = 2**16
_LARGEST_PIPE = 2**20


def write_all(fd: int, content: bytes) -> None:
    while content:
        try:
            content = content[os.write(fd, content) :]
        except BlockingIOError:  # somebody else has made the shared descriptor non-blocking
            select.select([], [fd], [])


class Tap:
    """It has a thread, so that a reader who stalls cannot keep signals from being passed on."""

    def __init__(self, destination: int) -> None:
        self.ending = b""
        self._destination = destination
        self._reader, self.writer = os.pipe()
        os.set_blocking(self._reader, False)
        self._stop_reader, self._stop_writer = os.pipe()
        self._running = _thread.allocate_lock()

    def start(self) -> None:
        """Call this once the command has its copy of `writer`."""
        os.close(self.writer)
        self._running.acquire()
        _thread.start_new_thread(self._relay, ())

    def finish(self) -> None:
        os.close(self._stop_writer)
        with self._running:
            os.close(self._stop_reader)

    def _relay(self) -> None:
        poller = select.poll()
        poller.register(self._reader, select.POLLIN)
        poller.register(self._stop_reader, select.POLLIN)
        allowance = _LARGEST_PIPE  # once told to stop: a process that got away may write for ever
        try:
            while allowance > 0 and self._reader in (ready := dict(poller.poll())):
                try:
                    if not (chunk := os.read(self._reader, _CHUNK)):
                        break
                except BlockingIOError:  # the command has read it back
                    continue
                self.ending = (self.ending + chunk)[-KEPT_BYTES:]
                write_all(self._destination, chunk)
                allowance -= len(chunk) if self._stop_reader in ready else 0
        except OSError:
            pass  # closing the pipe passes the failure on to the command
        finally:
            os.close(self._reader)
            self._running.release()
