"""Check a change: its objects, and that none of it would make the host's git run code.

Two kinds of content are hazards, since a checkout would make them run: a new submodule, and a
version of a protected file that is not the user's own.
"""

import os
from collections.abc import Callable, Collection, Iterable

from pysbx._text import printable
from pysbx.gitwrite import unreviewed
from pysbx.gitwrite.change import Change
from pysbx.gitwrite.confined import Gits, as_lines
from pysbx.gitwrite.errors import GitError, RefusedError
from pysbx.gitwrite.index import GITLINK, LINK, Entry, entries_with
from pysbx.gitwrite.parts import FORMER_REFS, split
from pysbx.gitwrite.refs import is_object
from pysbx.gitwrite.working_files import WorkingFiles
from pysbx.plan.files.protections import PROTECTED_NAMES

# What was set aside, or saved for `undo`, is in the repository without being the user's own.
_TRUSTED = ("--exclude=refs/pysbx/*", "--all", f"--glob={FORMER_REFS}/*")
_RAW = ("diff-tree", "-r", "-z", "--raw", "--no-abbrev", "--ignore-submodules=none")
_MOST_FORKS = 64

Commits = dict[str, list[str]]  # each with its parents


def new_commits(gits: Gits, tips: Iterable[str], *more: str) -> Commits:
    """Return the commits that some tips have, and that the real repository's refs lack."""
    if not (given := as_lines(tips)):
        return {}
    words = ("rev-list", "--parents", "--ignore-missing", "--stdin", "--not", *_TRUSTED, *more)
    return _with_parents(gits.checker.run(gits.real_with_arrivals(), *words, given=given))


def _with_parents(listed: bytes) -> Commits:
    return {commit: parents for commit, *parents in map(str.split, listed.decode().splitlines())}


class Check:
    """`vouch` returns the tips that the user's own remotes have now."""

    def __init__(self, change: Change, vouch: Callable[[], Iterable[str]] = tuple) -> None:
        self._change, self._sides, self._vouch = change, change.sides, vouch
        self._gits = gits = change.sides.gits
        self._guarded = list(gits.rules.guarded)
        self._files = WorkingFiles(gits)
        self.quarantine = change.sides.quarantine
        self.commits: Commits = {}
        self._fetched: set[Entry] = set()

    def run(self) -> None:
        change = self._change
        tips, cut = self._receive(), self.quarantine.cut
        if reopened := self._reopened():
            # While they stay ends, what lies below them counts as new.
            self.quarantine.cut_at(cut | reopened.keys())
            tips.update(*reopened.values())
        self.commits = new_commits(self._gits, tips)
        self._check_commits(tips, reopened)
        if reopened:
            self.quarantine.cut_at(cut)
        for worktree in {"", *change.worktrees, *[split(name)[0] for name in change.refs]}:
            self._check_head(worktree)
        if self._gits.has_real and not self._sides.place.is_draft:
            self.quarantine.move_to(self._sides.real)  # meanwhile git is at work on the index
        for worktree, index in change.indexes.items():
            is_partial = self._gits.formats.is_partial
            files = [
                e for e in index.added if not (e.mode == GITLINK or (e.is_skipped and is_partial))
            ]
            if any(kind != "blob" for _, kind in self._require({e.name for e in files}).values()):
                raise RefusedError("an entry of the index names no file")
            gone = {each.path for each in index.removed if each.mode == GITLINK}
            # The next launch would no longer protect its .git.
            if gone and gone - {each.path for each in entries_with(index.new, b". 160000")}:
                raise RefusedError("it takes a submodule out of the index")
            staged = {each[:3] for each in index.removed}
            self._refuse(self._hazards(e for e in index.added if e[:3] not in staged))
            checked = index.checked or self._sides.indexes.without_caches(index.file)
            change.indexes[worktree] = index._replace(checked=checked)

    def _receive(self) -> set[str]:
        """Check the objects, and return the commits and tags that the change names."""
        change, quarantine = self._change, self.quarantine
        # A history may grow deeper. Only a new commit is ever marked as its end.
        change.cut_added -= quarantine.kinds(change.cut_added, is_real=True).keys()
        if change.cut_added or change.cut_removed:
            quarantine.cut_at(quarantine.cut - change.cut_removed | change.cut_added)
        values = {name: str(new) for name, (_, new) in change.refs.items() if is_object(new)}
        known = [move.old for move in change.refs.values()]
        known.append(self._sides.old.resolved(f"{self._sides.own}HEAD"))
        kinds = self._require({*values.values(), *change.named}, filter(None, known))
        quarantine.deepen(change.cut_removed)
        commits = [value for name, value in values.items() if _must_be_a_commit(name)]
        commits += [each.new for each in change.new_stashes]
        if any(kinds[name][1] != "commit" for name in commits):
            raise RefusedError("a branch or a HEAD names no commit")
        return {name for name, kind in kinds.values() if kind in ("commit", "tag")}

    def _reopened(self) -> Commits:
        """Return the ends that a command once gave a shallow history, and that this change lifts.

        They were checked without their parents, which could hold anything.
        """
        if not (ends := list(filter(unreviewed.has, self._change.cut_removed))):
            return {}
        words = ("rev-list", "--parents", "--no-walk", "--ignore-missing", "--stdin")
        return _with_parents(self._run(*words, given=as_lines(ends)))

    def _require(self, names: set[str], known: Iterable[str] = ()) -> dict[str, tuple[str, str]]:
        """Check some objects, and return the full name and the kind of each."""
        self.quarantine.receive(names, filter(is_object, known))
        kinds = self.quarantine.kinds(names)
        if missing := names - kinds.keys():
            raise RefusedError(f"the object {printable(min(missing)[:12])} is missing or damaged")
        return kinds

    def _check_commits(self, tips: set[str], reopened: Commits) -> None:
        entries = self._entries_made_by(self.commits)
        renamed = self._renamed_onto_guarded()
        self._note_watched(entries)
        if not (self._hazards(entries) or _matching(entries, renamed)):
            return
        # These take longer, and are seldom needed.
        commits = new_commits(self._gits, tips, "--reflog")
        entries = self._entries_made_by(commits)
        if hazards := self._hazards(entries) + _matching(entries, renamed):
            fetches = any(name.startswith("refs/remotes/") for name in self._change.refs)
            if fetches or reopened or any(e.endswith("FETCH_HEAD") for e in self._change.notes):
                theirs = [f"^{tip}" for tip in self.quarantine.kinds(self._vouch())]
                for end, parents in reopened.items():
                    if not self._run("rev-list", "-1", "--stdin", given=as_lines([end, *theirs])):
                        theirs += [f"^{each}" for each in parents]
                entries = self._entries_made_by(
                    new_commits(self._gits, [*tips, *theirs], "--reflog")
                )
                self._fetched = set(hazards).difference(entries)
                hazards = [each for each in hazards if each not in self._fetched]
        self._refuse(hazards)
        unreviewed.note(each.name for each in self._fetched if each.mode != GITLINK)

    def _check_head(self, worktree: str) -> None:
        """Refuse to check out a commit, even an old one, with a submodule that the index lacks."""
        head = f"{worktree}HEAD"
        old, new = self._sides.old.resolved(head), self._sides.new.resolved(head)
        if not new or old == new or self._sides.is_ignored(head):
            return
        if new in self.commits and self._forks() <= {old} and not self._fetched:
            return  # each commit between the two has been looked at
        old = old or self._sides.old.resolved(f"{self._sides.own}HEAD")
        if old:
            entries = _raw_entries(self._run(*_RAW, "--no-renames", old, new))
        else:
            lines = os.fsdecode(self._run("ls-tree", "-r", "-z", new)).split("\0")
            entries = [Entry(e.partition("\t")[2], GITLINK, "") for e in lines if e[:6] == GITLINK]
        self._refuse(self._hazards(each for each in entries if each.mode == GITLINK))

    def _hazards(self, entries: Iterable[Entry]) -> list[Entry]:
        listed = list(entries)
        links = [each for each in listed if each.mode == GITLINK]
        if links:
            index = self._sides.indexes.listing(self._sides.real_index(self._sides.own))
            staged = {each.path for each in entries_with(index, b". 160000")}
            links = [each for each in links if each.path not in staged]
        fetched = {each[:3] for each in self._fetched}
        files = [each for each in _matching(listed, self._guarded) if each[:3] not in fetched]
        files = [each for each in files if each.mode != GITLINK and not self._is_on_disk(each)]
        if files:
            words = ["rev-list", "--ignore-missing", "--full-history", *_TRUSTED, "--reflog"]
            paths = ["--", *{each.path for each in files}] if len(files) < 1000 else []
            commits = self._gits.checker.run(self._gits.real_with_arrivals(), *words, *paths)
            words = [*_RAW, "--no-renames", "--stdin", "--root", "-m", *paths]
            own = {each[:3] for each in _raw_entries(self._run(*words, given=commits))}
            files = [each for each in files if each[:3] not in own]
        return links + files

    def _is_on_disk(self, entry: Entry) -> bool:
        """Say whether an entry is the content of a working file that no command can write.

        Only the sandbox's own checkout counts. A command may have made any other, with its files.
        """
        rules, checkout = self._gits.rules, self._sides.place.checkout
        tops = tuple([f"{top}/" for top in rules.protected_in(checkout)])
        return (
            f"{entry.path}/".startswith(tops)
            and not rules.can_write(f"{checkout}/{entry.path}")
            and bool(self._files.matching(checkout, [entry]))
        )

    def _refuse(self, hazards: list[Entry]) -> None:
        for path, mode, *_ in hazards:
            shown = printable(path[:200])
            if mode == GITLINK:
                raise RefusedError(f"it makes {shown} a submodule, in which git would run")
            raise RefusedError(f"it changes {shown}, which is obeyed outside the sandbox")

    def _note_watched(self, entries: list[Entry]) -> None:
        unreviewed.note({each.name for each in _matching(entries, self._gits.rules.watched)})

    def _entries_made_by(self, commits: Commits) -> list[Entry]:
        """Return the entries that some commits have and none of their parents has."""
        words = (*_RAW, "--no-renames", "--stdin", "--root", "-c")
        return _raw_entries(self._run(*words, given=as_lines(commits))) if commits else []

    def _forks(self) -> set[str]:
        return {each for parents in self.commits.values() for each in parents} - self.commits.keys()

    def _renamed_onto_guarded(self) -> list[str]:
        """Return the paths that the host has renamed onto protected ones, since the commits forked.

        A merge follows renames, so a change to one of these would end up in a hook.
        """
        sources: list[str] = []
        named = set(self._guarded).difference(PROTECTED_NAMES)
        forks = self._forks() if named and self._gits.has_real else set()
        if len(forks) > _MOST_FORKS:
            forks = set(self._run("merge-base", "--octopus", *forks).decode().split())
        for fork in forks:
            words = ("rev-list", "--branches", "--remotes", f"^{fork}", "--", *self._guarded)
            later = self._gits.checker.run(self._gits.real_with_arrivals(), *words)
            words = ("diff-tree", "-r", "-s", "--stdin", "--diff-filter=A", "--", *self._guarded)
            for commit in self._run(*words, given=later).decode().split() if later else ():
                try:
                    base = self._run("merge-base", fork, commit).decode().strip()
                except GitError:  # they have no history in common
                    continue
                fields = self._run(*_RAW, "-M", "-l0", "--diff-filter=R", base, commit).split(b"\0")
                for old, new in zip(fields[1::3], fields[2::3], strict=False):
                    source, folder = os.fsdecode(old), os.fsdecode(old).rpartition("/")[0]
                    if _matching([Entry(os.fsdecode(new), "", "")], self._guarded):
                        # git takes a folder that has gone for renamed too, with its new files.
                        is_gone = folder and not self._run("ls-tree", commit, "--", folder)
                        sources.append(folder if is_gone else source)
        return sources

    def _run(self, *words: str, given: bytes = b"") -> bytes:
        return self._gits.checker.run(self._gits.checked, *words, given=given)


def _must_be_a_commit(ref: str) -> bool:
    name = split(ref)[1]
    return name.startswith("refs/heads/") or not (name.startswith("refs/") or name == "AUTO_MERGE")


def _matching(entries: Iterable[Entry], paths: Collection[str]) -> list[Entry]:
    """Return the entries at or below some paths, and the links on the way to them."""
    tops = tuple([f"{path}/".casefold() for path in paths])
    return [
        each
        for each in (entries if tops else ())
        if (folded := f"{each.path}/".casefold()).startswith(tops)
        or (each.mode == LINK and any(top.startswith(folded) for top in tops))
    ]


def _raw_entries(output: bytes) -> list[Entry]:
    """Return the new side of each record that `git diff-tree -z --raw` has printed."""
    entries, fields = [], iter(os.fsdecode(output).split("\0"))
    for field in fields:
        if field.startswith(":"):
            words, count = field.lstrip(":").split(), field.count(":") + 1
            entry = Entry(next(fields), words[count - 1], words[2 * count - 1])
            entries += [entry] * (entry.mode != "000000")
    return list(dict.fromkeys(entries))
