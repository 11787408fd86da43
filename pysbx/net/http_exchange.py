"""Forwards one HTTP request and its response.

Both are parsed and written anew, so the next hop sees exactly one request, the checked one.
"""

import h11

from pysbx.net.http_peer import BadResponseError, Headers, Peer
from pysbx.net.relay import copy_down, flush, pass_down
from pysbx.net.swap import Inflater, Swap, require_searchable_text
from pysbx.net.waiter import HANG_UP, NEVER, READ, WRITE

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
_OK = 200
_READS_PER_TURN = 16
_PROXY_AUTHENTICATION_REQUIRED = 407

TO_WEBSOCKET = ((b"Connection", b"Upgrade"), (b"Upgrade", b"websocket"))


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


async def exchange(
    client: Peer, server: Peer, hidden_headers: tuple[bytes, ...], swap: Swap | None
) -> None:
    """Stream the request's body up and the response down, once the head is queued on `server`.

    They run at once: a server may answer before it has read the body, or never read it.
    With `swap`, secrets are taken out of the response.
    """
    waiter = client.stream.waiter
    server_listens, reads_left = True, 0
    response = _Response(server, client, hidden_headers, swap)
    while True:
        while client.http.their_state is h11.SEND_BODY and (event := client.parsed_event()):
            server.queue(_body_event(event))
        response.queue_what_has_come()
        # Writing before any wait saves a turn of the loop, and nearly always succeeds.
        _write(client)
        try:
            _write(server)
        except OSError:
            server_listens = False
        if not server_listens:
            server.queued.clear()
        uploading = client.http.their_state is h11.SEND_BODY
        downloading = server.http.their_state in (h11.SEND_RESPONSE, h11.SEND_BODY)
        if not downloading and not client.queued:
            return
        if waiter.stopping:
            client.queued.clear()
            if not downloading or not (uploading or server.queued):
                await flush(server.stream)
                return

        if response.bytes_left and not (
            uploading or server.queued or client.queued or waiter.stopping
        ):
            await response.pass_the_rest()
            return

        # Neither side is read until the other has taken the last piece.
        reading = {
            client: uploading and not server.queued,
            server: downloading and not (client.queued or response.has_more),
        }
        interests = {
            peer.stream.descriptor: (READ if reads else 0) | (WRITE if peer.queued else 0)
            for peer, reads in reading.items()
            if reads or peer.queued
        }
        if not server.queued:
            interests.setdefault(client.stream.descriptor, HANG_UP)
        at_hand = {
            peer.stream.descriptor
            for peer, reads in reading.items()
            if reads and peer.stream.holds_decrypted()
        }
        has_work = at_hand or (response.has_more and not client.queued)
        if reads_left and reading[server]:  # more has probably come, and waiting costs a turn
            ready, reads_left = {server.stream.descriptor}, reads_left - 1
        else:
            ready = at_hand | await waiter.wait(interests, 0 if has_work else NEVER)
            reads_left = _READS_PER_TURN * (server.stream.descriptor in ready)
        if client.stream.descriptor in ready:
            if interests[client.stream.descriptor] == HANG_UP:
                raise ConnectionResetError
            if reading[client]:
                _read(client)
        if server.stream.descriptor in ready:
            try:
                if reading[server] and not _read(server):
                    reads_left = 0
            except OSError:
                raise BadResponseError("the connection was reset") from None


def _write(peer: Peer) -> None:
    if peer.queued:
        del peer.queued[: peer.stream.send_some(peer.queued)]


def _read(peer: Peer) -> bool:
    if (data := peer.stream.receive_some()) is not None:
        peer.has_spoken |= bool(data)
        peer.http.receive_data(data)
    return bool(data)


class _Response:
    """The server's answer, on its way to the client."""

    def __init__(
        self, server: Peer, client: Peer, hidden_headers: tuple[bytes, ...], swap: Swap | None
    ) -> None:
        self._server = server
        self._client = client
        self._hidden_headers = hidden_headers
        self._swap = swap
        self._is_paused = False
        self._inflater: Inflater | None = None
        self.bytes_left = 0  # of a body whose length was given

    @property
    def has_more(self) -> bool:
        """Whether more can be queued without reading, once the client has taken the last."""
        return self._is_paused

    def queue_what_has_come(self) -> None:
        self._is_paused = False
        while self._server.http.their_state in (h11.SEND_RESPONSE, h11.SEND_BODY):
            if self._inflater and self._inflater.has_more:
                if self._client.queued:
                    self._is_paused = True
                    return
                self._queue_data(self._inflater.take())
                continue
            try:
                event = self._server.parsed_event()
            except h11.RemoteProtocolError:
                raise BadResponseError("the answer is not valid HTTP") from None
            if event is None:
                return
            if isinstance(event, h11.Response | h11.InformationalResponse):
                self._queue_head(event)
                continue
            if not isinstance(event, h11.Data):
                self._queue_end()
            elif self._inflater:
                self._inflater.add(event.data)
            else:
                self._queue_data(event.data)

    def _queue_data(self, data: bytes) -> None:
        self.bytes_left = max(0, self.bytes_left - len(data))
        if data := self._swap.hide_in_stream(data) if self._swap else data:
            self._client.queue(h11.Data(data=data))

    def _queue_end(self) -> None:
        self.bytes_left = 0
        if self._inflater:
            self._inflater.require_end()
        if self._swap and (rest := self._swap.end_stream()):
            self._client.queue(h11.Data(data=rest))
        self._client.queue(h11.EndOfMessage())

    async def pass_the_rest(self) -> None:
        """Copy the rest of the body past the parser, as it has no framing left to read."""
        server, client, swap = self._server.stream, self._client.stream, self._swap
        owed = self.bytes_left + (len(swap.held) if swap else 0)
        if server.is_plain and client.is_plain and not swap:
            await pass_down(server, client, self.bytes_left)
        else:
            await copy_down(server, client, self.bytes_left, swap.hide_in_stream if swap else bytes)
        # h11 asks such data only for its length.
        stand_in = h11.Data(data=range(owed))  # type: ignore[arg-type]
        self._client.http.send_with_data_passthrough(stand_in)
        self._client.queued += swap.end_stream() if swap else b""
        self._client.queue(h11.EndOfMessage())
        self._server.was_read_aside = True

    def _queue_head(self, head: h11.Response | h11.InformationalResponse) -> None:
        if _is_from_a_proxy(head):
            raise BadResponseError(f"the upstream proxy answered {head.status_code}")
        headers, reason = end_to_end_headers(head, *self._hidden_headers), head.reason
        if swap := self._swap:
            headers = self._for_a_plain_body(headers) if head.status_code >= _OK else headers
            # Header names have no case, and one that quotes a secret has no use.
            headers = [(n, swap.hide(v)) for n, v in headers if not swap.is_in_name(n)]
            reason = swap.hide(reason)
        if isinstance(head, h11.Response):
            lengths = (value for name, value in headers if name.lower() == b"content-length")
            self.bytes_left = int(next(lengths, 0))
        elif head.status_code == _SWITCHING_PROTOCOLS:
            if not names_websocket(head):
                raise BadResponseError("the answer switches to a protocol that was not asked for")
            headers += TO_WEBSOCKET
        elif self._client.http.their_http_version != b"1.1":
            return
        self._client.queue(type(head)(status_code=head.status_code, reason=reason, headers=headers))

    def _for_a_plain_body(self, headers: Headers) -> Headers:
        require_searchable_text(headers)
        encodings = [
            token.strip().lower()
            for name, value in headers
            if name.lower() == b"content-encoding"
            for token in value.split(b",")
            if token.strip().lower() not in (b"", b"identity")
        ]
        if not encodings:
            return headers
        self._inflater = Inflater(encodings)
        return [x for x in headers if x[0].lower() not in (b"content-encoding", b"content-length")]


def _is_from_a_proxy(response: h11.Response | h11.InformationalResponse) -> bool:
    """Whether this is a proxy's error page, which can name it and quote its credentials."""
    return response.status_code == _PROXY_AUTHENTICATION_REQUIRED or any(
        name == b"x-squid-error" for name, _ in response.headers
    )


def _body_event(event: h11.Event) -> h11.Event:
    # Trailers are dropped: an HTTP/1.0 peer cannot take them, and they would skip the filter.
    return event if isinstance(event, h11.Data) else h11.EndOfMessage()
