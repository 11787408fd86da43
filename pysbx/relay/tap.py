"""Learn how a redirected stderr ends, for the hints, without changing what a write to it does."""

import _thread
import errno
import fcntl
import os
import select
import stat
from collections.abc import Callable

from pysbx._errors import SandboxError, shortage
from pysbx.relay.output import KEPT_BYTES, seconds_left, write_all
from pysbx.relay.threads import start_thread

_CHUNK = 2**16
_LARGEST_PIPE = 2**20


def tap_for(fd: int, on_leftover: Callable[[int], None] | None) -> "FileTap | PipeTap | None":
    """Return a tap on a stream, or None if it is one that only the command should touch."""
    mode = os.fstat(fd).st_mode
    if stat.S_ISREG(mode):
        try:
            return FileTap(fd)
        except (PermissionError, FileNotFoundError):  # it is write-only, or there is no /proc
            return None
    poller = select.poll()
    poller.register(fd, 0)
    is_broken = bool(poller.poll(0))
    is_pipe = stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode)
    return PipeTap(fd, on_leftover) if is_pipe and not is_broken else None


class FileTap:
    """The command writes the file itself, and so sees a full disk. The end is read back later."""

    def __init__(self, destination: int) -> None:
        self.ending = b""
        self.writer = destination
        self._reader = os.open(f"/proc/self/fd/{destination}", os.O_RDONLY)
        appends = fcntl.fcntl(destination, fcntl.F_GETFL) & os.O_APPEND
        self._start = self._size() if appends else os.lseek(destination, 0, os.SEEK_CUR)

    def hand_over(self) -> None:
        pass

    def finish(self, deadline: float | None) -> bool:
        try:
            size = self._size()
            start = max(self._start if self._start <= size else 0, size - KEPT_BYTES)
            self.ending = os.pread(self._reader, KEPT_BYTES, start)
        except OSError:
            pass  # which costs only the hints
        finally:
            os.close(self._reader)
        return True

    def _size(self) -> int:
        return os.fstat(self._reader).st_size


class PipeTap:
    """The command writes to a pipe of ours, which is copied to the caller's.

    A thread does that, so that a reader who stalls cannot keep signals from being passed on.
    """

    def __init__(self, destination: int, on_leftover: Callable[[int], None] | None) -> None:
        self.ending = b""
        self._on_leftover = on_leftover
        self._running = _thread.allocate_lock()
        self._running.acquire()
        self._has_writer = True
        opened: list[int] = []
        try:
            opened.append(os.dup(destination))  # the thread may outlast the caller's descriptor
            opened += os.pipe()
            opened += os.pipe()
            self._destination, self._reader, self.writer, self._stop_reader, self._stop_writer = (
                opened
            )
            os.set_blocking(self._reader, False)
            if not start_thread(self._relay):
                raise shortage(errno.EAGAIN, "start the command")
        except (OSError, SandboxError):
            for fd in opened:
                os.close(fd)
            raise

    def hand_over(self) -> None:
        """Call this once the command has its copy of `writer`."""
        if self._has_writer:
            self._has_writer = False
            os.close(self.writer)

    def finish(self, deadline: float | None) -> bool:
        """Deliver the rest, and say whether the reader took it by the deadline."""
        self.hand_over()
        os.close(self._stop_writer)
        return self._running.acquire(timeout=-1 if deadline is None else seconds_left(deadline))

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
            else:
                if self._on_leftover:  # a process that outlives the command may still write
                    self._on_leftover(self._reader)
        except OSError:
            pass  # closing the pipe passes the failure on to the command
        finally:
            for fd in (self._reader, self._stop_reader, self._destination):
                os.close(fd)
            self._running.release()
