"""Write changes to the real tree, each in one step: a rename or a removal."""

import errno
import os
import stat
from collections.abc import Callable

from pysbx._errors import SandboxError
from pysbx._text import printable
from pysbx.store.changes import PLAIN_BITS, SET_ID, Difference
from pysbx.store.copying import copy_content, link, user_attributes
from pysbx.store.draft_folder import TEMPORARY_PREFIX
from pysbx.store.fields import remove_file, write_fields
from pysbx.store.layout import new_name
from pysbx.store.review import Review
from pysbx.store.tree import CHANGE, Node, attribute, join, parent

Progress = Callable[[int, int], None]  # is given the work that is done, and all the work

_ACCESS_LIST = "system.posix_acl_access"
_MAX_NAMED = 100
_STEP = 1 << 16  # for progress, a change counts as this many bytes, besides its own


def refusal(cause: str, fix: str, lines: list[str]) -> SandboxError:
    """Return the error for an apply that the state of some paths stands in the way of."""
    if len(lines) > _MAX_NAMED:
        lines = [*lines[:_MAX_NAMED], f"and {len(lines) - _MAX_NAMED:,} more"]
    details = tuple(f"  {printable(line)}" for line in lines)
    return SandboxError(cause, fix=fix, kind="changed", details=details)


class Writer:
    def __init__(self, review: Review, steps: list[Difference], progress: Progress | None) -> None:
        self._review = review
        self._upper, self._real = review.upper, review.real
        self._steps = steps
        self._temporary = TEMPORARY_PREFIX + new_name()
        self._progress = progress
        self._done = 0
        self._total = sum(_STEP + (e.new.size if e.new and e.new.is_file else 0) for e in steps)
        # For each file with several names in the draft, a real path that has it already.
        self._twins = {
            each.new.inode: each.path
            for each in review.equal
            if each.new and each.old and each.new.is_file and each.new.links > 1
            if not each.old.mode & SET_ID and not review.rules.against(each)
        }

    def write(self) -> None:
        draft, baseline = self._review.draft, self._review.baseline
        removals = [e for e in self._steps if e.old and (not e.new or e.was_folder != e.is_folder)]
        if retyped := [each.path for each in removals if each.new]:
            for path in retyped:
                baseline.accept_absence(path)
            baseline.save()
        folders = sorted({parent(each.path) for each in self._steps if each.new})
        write_fields(f"{draft.path}/applying", [self._temporary, *folders])
        for each in reversed(removals):
            self._remove(each)
        for each in self._steps:
            if each.new:
                self._put(each._replace(old=None) if each.was_folder != each.is_folder else each)
            self._advance(_STEP)
        remove_file(f"{draft.path}/applying")

    def _advance(self, amount: int) -> None:
        self._done += amount
        if self._progress:
            self._progress(self._done, self._total)

    def _require_unchanged(self, change: Difference) -> None:
        """Stop if the host has changed a path while earlier ones were being applied."""
        old, now = (_identity(node) for node in (change.old, self._real.node(change.path)))
        if old != now:
            cause = "the host has just changed a path, so the apply has stopped there."
            raise refusal(cause, "run it again to merge that change:", [change.path])

    def _remove(self, change: Difference) -> None:
        self._require_unchanged(change)
        folder, name = self._real.place(change.path, CHANGE)
        (os.rmdir if change.was_folder else os.unlink)(name, dir_fd=folder)
        self._real.forget(change.path)

    def _put(self, change: Difference) -> None:
        path, old, new = change
        assert new
        if old and old.is_folder:
            self._real.set_folder_mode(path, new.mode & PLAIN_BITS | old.mode & SET_ID)
            return
        temporary = join(parent(path), self._temporary)
        try:
            self._make(path, new, is_replacement=old is not None)
            self._require_unchanged(change)
            folder, name = self._real.place(path, CHANGE)
            os.rename(self._temporary, name, src_dir_fd=folder, dst_dir_fd=folder)
        except BaseException as error:
            if self._real.node(temporary):
                folder, name = self._real.place(temporary, CHANGE)
                (os.rmdir if new.is_folder else os.unlink)(name, dir_fd=folder)
            if isinstance(error, OSError):
                error.filename = path
            raise
        if new.is_file and new.links > 1:
            self._twins.setdefault(new.inode, path)

    def _make(self, path: str, new: Node, is_replacement: bool) -> None:
        """Make a path's new entry under the temporary name, in the path's folder."""
        if new.is_file and self._link_to_twin(path, new):
            return
        folder, name = self._real.place(path, CHANGE)
        if new.is_folder:
            self._make_folder(folder, path, new)
            return
        if new.is_link:
            os.symlink(self._upper.read_link(path), self._temporary, dir_fd=folder)
            return
        if new.is_file:
            flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
        else:
            os.mkfifo(self._temporary, 0o600, dir_fd=folder)
            flags = os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW
        fd = os.open(self._temporary, flags, 0o600, dir_fd=folder)
        try:
            if new.is_file:
                self._fill(fd, path)
            if is_replacement:
                _keep_owner(fd, os.lstat(name, dir_fd=folder))
                _keep_access_list(fd, f"/proc/self/fd/{folder}/{name}")
            os.fchmod(fd, new.mode & PLAIN_BITS)
            os.utime(fd, ns=(new.mtime, new.mtime))
            if is_replacement and new.is_file:
                os.fsync(fd)  # so that a power cut leaves the old content or the new
        finally:
            os.close(fd)

    def _link_to_twin(self, path: str, new: Node) -> bool:
        if new.inode not in self._twins:
            return False
        folder = self._real.folder(parent(path), CHANGE)
        try:
            link(self._real, self._twins[new.inode], folder, self._temporary)
        except OSError as error:
            if error.errno not in (errno.EPERM, errno.EMLINK, errno.EXDEV, errno.EOPNOTSUPP):
                raise
            return False
        self._advance(new.size)
        return True

    def _make_folder(self, folder: int, path: str, new: Node) -> None:
        os.mkdir(self._temporary, CHANGE, dir_fd=folder)
        fd = os.open(self._temporary, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=folder)
        try:
            mode = new.mode & PLAIN_BITS | os.fstat(fd).st_mode & stat.S_ISGID  # which it inherits
            os.fchmod(fd, mode | CHANGE)
        finally:
            os.close(fd)
        if mode & CHANGE != CHANGE:
            self._real.promise_mode(path, mode | CHANGE, mode)

    def _fill(self, fd: int, path: str) -> None:
        with self._upper.open(path) as source:
            copy_content(source.fd, fd, self._advance)
            attributes = user_attributes(source.fd)
        for key, value in attributes.items():
            try:
                if not key.startswith("user.overlay."):
                    os.setxattr(fd, key, value)
            except OSError as error:
                if error.errno != errno.EOPNOTSUPP:
                    raise


def _identity(node: Node | None) -> tuple[int, ...] | None:
    if node is None:
        return None
    return (node.inode,) if node.is_folder else (node.inode, node.mode, node.size, node.mtime)


def _keep_owner(fd: int, old: os.stat_result) -> None:
    try:
        os.fchown(fd, old.st_uid, old.st_gid)
    except OSError as error:
        if error.errno not in (errno.EPERM, errno.EINVAL):
            raise


def _keep_access_list(fd: int, old: str) -> None:
    """Give a file the ACL of the real one that it replaces, whose mode's group bits are a mask."""
    try:
        os.setxattr(fd, _ACCESS_LIST, os.getxattr(old, _ACCESS_LIST, follow_symlinks=False))
    except OSError as error:
        if error.errno not in (errno.ENODATA, errno.EOPNOTSUPP):
            raise
        if attribute(fd, _ACCESS_LIST):  # from its folder's default
            os.removexattr(fd, _ACCESS_LIST)
