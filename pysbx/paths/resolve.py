"""Follow a path as the kernel would, and remember each symlink on the way."""

import errno
import os
import stat

from pysbx._errors import ProfileError
from pysbx._typing import Literal, NamedTuple
from pysbx.paths import placeholder_kinds

# A placeholder is known by its mode alone, so that runs which share nothing else agree on it.
# Nobody gives this mode to a folder.
PLACEHOLDER_MODE = 0o1744
_MAX_LINKS = 40

Kind = Literal["folder", "file", "missing", "under a file", "unsearchable"]


class Resolved(NamedTuple):
    path: str  # without links, "." or ".."
    kind: Kind
    reached: str  # the longest part of the path that exists and can be seen
    links: tuple[tuple[str, str], ...]  # where each link is, and its text
    absent: tuple[str, ...]  # the parts that are missing or mere placeholders, topmost first


def is_placeholder(mode: int) -> bool:
    return stat.S_ISDIR(mode) and mode & 0o1777 == PLACEHOLDER_MODE


def may_be_placeholder(mode: int) -> bool:
    """For a moment, a new one lacks the bits that its maker's umask took away."""
    return stat.S_ISDIR(mode) and mode & 0o1733 == 0o1700


def parent_of(path: str) -> str:
    return path.rpartition("/")[0] or "/"


def is_within(path: str, folder: str) -> bool:
    return path == folder or folder == "/" or path.startswith(folder + "/")


def resolve(path: str) -> Resolved:
    """Resolve an absolute path that need not exist."""
    pending = path.split("/")[::-1]
    steps: list[tuple[str, int]] = []  # each part's path, and its mode or negated errno
    links: list[tuple[str, str]] = []
    while pending:
        name = pending.pop()
        if name == "..":
            del steps[-1:]
        elif name not in ("", "."):
            here = f"{steps[-1][0] if steps else ''}/{name}"
            mode, target = _inspect(here)
            if steps and steps[-1][1] == -errno.ENOENT:
                mode, target = -errno.ENOENT, None  # even if its folder has appeared since
            if target is None:
                steps.append((here, mode))
                continue
            if len(links) == _MAX_LINKS:
                raise ProfileError(
                    f"cannot follow {path}: {here} is a loop of links.", fix="remove it"
                )
            links.append((here, target))
            pending += target.split("/")[::-1]
            if target.startswith("/"):
                steps.clear()
    return _summarise(steps, tuple(links))


def _inspect(path: str) -> tuple[int, str | None]:
    try:
        mode = os.lstat(path).st_mode
        return mode, os.readlink(path) if stat.S_ISLNK(mode) else None
    except (FileNotFoundError, NotADirectoryError, PermissionError) as error:
        return -(error.errno or errno.ENOENT), None
    except OSError as error:
        raise ProfileError(f"cannot look at {path[:200]}: {error.strerror}.") from None


def _summarise(steps: list[tuple[str, int]], links: tuple[tuple[str, str], ...]) -> Resolved:
    if not steps:
        return Resolved("/", "folder", "/", links, ())
    path, last = steps[-1]
    absent = tuple([part for part, mode in steps if _is_absent(mode)])
    if last > 0:
        return Resolved(path, "folder" if stat.S_ISDIR(last) else "file", path, links, absent)
    reached = next((part for part, mode in reversed(steps) if mode > 0), "/")
    kinds: dict[int, Kind] = {errno.ENOENT: "missing", errno.ENOTDIR: "under a file"}
    return Resolved(path, kinds.get(-last, "unsearchable"), reached, links, absent)


def _is_absent(mode: int) -> bool:
    return may_be_placeholder(mode) if mode > 0 else mode == -errno.ENOENT


def is_placeholder_at(path: str) -> bool:
    try:
        status = os.lstat(path)
        if stat.S_ISLNK(status.st_mode):
            return os.readlink(path) == placeholder_kinds.LINK_TEXT
    except OSError:
        return False
    return placeholder_kinds.is_placeholder(status.st_mode, status.st_size)
