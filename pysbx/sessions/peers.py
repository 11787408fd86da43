"""Tell whether the other end of a session's socket is inside some sandbox that we are not in.

A view hides the socket, but other backends cannot, so each end looks at the other. This look goes
by a pid, which can be reused. So the server also asks for a secret that it keeps in a descriptor:
the kernel shows /proc/PID/fd to no process in a Landlock domain or a user namespace of its own.
"""

import _socket
import os
import struct

_CREDENTIALS = struct.Struct("iII")
_STAGE_TWO = b"pysbx-stage-two"
_FIELDS = (b"NoNewPrivs:", b"Seccomp:", b"Seccomp_filters:")


def peer_of(connection: _socket.socket) -> tuple[int, int]:
    """Return the pid, which is 0 if it is outside our PID namespace, and the uid."""
    packed = connection.getsockopt(_socket.SOL_SOCKET, _socket.SO_PEERCRED, _CREDENTIALS.size)
    pid, uid, _ = _CREDENTIALS.unpack(packed)
    return pid, uid


def is_our_equal(connection: _socket.socket) -> bool:
    pid, uid = peer_of(connection)
    try:
        return uid == os.geteuid() and _confinement(pid) == _confinement(os.getpid())
    except (OSError, ValueError):
        return False


def _confinement(pid: int) -> tuple[object, ...]:
    lines = _read(pid, "status").splitlines()
    namespaces = [os.readlink(f"/proc/{pid}/ns/{kind}") for kind in ("user", "pid")]
    return [line for line in lines if line.startswith(_FIELDS)], namespaces, _stage_two_above(pid)


def _stage_two_above(pid: int) -> int:
    """Return the nearest stage two that a process is or descends from, or 0.

    This is all that marks a command of the backend that has no walls.
    """
    try:
        while pid and not _read(pid, "cmdline").partition(b"\0")[0].endswith(_STAGE_TWO):
            pid = int(_read(pid, "stat").rpartition(b")")[2].split()[1])
    except (FileNotFoundError, ProcessLookupError, PermissionError):  # /proc may hide other users
        return 0
    return pid


def _read(pid: int, name: str) -> bytes:
    fd = os.open(f"/proc/{pid}/{name}", os.O_RDONLY)
    try:
        return os.read(fd, 2**16)
    finally:
        os.close(fd)
