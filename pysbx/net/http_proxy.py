"""The built-in proxy's HTTP side: CONNECT tunnels and plain requests."""

import time
from http import HTTPStatus
from urllib.parse import urlsplit

import h11

from pysbx.net.http_exchange import BadResponseError, end_to_end_headers, exchange
from pysbx.net.http_peer import MAX_HEAD_BYTES, Peer
from pysbx.net.relay import relay
from pysbx.net.router import Router
from pysbx.net.rules import RefusedError
from pysbx.net.stream import Stream, handshake_deadline
from pysbx.net.upstream import authorization
from pysbx.profile.domains import join_authority, normalise_host, split_authority

# Tiny headers take forty times their size once parsed, so bytes alone are not enough of a limit.
MAX_HEADERS = 200

_DEFAULT_PORT = 80
_HEADERS_THAT_NAME_A_PROXY = (
    b"via",
    b"x-cache",
    b"x-cache-lookup",
    b"cache-status",
    b"proxy-status",
)


class _RequestError(Exception):
    def __init__(self, status: HTTPStatus, message: str) -> None:
        super().__init__(f"pysbx: {message}")
        self.status = status


async def serve_http(stream: Stream, router: Router, first_deadline: float) -> None:
    client = Peer(stream, h11.SERVER)
    deadline = first_deadline
    while await _serve_request(client, router, deadline):
        await client.send_queued(handshake_deadline())
        if client.http.states != {h11.CLIENT: h11.DONE, h11.SERVER: h11.DONE}:
            await stream.hang_up()
            return
        client.http.start_next_cycle()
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
        await _forward(client, router, request)
    except RefusedError as refusal:
        _queue_error(client, method, HTTPStatus.FORBIDDEN, str(refusal))
    except _RequestError as error:
        _queue_error(client, method, error.status, str(error))
    except h11.RemoteProtocolError as error:
        status = HTTPStatus(error.error_status_hint)
        what = "is not valid HTTP/1.1"
        if status == HTTPStatus.REQUEST_HEADER_FIELDS_TOO_LARGE:
            what = f"has more than {MAX_HEAD_BYTES} bytes of headers"
        _queue_error(client, method, status, f"pysbx: the request {what}")
    return True


async def _read_request(client: Peer, deadline: float) -> h11.Request | None:
    try:
        request = await client.next_head(deadline)
    except TimeoutError:
        return None
    if not isinstance(request, h11.Request):
        return None
    if len(request.headers) > MAX_HEADERS:
        raise _RequestError(
            HTTPStatus.REQUEST_HEADER_FIELDS_TOO_LARGE,
            f"the request has more than {MAX_HEADERS} headers",
        )
    return request


async def _tunnel(client: Peer, router: Router, request: h11.Request) -> None:
    host, port = _destination(request.target.decode(), default_port=None)
    if not isinstance(client.parsed_event(), h11.EndOfMessage):
        raise _RequestError(HTTPStatus.BAD_REQUEST, "CONNECT takes no body")
    try:
        server = await router.tunnel(host, port)
    except OSError as error:
        raise _unreachable(host, port, error.strerror) from None
    with server:
        client.queue(h11.Response(status_code=200, reason=b"Connection established", headers=[]))
        await client.send_queued(handshake_deadline())
        client.become_tunnel()
        await relay(client.stream, server)


async def _forward(client: Peer, router: Router, request: h11.Request) -> None:
    host, port, path = _split_url(request.target.decode())
    try:
        stream, upstream = await router.for_http(host, port)
    except OSError as error:
        raise _unreachable(host, port, error.strerror) from None
    with stream:
        # The client's own Host could name another site behind the same address.
        authority = join_authority(host, None if port == _DEFAULT_PORT else port)
        headers = [(b"Host", authority.encode()), *end_to_end_headers(request, b"host")]
        headers.append((b"Connection", b"close"))
        if upstream:
            if request.method.upper() in (b"TRACE", b"TRACK", b"CONNECT"):
                # An echo of the request would show the command the upstream's credentials.
                raise _RequestError(
                    HTTPStatus.METHOD_NOT_ALLOWED, "this method is not sent to an upstream proxy"
                )
            path = f"http://{authority}{path}"
            headers += authorization(upstream)
        server = Peer(stream, h11.CLIENT)
        server.queue(h11.Request(method=request.method, target=path, headers=headers))
        try:
            await exchange(client, server, *(_HEADERS_THAT_NAME_A_PROXY if upstream else ()))
        except BadResponseError as error:
            raise _unreachable(host, port, str(error)) from None


def _split_url(target: str) -> tuple[str, int, str]:
    unusable = _RequestError(
        HTTPStatus.BAD_REQUEST, "this is a proxy; ask for an http:// URL, or CONNECT for https"
    )
    try:
        url = urlsplit(target)
    except ValueError:
        raise unusable from None
    if url.scheme != "http":
        raise unusable
    host, port = _destination(url.netloc, _DEFAULT_PORT)
    path = target[len(f"http://{url.netloc}") :].partition("#")[0]
    return host, port, path if path.startswith("/") else f"/{path}"


def _destination(authority: str, default_port: int | None) -> tuple[str, int]:
    try:
        host, port = split_authority(authority)
        host = normalise_host(host)
    except ValueError as error:
        raise _RequestError(HTTPStatus.BAD_REQUEST, f"the host is not valid: {error}") from None
    port = port or default_port
    if port is None:
        raise _RequestError(HTTPStatus.BAD_REQUEST, "CONNECT needs HOST:PORT")
    return host, port


def _unreachable(host: str, port: int, why: str | None) -> _RequestError:
    message = f"cannot reach {join_authority(host, port)}: {why or 'timed out'}"
    return _RequestError(HTTPStatus.BAD_GATEWAY, message)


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
