"""Write to the caller's streams, which others share and whose reader may have stalled."""

import _thread
import os
import select
import time

KEPT_BYTES = 2**15  # of the end of the command's stderr, for the hints

_LONGEST_WAIT_SECONDS = 86400


def write_all(fd: int, content: bytes, deadline: float | None = None) -> None:
    """Write all of `content`, or raise TimeoutError if there is no room for it by the deadline."""
    if content and deadline is not None and os.get_blocking(fd) and os.isatty(fd):
        _write_from_a_thread(fd, content, deadline)
        return
    poller = select.poll()
    poller.register(fd, select.POLLOUT)
    # The descriptor is shared, so it must stay blocking. Once there is room, this much always fits.
    most = None if deadline is None else select.PIPE_BUF
    while content:
        if not poller.poll(None if deadline is None else seconds_left(deadline) * 1000):
            raise TimeoutError
        try:
            content = content[os.write(fd, content[:most]) :]
        except BlockingIOError:  # somebody else has made it non-blocking, and taken the room
            continue


def seconds_left(deadline: float) -> float:
    return min(max(deadline - time.monotonic(), 0), _LONGEST_WAIT_SECONDS)


def _write_from_a_thread(fd: int, content: bytes, deadline: float) -> None:
    """A terminal says that it has room as soon as one byte fits, so any write to it can block."""
    writing = _thread.allocate_lock()

    def write() -> None:
        try:
            write_all(fd, content)
        except OSError:
            pass  # it has hung up, which whoever watches it is told
        finally:
            writing.release()

    writing.acquire()
    try:
        _thread.start_new_thread(write, ())
    except RuntimeError:  # the limit on processes has been reached
        write()
    if not writing.acquire(timeout=max(seconds_left(deadline), 0.1)):
        raise TimeoutError
