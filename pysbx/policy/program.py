"""Check the `[program]` table of a profile file, which says what an agent needs to run inside."""

import os
import re
from typing import Any, NoReturn

from pysbx._errors import ProfileError
from pysbx._text import suggestion
from pysbx.policy.documents import FORMATS, leaves
from pysbx.policy.program_model import (
    Database,
    History,
    Login,
    Program,
    Rows,
    Service,
    SettingsFile,
)

_BY_SUFFIX = {".json": "json", ".jsonc": "jsonc", ".toml": "toml", ".env": "env", ".md": "public"}


def read_program(value: object, file: str, workspace: str) -> Program:
    table = _Table(value, f"program in {file}")
    name = table.text("name")
    if not re.fullmatch(r"\w[\w-]{0,39}", name, re.ASCII):
        table.refuse("name", "up to 40 letters, digits and dashes")
    places = _Places(table, workspace)
    program = Program(
        name,
        places.folder,
        tuple(_settings(each, places) for each in table.tables("settings")),
        tuple(_login(each, places) for each in table.tables("logins")),
        tuple(_history(each, places) for each in table.tables("history")),
        tuple(_database(each, places) for each in table.tables("databases")),
        tuple(_service(each, places) for each in table.tables("services")),
        tuple(places.variables),
    )
    table.refuse_the_rest()
    return program


class _Table:
    """Hands each key's value out after checking its type, and knows which nobody asked for."""

    def __init__(self, value: object, where: str) -> None:
        if not isinstance(value, dict):
            raise ProfileError(f"{where}: it takes a table.")
        self._values: dict[str, Any] = value
        self._asked: list[str] = []
        self._inner: list[_Table] = []
        self.where = where

    def refuse(self, key: str, wanted: str) -> NoReturn:
        raise ProfileError(f"{key} of {self.where}: it takes {wanted}.")

    def text(self, key: str, default: str | None = None) -> str:
        value = self._take(key, default)
        return str(value) if _is_text(value) else self.refuse(key, "a text")

    def texts(self, key: str, default: tuple[str, ...] = ()) -> tuple[str, ...]:
        values = self._list(key, default)
        return tuple(values) if all(map(_is_text, values)) else self.refuse(key, "a list of texts")

    def pairs(self, key: str) -> tuple[tuple[tuple[str, ...], Any], ...]:
        value = self._take(key, {})
        return tuple(leaves(value)) if isinstance(value, dict) else self.refuse(key, "a table")

    def tables(self, key: str) -> "list[_Table]":
        """A text stands for a table with only a path."""
        values = ({"path": each} if isinstance(each, str) else each for each in self._list(key, ()))
        self._inner += (tables := [_Table(each, f"{key} of {self.where}") for each in values])
        return tables

    def refuse_the_rest(self) -> None:
        for key in self._values.keys() - self._asked:
            fix = suggestion(key, self._asked)
            raise ProfileError(f"{self.where}: unknown key {key!r:.100}.", fix=fix)
        for table in self._inner:
            table.refuse_the_rest()

    def _list(self, key: str, default: tuple[str, ...]) -> list[Any]:
        value = self._take(key, list(default))
        return value if isinstance(value, list) else [value]

    def _take(self, key: str, default: object) -> Any:
        self._asked.append(key)
        return self._values.get(key, default)


def _is_text(value: object) -> bool:
    return isinstance(value, str) and "\0" not in value


class _Places:
    def __init__(self, table: _Table, workspace: str) -> None:
        self._workspace = workspace
        self.variables: list[str] = []
        self.folder = os.path.normpath(self._expanded(table.text("folder")))
        if not self.folder.startswith("/"):
            table.refuse("folder", f"an absolute path, and not {self.folder!r:.100}")

    def path(self, text: str) -> str:
        text = text.replace("{slug}", _slug(self._workspace))
        return os.path.normpath(os.path.join(self.folder, self._expanded(text)))

    def source(self, text: str) -> str:
        """Return $NAME or #KEY as it is, and FILE#KEY with the file's whole path."""
        file, mark, key = text.rpartition("#")
        return f"{self.path(file)}{mark}{key}" if file else text

    def _expanded(self, text: str) -> str:
        """Expand a leading ${NAME:-default} and ~, as a shell does."""
        if match := re.match(r"\$\{(\w+):-([^}]*)\}", text):
            self.variables.append(match[1])
            text = (os.environ.get(match[1]) or match[2]) + text[match.end() :]
        return os.path.expanduser(text)


def _slug(path: str) -> str:
    """Return a path with a dash for all but letters and digits, counted as JavaScript counts."""
    return re.sub(r"[^A-Za-z0-9]", lambda match: "-" * (1 + (match[0] > "\uffff")), path)


def _settings(table: _Table, places: _Places) -> SettingsFile:
    path, kind = places.path(table.text("path")), table.text("format", "")
    if kind not in ("", *FORMATS, "public"):
        table.refuse("format", f"{', '.join(FORMATS)} or public")
    file = SettingsFile(
        path, kind, table.texts("keep"), table.texts("by_project"), table.pairs("set")
    )
    if any(file[2:]) and format_of(file, path) not in FORMATS:
        table.refuse("format", f"one of {', '.join(FORMATS)}, since its keys are named")
    return file


def format_of(file: SettingsFile, path: str) -> str:
    return file.format or _BY_SUFFIX.get(f".{path.rpartition('.')[2]}", "text")


def _login(table: _Table, places: _Places) -> Login:
    if not (keys := table.texts("keys")):
        table.refuse("keys", "the keys that a login or a refresh changes")
    return Login(places.path(table.text("path")), keys)


def _history(table: _Table, places: _Places) -> History:
    path, marker = places.path(table.text("path")), table.text("marker", "")
    if marker and ("/*/" not in path or "/" in marker):
        table.refuse("marker", "a file's name, and a path with a folder named *")
    return History(path, table.texts("names", ("*",)), marker, table.text("first_line", ""))


def _database(table: _Table, places: _Places) -> Database:
    rows = (
        Rows(
            each.text("name"),
            each.text("where"),
            each.texts("columns"),
            tuple((keys[0], value) for keys, value in each.pairs("defaults")),
        )
        for each in table.tables("tables")
    )
    return Database(places.path(table.text("path")), table.texts("versions"), tuple(rows))


def _service(table: _Table, places: _Places) -> Service:
    sources = (table.texts(key) for key in ("keys", "urls", "for_each", "only_with"))
    keys, urls, for_each, only_with = (tuple(map(places.source, each)) for each in sources)
    return Service(table.texts("hosts"), keys, urls, for_each, only_with)
