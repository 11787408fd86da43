"""The differences between two texts of any size, in bounded memory and about linear time."""

import codecs
import re
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator
from difflib import SequenceMatcher
from tempfile import SpooledTemporaryFile
from typing import IO, BinaryIO, NamedTuple

_CONTEXT = 3
_WINDOW_BYTES = 1 << 20
_WINDOW_LINES = 20_000
_LONGEST_LINE = 1 << 19  # a text has a line end in each stretch of this many bytes
_MAX_GAP = 40_000  # old lines times new lines that difflib is given at once
# What a terminal would act on, apart from tabs, line ends and form feeds.
_CONTROLS = bytes([*range(9), 11, *range(14, 32), 127])
_WIDE_CONTROLS = re.compile("[\x80-\x9f]")

_Lines = list[bytes]
_Edit = tuple[bytes, _Lines]  # " ", "-" or "+", and the lines


class Hunk(NamedTuple):
    header: str
    body: IO[bytes]  # lines as in a patch; it is closed when the next hunk is asked for


def is_text(file: BinaryIO, *, inert: bool) -> bool:
    """Say whether a file has lines and no NUL. An `inert` one is UTF-8, and safe on a terminal."""
    decoder = codecs.getincrementaldecoder("utf-8")()
    try:
        while chunk := file.read(_LONGEST_LINE):
            if b"\0" in chunk or (len(chunk) == _LONGEST_LINE and b"\n" not in chunk):
                return False
            if inert and len(chunk.translate(None, _CONTROLS)) < len(chunk):
                return False
            text = decoder.decode(chunk) if inert else ""
            if not text.isascii() and _WIDE_CONTROLS.search(text):
                return False
        decoder.decode(b"", final=True)
    except UnicodeDecodeError:
        return False
    finally:
        file.seek(0)
    return True


def count_lines(old: BinaryIO, new: BinaryIO) -> tuple[int, int]:
    """Return how many lines are added, and how many removed."""
    counts: Counter[bytes] = Counter()
    for mark, lines in _edits(old, new):
        counts[mark] += len(lines)
    return counts[b"+"], counts[b"-"]


def hunks(old: BinaryIO, new: BinaryIO) -> Iterator[Hunk]:
    edits = _edits(old, new)
    before = _Position(0, 0)  # the lines that precede `context`
    context: _Lines = []
    for mark, lines in edits:
        if mark != b" ":
            with SpooledTemporaryFile(_WINDOW_BYTES) as body:
                size = _write(body, b" ", context, _Position(0, 0))
                size, context = _fill(body, _write(body, mark, lines, size), edits)
                body.seek(0)
                spans = [f"{at + bool(n)},{n}" for at, n in zip(before, size, strict=True)]
                yield Hunk(f"@@ -{spans[0]} +{spans[1]} @@", body)
            before = _Position(before.old + size.old, before.new + size.new)
        else:
            context += lines
        skipped = max(len(context) - _CONTEXT, 0)
        before, context = _Position(before.old + skipped, before.new + skipped), context[skipped:]


class _Position(NamedTuple):
    old: int
    new: int


def _fill(body: IO[bytes], size: _Position, edits: Iterator[_Edit]) -> tuple[_Position, _Lines]:
    """Write edits up to the next long equal stretch. Return the size, and that stretch's rest."""
    equal: _Lines = []
    for mark, lines in edits:
        if mark != b" ":
            size, equal = _write(body, mark, lines, _write(body, b" ", equal, size)), []
        elif len(equal := equal + lines) > 2 * _CONTEXT:
            break
    return _write(body, b" ", equal[:_CONTEXT], size), equal[_CONTEXT:]


def _write(body: IO[bytes], mark: bytes, lines: _Lines, size: _Position) -> _Position:
    if lines:
        body.write(mark + mark.join(lines))
        if not lines[-1].endswith(b"\n"):
            body.write(b"\n\\ No newline at end of file\n")
    return _Position(size.old + len(lines) * (mark != b"+"), size.new + len(lines) * (mark != b"-"))


def _edits(old: BinaryIO, new: BinaryIO) -> Iterator[_Edit]:
    """Compare two files a window at a time. What follows the last match stays for the next one."""
    left: _Lines = []
    right: _Lines = []
    while True:
        is_last = not (_top_up(left, old) | _top_up(right, new))
        edits = [edit for edit in _compare(left, right) if edit[1]]
        matches = [index for index, (mark, _) in enumerate(edits) if mark == b" "]
        if matches and not is_last:
            del edits[matches[-1] + 1 :]
        yield from edits
        if is_last:
            return
        del left[: sum(len(lines) for mark, lines in edits if mark != b"+")]
        del right[: sum(len(lines) for mark, lines in edits if mark != b"-")]


def _top_up(window: _Lines, file: BinaryIO) -> bool:
    """Fill a window with lines, and say whether the file may have more."""
    size = sum(map(len, window))
    while size < _WINDOW_BYTES and len(window) < _WINDOW_LINES:
        if not (lines := file.readlines(1 << 14)):
            return False
        window += lines
        size += sum(map(len, lines))
    return True


def _compare(left: _Lines, right: _Lines) -> Iterator[_Edit]:
    start = _common_length(left, right)
    yield b" ", left[:start]
    left, right = left[start:], right[start:]
    old = new = 0
    for old_anchor, new_anchor in _anchors(left, right):
        if old_anchor > old or new_anchor > new:
            yield from _compare_gap(left[old:old_anchor], right[new:new_anchor])
        yield b" ", [left[old_anchor]]
        old, new = old_anchor + 1, new_anchor + 1
    yield from _compare_gap(left[old:], right[new:])


def _anchors(left: _Lines, right: _Lines) -> list[tuple[int, int]]:
    """Return the longest rising series of the places of lines that each side has exactly once."""
    old_counts, new_counts = Counter(left), Counter(right)
    places = {line: index for index, line in enumerate(right) if new_counts[line] == 1}
    pairs = [(i, places[x]) for i, x in enumerate(left) if x in places and old_counts[x] == 1]
    lowest_ends: list[int] = []  # for each length, where a series of that length can end
    lengths = []
    for _, place in pairs:
        lengths.append(length := bisect_left(lowest_ends, place))
        lowest_ends[length : length + 1] = [place]
    series: list[tuple[int, int]] = []
    for pair, length in zip(reversed(pairs), reversed(lengths), strict=True):
        if length == len(lowest_ends) - len(series) - 1:
            series.append(pair)
    return series[::-1]


def _compare_gap(left: _Lines, right: _Lines) -> Iterator[_Edit]:
    start = _common_length(left, right)
    end = _common_length(left[start:][::-1], right[start:][::-1])
    old, new = left[start : len(left) - end], right[start : len(right) - end]
    yield b" ", left[:start]
    if 1 < len(old) * len(new) <= _MAX_GAP:
        for tag, low, high, new_low, new_high in SequenceMatcher(None, old, new).get_opcodes():
            yield b" " if tag == "equal" else b"-", old[low:high]
            yield b"+", [] if tag == "equal" else new[new_low:new_high]
    else:
        yield from ((b"-", old), (b"+", new))
    yield b" ", left[len(left) - end :]


def _common_length(left: _Lines, right: _Lines) -> int:
    shorter = min(len(left), len(right))
    if left[:shorter] == right[:shorter]:
        return shorter
    return next(index for index in range(shorter) if left[index] != right[index])
