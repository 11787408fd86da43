"""The host's table of processes, as /proc shows it."""

import os
from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple

from pysbx._native._core import lib

TICKS_PER_SECOND = os.sysconf("SC_CLK_TCK")


class ProcessEntry(NamedTuple):
    pid: int
    parent: int
    has_ended: bool
    cpu_ticks: int  # its own, and those of the children that it has waited for
    started_at: int  # in ticks since the boot


def read_entry(pid: int, folder: int | None = None) -> ProcessEntry | None:
    """Return a process's entry, or None if it has gone. `folder` is its own in /proc, if open."""
    try:
        fd = os.open(f"/proc/{pid}/stat" if folder is None else "stat", os.O_RDONLY, dir_fd=folder)
        try:
            fields = os.read(fd, 1024).rpartition(b")")[2].split()  # it chooses its own name
        finally:
            os.close(fd)
    except (FileNotFoundError, ProcessLookupError, PermissionError):
        return None
    has_ended = fields[0] in b"ZX" and fields[17] == b"1"  # its first thread may end alone
    return ProcessEntry(
        pid, int(fields[1]), has_ended, sum(map(int, fields[11:15])), int(fields[19])
    )


class ProcessTable:
    def __init__(self) -> None:
        self._children: dict[int, list[ProcessEntry]] = {}
        for name in filter(str.isdecimal, os.listdir("/proc")):
            if entry := read_entry(int(name)):
                self._children.setdefault(entry.parent, []).append(entry)

    def children(self, pid: int) -> list[ProcessEntry]:
        return self._children.get(pid, [])

    def with_descendants(self, roots: Iterable[ProcessEntry]) -> list[ProcessEntry]:
        """Return these processes and all below them, parents first."""
        found = list(roots)
        seen = {entry.pid for entry in found}
        for entry in found:
            found += [child for child in self.children(entry.pid) if child.pid not in seen]
            seen.update(child.pid for child in self.children(entry.pid))
        return found


def signal_process(entry: ProcessEntry, number: int) -> None:
    """Signal a process, unless it has gone and its pid is now another's."""
    with suppress(FileNotFoundError, ProcessLookupError):
        folder = os.open(f"/proc/{entry.pid}", os.O_RDONLY | os.O_DIRECTORY)
        try:
            if (now := read_entry(entry.pid, folder)) and now.started_at == entry.started_at:
                lib.sbx_signal_process(folder, number)
        finally:
            os.close(folder)
