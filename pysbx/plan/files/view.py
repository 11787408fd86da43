"""Plan the mounts that show a file policy, and share them out between bwrap and stage two.

bwrap mounts what is granted, and stage two takes back what is restricted. bwrap creates a mount
point that is missing, so it is given none inside a folder that is writable on the host.
"""

from collections.abc import Container, Iterable

from pysbx.paths.resolve import parent_of
from pysbx.plan.files.assembly import Assembly
from pysbx.plan.files.bwrap_alone import BwrapAlone
from pysbx.plan.files.mounts import STAGING, Mount, MountKind, View, mask_mount
from pysbx.plan.files.policy import DEVICES, Entry, FilePolicy
from pysbx.plan.host import Traits

_Changes = list[tuple[str, Entry]]


def plan_view(
    policy: FilePolicy,
    traits: Traits,
    seal: bool = False,
    seal_processes: bool = False,
    store: str = "",
    kept: Iterable[tuple[str, str]] = (),
) -> View:
    """Return the mounts for a policy.

    Pass `seal` for the kernel's own root, who needs no capability to write the kernel's settings
    or to chmod a device node. `seal_processes` extends that to the processes' folders in /proc.
    `store` is the real path of the folder that holds the private layers, and `kept` has a folder
    to show in place of each private one that does not start empty.
    """
    fresh_proc = traits.fresh_proc and policy.access("/proc") != "deny"
    changes = [change for change in policy.changes if fresh_proc or change[0][:6] != "/proc/"]
    links = {path: target for path, target in policy.links.items() if _is_lost(policy, path)}
    on_the_way = _ancestors([*(path for path, _ in changes), *links])
    # bwrap cannot mount on a symlink, so only stage two can pin one.
    link_pins = {link for link in policy.pinned_links if policy.can_replace(link)}
    pinned = policy.pinned | link_pins if traits.capabilities else policy.pinned
    pins = _pins(policy, on_the_way | pinned | _ancestors(pinned), changes)

    mounts = (
        _Shared(policy, pins, on_the_way, fresh_proc, store, dict(kept))
        if traits.capabilities
        else BwrapAlone(policy, pins, on_the_way, fresh_proc)
    )
    for path, entry in changes:
        mounts.add(path, entry)
    for path, target in links.items():
        mounts.add_link(path, target)
    seals = _seals(policy, fresh_proc, seal_processes) if seal else []
    return View(
        tuple(mounts.by_bwrap),
        (*seals, *mounts.by_stage_two),
        policy.access("/") == "hidden" or "/" in policy.frames,
        fresh_proc,
        traits.capabilities,
        tuple(sorted(link_pins - pinned)),
        frozenset([path for path, entry in changes if entry.shown is not None]),
    )


class _Shared:
    """Collects the mounts of bwrap and of stage two. Paths must be added parents first."""

    def __init__(
        self,
        policy: FilePolicy,
        pins: list[str],
        on_the_way: set[str],
        fresh_proc: bool,
        store: str,
        kept: dict[str, str],
    ) -> None:
        self._grants = Assembly(policy, store, fresh_proc, kept)
        self._restrictions = [Mount("pin", None, path) for path in sorted(pins, key=parent_of)]
        self._policy = policy
        self._on_the_way = on_the_way
        self._restricted = {"/": False}  # at each entry: whether stage two has covered that mount
        self._made: set[str] = set()

    @property
    def by_bwrap(self) -> list[Mount]:
        return self._grants.by_bwrap

    @property
    def by_stage_two(self) -> list[Mount]:
        hiding = [Mount("staging-mask", None, STAGING)] * self._grants.has_staging
        return [*self._grants.by_stage_two, *hiding, *self._restrictions]

    def add(self, path: str, entry: Entry) -> None:
        grants = self._grants
        grants.add_frames_above(path)
        if entry.access == "deny" and path != "/proc":
            self._restrict(mask_mount(path, entry, path in self._on_the_way))
            return
        grants.add(path, entry)
        is_own_mount = path in grants.kinds
        kind = grants.kinds[path if is_own_mount else grants.around(path)]
        is_protection = entry.access == "read" and kind in ("write", "device")
        is_in_a_mask = self._policy.surrounding(path) == "deny"
        if is_in_a_mask:
            self._make_way(path)
            way: MountKind = "passage" if entry.is_folder else "passage-file"
            self._restrictions.append(Mount(way, None, path))
        is_covered = self._restricted[_nearest(self._restricted, path)]
        if is_covered and (is_in_a_mask or not is_protection):
            self._restrictions.append(Mount("reopen", path, path))
        self._restricted[path] = False
        if is_protection:
            self._restrict(Mount("protect", None, path))
        elif entry.access == "deny":  # the host's /proc must never show, not even to stage two
            self._restrict(mask_mount(path, entry, False))

    def add_link(self, path: str, target: str) -> None:
        if self._policy.surrounding(path) == "deny":
            self._make_way(path)
            self._restrictions.append(Mount("link", target, path))
        else:
            self._grants.add_link(path, target)

    def _restrict(self, mount: Mount) -> None:
        self._restrictions.append(mount)
        if mount.kind != "mask-file":
            self._restricted[mount.target] = True

    def _make_way(self, path: str) -> None:
        """Add the folders that lead through a denied one to `path`. They cannot be listed."""
        folder = parent_of(path)
        is_denied = self._policy.access(folder) == self._policy.surrounding(folder) == "deny"
        if is_denied and folder not in self._made:
            self._make_way(folder)
            self._made.add(folder)
            self._restrictions.append(Mount("passage", None, folder))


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
