"""Parse git's configuration files, as git-config(1) describes them.

git stops at a syntax error. This parser carries on, since finding too much only protects more.
"""

import os
from typing import NamedTuple

_BLANKS = " \t\r"
_ESCAPES = {"n": "\n", "t": "\t", "b": "\b"}


class Setting(NamedTuple):
    key: str  # `section.name` in lower case, without the subsection
    subsection: str
    value: str


def parse_config(content: bytes) -> list[Setting]:
    """Return every setting in a file, in order. A name alone has the value "true"."""
    text = os.fsdecode(content.removeprefix(b"\xef\xbb\xbf")).replace("\r\n", "\n")
    settings = []
    section = subsection = ""
    lines = text.split("\n")[::-1]
    while lines:
        line = lines.pop().lstrip(_BLANKS)
        if line.startswith("["):
            section, subsection, line = _take_headers(line)
        if not line or line[0] in "#;":
            continue
        name, equals, rest = line.partition("=")
        value = _take_value(rest, lines).partition("\0")[0] if equals else "true"
        settings.append(Setting(f"{section}.{name.rstrip(_BLANKS).lower()}", subsection, value))
    return settings


def from_dotted_name(name: str, value: str) -> Setting:
    """Return the setting that `git -c NAME=VALUE` makes."""
    section, _, rest = name.partition(".")
    subsection, _, last = rest.rpartition(".")
    return Setting(f"{section}.{last}".lower(), subsection, value)


def is_on(settings: list[Setting], key: str) -> bool:
    """Say whether any of the settings turns a boolean on."""
    off = ("", "0", "false", "no", "off")
    return any(each.key == key and each.value.lower() not in off for each in settings)


def _take_headers(line: str) -> tuple[str, str, str]:
    """Return the section and subsection of a line's last header, and the text after it."""
    start = index = 0
    header = ""
    quoted = False
    while index < len(line):
        character = line[index]
        index += 1
        if quoted and character == "\\":
            index += 1
        elif character == '"':
            quoted = not quoted
        elif character == "]" and not quoted:
            header = line[start + 1 : index - 1]
            while index < len(line) and line[index] in _BLANKS:
                index += 1
            if not line.startswith("[", index):
                break
            start = index
    name, _, quoted_part = header.partition('"')
    section, _, dotted_part = name.rstrip(_BLANKS).lower().partition(".")
    parts = (part.replace("\\", "") for part in quoted_part[:-1].split("\\\\"))
    return section, "\\".join(parts) or dotted_part, line[index:]


def _take_value(text: str, lines: list[str]) -> str:
    """Return the value that starts with `text`, and take the lines that continue it."""
    if not ('"' in text or "\\" in text or "#" in text or ";" in text):
        return text.strip(_BLANKS)
    value: list[str] = []
    kept = 0  # how much of the value is more than trailing blanks
    quoted = False
    characters = iter(text)
    while (character := next(characters, None)) is not None:
        if not quoted and character in "#;":
            break
        if not quoted and character in _BLANKS:
            if value:
                value.append(character)
            continue
        if character == '"':
            quoted = not quoted
        elif character != "\\":
            value.append(character)
        elif escaped := next(characters, None):
            value.append(_ESCAPES.get(escaped, escaped))
        elif lines:
            characters = iter(lines.pop())
        kept = len(value)
    return "".join(value[:kept])
