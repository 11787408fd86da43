"""Turn "git takes code from here" into rules, unless the user has granted the place."""

import os
import stat

from pysbx.git.reading import MAX_PATH, MAX_PLACES, real_path, too_much
from pysbx.paths.placeholder_kinds import PlaceholderKind
from pysbx.paths.resolve import Resolved, is_placeholder_at, is_within, resolve
from pysbx.plan.files.rules import PolicyBuilder

_CHEAP = 1 / 16
_MAX_NAME = 255


class Guard:
    def __init__(self, builder: PolicyBuilder) -> None:
        self.builder = builder
        self.policy = builder.policy
        writes = {path: rule for path, (rule, _) in builder.rules.items() if rule.access == "write"}
        self.grants = {path for path, rule in writes.items() if not rule.private}
        self._private = writes.keys() - self.grants  # the host never sees what is written there
        self._places = 0.0
        self.named: set[str] = set()  # each path to protect, writable or not, with its symlinks

    def count(self, path: str, is_cheap: bool = False) -> None:
        """Count one more place to look at, and refuse the launch if there are too many.

        A look that takes a single stat counts for less.
        """
        self._places += _CHEAP if is_cheap else 1
        if self._places > MAX_PLACES:
            raise too_much(path, f"{MAX_PLACES:,} places that git takes code from")

    def protect(self, path: str, origin: str, placeholder: PlaceholderKind = "socket") -> None:
        """Make a path read-only. If a rule grants that very path, only pin the links to it."""
        self.count(path)
        if not can_exist(path):
            return
        place = resolve(path)
        self.policy.pinned_links.update(link for link, _ in place.links)
        self.policy.pinned.update(filter(self.is_writable, place.left))
        self._note(place)
        if self.is_writable(place.path) and place.path not in self.grants:
            self.builder.protect(path, origin, "metadata", placeholder=placeholder)

    def protect_or_watch(self, path: str, origin: str) -> None:
        """Protect a path that exists. If it is missing, have it reported should it appear."""
        if may_exist(path):
            self.protect(path, origin)
            return
        self.count(path)
        if can_exist(path):
            real = real_path(path)
            self.named.update({real} - self.grants)
            if self.is_writable(real) and real not in self.grants:
                self.policy.watched[path] = origin

    def _note(self, place: Resolved) -> None:
        if place.path not in self.grants:
            self.named.update([place.path, *[link for link, _ in place.links]])

    def is_writable(self, real: str) -> bool:
        # /dev/null is the usual way to turn a setting off.
        is_device = real.startswith("/dev/") and not is_within(real, "/dev/shm")
        grant, entry = self.policy.deciding(real)
        is_the_hosts = not (is_device or is_within(real, "/proc") or grant in self._private)
        return entry.access == "write" and is_the_hosts

    def touches_writable(self, real: str) -> bool:
        """Say whether a command can write a folder, or anything below it."""
        return self.is_writable(real) or any(is_within(grant, real) for grant in self.grants)


def can_exist(path: str) -> bool:
    raw = os.fsencode(path)
    if len(raw) <= _MAX_NAME:
        return True
    return len(raw) < 2 * MAX_PATH and all(len(name) <= _MAX_NAME for name in raw.split(b"/"))


def may_exist(path: str) -> bool:
    try:
        os.lstat(path)
    except OSError as error:
        return isinstance(error, PermissionError)
    return True


def has_content(path: str) -> bool:
    """Say whether a path is a file or a folder with something in it.

    An empty one, or one that holds only placeholders, may be another sandbox's and about to go.
    """
    try:
        status = os.lstat(path)
        if not stat.S_ISDIR(status.st_mode):
            return stat.S_ISREG(status.st_mode) and status.st_size > 0
        with os.scandir(path) as entries:
            return any(map(_is_lasting, entries))
    except OSError as error:
        return isinstance(error, PermissionError) and os.path.isdir(path)


def _is_lasting(entry: os.DirEntry[str]) -> bool:
    return not is_placeholder_at(entry.path) and may_exist(entry.path)
