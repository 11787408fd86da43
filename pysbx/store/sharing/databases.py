"""Share one project's rows of an SQLite database.

The database is never shared whole: its other rows and columns can hold logins and commands. The one
inside is opened only as a copy, since SQLite would follow a command's links.
"""

import os
import sqlite3
import time
from contextlib import closing
from typing import Any

from pysbx.policy.program_model import Database, Rows
from pysbx.store.copying import copy_content
from pysbx.store.fields import digest, remove_file
from pysbx.store.sharing.sides import Agreed, Sides, remove, replacing
from pysbx.store.tree import Tree

_SUFFIXES = ("", "-wal", "-shm")
_PATIENCE = 60  # seconds, since a command can make a query endless

Row = dict[str, Any]


def share_rows(database: Database, sides: Sides, is_idle: bool) -> None:
    """Rows go in only while the home `is_idle`, since no program may have the file open then."""
    if not os.path.isfile(sides.real):
        return  # only the program itself may give the real one its schema
    staged = f"{sides.state}.sqlite"
    try:
        with Tree(sides.home, widens=True) as home:
            is_new = not _stage(home, sides.inside, staged)
            with closing(_connect(sides.real)) as real, closing(_connect(staged)) as inside:
                if is_new:
                    _copy_schema(real, inside, database)
                _require_plain_tables(real, inside, database)
                exchange = _Exchange(database, sides, real, inside)
                exchange.send_out()
                has_changed = is_idle and (exchange.take_in() or is_new)
            if has_changed:
                with open(staged, "rb") as file, replacing(home, sides.inside) as fd:
                    copy_content(file.fileno(), fd)
                    # Without its log the old file has stale rows, which would go out as news.
                    for suffix in _SUFFIXES:
                        remove(home, sides.inside + suffix)
                exchange.agreed.save()
    except (sqlite3.Error, MemoryError, UnicodeError) as error:  # a message can quote any bytes
        raise OSError(str(error)) from None
    finally:
        for suffix in _SUFFIXES:
            remove_file(staged + suffix)


def _stage(home: Tree, path: str, staged: str) -> bool:
    for suffix in _SUFFIXES:
        remove_file(staged + suffix)
    for suffix in _SUFFIXES[:2]:
        if home.node(path + suffix):
            with home.open(path + suffix) as file, open(staged + suffix, "wb") as copy:
                copy_content(file.fd, copy.fileno())
    return os.path.exists(staged)


def _connect(path: str) -> sqlite3.Connection:
    connection = sqlite3.connect(path)
    deadline = time.monotonic() + _PATIENCE
    connection.set_progress_handler(lambda: time.monotonic() > deadline, 10**5)
    connection.execute("PRAGMA trusted_schema = OFF")
    connection.execute("PRAGMA cell_size_check = ON")
    connection.row_factory = sqlite3.Row
    return connection


def _require_plain_tables(
    real: sqlite3.Connection, inside: sqlite3.Connection, database: Database
) -> None:
    """Refuse what could compute rows without end from a small file, and so fill our memory."""

    def judge(action: int, *details: str | None) -> int:
        is_in_a_view = action == sqlite3.SQLITE_SELECT and details[-1] is not None
        return sqlite3.SQLITE_DENY if is_in_a_view else sqlite3.SQLITE_OK

    inside.set_authorizer(judge)
    for table in database.tables:
        query = f"PRAGMA table_xinfo({_quoted(table.name)})"
        ours, theirs = (
            {x["name"] for x in each.execute(query) if x["hidden"]} for each in (real, inside)
        )
        if theirs - ours:  # a generated column, or a virtual table
            raise sqlite3.Error(f"its table {table.name} is not a plain one")
        inside.execute(f"SELECT * FROM {_quoted(table.name)} WHERE 0")
    inside.set_authorizer(None)


def _copy_schema(real: sqlite3.Connection, inside: sqlite3.Connection, database: Database) -> None:
    query = "SELECT sql FROM sqlite_master WHERE sql NOT NULL AND name NOT GLOB 'sqlite_*'"
    with inside:
        for (statement,) in real.execute(query):
            inside.execute(statement)
        for table in database.versions:
            for row in real.execute(f"SELECT * FROM {_quoted(table)}"):
                _insert(inside, table, dict(row))


class _Exchange:
    def __init__(
        self, database: Database, sides: Sides, real: sqlite3.Connection, inside: sqlite3.Connection
    ) -> None:
        self.agreed = Agreed(sides.state)
        self._real, self._inside = real, inside
        self._parameters = {"workspace": sides.workspace, "folder": os.path.dirname(database.path)}
        # The real schema names the columns, and those of each table's key.
        self._tables: dict[str, tuple[Rows, list[str], list[str]]] = {}
        for table in database.tables:
            about = real.execute(f"PRAGMA table_info({_quoted(table.name)})").fetchall()
            wanted = table.columns or [each["name"] for each in about]
            columns = [each["name"] for each in about if each["pk"] or each["name"] in wanted]
            if not (key := [each["name"] for each in about if each["pk"]]):
                raise sqlite3.Error(f"it has no table {table.name} with a primary key")
            self._tables[table.name] = (table, columns, key)

    def send_out(self) -> None:
        here = self._rows(self._inside)
        with self._real:
            self._real.execute("BEGIN IMMEDIATE")
            there = self._rows(self._real)
            steps = self.agreed.steps(_stamps(there), _stamps(here))
            sent = [key for key, step in steps if step in ("out", "conflict")]
            for key in sent:
                self._put(self._real, key, here[key], is_there=key in there)
            there = self._rows(self._real) if sent else there
            if strays := [key for key in sent if key not in there]:
                raise sqlite3.Error(f"the row {strays[0]:.100} does not belong to this project")
        self.agreed.update({key: (_stamp(there[key]), _stamp(here[key])) for key in sent})
        self.agreed.save()

    def take_in(self) -> bool:
        there, here = self._rows(self._real), self._rows(self._inside)
        steps = self.agreed.steps(_stamps(there), _stamps(here))
        with self._inside:
            for key, _ in steps:
                if key in there:
                    self._put(self._inside, key, there[key], is_there=key in here)
                elif key in here:
                    self._change(self._inside, key, here[key], "DELETE FROM {table}", [])
        here = self._rows(self._inside)
        self.agreed.clear()
        self.agreed.update({k: (_stamp(there[k]), _stamp(here[k])) for k in there if k in here})
        return bool(steps)

    def _rows(self, connection: sqlite3.Connection) -> dict[str, Row]:
        rows = {}
        for name, (table, columns, key) in self._tables.items():
            listed = ", ".join(f"{_quoted(name)}.{_quoted(each)}" for each in columns)
            query = f"SELECT {listed} FROM {_quoted(name)} WHERE {table.where}"
            for values in connection.execute(query, self._parameters):
                row = dict(zip(columns, values, strict=True))  # not as a command has spelt them
                rows[f"{name}:{[row[each] for each in key]!a}"] = row
        return rows

    def _put(self, connection: sqlite3.Connection, key: str, row: Row, is_there: bool) -> None:
        if is_there:
            assignments = ", ".join(f"{_quoted(each)} = ?" for each in row)
            self._change(
                connection, key, row, f"UPDATE {{table}} SET {assignments}", [*row.values()]
            )
        else:
            table = self._tables[key.partition(":")[0]][0]
            _insert(connection, table.name, dict(table.defaults) | row)

    def _change(
        self, connection: sqlite3.Connection, key: str, row: Row, start: str, values: list[Any]
    ) -> None:
        table, _, columns = self._tables[key.partition(":")[0]]
        condition = " AND ".join(f"{_quoted(each)} IS ?" for each in columns)
        statement = f"{start.replace('{table}', _quoted(table.name))} WHERE {condition}"
        connection.execute(statement, [*values, *(row[each] for each in columns)])


def _insert(connection: sqlite3.Connection, table: str, row: Row) -> None:
    """A row with that key, which may be another project's, stays as it is."""
    columns, marks = ", ".join(map(_quoted, row)), ", ".join("?" * len(row))
    statement = f"INSERT INTO {_quoted(table)} ({columns}) VALUES ({marks}) ON CONFLICT DO NOTHING"
    connection.execute(statement, [*row.values()])


def _stamps(rows: dict[str, Row]) -> dict[str, str]:
    return {key: _stamp(row) for key, row in rows.items()}


def _stamp(row: Row) -> str:
    return digest(ascii([*row.values()]).encode())


def _quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'
