"""Bring objects into the real repository, one by one, each after all that it refers to.

No file of the command's is copied. An object that the real repository has is never read from the
command's side, and a new one must have the hash that it is named by.
"""

import os
from collections.abc import Callable, Iterable
from contextlib import suppress

from pysbx._text import printable
from pysbx.gitwrite import forms
from pysbx.gitwrite.forms import GITLINK, LINK, TREE, Commit
from pysbx.gitwrite.objects import Object, Objects, RefusedError, checksum
from pysbx.gitwrite.real import RealObjects

_MAX_DEPTH = 200  # of folders
_MAX_TAGS = 16  # of tags
_MAX_TEXT = 2**24  # bytes, of a commit or a tag
_MAX_OPEN_TREES = 2**26  # bytes, of a tree with those above it and with their older versions
_MAX_CACHED = 10_000  # commits
_MAX_TREES = 10**6  # that are looked into; a few small trees can stand for billions of paths
_MAX_ANCESTORS = 2000  # that are searched for a commit

# Is given the path, the mode and the object of an entry that a change has made, and may refuse it.
Judge = Callable[[bytes, int, bytes], None]


class Hazards:
    """The paths of a checkout at which git, on checking something out, would take code.

    `guarded` are hooks, programs and settings. `staged` gives a path's mode and object in the real
    index, which are the user's own.
    """

    def __init__(
        self, guarded: Iterable[str], staged: Callable[[bytes], tuple[int, bytes] | None]
    ) -> None:
        self._guarded = tuple([f"{path}/".casefold() for path in guarded])
        self._staged = staged

    def check(self, path: bytes, mode: int, name: bytes) -> None:
        if mode == GITLINK:
            if (self._staged(path) or (0,))[0] != GITLINK:
                raise RefusedError(f"it makes {_shown(path)} a submodule, in which git would run")
        elif self._guarded:
            folded = f"{os.fsdecode(path)}/".casefold()
            is_on_the_way = mode == LINK and any(each.startswith(folded) for each in self._guarded)
            is_guarded = is_on_the_way or folded.startswith(self._guarded)
            if is_guarded and self._staged(path) != (mode, name):
                raise RefusedError(f"it changes {_shown(path)}, which git takes code from")


def _shown(path: bytes) -> str:
    return printable(os.fsdecode(path[:200]))


class ObjectImport:
    """`cut` are the commits whose parents the command's repository says that it lacks."""

    def __init__(
        self, theirs: Objects, real: RealObjects, hash_size: int, hazards: Hazards, cut: set[bytes]
    ) -> None:
        self.hash_size = hash_size
        self.hazards = hazards
        self.on_cut: Callable[[bytes], None] = lambda _: None  # called before such a one is stored
        self._theirs, self._real, self._cut = theirs, real, cut
        self._kinds: dict[bytes, str] = {}  # of objects that the real repository has
        self._commits: dict[bytes, Commit] = {}
        self._refused: dict[bytes, str] = {}  # an exception would keep its frames alive
        self._trees_left = _MAX_TREES

    def take(self, name: bytes, kind: str | None = None, depth: int = 0) -> str:
        """See to it that the real repository has an object with all below it. Return its kind."""
        found = self._kind_in_real(name)
        if not found:
            found, content = new = self._new(name)
            if kind not in (None, found) or depth > _MAX_TAGS:
                raise RefusedError("an object is not of the kind that it should be")
            if found == "commit":
                self._take_history(name)
            elif found == "tree":
                self.take_tree(name, b"", [], None)
            else:
                if found == "tag":
                    self.take(*forms.target_of_tag(content, self.hash_size), depth + 1)
                self._store(name, new)
        if kind not in (None, found):
            raise RefusedError("an object is not of the kind that it should be")
        return found

    def take_loose(self) -> int:
        """Take the loose objects that nothing names. Return how many had to be left."""
        left = 0
        for name in self._theirs.loose_names():
            try:
                self.take(name)
            except RefusedError:
                left += 1
        return left

    def take_entry(self, path: bytes, mode: int, name: bytes, judge: Judge | None) -> None:
        """Take what an entry of a tree or of the index names, unless that is a tree."""
        if not any(name):
            raise RefusedError("an entry names no object")
        if judge:
            judge(path, mode, name)
        if mode != GITLINK:
            if forms.is_checked_by_git(last := path.rpartition(b"/")[2]):
                forms.check_content(last, self._read(name, "blob")[0].content)
            self.take(name, "blob")

    def take_tree(
        self, name: bytes, prefix: bytes, before: list[bytes], judge: Judge | None, held: int = 0
    ) -> None:
        """Take a tree, and judge each entry that none of the real trees `before` has."""
        before = list(
            filter(self._kind_in_real, before)
        )  # an index may name ones that were refused
        if name in before or (not judge and self._kind_in_real(name) == "tree"):
            return
        self._trees_left -= 1
        if self._trees_left < 0 or prefix.count(b"/") > _MAX_DEPTH:
            raise RefusedError("its folders are too many, or too deep")
        tree, is_new = self._read(name, "tree")
        contents = [tree.content]
        for each in before:
            if held + sum(map(len, contents)) <= _MAX_OPEN_TREES:
                contents.append(self._read(each, "tree")[0].content)
        if (held := held + sum(map(len, contents))) > _MAX_OPEN_TREES:
            raise RefusedError("its folders have too many entries")
        entries = forms.entries_of(tree.content, self.hash_size)
        if is_new:
            forms.check_order(entries)
        old = {entry for each in contents[1:] for entry in forms.entries_of(each, self.hash_size)}
        for digits, part, child in [entry for entry in entries if entry not in old]:
            forms.check_name(part, mode := int(digits, 8) if digits[0] != ord("0") else 0)
            if mode == TREE:
                below = [each[2] for each in old if each[1] == part and each[0] == digits]
                self.take_tree(child, prefix + part + b"/", below, judge, held)
            else:
                self.take_entry(prefix + part, mode, child, judge)
        if is_new:
            self._store(name, tree)

    def check_switch(self, old: bytes | None, new: bytes) -> None:
        """Refuse to check out a commit, even an old one, that has a hazard which `old` lacks."""
        before = [self.commit(old).tree] if old else []
        self.take_tree(self.commit(new).tree, b"", before, self.hazards.check)

    def commit(self, name: bytes) -> Commit:
        if name not in self._commits:
            if len(self._commits) >= _MAX_CACHED:
                self._commits.clear()
            found, is_new = self._read(name, "commit")
            self._commits[name] = forms.commit_of(found.content, self.hash_size, is_new)
        return self._commits[name]

    def is_ancestor(self, old: bytes, new: bytes) -> bool:
        """Say whether `old` is among the nearest ancestors of `new`."""
        pending, seen = [new], {new}
        for name in pending:
            if name == old or len(pending) > _MAX_ANCESTORS:
                break
            with suppress(RefusedError):
                pending += (more := [p for p in self.commit(name).parents if p not in seen])
                seen.update(more)
        return old in seen

    def _take_history(self, tip: bytes) -> None:
        pending = [tip]
        try:
            while pending:
                if why := self._refused.get(name := pending[-1]):
                    raise RefusedError(why)
                if self._kind_in_real(name):
                    pending.pop()
                    continue
                tree, parents = self.commit(name)
                missing = [each for each in parents if not self._kind_in_real(each)]
                if missing and name not in self._cut:
                    pending.append(missing[0])
                    continue
                before = [self.commit(each).tree for each in parents if each not in missing]
                self.take_tree(tree, b"", before, self.hazards.check)
                if missing:
                    self.on_cut(name)
                self._store(name, self._new(name))
        except RefusedError as refusal:
            self._refused.update(dict.fromkeys(pending, refusal.why))
            raise

    def _kind_in_real(self, name: bytes) -> str | None:
        if name not in self._kinds and (kind := self._real.kind_of(name)):
            self._kinds[name] = kind
        return self._kinds.get(name)

    def _read(self, name: bytes, kind: str) -> tuple[Object, bool]:
        """Return an object of a kind, and whether the real repository lacks it."""
        known = self._real.read(name)
        if (found := known or self._new(name)).kind != kind:
            raise RefusedError("an object is not of the kind that it should be")
        return found, not known

    def _new(self, name: bytes) -> Object:
        found = self._theirs.read(name)
        if found is None and name == checksum(self.hash_size, b"tree 0\0"):
            return Object("tree", b"")  # git knows this one without storing it
        if found is None:
            raise RefusedError(f"the object {name.hex()[:12]} is missing")
        if found.kind in ("commit", "tag") and len(found.content) > _MAX_TEXT:
            raise RefusedError("a commit or a tag has more than 16 MiB")
        is_known_kind = found.kind in ("commit", "tree", "blob", "tag")
        if not is_known_kind or checksum(self.hash_size, found.header, found.content) != name:
            raise RefusedError(f"the object {name.hex()[:12]} does not have that hash")
        return found

    def _store(self, name: bytes, new: Object) -> None:
        self._real.add(name, new)
        self._kinds[name] = new.kind
