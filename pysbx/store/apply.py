"""Bring a draft's changes over to the real tree.

Each path changes in one step, by a rename or a removal, and the draft is only read until the last
one is done. A second apply therefore finds the finished paths equal, and does the rest.
"""

import errno
import os
import stat
from collections.abc import Callable, Sequence

from pysbx._errors import ProfileError, SandboxError
from pysbx._text import printable
from pysbx.store.changes import PLAIN_BITS, SET_ID, Difference
from pysbx.store.copying import copy_content, link, user_attributes
from pysbx.store.fields import remove_file, write_fields
from pysbx.store.layout import Run, new_name
from pysbx.store.review import Review
from pysbx.store.tree import CHANGE, Node, join, parent

Progress = Callable[[int, int], None]  # is given the work that is done, and all the work

_MAX_NAMED = 100
_STEP = 1 << 16  # for progress, a change counts as this many bytes, besides its own
_SET_ID_REASON = "only its set-id bit, which is never applied"


def apply(review: Review, paths: Sequence[str], progress: Progress | None) -> dict[Difference, str]:
    """Apply the changes at or below `paths`, and return what was left out, with the reasons."""
    chosen = _choose(review, paths)
    steps = [each for each in chosen if each.path not in review.left_out]
    if conflicts := [e for e in steps if not review.baseline.matches(review.real, e.path, e.old)]:
        raise _conflict(review, conflicts, "nothing was applied")
    if steps:
        _Writer(review, steps, progress).write()
    left_out = {e: review.left_out[e.path] for e in chosen if e.path in review.left_out}
    for each in [*steps, *[each for each in review.equal if _is_under(each.path, paths)]]:
        bits = each.new.mode & SET_ID if each.new else 0
        if bits and (now := review.real.node(each.path)) and bits & ~now.mode:
            left_out[each] = _SET_ID_REASON
    _leave_draft(review, steps)
    return left_out


def _is_under(path: str, folders: Sequence[str]) -> bool:
    return any(not folder or f"{path}/".startswith(f"{folder}/") for folder in folders)


def _choose(review: Review, paths: Sequence[str]) -> list[Difference]:
    """Return the changes at or below the paths, with the new folders that lead to them."""
    chosen = {each.path for each in review.differences if _is_under(each.path, paths)}
    reached = _with_folders(chosen)
    for path in paths:
        if path not in reached and not (review.real.node(path) or review.upper.node(path)):
            raise ProfileError(
                f"neither the workspace nor the draft {review.draft.name} has {printable(path)}.",
                fix="give paths from the top of the workspace, as the diff shows them",
            )
    return [
        each
        for each in review.differences
        if each.path in chosen or (each.path in reached and each.is_folder and not each.was_folder)
    ]


def _with_folders(paths: set[str]) -> set[str]:
    found = set(paths)
    for path in paths:
        above = path
        while (above := parent(above)) not in found:
            found.add(above)
    return found


def _conflict(review: Review, conflicts: list[Difference], outcome: str) -> SandboxError:
    names = [printable(each.path) for each in conflicts[:_MAX_NAMED]]
    if len(conflicts) > _MAX_NAMED:
        names.append(f"and {len(conflicts) - _MAX_NAMED:,} more")
    return SandboxError(
        f"the host has changed paths that the draft {review.draft.name} changes too, so {outcome}.",
        fix="apply the other paths by name, and merge these yourself from the draft's diff:",
        kind="changed",
        details=tuple(f"  {name}" for name in names),
    )


class _Writer:
    def __init__(self, review: Review, steps: list[Difference], progress: Progress | None) -> None:
        self._review = review
        self._upper, self._real = review.upper, review.real
        self._steps = steps
        self._temporary = f".pysbx-apply-{new_name()}"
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
            raise _conflict(self._review, [change], "the apply has stopped there")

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


def _leave_draft(review: Review, applied: list[Difference]) -> None:
    """Take all that no longer differs out of the upper layer, so that the real paths show again.

    Inside an opaque folder that still has changes, a missing entry would mean a deletion. There
    the entries stay, and only their baseline moves on.
    """
    upper, baseline = review.upper, review.baseline
    waiting = {each.path for each in review.differences} - {each.path for each in applied}
    kept = _with_folders(waiting)
    for each in [*applied, *review.equal]:
        if each.path.partition("/")[0] in kept:
            baseline.expect(review.real, each.path)
    baseline.pin_absent(waiting)
    baseline.save()
    review.draft.note_start()
    with Run(review.draft.store) as run:
        pending = [""]
        while pending:
            here = pending.pop()
            for name in upper.names(here):
                node = upper.node(path := join(here, name))
                is_folder = node is not None and node.is_folder
                if path in kept:
                    pending += [path] if is_folder and not upper.is_opaque(path) else []
                    continue
                if is_folder:
                    upper.folder(path, CHANGE)  # a folder must be writable to get another parent
                os.rename(name, f"{run.folder}/{new_name()}", src_dir_fd=upper.folder(here, CHANGE))
