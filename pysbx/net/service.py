"""Serves a sandbox's listeners and published ports with asyncio, on one thread of the launcher."""

import asyncio
import errno
import hmac
import socket
import sys
import threading
from collections.abc import Callable, Container, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from typing import TYPE_CHECKING

from pysbx._records import Denial
from pysbx.net.clients import Clients, Handler
from pysbx.net.published import BACKLOG, listen_on_free_port
from pysbx.net.relay import relay
from pysbx.net.stream import Stream, dial, family_of, handshake_deadline, open_stream
from pysbx.net.waiter import NEVER, READ, Waiter, report_fault, wake
from pysbx.plan.network.model import LOOPBACK_ADDRESSES, Endpoint, Listener, NetworkPlan
from pysbx.policy.domains import check_pattern, join_authority

if TYPE_CHECKING:
    from pysbx.net.inspection import Inspection

MAX_COUNTED_TARGETS = 1024

_DESCRIPTOR_BYTES = 4


class Service:
    def __init__(
        self,
        plan: NetworkPlan,
        on_denial: Callable[[Denial], None],
        inspection: "Inspection | None",
    ) -> None:
        self.connections: dict[str, int] = {}
        self._key = plan.key.encode()
        with ExitStack() as owned:
            # Not the program's own kind of loop, whose choice and settings are not ours to use.
            self._loop = loop = asyncio.SelectorEventLoop()
            owned.callback(loop.close)
            loop.set_debug(False)
            loop.set_exception_handler(_report)
            self._waiter = Waiter(loop)
            owned.callback(self._waiter.close)
            self._end = loop.create_future()
            self._clients = Clients(self._waiter)
            self._dialer_turn = asyncio.Lock()
            if plan.proxy:
                from pysbx.net.proxy import Proxy

                self._proxy = Proxy(self._waiter, plan.proxy, on_denial, self._count, inspection)
            self._owned = owned.pop_all()

    def start(
        self,
        inside: Sequence[tuple[Listener, int]],
        outside: Sequence[tuple[int, int]],
        dialer: int | None,
        prepare_thread: Callable[[], None],
    ) -> None:
        """Serve these sockets, which stay the caller's. Those outside come with their port."""
        self._dialer = None if dialer is None else self._borrow(dialer)
        for planned, fd in inside:
            self._loop.call_soon(self._open_way_out, planned, self._borrow(fd))
        for port, fd in outside:
            self._loop.call_soon(self._open_way_in, port, self._borrow(fd))

        def serve() -> None:
            prepare_thread()
            self._loop.run_until_complete(self._serve())

        self._thread = threading.Thread(target=serve, name="pysbx-gateway", daemon=True)
        try:
            self._thread.start()
        except RuntimeError:
            self._owned.close()
            raise OSError(errno.EAGAIN, "too many threads") from None

    def allow_domain(self, pattern: str) -> None:
        self._proxy.allow(check_pattern(pattern, deny=False))

    def publish(self, port: int, avoid: Container[int]) -> int:
        listeners = [*map(self._owned.enter_context, listen_on_free_port(avoid))]
        for listener in listeners:
            self._loop.call_soon_threadsafe(self._open_way_in, port, listener)
        return int(listeners[0].getsockname()[1])

    def close(self) -> None:
        self._loop.call_soon_threadsafe(wake, self._end)
        self._thread.join()
        self._owned.close()

    async def _serve(self) -> None:
        await self._end
        await self._waiter.finish()

    def _borrow(self, fd: int) -> socket.socket:
        borrowed = socket.socket(fileno=fd)
        self._owned.callback(borrowed.detach)
        borrowed.setblocking(False)
        return borrowed

    def _count(self, host: str, port: int) -> None:
        target, counts = join_authority(host, port), self.connections
        if target not in counts and len(counts) >= MAX_COUNTED_TARGETS:
            target = "*"
        counts[target] = counts.get(target, 0) + 1

    def _open_way_out(self, planned: Listener, listener: socket.socket) -> None:
        if planned.kind != "tcp":
            self._waiter.spawn(self._proxy.serve_datagrams(planned.kind, listener))
            return
        listener.listen(BACKLOG)
        to = planned.leads_to
        handler = partial(self._forward_out, to) if to else self._proxy.serve
        admitted = partial(self._after_the_key, handler) if self._key else handler
        self._waiter.spawn(self._clients.admit_from(listener, admitted))

    async def _after_the_key(self, handler: Handler, client: Stream) -> None:
        """Serve only stage two. Any user of a shared loopback could otherwise spend the secrets."""
        given = await client.receive_exactly(len(self._key), handshake_deadline())
        if hmac.compare_digest(given, self._key):
            await handler(client)

    def _open_way_in(self, port: int, listener: socket.socket) -> None:
        self._waiter.spawn(self._clients.admit_from(listener, partial(self._forward_in, port)))

    async def _forward_out(self, endpoint: Endpoint, client: Stream) -> None:
        with await dial(self._waiter, endpoint.hosts, endpoint.port, NEVER) as server:
            self._count("localhost", endpoint.port)
            await server.send(endpoint.preamble)
            await relay(client, server)

    async def _forward_in(self, port: int, client: Stream) -> None:
        for address in LOOPBACK_ADDRESSES:
            with suppress(OSError):
                connection = await self._socket_inside(family_of(address))
                server = await open_stream(self._waiter, connection, address, port, NEVER)
                break
        else:
            raise ConnectionRefusedError
        with server:
            await relay(server, client)

    async def _socket_inside(self, family: socket.AddressFamily) -> socket.socket:
        if self._dialer is None or self._waiter.stopping:
            raise ConnectionRefusedError
        async with self._dialer_turn:
            self._dialer.send(b"4" if family == socket.AF_INET else b"6", socket.MSG_NOSIGNAL)
            await self._waiter.until_ready(self._dialer.fileno(), READ, NEVER)
            # Not socket.recv_fds: it imports lazily, and drops the close-on-exec flag.
            _, rights, _, _ = self._dialer.recvmsg(
                1, socket.CMSG_LEN(_DESCRIPTOR_BYTES), socket.MSG_CMSG_CLOEXEC
            )
        if not rights or not rights[0][2]:
            raise ConnectionRefusedError
        return socket.socket(fileno=int.from_bytes(rights[0][2], sys.byteorder))


def _report(loop: asyncio.AbstractEventLoop, context: dict[str, object]) -> None:
    """Stand in for asyncio's handler, which would write to the program's own logs."""
    if isinstance(error := context.get("exception"), BaseException):
        report_fault(error)
