"""Putting other people's text into our messages."""

import shlex
from collections.abc import Iterable


def printable(text: str) -> str:
    """Escape whatever a terminal would act on, and bytes that are not UTF-8."""
    if text.isprintable():
        return text
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def as_option(flag: str, value: str) -> str:
    """Return an option that can be pasted into a shell."""
    return f"{flag} {shlex.quote(value)}"


def suggestion(word: str, valid: Iterable[str]) -> str:
    """Return the fix for a misspelt word: the nearest valid one, or else all of them."""
    import difflib

    choices = list(valid)
    nearest = difflib.get_close_matches(word[:100].strip().lower(), choices, n=1)
    return f"did you mean {nearest[0]}?" if nearest else f"use one of: {', '.join(choices)}"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
