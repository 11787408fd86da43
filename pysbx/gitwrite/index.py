"""Have git list an index, and write it anew without what the command may have forged in it.

An index also holds caches. A forged cache of trees would make the host's next commit contain other
files than the entries that were checked, so no cache of the command's is kept.
"""

import os
import re
from _thread import allocate_lock
from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple

from pysbx._errors import SandboxError
from pysbx.gitwrite.confined import SCRATCH, Gits
from pysbx.gitwrite.errors import GitError, RefusedError
from pysbx.gitwrite.line import try_thread

GITLINK, LINK = "160000", "120000"

_EMPTY_TREES = {
    "sha1": "4b825dc642cb6eb9a060e54bf8d69288fbee4904",
    "sha256": "6ef19b41225c5369f1c104d45d8d85efa9b057b53b14b4b9b939dd74decc5321",
}
_ENTRY = rb"(?s)([HhSsMm]) (100644|100755|120000|160000) ([0-9a-f]+) ([0-3])\t(.+)"
# Under git's own name for it, `git diff-tree` would read it while a thread is writing it.
_NAME = "git/entries"
_FILE = {"GIT_INDEX_FILE": f"{SCRATCH}/{_NAME}"}
_MOST_REMEMBERED = 4
_BLOCK = 4096


class Entry(NamedTuple):
    path: str
    mode: str
    name: str  # of its object
    stage: int = 0
    is_skipped: bool = False  # git leaves its working file alone


class IndexFile(NamedTuple):
    content: bytes | None
    halves: dict[str, bytes]  # the shared files of a split index, by name
    mtime: int | None = None


def entries_of(lines: Iterable[bytes]) -> list[Entry]:
    entries = []
    for line in filter(None, lines):
        if not (found := re.fullmatch(_ENTRY, line)):
            raise RefusedError("the index is malformed")
        tag, mode, name, stage, path = map(os.fsdecode, found.groups())
        entries.append(Entry(path, mode, name, int(stage), tag in "Ss"))
    return entries


def entries_below(listing: bytes, paths: Iterable[str]) -> list[Entry]:
    """Return the entries at or below some paths."""
    lines = set()
    for path in map(os.fsencode, paths):
        for needle in (b"\t%s\0" % path, b"\t%s/" % path):
            at = -1
            while (at := listing.find(needle, at + 1)) >= 0:
                line = listing[listing.rfind(b"\0", 0, at) + 1 : listing.find(b"\0", at)]
                lines.update([line] * (line + b"\0")[line.find(b"\t") :].startswith(needle))
    return entries_of(sorted(lines))


def entries_with(listing: bytes, start: bytes) -> list[Entry]:
    """Return the entries whose lines start with a pattern."""
    return entries_of(re.findall(rb"\0(%s[^\0]*)" % start, b"\0" + listing))


def difference(old: bytes, new: bytes) -> tuple[list[Entry], list[Entry]]:
    """Return the entries that only the old listing has, and those that only the new one has."""
    if old == new:
        return [], []
    # Most of a listing is as it was, and comparing bytes is far quicker than comparing lines.
    start, shortest = 0, min(len(old), len(new))
    while start + _BLOCK < shortest and old[start : start + _BLOCK] == new[start : start + _BLOCK]:
        start += _BLOCK
    start, rest = old.rfind(b"\0", 0, start) + 1, 1
    while (
        start + rest + _BLOCK < shortest
        and old[-rest - _BLOCK : -rest] == new[-rest - _BLOCK : -rest]
    ):
        rest += _BLOCK
    before, after = (
        set(each[start : each.find(b"\0", len(each) - rest)].split(b"\0")) if each else set()
        for each in (old, new)
    )
    return entries_of(sorted(before - after)), entries_of(sorted(after - before))


class Indexes:
    def __init__(self, gits: Gits) -> None:
        self._gits = gits
        self._listings: dict[bytes, bytes] = {}
        self._loaded: IndexFile | None = None
        self._working = allocate_lock()  # a thread has git's index file
        self._ready: tuple[IndexFile, IndexFile | None] | None = None

    def listing(self, file: IndexFile) -> bytes:
        """Return a line for each entry, each ended by a NUL."""
        if file.content is None:
            return b""
        if (known := self._listings.get(file.content)) is None:
            self._load(file)
            known = self._remember(
                file.content, self._run(self._gits.unchecked, "ls-files", "-svz")
            )
        return known

    def with_marks(self, file: IndexFile, paths: Iterable[str], is_skipped: bool) -> IndexFile:
        """Return an index in which git leaves some working files alone, or no longer does."""
        self._load(file)
        option = "--skip-worktree" if is_skipped else "--no-skip-worktree"
        given = os.fsencode("".join([f"{path}\0" for path in paths]))
        self._change(self._gits.unchecked, "update-index", "-z", option, "--stdin", given=given)
        return IndexFile(self._gits.get(_NAME), {}, file.mtime)

    def begin_to_drop_caches(self, file: IndexFile) -> None:
        """Start on `if_plain_without_caches`, the longest step, while the caller checks commits."""

        def work() -> None:
            try:
                with suppress(RefusedError, OSError, SandboxError):  # the caller will meet it too
                    self._ready = file, self._rewritten(file)
            finally:
                self._working.release()

        self._gits.checker.start()
        self._working.acquire()
        if not try_thread(work):
            self._working.release()

    def wait(self) -> None:
        with self._working:
            pass

    def if_plain_without_caches(self, file: IndexFile) -> IndexFile | None:
        """Do what `without_caches` does with one listing less, unless an entry is unmerged."""
        self.wait()
        ready, self._ready = self._ready, None
        return ready[1] if ready and ready[0] == file else self._rewritten(file)

    def _rewritten(self, file: IndexFile) -> IndexFile | None:
        self._put(file)
        try:
            self._drop_caches()
        except GitError:
            return None
        listing = self._run(self._gits.checked, "ls-files", "-svz")
        self._remember(content := self._gits.get(_NAME), listing)
        return IndexFile(content, {}, file.mtime)

    def without_caches(self, file: IndexFile) -> bytes:
        """Return an index with the same entries and times. Its objects must have been checked."""
        listing, checked = self.listing(file), self._gits.checked
        self._load(file)
        unmerged = entries_with(listing, rb"[Mm] ")
        if unmerged:  # read-tree takes none, and they have no times to keep
            self._set(Entry(each.path, "0", self._gits.formats.zero) for each in unmerged)
        self._drop_caches()
        if unmerged:
            self._set(unmerged)
        if self._run(checked, "ls-files", "-svz") != listing:
            raise RefusedError("the index is malformed")
        self._remember(content := self._gits.get(_NAME), listing)
        return content

    def _drop_caches(self) -> None:
        """A two-way merge of nothing keeps each entry, and computes the cache of trees afresh."""
        empty = _EMPTY_TREES[self._gits.formats.hash_name]
        self._change(self._gits.checked, "read-tree", "-i", "-m", empty, empty)

    def _set(self, entries: Iterable[Entry]) -> None:
        lines = [f"{each.mode} {each.name} {each.stage}\t{each.path}\0" for each in entries]
        given = os.fsencode("".join(lines))
        self._change(self._gits.checked, "update-index", "-z", "--index-info", given=given)

    def _load(self, file: IndexFile) -> None:
        self.wait()
        self._put(file)

    def _put(self, file: IndexFile) -> None:
        if file != self._loaded:
            self._gits.put(f"{_NAME}.lock", None)
            self._gits.put(_NAME, file.content, file.mtime)
            for name, content in file.halves.items():
                self._gits.put(f"git/{name}", content)
            self._loaded = file

    def _change(self, variables: dict[str, str], *words: str, given: bytes = b"") -> None:
        self._loaded = None
        self._run(variables, *words, given=given)

    def _run(self, variables: dict[str, str], *words: str, given: bytes = b"") -> bytes:
        return self._gits.checker.run(variables | _FILE, *words, given=given)

    def _remember(self, content: bytes, listing: bytes) -> bytes:
        if len(self._listings) >= _MOST_REMEMBERED:
            del self._listings[next(iter(self._listings))]
        self._listings[content] = listing
        return listing
