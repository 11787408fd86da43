"""What a profile says of a program that runs inside with the user's settings, login and history.

Paths are absolute, with links still in them. A source is $NAME, FILE#DOTTED.KEY, or #DOTTED.KEY for
a key in each table of `for_each`.
"""

from typing import Any, NamedTuple


class SettingsFile(NamedTuple):
    path: str  # its last part may have a *
    format: str = ""  # by its suffix, if empty
    keep: tuple[str, ...] = ()  # the keys that are shown although they look like secrets
    by_project: tuple[str, ...] = ()  # the tables whose keys are the paths of projects
    set: tuple[tuple[tuple[str, ...], Any], ...] = ()


class Login(NamedTuple):
    path: str
    keys: tuple[str, ...]  # only changes to these reach the real file


class History(NamedTuple):
    path: str  # a folder
    names: tuple[str, ...]
    marker: str  # the * in the path is the folder in which this file holds the workspace's path
    first_line: str  # the key in a file's first line that holds the workspace's path


class Rows(NamedTuple):
    name: str
    where: str
    columns: tuple[str, ...]  # all, if empty
    defaults: tuple[tuple[str, Any], ...]  # for the other columns of a new row


class Database(NamedTuple):
    path: str
    versions: tuple[str, ...]  # the tables that say which schema it has
    tables: tuple[Rows, ...]


class Service(NamedTuple):
    hosts: tuple[str, ...]
    keys: tuple[str, ...]  # names of variables, or sources of such names
    urls: tuple[str, ...]
    for_each: tuple[str, ...]
    only_with: tuple[str, ...]  # if any are given, it needs one of these or a URL


class Program(NamedTuple):
    name: str
    folder: str
    settings: tuple[SettingsFile, ...]
    logins: tuple[Login, ...]
    history: tuple[History, ...]
    databases: tuple[Database, ...]
    services: tuple[Service, ...]
    variables: tuple[str, ...]  # those that can move its files

    def then(self, child: "Program") -> "Program":
        """Add what a file that extends this one says of the same program, in front."""
        lists: Any = (first + second for first, second in zip(child[2:], self[2:], strict=True))
        return Program(self.name, child.folder, *lists)
