"""Make each git command of one sandbox a transaction. Any thread may call in.

Commands may overlap, as in a pipeline. They share one copy, as they would share one git folder.
Changes are taken when a command that writes ends, or begins beside another. They are never taken
from the middle of the only one.
"""

import os
import time
from _thread import allocate_lock
from collections.abc import Callable
from contextlib import suppress

from pysbx._records import Alert
from pysbx.gitwrite import copy_files, line
from pysbx.gitwrite.calls import Call
from pysbx.gitwrite.keeping import TROUBLE
from pysbx.gitwrite.line import Answer
from pysbx.gitwrite.real import is_abandoned
from pysbx.gitwrite.repository import Repository
from pysbx.gitwrite.untracked import MOST_UNTRACKED, are_in_the_way
from pysbx.gitwrite.worktrees import make_room
from pysbx.store.tree import Tree

_PATIENCE = 1  # seconds for which a command waits for a git outside to finish with the index


class Transactions:
    """`recover` finishes the transactions of runs that were killed."""

    def __init__(self, repositories: list[Repository], recover: Callable[[], None]) -> None:
        self._repositories, self._recover = repositories, recover
        self._turn = allocate_lock()
        self._calls: dict[int, Call] = {}
        self._locks: dict[int, tuple[Repository, str]] = {}  # that stand for the host's
        self._is_released = False

    def begin(self, number: int, folder: str, arguments: list[str]) -> Answer:
        with self._turn:
            call = Call(folder, arguments, f"{self._repositories[0].mirror.common}/config")
            found = [
                (each, at) for each in self._repositories if (at := each.worktree_at(call.folder))
            ]
            is_locked = False
            if found and call.writes and not found[0][0].place.is_draft:
                is_locked = self._stays_locked(
                    f"{found[0][0].mirror.common}/{found[0][1][0]}index.lock"
                )
            if call.writes:
                self._take_from_other_writers()
            self._catch_up()
            self._calls[number] = call
            for repository, (worktree, checkout) in found[:1]:
                with suppress(*TROUBLE):
                    make_room(repository.place, call.new_checkouts)
                    if is_locked:
                        self._lock_index(number, repository, f"{worktree}index.lock")
                    is_at_risk = call.spares_untracked and repository.protected.are_in(checkout)
                    if is_at_risk and call.takes_options:
                        # Only the command's own git knows its view, and all that it ignores.
                        ignoring = ["--exclude-standard"] * (not call.spares_ignored)
                        return line.LIST, ["-C", checkout, "ls-files", "-oz", *ignoring]
            return self._go(call, [])

    def listed(self, number: int, untracked: list[str] | None) -> Answer:
        """Go on with a command that was asked for its untracked files. None means unknown."""
        with self._turn:
            return self._go(self._calls[number], untracked)

    def _go(self, call: Call, untracked: list[str] | None) -> Answer:
        found = [(each, at) for each in self._repositories if (at := each.worktree_at(call.folder))]
        options = []
        for repository, (worktree, checkout) in found[:1]:
            paths = [path.rstrip("/") for path in untracked or ()]
            with suppress(*TROUBLE):
                # Where this is not so, git runs as it is, and refuses by itself.
                is_safe = untracked is not None and len(paths) <= MOST_UNTRACKED
                is_safe = is_safe and not are_in_the_way(repository.place, worktree, call, paths)
                if is_safe and call.merges:
                    is_safe = repository.protected.keep_spares(worktree, checkout, paths)
                left_out = paths if is_safe else None
                options += repository.protected.prepare(
                    worktree, checkout, call.checks_out, left_out
                )
            if call.inits_in_place and call.folder == checkout:
                # It would copy samples into the hooks, which are read-only.
                options += ["-c", "init.templatedir="] * repository.mirror.is_filled
        kind = line.HOLD_ERRORS if call.removes_worktree else line.GO
        return kind, options * call.takes_options

    def end(self, number: int, is_told: bool, was_killed: bool) -> Answer:
        with self._turn:
            call, has_removed = self._calls.pop(number), False
            if number in self._locks:
                repository, path = self._locks.pop(number)
                with suppress(OSError), Tree(repository.mirror.copy, widens=True) as copy:
                    copy_files.remove(copy, path, repository.mirror.folder)
            writers = [each for each in self._calls.values() if each.writes]
            for repository in self._repositories if call.writes or not writers else ():
                if was_killed and call.writes and not self._calls:
                    repository.remove_stale_locks(was_killed=True)
                is_heard = (is_told and call.writes) or bool(writers)
                if refusal := repository.take(is_heard, call.removes_worktree):
                    for each in (*writers, *[call] * call.writes):
                        each.refusal = refusal
                has_removed |= repository.has_removed_checkout
                if not writers:
                    with suppress(*TROUBLE):
                        repository.alerts += repository.protected.finish()
                    if call.writes:
                        repository.follow_if_untouched()
                        repository.look_into_new_worktrees()
            if call.refusal:
                return line.FAIL, [call.refusal]
            return line.SUCCEED if has_removed else line.GO, []

    def before_command(self) -> None:
        with self._turn:
            # What commands have changed was taken when the last one ended.
            is_due = (each.has_fallen_behind() for each in self._repositories)
            if not self._is_released and any(is_due):
                self._catch_up()

    def new_alerts(self) -> list[Alert]:
        """Take what was changed without git's own executable, and return what there is to tell."""
        with self._turn:
            alerts: list[Alert] = []
            for repository in self._repositories:
                if not (self._is_released or self._has_writer()):
                    repository.take_all()
                    repository.look_into_new_worktrees()
                alerts += repository.alerts
                repository.alerts = []
            return alerts

    def release(self) -> None:
        with self._turn:
            self._is_released = True
            try:
                for repository in self._repositories:
                    repository.release()
            finally:
                for repository in self._repositories:
                    repository.place.close()

    def _has_writer(self) -> bool:
        return any(call.writes for call in self._calls.values())

    def _take_from_other_writers(self) -> None:
        """Take the steps so far of commands that are still open, if they hold up the host's news.

        Otherwise `git clean`, say, would delete a file that the host has begun to track.
        """
        writers = [each for each in self._calls.values() if each.writes]
        for repository in self._repositories if writers else ():
            with suppress(OSError):
                if repository.mirror.is_behind() and (refusal := repository.take(is_told=True)):
                    for each in writers:
                        each.refusal = refusal

    def _catch_up(self) -> None:
        for repository in self._repositories:
            if self._has_writer():
                repository.follow_if_untouched()
                continue
            if not self._calls:
                repository.remove_stale_locks(was_killed=False)
            repository.catch_up()

    def _stays_locked(self, lock: str) -> bool:
        """Wait a moment for a real lock to go, and say whether it is still there."""
        deadline = time.monotonic() + _PATIENCE
        with suppress(OSError):
            while True:
                age = time.time() - os.lstat(lock).st_ctime
                if is_abandoned(lock):
                    self._recover()
                elif age > 2 * _PATIENCE:
                    return True
                if time.monotonic() > deadline:
                    return os.path.lexists(lock)
                time.sleep(0.002)
        return False

    def _lock_index(self, number: int, repository: Repository, path: str) -> None:
        """Have git fail as it would outside, before it has touched a working file."""
        with Tree(repository.mirror.copy, widens=True) as copy:
            folder, name = copy.place(path)
            os.mknod(name, dir_fd=folder)
        self._locks[number] = repository, path
