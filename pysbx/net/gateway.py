"""Serves a sandbox's listeners and published ports from one thread of the launcher."""

import errno
import os
import signal
import socket
import sys
import threading
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import ExitStack, suppress
from functools import partial

from pysbx._errors import SandboxError, shortage
from pysbx._records import Denial
from pysbx.net.loop import NEVER, READ, Loop, Slots
from pysbx.net.relay import relay
from pysbx.net.stream import Stream, descriptor_limit, dial, family_of, open_stream
from pysbx.plan.network.model import LOOPBACK_ADDRESSES, Endpoint, NetworkPlan

MAX_CONNECTIONS = 512

_BACKLOG = 4096
_CROWDED_RETRY_SECONDS = 0.05
_DESCRIPTOR_BYTES = 4
_FAULTS = {signal.SIGSEGV, signal.SIGBUS, signal.SIGFPE, signal.SIGILL}
_BLOCKED_SIGNALS = signal.valid_signals() - _FAULTS

_Handler = Callable[[Stream], Awaitable[None]]


class Gateway:
    """The host side of one sandbox's network.

    Create it before the launch: that binds the published ports and finishes every import.
    `on_denial` is called on the gateway's thread, before the refused client gets its answer.
    """

    def __init__(self, plan: NetworkPlan, on_denial: Callable[[Denial], None]) -> None:
        self._plan = plan
        self._lock = threading.Lock()
        self._thread: threading.Thread | None = None
        self._closed = False
        self._dialer: socket.socket | None = None
        self._entrances: list[tuple[socket.socket, _Handler]] = []
        with ExitStack() as owned:
            try:
                self._loop = Loop()
            except OSError as error:
                raise shortage(error.errno, "serve the network") from None
            owned.callback(self._loop.close)
            # Two descriptors each, so one sandbox holds a quarter of the limit at most.
            self._connections = Slots(self._loop, min(MAX_CONNECTIONS, descriptor_limit() // 8))
            self._dialer_turn = Slots(self._loop, 1)
            if plan.proxy:
                from pysbx.net.proxy import Proxy  # h11 and idna, which a bridge does without

                self._proxy = Proxy(self._loop, plan.proxy, on_denial)
            for port in plan.publish_ports:
                for address in LOOPBACK_ADDRESSES:
                    if listener := _publish(address, port):
                        handler = partial(self._forward_in, port)
                        self._entrances.append((owned.enter_context(listener), handler))
            self._owned = owned.pop_all()

    def start(self, listeners: Sequence[int | None], dialer: int | None) -> None:
        """Serve the sockets that stage two handed out, and take ownership of them.

        `listeners` is parallel to the plan's. `dialer` asks stage two for sockets that live in
        the sandbox's namespace.
        """
        with self._lock:
            adopted = [None if fd is None else self._adopt(fd) for fd in (*listeners, dialer)]
            if self._closed:
                self._owned.close()
                return
            self._dialer = adopted.pop()
            for planned, listener in zip(self._plan.listeners, adopted, strict=True):
                if listener is not None:
                    listener.listen(_BACKLOG)
                    to = planned.leads_to
                    handler = partial(self._forward_out, to) if to else self._proxy.serve
                    self._entrances.append((listener, handler))
            thread = threading.Thread(target=self._serve, name="pysbx-gateway", daemon=True)
            try:
                thread.start()
            except RuntimeError:
                raise shortage(errno.EAGAIN, "serve the network") from None
            self._thread = thread

    def close(self) -> None:
        """Deliver what the command has sent, for a second at most, and release everything."""
        with self._lock:
            self._closed = True
            if self._thread:
                self._loop.stop()
                self._thread.join()
                self._thread = None
            self._owned.close()

    def _adopt(self, descriptor: int) -> socket.socket:
        adopted = self._owned.enter_context(socket.socket(fileno=descriptor))
        adopted.set_inheritable(False)
        adopted.setblocking(False)
        return adopted

    def _serve(self) -> None:
        # A program that blocks signals and waits for them must not lose one to this thread.
        signal.pthread_sigmask(signal.SIG_BLOCK, _BLOCKED_SIGNALS)
        for listener, handler in self._entrances:
            self._loop.spawn(self._accept(listener, handler))
        self._loop.run()

    async def _accept(self, listener: socket.socket, handler: _Handler) -> None:
        loop = self._loop
        while True:
            # Once stopping, only look: what is in the backlog may carry the command's last bytes.
            if not await loop.wait({listener.fileno(): READ}, 0 if loop.stopping else NEVER):
                if loop.stopping:
                    return
                continue
            await self._connections.acquire()
            try:
                if self._connections.taken > 1:
                    _require_spare_descriptors(listener)
                client = Stream(loop, listener.accept()[0])
            except OSError:
                self._connections.release()
                await loop.wait({}, time.monotonic() + _CROWDED_RETRY_SECONDS)
            else:
                loop.spawn(self._handle(client, handler))

    async def _handle(self, client: Stream, handler: _Handler) -> None:
        try:
            with client:
                await handler(client)
        finally:
            self._connections.release()

    async def _forward_out(self, endpoint: Endpoint, client: Stream) -> None:
        with await dial(self._loop, endpoint.hosts, endpoint.port, NEVER) as server:
            await server.send(endpoint.preamble)
            await relay(client, server)

    async def _forward_in(self, port: int, client: Stream) -> None:
        for address in LOOPBACK_ADDRESSES:
            with suppress(OSError):
                connection = await self._socket_inside(family_of(address))
                server = await open_stream(self._loop, connection, address, port, NEVER)
                break
        else:
            raise ConnectionRefusedError
        with server:
            await relay(server, client)

    async def _socket_inside(self, family: socket.AddressFamily) -> socket.socket:
        if self._dialer is None or self._loop.stopping:
            raise ConnectionRefusedError
        async with self._dialer_turn:
            self._dialer.send(b"4" if family == socket.AF_INET else b"6", socket.MSG_NOSIGNAL)
            await self._loop.until_ready(self._dialer.fileno(), READ, NEVER)
            # Not socket.recv_fds: it imports lazily, and drops the close-on-exec flag.
            _, rights, _, _ = self._dialer.recvmsg(
                1, socket.CMSG_LEN(_DESCRIPTOR_BYTES), socket.MSG_CMSG_CLOEXEC
            )
        if not rights or not rights[0][2]:
            raise ConnectionRefusedError
        return socket.socket(fileno=int.from_bytes(rights[0][2], sys.byteorder))


def _require_spare_descriptors(any_socket: socket.socket) -> None:
    """Keep many sandboxes together from taking what one alone may not."""
    lowest_free = os.dup(any_socket.fileno())
    os.close(lowest_free)
    if lowest_free >= descriptor_limit() * 3 // 4:
        raise OSError(errno.EMFILE, os.strerror(errno.EMFILE))


def _publish(address: str, port: int) -> socket.socket | None:
    """Listen on the host's loopback, or return None for ::1 on a host that lacks it."""
    try:
        listener = socket.create_server(
            (address, port), family=family_of(address), backlog=_BACKLOG
        )
    except OSError as error:
        if address == "::1" and error.errno in (errno.EAFNOSUPPORT, errno.EADDRNOTAVAIL):
            return None
        fix = "stop the program that uses it, or " if error.errno == errno.EADDRINUSE else ""
        raise SandboxError(
            f"cannot publish port {port} on {address}: {os.strerror(error.errno or 0)}.",
            fix=f"{fix}serve on another port and give that to --publish-port",
        ) from None
    listener.setblocking(False)
    return listener
