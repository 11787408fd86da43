"""Copies bytes both ways between two connections, with half-close and back-pressure."""

import fcntl
import socket
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress

from pysbx.net.stream import CHUNK_BYTES, Stream, handshake_deadline
from pysbx.net.waiter import HANG_UP, NEVER, READ, WRITE

_SIOCOUTQNSD = 0x894B  # how many bytes the kernel has yet to send
_FLUSH_POLL_SECONDS = 0.005
_MOVES_PER_TURN = 16


class _End:
    """One side of a relay, as the source of one direction and the sink of the other."""

    def __init__(self, stream: Stream) -> None:
        self.stream = stream
        self.finished = False  # it will send no more
        self.stalled = False  # it has sent more than the other end takes
        self.gone = False  # it will receive no more
        self.was_reset = False


async def relay(
    inside: Stream, outside: Stream, vet: Callable[[], Awaitable[None]] | None = None
) -> None:
    """`vet` sees the first bytes from inside before they are passed on, whenever they come."""
    waiter = inside.waiter
    await inside.send(outside.unread)
    if vet and inside.unread:
        await vet()
        vet = None
    await _pass_unread(inside, outside)
    inner, outer = _End(inside), _End(outside)
    directions = ((inner, outer), (outer, inner))
    while not (inner.finished and outer.finished and not (inner.was_reset or outer.was_reset)):
        inner.gone |= waiter.stopping
        interests: dict[int, int] = {}
        for source, sink in directions:
            if source.finished and (source.gone or source.was_reset):
                await _see_off(sink, reset=source.was_reset)
                return
            end, event = _awaited(source, sink)
            interests[end.stream.descriptor] = interests.get(end.stream.descriptor, 0) | event
        ready = await waiter.wait(interests)
        if vet and inside.descriptor in ready and _has_spoken(inside):
            await vet()
            await _pass_unread(inside, outside)
            vet = None
        inner.gone |= waiter.stopping
        for source, sink in directions:
            descriptor = _awaited(source, sink)[0].stream.descriptor
            if descriptor not in ready:
                continue
            if not source.finished:
                if vet and source is inner:
                    continue  # its first bytes may have come just now
                for _ in range(_MOVES_PER_TURN):
                    if not _move(source, sink, waiter.scratch) or source.stalled:
                        break
                if source.finished and not source.was_reset:
                    with suppress(OSError):
                        sink.stream.socket.shutdown(socket.SHUT_WR)
            elif interests[descriptor] == HANG_UP:
                source.gone = True


async def _pass_unread(inside: Stream, outside: Stream) -> None:
    unread, inside.unread = inside.unread, b""
    await outside.send(unread)


def _has_spoken(stream: Stream) -> bool:
    """Whether the peer has sent something, or has ended. A reset is raised."""
    try:
        stream.socket.recv(1, socket.MSG_PEEK)
    except BlockingIOError:
        return False
    return True


async def pass_down(outside: Stream, inside: Stream, count: int) -> None:
    """Copy exactly `count` bytes to the command, or raise OSError."""
    waiter, source, sink = inside.waiter, _End(outside), _End(inside)
    while count:
        end, event = _awaited(source, sink)
        ready = await waiter.wait({inside.descriptor: HANG_UP, end.stream.descriptor: event})
        if waiter.stopping or (end is source and inside.descriptor in ready):
            raise ConnectionResetError
        for _ in range(_MOVES_PER_TURN):
            count -= (moved := _move(source, sink, waiter.scratch[:count]))
            if not (moved and count) or source.stalled:
                break
        if source.finished or sink.gone:
            raise ConnectionResetError


async def copy_down(
    outside: Stream, inside: Stream, count: int, change: Callable[[bytes], bytes]
) -> None:
    """Do as `pass_down`, where TLS or a change means that the bytes must pass through here."""
    waiter, unsent = inside.waiter, b""
    while count or unsent:
        interests = {inside.descriptor: WRITE}
        if not unsent:
            interests = {inside.descriptor: HANG_UP, outside.descriptor: READ}
        ready = await waiter.wait(
            interests, 0 if outside.holds_decrypted() and not unsent else NEVER
        )
        if waiter.stopping or (not unsent and inside.descriptor in ready):
            raise ConnectionResetError
        inside.cork(True)
        for _ in range(_MOVES_PER_TURN):
            if not unsent:
                if not count or (data := outside.receive_some(min(count, CHUNK_BYTES))) is None:
                    break
                if not data:
                    raise ConnectionResetError
                count, unsent = count - len(data), change(data)
            if unsent and (unsent := unsent[inside.send_some(unsent) :]):
                break
        inside.cork(False)


def _awaited(source: _End, sink: _End) -> tuple[_End, int]:
    """Return the end and the event that one direction waits for."""
    if source.finished:
        return source, HANG_UP  # or a silent server would hold a dead client's slot for ever
    return (sink, WRITE) if source.stalled and not sink.gone else (source, READ)


def _move(source: _End, sink: _End, scratch: memoryview) -> int:
    """Move as many bytes as both ends and the buffer allow, and return their number."""
    # Peek, send, then drop only what was sent. The rest stays in the kernel's queue, which
    # pushes back on the sender and leaves this process with nothing to hold.
    source.stalled = False
    try:
        available = source.stream.socket.recv_into(scratch, 0, socket.MSG_PEEK)
    except BlockingIOError:
        return 0
    except OSError:
        available, source.was_reset = 0, True
    if not available:
        source.finished = True
        return 0
    sent = available
    if not sink.gone:
        try:
            sent = sink.stream.send_some(scratch[:available])
        except OSError as error:
            # What it sent before it went is still to be read and passed on.
            sink.gone = True
            sink.was_reset |= isinstance(error, ConnectionResetError)
    source.stalled = sent < available
    if sent:
        source.stream.socket.recv_into(scratch, sent, socket.MSG_TRUNC)
    return sent


async def _see_off(end: _End, *, reset: bool) -> None:
    if not end.gone:
        await flush(end.stream)
    if reset:
        end.stream.reset_on_close()


async def flush(stream: Stream) -> None:
    """Wait until the kernel has sent all it was given, which a reset would throw away."""
    waiter = stream.waiter
    deadline = handshake_deadline()
    while time.monotonic() < deadline:
        with suppress(BlockingIOError):
            socket.socket.recv_into(stream.socket, waiter.scratch, 0, socket.MSG_TRUNC)  # below TLS
        if not any(fcntl.ioctl(stream.descriptor, _SIOCOUTQNSD, bytes(4))):
            return
        # The kernel has no event for an empty queue, only for a hang-up.
        if await waiter.wait({stream.descriptor: HANG_UP}, time.monotonic() + _FLUSH_POLL_SECONDS):
            return
