"""Forwards one plain HTTP request and its response.

Both are parsed and written anew, so the next hop sees exactly one request, the checked one.
"""

from contextlib import suppress

import h11

from pysbx.net.http_peer import Headers, Peer
from pysbx.net.loop import HANG_UP, READ, WRITE
from pysbx.net.relay import flush
from pysbx.net.stream import CHUNK_BYTES

_HOP_BY_HOP = {
    b"connection",
    b"keep-alive",
    b"proxy-authenticate",
    b"proxy-authentication-info",
    b"proxy-authorization",
    b"proxy-connection",
    b"te",
    b"trailer",
    b"upgrade",
}
_FRAMING = {b"content-length", b"transfer-encoding"}
_PROXY_AUTHENTICATION_REQUIRED = 407


class BadResponseError(Exception):
    """The server's answer cannot be passed on. The message says why, in our own words."""


def end_to_end_headers(
    message: h11.Request | h11.Response | h11.InformationalResponse, *also_dropped: bytes
) -> Headers:
    named = {
        token.strip().lower()
        for name, value in message.headers
        if name == b"connection"
        for token in value.split(b",")
    }
    dropped = _HOP_BY_HOP | (named - _FRAMING) | set(also_dropped)
    if any(name == b"transfer-encoding" for name, _ in message.headers):
        dropped.add(b"content-length")  # with both, two parsers can disagree on where it ends
    return [item for item in message.headers.raw_items() if item[0].lower() not in dropped]


async def exchange(client: Peer, server: Peer, *hidden_headers: bytes) -> None:
    """Stream the request's body up and the response down, once the head is queued on `server`.

    They run at once: a server may answer before it has read the body, or never read it.
    """
    loop = client.stream.loop
    server_listens = True
    while True:
        while client.http.their_state is h11.SEND_BODY and (event := client.parsed_event()):
            server.queue(_body_event(event))
        _queue_response(server, client, hidden_headers)
        if not server_listens:
            server.queued.clear()
        uploading = client.http.their_state is h11.SEND_BODY
        downloading = server.http.their_state in (h11.SEND_RESPONSE, h11.SEND_BODY)
        if not downloading and not client.queued:
            return
        if loop.stopping:
            client.queued.clear()
            if not downloading or not (uploading or server.queued):
                await flush(server.stream)
                return

        # Neither side is read until the other has taken the last piece.
        reading = {
            client: uploading and not server.queued,
            server: downloading and not client.queued,
        }
        interests = {
            peer.stream.descriptor: (READ if reads else 0) | (WRITE if peer.queued else 0)
            for peer, reads in reading.items()
            if reads or peer.queued
        }
        if not server.queued:
            interests.setdefault(client.stream.descriptor, HANG_UP)
        ready = await loop.wait(interests)
        if client.stream.descriptor in ready:
            if interests[client.stream.descriptor] == HANG_UP:
                raise ConnectionResetError
            _write(client)
            if reading[client]:
                _read(client)
        if server.stream.descriptor in ready:
            try:
                _write(server)
            except OSError:
                server_listens = False
            try:
                if reading[server]:
                    _read(server)
            except OSError:
                raise BadResponseError("the connection was reset") from None


def _write(peer: Peer) -> None:
    if peer.queued:
        del peer.queued[: peer.stream.send_some(peer.queued)]


def _read(peer: Peer) -> None:
    with suppress(BlockingIOError):
        peer.http.receive_data(peer.stream.socket.recv(CHUNK_BYTES))


def _queue_response(server: Peer, client: Peer, hidden_headers: tuple[bytes, ...]) -> None:
    while server.http.their_state in (h11.SEND_RESPONSE, h11.SEND_BODY):
        try:
            event = server.parsed_event()
        except h11.RemoteProtocolError:
            raise BadResponseError("the answer is not valid HTTP") from None
        if event is None:
            return
        if not isinstance(event, h11.Response | h11.InformationalResponse):
            client.queue(_body_event(event))
        elif _is_from_a_proxy(event):
            raise BadResponseError(f"the upstream proxy answered {event.status_code}")
        elif isinstance(event, h11.Response) or client.http.their_http_version == b"1.1":
            headers = end_to_end_headers(event, *hidden_headers)
            client.queue(
                type(event)(status_code=event.status_code, reason=event.reason, headers=headers)
            )


def _is_from_a_proxy(response: h11.Response | h11.InformationalResponse) -> bool:
    """Whether this is a proxy's error page, which can name it and quote its credentials."""
    return response.status_code == _PROXY_AUTHENTICATION_REQUIRED or any(
        name == b"x-squid-error" for name, _ in response.headers
    )


def _body_event(event: h11.Event) -> h11.Event:
    # Trailers are dropped: an HTTP/1.0 peer cannot take them, and they would skip the filter.
    return event if isinstance(event, h11.Data) else h11.EndOfMessage()
