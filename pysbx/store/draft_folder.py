"""One draft's folder in the store, and its two locks.

Whoever reads or changes the folder holds `guard`, and others wait for it. A sandbox holds `lease`
for as long as the draft is mounted, and nobody waits for that.
"""

import os
import time
from contextlib import suppress

from pysbx._errors import ProfileError, SandboxError
from pysbx.store.baseline import Baseline
from pysbx.store.copying import copy_entry
from pysbx.store.fields import as_number, is_inside, read_fields, remove_file, write_fields
from pysbx.store.layout import Run, Store, is_still_at, try_lock, unlock
from pysbx.store.tree import CHANGE, Tree, join, parent

TEMPORARY_PREFIX = ".pysbx-apply-"
UNDO_PREFIX = "undo@"  # and a number, for the draft that takes an operation back

_MAX_NAME = 100


def check_name(name: str) -> str:
    if not (
        0 < len(os.fsencode(name) if name.isprintable() else b"") <= _MAX_NAME
        and name[0] not in ".-"
        and all(each.isalnum() or each in "._-+@" for each in name)
    ):
        raise ProfileError(
            f"{name[:_MAX_NAME]!r} cannot be the name of a draft.",
            fix=f"use up to {_MAX_NAME} letters, digits and . _ - + @, with no . or - at the start",
        )
    return name


def draft_names(store: Store, workspace: str) -> list[str]:
    folder = f"{store.shelf(workspace)}/drafts"
    return sorted(os.listdir(folder)) if os.path.isdir(folder) else []


def identity_of(folder: str) -> str:
    """Return what a folder keeps when it is renamed."""
    try:
        status = os.stat(folder)
    except OSError:
        return ""
    return f"{status.st_dev}.{status.st_ino}"


class DraftFolder:
    def __init__(self, store: Store, workspace: str, name: str) -> None:
        self.store = store
        self.workspace = workspace
        self.name = check_name(name)
        self.path = f"{store.shelf(workspace)}/drafts/{name}"
        self.is_undo = name.startswith(UNDO_PREFIX) and not os.path.isdir(self.path)
        if self.is_undo:
            self.path = f"{store.shelf(workspace)}/undo/{name}"
        self.upper = f"{self.path}/files"

    @property
    def root(self) -> str:
        """The real folder that it changes. Only what is set aside has one beside the workspace."""
        return next(iter(read_fields(f"{self.path}/root")), self.workspace)

    def stage(self, run: Run) -> str:
        """Begin a draft in a run's folder, where nobody else sees it, and return its path."""
        os.mkdir(staged := f"{run.folder}/draft", CHANGE)
        os.mkdir(f"{staged}/rules", CHANGE)
        write_fields(
            f"{staged}/about", [self.workspace, str(time.time_ns()), identity_of(self.workspace)]
        )
        for lock in ("guard", "lease"):
            os.mknod(f"{staged}/{lock}")
        return staged

    def publish(self, staged: str) -> bool:
        """Give a staged draft this name. Say whether the name was free."""
        os.makedirs(os.path.dirname(self.path), CHANGE, exist_ok=True)
        try:
            os.rename(staged, self.path)
        except OSError:
            if not os.path.isdir(self.path):
                raise
            return False
        return True

    def guard(self, patience: float = float("inf")) -> int | None:
        """Wait for the guard, and return its descriptor, or None if there is no such draft."""
        deadline = time.monotonic() + patience
        while True:
            try:
                fd = os.open(f"{self.path}/guard", os.O_RDONLY)
            except FileNotFoundError:
                return None
            if try_lock(fd) and is_still_at(fd, f"{self.path}/guard"):
                return fd
            unlock(fd)
            if time.monotonic() > deadline:
                raise SandboxError(
                    f"the draft {self.name} is in use by a `pysbx draft` command.",
                    fix="wait until that has ended",
                )
            time.sleep(0.005)

    def lease(self) -> int | None:
        """Return the descriptor of the lease, or None if a sandbox has it. Hold the guard first."""
        fd = os.open(f"{self.path}/lease", os.O_RDONLY)
        if try_lock(fd):
            return fd
        os.close(fd)
        return None

    def in_use(self) -> SandboxError:
        if self.is_undo:
            cause = f"the operation that {self.name} would take back has not ended."
            return SandboxError(cause, fix="wait for it, or stop its session")
        return SandboxError(
            f"the draft {self.name} is in use by another sandbox.",
            fix="wait until that has ended, or give each sandbox a draft of its own",
        )

    def upper_tree(self, part: str = "files") -> Tree:
        """Open an upper layer, whatever its modes. The caller holds the lease."""
        return Tree(f"{self.path}/{part}", widens=True, journal=f"{self.path}/{part}.modes")

    def real_tree(self) -> Tree:
        """Open the workspace, whatever its modes. The caller holds the lease."""
        return Tree(self.root, widens=True, journal=f"{self.path}/real.modes")

    def tidy_workspace(self) -> None:
        """Undo what a killed `apply` has left: a temporary file, and folders' wider modes."""
        noted = read_fields(f"{self.path}/applying")
        if not (noted or os.path.exists(f"{self.path}/real.modes")):
            return
        with self.real_tree() as real:
            for path in [join(folder, noted[0]) for folder in noted[1:]]:
                is_ours = path.rpartition("/")[2].startswith(TEMPORARY_PREFIX) and is_inside(path)
                if is_ours and (node := real.node(path)):
                    fd, name = real.place(path, CHANGE)
                    (os.rmdir if node.is_folder else os.unlink)(name, dir_fd=fd)
        remove_file(f"{self.path}/applying")

    def baseline(self, *, is_saved: bool = True) -> Baseline:
        return Baseline(f"{self.path}/baseline", is_saved=is_saved)

    def catch_up(self, baseline: Baseline) -> None:
        """Record what a sandbox that still has the draft mounted has touched so far."""
        start = self._start()
        with suppress(OSError):  # the end of the run sees what a mode or a change hides now
            if start is not None and baseline.may_lack_paths(self.upper, start):
                with Tree(self.upper) as upper, Tree(self.root) as real:
                    baseline.update(upper, real, start, is_mounted=True)

    def require_mountable(self) -> None:
        if self.is_undo or os.path.exists(f"{self.path}/root"):
            raise ProfileError(
                f"no command can run in {self.name}, which is a name for pysbx's own drafts.",
                fix="choose another name",
            )

    def refresh_copies(self) -> None:
        """Show the host's changes to files that the draft has only touched. It is not mounted."""
        baseline = self.baseline()
        if not baseline.states:
            return
        with self.upper_tree() as upper, self.real_tree() as real:
            stale = baseline.stale_copies(upper, real)
            for path in stale:
                # In a folder that hides the real one, a missing entry would mean a deletion.
                is_hidden, now = _is_in_an_opaque_folder(upper, path), real.node(path)
                folder, name = upper.place(path, CHANGE)
                if now is None or not is_hidden:
                    os.unlink(name, dir_fd=folder)
                    del baseline.states[path]
                elif now.is_file:
                    remove_file(f"{self.path}/copy")
                    with Tree(self.path) as own:
                        copy_entry(real, path, now, own.folder(""), "copy")
                    os.rename(f"{self.path}/copy", name, dst_dir_fd=folder)
                    baseline.expect(real, path)
        if stale:
            baseline.save()

    def note_start(self) -> None:
        """Note that the upper layer may change from now on, and the baseline must follow it."""
        write_fields(f"{self.path}/started", [str(time.time_ns())])

    def settle(self) -> None:
        """Finish what the last holder of the lease has left, whether it ended or was killed."""
        self.tidy_workspace()
        for part in ("files", "image"):
            if os.path.exists(f"{self.path}/{part}.modes"):
                with self.upper_tree(part):
                    pass
        if (start := self._start()) is not None:
            baseline = self.baseline()
            if baseline.may_lack_paths(self.upper, start):
                with self.upper_tree() as upper, self.real_tree() as real:
                    baseline.update(upper, real, start)
        remove_file(f"{self.path}/started")

    def _start(self) -> int | None:
        """Return since when the host may have changed any file, if a run has begun."""
        fields = read_fields(f"{self.path}/started")
        return as_number(fields[0]) or 0 if fields else None

    def check_image(self, rootfs: str) -> bool:
        """Refuse an image other than the draft's own. Say whether it has one yet."""
        kept = read_fields(f"{self.path}/rootfs")
        if kept and kept != [rootfs]:
            raise ProfileError(
                f"the draft {self.name} holds changes to the image {kept[0]}, not to {rootfs}.",
                fix="use that image, or another draft",
            )
        return bool(kept)


def _is_in_an_opaque_folder(upper: Tree, path: str) -> bool:
    while path := parent(path):
        if upper.is_opaque(path):
            return True
    return False
