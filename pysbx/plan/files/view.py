"""Plan the mounts that show a file policy, and share them out between bwrap and stage two.

bwrap mounts what is granted, and stage two takes back what is restricted. bwrap creates a mount
point that is missing, so it is given none inside a folder that is writable on the host.
"""

from collections.abc import Container, Iterable

from pysbx.paths.resolve import parent_of
from pysbx.plan.files.bwrap_alone import BwrapAlone
from pysbx.plan.files.mounts import Mount, MountKind, View, grant_mount, mask_mount
from pysbx.plan.files.policy import DEVICES, Entry, FilePolicy
from pysbx.plan.host import Traits

_Changes = list[tuple[str, Entry]]


def plan_view(
    policy: FilePolicy, traits: Traits, seal: bool = False, seal_processes: bool = False
) -> View:
    """Return the mounts for a policy.

    Pass `seal` for the kernel's own root, who needs no capability to write the kernel's settings
    or to chmod a device node. `seal_processes` extends that to the processes' folders in /proc.
    """
    fresh_proc = traits.fresh_proc and policy.access("/proc") != "deny"
    changes = [change for change in policy.changes if fresh_proc or change[0][:6] != "/proc/"]
    links = {path: target for path, target in policy.links.items() if _is_lost(policy, path)}
    on_the_way = _ancestors([*(path for path, _ in changes), *links])
    # bwrap cannot mount on a symlink, so only stage two can pin one.
    link_pins = {link for link in policy.pinned_links if policy.can_replace(link)}
    pinned = policy.pinned | link_pins if traits.capabilities else policy.pinned
    pins = _pins(policy, on_the_way | pinned | _ancestors(pinned), changes)

    planner = _Shared if traits.capabilities else BwrapAlone
    mounts = planner(policy, pins, on_the_way, fresh_proc)
    for path, entry in changes:
        mounts.add(path, entry)
    for path, target in links.items():
        mounts.add_link(path, target)
    seals = _seals(policy, fresh_proc, seal_processes) if seal else []
    return View(
        tuple(mounts.by_bwrap),
        (*seals, *mounts.by_stage_two),
        policy.access("/") == "hidden",
        fresh_proc,
        traits.capabilities,
        tuple(sorted(link_pins - pinned)),
    )


class _Shared:
    """Collects the mounts of bwrap and of stage two. Paths must be added parents first."""

    def __init__(
        self, policy: FilePolicy, pins: list[str], on_the_way: set[str], fresh_proc: bool
    ) -> None:
        self.by_bwrap: list[Mount] = []
        self.by_stage_two = [Mount("pin", None, path) for path in sorted(pins, key=parent_of)]
        self._policy = policy
        self._on_the_way = on_the_way
        self._fresh_proc = fresh_proc
        self._granted = {"/": "hidden"}  # the kind of each mount of bwrap's
        self._restricted = {"/": False}  # at each entry: whether stage two has covered that mount
        self._made: set[str] = set()

    def add(self, path: str, entry: Entry) -> None:
        if entry.access == "deny" and path != "/proc":
            self._restrict(mask_mount(path, entry, path in self._on_the_way))
            return
        mount = grant_mount(path, entry, self._fresh_proc)
        around = self._granted[_nearest(self._granted, path)]
        is_protection = mount.kind == "read" and around in ("write", "device")
        if not is_protection and (mount.kind != around or mount.kind == "tmpfs"):
            self.by_bwrap.append(mount)
            self._granted[path] = mount.kind
        is_in_a_mask = self._policy.surrounding(path) == "deny"
        if is_in_a_mask:
            self._make_way(path)
            kind: MountKind = "passage" if entry.is_folder else "passage-file"
            self.by_stage_two.append(Mount(kind, None, path))
        if self._restricted[_nearest(self._restricted, path)] and (
            is_in_a_mask or not is_protection
        ):
            self.by_stage_two.append(Mount("reopen", path, path))
        self._restricted[path] = False
        if is_protection:
            self._restrict(Mount("protect", None, path))
        elif entry.access == "deny":  # the host's /proc must never show, not even to stage two
            self._restrict(mask_mount(path, entry, False))

    def add_link(self, path: str, target: str) -> None:
        is_in_a_mask = self._policy.surrounding(path) == "deny"
        self._make_way(path)
        (self.by_stage_two if is_in_a_mask else self.by_bwrap).append(Mount("link", target, path))

    def _restrict(self, mount: Mount) -> None:
        self.by_stage_two.append(mount)
        if mount.kind != "mask-file":
            self._restricted[mount.target] = True

    def _make_way(self, path: str) -> None:
        """Add the folders that lead through a denied one to `path`. They cannot be listed."""
        folder = parent_of(path)
        is_denied = self._policy.access(folder) == self._policy.surrounding(folder) == "deny"
        if is_denied and folder not in self._made:
            self._make_way(folder)
            self._made.add(folder)
            self.by_stage_two.append(Mount("passage", None, folder))


def _nearest(table: Container[str], path: str) -> str:
    """Return the deepest folder above `path` that a table has."""
    while (path := parent_of(path)) not in table:
        pass
    return path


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
