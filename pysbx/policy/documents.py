"""A program's settings file as nested tables, whose parts are named by dotted keys."""

import json
import tomllib
from collections.abc import Iterator
from fnmatch import fnmatchcase
from typing import Any

import json5
import tomli_w

from pysbx._errors import ProfileError

FORMATS = ("json", "jsonc", "toml", "env")
LARGEST_DOCUMENT = 2**26  # bytes
_DEEPEST = 64  # far below what the recursive functions on a document can take

Document = dict[str, Any]
Keys = tuple[str, ...]


def parse(content: bytes, format: str) -> Document:
    """Raise ValueError unless the content is a table."""
    text = content.decode("utf-8-sig")
    if format == "env":
        lines = (line.strip().removeprefix("export ").partition("=") for line in text.splitlines())
        return {name.strip(): value for name, is_set, value in lines if is_set and name[:1] != "#"}
    loads: Any = {"json": json.loads, "jsonc": json5.loads, "toml": tomllib.loads}[format]
    try:
        document = loads(text) if text.strip() else {}
    except RecursionError:
        raise ValueError("it is nested too deeply") from None
    if not isinstance(document, dict):
        raise ValueError("it is not a table of settings")
    level: list[Any] = [document]
    for _ in range(_DEEPEST):
        groups = (each.values() if isinstance(each, dict) else each for each in level)
        level = [each for group in groups for each in group if isinstance(each, dict | list)]
    if level:
        raise ValueError("it is nested too deeply")
    return document


def parse_settings(content: bytes | None, format: str, path: str) -> Document:
    try:
        if content is None or len(content) > LARGEST_DOCUMENT:
            raise ValueError("it is locked, or larger than 64 MiB")
        return parse(content, format)
    except ValueError as error:
        raise ProfileError(f"cannot read the settings in {path}: {error}.", fix="mend it") from None


def unparse(document: Document, format: str) -> bytes:
    if format == "env":
        return "".join(f"{name}={value}\n" for name, value in document.items()).encode()
    return (
        tomli_w.dumps(document) if format == "toml" else json.dumps(document, indent=2)
    ).encode()


def select(value: Any, dotted: str) -> list[Any]:
    """Return all that a dotted key names. Each part may have wildcards, and "." is the whole."""
    found = [value]
    for part in filter(None, dotted.split(".")):
        tables = (each for each in found if isinstance(each, dict))
        found = [table[name] for table in tables for name in table if fnmatchcase(name, part)]
    return found


def is_among(keys: Keys, patterns: tuple[str, ...]) -> bool:
    """Say whether some dotted key names this place, or a table around it."""
    return any(
        len(parts) <= len(keys) and all(map(fnmatchcase, keys, parts))
        for parts in (pattern.split(".") for pattern in patterns)
    )


def leaves(table: Document, above: Keys = ()) -> Iterator[tuple[Keys, Any]]:
    for name, value in table.items():
        if isinstance(value, dict) and value:
            yield from leaves(value, (*above, name))
        else:
            yield (*above, name), value


def assign(table: Document, keys: Keys, value: Any) -> None:
    for name in keys[:-1]:
        if not isinstance(table.get(name), dict):
            table[name] = {}
        table = table[name]
    table[keys[-1]] = value
