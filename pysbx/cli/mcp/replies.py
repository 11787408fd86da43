"""What the model reads: capped output, and then notes in square brackets."""

from collections.abc import Iterable

from mcp.types import CallToolResult, TextContent

from pysbx import Alert, Denial, Result
from pysbx._text import printable

MAX_STREAM_BYTES = 16_000  # of each of a command's two streams
MAX_PAGE_CHARACTERS = 32_000  # of a file, a listing or a diff
_MAX_NOTE_CHARACTERS = 500
_MAX_DENIALS = 10


def reply(text: str = "", notes: Iterable[str] = (), is_error: bool = False) -> CallToolResult:
    lines = "".join(f"[{printable(note)[:_MAX_NOTE_CHARACTERS]}]\n" for note in notes)
    whole = (_ended(text) if lines else text) + lines
    return CallToolResult(content=[TextContent(type="text", text=whole)], is_error=is_error)


def command_reply(done: Result, timed_out_after: float | None) -> CallToolResult:
    text = _stream(done.stdout, done.truncated)
    if done.stderr:
        text = f"{_ended(text)}[stderr]\n{_stream(done.stderr, done.truncated)}"
    if timed_out_after is None:
        notes = [f"exit status {done.returncode}"]
    else:
        notes = [f"timed out after {timed_out_after:g} s"]
    if done.truncated:
        notes.append(f"{done.dropped_bytes:,} bytes were cut. To see all, redirect it to a file")
    if done.limit:
        notes.append(f"the command met the sandbox's limit {done.limit}")
    notes += map(_denial_note, done.denials[:_MAX_DENIALS])
    if len(done.denials) > _MAX_DENIALS:
        notes.append(f"and {len(done.denials) - _MAX_DENIALS} more were blocked")
    notes += map(alert_note, done.alerts)
    return reply(text, notes, is_error=bool(done.returncode) or timed_out_after is not None)


def page_reply(lines: Iterable[str], first: int, count: int | None = None) -> CallToolResult:
    """Reply with as many lines as fit, from the one numbered `first`, and say how to get more."""
    page: list[str] = []
    notes, room, number = [], MAX_PAGE_CHARACTERS, 0
    for number, line in enumerate(lines, 1):
        if number < first:
            continue
        if len(page) == count or (page and len(line) > room):
            notes.append(f"there is more: go on with start_line={number}")
            break
        if len(line) > room:
            notes.append(f"line {number} was cut after {room:,} characters")
        page.append(line[:room])
        room -= len(line)
    if not page:
        notes.append(f"it ends at line {number}" if number else "it is empty")
    return reply("".join(page), notes)


def alert_note(alert: Alert) -> str:
    return f"tell the user: {alert.message}"


def _stream(content: bytes, is_either_cut: bool) -> str:
    if is_either_cut and len(content) == MAX_STREAM_BYTES:
        middle = MAX_STREAM_BYTES // 2
        content = b"%b\n[...]\n%b" % (content[:middle], content[middle:])
    return content.decode(errors="replace")


def _denial_note(denial: Denial) -> str:
    verdict = "probably blocked" if denial.inferred else "blocked"
    remedy = f"; only the user can allow it, with {denial.hint}" if denial.hint else ""
    reason = f" ({denial.reason})" if denial.reason else ""
    return f"the sandbox {verdict} {denial.operation}: {denial.target}{reason}{remedy}"


def _ended(text: str) -> str:
    return text if text.endswith("\n") or not text else f"{text}\n"
