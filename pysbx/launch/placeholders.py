"""Empty folders on the host that give a missing protected path something to be mounted on.

A mount falls off when its target is removed, so runs share a placeholder through a lock on the
folder itself: each holds it shared, and only one that can take it exclusively removes it. The
kernel drops the locks of a killed run, and a journal tells the next run where to look.
"""

import errno
import fcntl
import os
import time
from collections.abc import Sequence

from pysbx._errors import SandboxError
from pysbx._native.calls import open_exact
from pysbx.paths.resolve import PLACEHOLDER_MODE, is_placeholder, may_be_placeholder, parent_of
from pysbx.plan.files.own_files import journal_folder

_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
_PATIENCE_SECONDS = 5
_MAX_JOURNAL_BYTES = 2**22


class Placeholders:
    def __init__(self) -> None:
        # Stage two holds these too, so that the locks last as long as the sandbox does.
        self.locks: dict[str, int] = {}
        self.journal: tuple[str, int] | None = None

    def hold(self, paths: Sequence[str]) -> None:
        """Make or join a placeholder at each path, parents first. `release` undoes any part."""
        _reclaim()
        if paths:
            self.journal = _write_journal(paths)
        for path in paths:
            try:
                if (fd := _lock(path)) is not None:
                    self.locks[path] = fd
            except OSError as error:
                self.release()
                _remove_abandoned(paths)  # the last one may have been made, but not locked
                fix = f"check {parent_of(path)}, or create that path yourself"
                if error.errno == errno.EMFILE:
                    fix = "each missing path takes a descriptor: raise the limit with ulimit -n"
                raise SandboxError(
                    f"cannot keep the missing {path} from being created: {error.strerror}.",
                    fix=fix,
                    kind="resources" if error.errno == errno.EMFILE else "setup",
                ) from None

    def release(self) -> None:
        while self.locks:
            _remove_if_last(*self.locks.popitem())
        if self.journal:
            (path, fd), self.journal = self.journal, None
            _unlink(path)
            os.close(fd)


def _lock(path: str) -> int | None:
    """Make or join a placeholder. None if the user has made a real folder there meanwhile."""
    deadline = time.monotonic() + _PATIENCE_SECONDS
    parent = open_exact(parent_of(path))
    try:
        while time.monotonic() < deadline:
            try:
                return _try_to_lock(parent, os.path.basename(path))
            except (FileNotFoundError, BlockingIOError):
                time.sleep(0.001)  # the last run out is removing it
    finally:
        os.close(parent)
    raise OSError(errno.EBUSY, "another process keeps it locked")


def _try_to_lock(parent: int, name: str) -> int | None:
    try:
        os.mkdir(name, PLACEHOLDER_MODE, dir_fd=parent)
        is_new = True
    except FileExistsError:
        is_new = False
    fd = os.open(name, _FOLDER, dir_fd=parent)
    try:
        if may_be_placeholder(mode := os.fstat(fd).st_mode):
            if is_new and not is_placeholder(mode):
                os.fchmod(fd, mode & 0o2000 | PLACEHOLDER_MODE)
            fcntl.flock(fd, fcntl.LOCK_SH | fcntl.LOCK_NB)
            if not os.path.samestat(os.fstat(fd), os.lstat(name, dir_fd=parent)):
                raise FileNotFoundError
            return fd
    except BaseException:
        os.close(fd)
        raise
    os.close(fd)
    return None


def _remove_if_last(path: str, fd: int) -> None:
    parent = None
    try:
        # This gives up our shared lock even when it fails, so of two leavers one succeeds.
        fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
        parent = open_exact(parent_of(path))
        name, status = os.path.basename(path), os.fstat(fd)
        if is_placeholder(status.st_mode) and os.path.samestat(
            status, os.lstat(name, dir_fd=parent)
        ):
            _remove_or_adopt(parent, name, fd)
        fcntl.flock(fd, fcntl.LOCK_UN)  # a fork of this process may share the descriptor
    except OSError:
        pass
    finally:
        os.close(fd)
        if parent is not None:
            os.close(parent)


def _remove_or_adopt(parent: int, name: str, fd: int) -> None:
    try:
        os.rmdir(name, dir_fd=parent)
    except OSError:
        with os.scandir(fd) as entries:
            in_use = any(
                not is_placeholder(each.stat(follow_symlinks=False).st_mode) for each in entries
            )
        if in_use:  # so it is an ordinary folder from now on, as private as its parent
            os.fchmod(fd, os.fstat(parent).st_mode & 0o2755 | 0o700)


def _write_journal(paths: Sequence[str]) -> tuple[str, int] | None:
    """The journal is only a hint, so a host without /dev/shm goes without."""
    path = f"{journal_folder()}/{os.urandom(8).hex()}"
    try:
        if not _is_our_journal_folder():
            os.mkdir(journal_folder(), 0o700)
        fd = open_exact(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL)
    except OSError:
        return None
    try:
        fcntl.flock(fd, fcntl.LOCK_EX)
        os.write(fd, os.fsencode("\0".join(paths)))
    except OSError:
        pass
    return path, fd


def _is_our_journal_folder() -> bool:
    try:
        return os.lstat(journal_folder()).st_uid == os.getuid()
    except OSError:
        return False


def _reclaim() -> None:
    """Remove what killed runs left. Only an unlocked, empty placeholder of ours can go."""
    try:
        names = os.listdir(journal_folder()) if _is_our_journal_folder() else []
    except OSError:
        return
    for name in names:
        path = f"{journal_folder()}/{name}"
        try:
            with open(open_exact(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as journal:
                fcntl.flock(journal, fcntl.LOCK_SH | fcntl.LOCK_NB)
                # An empty one belongs to a run that has yet to lock it.
                if content := journal.read(_MAX_JOURNAL_BYTES):
                    _remove_abandoned(os.fsdecode(content).split("\0"))
                    _unlink(path)
        except OSError:
            continue


def _remove_abandoned(paths: Sequence[str]) -> None:
    for path in reversed(paths):
        try:
            fd = open_exact(path, _FOLDER)
        except OSError:
            continue
        _remove_if_last(path, fd)


def _unlink(path: str) -> None:
    try:
        os.unlink(path)
    except OSError:
        pass
