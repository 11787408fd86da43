"""Follow a path as the kernel would, and remember each symlink on the way."""

import errno
import os
import stat
from typing import Literal, NamedTuple

from pysbx._errors import ProfileError
from pysbx.paths import placeholder_kinds
from pysbx.paths.mount_table import before_looking_at, stall_checks

_MAX_LINKS = 40

Kind = Literal["folder", "file", "missing", "under a file", "unsearchable"]


class Resolved(NamedTuple):
    path: str  # without links, "." or ".."
    kind: Kind
    reached: str  # the longest part of the path that exists and can be seen
    links: tuple[tuple[str, str], ...]  # where each link is, and its text
    absent: tuple[str, ...]  # the parts that are missing or mere placeholders, topmost first
    named: str = ""  # the path as it was given, if that crosses a symlink
    left: tuple[str, ...] = ()  # the folders that it entered and left again by ".."


def parent_of(path: str) -> str:
    return path.rpartition("/")[0] or "/"


def is_within(path: str, folder: str) -> bool:
    return path == folder or folder == "/" or path.startswith(folder + "/")


def resolve(path: str, root: str = "") -> Resolved:
    """Resolve an absolute path that need not exist, as if the folder `root` were /."""
    if not (root or stall_checks) and (plain := _plain(path)):
        return plain
    pending = path.split("/")[::-1]
    steps: list[tuple[str, int]] = []  # each part's path, and its mode or negated errno
    links: list[tuple[str, str]] = []
    left: list[str] = []
    while pending:
        name = pending.pop()
        if name == "..":
            left += [part for part, mode in steps[-1:] if mode > 0]
            del steps[-1:]
        elif name not in ("", "."):
            here = f"{steps[-1][0] if steps else ''}/{name}"
            mode, target = _inspect(root + here)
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
    place = _summarise(steps, tuple(links))
    return place._replace(named=path * bool(links), left=tuple(left)) if links or left else place


def _plain(path: str) -> Resolved | None:
    """Resolve the usual path quickly: one that exists, with no link and no placeholder on it."""
    if path[:1] != "/" or path[-1] in "/." or "//" in path or "./" in path:
        return None
    end = mode = 0
    try:
        while end >= 0:
            end = path.find("/", end + 1)
            mode = os.lstat(path[:end] if end > 0 else path).st_mode
            if stat.S_ISLNK(mode) or (mode & stat.S_ISVTX and mode & 0o777 != 0o777):
                return None
    except OSError:
        return None
    if stat.S_ISDIR(mode):
        return Resolved(path, "folder", path, (), (), "", ())
    return None if mode & stat.S_ISVTX else Resolved(path, "file", path, (), (), "", ())


def _inspect(path: str) -> tuple[int, str | None]:
    before_looking_at(path)
    try:
        status = os.lstat(path)
        mode = status.st_mode
        target = os.readlink(path) if stat.S_ISLNK(mode) else None
    except (FileNotFoundError, NotADirectoryError, PermissionError) as error:
        return -(error.errno or errno.ENOENT), None
    except OSError as error:
        raise ProfileError(f"cannot look at {path[:200]}: {error.strerror}.") from None
    # A plan must be the same whether or not another run holds a placeholder just now.
    is_placeholder = mode & stat.S_ISVTX and placeholder_kinds.is_placeholder(mode, status.st_size)
    if target == placeholder_kinds.LINK_TEXT or (is_placeholder and not stat.S_ISDIR(mode)):
        return -errno.ENOENT, None
    return mode, target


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
    return placeholder_kinds.is_placeholder(mode, 1) if mode > 0 else mode == -errno.ENOENT


def is_placeholder_at(path: str) -> bool:
    try:
        status = os.lstat(path)
        if stat.S_ISLNK(status.st_mode):
            return os.readlink(path) == placeholder_kinds.LINK_TEXT
    except OSError:
        return False
    return placeholder_kinds.is_placeholder(status.st_mode, status.st_size)
