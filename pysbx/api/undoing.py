"""`pysbx.undo`."""

import os
from collections.abc import Callable
from typing import NamedTuple

from pysbx._errors import ProfileError
from pysbx.api.applying import Outcome, Request, apply_draft
from pysbx.api.draft import Change, find_workspace, left_out_of, log_warning, open_store
from pysbx.history.checkpoint import complete_abandoned
from pysbx.history.records import Record, list_records
from pysbx.store.inventory import advice_after_a_rename
from pysbx.store.layout import failure
from pysbx.store.writer import Progress

_UNDO = "undo "  # and the number of an operation, as the source of the records that take it back


class Undone(NamedTuple):
    record: Record  # the newest of the operation
    created: float
    outcomes: list[Outcome]


def undo(*, workspace: str | os.PathLike[str] | None = None) -> list[Change]:
    """Take back the last `Draft.apply` or checkpointed run, and return what was left out.

    What has been edited since is kept, by a three-way merge. On a conflict nothing changes, and a
    SandboxError of the kind "changed" names the paths. A second call takes back the first.
    """
    undone = take_back(find_workspace(workspace), None, log_warning)
    return [change for outcome in undone.outcomes for change in left_out_of(outcome)]


def operations(workspace: str) -> list[Record]:
    """Return the records, newest first."""
    store = open_store()
    try:
        complete_abandoned(store, workspace)
        return list_records(store, workspace)
    except OSError as error:
        raise failure("read the store", error) from None


def take_back(workspace: str, progress: Progress | None, warn: Callable[[str], None]) -> Undone:
    if not (found := operations(workspace)):
        raise ProfileError(
            f"there is nothing to undo in {workspace}.",
            fix=advice_after_a_rename(open_store(), workspace)
            or "undo takes back a `pysbx draft apply`, or what a run with --checkpoint did to "
            "files that git does not ignore",
        )
    newest = found[0]
    # An undo that was interrupted is finished, and not taken back.
    rest = [each for each in found if newest.source == f"{_UNDO}{each.operation}"]
    if not (newest.has("unfinished") and rest):
        rest = [each for each in found if each.operation == newest.operation]
    undone = Undone(rest[0], rest[0].created, [])
    what, source = "an undo", f"{_UNDO}{rest[0].operation}"
    for record in rest:
        request = Request([""], False, progress, warn, what, source, record is rest[-1])
        undone.outcomes.append(apply_draft(record.draft, request))
    return undone
