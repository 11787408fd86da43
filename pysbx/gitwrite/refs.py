"""Read refs, and move the real ones. A value is an object's name in hex, or `ref: NAME`."""

import os
import re
from collections.abc import Callable, Iterable
from contextlib import suppress

from pysbx.gitwrite import forms
from pysbx.gitwrite.object_import import ObjectImport
from pysbx.gitwrite.objects import RefusedError
from pysbx.gitwrite.real import RealFolder
from pysbx.store.tree import parent

KEPT = "refs/pysbx/kept"  # where a commit goes whose ref the other side has moved
PER_WORKTREE = ("refs/bisect/", "refs/rewritten/", "refs/worktree/")
# Not refs/replace, which makes git show other content under an object's name.
_SHARED = tuple(
    f"refs/{each}/" for each in ("heads", "tags", "remotes", "notes", "original", "pull")
)


def is_allowed(name: str) -> bool:
    is_listed = name == "refs/stash" or name.startswith(_SHARED + PER_WORKTREE)
    return name == "HEAD" or (is_listed and forms.is_ref_name(name))


def parse_packed(content: bytes | None) -> dict[str, bytes]:
    found = re.findall(rb"(?m)^([0-9a-f]{40,64}) (refs/.+)$", content or b"")
    return {os.fsdecode(name): value for value, name in found}


def target_of(value: bytes | None) -> str | None:
    """Return the name in a symbolic ref, or None for any other value."""
    return os.fsdecode(value[5:]) if value and value.startswith(b"ref: ") else None


class Refs:
    """The refs of one side. `own` leads from the common folder to the worktree's own files."""

    def __init__(self, read: Callable[[str], bytes | None], own: str) -> None:
        self._read, self._own = read, own
        self._source: bytes | None = None
        self._packed: dict[str, bytes] = {}

    def path_of(self, name: str) -> str:
        return self._own + name if name == "HEAD" or name.startswith(PER_WORKTREE) else name

    def log_of(self, name: str) -> str:
        return f"{self.path_of(name).removesuffix(name)}logs/{name}"

    def packed(self) -> dict[str, bytes]:
        if (source := self._read("packed-refs")) != self._source:
            self._source, self._packed = source, parse_packed(source)
        return self._packed

    def value(self, name: str) -> bytes | None:
        loose = self._read(self.path_of(name))
        return self.packed().get(name) if loose is None else loose.rstrip()

    def object_of(self, value: bytes | None) -> bytes | None:
        """Return the object that a value leads to, through one symbolic ref at most."""
        if (target := target_of(value)) and forms.is_ref_name(target):
            value = self.value(target)
        is_object = value and re.fullmatch(rb"[0-9a-f]{40}|[0-9a-f]{64}", value)
        return forms.from_hex(value) if value and is_object else None


class RealRefs(Refs):
    def __init__(self, real: RealFolder, own: str, importer: ObjectImport) -> None:
        super().__init__(real.read, own)
        self._real, self._importer = real, importer

    def check(self, name: str, value: bytes) -> None:
        """Refuse a value that a ref must not have, and take the objects that it leads to."""
        if target := target_of(value):
            family = "refs/heads/" if name == "HEAD" else f"{parent(name)}/"
            may_be_symbolic = name == "HEAD" or re.fullmatch("refs/remotes/.+/HEAD", name)
            is_there = name == "HEAD" or (target != name and self.object_of(value))
            is_branch = target.startswith(family) and forms.is_ref_name(target)
            if not (may_be_symbolic and is_branch and is_there):
                raise RefusedError("it is a symbolic ref to no branch")
        elif re.fullmatch(forms.hex_pattern(self._importer.hash_size), value):
            kind = None if name.startswith("refs/tags/") else "commit"
            self._importer.take(forms.from_hex(value), kind)
        else:
            raise RefusedError("it names no object")

    def is_fit(self, name: str, value: bytes) -> bool:
        with suppress(RefusedError):
            self.check(name, value)
            return is_allowed(name)
        return False

    def move(self, name: str, old: bytes | None, new: bytes | None) -> bool:
        """Give a ref a checked value, unless it has moved meanwhile. Say whether it has it now."""
        if new is not None and self._is_in_the_way(name):
            return False
        with self._real.locked(self.path_of(name)) as lock:
            now = self.value(name)
            if now == new or not (now == old or self.leads_on(now, new)):
                return now == new
            if new is None:
                self._unpack(name)
                if self._real.read(self.log_of(name)) is not None:
                    with self._real.locked(self.log_of(name)) as log:
                        log.commit(None)
            lock.commit(None if new is None else new + b"\n")
        return True

    def leads_on(self, old: bytes | None, new: bytes | None) -> bool:
        """Say whether both values are commits, and the second has the first in its history."""
        if not (old and new) or target_of(old) or target_of(new):
            return False
        one, other = self.object_of(old), self.object_of(new)
        return bool(one and other and self._importer.is_ancestor(one, other))

    def keep(self, value: bytes) -> str:
        """Give an object a ref of its own, and return that."""
        self.move(name := f"{KEPT}/{value[:12].decode()}", None, value)
        return name

    def new_log_lines(self, name: str, log: bytes) -> list[bytes]:
        """Return the sound lines of a reflog that the real one lacks."""
        known = set((self._real.read(self.log_of(name)) or b"").split(b"\n"))
        return self.sound_lines(line for line in log.split(b"\n")[:-1] if line not in known)

    def sound_lines(self, lines: Iterable[bytes]) -> list[bytes]:
        name = forms.hex_pattern(self._importer.hash_size)
        form, sound = rb"(%s) (%s) %s(?:\t[^\0]*)?" % (name, name, forms.PERSON), []
        for found in filter(None, (re.fullmatch(form, line) for line in lines)):
            with suppress(RefusedError):
                for each in filter(any, map(forms.from_hex, found.groups())):
                    self._importer.take(each)
                sound.append(found[0] + b"\n")
        return sound

    def _is_in_the_way(self, name: str) -> bool:
        """Say whether a new ref would be the folder of another, or lie below one."""
        if self.value(name) is not None:
            return False
        above = name
        while (above := parent(above)).count("/"):
            if self.value(above) is not None:
                return True
        if not self._real.clear(self.path_of(name)):
            return True
        return any(each.startswith(f"{name}/") for each in self.packed())

    def _unpack(self, name: str) -> None:
        with self._real.locked("packed-refs") as lock:
            if name in self.packed():
                line = rb"(?m)^[0-9a-f]+ %s\n(?:\^.*\n)?" % re.escape(os.fsencode(name))
                lock.commit(re.sub(line, b"", self._real.read("packed-refs") or b""))
