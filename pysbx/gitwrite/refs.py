"""Read the refs of one side. A value is an object's name in hex, or `ref: NAME`.

A ref of a linked worktree is named by its path, as in `worktrees/side/HEAD`.
"""

import os
import re
from collections.abc import Callable, Iterable
from typing import NamedTuple

from pysbx.gitwrite.errors import RefusedError
from pysbx.gitwrite.parts import HIDDEN_REFS, is_shared, log_of

Read = Callable[[str], bytes | None]
Run = Callable[..., bytes]  # is given the way to a worktree, and git's arguments

OBJECT = r"[0-9a-f]{64}|[0-9a-f]{40}"

_BAD_IN_A_REF = r"[\0- \x7f~^:?*\[\\]|\.\.|@\{|//|/\.|\.lock(?:/|\Z)|[/.]\Z"
_MAX_NAME = 1024
_MAX_PARTS = 32  # a deeper ref would keep pysbx from listing the real folder
_MAX_PART = 250  # bytes, which leaves room for ".lock"
_PACKED_LINE = rb"([0-9a-f]{64}|[0-9a-f]{40}) (refs/.+)"
_LOG_LINE = (
    rb"([0-9a-f]{64}|[0-9a-f]{40}) ([0-9a-f]{64}|[0-9a-f]{40}) "
    rb"([^<>\n\0]*) <([^<>\n\0]*)> ([1-9][0-9]{0,17} [+-][0-9]{4})(?:\t([^\0\n]{0,20000}))?"
)
_MOST_SEARCHES = 16


class LogEntry(NamedTuple):
    old: str
    new: str
    name: str
    address: str
    time: str
    message: str

    @property
    def line(self) -> bytes:
        person = f"{self.name} <{self.address}> {self.time}"
        message = self.message and f"\t{self.message}"
        return os.fsencode(f"{self.old} {self.new} {person}{message}\n")


def parse_log(lines: Iterable[bytes]) -> list[LogEntry]:
    """Return the entries among some lines. git passes over the others too."""
    found = filter(None, (re.fullmatch(_LOG_LINE, line) for line in lines))
    return [LogEntry(*map(os.fsdecode, each.groups(b""))) for each in found]


def is_object(value: str | None) -> bool:
    return bool(value and re.fullmatch(OBJECT, value))


def target_of(value: str | None) -> str | None:
    """Return the name in a symbolic ref, or None for any other value."""
    return value[5:] if value and value.startswith("ref: ") else None


def is_ref_name(name: str) -> bool:
    """Say whether a name below `refs/` passes git-check-ref-format(1)."""
    parts = os.fsencode(name).split(b"/") if len(name) <= _MAX_NAME else []
    is_short = 0 < len(parts) <= _MAX_PARTS and max(map(len, parts)) <= _MAX_PART
    return name.startswith("refs/") and is_short and not re.search(_BAD_IN_A_REF, name)


class Refs:
    def value(self, name: str) -> str | None:
        raise NotImplementedError

    def stashes(self) -> list[LogEntry]:
        """Return the list of stashes, oldest first."""
        raise NotImplementedError

    def resolved(self, name: str) -> str | None:
        """Return the object that a ref leads to, through one symbolic ref at most."""
        value = self.value(name)
        if (target := target_of(value)) and is_ref_name(target):
            value = self.value(target)
        return value if is_object(value) else None


class FileRefs(Refs):
    """Refs in git's older format, in which each is a line of text."""

    def __init__(self, read: Read) -> None:
        self._read = read
        self._packed: bytes | None = None
        self._table: dict[bytes, bytes] = {}
        self._searches = 0

    def value(self, name: str) -> str | None:
        if (loose := self._read(name)) is not None:
            return os.fsdecode(loose[:_MAX_NAME].rstrip()) or "empty"
        if not is_shared(name):
            return None
        if self._packed is None:
            self._packed = self._read("packed-refs") or b""
        self._searches += 1
        if self._searches == _MOST_SEARCHES:
            found = re.findall(b"(?m)^%s$" % _PACKED_LINE, self._packed)
            self._table = {ref: value for value, ref in found}
        if self._searches >= _MOST_SEARCHES:
            return os.fsdecode(self._table.get(os.fsencode(name), b"")) or None
        end = self._packed.find(os.fsencode(f" {name}\n"))
        start = self._packed.rfind(b"\n", 0, max(end, 0)) + 1
        return os.fsdecode(self._packed[start:end]) if end >= 0 else None

    def stashes(self) -> list[LogEntry]:
        log = self._read(log_of("refs/stash")) if self.value("refs/stash") else None
        return parse_log((log or b"").split(b"\n"))


def names_that_differ(old: bytes | None, new: bytes | None) -> set[str]:
    """Return the refs whose lines differ between two versions of packed-refs.

    git never removes that file or its header, so without them it counts as unreadable.
    """
    new = new if new is not None or old else b""
    has_lost_header = old and old.startswith(b"#") and not (new or b"").startswith(b"# pack-refs")
    if new is None or has_lost_header or new[-1:] not in (b"", b"\n"):
        raise RefusedError("packed-refs cannot be read")
    names = set()
    for line in set((old or b"").split(b"\n")) ^ set(new.split(b"\n")):
        if found := re.fullmatch(_PACKED_LINE, line):
            names.add(os.fsdecode(found[2]))
        elif line and line[:1] not in b"#^":
            raise RefusedError("packed-refs cannot be read")
    return names


class TableRefs(Refs):
    """Refs in the reftable format, which git reads for us."""

    def __init__(self, run: Run, worktrees: Iterable[str], zero: str) -> None:
        self._run, self._zero = run, zero
        self.values: dict[str, str] = {}
        for worktree in worktrees:
            form = "--format=%(refname) %(objectname) %(symref)"
            for line in os.fsdecode(
                run(worktree, "for-each-ref", "--include-root-refs", form)
            ).split("\n")[:-1]:
                name, value, target = line.split(" ")
                if not (worktree and is_shared(name)) and not name.startswith(HIDDEN_REFS):
                    self.values[worktree + name] = f"ref: {target}" if target else value
            if f"{worktree}HEAD" not in self.values:  # its branch has no commit yet
                target = os.fsdecode(run(worktree, "symbolic-ref", "HEAD")).strip()
                self.values[f"{worktree}HEAD"] = f"ref: {target}"

    def value(self, name: str) -> str | None:
        return self.values.get(name)

    def stashes(self) -> list[LogEntry]:
        return self.log("", "refs/stash")

    def log(self, worktree: str, name: str, *options: str) -> list[LogEntry]:
        if not self.resolved(worktree + name):
            return []
        form = f"--format={self._zero} %H %gn <%ge> %gd%x09%gs"
        lines = self._run(worktree, "log", "-g", "--date=raw", form, *options, name, "--")
        plain = re.sub(rb"(?m)^([^>\n]*> )[^\t\n]*@\{([^}\t\n]*)\}", rb"\1\2", lines)
        return parse_log(plain.split(b"\n"))[::-1]
