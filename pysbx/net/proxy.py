"""The built-in proxy. One port takes HTTP, SOCKS5 and the connections that stage two redirects."""

# Serving must import nothing, as the command runs by then, and these load on first use.
import encodings.idna
import encodings.punycode  # noqa: F401
import errno
import socket
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from ipaddress import IPv6Address
from typing import TYPE_CHECKING

import idna.uts46data  # noqa: F401

from pysbx._records import Denial
from pysbx.net import names, socks
from pysbx.net.http_proxy import Site, serve_http
from pysbx.net.router import Router
from pysbx.net.rules import RefusedError
from pysbx.net.stream import Stream, handshake_deadline
from pysbx.net.tunnel import serve_tunnel
from pysbx.net.waiter import READ, Waiter
from pysbx.plan.network.model import LOOPBACK_ADDRESSES, ProxyPlan

if TYPE_CHECKING:
    from pysbx.net.inspection import Inspection

# csrc/stage_two/redirect.c starts a connection with this byte, an IPv6 address and a port.
_REDIRECTED = b"\0"
_FOR_NAMES = b"\1"  # or with this one, for DNS over TCP
_DESTINATION_BYTES = 18
_DATAGRAMS_AT_ONCE = 64
_HTTP_PORT = 80


class Proxy:
    def __init__(
        self,
        waiter: Waiter,
        plan: ProxyPlan,
        on_denial: Callable[[Denial], None],
        on_reached: Callable[[str, int], None],
        inspection: "Inspection | None" = None,
    ) -> None:
        self._waiter = waiter
        self._plan = plan
        self._router = Router(waiter, plan, on_denial, on_reached, inspection)
        self._names = names.Names()

    def allow(self, pattern: str) -> None:
        self._router.rules.allow(pattern)

    async def serve(self, client: Stream) -> None:
        deadline = handshake_deadline()
        first = await client.peek(deadline)
        if first == _REDIRECTED:
            preamble = await client.receive_exactly(1 + _DESTINATION_BYTES, deadline)
            await self._serve_redirected(client, *self._destination(preamble[1:]))
        elif first == _FOR_NAMES:
            await client.receive_exactly(1, deadline)
            await self._serve_lookups(client)
        elif first == bytes([socks.VERSION]):
            await self._serve_socks(client, deadline)
        elif tunnel := await serve_http(client, self._router, deadline):
            await serve_tunnel(client, self._router, *tunnel)

    async def serve_datagrams(self, kind: str, listener: socket.socket) -> None:
        """Answer DNS queries, or stage two's questions about where it may redirect."""
        answer = self._answer_query if kind == "dns" else self._answer_question
        while not self._waiter.stopping:
            await self._waiter.wait({listener.fileno(): READ})
            with suppress(OSError):
                for _ in range(_DATAGRAMS_AT_ONCE):
                    packet, sender = listener.recvfrom(names.MAX_QUERY_BYTES)
                    if reply := answer(packet):
                        listener.sendto(reply, sender)

    async def _serve_lookups(self, client: Stream) -> None:
        while await client.peek(deadline := handshake_deadline()):
            length = int.from_bytes(await client.receive_exactly(2, deadline))
            if not (reply := self._answer_query(await client.receive_exactly(length, deadline))):
                return
            await client.send(len(reply).to_bytes(2) + reply, deadline)

    def _answer_query(self, query: bytes) -> bytes | None:
        def address_for(name: str) -> str | None:
            return self._names.address_for(name) if self._router.resolves(name) else None

        return names.answer(query, address_for)

    def _answer_question(self, destination: bytes) -> bytes | None:
        """Return the errno that `connect` is to give, or 0. No lookup or person is waited for."""
        if len(destination) != _DESTINATION_BYTES:
            return None
        return bytes(
            [0 if self._router.may_try(*self._destination(destination)) else errno.ENETUNREACH]
        )

    def _destination(self, packed: bytes) -> tuple[str, int]:
        address, port = IPv6Address(packed[:-2]), int.from_bytes(packed[-2:])
        host = self._names.host_at(str(address.ipv4_mapped or address))
        if host in LOOPBACK_ADDRESSES:
            host = self._router.rules.loopback_name(host, port)
        return host, port

    async def _serve_redirected(self, client: Stream, host: str, port: int) -> None:
        if port == _HTTP_PORT and self._plan.http_upstream:  # which seldom tunnels to that port
            await serve_http(client, self._router, handshake_deadline(), Site("http", host, port))
            return
        try:
            server = await self._router.tunnel(host, port)
        except RefusedError:
            raise ConnectionRefusedError from None
        await serve_tunnel(client, self._router, server, host, port)

    async def _serve_socks(self, client: Stream, deadline: float) -> None:
        read = partial(client.receive_exactly, deadline=deadline)
        if socks.NO_AUTHENTICATION not in await socks.read_methods(read):
            self._router.report_bad_request("the SOCKS client insists on logging in")
            await client.send(bytes([socks.VERSION, socks.NO_ACCEPTABLE_METHOD]), deadline)
            await client.hang_up()
            return
        await client.send(bytes([socks.VERSION, socks.NO_AUTHENTICATION]), deadline)
        try:
            host, port = await socks.read_request(read)
            server = await self._router.tunnel(host, port)
        except socks.SocksError as error:
            self._router.report_bad_request(error.why)
            reply = error.reply
        except RefusedError:
            reply = socks.Reply.NOT_ALLOWED
        except ConnectionRefusedError:
            reply = socks.Reply.CONNECTION_REFUSED
        except OSError:
            reply = socks.Reply.HOST_UNREACHABLE
        else:
            greeting = socks.message(socks.Reply.SUCCEEDED)
            await serve_tunnel(client, self._router, server, host, port, greeting)
            return
        await client.send(socks.message(reply))
        await client.hang_up()
