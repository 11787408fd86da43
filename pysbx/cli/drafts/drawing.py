"""Draw drafts and their changes with rich. Names and contents are always escaped first."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain, islice

from rich.console import Console
from rich.filesize import decimal
from rich.table import Table
from rich.text import Text

from pysbx._text import counted
from pysbx.cli.drafts.facts import line_counts, mode_of, type_of
from pysbx.cli.drawing import new_console, plain
from pysbx.history.records import Record
from pysbx.store.changes import Difference
from pysbx.store.hunks import hunks, is_text
from pysbx.store.inventory import Summary
from pysbx.store.review import Review
from pysbx.store.writer import Progress

_KIND_STYLES = {"added": "green", "modified": "yellow", "deleted": "red"}
_LINE_STYLES = {"+": "green", "-": "red", "@": "cyan", "\\": "dim"}
_MAX_LINES = 5000  # of one file
_BATCH = 20
_BAR = 30
_QUIET_SECONDS = 0.5  # an apply that ends sooner shows no progress


def draw_list(drafts: list[Summary]) -> None:
    table = Table("NAME", "AGE", "SIZE", "", box=None, pad_edge=False)
    for each in drafts:
        notes = ["in use"] * each.in_use + [f"image {each.rootfs}"] * bool(each.rootfs)
        age = _age(time.time() - each.created)
        table.add_row(plain(each.name), age, decimal(each.size), plain(", ".join(notes)))
    new_console().print(table)


def _age(seconds: float) -> str:
    for unit, length in (("day", 86400), ("hour", 3600), ("minute", 60)):
        if seconds >= length:
            return counted(int(seconds // length), unit)
    return counted(max(int(seconds), 0), "second")


def draw_operations(records: list[Record]) -> None:
    table = Table("DRAFT", "AGE", "TAKES BACK", box=None, pad_edge=False)
    for each in records:
        what = each.what + ", which has not ended" * each.has("pending")
        table.add_row(plain(each.draft.name), _age(time.time() - each.created), plain(what))
    new_console().print(table)


def draw_lines(lines: list[str]) -> None:
    console = new_console()
    for line in lines:
        console.print(plain(line, "cyan"), soft_wrap=True)


def draw_stat(review: Review) -> None:
    console = new_console()
    rows = [(each, line_counts(review, each)) for each in review.listed()]
    scale = min(_BAR / max([sum(counts or ()) for _, counts in rows] + [1]), 1)
    for change, counts in rows:
        line = _heading(review, change)
        if counts and any(counts):
            added, removed = (max(round(count * scale), count > 0) for count in counts)
            line += plain(f" | {sum(counts)} ")
            line += plain("+" * added, "green") + plain("-" * removed, "red")
        elif counts is None and change.path not in review.left_out:
            line += plain(f" | {_binary_sizes(change)}")
        console.print(line, soft_wrap=True)
    added, removed = (sum(counts[side] for _, counts in rows if counts) for side in (0, 1))
    totals = f"{counted(added, 'line')} added, {removed:,} removed"
    console.print(plain(f"{counted(len(rows), 'path')} changed, {totals}"), soft_wrap=True)


def draw_diff(review: Review) -> None:
    console = new_console()
    for change in review.listed():
        console.print(_heading(review, change), soft_wrap=True)
        if change.path not in review.left_out and (own := review.own_change(change)):
            _draw_content(console, review, own)


def _heading(review: Review, change: Difference) -> Text:
    old, new = change.old, change.new
    notes = []
    if old and new and type_of(old) != type_of(new):
        notes.append(f"{type_of(old)} to {type_of(new)}")
    elif (node := new or old) and not node.is_file:
        notes.append(type_of(node))
    if old and new and mode_of(old) != mode_of(new) and not (old.is_link or new.is_link):
        notes.append(f"mode {mode_of(old)} to {mode_of(new)}")
    elif new and not old and new.is_file and new.mode & 0o7111:
        notes.append(f"mode {mode_of(new)}")
    heading = plain(f"{change.kind:<9}", _KIND_STYLES[change.kind]) + plain(change.path, "bold")
    if notes:
        heading += plain(f" ({', '.join(notes)})")
    if reason := review.left_out.get(change.path):
        heading += plain(f" (left out: {reason})", "magenta")
    if reason := review.conflicts.get(change.path):
        heading += plain(f" (conflict: {reason})", "red")
    return heading


def _binary_sizes(change: Difference) -> str:
    sizes = [decimal(node.size) for node in (change.old, change.new) if node and not node.is_folder]
    return f"binary, {' to '.join(sizes)}"


def _draw_content(console: Console, review: Review, change: Difference) -> None:
    with review.contents(change) as (old, new):
        if not (is_text(old, inert=False) and is_text(new, inert=False)):
            console.print(plain(_binary_sizes(change), "dim"))
            return
        lines = (
            line for hunk in hunks(old, new) for line in chain([hunk.header.encode()], hunk.body)
        )
        for _ in range(_MAX_LINES // _BATCH):
            if not (batch := list(islice(lines, _BATCH))):
                return
            console.print(Text("\n").join(map(_line, batch)), soft_wrap=True)
        if next(lines, None):
            console.print(plain("This file has more changes. Pipe the diff to see all.", "reverse"))


def _line(raw: bytes) -> Text:
    text = raw.removesuffix(b"\n").decode(errors="backslashreplace")
    return plain(text[:1] + text[1:].expandtabs(4), _LINE_STYLES.get(text[:1], ""))


@contextmanager
def progress_bar() -> Iterator[Progress]:
    from rich import progress

    bar = progress.Progress(console=Console(stderr=True), transient=True)
    task = bar.add_task("applying")
    start = time.monotonic()

    def advance(done: int, total: int) -> None:
        if time.monotonic() - start > _QUIET_SECONDS:
            bar.update(task, completed=done, total=total)
            bar.start()

    try:
        yield advance
    finally:
        if bar.live.is_started:
            bar.stop()
