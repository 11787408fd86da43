"""Find which paths of the tables in pysbx.policy.home exist for this user."""

import os
from collections.abc import Iterable

from pysbx.policy.home import TOOL_HOMES
from pysbx.policy.secrets import fits


class Finder:
    """Lists each folder once, which is quicker than asking for every name of the tables."""

    def __init__(self, assigned: Iterable[tuple[str, str]]) -> None:
        """`assigned` are the variables that the profile sets."""
        self._variables = {os.fsencode(name): os.fsencode(value) for name, value in assigned}
        self._variables = os.environb._data | self._variables  # type: ignore[attr-defined]
        self._starts = {"~": os.path.join("/", os.path.expanduser("~")).rstrip("/")}
        self._listings: dict[str, frozenset[str]] = {}

    def variable(self, name: str) -> str:
        value = self._variables.get(name.encode())
        return os.fsdecode(value) if value else ""

    def start(self, word: str) -> str:
        """Return the folder that ~ or $NAME stands for, or "" if it stands for none."""
        if word not in self._starts:
            value = self.variable(word[1:]).partition(":")[0]  # GOPATH is a list
            if value[:1] != "/":
                above, _, rest = TOOL_HOMES.get(word, "").partition("/")
                value = f"{self.start(above)}/{rest}" if above else ""
            self._starts[word] = value.rstrip("/")
        return self._starts[word]

    def existing(self, paths: Iterable[str]) -> list[str]:
        """Return those that may exist, with their variables and their * expanded."""
        found = []
        for path in paths:
            word, _, rest = path.partition("/")
            if not (start := self.start(word)):
                continue
            first = rest.partition("/")[0]
            if rest and "*" not in first and first not in self._names_in(start):
                continue
            whole = f"{start}/{rest}" if rest else start
            if "*" in rest:
                folder, _, pattern = whole.rpartition("/")
                names = [name for name in self._names_in(folder) if name[0] != "."]
                found += [f"{folder}/{name}" for name in sorted(names) if fits(name, pattern)]
            elif first == rest or os.access(whole, os.F_OK):
                found.append(whole)
        return found

    def _names_in(self, folder: str) -> frozenset[str]:
        if folder not in self._listings:
            try:
                self._listings[folder] = frozenset(os.listdir(folder))
            except OSError:
                self._listings[folder] = frozenset()
        return self._listings[folder]
