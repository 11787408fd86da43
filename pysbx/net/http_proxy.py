"""The built-in proxy's HTTP side: CONNECT tunnels and plain requests."""

import time
from http import HTTPStatus

import h11

from pysbx.net.http_exchange import (
    TO_WEBSOCKET,
    BadResponseError,
    end_to_end_headers,
    exchange,
    names_websocket,
)
from pysbx.net.http_peer import MAX_HEAD_BYTES, Peer
from pysbx.net.http_target import RequestError, Url, parse_authority, parse_url
from pysbx.net.relay import relay
from pysbx.net.router import Router
from pysbx.net.rules import RefusedError
from pysbx.net.stream import Stream, handshake_deadline
from pysbx.net.tls import UntrustedError
from pysbx.net.upstream import authorization
from pysbx.plan.network.model import Upstream
from pysbx.policy.domains import join_authority

# Tiny headers take forty times their size once parsed, so bytes alone are not enough of a limit.
MAX_HEADERS = 200

_HEADERS_THAT_NAME_A_PROXY = (
    b"via",
    b"x-cache",
    b"x-cache-lookup",
    b"cache-status",
    b"proxy-status",
)


class _UnreachableError(Exception):
    """The proxy would have let a request through, and the far side failed it."""

    def __init__(self, host: str, port: int, why: str | None) -> None:
        super().__init__(f"pysbx: cannot reach {join_authority(host, port)}: {why or 'timed out'}")


async def serve_http(stream: Stream, router: Router, first_deadline: float) -> None:
    client = Peer(stream, h11.SERVER)
    deadline = first_deadline
    while await _serve_request(client, router, deadline):
        await client.send_queued(handshake_deadline())
        if client.http.states != {h11.CLIENT: h11.DONE, h11.SERVER: h11.DONE}:
            await stream.hang_up()
            return
        client.give_back_unread()
        client = Peer(stream, h11.SERVER)
        deadline = handshake_deadline()
        await stream.loop.wait({}, time.monotonic())  # a pipeline must not keep the thread


async def _serve_request(client: Peer, router: Router, deadline: float) -> bool:
    """Serve one request, and return whether the connection still speaks HTTP."""
    method = None
    try:
        request = await _read_request(client, deadline)
        if request is None:
            return False
        method = request.method
        if method == b"CONNECT":
            await _tunnel(client, router, request)
            return False
        return await _forward(client, router, request)
    except RefusedError as refusal:
        _queue_error(client, method, HTTPStatus.FORBIDDEN, str(refusal))
    except _UnreachableError as error:
        _queue_error(client, method, HTTPStatus.BAD_GATEWAY, str(error))
    except RequestError as error:
        router.report_bad_request(error.why, error.target)
        _queue_error(client, method, error.status, f"pysbx: {error.why}")
    except h11.RemoteProtocolError as error:
        status = HTTPStatus(error.error_status_hint)
        what = "is not valid HTTP/1.1"
        if status == HTTPStatus.REQUEST_HEADER_FIELDS_TOO_LARGE:
            what = f"has more than {MAX_HEAD_BYTES} bytes of headers"
        router.report_bad_request(f"the request {what}")
        _queue_error(client, method, status, f"pysbx: the request {what}")
    return True


async def _read_request(client: Peer, deadline: float) -> h11.Request | None:
    try:
        request = await client.read_head(deadline)
    except TimeoutError:
        return None
    if not isinstance(request, h11.Request):
        return None
    if len(request.headers) > MAX_HEADERS:
        raise RequestError(
            HTTPStatus.REQUEST_HEADER_FIELDS_TOO_LARGE,
            f"the request has more than {MAX_HEADERS} headers",
        )
    return request


async def _tunnel(client: Peer, router: Router, request: h11.Request) -> None:
    host, port = parse_authority(request.target.decode(), default_port=None)
    if not isinstance(client.parsed_event(), h11.EndOfMessage):
        raise RequestError(
            HTTPStatus.BAD_REQUEST, "CONNECT takes no body", join_authority(host, port)
        )
    try:
        server = await router.tunnel(host, port)
    except OSError as error:
        raise _UnreachableError(host, port, error.strerror) from None
    with server:
        client.queue(h11.Response(status_code=200, reason=b"Connection established", headers=[]))
        await client.send_queued(handshake_deadline())
        client.give_back_unread()
        await relay(client.stream, server)


async def _forward(client: Peer, router: Router, request: h11.Request) -> bool:
    """Forward a plain request, and return whether the connection still speaks HTTP."""
    url = parse_url(request.target.decode())
    upgrades = (
        (request.method, request.http_version) == (b"GET", b"1.1")
        and url.scheme != "https"
        and names_websocket(request)
    )
    stream, upstream = await _open(router, url, upgrades)
    with stream:
        # The client's own Host could name another site behind the same address.
        headers = [(b"Host", url.authority.encode()), *end_to_end_headers(request, b"host")]
        headers += TO_WEBSOCKET if upgrades else [(b"Connection", b"close")]
        if url.authorization and all(name != b"authorization" for name, _ in request.headers):
            headers.append((b"Authorization", url.authorization))
        path = url.path
        if upstream:
            if request.method.upper() in (b"TRACE", b"TRACK", b"CONNECT"):
                # An echo of the request would show the command the upstream's credentials.
                why = "this method is not sent to an upstream proxy"
                target = join_authority(url.host, url.port)
                raise RequestError(HTTPStatus.METHOD_NOT_ALLOWED, why, target)
            path = f"http://{url.authority}{path}"
            headers += authorization(upstream)
        server = Peer(stream, h11.CLIENT)
        server.queue(h11.Request(method=request.method, target=path, headers=headers))
        try:
            await exchange(client, server, *(_HEADERS_THAT_NAME_A_PROXY if upstream else ()))
        except BadResponseError as error:
            raise _UnreachableError(url.host, url.port, str(error)) from None
        if client.http.their_state is not h11.SWITCHED_PROTOCOL:
            return True
        await server.send_queued(handshake_deadline())
        client.give_back_unread()
        server.give_back_unread()
        await relay(client.stream, stream)
        return False


async def _open(router: Router, url: Url, upgrades: bool) -> tuple[Stream, Upstream | None]:
    try:
        if url.scheme == "https":
            return await router.for_https(url.host, url.port), None
        if upgrades:  # the command must never be left talking to the upstream proxy itself
            return await router.tunnel(url.host, url.port), None
        return await router.for_http(url.host, url.port)
    except UntrustedError as error:
        target = join_authority(url.host, url.port)
        why = f"the certificate of {target} is not trusted: {error}"
        raise RequestError(HTTPStatus.BAD_GATEWAY, why, target) from None
    except OSError as error:
        raise _UnreachableError(url.host, url.port, error.strerror) from None


def _queue_error(client: Peer, method: bytes | None, status: HTTPStatus, message: str) -> None:
    if client.http.our_state not in (h11.IDLE, h11.SEND_RESPONSE):
        raise ConnectionAbortedError  # part of a response has gone out; only a reset is honest
    text = message.encode("ascii", "replace")
    headers = [(b"Content-Type", b"text/plain"), (b"Content-Length", b"%d" % (len(text) + 1))]
    if status != HTTPStatus.FORBIDDEN or method == b"CONNECT" or not _request_is_over(client):
        headers.append((b"Connection", b"close"))
    # Also as the reason phrase, which is all that most clients show of a failed CONNECT.
    client.queue(h11.Response(status_code=status.value, reason=text, headers=headers))
    if method != b"HEAD":
        client.queue(h11.Data(data=text + b"\n"))
    client.queue(h11.EndOfMessage())


def _request_is_over(client: Peer) -> bool:
    try:
        return isinstance(client.parsed_event(), h11.EndOfMessage)
    except h11.RemoteProtocolError:
        return False
