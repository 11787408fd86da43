"""Bring a draft's changes over to the real tree.

Each path changes in one step, by a rename or a removal, and the draft is only read until the last
one is done. A second apply therefore finds the finished paths equal, and does the rest.
"""

import os
from collections.abc import Callable, Sequence
from typing import NamedTuple

from pysbx._errors import ProfileError
from pysbx._text import printable
from pysbx.git.hazards import Hazard, hazards_of
from pysbx.git.layout import is_git_folder
from pysbx.store.changes import SET_ID, Difference
from pysbx.store.fields import remove_file
from pysbx.store.layout import Run, new_name
from pysbx.store.moves import split_moves
from pysbx.store.review import Review
from pysbx.store.tree import CHANGE, join, parent
from pysbx.store.writer import Progress, Writer, refusal

_MAX_WARNINGS = 20
_SET_ID_REASON = "only its set-id bit, which is never applied"


class Selection(NamedTuple):
    """What one apply is to do."""

    paths: Sequence[str]
    steps: list[Difference]
    left_out: dict[Difference, str]


def select(review: Review, paths: Sequence[str]) -> Selection:
    """Return the changes at or below `paths`, or raise if they cannot be applied together."""
    chosen = _choose(review, paths)
    steps = [each for each in chosen if each.path not in review.left_out]
    name = review.draft.name
    if conflicts := [each.path for each in steps if each.path in review.conflicts]:
        raise refusal(
            f"the host's changes collide with those of the draft {name}, so nothing was applied.",
            f"let the draft win with `pysbx draft apply {name} --force`, which `pysbx undo` takes "
            "back, or apply the other paths by name:",
            [f"{path}: {review.conflicts[path]}" for path in conflicts],
        )
    if moves := split_moves(review, steps):
        raise refusal(
            f"the draft {name} moves files to paths that would not be written, so nothing was "
            "applied.",
            "name both ends of each move or neither, and make one that is left out yourself:",
            [
                f"{old} to {new}: {review.left_out.get(new, 'that path is not named')}"
                for old, new in moves
            ],
        )
    left_out = {e: review.left_out[e.path] for e in chosen if e.path in review.left_out}
    return Selection(paths, steps, left_out)


def take_in_merges(review: Review, selection: Selection) -> Selection:
    """Put each merge's result into the draft, as a change to what the host has now."""
    chosen = {each.path for each in (*selection.steps, *review.equal)} & review.merged
    for path in sorted(chosen):
        if not (result := review.merge(path)):
            raise refusal("the host has just changed a path.", "try again:", [path])
        remove_file(f"{review.draft.path}/merged")
        with open(staged := f"{review.draft.path}/merged", "wb") as file:
            file.write(result.content)
            file.flush()
            os.fchmod(file.fileno(), result.mode & 0o7777)
            os.fsync(file.fileno())
        folder, name = review.upper.place(path, CHANGE)
        os.rename(staged, name, dst_dir_fd=folder)
        review.baseline.expect(review.real, path)
    if chosen:
        review.baseline.save()
    steps = [
        each._replace(new=review.upper.node(each.path)) if each.path in chosen else each
        for each in selection.steps
    ]
    return selection._replace(steps=steps)


def write(
    review: Review, selection: Selection, progress: Progress | None, warn: Callable[[str], None]
) -> dict[Difference, str]:
    """Write the steps, whose merges have been taken in. Return what was left out, and why."""
    paths, steps, left_out = selection
    if steps:
        folders = _with_folders({parent(each.path) for each in steps})
        known = _git_hazards(review, folders)
        try:
            Writer(review, steps, progress).write()
        finally:
            for hazard in sorted(_git_hazards(review, folders) - known, key=str)[:_MAX_WARNINGS]:
                warn(
                    f"{printable(hazard.path)} {hazard.what}, so git may run the command's code. "
                    "Look at it before you run git outside the sandbox."
                )
    for each in [*steps, *[each for each in review.equal if _is_under(each.path, paths)]]:
        bits = each.new.mode & SET_ID if each.new else 0
        if bits and (now := review.real.node(each.path)) and bits & ~now.mode:
            left_out[each] = _SET_ID_REASON
    _leave_draft(review, steps)
    return left_out


def _git_hazards(review: Review, folders: set[str]) -> set[Hazard]:
    """Return what git would run in those real folders that it takes for a repository."""
    hazards: set[Hazard] = set()
    for folder in filter(is_git_folder, [f"{review.real.root}/{each}" for each in folders]):
        try:
            hazards.update(hazards_of(folder, folder.removesuffix("/.git"))[0])
        except ProfileError:
            hazards.add(Hazard(folder, "cannot be checked", None))
    return hazards


def _is_under(path: str, folders: Sequence[str]) -> bool:
    return any(not folder or f"{path}/".startswith(f"{folder}/") for folder in folders)


def _choose(review: Review, paths: Sequence[str]) -> list[Difference]:
    """Return the changes at or below the paths, with the new folders that lead to them."""
    chosen = {each.path for each in review.differences if _is_under(each.path, paths)}
    reached = _with_folders(chosen)
    for path in paths:
        if path not in reached and not (review.real.node(path) or review.upper.node(path)):
            raise ProfileError(
                f"neither the workspace nor the draft {review.draft.name} has {printable(path)}.",
                fix="give paths from the top of the workspace, as the diff shows them",
            )
    return [
        each
        for each in review.differences
        if each.path in chosen or (each.path in reached and each.is_folder and not each.was_folder)
    ]


def _with_folders(paths: set[str]) -> set[str]:
    found = set(paths)
    for path in paths:
        above = path
        while (above := parent(above)) not in found:
            found.add(above)
    return found


def _leave_draft(review: Review, applied: list[Difference]) -> None:
    """Take all that no longer differs out of the upper layer, so that the real paths show again.

    Inside an opaque folder that still has changes, a missing entry would mean a deletion. There
    the entries stay, and only their baseline moves on.
    """
    upper, baseline = review.upper, review.baseline
    waiting = {each.path for each in review.differences} - {each.path for each in applied}
    kept = _with_folders(waiting)
    for each in [*applied, *review.equal]:
        if each.path.partition("/")[0] in kept:
            baseline.expect(review.real, each.path)
    baseline.pin_absent(waiting)
    baseline.save()
    if not review.draft.is_undo:
        review.draft.note_start()
    with Run(review.draft.store) as run:
        pending = [""]
        while pending:
            here = pending.pop()
            for name in upper.names(here):
                node = upper.node(path := join(here, name))
                is_folder = node is not None and node.is_folder
                if path in kept:
                    pending += [path] if is_folder and not upper.is_opaque(path) else []
                    continue
                if is_folder:
                    upper.folder(path, CHANGE)  # a folder must be writable to get another parent
                os.rename(name, f"{run.folder}/{new_name()}", src_dir_fd=upper.folder(here, CHANGE))
