"""Serves a sandbox's listeners and published ports from one thread of the launcher."""

import errno
import signal
import socket
import sys
import threading
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from functools import partial

from pysbx._errors import ProfileError, SandboxError, shortage
from pysbx._records import Denial
from pysbx.net.clients import Clients, Handler
from pysbx.net.loop import NEVER, READ, Loop, Slots
from pysbx.net.published import BACKLOG, listen_on_free_port, listen_on_port
from pysbx.net.relay import relay
from pysbx.net.stream import Stream, dial, family_of, open_stream
from pysbx.plan.network.model import LOOPBACK_ADDRESSES, Endpoint, NetworkPlan

_DESCRIPTOR_BYTES = 4
_PORTS = range(1, 2**16)
_FAULTS = {signal.SIGSEGV, signal.SIGBUS, signal.SIGFPE, signal.SIGILL}
_BLOCKED_SIGNALS = signal.valid_signals() - _FAULTS

_Entrance = tuple[socket.socket, Handler]


class Gateway:
    """The host side of one sandbox's network.

    Create it before the launch: that binds the published ports, and finishes every import that
    the command could tamper with.
    `on_denial` is called on the gateway's thread, before the refused client gets its answer.
    """

    def __init__(self, plan: NetworkPlan, on_denial: Callable[[Denial], None]) -> None:
        self._plan = plan
        self._lock = threading.Lock()
        self._thread: threading.Thread | None = None
        self._closed = False
        self._dialer: socket.socket | None = None
        self._entrances: list[_Entrance] = []
        self._host_ports = {port: port for port in plan.publish_ports}
        with ExitStack() as owned:
            try:
                self._loop = Loop()
            except OSError as error:
                raise shortage(error.errno, "serve the network") from None
            owned.callback(self._loop.close)
            self._clients = Clients(self._loop)
            self._dialer_turn = Slots(self._loop, 1)
            if plan.proxy:
                from pysbx.net.proxy import Proxy

                self._proxy = Proxy(self._loop, plan.proxy, on_denial)
            for port in plan.publish_ports:
                for listener in listen_on_port(port):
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
                    listener.listen(BACKLOG)
                    to = planned.leads_to
                    handler = partial(self._forward_out, to) if to else self._proxy.serve
                    self._entrances.append((listener, handler))
            if self._entrances:
                self._start_thread(self._entrances)

    def allow_domain(self, pattern: str) -> None:
        """Add an allow rule for every connection from now on. Any thread may call this."""
        self._require_open()
        if not self._plan.proxy:
            raise ProfileError(
                f"cannot allow {pattern!r}: this sandbox was started without the built-in proxy.",
                fix="start it with allow_domains=[...] or on_connect=...",
            )
        from pysbx.policy.domains import check_pattern

        self._proxy.allow(check_pattern(pattern, deny=False))

    def publish(self, port: int) -> int:
        """Return a port of the host's loopback that leads to this one. Any thread may call this."""
        if type(port) is not int or port not in _PORTS:
            raise ProfileError(
                f"cannot publish {port!r}: it is not a port.", fix="give a number from 1 to 65535"
            )
        ways_out = {listener.port for listener in self._plan.listeners}
        if port in ways_out:
            raise ProfileError(
                f"cannot publish port {port}: it leads out of the sandbox.",
                fix="serve on another port, and publish that",
            )
        with self._lock:
            self._require_open()
            if port in self._host_ports:
                return self._host_ports[port]
            if self._dialer is None:
                raise ProfileError(
                    f"cannot publish port {port}: this sandbox takes no connections from outside.",
                    fix='start it with network="loopback"',
                )
            listeners = listen_on_free_port(avoid=ways_out)
            handler = partial(self._forward_in, port)
            entrances = [(self._owned.enter_context(each), handler) for each in listeners]
            if self._thread:
                self._loop.submit(self._open(entrances))
            else:
                self._start_thread(entrances)
            self._host_ports[port] = listeners[0].getsockname()[1]
            return self._host_ports[port]

    def close(self) -> None:
        """Deliver what the command has sent, for a second at most, and release everything."""
        with self._lock:
            self._closed = True
            if self._thread:
                self._loop.stop()
                self._thread.join()
                self._thread = None
            self._owned.close()

    def _require_open(self) -> None:
        if self._closed:
            raise SandboxError("the sandbox is closed.", fix="start another", kind="closed")

    def _adopt(self, descriptor: int) -> socket.socket:
        adopted = self._owned.enter_context(socket.socket(fileno=descriptor))
        adopted.set_inheritable(False)
        adopted.setblocking(False)
        return adopted

    def _start_thread(self, entrances: Sequence[_Entrance]) -> None:
        serve = partial(self._serve, entrances)
        thread = threading.Thread(target=serve, name="pysbx-gateway", daemon=True)
        try:
            thread.start()
        except RuntimeError:
            raise shortage(errno.EAGAIN, "serve the network") from None
        self._thread = thread

    def _serve(self, entrances: Sequence[_Entrance]) -> None:
        # A program that blocks signals and waits for them must not lose one to this thread.
        signal.pthread_sigmask(signal.SIG_BLOCK, _BLOCKED_SIGNALS)
        self._loop.spawn(self._open(entrances))
        self._loop.run()

    async def _open(self, entrances: Sequence[_Entrance]) -> None:
        for listener, handler in entrances:
            self._loop.spawn(self._clients.admit_from(listener, handler))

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
