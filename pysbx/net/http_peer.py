"""One side of one HTTP/1.1 exchange: an h11 state machine on a stream."""

from urllib.parse import quote_from_bytes

import h11

from pysbx.net.stream import Stream

MAX_HEAD_BYTES = 64 * 1024

_ASCII = bytes(range(128))

Headers = list[tuple[bytes, bytes]]


class BadResponseError(Exception):
    """The server's answer cannot be passed on. The message says why, in our own words."""


class Peer:
    def __init__(self, stream: Stream, our_role: type[h11.CLIENT] | type[h11.SERVER]) -> None:
        self.stream = stream
        self.http = h11.Connection(our_role, max_incomplete_event_size=MAX_HEAD_BYTES - 1)
        self.queued = bytearray()
        self.has_spoken = False
        self.was_read_aside = False  # the whole rest of its body was, without the parser

    def queue(self, event: h11.Event) -> None:
        for piece in self.http.send_with_data_passthrough(event) or ():
            self.queued += piece

    async def send_queued(self, deadline: float) -> None:
        data, self.queued = bytes(self.queued), bytearray()
        await self.stream.send(data, deadline)

    def parsed_event(self) -> h11.Event | None:
        event = self.http.next_event()
        return event if isinstance(event, h11.Event) else None

    async def read_head(self, deadline: float) -> h11.Event | None:
        """Return the request or the response, or the end of the connection."""
        # h11 limits only a head that is incomplete, so never read past the limit in one go.
        room = MAX_HEAD_BYTES
        in_request_line = self.http.our_role is h11.SERVER
        while (event := self.http.next_event()) is h11.NEED_DATA:
            data = await self.stream.receive(deadline, room)
            if in_request_line:
                # Clients send a raw é in a URL and servers take it, but h11 wants it escaped.
                line, newline, rest = data.partition(b"\n")
                data = quote_from_bytes(line, _ASCII).encode() + newline + rest
                in_request_line = not newline
            room -= len(data)
            self.http.receive_data(data)
        return event if isinstance(event, h11.Event) else None

    @property
    def can_go_on(self) -> bool:
        """Whether this server has had a whole request, has answered it, and will take another."""
        has_answered = self.http.their_state is h11.DONE or self.was_read_aside
        # h11 leaves DONE for MUST_CLOSE as soon as either side has said that it will close.
        is_clear = not (self.queued or self.http.trailing_data[0])
        return has_answered and self.http.our_state is h11.DONE and is_clear

    def give_back_unread(self) -> None:
        """Return to the stream what came after this exchange: another, or a tunnel's bytes."""
        self.stream.unread = self.http.trailing_data[0] + self.stream.unread
