"""The file policy as a table of real paths, and the one function that reads it."""

import os

from pysbx._typing import Literal, NamedTuple
from pysbx.paths.resolve import parent_of
from pysbx.profile.model import Access

# Who made an entry: the profile, a pattern, the protection of .git and its kin, the protection
# of pysbx's own files, or the view itself.
Source = Literal["rule", "glob", "metadata", "own", "view"]

# What bwrap's --dev provides.
DEVICES = ("/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom", "/dev/tty")


class Entry(NamedTuple):
    access: Access
    origin: str
    source: Source = "rule"
    is_folder: bool = True
    placeholders: tuple[str, ...] = ()  # folders to hold on the host, topmost first


class Skipped(NamedTuple):
    path: str
    origin: str
    reason: str


NOTHING_GRANTED = Entry("hidden", "no rule grants it", "view")


class FilePolicy:
    def __init__(self) -> None:
        self.entries: dict[str, Entry] = {"/": NOTHING_GRANTED}
        self.links: dict[str, str] = {}  # the symlinks through which grants were named
        self.pinned: set[str] = set()  # folders that must keep their place, though writable
        self.pinned_links: set[str] = set()
        self.may_vanish: set[str] = set()  # denied by a pattern alone, so free to be created
        self.skipped: list[Skipped] = []
        self.unrestricted = False
        # Where an earlier command may have written. It rests on nothing that one could have made.
        self.worst_case = self

    def deciding(self, path: str) -> tuple[str, Entry]:
        """The deepest entry at or above a real path, which decides its access."""
        entries = self.entries
        while path not in entries:
            path = parent_of(path)
        return path, entries[path]

    def access(self, path: str) -> Access:
        return self.deciding(path)[1].access

    def surrounding(self, path: str) -> Access:
        """The access that a path would have without an entry of its own."""
        return "hidden" if path == "/" else self.access(parent_of(path))

    def changes(self) -> list[tuple[str, Entry]]:
        """The entries that differ from their surroundings, parents first."""
        return [
            (path, entry)
            for path, entry in sorted(self.entries.items())
            if entry.access != self.surrounding(path) or entry.access == "private"
        ]

    def placeholders(self) -> list[str]:
        """The folders that the launch must hold on the host, parents first."""
        return sorted({path for entry in self.entries.values() for path in entry.placeholders})

    def can_replace(self, path: str) -> bool:
        """Whether both the policy and the host let the command put something else at a path."""
        while path != "/" and self.surrounding(path) == "write":
            path = parent_of(path)
            if may_change(path):
                return True
        return False


def may_change(path: str) -> bool:
    """Whether the host lets this user write a path. Its owner can always chmod it first."""
    try:
        return os.access(path, os.W_OK) or (
            os.stat(path).st_uid == os.getuid() and not os.statvfs(path).f_flag & os.ST_RDONLY
        )
    except FileNotFoundError:  # it has just gone, as placeholders do, so it can be made anew
        return True
    except OSError:
        return False
