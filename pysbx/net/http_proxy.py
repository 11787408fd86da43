"""The built-in proxy's HTTP side: requests for tunnels, and requests that it forwards."""

import asyncio
from contextlib import ExitStack
from http import HTTPStatus

import h11

from pysbx.net.http_exchange import TO_WEBSOCKET, end_to_end_headers, exchange, names_websocket
from pysbx.net.http_peer import MAX_HEAD_BYTES, BadResponseError, Headers, Peer
from pysbx.net.http_target import RequestError, Url, parse_authority, parse_url, url_at_site
from pysbx.net.relay import relay
from pysbx.net.router import Router
from pysbx.net.rules import RefusedError, is_loopback
from pysbx.net.stream import Stream, handshake_deadline
from pysbx.net.swap import Swap
from pysbx.net.tls import UntrustedError
from pysbx.net.upstream import authorization
from pysbx.net.websocket import carry_websocket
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
_TUNNEL_GRANTED = b"HTTP/1.1 200 Connection established\r\n\r\n"
_BOTH_DONE = {h11.CLIENT: h11.DONE, h11.SERVER: h11.DONE}

Tunnel = tuple[Stream, str, int, bytes]  # the server, its host and port, and the client's answer


class Site:
    """The one server that a client believes it is talking to, when it does not ask a proxy."""

    def __init__(self, scheme: str, host: str, port: int, idle: Stream | None = None) -> None:
        self.scheme, self.host, self.port = scheme, host, port
        self.idle = idle  # a connection to it that awaits a request
        self.has_answered = False

    def take_idle(self) -> Stream | None:
        """Return the idle connection, unless the server has given it up."""
        idle, self.idle = self.idle, None
        if idle and not idle.is_quiet():
            idle.socket.close()
            return None
        return idle


class _UnreachableError(Exception):
    """The proxy would have let a request through, and the far side failed it."""

    def __init__(self, host: str, port: int, why: str | None) -> None:
        super().__init__(f"pysbx: cannot reach {join_authority(host, port)}: {why or 'timed out'}")


async def serve_http(
    stream: Stream, router: Router, deadline: float, site: Site | None = None
) -> Tunnel | None:
    """Serve requests until the connection ends, or until one is granted a tunnel."""
    try:
        while True:
            client = Peer(stream, h11.SERVER)
            outcome = await _serve_request(client, router, deadline, site)
            if not isinstance(outcome, bool):
                return outcome
            if not outcome:
                return None
            await client.send_queued(handshake_deadline())
            if client.http.states != _BOTH_DONE:
                await stream.hang_up()
                return None
            client.give_back_unread()
            deadline = handshake_deadline()
            await asyncio.sleep(0)  # a pipeline must not keep the thread
    finally:
        if site and site.idle:
            site.idle.socket.close()


async def _serve_request(
    client: Peer, router: Router, deadline: float, site: Site | None
) -> Tunnel | bool:
    """Serve one request. Return its tunnel, or else whether the connection still speaks HTTP."""
    method = None
    try:
        request = await _read_request(client, deadline)
        if request is None:
            return False
        method = request.method
        if method == b"CONNECT" and not site:
            return await _tunnel(client, router, request)
        return await _forward(client, router, request, site)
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
        target = join_authority(site.host, site.port) if site else None
        router.report_bad_request(f"the request {what}", target)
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


async def _tunnel(client: Peer, router: Router, request: h11.Request) -> Tunnel:
    host, port = parse_authority(request.target.decode(), default_port=None)
    if not isinstance(client.parsed_event(), h11.EndOfMessage):
        raise RequestError(
            HTTPStatus.BAD_REQUEST, "CONNECT takes no body", join_authority(host, port)
        )
    try:
        server = await router.tunnel(host, port)
    except OSError as error:
        raise _UnreachableError(host, port, error.strerror) from None
    client.give_back_unread()
    return server, host, port, _TUNNEL_GRANTED


async def _forward(client: Peer, router: Router, request: h11.Request, site: Site | None) -> bool:
    """Forward a request, and return whether the connection still speaks HTTP."""
    if site:
        url = url_at_site(request, site.scheme, site.host, site.port)
    else:
        url = parse_url(request.target.decode())
    router.check_request(url, request)
    # A server that ignores a body would read it as the next request, which no rule has checked.
    # It could also take the request after that, with its secret, for part of the body.
    has_body = _has_body(request)
    upgrades = (request.method, request.http_version) == (b"GET", b"1.1")
    upgrades = upgrades and names_websocket(request) and not has_body
    is_kept = site and not has_body
    headers, swap = _headers_for(router, request, url)
    headers += TO_WEBSOCKET if upgrades else [] if is_kept else [(b"Connection", b"close")]
    idle = site.take_idle() if site else None
    with ExitStack() as owned:
        stream, upstream = await _open(router, url, upgrades, idle, owned)
        path = url.path
        if upstream:
            if request.method.upper() in (b"TRACE", b"TRACK", b"CONNECT"):
                # An echo of the request would show the command the upstream's credentials.
                why = "this method is not sent to an upstream proxy"
                raise RequestError(HTTPStatus.METHOD_NOT_ALLOWED, why, url.target)
            path = f"http://{url.authority}{path}"
            headers += authorization(upstream)
        server = Peer(stream, h11.CLIENT)
        server.queue(h11.Request(method=request.method, target=path, headers=headers))
        try:
            await exchange(client, server, _HEADERS_THAT_NAME_A_PROXY if upstream else (), swap)
        except BadResponseError as error:
            if idle and site and site.has_answered and not server.has_spoken:
                return False  # the server gave the connection up, which clients know to retry
            raise _UnreachableError(url.host, url.port, str(error)) from None
        if client.http.their_state is h11.SWITCHED_PROTOCOL:
            await _carry_upgraded(client, server, swap)
            return False
        if site and server.can_go_on and not upstream:
            site.idle, site.has_answered = stream, True
            owned.pop_all()
        return True


def _has_body(request: h11.Request) -> bool:
    return any(
        name == b"transfer-encoding" or (name == b"content-length" and int(value))
        for name, value in request.headers
    )


def _headers_for(router: Router, request: h11.Request, url: Url) -> tuple[Headers, Swap | None]:
    headers = end_to_end_headers(request, b"host")
    if url.authorization and all(name != b"authorization" for name, _ in request.headers):
        headers.append((b"Authorization", url.authorization))
    swap = None
    if values := router.secrets_for(url.host, url.port):
        swap = Swap(values, may_send=url.scheme == "https" or is_loopback(url.host))
        headers = swap.request_headers(headers)
        if swap.was_withheld:
            router.report_bad_request("a secret is not sent over plain HTTP", url.target)
    # The client's own Host could name another site behind the same address.
    return [(b"Host", url.authority.encode()), *headers], swap


async def _open(
    router: Router, url: Url, upgrades: bool, stream: Stream | None, owned: ExitStack
) -> tuple[Stream, Upstream | None]:
    """Return a connection that is ready for the request, and the HTTP proxy at its end, if any."""
    upstream = None
    try:
        # After an upgrade, the command must not be left talking to the upstream proxy itself.
        if not stream and (url.scheme == "https" or upgrades):
            stream = await router.tunnel(url.host, url.port)
        elif not stream:
            stream, upstream = await router.for_http(url.host, url.port)
        owned.enter_context(stream)
        if url.scheme == "https" and stream.is_plain:
            await router.tls.connect(stream, url.host)
    except UntrustedError as error:
        why = f"the certificate of {url.target} is not trusted: {error}"
        raise RequestError(HTTPStatus.BAD_GATEWAY, why, url.target) from None
    except OSError as error:
        raise _UnreachableError(url.host, url.port, error.strerror) from None
    return stream, upstream


async def _carry_upgraded(client: Peer, server: Peer, swap: Swap | None) -> None:
    await server.send_queued(handshake_deadline())
    client.give_back_unread()
    server.give_back_unread()
    if client.stream.is_plain and server.stream.is_plain and not swap:
        await relay(client.stream, server.stream)
    else:
        await carry_websocket(client.stream, server.stream, swap)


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
