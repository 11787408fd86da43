"""Packets to and from stage two. csrc/core/api.h defines them."""

# The socket module costs several milliseconds to import, and nothing here needs what it adds.
import _socket
import os
import select
import struct
from collections.abc import Sequence

from pysbx._typing import NamedTuple

_HEADER = struct.Struct("5i")
_MAX_PACKET = 8192
_CONTROL_SPACE = _socket.CMSG_SPACE(4) + _socket.CMSG_SPACE(12)


class Event(NamedTuple):
    kind: int
    numbers: tuple[int, ...]
    text: bytes
    fd: int | None  # the receiver owns it
    sender: int | None  # a pid, if the channel asks for it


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

    def tell_senders(self, wanted: bool) -> None:
        self._socket.setsockopt(_socket.SOL_SOCKET, _socket.SO_PASSCRED, wanted)

    def send(
        self, kind: int, first: int = 0, second: int = 0, fds: Sequence[int] = (), text: bytes = b""
    ) -> None:
        """A peer that is gone is no error here: the next `receive` tells."""
        rights = struct.pack(f"{len(fds)}i", *fds)
        control = [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, rights)] if fds else []
        try:
            packet = _HEADER.pack(kind, first, second, 0, 0)
            self._socket.sendmsg([packet, text], control, _socket.MSG_NOSIGNAL)
        except ConnectionError:
            pass

    def hang_up(self, patience_ms: int) -> bool:
        """Tell the peer to end, even if a fork holds our socket too, and say whether it did."""
        self._socket.shutdown(_socket.SHUT_WR)
        poller = select.poll()
        poller.register(self._socket, select.POLLHUP)
        return bool(poller.poll(patience_ms))

    def receive(self) -> Event | None:
        """Wait for the next event. None is the end of the channel."""
        try:
            packet, control, _, _ = self._socket.recvmsg(
                _MAX_PACKET, _CONTROL_SPACE, _socket.MSG_CMSG_CLOEXEC
            )
        except ConnectionResetError:
            # The peer left with a request unread. What it sent before that is still queued.
            return self.receive()
        fd = sender = None
        for _, kind, content in control:
            if kind == _socket.SCM_RIGHTS and content:
                fd = struct.unpack_from("i", content)[0]
            elif kind == _socket.SCM_CREDENTIALS:
                sender = struct.unpack_from("i", content)[0]
        if len(packet) < _HEADER.size:
            return None
        header = _HEADER.unpack_from(packet)
        return Event(header[0], header[1:], packet[_HEADER.size :], fd, sender)


def describe_failure(event: Event) -> str:
    step, _, path = os.fsdecode(event.text).partition("\0")
    action = f"{step or 'start a process'} {path}".rstrip()
    return f"the sandbox could not {action}: {os.strerror(event.numbers[0])}."
