"""The file policy as a table of real paths, and the one function that reads it."""

import os
from collections.abc import Mapping, Set
from types import MappingProxyType
from typing import Literal, NamedTuple

from pysbx.paths.placeholder_kinds import PlaceholderKind
from pysbx.paths.resolve import parent_of
from pysbx.policy.model import Access

# Who made an entry: the profile, a pattern, the hiding of secrets, the protection of .git and its
# kin, the protection of pysbx's own files, the agent profile's list, or the view itself.
Source = Literal["rule", "glob", "secret", "metadata", "own", "list", "view"]

# What bwrap's --dev provides.
DEVICES = ("/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom", "/dev/tty")


class Entry(NamedTuple):
    access: Access
    origin: str
    source: Source = "rule"
    is_folder: bool = True
    placeholders: tuple[str, ...] = ()  # the missing parts of its path, topmost first
    placeholder: PlaceholderKind = "socket"  # what holds the last of those
    shown: bytes | None = None  # what a denied path reads as, unless reading it fails


class Skipped(NamedTuple):
    path: str
    origin: str
    reason: str


class Layered(NamedTuple):
    """A place that shows a real folder with private layers over it, or a part of that."""

    real: str
    below: str  # the part's path from there, with its first slash; empty for the whole


NOTHING_GRANTED = Entry("hidden", "no rule grants it", "view")
PRIVATE_HOME = Entry("private", "the private home of this workspace", "view")


class PathTable:
    """Real paths with their entries. An entry holds for all below it, down to the next entry."""

    entries: Mapping[str, Entry]
    # These are empty unless the profile has a private view. Their keys are paths inside.
    boundaries: Set[str]  # where the content starts to come from somewhere else
    moved: Mapping[str, str]  # second paths, with the host's path that each shows
    layered: Mapping[str, Layered]

    def boundary_of(self, path: str) -> str:
        while path != "/" and path not in self.boundaries:
            path = parent_of(path)
        return path

    def is_layered(self, path: str) -> bool:
        """Say whether the folder that holds a path lies under a private layer."""
        return bool(self.layered) and self.boundary_of(parent_of(path)) in self.layered

    def host_path(self, path: str) -> str:
        """Return the host's path for one inside the sandbox."""
        target = path if self.moved else "/"
        while target != "/" and target not in self.moved:
            target = parent_of(target)
        return rebase(path, target, self.moved.get(target, target))

    def deciding(self, path: str) -> tuple[str, Entry]:
        """Return the deepest entry at or above a real path, which decides its access."""
        entries = self.entries
        while path not in entries:
            path = parent_of(path)
        return path, entries[path]

    def access(self, path: str) -> Access:
        return self.deciding(path)[1].access

    def shown(self, path: str) -> bytes | None:
        return self.deciding(path)[1].shown

    def surrounding(self, path: str) -> Access:
        """Return the access that a path would have without an entry of its own."""
        return "hidden" if path == "/" else self.access(parent_of(path))

    def can_replace(self, path: str) -> bool:
        """Say whether the policy and the host both let a command put something else at a path."""
        while path != "/" and self.surrounding(path) == "write":
            path = parent_of(path)
            if may_change(path):
                return True
        return False


class OpenPolicy(PathTable):
    """A policy that is still being built."""

    entries: dict[str, Entry]
    boundaries: set[str]
    moved: dict[str, str]
    layered: dict[str, Layered]

    def __init__(self) -> None:
        self.entries = {"/": NOTHING_GRANTED}
        self.links: dict[str, str] = {}  # the symlinks through which grants were named
        self.pinned: set[str] = set()  # folders that must keep their place, though writable
        self.pinned_links: set[str] = set()
        self.may_vanish: set[str] = set()  # denied by a pattern alone, so free to be created
        self.watched: dict[str, str] = {}  # missing paths that are reported if they appear, and why
        # The restricted paths that cross a symlink, which the host may repoint, with their ends.
        self.aliases: dict[str, tuple[Access, str]] = {}
        # The folders in which new files that others run are set aside, with those that they have.
        self.projects: dict[str, frozenset[str]] = {}
        self.secret_places: frozenset[str] = frozenset()  # all that was looked at for secrets
        self.git_runs: set[str] = set()  # the paths that the host's git takes code from
        self.awaited: set[str] = set()  # denied and missing, where only the host can create them
        self.boundaries, self.moved, self.layered = set(), {}, {}
        # Read-only folders that must hold a new mount point, with each entry's name and link text.
        self.frames: dict[str, tuple[tuple[str, str], ...]] = {}
        self.skipped: list[Skipped] = []
        self.unrestricted = False
        self.workspace = "/"  # where the command sees it
        # Where an earlier command may have written. It rests on nothing that one could have made.
        self.worst_case: PathTable = self

    def is_the_sandboxs_own(self, path: str) -> bool:
        """Say whether a path lies where the view has none of the host's files."""
        return self.surrounding(path) in ("hidden", "private")

    def is_in_a_writable_mount(self, path: str) -> bool:
        """Say whether the mount around a path is writable, before any restriction is made."""
        boundary = self.boundary_of(parent_of(path))
        while path != boundary:
            if self.access(path := parent_of(path)) == "write":
                return True
        return boundary in self.layered


class FilePolicy(PathTable):
    """A finished policy: the fields of an OpenPolicy, in containers that cannot be changed."""

    def __init__(self, built: OpenPolicy, host: "FilePolicy | None" = None) -> None:
        self._host = host
        self.workspace = built.workspace
        self.entries = MappingProxyType(built.entries)
        self.links = MappingProxyType(built.links)
        self.pinned = frozenset(built.pinned)
        self.pinned_links = frozenset(built.pinned_links)
        self.may_vanish = frozenset(built.may_vanish)
        self.watched = MappingProxyType(built.watched)
        self.aliases = MappingProxyType(built.aliases)
        self.projects = MappingProxyType(built.projects)
        self.secret_places = built.secret_places
        self.git_runs = frozenset(built.git_runs)
        self.awaited = frozenset(built.awaited)
        self.boundaries = frozenset(built.boundaries)
        self.moved = MappingProxyType(built.moved)
        self.layered = MappingProxyType(built.layered)
        self.frames = MappingProxyType(built.frames)
        self.skipped = tuple(built.skipped)
        self.unrestricted = built.unrestricted
        self.worst_case = built.worst_case
        self.missing = frozenset(
            [path for each in built.entries.values() for path in each.placeholders]
        )
        # The entries that differ from their surroundings, parents first.
        self.changes = tuple(
            (path, entry)
            for path, entry in sorted(built.entries.items())
            if entry.access != built.surrounding(path)
            or entry.access == "private"
            or (path in built.boundaries and entry.access != "hidden")
        )

    @property
    def host(self) -> "FilePolicy":
        """The same rules by the host's paths, as if nothing were layered or shown elsewhere."""
        return self._host or self


def rebase(path: str, old: str, new: str) -> str:
    """Return the path that is to `new` what `path` is to `old`."""
    return new.rstrip("/") + path[len(old.rstrip("/")) :].rstrip("/") or "/"


def may_change(path: str) -> bool:
    """Say whether the host lets this user write a path. Its owner can always chmod it first."""
    try:
        return os.access(path, os.W_OK) or (
            os.stat(path).st_uid == os.getuid() and not os.statvfs(path).f_flag & os.ST_RDONLY
        )
    except FileNotFoundError:  # it has just gone, as placeholders do, so it can be made anew
        return True
    except OSError:
        return False
