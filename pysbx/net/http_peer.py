"""One side of an HTTP/1.1 conversation: an h11 state machine on a stream."""

import h11

from pysbx.net.stream import Stream

MAX_HEAD_BYTES = 64 * 1024

Headers = list[tuple[bytes, bytes]]


class Peer:
    def __init__(self, stream: Stream, our_role: type[h11.CLIENT] | type[h11.SERVER]) -> None:
        self.stream = stream
        self.http = h11.Connection(our_role, max_incomplete_event_size=MAX_HEAD_BYTES - 1)
        self.queued = bytearray()

    def queue(self, event: h11.Event) -> None:
        self.queued += self.http.send(event) or b""

    async def send_queued(self, deadline: float) -> None:
        data, self.queued = bytes(self.queued), bytearray()
        await self.stream.send(data, deadline)

    def parsed_event(self) -> h11.Event | None:
        event = self.http.next_event()
        return event if isinstance(event, h11.Event) else None

    async def next_head(self, deadline: float) -> h11.Event | None:
        """Return the next request or response, or the end of the connection."""
        # h11 limits only a head that is incomplete, so never read past the limit in one go.
        room = MAX_HEAD_BYTES - len(self.http.trailing_data[0])
        while (event := self.http.next_event()) is h11.NEED_DATA:
            data = await self.stream.receive(deadline, room)
            room -= len(data)
            self.http.receive_data(data)
        return event if isinstance(event, h11.Event) else None

    def become_tunnel(self) -> None:
        self.stream.unread = self.http.trailing_data[0] + self.stream.unread
