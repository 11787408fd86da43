"""See to what a killed run has left in its copy.

Each git command that had ended is in the real repository already. One that was being taken still
holds the host's index lock, and is finished. Of anything else only the commits are kept: an old
run never moves a ref of the user's.
"""

import os
import time
from contextlib import suppress

from pysbx._records import Alert
from pysbx._text import printable
from pysbx.gitwrite import keeping
from pysbx.gitwrite.parts import kind_of
from pysbx.gitwrite.publish import JOURNAL, make_repository
from pysbx.gitwrite.real import is_abandoned
from pysbx.gitwrite.repository import Repository
from pysbx.gitwrite.rules import recorded_rules
from pysbx.gitwrite.shelf import IN_USE, RECOVERED, folder_for, mirror_in
from pysbx.gitwrite.sides import Place, Sides
from pysbx.gitwrite.stamps import forget_stamps
from pysbx.plan.files.repositories.writing import submodules_of
from pysbx.policy.git_write import GitCopy
from pysbx.store.fields import read_fields, remove_file

_LONGEST_STEP = 10  # seconds after a transaction's start, in which its git may have taken a lock
_SETTLING = 0.25  # seconds, within which a git that is alive gives up a ref's lock
_BY_GIT = ("ref", "packed", "table")  # pysbx locks the other kinds itself, and marks those locks


def recover(lease: str, top: GitCopy, workspace: str, alerts: list[Alert]) -> bool:
    """Empty a lease that the caller has locked. Return False if its work has nowhere to go."""
    for git in (top, *([] if top.is_new else submodules_of(top))):
        if os.path.isdir(f"{(folder := folder_for(lease, top, git))}/copy"):
            forget_stamps(folder, git.common)
            mirror = mirror_in(lease, top, git)
            place = Place(mirror, git.own, git.checkout, recorded_rules(folder, git.checkout))
            try:
                if not _recover(place, workspace, alerts):
                    return False
            finally:
                place.close()
            mirror.empty()
            mirror.save()
    remove_file(f"{lease}/{IN_USE}")
    return True


def _recover(place: Place, workspace: str, alerts: list[Alert]) -> bool:
    mirror, has_real = place.mirror, place.real.read("HEAD") is not None
    if has_real and release_locks(mirror.folder, mirror.common):
        repository = Repository(place, workspace)
        repository.is_resumed = True
        repository.take(is_told=False)
        alerts += [each._replace(kind=RECOVERED) for each in repository.alerts]
        return True
    try:
        edits = mirror.edits()
    except keeping.TROUBLE:
        return True  # no git has written that
    if not (edits and edits.contents and (sides := Sides(place, edits)).after("HEAD")):
        return True
    if not has_real and mirror.is_filled:
        return not (
            edits.listing.objects or (not sides.formats.has_tables and keeping.tips_of(sides))
        )
    if not has_real:
        if not (edits.listing.objects and os.path.isdir(place.checkout)):
            return not edits.listing.objects
        make_repository(place.real, sides.formats)
    if kept := keeping.keep_commits(sides, edits.listing.objects):
        message = f"a run was killed while it changed {printable(mirror.common)}.{kept}"
        alerts.append(Alert(RECOVERED, mirror.common, message))
    return True


def release_locks(folder: str, common: str) -> bool:
    """Remove the locks of a transaction that was killed. Say whether it still had an index's."""
    if not (paths := read_fields(journal := f"{folder}/{JOURNAL}")):
        return False
    began, had_index = os.stat(journal).st_mtime, False
    for path in reversed(paths):
        lock = f"{common}/{path}.lock"
        with suppress(FileNotFoundError, NotADirectoryError):
            status = os.lstat(lock)
            if is_abandoned(lock):
                had_index |= lock.endswith("/index.lock")
            elif kind_of(path) not in _BY_GIT or not 0 <= status.st_ctime - began < _LONGEST_STEP:
                continue
            else:
                time.sleep(max(status.st_ctime + _SETTLING - time.time(), 0))
            if os.lstat(lock) == status:
                os.unlink(lock)
    remove_file(journal)
    return had_index
