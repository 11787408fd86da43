"""Lend a launch a private copy of its git folder.

Each sandbox has a copy to itself, so none can make another's git run code. Copies are kept and
used again, so a launch in which nothing has changed costs a few dozen calls to stat.
"""

import errno
import os
from contextlib import ExitStack, suppress
from itertools import count
from typing import TYPE_CHECKING

from pysbx._errors import SHORTAGES, SandboxError
from pysbx._records import SET_ASIDE, Alert
from pysbx.gitwrite import shelf
from pysbx.gitwrite.copy_files import remove_any
from pysbx.gitwrite.line import Line, prepare_line
from pysbx.gitwrite.mirror import Mirror
from pysbx.gitwrite.parts import ALTERNATES
from pysbx.gitwrite.shelf import IN_USE
from pysbx.gitwrite.stamps import forget_stamps
from pysbx.plan.files.repositories.writing import find_repository, submodules_of
from pysbx.plan.spec import LaunchSpec
from pysbx.policy.git_write import GitCopy, NoGitCopy
from pysbx.policy.model import Profile
from pysbx.store.draft_folder import DraftFolder
from pysbx.store.fields import read_fields, remove_file, write_fields
from pysbx.store.layout import Run, Store, new_name, unlock

if TYPE_CHECKING:
    from pysbx.gitwrite.transactions import Transactions
    from pysbx.launch.leasing import Watcher

_LASTING = ("copy", "base", "stamps", "rules", "about", "line", "submodules", "untold", IN_USE)


class GitLease:
    """The copy of one sandbox. It lasts until `release`, or until no process holds `lock`.

    In a draft, whose lease the caller holds, nothing reaches the real repository until `apply`.
    """

    def __init__(self, profile: Profile, repository: GitCopy) -> None:
        self._store, self._top, self._workspace = Store(), repository, profile.workspace
        self._owner = os.getpid()
        self._owned = ExitStack()
        self._alerts: list[Alert] = []
        self._is_draft = profile.view.has_draft
        self._mirrors: dict[str, Mirror] = {}  # by their real folders
        self._line: Line | None = None
        self._transactions: Transactions | None = None
        self._is_released = self._has_untold = False
        try:
            self._folder = self._take_for_a_draft(profile) if self._is_draft else self._take_kept()
            os.close(os.open(f"{self._folder}/{IN_USE}", os.O_WRONLY | os.O_CREAT, 0o600))
            prepare_line(f"{self._folder}/line")
            is_plain = self._is_draft or repository.is_new
            submodules = tuple(map(self._fill, [] if is_plain else submodules_of(repository)))
            self.copy = self._fill(repository)._replace(submodules=submodules)
        except BaseException:
            self._owned.close()
            raise

    def start(self, spec: LaunchSpec, watcher: "Watcher | None") -> None:
        """Begin to serve the sandbox's git. Its command has not started, so imports still work."""
        if not isinstance(git := spec.plan.git, GitCopy):
            return
        from pysbx.gitwrite import recovery  # noqa: F401
        from pysbx.gitwrite.repository import Repository
        from pysbx.gitwrite.rules import record_rules, rules_of
        from pysbx.gitwrite.sides import Place
        from pysbx.gitwrite.transactions import Transactions

        repositories = []
        for each in (git, *git.submodules):
            mirror = self._mirrors[each.common]
            rules = record_rules(mirror.folder, rules_of(spec, each), self._is_draft)
            place = Place(mirror, each.own, each.checkout, rules)
            place.is_draft = self._is_draft
            if watcher:
                place.removed_checkouts, place.unprotect = watcher.removed_by_us, watcher.forget
            repositories.append(Repository(place, self._workspace, spec.plan.profile))
        self._transactions = served = Transactions(repositories, self._recover_others)
        if self._is_draft:
            served.before_command()
        if git.fronted:
            self._line = Line(f"{self._folder}/line", served.begin, served.listed, served.end)

    def before_command(self) -> None:
        """Let a warm sandbox's programs that read git's files see what the host has changed."""
        if self._transactions:
            self._transactions.before_command()

    def new_alerts(self) -> list[Alert]:
        found = self._transactions.new_alerts() if self._transactions else []
        alerts, self._alerts = self._alerts, []
        if self._has_untold:
            self._has_untold = False
            with suppress(OSError):
                shelf.take_untold(self._folder)
        return list(dict.fromkeys(alerts + found))

    def release(self) -> None:
        """Give the copy back, once the sandbox's processes have ended."""
        if self._is_released or self._owner != os.getpid():
            return
        self._is_released = True
        with suppress(OSError), self._owned:
            if self._line:
                self._line.close()
            try:
                if self._transactions:
                    self._transactions.release()
            finally:
                self._alerts = self.new_alerts()
            for mirror in self._mirrors.values():
                mirror.save()
                for name in set(os.listdir(mirror.folder)).difference(_LASTING, ["guarded"]):
                    remove_any(f"{mirror.folder}/{name}")
            remove_file(f"{self._folder}/{IN_USE}")
            if self._alerts and not self._is_draft:  # in case nobody asks for them any more
                shelf.leave_untold(self._folder, self._alerts)
                self._has_untold = True
            elif self._top.is_new and not self._is_draft and not os.listdir(self.copy.copy):
                remove_any(self._folder)  # most such workspaces never get a repository
                os.rmdir(os.path.dirname(self._folder))

    def _fill(self, repository: GitCopy) -> GitCopy:
        mirror = shelf.mirror_in(self._folder, self._top, repository)
        self._mirrors[repository.common] = mirror
        if repository.is_new:
            if mirror.is_filled and not self._is_draft:
                mirror.empty()
            return repository._replace(copy=mirror.copy)
        # With the real objects inside it, a backup that `cp` or `tar` makes of it is whole. The
        # real folder may be such a backup itself.
        names = (f"borrowed-objects-{number}" for number in count(1))
        objects_at = next(x for x in names if not os.path.lexists(f"{repository.common}/{x}"))
        mirror.lender = f"../{objects_at}"
        if not (self._is_draft and os.listdir(mirror.copy)):
            if not (mirror.base.read(ALTERNATES) or b"").startswith(f"{mirror.lender}\n".encode()):
                mirror.hand_in_again(ALTERNATES)
            mirror.follow()
        else:
            mirror.list_real()
        shown = mirror.make_mount_points(repository.own, objects_at)
        return repository._replace(copy=mirror.copy, shown=shown, objects_at=objects_at)

    def _take_kept(self) -> str:
        """Lock the first free copy, so that other tools' files in it last from run to run."""
        self._store.make_folders()
        place, taken = shelf.shelf_of(self._store, self._top), None
        folders = shelf.folders_on(place)
        while folders or not taken:
            folder = folders.pop(0) if folders else f"{place}/{self._new_name()}"
            if taken and not shelf.is_unfinished(folder):
                self._alerts += shelf.take_untold(folder)
            elif (lock := shelf.lock_folder(folder)) is not None:
                with ExitStack() as trial:
                    trial.callback(unlock, lock)
                    self._alerts += shelf.take_untold(folder)
                    if self._is_ready(folder) and not taken:
                        taken, self.lock = folder, lock
                        self._owned.push(trial.pop_all())
        # Another run's loss must not change this one's exit status.
        self._alerts = [each._replace(kind=_later(each.kind)) for each in self._alerts]
        return taken

    def _new_name(self) -> str:
        return f"{len(shelf.folders_on(shelf.shelf_of(self._store, self._top))):04}-{new_name()}"

    def _is_ready(self, folder: str) -> bool:
        if not shelf.is_unfinished(folder) or not os.listdir(f"{folder}/copy"):
            return True
        from pysbx.gitwrite.recovery import recover

        return recover(folder, self._top, self._workspace, self._alerts)

    def _recover_others(self) -> None:
        for folder in shelf.folders_on(os.path.dirname(self._folder)):
            if shelf.is_unfinished(folder) and (lock := shelf.lock_folder(folder)) is not None:
                try:
                    self._is_ready(folder)
                finally:
                    unlock(lock)

    def _take_for_a_draft(self, profile: Profile) -> str:
        name = profile.view.draft
        folder = kept = name and f"{DraftFolder(self._store, profile.workspace, name).path}/git"
        if profile.view.ephemeral or not folder:
            folder = f"{self._owned.enter_context(Run(self._store)).folder}/git"
            if kept:
                shelf.fork_mirror(kept, folder)
        if (lock := shelf.lock_folder(folder)) is None:
            raise OSError(errno.EBUSY, os.strerror(errno.EBUSY), folder)
        self.lock = lock
        self._owned.callback(unlock, lock)
        about = [self._top.common, self._top.own, self._top.checkout]
        if (noted := read_fields(f"{folder}/about")) != about:
            if noted and noted[:2] != about[:2]:
                raise OSError(errno.ESTALE, "The draft began in another repository", noted[0])
            write_fields(f"{folder}/about", about)
        if shelf.is_unfinished(folder):
            forget_stamps(folder, self._top.common)
        return folder


def _later(kind: str) -> str:
    return shelf.RECOVERED if kind == SET_ASIDE else kind


def lend(profile: Profile) -> tuple[GitCopy | NoGitCopy, GitLease | None]:
    """Find a workspace's repository, and lease a copy of its git folder if one can be had."""
    found = find_repository(profile.workspace)
    if isinstance(found, NoGitCopy):
        return found, None
    fix = "set XDG_STATE_HOME to a folder of your own with room in it"
    try:
        lease = GitLease(profile, found)
    except SandboxError as error:
        return NoGitCopy(error.cause.rstrip("."), fix), None
    except OSError as error:
        if error.errno in SHORTAGES:
            raise
        return NoGitCopy(f"no copy of the git folder can be made ({error.strerror})", fix), None
    return lease.copy, lease


def untold_alerts(workspace: str) -> list[Alert]:
    """Return what sandboxes that have ended had left to say of a workspace's repository."""
    if isinstance(repository := find_repository(workspace), NoGitCopy):
        return []
    folders = shelf.folders_on(shelf.shelf_of(Store(), repository))
    return [alert for folder in folders for alert in shelf.take_untold(folder)]
