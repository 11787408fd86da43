"""A connection to a session's owner."""

import _socket
import _thread
import errno
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from pysbx._errors import SandboxClosedError, SandboxError, sandbox_ended
from pysbx._native._core import lib
from pysbx._native.calls import checked
from pysbx.server import registry, wire


class Client:
    def __init__(self, name: str, connection: _socket.socket) -> None:
        self.name = name
        self._connection = connection
        self._lock = _thread.allocate_lock()

    def ask(self, *request: object, fds: Sequence[int] = ()) -> tuple[Any, list[int]]:
        """Return the owner's answer, and the descriptors that came with it."""
        with self._lock:
            try:
                wire.send(self._connection, request, fds)
                answer, received = wire.receive(self._connection)
            except OSError:
                self._connection.close()  # a late answer would pass for the next one
                raise sandbox_ended() from None
        match answer:
            case None, value:
                return value, received
            case error, None:
                raise wire.unpack_error(error)
        raise wire.unreadable()

    def stop(self) -> None:
        """End the session, and wait until everything in it has ended."""
        with suppress(SandboxClosedError, OSError):
            self.ask("stop")
            self._connection.recv(1)

    def close(self) -> None:
        with self._lock:
            self._connection.close()


def connect(name: str, wait: Callable[..., bytes] = lambda read, size: read(size)) -> Client | None:
    """Return a client of a session, or None if that is not running.

    `wait` makes the one read that may take long, since the session may still be starting.
    """
    if not (connection := registry.connect(registry.check_name(name))):
        return None
    try:
        _prove_ourselves(name, connection, wait)
    except BaseException as error:
        connection.close()
        if isinstance(error, ConnectionError):  # it has just ended
            return None
        if isinstance(error, TimeoutError):
            raise SandboxError(f"the session {name} does not answer.") from None
        raise
    return Client(name, connection)


def no_such_session(name: str) -> SandboxClosedError:
    return SandboxClosedError(
        f"no session is named {name}.", fix="`pysbx session list` shows those that are running"
    )


def _prove_ourselves(name: str, connection: _socket.socket, wait: Callable[..., bytes]) -> None:
    if not (hello := wait(connection.recv, wire.HELLO.size)):
        raise ConnectionResetError
    try:
        checked(lib.sbx_answer_hello(connection.fileno(), hello, len(hello)))
    except PermissionError:
        raise SandboxError(
            f"the session {name} was started inside another sandbox or container than this "
            "process.",
            fix="use it from where it was started, or choose another name",
        ) from None
    except OSError as error:
        if error.errno != errno.EPROTO:
            raise
        raise SandboxError(
            f"the session {name} was started by another version of pysbx.",
            fix="stop it with that version",
        ) from None
