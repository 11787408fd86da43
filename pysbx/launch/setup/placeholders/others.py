"""Find out whether another kind of sandbox has mounted on one of our placeholders.

Codex knows nothing of our locks. It takes a placeholder for a real file and mounts
on it, and its protection would fall off if we removed it.
"""

import os

_MOST_PIDS_TO_GUESS = 64
# A view that has this mount belongs to a run that uses the locks.
_OUR_MARK = b" pysbx-hidden "


def last_pid() -> int | None:
    """Return the pid that was given out last."""
    words = _read("/proc/loadavg").split()
    return int(words[-1]) if words else None


class MountPoints:
    """The mount points in other namespaces. Processes up to `first_pid` are known to have none."""

    def __init__(self, first_pid: int | None) -> None:
        self._first_pid = first_pid
        self._tables: list[bytes] | None = None

    def __contains__(self, path: str) -> bool:
        if self._tables is None:
            self._tables = _foreign_tables(self._candidates())
        spelt = os.fsencode(path)
        for byte in b"\\ \t\n" if self._tables else ():
            spelt = spelt.replace(bytes([byte]), b"\\%03o" % byte)
        return any(b" %s " % spelt in table for table in self._tables)

    def _candidates(self) -> list[int]:
        first, last = self._first_pid, last_pid()
        if first and last and 0 <= last - first <= _MOST_PIDS_TO_GUESS:
            return list(range(first + 1, last + 1))
        return [int(name) for name in os.listdir("/proc") if name.isdecimal()] if last else []


def _foreign_tables(pids: list[int]) -> list[bytes]:
    namespaces: dict[str, str] = {}
    for pid in ("self", *map(str, pids)):
        try:
            namespaces.setdefault(os.readlink(f"/proc/{pid}/ns/mnt"), pid)
        except OSError:
            continue
    tables = (_read(f"/proc/{pid}/mountinfo") for pid in namespaces.values() if pid != "self")
    return [table for table in tables if table and _OUR_MARK not in table]


def _read(path: str) -> bytes:
    try:
        with open(path, "rb", buffering=0) as file:
            return file.readall()
    except OSError:
        return b""
