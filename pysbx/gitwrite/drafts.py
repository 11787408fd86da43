"""The git half of a draft: what its commands did to the refs, and bringing that over.

A draft is one long transaction. If the host has moved a branch meanwhile, the draft's commits
arrive as a branch of their own, and the host's HEAD and index stay as they are.
"""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from itertools import count
from typing import NamedTuple

from pysbx._errors import SandboxError
from pysbx._records import Alert
from pysbx._text import printable
from pysbx.gitwrite import keeping, shelf
from pysbx.gitwrite.change import Change, Move
from pysbx.gitwrite.checks import Check, new_commits
from pysbx.gitwrite.confined import as_lines
from pysbx.gitwrite.errors import RefusedError
from pysbx.gitwrite.mirror import Edits, Mirror
from pysbx.gitwrite.parts import is_shared, split
from pysbx.gitwrite.protected import ProtectedFiles
from pysbx.gitwrite.publish import Publication, stale_refs, why_stale
from pysbx.gitwrite.recovery import recover, release_locks
from pysbx.gitwrite.refs import Refs, is_object, is_ref_name, target_of
from pysbx.gitwrite.remotes import tips_of_remotes
from pysbx.gitwrite.rules import recorded_rules
from pysbx.gitwrite.sides import Place, Sides
from pysbx.gitwrite.stamps import forget_stamps
from pysbx.paths.resolve import parent_of
from pysbx.plan.files.repositories.writing import REAL_FOLDER, find_repository
from pysbx.policy.git_write import NoGitCopy
from pysbx.store.draft_folder import DraftFolder
from pysbx.store.fields import read_fields
from pysbx.store.layout import Run, Store, failure, unlock

_MOST_COMMITS = 100  # that are listed for one ref


class RefChange(NamedTuple):
    name: str
    old: str | None
    new: str | None
    commits: tuple[str, ...]  # each as "abbreviation subject"
    outcome: str  # what `apply` will do, in words
    left_out: str  # why it will not, or nothing


def ref_changes(draft: DraftFolder) -> list[RefChange]:
    """Return what `apply_refs` would do now."""
    with _examined(draft, force=False) as arrival:
        return arrival.listed() if arrival else []


def apply_refs(draft: DraftFolder, force: bool, write_files: Callable[[], None]) -> list[RefChange]:
    """Have the files written, then move the refs and the index. Return what was left out.

    The caller holds the draft's lease.
    """
    folder = f"{draft.path}/git"
    if about := read_fields(f"{folder}/about"):
        release_locks(folder, about[0])  # of an apply that was killed
    with _examined(draft, force) as arrival:
        if arrival:
            left_out = arrival.apply(write_files)
        else:
            write_files()
            left_out = []
    if os.path.isdir(folder) and not (arrival and arrival.refusal):
        draft.store.throw_away(folder)
    return left_out


def fork_repository(source: DraftFolder, staged: str) -> None:
    shelf.fork_mirror(f"{source.path}/git", f"{staged}/git")


def clean_git_copies(store: Store, workspace: str, warn: Callable[[str], None]) -> None:
    """Remove the copies that no sandbox has, after saving what a killed run has left in them."""
    if isinstance(repository := find_repository(workspace), NoGitCopy):
        return
    for folder in shelf.folders_on(shelf.shelf_of(store, repository)):
        if (lock := shelf.lock_folder(folder)) is None:
            continue
        alerts = shelf.take_untold(folder)
        try:
            if not shelf.is_unfinished(folder) or recover(folder, repository, workspace, alerts):
                store.throw_away(folder)
            else:
                warn(
                    f"a killed run's commits are kept, since {printable(repository.common)} has "
                    "gone. Move the repository back there, and clean again to get them."
                )
        finally:
            unlock(lock)
            for alert in alerts:
                warn(alert.message)


@contextmanager
def _examined(draft: DraftFolder, force: bool) -> Iterator["_Arrival | None"]:
    if not (about := read_fields(f"{(folder := f'{draft.path}/git')}/about")):
        yield None
        return
    common, own, checkout = [*about, draft.workspace if about[1] else parent_of(about[0])][:3]
    if not os.path.exists(f"{folder}/stamps"):
        forget_stamps(folder, common)
    elif shelf.is_unfinished(folder) and (lock := shelf.lock_folder(folder)) is not None:
        try:
            forget_stamps(folder, common)
        finally:
            unlock(lock)
    place = Place(
        Mirror(folder, common, REAL_FOLDER), own, checkout, recorded_rules(folder, checkout)
    )
    place.is_draft = True
    with Run(draft.store) as run:
        place.work_folder = run.folder
        try:
            arrival = _Arrival(place, draft, force)
            yield None if arrival.is_empty else arrival
        finally:
            place.close()


class _Arrival:
    """A draft's change, checked and fitted to the real repository as that is now."""

    def __init__(self, place: Place, draft: DraftFolder, force: bool) -> None:
        self._place, self._draft = place, draft
        self._moves: dict[str, Move] = {}  # as the draft made them
        self._outcomes: dict[str, str] = {}
        self._collisions: list[str] = []
        self._made: tuple[Change, Check] | None = None
        self.refusal, self.is_empty = "", False
        try:
            edits = place.mirror.edits()
            is_begun = edits and (place.mirror.is_filled or "HEAD" in edits.contents)
            if edits and is_begun and (edits.contents or edits.odd):
                self._examine(edits, force)
            else:
                self.is_empty = True
        except RefusedError as refusal:
            self.refusal = refusal.why
        except OSError as error:
            raise failure(f"read the commits of the draft {draft.name}", error) from None

    def listed(self) -> list[RefChange]:
        if self.refusal or not self._made:
            moves = self._moves or {"the repository": Move(None, None)}
            return [
                RefChange(name, *move, (), "left out", self.refusal) for name, move in moves.items()
            ]
        change = self._made[0]
        changes = [
            RefChange(name, *move, self._commits_of(move), self._outcome(name, move), "")
            for name, move in self._moves.items()
        ]
        for verb, entries in (("dropped", change.dropped_stashes), ("added", change.new_stashes)):
            for each in entries:
                move = Move(each.new, None) if verb == "dropped" else Move(None, each.new)
                commit = f"{each.new[:7]} {each.message}"
                changes.append(RefChange("refs/stash", *move, (commit,), f"a stash is {verb}", ""))
        for path, settings in change.settings.items():
            keys = tuple(
                key.replace(".", f".{n}.", 1) if n else key for key, n in settings.harmless
            )
            changes += [RefChange(path, None, None, keys, "settings change", "")] * bool(keys)
            if settings.refused:
                changes.append(RefChange(path, None, None, (), "set aside", settings.why_refused))
        why = "git would obey it outside the sandbox"
        return changes + [
            RefChange(path, None, None, (), "set aside", why) for path in change.strays
        ]

    def apply(self, write_files: Callable[[], None]) -> list[RefChange]:
        if self.refusal or not self._made:
            write_files()
            return self.listed()
        (change, check), workspace = self._made, self._draft.workspace
        if self._collisions:
            raise SandboxError(
                f"{printable(self._collisions[0])} has changed since the draft began.",
                fix="apply with --force to let the draft win",
                kind="changed",
            )
        try:
            Publication(change, check).run(write_files)
        except RefusedError as refusal:
            cause = f"cannot apply the draft's commits: {refusal.why}."
            fix = "apply again once that has been seen to"
            raise SandboxError(cause, fix=fix, kind="changed") from None
        alerts: list[Alert] = keeping.keep_strays(change, workspace)
        alerts += keeping.keep_settings(change, workspace)
        if index := change.indexes.get(self._place.own):
            protected = ProtectedFiles(self._place, workspace)
            alerts += protected.follow(self._place.checkout, index, may_wait=False)
        common = f"{self._place.mirror.common}/"
        return [
            RefChange(each.path.removeprefix(common), None, None, (), "set aside", each.message)
            for each in alerts
        ]

    def _examine(self, edits: Edits, force: bool) -> None:
        place, common = self._place, self._place.mirror.common
        if os.path.realpath(common) != common:  # a draft can wait for a long time
            raise RefusedError("a symlink has taken the place of the git folder")
        if place.mirror.is_filled and place.real.read("HEAD") is None:
            raise RefusedError("the real repository has gone")
        if not place.mirror.is_filled and place.real.read("HEAD") is not None:
            raise RefusedError("a repository has been made outside the draft")
        change = Change(sides := Sides(place, edits), edits)
        head = f"{place.own}HEAD"
        self._moves = {n: move for n, move in change.refs.items() if is_shared(n) or n == head}
        check = Check(change, lambda: tips_of_remotes(place, None))
        check.run()
        self._made = change, check
        # Its times are those of the draft's own files.
        for worktree in [name for name, each in change.indexes.items() if each.is_refresh]:
            del change.indexes[worktree]
        self._fit(change, sides.real_refs(), force)

    def _fit(self, change: Change, real: Refs, force: bool) -> None:
        own, stale = self._place.own, stale_refs(change, real)
        is_stale = change.touches(own) and why_stale(change, real, own)
        if is_stale or target_of(change.sides.new.value(f"{own}HEAD")) in stale:
            self._leave_worktree(change, real)
            # Moving the host's branch from under its index would stage the opposite change.
            branch = target_of(real.value(f"{own}HEAD"))
            if branch in change.refs and real.value(str(branch)) != change.refs[str(branch)].new:
                stale = list({*stale, str(branch)})
        for name in sorted(stale):
            now, new = real.value(name), change.refs.pop(name).new
            change.logs.pop(name, None)
            if name.startswith("refs/heads/") and new:
                self._outcomes[name] = self._add_branch(change, real, name, new)
            elif name.startswith("refs/remotes/") or name == target_of(real.value(f"{own}HEAD")):
                self._outcomes[name] = "stays as the host has it"
            elif force:
                change.refs[name] = Move(now, new)
            else:
                self._outcomes[name] = "has changed outside too, so apply needs --force"
                self._collisions.append(name)

    def _leave_worktree(self, change: Change, real: Refs) -> None:
        """Take the worktree's own state out of a change. A detached HEAD's commits get a branch."""
        own, head = self._place.own, f"{self._place.own}HEAD"
        change.worktrees = {}
        change.indexes.clear()
        change.logs.pop(head, None)
        change.notes = {path: each for path, each in change.notes.items() if path == "info/exclude"}
        for name in [name for name in change.refs if split(name)[0] == own and not is_shared(name)]:
            new = change.refs.pop(name).new
            if name == head:
                self._outcomes[name] = "stays as the host has it"
            if (
                new
                and is_object(new)
                and name.endswith((head, "AUTOSTASH"))
                and name[-5:] != "_HEAD"
            ):
                self._outcomes[name] = self._add_branch(change, real, "refs/heads/detached", new)

    def _add_branch(self, change: Change, real: Refs, name: str, tip: str) -> str:
        if not new_commits(change.sides.gits, [tip]):
            return "stays as the host has it, which has all of these commits"
        wanted = f"refs/heads/{self._draft.name}-{name.removeprefix('refs/heads/')}"
        wanted = wanted if is_ref_name(wanted) else "refs/heads/from-a-draft"
        names = (wanted + f"-{number}" * (number > 1) for number in count(1))
        free = next(each for each in names if not (real.value(each) or each in change.refs))
        change.refs[free] = Move(None, tip)
        return (
            f"has changed outside too, so its commits arrive as {free.removeprefix('refs/heads/')}"
        )

    def _outcome(self, name: str, move: Move) -> str:
        if name in self._outcomes:
            return self._outcomes[name]
        if target := target_of(move.new):
            return f"switched to {target.removeprefix('refs/heads/')}"
        return "moved" if move.old and move.new else "created" if move.new else "deleted"

    def _commits_of(self, move: Move) -> tuple[str, ...]:
        """Return the commits that a ref gains, or that it alone has had if it is deleted."""
        assert self._made
        gits, tip = self._made[0].sides.gits, move.new or move.old
        if not tip or not is_object(tip):
            return ()
        base = move.old if move.new and is_object(move.old) else None
        base = base or self._made[0].sides.old.resolved(f"{self._place.own}HEAD")
        words = ("log", "--stdin", f"-{_MOST_COMMITS}", "--format=%h %s")
        with suppress(RefusedError):
            given = as_lines([tip, *[f"^{base}"] * bool(base)])
            return tuple(
                os.fsdecode(gits.checker.run(gits.checked, *words, given=given)).splitlines()
            )
        return ()
