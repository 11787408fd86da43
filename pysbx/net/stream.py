"""TCP connections for asyncio tasks, with or without TLS."""

import errno
import os
import resource
import socket
import ssl
import struct
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import Self

from pysbx.net.waiter import NEVER, READ, WRITE, Waiter

HANDSHAKE_SECONDS = 30.0
MAX_CONNECTIONS = 512
CHUNK_BYTES = 64 * 1024  # the allocator would map larger pieces afresh each time

# An address that drops packets, as broken IPv6 does, must leave time for the next one.
_EARLY_ATTEMPT_SECONDS = 5.0
_LINGER_SECONDS = 2.0
# A closed peer looks like a half-closed one until something is sent to it.
_PROBE_AFTER_SECONDS = 60


def handshake_deadline() -> float:
    return time.monotonic() + HANDSHAKE_SECONDS


def descriptor_limit() -> int:
    return resource.getrlimit(resource.RLIMIT_NOFILE)[0]


def connection_limit() -> int:
    """Return how many clients one sandbox may have. Their descriptors are a quarter of ours."""
    return min(MAX_CONNECTIONS, descriptor_limit() // 8)


class Stream:
    """Owns one TCP socket. Leaving its `with` block by an exception resets the connection."""

    def __init__(self, waiter: Waiter, connection: socket.socket) -> None:
        self.waiter = waiter
        self.socket = connection
        self.descriptor = connection.fileno()
        self.unread = b""  # received during a handshake, but not part of it
        self._tls_end: OSError | bool = False  # met behind data, and not yet reported
        connection.setblocking(False)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, _PROBE_AFTER_SECONDS)
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, True)

    @property
    def is_plain(self) -> bool:
        """Whether the socket carries the bytes as they are."""
        return not isinstance(self.socket, ssl.SSLSocket)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, exception_type: object, *details: object) -> None:
        if exception_type and self.socket.fileno() >= 0:
            self.reset_on_close()
        self.socket.close()

    async def connect(self, address: str, port: int, deadline: float) -> None:
        error = self.socket.connect_ex((address, port))
        if error == errno.EINPROGRESS:
            await self.waiter.until_ready(self.descriptor, WRITE, deadline)
            error = self.socket.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR)
        if error:
            raise OSError(error, os.strerror(error))

    async def receive(self, deadline: float, limit: int = CHUNK_BYTES) -> bytes:
        if self.unread:
            data, self.unread = self.unread[:limit], self.unread[limit:]
            return data
        while True:
            # Waiting first gives other tasks their turn, however fast this peer sends.
            if not self.holds_decrypted():
                await self.waiter.until_ready(self.descriptor, READ, deadline)
            if (received := self.receive_some(limit)) is not None:
                return received

    def receive_some(self, limit: int = CHUNK_BYTES) -> bytes | None:
        """Return what the socket has now, which is empty at its end, or None if it has nothing."""
        if isinstance(self.socket, ssl.SSLSocket):
            return self._receive_records(self.socket, limit)
        try:
            scratch = self.waiter.scratch[:limit]
            return bytes(scratch[: self.socket.recv_into(scratch)])
        except BlockingIOError:
            return None

    def _receive_records(self, tls: ssl.SSLSocket, limit: int) -> bytes | None:
        scratch, size = self.waiter.scratch[:limit], 0
        try:
            while size < limit and not self._tls_end:
                count: int = tls.read(limit - size, scratch[size:])  # type: ignore[assignment]
                size += count
                self._tls_end = not count
        except (ssl.SSLWantReadError, ssl.SSLWantWriteError):
            return bytes(scratch[:size]) or None
        except OSError as error:
            self._tls_end = error
        if not size and isinstance(self._tls_end, OSError):
            raise self._tls_end
        return bytes(scratch[:size])

    def holds_decrypted(self) -> bool:
        """Whether TLS has more to report, of which the kernel knows nothing."""
        return isinstance(self.socket, ssl.SSLSocket) and bool(
            self._tls_end or self.socket.pending()
        )

    def is_quiet(self) -> bool:
        """Whether the peer has neither sent anything nor left. If it has, that is lost."""
        try:
            return not self.unread and self.receive_some() is None
        except OSError:
            return False

    async def peek(self, deadline: float, limit: int = 1) -> bytes:
        """Return the next bytes of a plain stream, and leave them there."""
        while not self.unread:
            try:
                return self.socket.recv(limit, socket.MSG_PEEK)
            except BlockingIOError:
                await self.waiter.until_ready(self.descriptor, READ, deadline)
        return self.unread[:limit]

    async def receive_exactly(self, count: int, deadline: float) -> bytes:
        data = b""
        while len(data) < count:
            more = None if self.unread else self.receive_some(count - len(data))
            if more is None:
                more = await self.receive(deadline, count - len(data))
            if not more:
                raise ConnectionResetError(errno.ECONNRESET, "the connection ended early")
            data += more
        return data

    def send_some(self, data: bytes | bytearray | memoryview) -> int:
        with suppress(BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError):
            if self.is_plain:
                return self.socket.send(data, socket.MSG_NOSIGNAL)
            return self.socket.send(data)
        return 0

    async def send(self, data: bytes, deadline: float = NEVER) -> None:
        while data and (data := data[self.send_some(data) :]):
            await self.waiter.until_ready(self.descriptor, WRITE, deadline)

    def cork(self, is_on: bool) -> None:
        """While this is on, TLS records are gathered into large packets."""
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_CORK, is_on)

    async def hang_up(self) -> None:
        """Let the peer read our last words: closing over unread input would reset it instead."""
        deadline = time.monotonic() + _LINGER_SECONDS
        if isinstance(self.socket, ssl.SSLSocket):
            with suppress(OSError, ValueError):
                self.socket.unwrap()  # says goodbye, and does not wait for the answer
        with suppress(OSError):
            self.socket.shutdown(socket.SHUT_WR)
            while time.monotonic() < deadline:
                await self.waiter.until_ready(self.descriptor, READ, deadline)
                if not socket.socket.recv_into(self.socket, self.waiter.scratch):  # below TLS
                    break

    def reset_on_close(self) -> None:
        """Make the peer see a failure, so it cannot take a cut-off stream for a whole one."""
        self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))


def family_of(address: str) -> socket.AddressFamily:
    return socket.AF_INET6 if ":" in address else socket.AF_INET


async def open_stream(
    waiter: Waiter, connection: socket.socket, address: str, port: int, deadline: float
) -> Stream:
    """Connect a socket that is ours from here on, whatever happens."""
    try:
        if connection.fileno() >= descriptor_limit() * 7 // 8:  # the rest are the host program's
            raise OSError(errno.EMFILE, os.strerror(errno.EMFILE))
        stream = Stream(waiter, connection)
        await stream.connect(address, port, deadline)
    except BaseException:
        connection.close()
        raise
    return stream


async def dial(waiter: Waiter, addresses: Sequence[str], port: int, deadline: float) -> Stream:
    """Connect to the first of these literal addresses that answers."""
    failures = []
    for index, address in enumerate(addresses, 1):
        give_up = deadline
        if index < len(addresses) and deadline != NEVER:
            give_up = min(deadline, time.monotonic() + _EARLY_ATTEMPT_SECONDS)
        try:
            return await open_stream(
                waiter, socket.socket(family_of(address)), address, port, give_up
            )
        except OSError as error:
            failures.append(error)
    raise failures[0]
