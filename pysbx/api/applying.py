"""Apply a draft's files and refs together, and keep the record that takes that back."""

import os
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import NamedTuple

from pysbx._errors import SandboxError
from pysbx.gitwrite import drafts as git_drafts
from pysbx.gitwrite.drafts import RefChange
from pysbx.history import git_state, records
from pysbx.history.checkpoint import complete, complete_abandoned
from pysbx.history.git_undo import GitUndo
from pysbx.history.records import Record
from pysbx.history.reverse import record_reverse
from pysbx.store import apply
from pysbx.store.changes import Difference
from pysbx.store.draft_folder import DraftFolder
from pysbx.store.fields import read_fields, write_fields
from pysbx.store.layout import Run, lock_file, unlock
from pysbx.store.review import Review, held, opened
from pysbx.store.tree import parent
from pysbx.store.writer import Progress


class Request(NamedTuple):
    paths: Sequence[str]  # from the top of the draft's root, which is ""
    force: bool
    progress: Progress | None
    warn: Callable[[str], None]
    what: str  # the operation, in words
    source: str  # the same for each attempt at it
    is_last: bool = True  # of the operation's drafts


class Outcome(NamedTuple):
    applied: list[Difference]
    left_out: dict[Difference, str]
    refs: list[RefChange]  # those that were left out too


def ref_changes(draft: DraftFolder) -> list[RefChange]:
    """Return what applying the whole draft would do to the refs."""
    return _steps_of(_git_undo(draft, False)) if draft.is_undo else git_drafts.ref_changes(draft)


def require_complete(draft: DraftFolder, has_lease: bool = True) -> None:
    """Complete the draft of an operation that was killed. The caller holds its guard."""
    if draft.is_undo and os.path.exists(f"{draft.path}/pending"):
        if not has_lease:
            raise draft.in_use()
        complete(Record.of(draft), was_killed=True)


def apply_draft(draft: DraftFolder, request: Request) -> Outcome:
    store, is_whole = draft.store, "" in request.paths
    with ExitStack() as owned:
        owned.enter_context(held(draft, "apply"))
        # Two drafts of one workspace must not both find it unchanged.
        if (turn := lock_file(f"{store.shelf(draft.workspace)}/turn")) is not None:
            owned.callback(unlock, turn)
        store.make_folders()
        store.reclaim()
        require_complete(draft)
        complete_abandoned(store, draft.workspace)
        with opened(draft, has_lease=True, force=request.force) as review:
            application = _Application(review, request, owned)
            if is_whole and draft.is_undo:
                refs = application.undo_refs()
            elif is_whole:
                refs = git_drafts.ref_changes(draft)
                left = git_drafts.apply_refs(draft, request.force, application.write_files)
                names = {each.name for each in left}
                refs = [each for each in refs if each.name not in names] + left
            else:
                refs = []
                application.write_files()
            application.finish()
        draft.settle()
        left_out = _outermost(application.left_out, review)
        if draft.is_undo and is_whole:
            for path in read_fields(f"{draft.path}/lost"):
                left_out[Difference(path, None, None)] = "its old content could not be kept"
            if not (review.left_out or any(each.left_out for each in refs)):
                store.throw_away(draft.path)
    records.prune(store, draft.workspace)
    return Outcome(application.listed, left_out, refs)


class _Application:
    """The steps of one apply. Making it changes nothing, and raises if the files collide."""

    def __init__(self, review: Review, request: Request, owned: ExitStack) -> None:
        self._review, self._request, self._owned = review, request, owned
        self._selection = apply.select(review, request.paths)
        self._record: Record | None = None
        self.left_out: dict[Difference, str] = {}
        steps = {each.path for each in self._selection.steps}
        self.listed = [each for each in review.listed() if each.path in steps]

    def write_files(self) -> None:
        review, request = self._review, self._request
        selection = apply.take_in_merges(review, self._selection)
        if review.draft.is_undo:
            selection = selection._replace(steps=[*map(self._dated_now, selection.steps)])
        self._record = self._new_record(selection.steps)
        self.left_out = apply.write(review, selection, request.progress, request.warn)

    def undo_refs(self) -> list[RefChange]:
        folder = self._review.draft.path
        undo = _git_undo(self._review.draft, self._request.force)
        if undo:
            undo.prepare(folder)
        self.write_files()
        if undo:
            undo.perform()
        return _steps_of(undo)

    def finish(self) -> None:
        if not (record := self._record):
            return
        complete(record, was_killed=False)
        if self._request.is_last:
            record.finish()
            records.drop_if_empty(record)

    def _new_record(self, steps: list[Difference]) -> Record:
        draft, request = self._review.draft, self._request
        store, workspace = draft.store, draft.workspace
        has_git = any(os.path.exists(f"{draft.path}/{part}") for part in ("git", "git-changes"))
        with Run(store) as run:
            staged = records.stage(run, store, workspace, draft.root)
            record_reverse(staged, self._review, steps)
            if "" in request.paths and has_git and (found := git_state.find_repository(draft.root)):
                git_state.save_state(found, staged)
                write_fields(f"{staged}/pending", [])
            if (lease := lock_file(f"{staged}/lease")) is not None:
                self._owned.callback(unlock, lease)
            return records.publish(staged, store, workspace, request.what, request.source)

    def _dated_now(self, step: Difference) -> Difference:
        """Give a file that comes back the present time, or a build would take it for unchanged."""
        if not (step.new and step.new.is_file):
            return step
        folder, name = self._review.upper.place(step.path)
        os.utime(name, ns=(time.time_ns(),) * 2, dir_fd=folder)
        return step._replace(new=self._review.upper.node(step.path))


def _git_undo(draft: DraftFolder, force: bool) -> GitUndo | None:
    if not (changes := git_state.read_changes(draft.path)):
        return None
    if not (repository := git_state.find_repository(draft.root)):
        fix = f"bring back the files alone by naming them: pysbx draft apply {draft.name} PATH"
        raise SandboxError(f"{draft.root} is no longer in a git repository.", fix=fix)
    return GitUndo(repository, changes, force)


def _steps_of(undo: GitUndo | None) -> list[RefChange]:
    return [
        RefChange(name, now, wanted, (), _outcome(now, wanted), left_out)
        for name, now, wanted, left_out in (undo.steps if undo else ())
    ]


def _outcome(now: str | None, wanted: str | None) -> str:
    if not wanted:
        return "deleted"
    shown = wanted.removeprefix("ref: ") if wanted.startswith("ref: ") else wanted[:12]
    return f"set back to {shown}" if now else f"brought back at {shown}"


def _outermost(left_out: dict[Difference, str], review: Review) -> dict[Difference, str]:
    """Drop the folders that are implied by their content."""
    folders = {parent(each.path) for each in left_out if each.path in review.left_out}
    return {e: why for e, why in left_out.items() if e.kind == "modified" or e.path not in folders}
