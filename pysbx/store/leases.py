"""What a launch takes from the store: the layers of each overlay, for as long as it is mounted."""

from __future__ import annotations

import _thread
import os
import stat
from collections.abc import Callable, Sequence

from pysbx.plan.files.policy import FilePolicy
from pysbx.policy.model import Profile, Stack
from pysbx.store import recorded_rules
from pysbx.store.baseline import Baseline
from pysbx.store.draft_folder import DraftFolder
from pysbx.store.fields import write_fields
from pysbx.store.lasting_tmp import LastingTmp
from pysbx.store.layout import Run, Store, failure, unlock
from pysbx.store.private import PrivateLayer
from pysbx.store.private_home import PrivateHome
from pysbx.store.tree import CHANGE

_PATIENCE = 10  # seconds for which a launch waits until a diff, a fork or an apply has ended


class Leases:
    """The layers of one sandbox. All paths are real ones.

    `stacks` has the layers over each real folder. The leases last until `release`, or until no
    process holds the descriptors in `locks`. With `look_only` nothing on disk changes, no lock is
    taken, and the folders of a stack may not exist.
    """

    def __init__(
        self,
        workspace: str,
        *,
        draft: str | None,
        ephemeral: bool,
        overlays: Sequence[str],
        rootfs: str | None,
        look_only: bool,
        lasting_tmp: bool = False,
        private_homes: Sequence[str] = (),
        home_name: str = "",
    ) -> None:
        self.kept_folders: dict[str, str] = {}
        self.home: PrivateHome | None = None
        self.stacks: dict[str, Stack] = {}
        self.locks: list[int] = []
        self._workspace = workspace
        self._look_only = look_only
        self._ephemeral = ephemeral
        self._owner = os.getpid()
        self._undo: list[Callable[[], None]] = []
        self._draft: DraftFolder | None = None
        self._tmp: LastingTmp | None = None
        self._baseline: Baseline | None = None
        self._recording = _thread.allocate_lock()
        try:
            store = Store()
            if private_homes:  # first, since it starts from the layers of earlier runs
                self._hold_home(store, private_homes, home_name)
            if draft is not None or ephemeral or overlays or rootfs:
                self._take(store, draft, overlays, rootfs)
            if lasting_tmp:
                self._hold_tmp(store)
        except BaseException as error:
            self.release()
            if isinstance(error, OSError):
                fix = "check that folder, or set XDG_STATE_HOME to another place for the store"
                raise failure("prepare the sandbox's private layers", error, fix, "host") from None
            raise

    def record_rules(self, profile: Profile, policy: FilePolicy) -> None:
        """Furnish the private home, and keep the rules with the draft, so `apply` holds to them."""
        if self._tmp and profile.is_container:
            self._tmp.make_short_way()
        if self.home and profile.view.home:
            try:
                self.home.furnish(profile.view.home.copies, policy, not profile.is_container)
                if profile.programs:
                    self.home.share(profile.view.home.shared, policy)
            except OSError as error:
                raise failure("prepare the private home", error, kind="host") from None
        if self._draft and not (self._look_only or self._ephemeral):
            try:
                recorded_rules.record(f"{self._draft.path}/rules", self._workspace, profile, policy)
            except OSError as error:
                raise failure(f"write to the draft {self._draft.name}", error) from None

    def after_command(self) -> None:
        """Record what a command of a warm sandbox has started from, before the host changes it."""
        if self._draft and not self._ephemeral:
            with self._recording:
                self._baseline = self._baseline or self._draft.baseline()
                if self.locks:
                    self._draft.catch_up(self._baseline)

    def release(self) -> None:
        """Give everything back, once the sandbox's processes have ended.

        A step that fails, as on a full disk, is finished by the store's next user.
        """
        with self._recording if os.getpid() == self._owner else _thread.allocate_lock():
            self.locks = []
        while self._undo and os.getpid() == self._owner:
            try:
                self._undo.pop()()
            except OSError:
                continue
            except BaseException:
                self.release()
                raise

    def _hold_home(self, store: Store, reals: Sequence[str], name: str) -> None:
        def make(real: str, folder: str) -> None:
            if name:
                os.mkdir(folder, CHANGE)
            else:
                PrivateLayer(store, self._workspace, real).copy_files_to(folder)

        home = PrivateHome(store, self._workspace, reals, name)
        self.kept_folders |= home.folders
        if not self._look_only:
            store.make_folders()
            lock = home.hold(make)
            self._undo.append(lambda: unlock(lock))
            self._undo.append(home.stop_sharing)
            self.home = home

    def _hold_tmp(self, store: Store) -> None:
        tmp = LastingTmp(store, self._workspace)
        self.kept_folders["/tmp"] = tmp.folder
        if not self._look_only:
            store.make_folders()
            lock = tmp.hold()
            self._undo.append(lambda: unlock(lock))
            self._tmp = tmp

    def _take(
        self, store: Store, name: str | None, overlays: Sequence[str], rootfs: str | None
    ) -> None:
        draft = self._draft = None if name is None else DraftFolder(store, self._workspace, name)
        if draft:
            draft.require_mountable()
        if self._look_only:
            store.check_file_system()
            self._run_name, self._run_folder = "new", f"{store.path}/runs/new"
        else:
            store.prepare()
            store.reclaim()
            run = Run(store)
            self._undo.append(run.close)
            self.locks.append(run.lock)
            self._run_name, self._run_folder = run.name, run.folder
            if draft:
                self._lease(draft, run)
        if draft or self._ephemeral:
            self._add_kept(self._workspace, draft.upper if draft else None)
        if rootfs:
            self._add_kept(rootfs, self._image_layer(draft, rootfs) if draft else None)
        for real in overlays:
            if real not in self.stacks:
                self._add_private(PrivateLayer(store, self._workspace, real), real)

    def _lease(self, draft: DraftFolder, run: Run) -> None:
        if not os.path.isdir(draft.path):
            os.mkdir(f"{(staged := draft.stage(run))}/files", CHANGE)
            draft.publish(staged)
        if (guard := draft.guard(_PATIENCE)) is None:
            raise draft.in_use()  # by a discard
        try:
            if (lease := draft.lease()) is None:
                raise draft.in_use()
            self._undo.append(lambda: unlock(lease))
            self.locks.append(lease)
            draft.settle()
            draft.refresh_copies()
            draft.note_start()
            self._undo.append(draft.settle)
        finally:
            unlock(guard)

    def _image_layer(self, draft: DraftFolder, rootfs: str) -> str:
        if not draft.check_image(rootfs) and not self._look_only:
            os.makedirs(f"{draft.path}/image", CHANGE, exist_ok=True)
            write_fields(f"{draft.path}/rootfs", [rootfs])
        return f"{draft.path}/image"

    def _add_kept(self, real: str, kept: str | None) -> None:
        """Put a draft's layer over a folder, or one to throw away, or the second over the first."""
        if kept and self._ephemeral:
            self._add(real, None, (kept,))
        else:
            self._add(real, kept, ())

    def _add_private(self, layer: PrivateLayer, real: str) -> None:
        if self._look_only:
            self._add(real, None, layer.finished())
        else:
            self._undo.append(lambda: layer.end(self._run_name))
            self._add(real, *layer.begin(self._run_name))

    def _add(self, real: str, upper: str | None, lowers: tuple[str, ...]) -> None:
        own = f"{self._run_folder}/{len(self.stacks)}"
        stack = self.stacks[real] = Stack(upper or f"{own}u", f"{own}w", lowers)
        if self._look_only:
            return
        for folder in (stack.work, *([] if upper else [stack.upper])):
            os.mkdir(folder, CHANGE)
        if (mode := os.stat(real).st_mode) != os.stat(stack.upper).st_mode:
            os.chmod(stack.upper, stat.S_IMODE(mode))
