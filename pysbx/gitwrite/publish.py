"""Make a checked change to the real repository: all of it, or none if the host was first.

Everything that the change rests on must still be as it was handed in, or be what the change makes
it. So a transaction that was killed half way can be made again.
"""

import os
import time
from collections.abc import Callable, Iterable
from contextlib import ExitStack

from pysbx._text import printable
from pysbx.gitwrite import progress, unreviewed
from pysbx.gitwrite.change import Change, Move
from pysbx.gitwrite.checks import Check
from pysbx.gitwrite.confined import as_lines
from pysbx.gitwrite.errors import ConflictError, GitError
from pysbx.gitwrite.large_files import add_large_files
from pysbx.gitwrite.listing import Stamp, stamp_of
from pysbx.gitwrite.parts import FORMER_REFS, is_shared, log_of, split
from pysbx.gitwrite.real import RealFolder
from pysbx.gitwrite.refs import LogEntry, Refs, is_object, target_of
from pysbx.gitwrite.settings import Formats
from pysbx.gitwrite.sides import TABLE_STUBS
from pysbx.gitwrite.untracked import folders_of
from pysbx.store.fields import remove_file, write_fields

JOURNAL = "publishing"  # in a mirror's folder: the files that a transaction under way has locked

_DAYS_KEPT = 30
_OURS = LogEntry("", "", "pysbx", "pysbx@localhost", "", "pysbx: from a sandbox")


def stale_refs(change: Change, real: Refs) -> list[str]:
    """Return the refs that the host has moved too."""
    shared = filter(is_shared, change.refs)
    return [name for name in shared if real.value(name) not in change.refs[name]]


def why_stale(change: Change, real: Refs, worktree: str) -> str | None:
    """Return what the host has changed of a worktree's HEAD, branch, index and notes, if any.

    They count as one. A commit of an index that the host has replaced would revert its work.
    """
    sides, head = change.sides, f"{worktree}HEAD"
    if worktree in sides.added or not sides.mirror.is_filled:
        is_taken = worktree and sides.real.read(f"{worktree}gitdir") not in (
            None,
            sides.pointer_to(worktree),
        )
        return worktree[:-1] if is_taken else None
    values = (sides.old.value(head), sides.new.value(head))
    for name in (head, *filter(None, map(target_of, values))):
        if real.value(name) not in (sides.old.value(name), sides.new.value(name)):
            return name
    for path, versions in change.notes.items():
        counts = split(path)[0] == worktree and split(path)[1] not in progress.SCRATCH
        if counts and sides.real.read(path) not in versions:
            return path
    old, now = sides.old_index(worktree), sides.real_index(worktree)
    if old.content != now.content:
        listings = [sides.indexes.listing(old)]
        listings += [change.indexes[worktree].new] if worktree in change.indexes else []
        if sides.indexes.listing(now) not in listings:
            return "the index"
    return None


def make_repository(real: RealFolder, formats: Formats) -> None:
    folders = ["objects/info", "objects/pack", "hooks", "info"]
    files = {"config": formats.config}
    if formats.has_tables:
        files |= {"reftable/tables.list": b"", "refs/heads": TABLE_STUBS["refs/heads"]}
    else:
        folders += ("refs/heads", "refs/tags")
    real.make(folders, files | {"HEAD": _first_head(formats)})


def _first_head(formats: Formats) -> bytes:
    return TABLE_STUBS["HEAD"] if formats.has_tables else b"ref: refs/heads/main\n"


class Publication:
    def __init__(self, change: Change, check: Check) -> None:
        self._change, self._check, self._sides = change, check, change.sides
        self._gits, self._real = change.sides.gits, change.sides.real
        self._time = f"{int(time.time())} +0000"
        self.index_stamps: dict[str, Stamp] = {}  # of the indexes that have been written

    def run(self, before_moving: Callable[[], None] | None = None) -> None:
        """`before_moving` is called once nothing is in the way, and nothing has moved yet."""
        change, real = self._change, self._real
        if real.read("HEAD") is None:
            if before_moving:
                before_moving()
            make_repository(real, self._sides.formats)
            before_moving = None
        self._check.quarantine.move_to(real)
        self._gits = self._sides.gits  # which see a repository that is new
        add_large_files(self._sides.mirror.copy, change.large_files, real)
        if change.is_refresh:
            self._refresh_indexes()
            return
        if change.refs or change.dropped_stashes or change.new_stashes:
            self._gits.writer.start()
        journal = f"{self._sides.mirror.folder}/{JOURNAL}"
        worktrees = sorted(filter(change.touches, change.worktrees))
        write_fields(journal, [f"{each}index" for each in worktrees] + self._paths())
        try:
            with ExitStack() as locks:
                self._run_locked(locks, worktrees, before_moving)
        finally:
            remove_file(journal)

    def _paths(self) -> list[str]:
        """Return the files that the change writes, or that git locks for it."""
        change = self._change
        refs = [*change.refs, *["refs/stash"] * bool(change.dropped_stashes or change.new_stashes)]
        if refs and self._sides.formats.has_tables:
            refs = [f"{each}reftable/tables.list" for each in {"", *change.worktrees}]
        elif refs:
            refs += [f"{each}HEAD" for each in change.worktrees]
            refs += ["packed-refs", *map(log_of, refs)]
        return [*refs, *change.notes, *change.settings]

    def _run_locked(
        self, locks: ExitStack, worktrees: list[str], before_moving: Callable[[], None] | None
    ) -> None:
        change, real = self._change, self._real
        indexes = {each: locks.enter_context(real.locked(f"{each}index")) for each in worktrees}
        for path in self._paths():
            real.require_free(path)
        settings = []
        for path, each in change.settings.items():
            lock = locks.enter_context(real.locked(path))
            lock.fill(each.applied_to(real.read(path) or b""))
            settings.append(lock)
        refs = self._sides.real_refs()
        for stale in (*stale_refs(change, refs), *[why_stale(change, refs, e) for e in worktrees]):
            if stale:
                raise ConflictError(f"{printable(stale)} has been changed outside the sandbox")
        for worktree in indexes.keys() & change.indexes.keys():
            index = change.indexes[worktree]
            indexes[worktree].fill(index.checked, _index_time(index.file.mtime))
        if before_moving:
            before_moving()

        unreviewed.note(url for each in change.settings.values() for _, url in each.new_remotes)
        if change.cut_added or change.cut_removed:
            unreviewed.note(change.cut_added)
            real.write("shallow", as_lines(sorted(self._check.quarantine.cut)) or None)
        for worktree in self._sides.added:
            self._make_worktree(worktree)
        try:
            self._move_refs(refs)
        except GitError as error:
            for worktree in self._sides.added:
                real.remove_folder(worktree[:-1])
            raise ConflictError(error.why) from None
        self._change_stashes(refs)
        self._add_to_logs()
        for path, (_, content) in change.notes.items():
            real.write(path, content)
        for lock in settings:
            lock.finish()
        for worktree in indexes.keys() & change.indexes.keys():
            self.index_stamps[worktree] = stamp_of(indexes[worktree].finish())
        for worktree in self._sides.removed:
            real.remove_folder(worktree[:-1])

    def _refresh_indexes(self) -> None:
        """Pass the times of working files on, unless that is in any git's way."""
        for worktree, index in self._change.indexes.items():
            path = f"{worktree}index"
            if not os.path.lexists(f"{self._real.path}/{path}.lock"):
                write_fields(journal := f"{self._sides.mirror.folder}/{JOURNAL}", [path])
                with ExitStack() as locks:
                    locks.callback(remove_file, journal)
                    lock = locks.enter_context(self._real.locked(path))
                    if self._real.read(path) == self._sides.before(path):
                        lock.fill(index.checked, _index_time(index.file.mtime))
                        self.index_stamps[worktree] = stamp_of(lock.finish())

    def _make_worktree(self, worktree: str) -> None:
        formats = self._sides.formats
        files = {"commondir": b"../..\n", "gitdir": self._sides.pointer_to(worktree)}
        if formats.has_tables:
            files |= {"reftable/tables.list": b"", **TABLE_STUBS}
        else:
            files["HEAD"] = os.fsencode(f"{self._sides.new.value(f'{worktree}HEAD')}\n")
        self._real.make((), {worktree + path: content for path, content in files.items()})

    def _move_refs(self, real: Refs) -> None:
        """Move the shared refs in one step of git's, and then those that git moves only singly."""
        change, sides = self._change, self._sides
        due = {name: move for name, move in change.refs.items() if real.value(name) != move.new}
        heads = [name for name in due if split(name)[1] == "HEAD"]
        # The host's commit does not hold the index's lock while it moves a detached HEAD.
        detached = [name for name in heads if all(map(is_object, due[name]))]
        singly = [e for e in due if (e in heads and e not in detached) or target_of(due[e].new)]
        moves = {name: move for name, move in due.items() if name not in singly}
        acting = next(filter(change.touches, change.worktrees), sides.own)
        lines: dict[str, list[str]] = {acting: self._keep_former(due, real)}
        first: list[str] = []  # git cannot replace the ref `a` by `a/b` in one step
        folders = set(folders_of(name for name in moves if moves[name].new))
        for name, (old, new) in moves.items():
            worktree, short = (acting, name) if is_shared(name) else split(name)
            is_compared = name in detached or (is_shared(name) and not target_of(old))
            expected = f" {old or sides.formats.zero}" if is_compared else ""
            line = f"update {short} {new}{expected}" if new else f"delete {short}{expected}"
            is_replaced = any(moves[up].new for up in folders_of([name]) if up in moves)
            is_in_the_way = not new and (name in folders or is_replaced)
            (first if is_in_the_way else lines.setdefault(worktree, [])).append(line)
        if first:
            kept = [line for line in lines[acting] if f" {FORMER_REFS}/" in line]
            lines[acting] = [line for line in lines[acting] if line not in kept]
            self._update(acting, first + kept)
        for worktree, each in lines.items():
            self._update(worktree, each)
        for name in singly:
            (worktree, short), new = split(name), due[name].new
            if target := target_of(new):
                self._write(worktree, "symbolic-ref", short, target)
            else:
                self._update(worktree, [f"update {short} {new}"])

    def _keep_former(self, moves: dict[str, Move], real: Refs) -> list[str]:
        """Return the steps that keep what the change makes unreachable, and let older ones go."""
        change, commits = self._change, self._check.commits
        stashes = {each.new for each in real.stashes()} if change.dropped_stashes else set()
        lost = [("refs/stash", each.new) for each in change.dropped_stashes if each.new in stashes]
        heads = [f"{each}HEAD" for each in self._sides.removed]
        lost += [("refs/worktree", str(real.value(e))) for e in heads if is_object(real.value(e))]
        doubtful = {}
        for name, (old, new) in moves.items():
            if old and is_object(old) and is_shared(name):
                ancestor = new or ""
                while commits.get(ancestor):
                    ancestor = commits[ancestor][0]
                if not is_object(new) or name.startswith("refs/tags/"):
                    lost.append((name, old))
                elif ancestor != old:
                    doubtful[name] = old
        if doubtful:
            given = as_lines([*doubtful.values(), *[f"^{moves[name].new}" for name in doubtful]])
            behind = self._gits.checker.run(self._gits.checked, "rev-list", "--stdin", given=given)
            rewound = set(behind.decode().split())
            lost += [(name, old) for name, old in doubtful.items() if old in rewound]
        if not lost:
            return []
        today, oldest = (_day(time.time() - days * 86400) for days in (0, _DAYS_KEPT + 1))
        steps = {
            f"update {FORMER_REFS}/{today}/{old[:12]}/{_short(name)} {old}" for name, old in lost
        }
        words = ("for-each-ref", "--format=%(refname)", FORMER_REFS)
        names = os.fsdecode(self._gits.writer.run(self._gits.real(), *words)).split()
        return [*steps, *[f"delete {name}" for name in names if name.split("/")[3] < oldest]]

    def _change_stashes(self, real: Refs) -> None:
        change = self._change
        if not (change.dropped_stashes or change.new_stashes):
            return
        stashes = [each[1:] for each in real.stashes()]
        for entry in change.dropped_stashes:
            if entry[1:] in stashes:
                place = f"refs/stash@{{{stashes[::-1].index(entry[1:])}}}"
                stashes.remove(entry[1:])
                if stashes:
                    words = ("reflog", "delete", "--updateref", "--rewrite", place)
                    self._gits.writer.run(self._gits.real(), *words, is_quoted=True)
                else:
                    self._update("", [f"delete refs/stash {entry.new}"])
        for entry in change.new_stashes:
            if entry[1:] not in stashes:
                self._write(
                    "", "update-ref", "--create-reflog", "refs/stash", entry.new, entry=entry
                )

    def _add_to_logs(self) -> None:
        """Put the command's lines in the place of those that git has written for our steps."""
        if self._sides.formats.has_tables:
            return
        change = self._change
        ours = _OURS._replace(time=self._time).line.lstrip()
        heads = [f"{each}HEAD" for each in change.worktrees]
        for name in dict.fromkeys([*change.logs, *change.refs, *heads * bool(change.refs)]):
            lines = [each.line for each in change.logs.get(name, ())]
            if lines or os.path.isfile(f"{self._real.path}/{log_of(name)}"):
                self._real.append(log_of(name), lines, in_place_of=ours)

    def _update(self, worktree: str, lines: Iterable[str]) -> None:
        if given := as_lines(f"option no-deref\n{line}" for line in lines):
            self._write(worktree, "update-ref", "--stdin", given=given)

    def _write(
        self,
        worktree: str,
        verb: str,
        *words: str,
        given: bytes = b"",
        entry: LogEntry | None = None,
    ) -> None:
        if not entry:
            last = (
                self._change.logs.get(f"{worktree}HEAD") if self._gits.formats.has_tables else None
            )
            entry = last[-1] if last else _OURS._replace(time=self._time)
        variables = self._gits.real(worktree) | {
            "GIT_COMMITTER_NAME": entry.name,
            "GIT_COMMITTER_EMAIL": entry.address,
            "GIT_COMMITTER_DATE": f"@{entry.time}",
        }
        message = ("-m", entry.message) if entry.message else ()
        self._gits.writer.run(variables, verb, *message, *words, given=given, is_quoted=True)


def _index_time(mtime: int | None) -> int:
    """git trusts the time of a working file only if that is before the index's own."""
    return max(min(mtime or 0, time.time_ns()), 10**9)


def _short(name: str) -> str:
    """Return a ref's name as one part of another's."""
    return os.fsdecode(os.fsencode(name.removeprefix("refs/").replace("/", "-"))[:200]) + "-was"


def _day(seconds: float) -> str:
    return time.strftime("%Y-%m-%d", time.gmtime(seconds))
