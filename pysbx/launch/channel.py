"""Packets to and from stage two. csrc/core/api.h defines them."""

# The socket module costs several milliseconds to import, and nothing here needs what it adds.
import _socket
import select
import struct
from collections.abc import Sequence

from pysbx._interrupts import interruptibly
from pysbx.launch import events

HEADER = struct.Struct("5i")
_MAX_PACKET = 8192
_RECEIVING = _socket.MSG_CMSG_CLOEXEC | _socket.MSG_DONTWAIT
_CONTROL_SPACE = _socket.CMSG_SPACE(4) + _socket.CMSG_SPACE(12)


def socket_pair() -> tuple[_socket.socket, _socket.socket]:
    ours, theirs = _socket.socketpair(_socket.AF_UNIX, _socket.SOCK_SEQPACKET)
    # The host program may have set a default timeout, which makes sockets non-blocking.
    if _socket.getdefaulttimeout() is not None:
        ours.setblocking(True)
        theirs.setblocking(True)
    return ours, theirs


class Channel:
    def __init__(self, socket: _socket.socket) -> None:
        self._socket = socket
        self.fileno = socket.fileno
        self.close = socket.close
        self._poller = select.poll()
        self._poller.register(socket, select.POLLIN)

    def tell_senders(self, wanted: bool) -> None:
        self._socket.setsockopt(_socket.SOL_SOCKET, _socket.SO_PASSCRED, wanted)

    def send(
        self, kind: int, first: int = 0, second: int = 0, fds: Sequence[int] = (), text: bytes = b""
    ) -> None:
        """Send a request. A peer that is gone is no error here: the next `receive` tells."""
        rights = struct.pack(f"{len(fds)}i", *fds)
        control = [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, rights)] if fds else []
        try:
            packet = HEADER.pack(kind, first, second, 0, 0)
            self._socket.sendmsg([packet, text], control, _socket.MSG_NOSIGNAL)
        except ConnectionError:
            pass

    def hang_up(self, patience_ms: int) -> bool:
        """Tell the peer to end, even if a fork holds our socket too, and say whether it did."""
        self._socket.shutdown(_socket.SHUT_WR)
        poller = select.poll()
        poller.register(self._socket, select.POLLHUP)
        return bool(poller.poll(patience_ms))

    def has_event(self, patience_ms: int | None) -> bool:
        if patience_ms == 0:
            return bool(self._poller.poll(0))
        return bool(interruptibly(self._poller.poll, patience_ms))

    def receive(self) -> events.Event:
        """Wait for the next event."""
        while (event := self.receive_now()) is None:
            self.has_event(None)
        return event

    def receive_now(self) -> events.Event | None:
        """Return the next event, or None if none is waiting."""
        try:
            packet, control, _, _ = self._socket.recvmsg(_MAX_PACKET, _CONTROL_SPACE, _RECEIVING)
        except BlockingIOError:
            return None
        except ConnectionResetError:
            # The peer left with a request unread. What it sent before that is still queued.
            return self.receive_now()
        fd = sender = None
        for _, kind, content in control:
            if kind == _socket.SCM_RIGHTS and content:
                fd = struct.unpack_from("i", content)[0]
            elif kind == _socket.SCM_CREDENTIALS:
                sender = struct.unpack_from("i", content)[0]
        if len(packet) < HEADER.size:
            return events.Ended()
        return events.decode(HEADER.unpack_from(packet), packet[HEADER.size :], fd, sender)
