"""Plan the mounts that show a file policy, and share them out between bwrap and stage two."""

from collections.abc import Iterable

from pysbx.paths.resolve import is_within, parent_of
from pysbx.plan.files.mounts import Mount, MountKind, View
from pysbx.plan.files.policy import DEVICES, Entry, FilePolicy
from pysbx.plan.host import Traits

# bwrap reads the whole mount table again for each mount, so beyond this stage two is quicker.
MAX_MASKS_IN_BWRAP = 16

_Changes = list[tuple[str, Entry]]


def plan_view(
    policy: FilePolicy,
    traits: Traits,
    seal: bool = False,
    seal_processes: bool = False,
    most_in_bwrap: int = MAX_MASKS_IN_BWRAP,
) -> View:
    """Return the mounts for a policy.

    Pass `seal` for the kernel's own root, who needs no capability to write the kernel's settings
    or to chmod a device node. `seal_processes` extends that to the processes' folders in /proc.
    """
    fresh_proc = traits.fresh_proc and policy.access("/proc") != "deny"
    changes = [change for change in policy.changes if fresh_proc or change[0][:6] != "/proc/"]
    links = {path: target for path, target in policy.links.items() if _is_lost(policy, path)}
    on_the_way = _ancestors([*(path for path, _ in changes), *links])
    # The host's /proc must never show, not even to stage two, so that mask is always bwrap's.
    masks = [
        _mask(path, entry)
        for path, entry in changes
        if entry.access == "deny" and path not in on_the_way and path != "/proc"
    ]
    # bwrap cannot mount on a symlink, so only stage two can pin one.
    link_pins = {link for link in policy.pinned_links if policy.can_replace(link)}
    pinned = policy.pinned | link_pins if traits.capabilities else policy.pinned
    pins = _pins(policy, on_the_way | pinned | _ancestors(pinned), changes)
    # Sealing /proc binds each entry, which fails on a mask of bwrap's: that is a deleted file.
    waits_for_seal = seal and any(is_within(mask.target, "/proc") for mask in masks)
    fits_bwrap = len(masks) + len(pins) <= most_in_bwrap and not (waits_for_seal or link_pins)

    by_stage_two = _seals(policy, fresh_proc, seal_processes) if seal else []
    if traits.capabilities and not fits_bwrap:
        by_stage_two += [*(Mount("pin", None, path) for path in pins), *masks]
        masked = {mask.target for mask in masks}
        changes, pins = [change for change in changes if change[0] not in masked], []

    by_bwrap = _BwrapMounts(policy, pins, on_the_way, fresh_proc)
    for path, entry in changes:
        by_bwrap.add(path, entry)
    for path, target in links.items():
        by_bwrap.add_link(path, target)
    return View(
        tuple(by_bwrap.mounts),
        tuple(by_stage_two),
        policy.access("/") == "hidden",
        fresh_proc,
        tuple(sorted(link_pins - pinned)),
    )


def _mask(path: str, entry: Entry) -> Mount:
    return Mount("mask-folder" if entry.is_folder else "mask-file", None, path)


def _is_lost(policy: FilePolicy, link: str) -> bool:
    """Say whether a symlink lies where the view does not show the host's files."""
    folder, entry = policy.deciding(link)
    return entry.access not in ("read", "write") and folder not in ("/dev", "/proc")


def _ancestors(paths: Iterable[str]) -> set[str]:
    found = {"/"}
    for path in paths:
        while (path := parent_of(path)) not in found:
            found.add(path)
    return found


def _pins(policy: FilePolicy, folders: set[str], changes: _Changes) -> list[str]:
    """Return the folders whose renaming would carry a path out from its rule, deepest first."""
    loose = folders.difference(path for path, _ in changes)
    return sorted((path for path in loose if policy.access(path) == "write"), reverse=True)


def _seals(policy: FilePolicy, fresh_proc: bool, seal_processes: bool) -> list[Mount]:
    seals = [Mount("seal", None, path) for path in DEVICES if policy.access(path) == "private"]
    if fresh_proc:
        seals.append(Mount("seal" if seal_processes else "seal-entries", None, "/proc"))
    return seals


class _BwrapMounts:
    """Collects bwrap's share of the mounts. Paths must be added parents first."""

    def __init__(
        self, policy: FilePolicy, pins: list[str], on_the_way: set[str], fresh_proc: bool
    ) -> None:
        self.mounts: list[Mount] = []
        self._policy = policy
        self._on_the_way = on_the_way
        self._own: dict[str, MountKind] = {
            "/dev": "dev",
            "/proc": "proc" if fresh_proc else "empty",
        }
        self._pins: dict[str, list[str]] = {}
        for pin in pins:
            self._pins.setdefault(self._mount_of(pin), []).append(pin)
        self._made: set[str] = set()

    def add(self, path: str, entry: Entry) -> None:
        self._make_way(path)
        if entry.access == "private":
            self.mounts.append(Mount(self._own.get(path, "tmpfs"), None, path))
        elif entry.access == "deny":
            is_passage = entry.is_folder and path in self._on_the_way
            self.mounts.append(
                Mount("mask-passage", None, path) if is_passage else _mask(path, entry)
            )
            self._made.add(path)
        elif path == "/":
            self._bind(path, entry)
            # bwrap drops what lies beneath the root, so these pins go beneath /dev instead.
            self._add_pins(path, "/dev")
        else:
            self._add_pins(path, path)
            self._bind(path, entry)

    def add_link(self, path: str, target: str) -> None:
        self._make_way(path)
        self.mounts.append(Mount("link", target, path))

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
            self.mounts.append(Mount("passage", None, folder))

    def _add_pins(self, root: str, place: str) -> None:
        """Add the pins inside the writable folder `root`, on a copy of it at `place`.

        The kernel will not rename a mount point, even one that a later mount covers. Covered, it
        is no file system of its own, so files can still be moved in and out of it.
        """
        pins = self._pins.get(root, [])
        if pins and self._policy.surrounding(root) != "read":
            self.mounts.append(Mount("beneath", root, place))
        for pin in pins:
            self.mounts.append(Mount("pin", None, place + pin.removeprefix(root.rstrip("/"))))

    def _bind(self, path: str, entry: Entry) -> None:
        kind: MountKind = "read" if entry.access == "read" else "write"
        if kind == "write" and is_within(path, "/dev") and not is_within(path, "/dev/shm"):
            kind = "device"
        self.mounts.append(Mount(kind, path, path))
