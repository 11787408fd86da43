"""Carries a WebSocket whose handshake the proxy has read, and so cannot leave to the kernel."""

import asyncio
from collections.abc import Callable

from wsproto import events
from wsproto.connection import Connection, ConnectionState, ConnectionType

from pysbx.net.relay import flush
from pysbx.net.stream import Stream
from pysbx.net.swap import Swap
from pysbx.net.waiter import NEVER


async def carry_websocket(client: Stream, server: Stream, swap: Swap | None) -> None:
    """Copy both ways until either side ends. With `swap`, the server's messages are searched."""
    copies = [
        asyncio.ensure_future(_copy(client, server, bytes)),
        asyncio.ensure_future(_copy(server, client, _Messages(swap).clean if swap else bytes)),
    ]
    try:
        done, _ = await asyncio.wait(copies, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for copy in copies:
            copy.cancel()
        await asyncio.gather(*copies, return_exceptions=True)
    for copy in done:
        copy.result()
    await flush(server)
    await client.hang_up()


async def _copy(source: Stream, sink: Stream, change: Callable[[bytes], bytes]) -> None:
    while data := await source.receive(NEVER):
        await sink.send(change(data))


class _Messages:
    """Reads a server's frames and writes them anew, since a secret may span several."""

    def __init__(self, swap: Swap) -> None:
        self._swap = swap
        self._reader = Connection(ConnectionType.CLIENT)
        self._writer = Connection(ConnectionType.SERVER)

    def clean(self, data: bytes) -> bytes:
        frames = []
        if self._writer.state is ConnectionState.OPEN:
            self._reader.receive_data(data)
            for event in self._reader.events():
                frames.append(self._writer.send(self._cleaned(event)))
                if isinstance(event, events.CloseConnection):  # as for a frame that is not valid
                    break
        return b"".join(frames)

    def _cleaned(self, event: events.Event) -> events.Event:
        swap = self._swap
        if isinstance(event, events.Ping | events.Pong):
            return type(event)(swap.hide(bytes(event.payload)))
        if isinstance(event, events.CloseConnection):
            reason = swap.hide((event.reason or "").encode()).decode()
            return events.CloseConnection(event.code, reason or None)
        assert isinstance(event, events.Message)
        is_text, is_last = isinstance(event.data, str), event.message_finished
        data = swap.hide_in_stream(event.data.encode() if is_text else bytes(event.data))
        data += swap.end_stream() if is_last else b""
        if is_text:
            return events.TextMessage(data.decode(), message_finished=is_last)
        return events.BytesMessage(data, message_finished=is_last)
