"""Which paths can hang, and a way for a launch with a timeout to hear of each look at one."""

import os
from _thread import get_ident
from collections.abc import Callable

# The kinds of file system that wait for a server. FUSE's have a dot and a name after these.
_REMOTE = {
    *(b"9p", b"afs", b"autofs", b"beegfs", b"ceph", b"cifs", b"coda", b"fuse", b"fuseblk"),
    *(b"gpfs", b"lustre", b"nfs", b"nfs4", b"smb3", b"vboxsf", b"virtiofs"),
}

# By thread. pysbx.launch.host.stalls enters a function here, which raises if the look would hang.
stall_checks: dict[int, Callable[[str], None]] = {}


def before_looking_at(path: str) -> None:
    """Tell this thread's stall check, if it has one. No folder above `path` may be a symlink."""
    if stall_checks and (check := stall_checks.get(get_ident())):
        check(path)


def remote_mounts() -> list[str]:
    """Return the mount points of network and FUSE file systems, without touching them."""
    found = [_unescaped(row[1]) for row in _mounts() if row[2].partition(b".")[0] in _REMOTE]
    return sorted({mount for mount in found if not mount.startswith("/proc/")})


def mount_points() -> list[str]:
    return [_unescaped(row[1]) for row in _mounts()]


def _mounts() -> list[list[bytes]]:
    try:
        with open("/proc/self/mounts", "rb") as table:
            return [line.split(b" ") for line in table]
    except OSError:
        return []


def _unescaped(field: bytes) -> str:
    """Undo the kernel's octal escapes, which are all that a backslash there can start."""
    first, *rest = field.split(b"\\")
    return os.fsdecode(first + b"".join(bytes([int(each[:3], 8)]) + each[3:] for each in rest))
