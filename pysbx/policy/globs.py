"""The syntax of deny patterns.

A pattern is first cut into pieces: one character, a backslash with the character after it, or a
whole `[...]` class. Later stages compare pieces, so an escaped character is never special.
"""

import os
from typing import Literal, NamedTuple

from pysbx._errors import ProfileError

MAX_PATTERN_LENGTH = 1024
MAX_ALTERNATIVES = 256

# Above this, only Hangul and compatibility forms decompose, and no range is searched for them.
_LAST_ACCENTED = 0x30FF

_Pieces = list[str]


class Part(NamedTuple):
    """A stretch of a name: any of the spellings, or one character that the ranges admit."""

    star: bool = False
    spellings: tuple[bytes, ...] = ()
    ranges: tuple[tuple[int, int], ...] = ()  # code points, both ends included
    negated: bool = False


class Step(NamedTuple):
    """What one name on a path must look like."""

    any_depth: bool  # `**/` came before it
    parts: tuple[Part, ...]


_STAR = Part(star=True)
_ANY_CHARACTER = Part(negated=True)


class _PatternError(Exception):
    def __init__(self, cause: str, fix: str) -> None:
        self.cause = cause
        self.fix = fix

    def about(self, text: str) -> ProfileError:
        shown = text if len(text) <= 80 else text[:77] + "..."
        shown = shown if shown.isprintable() else ascii(shown)
        return ProfileError(f"cannot use the pattern {shown}: {self.cause}.", fix=self.fix)


def is_pattern(text: str) -> bool:
    """Whether `text` has a `*`, a `?`, a closed class, `{a,b}`, or an escaped `[` or `{`."""
    if "*" in text or "?" in text or "\\[" in text or "\\{" in text:
        return True
    if "[" not in text and "{" not in text:
        return False
    pieces = _cut(text)
    return any(map(_is_class, pieces)) or any(commas for _, commas in _braces(pieces).values())


def split_pattern(text: str) -> tuple[str, str]:
    """Check a pattern, and split it into its literal leading folders and the rest."""
    try:
        _check_text(text)
        if text.startswith("!"):
            raise _PatternError(
                "a deny cannot be negated with !",
                "narrow the other patterns instead, or write \\! for a name that starts with !",
            )
        names = _split_names(_cut(text))
        literal = 0
        while literal < len(names) - 1 and not is_pattern(_without_escaped(names[literal])):
            literal += 1
        folders = "/".join(_plain(name) for name in names[:literal])
        rest = "/".join("".join(name) for name in names[literal:])
        if text.startswith("/"):
            folders = "/" + folders
        elif folders.startswith("~") and not text.startswith("~"):
            folders = "./" + folders  # a folder called "~", not the home folder
        elif not folders and not text.startswith("./"):
            _check_alternatives_are_relative(rest)
        _parse(rest)
    except _PatternError as problem:
        raise problem.about(text) from None
    return folders, rest


def parse_pattern(pattern: str) -> list[tuple[Step, ...]]:
    """The steps of each brace alternative of a pattern that is relative to its base."""
    try:
        _check_text(pattern)
        return _parse(pattern)
    except _PatternError as problem:
        raise problem.about(pattern) from None


def _check_text(text: str) -> None:
    if len(text) > MAX_PATTERN_LENGTH:
        raise _PatternError(
            f"it is longer than {MAX_PATTERN_LENGTH:,} characters",
            "split it into several patterns",
        )
    try:
        usable = b"\0" not in os.fsencode(text)
    except UnicodeEncodeError:
        usable = False
    if not usable:
        raise _PatternError("it has a character that no file name can hold", "remove the character")
    if (len(text) - len(text.rstrip("\\"))) % 2:
        raise _PatternError("it ends in a lone backslash", "write \\\\ for a backslash in a name")


def _check_alternatives_are_relative(pattern: str) -> None:
    for pieces in _expand(_cut(pattern)):
        if pieces[:1] == ["/"] or pieces[:2] == ["~", "/"]:
            raise _PatternError(
                "one of its alternatives starts with / or ~/",
                "write one pattern for each starting folder",
            )


def _cut(text: str) -> _Pieces:
    pieces = []
    may_close = True  # once one [ is unclosed, so is every later one
    start = 0
    while start < len(text):
        end = start + 1
        if text[start] == "\\":
            end += 1
        elif text[start] == "[" and may_close:
            class_end = _class_end(text, start)
            may_close = class_end is not None
            end = class_end or end
        piece = text[start:end]
        pieces.append("/" if piece == "\\/" else piece)
        start = end
    return pieces


def _class_end(text: str, start: int) -> int | None:
    first = start + 2 if text[start + 1 : start + 2] in ("!", "^") else start + 1
    at = first
    while at < len(text):
        if text[at] == "]" and at > first:
            return at + 1
        at += 2 if text[at] == "\\" else 1
    return None


def _is_class(piece: str) -> bool:
    return len(piece) > 2


def _plain(pieces: _Pieces) -> str:
    return "".join(piece[-1] for piece in pieces)


def _without_escaped(pieces: _Pieces) -> str:
    return "".join("_" if piece[0] == "\\" else piece for piece in pieces)


def _braces(pieces: _Pieces) -> dict[int, tuple[int, list[int]]]:
    """For each { that is closed, where its } and its own commas are."""
    closed = {}
    unclosed: list[tuple[int, list[int]]] = []
    for at, piece in enumerate(pieces):
        if piece == "{":
            unclosed.append((at, []))
        elif piece == "," and unclosed:
            unclosed[-1][1].append(at)
        elif piece == "}" and unclosed:
            start, commas = unclosed.pop()
            closed[start] = (at, commas)
    return closed


def _split_names(pieces: _Pieces) -> list[_Pieces]:
    """Split at the slashes outside `{a,b}`, and drop the empty names and `.`."""
    group_ends = {start: end for start, (end, commas) in _braces(pieces).items() if commas}
    names: list[_Pieces] = [[]]
    grouped_until = -1
    for at, piece in enumerate(pieces):
        grouped_until = max(grouped_until, group_ends.get(at, -1))
        if piece == "/" and at > grouped_until:
            names.append([])
        else:
            names[-1].append(piece)
    return [name for name in names if name not in ([], ["."], ["\\."])]


def _expand(pieces: _Pieces) -> list[_Pieces]:
    """Every brace alternative. The braces and commas that are left come back escaped."""
    groups = _braces(pieces)
    separators = {at for end, commas in groups.values() for at in (*commas, end)}
    outer: list[tuple[int, list[_Pieces], list[_Pieces]]] = []
    current: list[_Pieces] = [[]]
    for at, piece in enumerate(pieces):
        if at in groups:
            outer.append((at, current, []))
            current = [[]]
        elif at in separators:
            start, heads, choices = outer[-1]
            choices += current
            if not groups[start][1]:
                # A shell takes {a} literally and ripgrep as a, so a deny covers both.
                choices = [["\\{", *choice, "\\}"] for choice in choices] + [*filter(None, choices)]
            if len(heads) * len(choices) > MAX_ALTERNATIVES:
                raise _PatternError(
                    f"its braces make more than {MAX_ALTERNATIVES} alternatives",
                    "use * or a [...] class in their place, or split it into several patterns",
                )
            current = [[]]
            if piece == "}":
                outer.pop()
                current = [head + choice for head in heads for choice in choices]
        else:
            for alternative in current:
                alternative.append("\\" + piece if piece in ("{", ",", "}") else piece)
    return current


def _parse(pattern: str) -> list[tuple[Step, ...]]:
    # The scanner reads names as UTF-8, whatever the locale is.
    pieces = _cut(os.fsencode(pattern).decode("utf-8", "surrogateescape"))
    wildcards = {piece: _parse_class(piece) for piece in set(pieces) if _is_class(piece)}
    wildcards |= {"*": _STAR, "?": _ANY_CHARACTER}
    return [_parse_steps(alternative, wildcards) for alternative in _expand(pieces)]


def _parse_steps(pieces: _Pieces, wildcards: dict[str, Part]) -> tuple[Step, ...]:
    steps = []
    any_depth = False
    for name in _split_names(pieces):
        if _plain(name) == "..":
            raise _PatternError(
                "it has .. after a wildcard or in braces",
                "put .. before the first wildcard, or name the folder directly",
            )
        if name == ["*", "*"]:
            any_depth = True
        else:
            steps.append(Step(any_depth, _parse_name(name, wildcards)))
            any_depth = False
    if any_depth:
        # A matching folder is denied whole, so a final ** need not look any deeper than *.
        steps.append(Step(False, (_STAR,)))
    if not steps:
        raise _PatternError(
            "it, or one of its alternatives, is empty",
            "to deny a whole folder, give its path without a pattern",
        )
    return tuple(steps)


def _parse_name(pieces: _Pieces, wildcards: dict[str, Part]) -> tuple[Part, ...]:
    parts = []
    literal = ""
    for piece in pieces:
        if piece not in wildcards:
            literal += piece[-1]
            continue
        if literal:
            parts.append(Part(spellings=_spellings(literal)))
            literal = ""
        if piece != "*" or parts[-1:] != [_STAR]:
            parts.append(wildcards[piece])
    if literal:
        parts.append(Part(spellings=_spellings(literal)))
    return tuple(parts)


def _parse_class(piece: str) -> Part:
    negated = piece[1] in "!^"
    body = piece[2 if negated else 1 : -1]
    if "[:" in body and body.endswith(":"):
        raise _PatternError(
            "named classes such as [:digit:] are not supported",
            "list the characters instead, as in [0-9]",
        )
    if body == "/" and not negated:
        raise _PatternError("a class cannot match a slash", "write the slash without brackets")
    members = _class_members(body)
    ranges = []
    accented = []
    while members:
        width = 3 if len(members) >= 3 and members[1] == "-" else 1
        first, last = (member.removeprefix("\\") for member in (members[0], members[width - 1]))
        del members[:width]
        low, high = _code_point(first), _code_point(last)
        if low > high:
            raise _PatternError(
                f"the range {first}-{last} runs backwards",
                f"write {last}-{first}, or put the - last to match a hyphen",
            )
        ranges.append((low, high))
        accented += [first, last, *map(chr, range(max(low, 0xC0), min(high, _LAST_ACCENTED)))]
    if negated:
        return Part(ranges=tuple(ranges), negated=True)
    decomposed = {form for forms in map(_spellings, accented) if len(forms) > 1 for form in forms}
    return Part(spellings=tuple(sorted(decomposed)), ranges=tuple(ranges))


def _class_members(body: str) -> list[str]:
    """Each character of a class, with its backslash and its combining accents."""
    members: list[str] = []
    for character in body:
        if members and (members[-1] == "\\" or "\u0300" <= character <= "\u036f"):
            members[-1] += character
        else:
            members.append(character)
    return members


def _code_point(member: str) -> int:
    return ord(member if len(member) == 1 else _normalize("NFC", member)[0])


def _spellings(text: str) -> tuple[bytes, ...]:
    if text.isascii():
        return (text.encode(),)
    forms = dict.fromkeys((text, _normalize("NFC", text), _normalize("NFD", text)))
    return tuple(form.encode("utf-8", "surrogateescape") for form in forms)


def _normalize(form: Literal["NFC", "NFD"], text: str) -> str:
    import unicodedata  # few patterns need it, and every launch would pay for the import

    return unicodedata.normalize(form, text)
