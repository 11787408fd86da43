"""One draft's folder in the store, and its two locks.

Whoever reads or changes the folder holds `guard`, and others wait for it. A sandbox holds `lease`
for as long as the draft is mounted, and nobody waits for that.
"""

import os
import time

from pysbx._errors import ProfileError, SandboxError
from pysbx.store.baseline import Baseline
from pysbx.store.fields import as_number, is_inside, read_fields, remove_file, write_fields
from pysbx.store.layout import Run, Store, is_still_at, try_lock, unlock
from pysbx.store.tree import CHANGE, Tree, join

TEMPORARY_PREFIX = ".pysbx-apply-"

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


class DraftFolder:
    def __init__(self, store: Store, workspace: str, name: str) -> None:
        self.store = store
        self.workspace = workspace
        self.name = check_name(name)
        self.path = f"{store.shelf(workspace)}/drafts/{name}"
        self.upper = f"{self.path}/files"

    @property
    def root(self) -> str:
        """The real folder that it changes. Only what is set aside has one beside the workspace."""
        return next(iter(read_fields(f"{self.path}/root")), self.workspace)

    def stage(self, run: Run) -> str:
        """Begin a draft in a run's folder, where nobody else sees it, and return its path."""
        os.mkdir(staged := f"{run.folder}/draft", CHANGE)
        os.mkdir(f"{staged}/rules", CHANGE)
        write_fields(f"{staged}/about", [self.workspace, str(time.time_ns())])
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

    def baseline(self) -> Baseline:
        return Baseline(f"{self.path}/baseline")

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
        for field in read_fields(f"{self.path}/started")[:1]:
            start = as_number(field) or 0  # since when the host may have changed any file
            baseline = self.baseline()
            if baseline.may_lack_paths(self.upper, start):
                with self.upper_tree() as upper, self.real_tree() as real:
                    baseline.update(upper, real, start)
        remove_file(f"{self.path}/started")

    def check_image(self, rootfs: str) -> bool:
        """Refuse an image other than the draft's own. Say whether it has one yet."""
        kept = read_fields(f"{self.path}/rootfs")
        if kept and kept != [rootfs]:
            raise ProfileError(
                f"the draft {self.name} holds changes to the image {kept[0]}, not to {rootfs}.",
                fix="use that image, or another draft",
            )
        return bool(kept)
