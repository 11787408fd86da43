"""Find the paths that a command complained of, in the words of C, Python, Node, Rust, Go and Java.

Nothing here looks at a file or at the policy.
"""

from __future__ import annotations

import os
import re
from typing import NamedTuple

_MAX_LINES = 200
_MAX_LINE_LENGTH = 1000
_CONTEXT_LINES = 6

# Left uncompiled, since the command line imports this module before it knows of any failure.
READ_ONLY = r"read-only file system|\bEROFS\b|\bReadOnlyFilesystem"
_SYMPTOM = (
    rf"(?i)(?P<read_only>{READ_ONLY})"
    r"|(?P<forbidden>permission denied|\bEACCES\b|\bAccessDeniedException)"
    r"|(?P<absent>no such file|directory nonexistent|\bENOENT\b|\bNoSuchFileException)"
    r"|(?P<in_the_way>not a directory|\bENOTDIR\b)|(?P<taken>file exists|\bEEXIST\b)"
)
# These name no errno, or the wrong one: Java's "Could not create local repository at /a/b",
# virtualenv's "not write-able at /a", and Node's recursive mkdir, which gives ENOENT for EROFS.
_GAVE_UP = (
    r"(?i)(?:(?:cannot|can't|could not|couldn't|failed to|unable to) (?:create|make)"
    r"(?: (?!from )[a-z]+){0,5}:?|not write?-?able at|ENOENT: [a-z ]+, mkdir)"
    r" ['\"`]?(/[^'\"`]*?)(?:['\"`]| -> |: |\.?$)"
)
_ESCAPES = r"\x1b\[[0-9;?]*[A-Za-z]"
_QUOTED = r"""(?:(?<!\w)|(?<=\bb))('[^']+'|"[^"]+"|\u2018[^\u2019]+\u2019|`[^`]+`|`[^']+')"""
# What stands before an unquoted name: "cannot open output file", or Go's bare "open".
_LEAD = (
    r"(?i)(?:(?:cannot|can't|could not|couldn't|failed to|unable to) \w+|open|mkdir|remove)"
    r"(?: (?:config|directory|file|in|output|temporary))* "
)
# Node's sockets, Java's exceptions and Ruby put an unquoted name last.
_NAME_AT_THE_END = r"(?:\bconnect EACCES|(?:Denied|File)Exception:| @ \w+ -) (.+?)(?: \(Errno.*)?$"
_WRITING = r"(?i)\b(?:creat|touch|writ|mkdir|makedirs|truncat|output|initiali[sz])"
_CHANGING_THE_FOLDER = r"(?i)\b(?:remov|unlink|rmdir|mov[ei]|renam|lock\b)"
_MAKING_A_FOLDER = r"(?i)mkdir|makedirs|creat\w* ?(?:\w+ ){0,2}(?:dir|folder|repository|cache)"
# Seen from here, these would be the launcher's own.
_OF_THE_PROCESS = ("/proc/", "/dev/fd/", "/dev/std")


class Complaint(NamedTuple):
    """One reading of a line. The last three fields are as far as its words tell."""

    name: str
    symptom: str  # a group of _SYMPTOM, or "gave_up" if the line names no cause
    writing: bool
    changes_folder: bool
    makes_folder: bool


def plain_text(output: bytes) -> str:
    return re.sub(_ESCAPES, "", os.fsdecode(output))


def complaints_in(text: str) -> list[list[Complaint]]:
    """Return, for each line that tells of a refused path, its readings, the likeliest first."""
    lines = [line for line in text.splitlines() if 0 < len(line) <= _MAX_LINE_LENGTH]
    has_symptom, gave_up = re.compile(_SYMPTOM).search, re.compile(_GAVE_UP).search
    found: dict[object, tuple[re.Match[str], int]] = {}
    for number, line in enumerate(lines):
        match = has_symptom(line)
        if not match or (", mkdir '" in line and match.lastgroup == "absent"):
            match = gave_up(line) or match
        if match:
            # Rust repeats one bare cause below many different paths.
            found.setdefault(number if "(os error" in line else line, (match, number))
    return [
        _readings(match, lines[max(number - _CONTEXT_LINES, 0) : number])
        for match, number in list(found.values())[-_MAX_LINES:]
    ]


def _readings(match: re.Match[str], earlier: list[str]) -> list[Complaint]:
    line, symptom = match.string, match.lastgroup or "gave_up"
    names = [match[1]] if symptom == "gave_up" else _names_near(match)
    if not names and "(os error" in line:
        names, line = _names_above(earlier)
    # In Python's traceback, only the frame above says which call failed.
    frame = " ".join(earlier[-3:]) if "[Errno " in line else ""
    readings = []
    for name in names:
        if "\0" in name or name.startswith(_OF_THE_PROCESS) or re.search(_SYMPTOM, name):
            continue
        words = line.replace(name, "")
        changes_folder = bool(re.search(_CHANGING_THE_FOLDER, words))
        makes_folder = bool(re.search(_MAKING_A_FOLDER, words + frame))
        is_plain = symptom in ("read_only", "taken", "gave_up")
        writing = changes_folder or makes_folder or is_plain or bool(re.search(_WRITING, words))
        readings.append(Complaint(name, symptom, writing, changes_folder, makes_folder))
    return readings


def _quoted_names(line: str) -> list[str]:
    # Of two paths, the second is the one being written.
    return [name[1:-1] for name in reversed(re.findall(_QUOTED, line)[-2:])]


def _names_near(symptom: re.Match[str]) -> list[str]:
    line = symptom.string
    if at_the_end := re.search(_NAME_AT_THE_END, line):
        return [at_the_end[1]]
    quoted, bare = _quoted_names(line), _name_before(symptom)
    return [*quoted, bare] if bare.startswith("/") or (bare and not quoted) else quoted


def _name_before(symptom: re.Match[str]) -> str:
    """Return NAME from "cat: NAME: Permission denied" or "sh: cannot create NAME: ...", or ""."""
    before = symptom.string[: symptom.start()].rstrip(": (").removesuffix(": connect")
    speaker, _, name = before.rpartition(": ")
    if " /" in name:
        return name[name.rindex(" /") + 1 :]
    if lead := re.match(_LEAD, name):
        return name[lead.end() :]
    is_prose = not name.startswith("/") and (" " in name or not (speaker or "/" in name))
    return "" if is_prose else name


def _names_above(earlier: list[str]) -> tuple[list[str], str]:
    """Return the names in the nearest of the lines above Rust's "Caused by:", and that line."""
    for line in reversed(earlier):
        if names := _quoted_names(line) or re.findall(r" (/.+)", line):
            return names, line
    return [], ""
