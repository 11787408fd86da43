"""Write to the caller's streams, which others share and whose reader may have stalled."""

import os
import select
import time

KEPT_BYTES = 2**15  # of the end of the command's stderr, for the hints


def write_all(fd: int, content: bytes, deadline: float | None = None) -> None:
    """Write all of `content`, or raise TimeoutError if there is no room for it by the deadline."""
    poller = select.poll()
    poller.register(fd, select.POLLOUT)
    # The descriptor is shared, so it must stay blocking. Once there is room, this much always fits.
    most = None if deadline is None else select.PIPE_BUF
    while content:
        seconds = None if deadline is None else min(max(deadline - time.monotonic(), 0), 86400)
        if not poller.poll(None if seconds is None else seconds * 1000):
            if deadline is not None and time.monotonic() >= deadline:
                raise TimeoutError
            continue
        try:
            content = content[os.write(fd, content[:most]) :]
        except BlockingIOError:  # somebody else has made it non-blocking, and taken the room
            continue
