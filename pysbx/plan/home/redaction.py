"""Show a settings file without its secrets, or show nothing of it.

A file in which nothing looks like a secret is shown as it is. Any other is parsed, and written
anew without the secrets and the comments. The parsers are slow to import, so only then they are.
"""

import os
import stat
from collections.abc import Callable
from typing import Any

from pysbx._native.calls import open_exact
from pysbx.git import redaction as git
from pysbx.git.config import parse_config
from pysbx.git.reading import read_start
from pysbx.policy.model import Copy, Format
from pysbx.policy.secret_values import is_secret_name, may_hold_a_secret, shown_value

LARGEST_SETTINGS = 2**16  # bytes; nothing is shown of a larger file
_LARGEST_PUBLIC = 2**24
_LARGEST_OF_A_PROGRAM = 2**26
_NO_SECTION = "\0"


def import_parsers() -> None:
    """Import them now, for a process that may import nothing once a command has run."""
    import configparser  # noqa: F401
    import encodings.utf_16  # noqa: F401
    import json  # noqa: F401
    import tomllib  # noqa: F401
    import xml.etree.ElementTree  # noqa: F401

    _xml(b"<a/>")


def read_settings(path: str, most: int = LARGEST_SETTINGS) -> bytes | None:
    """Return what a real path holds, or None for a large file, a locked one or a FIFO."""
    try:
        fd = open_exact(path)  # a running command may have swapped in a link to another secret
    except OSError:
        return None
    try:
        content = read_start(opened := f"/proc/self/fd/{fd}", most + 1)
        is_known = os.access(opened, os.R_OK) and not stat.S_ISFIFO(os.fstat(fd).st_mode)
    finally:
        os.close(fd)
    return content if is_known and len(content) <= most else None


def content_of(copy: Copy) -> bytes:
    if copy.edits:
        from pysbx.plan.home.program_settings import edited

        is_there = os.path.lexists(copy.source)
        content = read_settings(copy.source, _LARGEST_OF_A_PROGRAM) if is_there else b""
        return edited(content, copy.edits, copy.source)
    most = _LARGEST_PUBLIC if copy.format in ("public", "git") else LARGEST_SETTINGS
    shown = without_secrets(read_settings(copy.source, most) or b"", copy.format)
    if not (renames := dict(copy.renames)):
        return shown
    settings = parse_config(shown)
    return git.as_config([x._replace(value=renames.get(x.value, x.value)) for x in settings])


def without_secrets(content: bytes, format: Format) -> bytes:
    if format == "public":
        return content
    if format == "git":
        return git.without_secrets(content)
    text = os.fsdecode(content.removeprefix(b"\xef\xbb\xbf"))
    if format != "xml" and "\0" not in text and not may_hold_a_secret(text):
        return content
    try:
        return _xml(content) if format == "xml" else os.fsencode(_REWRITERS[format](text))
    except (ValueError, SyntaxError, LookupError, RecursionError):
        return b""


def _ini(text: str, delimiters: str = "=:") -> str:
    import configparser

    parser = configparser.RawConfigParser(
        delimiters=tuple(delimiters), strict=False, allow_no_value=True, default_section=""
    )
    parser.optionxform = str  # type: ignore[assignment,method-assign]
    try:
        parser.read_string(f"[{_NO_SECTION}]\n{text}")
    except (configparser.Error, AttributeError) as error:
        raise ValueError from error
    lines = []
    for section in parser.sections():
        if shown_value(section, section) != section:
            continue
        lines += [f"[{section}]"] * (section != _NO_SECTION)
        for name, value in parser.items(section):
            # A line with no value may be the rest of a secret, or set one after a space.
            shown = value and shown_value(name, value)
            if shown and shown_value("", name) == name:
                lines.append(f"{name}={shown}".replace("\n", "\n    "))
    return "".join(f"{line}\n" for line in lines).replace("\0", "")


def _flat(text: str, delimiters: str = "=") -> str:
    """In .npmrc and its kin, an indented line is a setting like any other."""
    return _ini("\n".join(line.strip() for line in text.splitlines()), delimiters)


def _properties(text: str) -> str:
    lines = "\n".join(line.lstrip() for line in text.splitlines())
    return _flat(lines.replace("\\\n", "").replace("\n!", "\n#"), "=: ").replace("== ", "=")


def _toml(text: str) -> str:
    import json
    import tomllib

    def spelt(name: str, value: Any) -> str | None:
        if isinstance(value, bool):
            return str(value).lower()
        if is_secret_name(name) or shown_value("", name) != name:
            return None
        if isinstance(value, dict):
            return f"{{ {', '.join(pairs(value))} }}"
        if isinstance(value, list):
            items = [spelt(name, each) for each in value]
            return None if None in items else f"[{', '.join(map(str, items))}]"
        if isinstance(value, str):
            shown = shown_value(name, value)
            return None if shown is None else json.dumps(shown, ensure_ascii=False)
        return str(value)

    def pairs(table: dict[str, Any]) -> list[str]:
        values = (
            (json.dumps(name, ensure_ascii=False), spelt(name, table[name])) for name in table
        )
        return [f"{name} = {value}" for name, value in values if value is not None]

    return "".join(f"{pair}\n" for pair in pairs(tomllib.loads(text)))


def _xml(content: bytes) -> bytes:
    from xml.etree import ElementTree

    root = ElementTree.fromstring(content)
    for element in root.iter():
        element.tag = element.tag.rpartition("}")[2]
    before = ElementTree.tostring(root)
    for element in list(root.iter()):
        element[:] = [child for child in element if not _is_secret_element(child)]
        element.text = element.text and shown_value("", element.text)
        element.attrib = {
            name: shown
            for name, value in element.attrib.items()
            if (shown := shown_value("" if name == "key" else name, value)) is not None
        }
    after: bytes = ElementTree.tostring(root)
    return content if after == before and b"<!--" not in content else after


def _is_secret_element(element: Any) -> bool:
    """An element is named by its tag, by NuGet's `key` or by the `name` in Maven's properties."""
    names = (element.tag, element.get("key", ""), element.findtext("name", ""))
    return element.tag in ("master", "httpHeaders") or any(
        is_secret_name(name) for name in names if " " not in name
    )


_REWRITERS: dict[Format, Callable[[str], str]] = {
    "ini": _ini,
    "flat": _flat,
    "properties": _properties,
    "toml": _toml,
    "text": lambda _: "",  # no parser is at hand
}
