"""What the two ends of a session's socket send each other, once each has checked the other.

csrc/core/api.h has the hello by which they do that, and the calls of the `pysbx` executable.
Any other request is a word and its arguments, and an answer is an error or None, and a value.
"""

import _socket
import marshal
import os
import struct
from collections.abc import Sequence
from typing import Any

from pysbx._errors import ProfileError, SandboxClosedError, SandboxError
from pysbx._native._core import lib
from pysbx._native.calls import memory_file

HELLO = struct.Struct(f"2i{lib.SBX_SECRET_BYTES}s")  # an sbx_hello
CALL = bytes([lib.SBX_CALL])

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
    if packet == CALL:
        return CALL, fds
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
