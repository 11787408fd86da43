"""Serves a connection to an allowed host: as it is, or request by request if rules need that."""

from contextlib import suppress
from functools import partial

from pysbx.net import hello
from pysbx.net.http_proxy import Site, serve_http
from pysbx.net.relay import relay
from pysbx.net.router import Router
from pysbx.net.rules import RefusedError
from pysbx.net.stream import Stream, handshake_deadline
from pysbx.net.waiter import NEVER, READ
from pysbx.policy.domains import join_authority


async def serve_tunnel(
    client: Stream, router: Router, server: Stream, host: str, port: int, greeting: bytes = b""
) -> None:
    """`server` is ours from here on. `greeting` tells the client that it has its tunnel."""
    with server:
        await client.send(greeting, handshake_deadline())
        is_restricted = router.rules.is_restricted(host, port)
        if is_restricted or router.secrets_for(host, port):
            # With secrets alone, other protocols pass, such as ssh to the same host.
            start = await _opening(client, None if is_restricted else server)
            if start[:1] == bytes([hello.HANDSHAKE]):
                await _inspect_tls(client, router, server, host, port)
                return
            if is_restricted or _may_be_http(start):
                site = Site("http", host, port, server)
                await serve_http(client, router, handshake_deadline(), site)
                return
        await relay(client, server, partial(_check_hello, client, router, host, port))


async def _opening(client: Stream, server: Stream | None) -> bytes:
    """Return the client's first bytes without taking them, or none if the server speaks first."""
    if server and not client.unread:
        both = {client.descriptor: READ, server.descriptor: READ}
        if server.unread or client.descriptor not in await client.waiter.wait(both):
            return b""
    return await client.peek(NEVER if server else handshake_deadline(), len(b"SSH-"))


def _may_be_http(start: bytes) -> bool:
    return (start[:1].isalpha() or start[:1].isspace()) and start != b"SSH-"


async def _inspect_tls(
    client: Stream, router: Router, server: Stream, host: str, port: int
) -> None:
    target = join_authority(host, port)

    def is_name_right(name: str) -> bool:
        if not (is_right := name.lower().removesuffix(".") == host):
            router.report_bad_request("the TLS hello names another host", target)
        return is_right

    if client.unread:
        router.report_bad_request("the TLS hello came before the tunnel was granted", target)
        raise ConnectionRefusedError
    await router.tls.accept(client, host, is_name_right)
    await serve_http(client, router, handshake_deadline(), Site("https", host, port, server))


async def _check_hello(client: Stream, router: Router, host: str, port: int) -> None:
    """Refuse a TLS hello that names a host which is not allowed. What is read is put back."""
    deadline, taken = handshake_deadline(), bytearray()
    first = await client.peek(deadline)
    if not first or first[0] not in hello.RECORD_TYPES:
        return

    async def read(count: int) -> bytes:
        taken.extend(data := await client.receive_exactly(count, deadline))
        return data

    try:
        name = await hello.read_server_name(read)
        if name not in (None, host):
            await router.check_hello(str(name), port)
    except (hello.HelloError, RefusedError) as error:
        if isinstance(error, hello.HelloError):
            router.report_bad_request("the TLS hello is not valid", join_authority(host, port))
        with suppress(OSError):
            await client.send(hello.ACCESS_DENIED, deadline)
            await client.hang_up()
        raise ConnectionRefusedError from None
    client.unread = bytes(taken) + client.unread
