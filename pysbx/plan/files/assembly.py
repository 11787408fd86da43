"""Decide who makes each mount that grants something, and where it comes from.

bwrap makes a mount where its mount point is the sandbox's own or read-only. Anywhere else bwrap
could create that on the host, and it has no say in an overlay's options. So there it mounts the
source in a staging folder, and stage two moves that into place before any restriction is made.
"""

from collections.abc import Mapping

from pysbx.paths.resolve import is_within, parent_of
from pysbx.plan.files.mounts import STAGING, STORE, Mount, MountKind, grant_mount
from pysbx.plan.files.policy import Entry, FilePolicy


class Assembly:
    """Collects the grants, parents first. `kinds` has the kind of the mount at each path."""

    def __init__(
        self, policy: FilePolicy, store: str, fresh_proc: bool, kept: Mapping[str, str]
    ) -> None:
        self.kinds = {"/": "hidden"}
        self._in_place: list[Mount] = []
        self._staged: list[Mount] = []
        self._overlays: dict[str, Mount] = {}  # by the real folder
        self._moves: list[Mount] = []
        self._is_late = {"/": False}  # whether stage two attaches the mount at a path
        self._policy = policy
        self._store = store
        self._kept = kept
        self._fresh_proc = fresh_proc
        self._frames = sorted(policy.frames)
        self._batches: dict[str, str] = {}  # where each real folder is staged, read-only
        self._batched: dict[str, str] = {}
        if policy.access("/") == "hidden":
            from pysbx.plan.files.batches import batch_folders

            self._batched = batch_folders(policy)

    @property
    def by_bwrap(self) -> list[Mount]:
        return self._in_place + self._staged

    @property
    def by_stage_two(self) -> list[Mount]:
        return [*self._overlays.values(), *self._moves]

    @property
    def has_staging(self) -> bool:
        return bool(self._staged)

    def around(self, path: str) -> str:
        """Return the path of the mount that lies around a path."""
        while (path := parent_of(path)) not in self.kinds:
            pass
        return path

    def add(self, path: str, entry: Entry) -> None:
        """Add a mount for an entry, unless the one around it shows the same."""
        policy = self._policy
        if path in policy.frames:
            return
        mount = grant_mount(path, entry, self._fresh_proc)
        if mount.source and policy.moved:
            mount = mount._replace(source=policy.host_path(path))
        is_boundary = path in policy.boundaries
        around = self.around(path)
        kind, is_late = self.kinds[around], self._is_late[around]
        is_writable = kind in ("write", "device")
        if (
            not is_boundary
            and mount.source
            and (mount.kind == kind or (is_writable and mount.kind == "read"))
        ):
            return
        if layered := policy.layered.get(path):
            if not (is_late or is_writable or path == "/"):
                self._in_place.append(Mount("read", mount.source, path, is_covered=True))
            self._move(self._overlay(layered.real) + layered.below, path, "write")
        elif folder := self._batched.get(path):
            self._in_place.append(Mount("spot" if entry.is_folder else "spot-file", None, path))
            self._move(self._stage_once(folder) + path[len(folder) :], path, "read")
        elif entry.source == "list" and around in self._kept and around != "/tmp":
            # A home may show dozens, and stage two mounts them far more quickly than bwrap.
            self._move(self._stage_once(around) + str(mount.source)[len(around) :], path, "read")
        elif path in self._kept and mount.kind == "tmpfs" and not is_boundary:
            # An earlier command may have left links there, which bwrap would follow.
            self._in_place.append(mount)
            self._move(self._stage(Mount("write", self._kept[path], path)), path, "tmpfs")
        elif mount.kind in ("dev", "proc", "empty") or not (
            is_late or (is_writable and is_boundary)
        ):
            self._in_place.append(mount)
            self.kinds[path], self._is_late[path] = mount.kind, False
            if is_late:
                self._move(path, path, mount.kind)
                # It is read-only by then, so bwrap fills it, and it moves with all that is in it.
                self._is_late[path] = mount.kind != "empty"
        else:
            self._move(self._stage(mount), path, mount.kind)

    def add_frames_above(self, path: str) -> None:
        """Replace each read-only folder above a path that must hold a new mount point."""
        policy = self._policy
        while self._frames and self._frames[0] < path:
            folder = self._frames.pop(0)
            if folder != "/":
                self._in_place.append(Mount("empty", None, folder))
            self.kinds[folder], self._is_late[folder] = "hidden", False
            for name, text in policy.frames[folder]:
                child = f"{folder.rstrip('/')}/{name}"
                is_own = child in policy.boundaries or policy.access(child) in ("write", "private")
                if text:
                    self._in_place.append(Mount("link", text, child))
                elif not (is_own or child == "/proc"):
                    self._in_place.append(Mount("read", policy.host_path(child), child))
                    self.kinds[child], self._is_late[child] = "read", False

    def add_link(self, path: str, text: str) -> None:
        if not self._is_late[self.around(path)]:
            self._in_place.append(Mount("link", text, path))

    def _stage(self, mount: Mount) -> str:
        self._staged.append(mount._replace(target=f"{STAGING}/{len(self._staged)}"))
        return self._staged[-1].target

    def _stage_once(self, real: str) -> str:
        if real not in self._batches:
            self._batches[real] = self._stage(Mount("read", real, real))
        return self._batches[real]

    def _overlay(self, real: str) -> str:
        """Return where the merged view of a real folder is staged."""
        if not self._overlays:
            self._staged.append(Mount("write", self._store, STORE))
        if real not in self._overlays:
            lower = self._stage_once(real)
            kind: MountKind = "overlay-around-store" if is_within(self._store, real) else "overlay"
            self._overlays[real] = Mount(kind, lower, f"{lower}-merged")
        return self._overlays[real].target

    def _move(self, source: str, path: str, kind: str) -> None:
        self._moves.append(Mount("move", source, path))
        self.kinds[path], self._is_late[path] = kind, True
