"""Turn the files that differ in a copy into a change of refs, indexes and notes.

What git would not have written is refused here. Nothing that cannot be read counts as deleted.
"""

import os
import re
from collections.abc import Iterator
from typing import NamedTuple

from pysbx._text import printable
from pysbx.gitwrite import progress
from pysbx.gitwrite.errors import RefusedError
from pysbx.gitwrite.index import Entry, IndexFile, difference, entries_below, entries_with
from pysbx.gitwrite.mirror import Edits
from pysbx.gitwrite.parts import ALTERNATES, PER_WORKTREE, ROOT_REFS, is_shared, kind_of, split
from pysbx.gitwrite.refs import OBJECT, LogEntry, is_object, is_ref_name, parse_log, target_of
from pysbx.gitwrite.settings import SettingsChange
from pysbx.gitwrite.sides import Sides
from pysbx.gitwrite.untracked import blocked
from pysbx.store.tree import parent

# refs/replace makes git show other content under an object's name.
_CLOSED = ("refs/replace/", "refs/pysbx/")


class Move(NamedTuple):
    old: str | None
    new: str | None


class IndexChange(NamedTuple):
    file: IndexFile
    old: bytes  # the listings
    new: bytes
    removed: list[Entry]
    added: list[Entry]
    checked: bytes  # the content that the real one is to get, once that is known

    @property
    def is_refresh(self) -> bool:
        """Whether only the times of its files have changed."""
        return self.old == self.new


class Change:
    """`worktrees` has the checkout of each worktree that the command may work in."""

    def __init__(self, sides: Sides, edits: Edits) -> None:
        self.sides, self._edits = sides, edits
        self.worktrees = sides.open_worktrees
        self.refs: dict[str, Move] = {}
        self.logs: dict[str, list[LogEntry]] = {}  # the new entries, by ref
        self.dropped_stashes: list[LogEntry] = []
        self.new_stashes: list[LogEntry] = []
        self._indexes: dict[str, IndexChange] = {}
        self._unread: list[tuple[str, IndexFile]] = []
        self.notes: dict[str, tuple[bytes | None, bytes | None]] = {}  # the old and the new file
        self.settings: dict[str, SettingsChange] = {}
        self.large_files: list[str] = []
        self.strays: list[str] = []
        self.left_in_copy: list[str] = []  # notes that come back in part, or not at all
        self.named: set[str] = set()  # the objects that notes and logs name
        self.cut_added: set[str] = set()  # the ends of a shallow history
        self.cut_removed: set[str] = set()
        self._require_whole()
        for path in edits.odd:
            if kind_of(path) == "stray":
                self.strays.append(path)
            elif not sides.is_ignored(path):
                raise RefusedError(f"{printable(path[:200])} is no ordinary file, or is too large")
        self._read_refs()
        self._read_logs()
        for path, new in edits.contents.items():
            if not sides.is_ignored(path):
                self._read_file(path, new)
        if self._unread:
            sides.quarantine.receive((), ())  # the cache of trees can name only what has arrived
            sides.indexes.begin_to_drop_caches(self._unread[-1][1])

    @property
    def indexes(self) -> dict[str, IndexChange]:
        """The indexes that have changed, by worktree. They are read when first asked for."""
        while self._unread:
            self._read_index(*self._unread.pop())
        return self._indexes

    @property
    def is_refresh(self) -> bool:
        """Whether it only notes the times of working files, as `git status` does."""
        lists = (self.refs, self.logs, self.dropped_stashes, self.new_stashes, self.notes)
        others = (self.settings, self.large_files, self.cut_added, self.cut_removed)
        worktrees = (self.sides.added, self.sides.removed)
        is_quiet = not any((*lists, *others, *worktrees))
        return is_quiet and all(each.is_refresh for each in self.indexes.values())

    def touches(self, worktree: str) -> bool:
        """Say whether it changes a worktree's HEAD, that one's branch, its index or its notes."""
        index, head = self.indexes.get(worktree), f"{worktree}HEAD"
        return (
            bool(index and not index.is_refresh)
            or any(name in self.refs for name in (head, target_of(self.sides.new.value(head))))
            or any(
                split(path)[0] == worktree and split(path)[1] not in progress.SCRATCH
                for path in self.notes
            )
        )

    def _require_whole(self) -> None:
        """Otherwise `rm -rf .git/*` would count as the removal of every branch."""
        gone = {path for path, new in self._edits.contents.items() if new is None}
        vital = {ALTERNATES, "HEAD", "config", "reftable/tables.list"}
        if gone & vital or "refs" not in self._edits.listing.folders:
            raise RefusedError("it removes parts that every repository has")
        if self.sides.has_other_formats:
            raise RefusedError("it changes the repository's format")

    def _read_refs(self) -> None:
        sides = self.sides
        for name in sorted(sides.changed_names()):
            move = Move(sides.old.value(name), sides.new.value(name))
            if move.old != move.new and not sides.is_ignored(name):
                self._require_open(name, is_shared(name))
                _check_ref(name, move.new, sides)
                self.refs[name] = move
        if self.refs.pop("refs/stash", None) or sides.may_change_stashes:
            before, after = sides.old.stashes(), sides.new.stashes()
            if (after[-1].new if after else None) != sides.new.value("refs/stash"):
                raise RefusedError("the list of stashes cannot be read")
            # A stash is known by all but the entry before it, which git rewrites.
            kept, remaining = 0, iter([each[1:] for each in before])
            while kept < len(after) and after[kept][1:] in remaining:
                kept += 1
            stays = [each[1:] for each in after[:kept]]
            self.dropped_stashes = [each for each in before if each[1:] not in stays]
            self.new_stashes = after[kept:]
            self.named.update(each.new for each in self.new_stashes)

    def _read_logs(self) -> None:
        """A log only grows. One that moves, with a renamed branch, names no new object."""
        sides = self.sides
        if sides.formats.has_tables:
            self.logs = sides.last_entries(self.refs)
            return
        logs = {path: new for path, new in self._edits.contents.items() if kind_of(path) == "log"}
        olds = {path: sides.before(path) or b"" for path in logs}
        # What was handed in will not do here: it may still hold lines that were passed over.
        gone = [sides.real.read(path) or b"" for path in logs if not logs[path]]
        moved = {line for log in gone for line in log.split(b"\n")}
        for path, new in logs.items():
            worktree, name = split(path)
            ref = worktree + name.removeprefix("logs/")
            is_fit = ref == f"{worktree}HEAD" or (is_shared(ref) and is_ref_name(ref))
            is_fit &= ref != "refs/stash" and not ref.startswith(_CLOSED)
            if not (new and is_fit and sides.new.value(ref)) or sides.is_ignored(path):
                continue
            if new.startswith(olds[path]):
                lines = new[len(olds[path]) :].split(b"\n")[:-1]
            else:
                known = set(olds[path].split(b"\n"))
                lines = [line for line in new.split(b"\n")[:-1] if line not in known]
            if (entries := parse_log(lines)) and (is_shared(ref) or worktree in self.worktrees):
                self.logs[ref] = entries
                fresh = [each for each in entries if each.line[:-1] not in moved]
                self.named.update(name for each in fresh for name in each[:2] if name.strip("0"))

    def _read_file(self, path: str, new: bytes | None) -> None:
        kind, (worktree, name) = kind_of(path), split(path)
        old = self.sides.before(path)
        if kind == "index":
            if new is None:
                raise RefusedError("it removes the index")
            self._unread.append((worktree, self.sides.new_index(worktree)))
        elif kind == "progress":
            self._require_open(path, path == "info/exclude")
            self._read_note(path, name, old, new)
        elif kind == "settings":
            self._require_open(path, path == "config")
            own = self.sides.before(f"{self.sides.own}config.worktree") or b""
            inherited = own if worktree in self.sides.added else b""
            change = SettingsChange(old or b"", new or b"", inherited)
            if change.harmless or change.refused:
                self.settings[path] = change
        elif kind == "shallow":
            before, after = (set(re.findall(OBJECT, os.fsdecode(e or b""))) for e in (old, new))
            self.cut_added, self.cut_removed = after - before, before - after
        elif kind == "worktree" and name != "commondir":
            self._require_open(path, False)
            content = self.sides.pointer_to(worktree) if name == "gitdir" else new
            self.notes[path] = old, content
        elif kind == "worktree" and new != b"../..\n":
            raise RefusedError("it ties a worktree to another repository")
        elif kind == "large" and new is not None:
            self.large_files.append(path)
        elif kind == "stray":
            self.strays += [path] * (new is not None)

    def _read_note(self, path: str, name: str, old: bytes | None, new: bytes | None) -> None:
        content = new
        if new is not None and name.startswith("rebase-apply/"):
            # `git am` keeps patches there, and a patch can change a hook.
            if os.path.isdir(f"{self.sides.mirror.common}/{parent(path)}"):
                raise RefusedError("a `git am` that began outside the sandbox must go on there")
            self.left_in_copy.append(path)
            return
        if new is not None:
            content, named = progress.checked(name, new)
            self.named |= named
            self.left_in_copy += [path] * (content != new)
        if old is not None and name.endswith("todo"):
            old = progress.checked(name, old)[0] if self.sides.is_diverged(path) else old
        if not (name.startswith("rebase-apply/") and self.sides.real.read(path) is None):
            self.notes[path] = old, content

    def _read_index(self, worktree: str, file: IndexFile) -> None:
        sides = self.sides
        old = sides.indexes.listing(sides.old_index(worktree))
        plain = sides.indexes.if_plain_without_caches(file)
        new = sides.indexes.listing(file := plain or file)
        if b"\0S " in b"\0" + new:
            # These marks are pysbx's own, for the sake of files that the command cannot write.
            checkout = self.worktrees.get(worktree, "/dev/null")
            protected = sides.rules.protected_in(checkout)
            protected += sides.place.withheld.get(checkout, ())
            protected += blocked(sides.place, checkout, _skipped(new))
            marked = {each.path for each in entries_below(new, protected) if each.is_skipped}
            marked -= {each.path for each in entries_below(old, protected) if each.is_skipped}
            if marked:
                plain, file = None, sides.indexes.with_marks(file, marked, is_skipped=False)
                new = sides.indexes.listing(file)
        if old != new:
            self._require_open(f"{worktree}index", False)
        if worktree in self.worktrees:
            self._indexes[worktree] = IndexChange(
                file, old, new, *difference(old, new), (plain and plain.content) or b""
            )

    def _require_open(self, path: str, is_common: bool) -> None:
        if not is_common and split(path)[0] not in self.worktrees:
            raise RefusedError("it changes a worktree that the sandbox cannot write")


def _skipped(listing: bytes) -> Iterator[str]:
    for entry in entries_with(listing, b"S "):
        yield entry.path


def _check_ref(path: str, value: str | None, sides: Sides) -> None:
    worktree, name = split(path)
    shown = printable(path[:200])
    is_closed = f"{name}/".casefold().startswith(_CLOSED)
    is_listed = name.startswith(PER_WORKTREE) or not (worktree or is_closed)
    if not (name in ROOT_REFS or (is_listed and is_ref_name(name))):
        raise RefusedError(f"a ref such as {shown} cannot come back")
    if target := target_of(value):
        if name == "HEAD":
            is_fit = target.startswith("refs/heads/")
        else:
            is_fit = bool(re.fullmatch("refs/remotes/.+/HEAD", name) and sides.new.resolved(name))
            is_fit &= target.startswith(f"{parent(name)}/") and target != name
        if not (is_fit and is_ref_name(target)):
            raise RefusedError(f"{shown} is a symbolic ref to no branch")
    elif not is_object(value) and (value or name == "HEAD"):
        raise RefusedError(f"{shown} cannot be read")
