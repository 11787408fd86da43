"""The listeners on the host's loopback, behind which a sandbox's published ports lie."""

import errno
import os
import socket
from collections.abc import Container
from contextlib import ExitStack

from pysbx._errors import SHORTAGES, SandboxError, shortage

BACKLOG = 4096

_FREE_PORT_ATTEMPTS = 32


def listen_on_port(port: int) -> list[socket.socket]:
    try:
        return _listen(port)
    except OSError as error:
        fix = "stop the program that uses it, or " if error.errno == errno.EADDRINUSE else ""
        raise SandboxError(
            f"cannot publish port {port} on {error.filename}: {error.strerror}.",
            fix=f"{fix}serve on another port and give that to --publish-port",
        ) from None


def listen_on_free_port(avoid: Container[int]) -> list[socket.socket]:
    """Listen on a port that is free for IPv4 and IPv6 alike, since `localhost` means either."""
    for _ in range(_FREE_PORT_ATTEMPTS):
        try:
            listeners = _listen(0)
        except OSError as error:
            if error.errno in SHORTAGES:
                raise shortage(error.errno, "publish a port") from None
            continue
        if listeners[0].getsockname()[1] not in avoid:
            return listeners
        for listener in listeners:
            listener.close()
    raise SandboxError(
        "cannot publish a port: the host's loopback has no free one.",
        fix="close some sandboxes or servers, and check that the interface lo is up",
        kind="resources",
    )


def _listen(port: int) -> list[socket.socket]:
    """Listen on 127.0.0.1, and under the same number on ::1 if the host has it."""
    listeners = []
    with ExitStack() as opened:
        for address, family in (("127.0.0.1", socket.AF_INET), ("::1", socket.AF_INET6)):
            try:
                listener = socket.create_server((address, port), family=family, backlog=BACKLOG)
            except OSError as error:
                if address == "::1" and error.errno in (errno.EAFNOSUPPORT, errno.EADDRNOTAVAIL):
                    break
                raise OSError(error.errno, os.strerror(error.errno or 0), address) from None
            listeners.append(opened.enter_context(listener))
            listener.setblocking(False)
            port = listener.getsockname()[1]
        opened.pop_all()
    return listeners
