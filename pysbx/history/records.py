"""The records of a workspace's past operations. Each is a draft, with notes beside it."""

import os
import time
from contextlib import suppress
from itertools import count

from pysbx._errors import SandboxError
from pysbx.store import recorded_rules
from pysbx.store.draft_folder import UNDO_PREFIX, DraftFolder
from pysbx.store.fields import as_number, read_fields, remove_file, write_fields
from pysbx.store.inventory import size_of
from pysbx.store.layout import Run, Store
from pysbx.store.review import held
from pysbx.store.tree import CHANGE

MAX_DAYS = 30
MAX_BYTES = 2 << 30
MAX_RECORDS = 100


class Record:
    """An operation has several records if it was interrupted and then finished."""

    def __init__(self, store: Store, workspace: str, number: int) -> None:
        self.number = number
        self.draft = DraftFolder(store, workspace, f"{UNDO_PREFIX}{number}")
        self.path = self.draft.path
        first, self.what, self.source, *_ = *read_fields(f"{self.path}/what"), "", "", ""
        self.operation = as_number(first) or number  # the number of its first record

    @classmethod
    def of(cls, draft: DraftFolder) -> "Record":
        return cls(draft.store, draft.workspace, int(draft.name.removeprefix(UNDO_PREFIX)))

    @property
    def created(self) -> float:
        return (as_number("".join(read_fields(f"{self.path}/about")[1:2])) or 0) / 1e9

    def has(self, note: str) -> bool:
        return os.path.lexists(f"{self.path}/{note}")

    def finish(self) -> None:
        remove_file(f"{self.path}/unfinished")

    def remove(self) -> None:
        self.draft.store.throw_away(self.path)


def list_records(store: Store, workspace: str) -> list[Record]:
    """Return the records, newest first."""
    try:
        names = os.listdir(f"{store.shelf(workspace)}/undo")
    except FileNotFoundError:
        return []
    numbers = filter(None, (as_number(name.removeprefix(UNDO_PREFIX)) for name in names))
    return [Record(store, workspace, number) for number in sorted(numbers, reverse=True)]


def stage(run: Run, store: Store, workspace: str, root: str) -> str:
    """Begin a record where nobody else sees it, and return its path."""
    staged = DraftFolder(store, workspace, "new").stage(run)
    os.mkdir(f"{staged}/files", CHANGE)
    write_fields(f"{staged}/root", [root])
    recorded_rules.record_all_writable(f"{staged}/rules", root)
    return staged


def publish(staged: str, store: Store, workspace: str, what: str, source: str = "") -> Record:
    """Give a staged record the next number.

    One with a `source` is unfinished until `finish`. It continues the newest record if that is
    unfinished too, and has the same source.
    """
    newest = next(iter(list_records(store, workspace)), None)
    operation = ""
    if source:
        write_fields(f"{staged}/unfinished", [])
        if newest and newest.source == source and newest.has("unfinished"):
            operation = str(newest.operation)
    write_fields(f"{staged}/what", [operation, what, source])
    for number in count(newest.number + 1 if newest else 1):
        draft = DraftFolder(store, workspace, f"{UNDO_PREFIX}{number}")
        if draft.is_undo and draft.publish(staged):
            break
    return Record(store, workspace, number)


def drop_if_empty(last: Record) -> None:
    """Remove the records of an operation that has changed nothing, or it would hide the last."""
    found = list_records(last.draft.store, last.draft.workspace)
    own = [each for each in found if each.operation == last.operation]
    if not any(os.listdir(each.draft.upper) or each.has("git-changes") for each in own):
        for each in own:
            each.remove()


def prune(store: Store, workspace: str) -> None:
    """Remove what is too old, or past the limits. The newest operation stays whatever its size."""
    records, total = list_records(store, workspace), 0
    for place, record in enumerate(records):
        with suppress(SandboxError, OSError):  # it is in use, or has just gone
            total += _size(record)
            is_old = time.time() - record.created > MAX_DAYS * 86400
            is_excess = total > MAX_BYTES or place >= MAX_RECORDS
            if record.operation != records[0].operation and (is_old or is_excess):
                with held(record.draft, "remove", patience=0):
                    record.remove()


def _size(record: Record) -> int:
    """Return a record's bytes. They are counted once, as a complete record never grows."""
    if (size := as_number("".join(read_fields(f"{record.path}/size")))) is None:
        size = size_of(record.draft, os.listdir(record.path))
        if not record.has("pending"):
            write_fields(f"{record.path}/size", [str(size)])
    return size
