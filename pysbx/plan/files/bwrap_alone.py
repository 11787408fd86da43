"""Plan every mount as bwrap's, for one that leaves stage two no capability to make any."""

import os

from pysbx.paths.resolve import parent_of
from pysbx.plan.files.mounts import Mount, grant_mount, mask_mount
from pysbx.plan.files.policy import Entry, FilePolicy


class BwrapAlone:
    """Collects the mounts. Paths must be added parents first."""

    def __init__(
        self, policy: FilePolicy, pins: list[str], on_the_way: set[str], fresh_proc: bool
    ) -> None:
        self.by_bwrap: list[Mount] = []
        self.by_stage_two: list[Mount] = []
        self._policy = policy
        self._on_the_way = on_the_way
        self._fresh_proc = fresh_proc
        self._pins: dict[str, list[str]] = {}
        for pin in pins:
            self._pins.setdefault(self._mount_of(pin), []).append(pin)
        self._made: set[str] = set()

    def add(self, path: str, entry: Entry) -> None:
        self._make_way(path)
        is_missing = path in entry.placeholders and not os.path.isdir(path)
        if entry.access == "deny" and is_missing and path not in self._on_the_way:
            # bwrap would have to know its type to mask it, and a placeholder holds nothing.
            self.by_bwrap.append(Mount("read", path, path))
        elif entry.access == "deny":
            self.by_bwrap.append(mask_mount(path, entry, path in self._on_the_way))
            self._made.add(path)
        elif path == "/":
            self.by_bwrap.append(grant_mount(path, entry, self._fresh_proc))
            # bwrap drops what lies beneath the root, so these pins go beneath /dev instead.
            self._add_pins(path, "/dev")
        else:
            self._add_pins(path, path)
            self.by_bwrap.append(grant_mount(path, entry, self._fresh_proc))

    def add_link(self, path: str, target: str) -> None:
        self._make_way(path)
        self.by_bwrap.append(Mount("link", target, path))

    def _mount_of(self, path: str) -> str:
        """Return the topmost writable path above `path`, which is where its mount is."""
        path = self._policy.deciding(path)[0]
        while self._policy.surrounding(path) == "write":
            path = self._policy.deciding(parent_of(path))[0]
        return path

    def _make_way(self, path: str) -> None:
        """Add the folders that lead through a denied one to `path`. They cannot be listed."""
        folder = parent_of(path)
        if folder not in self._made and self._policy.surrounding(path) == "deny":
            self._make_way(folder)
            self._made.add(folder)
            self.by_bwrap.append(Mount("passage", None, folder))

    def _add_pins(self, root: str, place: str) -> None:
        """Add the pins inside the writable folder `root`, on a copy of it at `place`.

        The kernel will not rename a mount point, even one that a later mount covers. Covered, it
        is no file system of its own, so files can still be moved in and out of it.
        """
        pins = self._pins.get(root, [])
        if pins and self._policy.surrounding(root) != "read":
            self.by_bwrap.append(Mount("beneath", root, place))
        for pin in pins:
            self.by_bwrap.append(Mount("pin", None, place + pin.removeprefix(root.rstrip("/"))))
