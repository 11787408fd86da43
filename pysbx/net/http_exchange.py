"""Forwards one plain HTTP request and its response.

Both are parsed and written anew, so the next hop sees exactly one request, the checked one.
"""

import h11

from pysbx.net.http_peer import Headers, Peer
from pysbx.net.loop import HANG_UP, READ, WRITE
from pysbx.net.relay import flush, pass_down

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
_SWITCHING_PROTOCOLS = 101
_PROXY_AUTHENTICATION_REQUIRED = 407

TO_WEBSOCKET = ((b"Connection", b"Upgrade"), (b"Upgrade", b"websocket"))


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


def names_websocket(message: h11.Request | h11.InformationalResponse) -> bool:
    """Whether this upgrades to WebSocket. Others, like h2c, could carry requests to other sites."""
    return [value.lower() for name, value in message.headers if name == b"upgrade"] == [
        b"websocket"
    ]


async def exchange(client: Peer, server: Peer, *hidden_headers: bytes) -> None:
    """Stream the request's body up and the response down, once the head is queued on `server`.

    They run at once: a server may answer before it has read the body, or never read it.
    """
    loop = client.stream.loop
    server_listens = True
    response = _Response(server, client, hidden_headers)
    while True:
        while client.http.their_state is h11.SEND_BODY and (event := client.parsed_event()):
            server.queue(_body_event(event))
        response.queue_what_has_come()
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

        if (
            response.bytes_left
            and server.stream.is_plain
            and not (uploading or server.queued or client.queued or loop.stopping)
        ):
            await response.pass_the_rest()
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
    if (data := peer.stream.receive_some()) is not None:
        peer.http.receive_data(data)


class _Response:
    """The server's answer, on its way to the client."""

    def __init__(self, server: Peer, client: Peer, hidden_headers: tuple[bytes, ...]) -> None:
        self._server = server
        self._client = client
        self._hidden_headers = hidden_headers
        self.bytes_left = 0  # of a body whose length was given

    def queue_what_has_come(self) -> None:
        while self._server.http.their_state in (h11.SEND_RESPONSE, h11.SEND_BODY):
            try:
                event = self._server.parsed_event()
            except h11.RemoteProtocolError:
                raise BadResponseError("the answer is not valid HTTP") from None
            if event is None:
                return
            if isinstance(event, h11.Response | h11.InformationalResponse):
                self._queue_head(event)
                continue
            self._client.queue(_body_event(event))
            size = len(event.data) if isinstance(event, h11.Data) else self.bytes_left
            self.bytes_left = max(0, self.bytes_left - size)

    async def pass_the_rest(self) -> None:
        """Copy the rest of the body from socket to socket, as there is nothing in it to parse."""
        await pass_down(self._server.stream, self._client.stream, self.bytes_left)
        # h11 asks such data only for its length.
        stand_in = h11.Data(data=range(self.bytes_left))  # type: ignore[arg-type]
        self._client.http.send_with_data_passthrough(stand_in)
        self._client.queue(h11.EndOfMessage())

    def _queue_head(self, head: h11.Response | h11.InformationalResponse) -> None:
        if _is_from_a_proxy(head):
            raise BadResponseError(f"the upstream proxy answered {head.status_code}")
        headers = end_to_end_headers(head, *self._hidden_headers)
        if isinstance(head, h11.Response):
            lengths = (value for name, value in headers if name.lower() == b"content-length")
            self.bytes_left = int(next(lengths, 0))
        elif head.status_code == _SWITCHING_PROTOCOLS:
            if not names_websocket(head):
                raise BadResponseError("the answer switches to a protocol that was not asked for")
            headers += TO_WEBSOCKET
        elif self._client.http.their_http_version != b"1.1":
            return
        self._client.queue(
            type(head)(status_code=head.status_code, reason=head.reason, headers=headers)
        )


def _is_from_a_proxy(response: h11.Response | h11.InformationalResponse) -> bool:
    """Whether this is a proxy's error page, which can name it and quote its credentials."""
    return response.status_code == _PROXY_AUTHENTICATION_REQUIRED or any(
        name == b"x-squid-error" for name, _ in response.headers
    )


def _body_event(event: h11.Event) -> h11.Event:
    # Trailers are dropped: an HTTP/1.0 peer cannot take them, and they would skip the filter.
    return event if isinstance(event, h11.Data) else h11.EndOfMessage()
