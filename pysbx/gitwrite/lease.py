"""Lend a launch a private copy of its git folder, and finish what killed launches have left.

Each sandbox has a copy to itself, so none can make another's git run code. Copies are kept and
used again, so a launch in which nothing has changed costs a few calls to stat.
"""

import errno
import os
from _thread import allocate_lock
from collections.abc import Callable
from contextlib import ExitStack, suppress

from pysbx._errors import SHORTAGES, SandboxError
from pysbx._records import Alert
from pysbx._text import printable
from pysbx.gitwrite.mirror import Mirror
from pysbx.gitwrite.real import BusyError
from pysbx.plan.files.policy import FilePolicy
from pysbx.plan.files.repositories.writing import find_repository, guarded_paths
from pysbx.policy.git_write import GitCopy, NoGitCopy
from pysbx.policy.model import Profile
from pysbx.store.draft_folder import DraftFolder
from pysbx.store.fields import digest, read_fields, remove_file, write_fields
from pysbx.store.layout import Run, Store, is_still_at, new_name, try_lock, unlock
from pysbx.store.tree import remove_tree

_UNTOLD = "untold"  # beside a copy: alerts that came after its sandbox's last command


class GitLease:
    """The copy of one sandbox. It lasts until `release`, or until no process holds `lock`.

    In a draft, whose lease the caller holds, nothing is transferred until `apply`.
    """

    def __init__(self, profile: Profile, repository: GitCopy) -> None:
        self._store, self._repository = Store(), repository
        self._turn = allocate_lock()
        self._owner = os.getpid()
        self._owned = ExitStack()
        self._alerts: list[Alert] = []
        self._transfers = not profile.view.has_draft
        self._is_released = self._has_noted_alerts = False
        try:
            self._mirror = self._take_kept() if self._transfers else self._take_for_a_draft(profile)
        except BaseException:
            self._owned.close()
            raise
        self.copy = self._mirror.copy

    def guard(self, policy: FilePolicy) -> None:
        """Note the paths of the checkout that git takes code from. A draft keeps all its runs'."""
        paths = guarded_paths(self._repository, policy)
        noted = read_fields(file := f"{self._mirror.folder}/guarded")
        if (wanted := sorted({*paths, *([] if self._transfers else noted)})) != noted:
            write_fields(file, wanted)

    def before_command(self) -> None:
        """Let a warm sandbox see what the host has changed."""
        with self._turn:
            if not self._is_released and (not self._transfers or self._transfer(self._mirror)):
                with suppress(OSError):  # the command then sees an older state, and loses nothing
                    self._mirror.refresh(is_idle=False)

    def new_alerts(self) -> list[Alert]:
        """Transfer what the commands have changed, and return what could not come back."""
        with self._turn:
            if self._transfers and not self._is_released:
                self._transfer(self._mirror)
            if self._has_noted_alerts:
                self._has_noted_alerts = False
                with suppress(OSError):
                    remove_file(f"{self._mirror.folder}/{_UNTOLD}")
            alerts, self._alerts = self._alerts, []
            return list(dict.fromkeys(alerts))

    def release(self) -> None:
        """Give the copy back, once the sandbox's processes have ended."""
        with self._turn:
            if self._is_released or self._owner != os.getpid():
                return
            self._is_released = True
            with suppress(OSError), self._owned:
                if not self._transfers:
                    return
                if self._repository.is_new and not os.listdir(self.copy):
                    remove_tree(self._mirror.folder)  # most such workspaces never get a repository
                    os.rmdir(os.path.dirname(self._mirror.folder))
                else:
                    self._transfer(self._mirror)
                    self._note_alerts()

    def _note_alerts(self) -> None:
        """Leave the next run what the user must hear of, in case nobody asks for it any more."""
        if untold := [each for each in self._alerts if each.kind in ("remote", "conflict")]:
            fields = [field for each in untold for field in (each.kind, each.path, each.message)]
            write_fields(f"{self._mirror.folder}/{_UNTOLD}", fields)
            self._has_noted_alerts = True

    def _take_kept(self) -> Mirror:
        self._store.make_folders()
        shelf, taken = shelf_of(self._store, self._repository), None
        names = sorted(os.listdir(shelf)) if os.path.isdir(shelf) else []
        while names or not taken:
            folder = f"{shelf}/{names.pop() if names else new_name()}"
            with ExitStack() as trial:
                if (lock := _lock(folder)) is None:
                    continue
                trial.callback(unlock, lock)
                mirror = self._mirror_in(folder)
                if self._transfer(mirror) and not taken:
                    taken, self.lock = mirror, lock
                    self._owned.push(trial.pop_all())
        _reset(taken)
        return taken

    def _take_for_a_draft(self, profile: Profile) -> Mirror:
        name = profile.view.draft
        folder = kept = name and f"{DraftFolder(self._store, profile.workspace, name).path}/git"
        if profile.view.ephemeral or not folder:
            folder = f"{self._owned.enter_context(Run(self._store)).folder}/git"
            if kept and (mirror := _mirror_of_draft(kept)):
                mirror.fork(folder)
        if (lock := _lock(folder)) is None:
            raise OSError(errno.EBUSY, os.strerror(errno.EBUSY), folder)
        self.lock = lock
        self._owned.callback(unlock, lock)
        about = [self._repository.common, self._repository.own]
        if (noted := read_fields(f"{folder}/about")) != about:
            if noted:
                raise OSError(errno.ESTALE, "The draft began in another repository", noted[0])
            write_fields(f"{folder}/about", about)
        (mirror := self._mirror_in(folder)).refresh(is_idle=True)
        return mirror

    def _mirror_in(self, folder: str) -> Mirror:
        return Mirror(folder, self._repository.common, self._repository.own)

    def _transfer(self, mirror: Mirror) -> bool:
        return _transfer(mirror, self._repository.common, self._alerts.append)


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
    return found._replace(copy=lease.copy), lease


def shelf_of(store: Store, repository: GitCopy) -> str:
    return f"{store.path}/git/{digest(os.fsencode(f'{repository.common}/{repository.own}'))}"


def _lock(folder: str) -> int | None:
    """Make a mirror's folder if need be, and lock it. Return None if a sandbox has it."""
    while True:
        with suppress(FileNotFoundError):  # its last user has just removed it
            if not os.path.isdir(f"{folder}/copy"):
                os.makedirs(f"{folder}/copy", 0o755, exist_ok=True)
            fd = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
            if not try_lock(fd):
                os.close(fd)
                return None
            if is_still_at(fd, folder) and os.path.isdir(f"{folder}/copy"):
                return fd
            unlock(fd)


def _reset(mirror: Mirror) -> None:
    try:
        mirror.reset()
    except OSError:  # a command may have left anything in it
        mirror.empty()
        mirror.reset()


def _transfer(mirror: Mirror, common: str, tell: Callable[[Alert], object]) -> bool:
    """Transfer a mirror's changes, and say whether none is still waiting."""
    later = "They are kept, and the next run with --git-write brings them back."
    try:
        if untold := read_fields(file := f"{mirror.folder}/{_UNTOLD}"):
            mirror.alerts += map(Alert, untold[::3], untold[1::3], untold[2::3])
            remove_file(file)
        mirror.transfer()
    except BusyError as error:
        message = f"{printable(error.lock)} holds up some changes to the repository. {later}"
        tell(Alert("waiting", error.lock, f"{message} If no git is running, remove that file."))
        return False
    except OSError as error:
        is_hopeless = error.errno == errno.E2BIG
        message = f"cannot bring the changes to {printable(common)} back: {error.strerror}."
        kind, ending = ("dropped", "") if is_hopeless else ("waiting", f" {later}")
        tell(Alert(kind, common, message + ending))
        return is_hopeless
    finally:
        while mirror.alerts:
            tell(mirror.alerts.pop(0))
    return True


def _mirror_of_draft(folder: str) -> Mirror | None:
    about = read_fields(f"{folder}/about")
    return Mirror(folder, *about) if about else None


def apply_to_repository(draft: DraftFolder, warn: Callable[[str], None]) -> None:
    """Transfer what the runs of a draft have done to the repository. The caller holds its lease."""
    if mirror := _mirror_of_draft(f"{draft.path}/git"):
        common = read_fields(f"{mirror.folder}/about")[0]
        if not os.listdir(mirror.copy) or _transfer(
            mirror, common, lambda each: warn(each.message)
        ):
            draft.store.throw_away(mirror.folder)


def fork_repository(source: DraftFolder, staged: str) -> None:
    if mirror := _mirror_of_draft(f"{source.path}/git"):
        mirror.fork(f"{staged}/git")


def clean_git_copies(store: Store, workspace: str, warn: Callable[[str], None]) -> None:
    """Remove the copies that no sandbox has, after saving what a killed run has left in them."""
    if isinstance(repository := find_repository(workspace), NoGitCopy):
        return
    shelf = shelf_of(store, repository)
    for name in os.listdir(shelf) if os.path.isdir(shelf) else []:
        if (lock := _lock(folder := f"{shelf}/{name}")) is not None:
            try:
                mirror = Mirror(folder, repository.common, repository.own)
                if _transfer(mirror, repository.common, lambda each: warn(each.message)):
                    store.throw_away(folder)
            finally:
                unlock(lock)
