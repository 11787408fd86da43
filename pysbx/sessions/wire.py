"""What the two ends of a session's socket send each other, once each has checked the other.

The server holds a memory file with two secrets. Its HELLO has the file's descriptor and the first
secret, and the client answers with the second. So each shows that it can read that file.
From then on a request is a word and its arguments, and an answer is an error or None, and a value.
"""

import _socket
import marshal
import os
import struct
from collections.abc import Sequence

from pysbx._errors import ProfileError, SandboxClosedError, SandboxError
from pysbx._typing import Any

FORMAT = 1
SECRET_BYTES = 32
HELLO = struct.Struct(f"2i{SECRET_BYTES}s")  # FORMAT, the descriptor or -1, and the first secret

_MAX_PACKET = 2**14
_IN_A_FILE = b"\0"  # in place of a longer packet, which is then the last descriptor
_MAX_DESCRIPTORS = 6
_OLDEST_PYTHONS_MARSHAL = 4

PackedError = tuple[str, str, str, tuple[str, ...]]


def send(connection: _socket.socket, message: object, fds: Sequence[int] = ()) -> None:
    packet = marshal.dumps(message, _OLDEST_PYTHONS_MARSHAL)  # type: ignore[arg-type]
    if len(packet) <= _MAX_PACKET:
        _send_packet(connection, packet, fds)
        return
    from pysbx._native.calls import memory_file  # which only the shortcut has not loaded yet

    file = memory_file(packet)
    try:
        _send_packet(connection, _IN_A_FILE, [*fds, file])
    finally:
        os.close(file)


def _send_packet(connection: _socket.socket, packet: bytes, fds: Sequence[int]) -> None:
    rights = struct.pack(f"{len(fds)}i", *fds)
    control = [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, rights)] if fds else []
    connection.sendmsg([packet], control, _socket.MSG_NOSIGNAL)


def receive(connection: _socket.socket) -> tuple[Any, list[int]]:
    """Return a message and its descriptors. Raise ConnectionError at the end, or at garbage."""
    room = _socket.CMSG_LEN(4 * _MAX_DESCRIPTORS)
    packet, control, _, _ = connection.recvmsg(_MAX_PACKET, room, _socket.MSG_CMSG_CLOEXEC)
    if not packet:
        raise ConnectionResetError
    fds = [fd for _, _, content in control for (fd,) in struct.iter_unpack("i", content)]
    if packet == _IN_A_FILE and fds:
        with open(fds.pop(), "rb") as file:
            packet = file.read()
    try:
        return marshal.loads(packet), fds
    except Exception:  # bad bytes can raise nearly any kind
        for fd in fds:
            os.close(fd)
        raise ConnectionAbortedError from None


def pack_error(error: SandboxError) -> PackedError:
    return error.kind, error.cause, error.fix, error._details


def unpack_error(packed: Any) -> SandboxError:
    chosen = {"profile": ProfileError, "backend": ProfileError, "closed": SandboxClosedError}
    match packed:
        case str(kind), str(cause), str(fix), tuple(details) if {*map(type, details)} <= {str}:
            named: Any = kind
            return chosen.get(kind, SandboxError)(cause, fix=fix, kind=named, details=details)
    return unreadable()


def unreadable() -> SandboxError:
    return SandboxError(
        "the session sent something that this pysbx cannot read.",
        fix="stop it with the pysbx that started it",
    )
