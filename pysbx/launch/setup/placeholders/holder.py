"""Make or join the placeholders of one sandbox, and give them up when it has ended."""

import errno
import os
import stat
import time
from contextlib import suppress

from pysbx._errors import SandboxError, shortage
from pysbx._native.calls import O_PATH, open_exact
from pysbx._text import as_option
from pysbx.launch.setup.placeholders import journal, locks, others
from pysbx.launch.setup.placeholders.removal import remove_unwanted
from pysbx.paths.placeholder_kinds import FILE_MODE, FOLDER_MODE, LINK_TEXT, NEW_FOLDER_MODE
from pysbx.paths.resolve import is_placeholder_at, is_within, parent_of
from pysbx.plan.files.reservations import Placeholder, Reservations

_PATIENCE_SECONDS = 5


class Placeholders:
    def __init__(self, planned: Reservations) -> None:
        self._anchors: dict[str, int] = {}
        self._journal: journal.Journal | None = None
        self._planned = planned
        self._first_pid: int | None = None  # no earlier process can have mounted on one of ours

    @property
    def locks(self) -> list[int]:
        """The descriptors that carry this run's locks."""
        return [*self._anchors.values(), *([self._journal.fd] if self._journal else [])]

    def hold(self) -> None:
        """Lock every reserved path, and make what is missing. `release` undoes any part of that."""
        planned = self._planned
        journal.reclaim(planned.workspace)
        if not planned.anchors:
            return
        self._journal = journal.write(planned.workspace, planned.paths)
        self._first_pid = others.last_pid()
        for anchor, paths in planned.anchors:
            self._lock(anchor, paths)
        obstacles: list[str] = []
        for placeholder in planned.placeholders:
            if any(is_within(placeholder.path, obstacle) for obstacle in obstacles):
                continue
            try:
                if not stat.S_ISDIR(self._make_or_join(placeholder)) and placeholder.is_on_the_way:
                    obstacles.append(placeholder.path)  # stage two pins it, which does as well
            except OSError as error:
                raise _cannot_hold(placeholder, error) from None

    def release(self) -> None:
        paths = []
        for anchor, reserved in self._planned.anchors:
            if (fd := self._anchors.pop(anchor, -1)) >= 0:
                paths += _where_they_are_now(fd, anchor, reserved)
                with suppress(OSError):
                    locks.unlock(fd)
                os.close(fd)
        is_clean = remove_unwanted(paths, self._first_pid)
        if written := self._journal:
            self._journal = None
            written.close(keep=not is_clean)

    def _lock(self, anchor: str, paths: tuple[str, ...]) -> None:
        folder = anchor
        while anchor not in self._anchors:
            try:
                self._anchors[anchor] = open_exact(folder, locks.FOLDER)
            except (PermissionError, FileNotFoundError):
                if folder == "/":
                    raise
                folder = parent_of(folder)  # any folder above will do
        for path in paths:
            locks.want(self._anchors[anchor], path[len(folder) :].lstrip("/"))

    def _make_or_join(self, placeholder: Placeholder) -> int:
        """Return the mode of what is at the path afterwards, which may be a real file by now."""
        deadline = time.monotonic() + _PATIENCE_SECONDS
        parent, is_lockable = _open_folder(parent_of(placeholder.path))
        try:
            while time.monotonic() < deadline:
                if not (is_lockable and locks.is_removal_announced(parent)):
                    with suppress(BlockingIOError):
                        return self._try(parent, placeholder)
                time.sleep(0.001)  # the last run out is removing it
        finally:
            os.close(parent)
        raise OSError(errno.EBUSY, "another process keeps it locked")

    def _try(self, parent: int, placeholder: Placeholder) -> int:
        name = os.path.basename(placeholder.path)
        try:
            return _make(parent, name, placeholder.kind)
        except FileExistsError:
            self._first_pid = None
        try:
            status = os.lstat(name, dir_fd=parent)
        except FileNotFoundError:
            raise BlockingIOError from None
        if stat.S_ISLNK(status.st_mode) and not is_placeholder_at(placeholder.path):
            raise OSError(errno.ELOOP, os.strerror(errno.ELOOP))
        return status.st_mode


def _open_folder(path: str) -> tuple[int, bool]:
    """Open a folder, and say whether its locks can be seen, which takes the right to read it."""
    try:
        return open_exact(path, locks.FOLDER), True
    except PermissionError:
        return open_exact(path, O_PATH), False


def _make(parent: int, name: str, kind: str) -> int:
    """Make a placeholder and return its type. It is a folder where the file system has no other."""
    try:
        if kind == "link":
            os.symlink(LINK_TEXT, name, dir_fd=parent)
            return stat.S_IFLNK
        if kind != "folder":
            file_type = stat.S_IFSOCK if kind == "socket" else stat.S_IFREG
            os.mknod(name, file_type | FILE_MODE, dir_fd=parent)
            if os.lstat(name, dir_fd=parent).st_mode & ~0o777 == file_type | stat.S_ISVTX:
                return file_type
            os.unlink(name, dir_fd=parent)  # nobody would know it for a placeholder
    except OSError as error:
        if error.errno not in (errno.EPERM, errno.EOPNOTSUPP, errno.ENOSYS, errno.EINVAL):
            raise
    os.mkdir(name, NEW_FOLDER_MODE, dir_fd=parent)
    fd = os.open(name, locks.FOLDER | os.O_NOFOLLOW, dir_fd=parent)
    try:
        with suppress(PermissionError):
            os.fchmod(fd, os.fstat(fd).st_mode & stat.S_ISGID | FOLDER_MODE)
    finally:
        os.close(fd)
    return stat.S_IFDIR


def _where_they_are_now(fd: int, anchor: str, paths: tuple[str, ...]) -> list[str]:
    """Return the paths below an anchor, which the user may have renamed during the run."""
    try:
        now = os.readlink(f"/proc/self/fd/{fd}")
    except OSError:
        now = anchor
    if is_within(anchor, now):
        return list(paths)
    # The mount watcher may have made the old ones again, with the folders that lead to them.
    above = [anchor[:end] for end, letter in enumerate(anchor + "/") if letter == "/" and end]
    return [*above, *paths, *(now + path[len(anchor) :] for path in paths)]


def _cannot_hold(placeholder: Placeholder, error: OSError) -> SandboxError:
    path = placeholder.path
    if error.errno in (errno.EMFILE, errno.ENFILE):
        return shortage(error.errno, f"keep the missing {path} from being created")
    cause = f"cannot keep the missing {path} from being created: {error.strerror}."
    if error.errno in (errno.ENOENT, errno.ENOTDIR, errno.ELOOP):
        return SandboxError(cause, fix="it changed during set-up; try again", kind="changed")
    if error.errno == errno.EBUSY:
        return SandboxError(cause, fix="end the process that holds a lock on its folder")
    fix = f"make its folder read-only with {as_option('--read', parent_of(path))}"
    if placeholder.source == "metadata":
        fix = f"pass --no-protect-metadata, or {fix}"
    elif placeholder.source == "rule":
        fix += ", or drop the rule"
    return SandboxError(cause, fix=fix)
