"""TCP connections for the tasks of a loop."""

import errno
import os
import resource
import socket
import struct
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import Self

from pysbx.net.loop import NEVER, READ, WRITE, Loop

HANDSHAKE_SECONDS = 30.0
MAX_CONNECTIONS = 512
CHUNK_BYTES = 64 * 1024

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

    is_plain = True  # the socket carries the bytes as they are

    def __init__(self, loop: Loop, connection: socket.socket) -> None:
        self.loop = loop
        self.socket = connection
        self.descriptor = connection.fileno()
        self.unread = b""  # received during a handshake, but not part of it
        connection.setblocking(False)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, _PROBE_AFTER_SECONDS)
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, exception_type: object, *details: object) -> None:
        if exception_type:
            self.reset_on_close()
        self.socket.close()

    async def connect(self, address: str, port: int, deadline: float) -> None:
        error = self.socket.connect_ex((address, port))
        if error == errno.EINPROGRESS:
            await self.loop.until_ready(self.descriptor, WRITE, deadline)
            error = self.socket.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR)
        if error:
            raise OSError(error, os.strerror(error))

    async def receive(self, deadline: float, limit: int = CHUNK_BYTES) -> bytes:
        if self.unread:
            data, self.unread = self.unread[:limit], self.unread[limit:]
            return data
        while True:
            # Waiting first gives other tasks their turn, however fast this peer sends.
            await self.loop.until_ready(self.descriptor, READ, deadline)
            if (received := self.receive_some(limit)) is not None:
                return received

    def receive_some(self, limit: int = CHUNK_BYTES) -> bytes | None:
        """Return what the socket has now, which is empty at its end, or None if it has nothing."""
        try:
            return self.socket.recv(limit)
        except BlockingIOError:
            return None

    async def receive_exactly(self, count: int, deadline: float) -> bytes:
        data = b""
        while len(data) < count:
            more = await self.receive(deadline, count - len(data))
            if not more:
                raise ConnectionResetError(errno.ECONNRESET, "the connection ended early")
            data += more
        return data

    def send_some(self, data: bytes | bytearray | memoryview) -> int:
        try:
            return self.socket.send(data, socket.MSG_NOSIGNAL)
        except BlockingIOError:
            return 0

    async def send(self, data: bytes, deadline: float = NEVER) -> None:
        while data and (data := data[self.send_some(data) :]):
            await self.loop.until_ready(self.descriptor, WRITE, deadline)

    async def hang_up(self) -> None:
        """Let the peer read our last words: closing over unread input would reset it instead."""
        deadline = time.monotonic() + _LINGER_SECONDS
        with suppress(OSError):
            self.socket.shutdown(socket.SHUT_WR)
            while time.monotonic() < deadline and await self.receive(deadline):
                pass

    def reset_on_close(self) -> None:
        """Make the peer see a failure, so it cannot take a cut-off stream for a whole one."""
        self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))


def family_of(address: str) -> socket.AddressFamily:
    return socket.AF_INET6 if ":" in address else socket.AF_INET


async def open_stream(
    loop: Loop, connection: socket.socket, address: str, port: int, deadline: float
) -> Stream:
    """Connect a socket that is ours from here on, whatever happens."""
    try:
        if connection.fileno() >= descriptor_limit() * 7 // 8:  # the rest are the host program's
            raise OSError(errno.EMFILE, os.strerror(errno.EMFILE))
        stream = Stream(loop, connection)
        await stream.connect(address, port, deadline)
    except BaseException:
        connection.close()
        raise
    return stream


async def dial(loop: Loop, addresses: Sequence[str], port: int, deadline: float) -> Stream:
    """Connect to the first of these literal addresses that answers."""
    failures = []
    for index, address in enumerate(addresses, 1):
        give_up = deadline
        if index < len(addresses) and deadline != NEVER:
            give_up = min(deadline, time.monotonic() + _EARLY_ATTEMPT_SECONDS)
        try:
            return await open_stream(
                loop, socket.socket(family_of(address)), address, port, give_up
            )
        except OSError as error:
            failures.append(error)
    raise failures[0]
