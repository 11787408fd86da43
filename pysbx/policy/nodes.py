"""Typed access to the values of a JSON or TOML file."""

from __future__ import annotations

import json
from typing import TYPE_CHECKING, Any

from pysbx._errors import BadValueError, ProfileError
from pysbx._text import suggestion
from pysbx.paths.typed import file_name_text

if TYPE_CHECKING:
    from typing import TypeVar

    _T = TypeVar("_T")

_TYPES = {
    dict: "an object",
    list: "a list",
    str: "text",
    bool: "true or false",
    int: "a number",
}


class Node:
    """A value that knows where it is, so that an error can name the field."""

    def __init__(self, value: Any, source: str, place: str = "") -> None:
        self.value = value
        self.source = source
        self.place = place

    def __getitem__(self, key: str) -> Node:
        name = key if key.isidentifier() else f'"{key:.100}"'
        return Node(self.to(dict).get(key), self.source, f"{self.place}.{name}".lstrip("."))

    @property
    def origin(self) -> str:
        return f"{self.place} in {self.source}" if self.place else self.source

    def error(self, cause: str, fix: str = "") -> ProfileError:
        return ProfileError(f"{self.origin}: {cause}.", fix=fix)

    def to(self, wanted: type[_T], default: _T | None = None) -> _T:
        value = default if self.value is None else self.value
        if type(value) is not wanted:
            is_table = wanted is dict and self.source.endswith(".toml")
            kind = "a table" if is_table else _TYPES[wanted]
            raise self.error("it is missing" if value is None else f"it takes {kind}")
        return value

    def section(self, key: str) -> Node:
        """Return a table that may be left out, and is then empty."""
        found = self[key]
        return Node(found.to(dict, {}), found.source, found.place)

    def members(self) -> dict[str, Node]:
        return {key: self[key] for key in self.to(dict, {})}

    def items(self) -> list[Node]:
        values = enumerate(self.to(list, []))
        return [Node(value, self.source, f"{self.place}[{index}]") for index, value in values]

    def one_of(self, *words: str) -> str:
        word = self.to(str)
        if word not in words:
            raise self.error(f"{word!r:.60} is not a valid value", suggestion(word, words))
        return word

    def only_keys(self, *keys: str) -> None:
        for key in self.to(dict, {}):
            if key not in keys:
                raise self.error(f"unknown key {key!r:.60}", suggestion(key, keys))

    def path_text(self) -> str:
        text = self.to(str)
        try:
            return file_name_text(text)
        except BadValueError as problem:
            raise self.error(str(problem), problem.fix) from None


def parse_json(text: str, source: str) -> Node:
    try:
        return Node(json.loads(text, object_pairs_hook=_without_repeats), source)
    except (ValueError, RecursionError) as error:
        raise ProfileError(f"{source} is not valid JSON: {error}.") from None


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """The later of two `entries` would silently drop the denies of the earlier."""
    members: dict[str, Any] = {}
    for key, value in pairs:
        if key in members:
            raise ValueError(f"the key {key!r:.60} appears twice")
        members[key] = value
    return members
