"""The three states that a transaction compares: as handed in, as changed, and the real one now."""

import os
import re
from collections.abc import Callable, Iterable
from contextlib import suppress

from pysbx.git.index import shares_with
from pysbx.git.reading import real_path
from pysbx.gitwrite.confined import SCRATCH, Gits
from pysbx.gitwrite.copy_files import read_file
from pysbx.gitwrite.errors import GitError
from pysbx.gitwrite.index import Indexes, IndexFile
from pysbx.gitwrite.mirror import Edits, Mirror
from pysbx.gitwrite.objects import Quarantine
from pysbx.gitwrite.parts import kind_of, split
from pysbx.gitwrite.real import RealFolder
from pysbx.gitwrite.refs import (
    OBJECT,
    FileRefs,
    LogEntry,
    Read,
    Refs,
    TableRefs,
    names_that_differ,
    target_of,
)
from pysbx.gitwrite.rules import Rules
from pysbx.gitwrite.settings import Formats, formats_of
from pysbx.paths.resolve import parent_of
from pysbx.store.tree import Tree

# What git puts in a git folder whose refs are in tables, to keep older gits out.
TABLE_STUBS = {
    "HEAD": b"ref: refs/heads/.invalid\n",
    "refs/heads": b"this repository uses the reftable format\n",
}
_LIST = "reftable/tables.list"


class Place:
    """A mirror, with the worktree that its sandbox works in and the rules that it is under."""

    def __init__(self, mirror: Mirror, own: str, checkout: str, rules: Rules) -> None:
        self.mirror, self.own, self.checkout, self.rules = mirror, own, checkout, rules
        self.real = RealFolder(mirror.common)
        self.is_draft = False
        self.removed_checkouts: list[str] = []
        self.unprotect: Callable[[list[str]], None] = lambda _: None  # paths that have gone
        self.untracked: dict[str, list[str]] = {}  # that a sparse checkout leaves out, by checkout
        self.withheld: dict[str, set[str]] = {}  # the tracked files that new worktrees lack
        self.work_folder = mirror.folder
        # The checkouts that the worktrees had at the start. Their rules outlast their removal.
        self.first_checkouts = {
            self.checkout_of(each, mirror.base.read) for each in mirror.linked_worktrees
        }
        self._tools: tuple[Gits, Indexes] | None = None

    def tools(self, formats: Formats | None = None) -> tuple[Gits, Indexes]:
        """Return the confined gits. A repository's formats are settled when it is made."""
        if self._tools and not self._tools[0].has_real and self.real.read("HEAD"):
            self.close()
        if not self._tools:
            config = self.real.read("config") or self.mirror.base.read("config")
            formats = formats or formats_of(config or b"")
            gits = Gits(self.mirror, self.rules, formats, self.work_folder)
            self._tools = gits, Indexes(gits)
        return self._tools

    def checkout_of(self, worktree: str, read: Read) -> str | None:
        if worktree == self.own:
            return self.checkout
        if not worktree:
            common = self.mirror.common
            return parent_of(common) if common.endswith("/.git") else None
        pointer = os.fsdecode((read(f"{worktree}gitdir") or b"")[:4096]).strip()
        if not pointer.endswith("/.git") or "\0" in pointer or "\n" in pointer:
            return None
        return real_path(os.path.join(self.mirror.common, worktree, pointer[:-5] or "/"))

    def close(self) -> None:
        tools, self._tools = self._tools, None
        if tools:
            tools[1].wait()
            tools[0].close()


class Sides:
    """A worktree is named by the way to its files: "" for the main one, or "worktrees/NAME/"."""

    def __init__(self, place: Place, edits: Edits) -> None:
        self.place, self._edits = place, edits
        self.mirror, self.own, self.rules = place.mirror, place.own, place.rules
        self.real = place.real
        self._first_config = None
        new_formats = formats_of(self.after("config") or b"")
        if not self.mirror.is_filled:  # the command has run `git init`
            self._first_config = new_formats._replace(is_partial=False).config
        self.formats = formats_of(self.before("config") or b"")
        self.has_other_formats = new_formats[:2] != self.formats[:2]
        self.open_worktrees: dict[str, str] = {}
        self.added: list[str] = []
        self.removed: list[str] = []
        self.private: list[str] = []  # added where the host has no such folder, as in /tmp
        self._ignored: list[str] = []
        self._sort_worktrees()
        self._quarantine: Quarantine | None = None
        self._refs: tuple[Refs, Refs] | None = None

    @property
    def gits(self) -> Gits:
        return self.place.tools(self.formats)[0]

    @property
    def indexes(self) -> Indexes:
        return self.place.tools(self.formats)[1]

    @property
    def quarantine(self) -> Quarantine:
        if not self._quarantine:
            self.indexes.wait()
            self._quarantine = Quarantine(self.gits, self._edits.listing.objects, self.real_cut)
        return self._quarantine

    @property
    def real_cut(self) -> list[str]:
        """The commits at which the real history ends, if it is shallow."""
        return re.findall(OBJECT, os.fsdecode(self.real.read("shallow") or b""))

    @property
    def old(self) -> Refs:
        return self._both()[0]

    @property
    def new(self) -> Refs:
        return self._both()[1]

    @property
    def may_change_stashes(self) -> bool:
        return "logs/refs/stash" in self._edits.contents or self._changes_tables

    def before(self, path: str) -> bytes | None:
        is_first = path == "config" and self._first_config
        return self._first_config if is_first else self.mirror.base.read(path)

    def after(self, path: str) -> bytes | None:
        contents = self._edits.contents
        return contents[path] if path in contents else self.mirror.base.read(path)

    def is_diverged(self, path: str) -> bool:
        return path in self.mirror.diverged

    def is_ignored(self, path: str) -> bool:
        """Say whether a path belongs to a worktree whose files do not come back one by one."""
        return path.startswith("worktrees/") and split(path)[0] in self._ignored

    def pointer_to(self, worktree: str) -> bytes:
        return os.fsencode(f"{self.open_worktrees[worktree]}/.git\n")

    def real_refs(self) -> Refs:
        """Return the refs that the real repository has now."""
        if not (self.formats.has_tables and self.real.read("HEAD")):
            return FileRefs(self.real.read)
        gits = self.gits
        worktrees = [each for each in self._old_worktrees if self.real.read(f"{each}{_LIST}")]
        return TableRefs(
            lambda worktree, *words: gits.checker.run(gits.real(worktree), *words),
            worktrees,
            self.formats.zero,
        )

    def changed_names(self) -> set[str]:
        """Return the refs that may have changed."""
        contents = self._edits.contents
        if self.formats.has_tables:
            if not self._changes_tables:
                return set()
            old, new = (each.values if isinstance(each, TableRefs) else {} for each in self._both())
            return {name for name, _ in old.items() ^ new.items()}
        names = {path for path in contents if kind_of(path) == "ref"}
        if "packed-refs" in contents:
            names |= names_that_differ(self.before("packed-refs"), contents["packed-refs"])
        return names

    def last_entries(self, names: Iterable[str]) -> dict[str, list[LogEntry]]:
        """Return the last line in the log of each HEAD that some refs move, for reftable."""
        new, moved = self.new, set(names)
        return {
            f"{worktree}HEAD": entries
            for worktree in self.open_worktrees
            if {f"{worktree}HEAD", target_of(new.value(f"{worktree}HEAD"))} & moved
            if isinstance(new, TableRefs) and (entries := new.log(worktree, "HEAD", "-1"))
        }

    def old_index(self, worktree: str) -> IndexFile:
        return index_in(self.mirror.base.path, worktree, self.before(f"{worktree}index"))

    def new_index(self, worktree: str) -> IndexFile:
        path = f"{worktree}index"
        file = index_in(self.mirror.copy, worktree, self.after(path))
        return file._replace(mtime=self._edits.times.get(path))

    def real_index(self, worktree: str) -> IndexFile:
        return index_in(self.real.path, worktree, self.real.read(f"{worktree}index"))

    @property
    def _changes_tables(self) -> bool:
        return self.formats.has_tables and any(
            kind_of(path) == "table" and not self.is_ignored(path) for path in self._edits.contents
        )

    def _sort_worktrees(self) -> None:
        place, edits = self.place, self._edits
        known = self.mirror.linked_worktrees
        self._old_worktrees = ["", *known]
        found = [split(path)[0] for path in edits.contents if path.startswith("worktrees/")]
        for worktree in dict.fromkeys(["", *known, *found]):
            is_new = worktree not in self._old_worktrees
            before = place.checkout_of(worktree, self.before)
            checkout = place.checkout_of(worktree, self.after)
            is_open = worktree == self.own or self._is_open(checkout)
            is_open &= is_new or before == checkout or self._is_open(before)
            if is_open and checkout and worktree != self.own and checkout != before:
                is_open = self._is_vacant(checkout)
            if is_new and not (is_open and self.after(f"{worktree}commondir")):
                self.private.append(worktree)
                self._ignored.append(worktree)
            elif worktree not in ("", self.own) and worktree[:-1] not in edits.listing.folders:
                # git takes a checkout that the sandbox is not shown for one that has gone.
                is_gone = not (before and os.path.lexists(f"{before}/.git"))
                self.removed += [worktree] * (
                    not place.is_draft and (is_gone or self._is_open(before))
                )
                self._ignored.append(worktree)
            elif is_open and checkout:
                self.open_worktrees[worktree] = checkout
                self.added += [worktree] * is_new

    def _is_open(self, checkout: str | None) -> bool:
        return bool(checkout and not self.place.is_draft and self.rules.can_write(checkout))

    def _is_vacant(self, checkout: str) -> bool:
        """Say whether a folder holds nothing that is protected, which its removal would delete."""
        was_a_worktree = checkout in self.place.first_checkouts and checkout != self.place.checkout
        return was_a_worktree or not self.rules.restricts_part_of(checkout)

    def _both(self) -> tuple[Refs, Refs]:
        if not self._refs:
            if not self.formats.has_tables:
                self._refs = FileRefs(self.before), FileRefs(self.after)
            else:
                old = self._tables("old", self.before, self._old_worktrees * self.mirror.is_filled)
                staying = [each for each in self._old_worktrees if each not in self._ignored]
                is_same = not self._changes_tables
                new = old if is_same else self._tables("new", self.after, staying + self.added)
                self._refs = old, new
        return self._refs

    def _tables(self, name: str, read: Read, worktrees: list[str]) -> TableRefs:
        """Give git a folder of our making with one side's tables, and have it read them."""
        gits = self.gits
        gits.put(name, None)
        gits.put(f"{name}/config", self.formats.config)
        for worktree in worktrees:
            files = {**TABLE_STUBS, **({"commondir": b"../..\n"} if worktree else {})}
            files["reftable/tables.list"] = listed = read(f"{worktree}reftable/tables.list") or b""
            for table in os.fsdecode(listed).split():
                path = f"reftable/{table}"
                if "/" in table or (content := read(worktree + path)) is None:
                    raise GitError("its refs cannot be read")
                files[path] = content
            if not listed:
                raise GitError("its refs cannot be read")
            for path, content in files.items():
                gits.put(f"{name}/{worktree}{path}", content)

        def run(worktree: str, *words: str) -> bytes:
            folder = f"{SCRATCH}/{name}/{worktree}".rstrip("/")
            # git only warns of a ref that it cannot read, and leaves it out.
            variables = {**gits.unchecked, "GIT_DIR": folder}
            return gits.checker.run(variables, *words, must_be_quiet=True)

        return TableRefs(run, worktrees, self.formats.zero)


def index_in(folder: str, worktree: str, content: bytes | None) -> IndexFile:
    """Return an index with the other half that it has in a git folder, if it is split."""
    halves = {}
    with suppress(FileNotFoundError, NotADirectoryError), Tree(folder) as tree:
        for name in tree.names(worktree[:-1]) if content else ():
            if content and name.startswith("sharedindex.") and shares_with(content, name):
                halves[name] = read_file(tree, worktree + name)[0]
    return IndexFile(content, halves)
