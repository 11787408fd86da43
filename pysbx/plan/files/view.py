"""From the file policy to the mounts that show it, as bwrap's arguments and stage two's share."""

from pysbx._errors import ProfileError
from pysbx._typing import NamedTuple
from pysbx.paths.resolve import is_within, parent_of
from pysbx.plan.build import Plan
from pysbx.plan.files.policy import DEVICES, Entry, FilePolicy

# bwrap reads the whole mount table again for each mount, so beyond this stage two is quicker.
MAX_MASKS_IN_BWRAP = 16
_MAX_BWRAP_ARGUMENTS = 9000
INIT_COPY = "/dev/.pysbx-init"
PROC_ENTRIES = "/proc/[!0-9]*"  # among the seals: all of /proc but the processes' folders


class Traits(NamedTuple):
    """What a bwrap can do on this host."""

    binds_descriptors: bool = True
    fresh_proc: bool = True
    capabilities: bool = True  # whether stage two may keep some, to mount
    max_masks: int = MAX_MASKS_IN_BWRAP


class Source(NamedTuple):
    """Something that the launcher opens for bwrap."""

    path: str | None  # None is an empty file
    expected_read_only: bool | None = None  # None is a mount that ends up covered


class View(NamedTuple):
    arguments: list[str]
    sources: list[Source]  # their descriptors follow that of stage two's executable
    bwrap_masks: list[str]
    masks: list[str]  # these three are left to stage two
    pins: list[str]
    seals: list[str]
    holds_capabilities: bool
    copies_init: bool
    fresh_proc: bool
    loose_links: list[str]  # those that should be pinned, and cannot be


def plan_view(plan: Plan, traits: Traits, init_fd: int, warm: bool = False) -> View:
    policy = plan.files
    fresh_proc = traits.fresh_proc and plan.profile.fresh_proc and policy.access("/proc") != "deny"
    changes = [change for change in policy.changes() if fresh_proc or change[0][:6] != "/proc/"]
    links = {path: target for path, target in policy.links.items() if _is_lost(policy, path)}
    on_the_way = _ancestors([*(path for path, _ in changes), *links])
    masks = [path for path, entry in changes if entry.access == "deny" and path not in on_the_way]
    if "/proc" in masks:
        masks.remove("/proc")  # the host's must never show, not even to stage two
    # bwrap cannot mount on a symlink, so only stage two can pin one.
    link_pins = {link for link in policy.pinned_links if policy.can_replace(link)}
    pinned = policy.pinned | link_pins if traits.capabilities else policy.pinned
    pins = _pins(policy, on_the_way | pinned | _ancestors(list(pinned)), changes)
    # Sealing /proc binds each entry, which fails on a mask of bwrap's: that is a deleted file.
    waits_for_seal = plan.host.real_root and any(is_within(path, "/proc") for path in masks)
    fits_bwrap = len(masks) + len(pins) <= traits.max_masks and not (waits_for_seal or link_pins)
    if fits_bwrap or not traits.capabilities:
        masks, bwrap_pins, pins = [], pins, []
    else:
        bwrap_pins = []

    mounts = _Mounts(policy, traits, init_fd + 1, bwrap_pins, on_the_way, fresh_proc)
    left_to_stage_two = set(masks)
    for path, entry in changes:
        if path not in left_to_stage_two:
            mounts.add(path, entry)
    for path, target in links.items():
        mounts.add_link(path, target)

    # A second command could otherwise reach the host's file through /proc/PID/exe.
    copies_init = warm or not fresh_proc
    seals = _seals(plan, fresh_proc) if plan.host.real_root else []
    kept = ["CAP_SYS_ADMIN"] if masks or pins or seals else []
    kept += ["CAP_NET_BIND_SERVICE"] if plan.binds_low_port else []
    arguments = [
        *("--new-session", "--as-pid-1", "--unshare-user", "--unshare-ipc", "--unshare-pid"),
        *(["--unshare-net"] if plan.own_network else []),
        *("--cap-drop", "ALL"),
        *(word for name in kept and [*kept, "CAP_SETPCAP"] for word in ("--cap-add", name)),
        *mounts.finish(),
        *(["--perms", "0555", "--file", str(init_fd), INIT_COPY] if copies_init else []),
        *("--chdir", "/", "--", INIT_COPY if copies_init else f"/proc/self/fd/{init_fd}"),
    ]
    if len(arguments) >= _MAX_BWRAP_ARGUMENTS and traits.capabilities:
        raise ProfileError(
            f"the policy takes {len(mounts.sources):,} separate grants, more than bwrap can "
            "mount.\ngrant the folders that hold them instead"
        )
    return View(
        arguments, mounts.sources, mounts.masks, masks, pins, seals, bool(kept), copies_init,
        fresh_proc, sorted(link_pins - pinned),
    )  # fmt: skip


def _is_lost(policy: FilePolicy, link: str) -> bool:
    folder, entry = policy.deciding(link)
    return entry.access not in ("read", "write") and folder not in ("/dev", "/proc")


def _ancestors(paths: list[str]) -> set[str]:
    found = {"/"}
    for path in paths:
        while (path := parent_of(path)) not in found:
            found.add(path)
    return found


def _pins(policy: FilePolicy, folders: set[str], changes: list[tuple[str, Entry]]) -> list[str]:
    """The folders whose renaming would carry a path out from under its rule, deepest first."""
    loose = folders.difference(path for path, _ in changes)
    return sorted((path for path in loose if policy.access(path) == "write"), reverse=True)


def _seals(plan: Plan, fresh_proc: bool) -> list[str]:
    """Root owns the kernel's settings and the host's device nodes, and needs no capability to
    write or chmod them."""
    seals = [device for device in DEVICES if plan.files.access(device) == "private"]
    # On the host's network /proc/PID/net is the host's too. A debugger needs /proc/PID/mem, though.
    spares_processes = plan.own_network or plan.profile.allow_ptrace
    return [*seals, PROC_ENTRIES if spares_processes else "/proc"] if fresh_proc else seals


class _Mounts:
    def __init__(
        self,
        policy: FilePolicy,
        traits: Traits,
        first_fd: int,
        pins: list[str],
        on_the_way: set[str],
        fresh_proc: bool,
    ) -> None:
        self.sources: list[Source] = []
        self.masks: list[str] = []
        self._policy = policy
        self._traits = traits
        self._first_fd = first_fd
        self._on_the_way = on_the_way
        self._fresh_proc = fresh_proc
        self._pins: dict[str, list[str]] = {}
        for pin in pins:
            self._pins.setdefault(self._mount_of(pin), []).append(pin)
        self._arguments: list[str] = []
        self._made: set[str] = set()
        self._to_remount = ["/"] if policy.access("/") == "hidden" else []

    def finish(self) -> list[str]:
        remounts = [word for path in self._to_remount for word in ("--remount-ro", path)]
        return self._arguments + remounts

    def add(self, path: str, entry: Entry) -> None:
        self._make_way(path)
        if entry.access == "private":
            self._add_private(path)
        elif entry.access == "deny":
            self._add_mask(path, entry)
        elif path == "/":
            self._bind(path, path, read_only=entry.access == "read")
            # bwrap drops what lies beneath the root, so these pins go beneath /dev instead.
            self._add_pins(path, "/dev")
        else:
            self._add_pins(path, path)
            self._bind(path, path, read_only=entry.access == "read")

    def add_link(self, path: str, target: str) -> None:
        self._make_way(path)
        self._arguments += ["--symlink", target, path]

    def _mount_of(self, path: str) -> str:
        path = self._policy.deciding(path)[0]
        while self._policy.surrounding(path) == "write":
            path = self._policy.deciding(parent_of(path))[0]
        return path

    def _make_way(self, path: str) -> None:
        """Inside a denied folder, the way to a grant can be walked but not listed."""
        folder = parent_of(path)
        if folder not in self._made and self._policy.surrounding(path) == "deny":
            self._make_way(folder)
            self._made.add(folder)
            self._arguments += ["--perms", "0111", "--dir", folder]

    def _add_private(self, path: str) -> None:
        if path == "/dev":
            self._arguments += ["--dev", path]
        elif path != "/proc":
            self._arguments += ["--perms", "1777", "--tmpfs", path]
        elif self._fresh_proc:
            self._arguments += ["--proc", path]
        else:
            self._arguments += ["--tmpfs", path]
            self._to_remount.append(path)

    def _add_mask(self, path: str, entry: Entry) -> None:
        self.masks.append(path)
        if entry.is_folder:
            mode = "0111" if path in self._on_the_way else "0000"
            self._arguments += ["--perms", mode, "--tmpfs", path]
            self._made.add(path)
            self._to_remount.append(path)
        else:
            self._arguments += ["--perms", "0000", "--ro-bind-data", self._open(Source(None)), path]

    def _add_pins(self, root: str, place: str) -> None:
        """The kernel will not rename a mount point, even one that a later mount covers. Covered,
        it is no file system of its own, so files can still be moved in and out of it."""
        pins = self._pins.get(root, [])
        if pins and self._policy.surrounding(root) != "read":
            self._bind(root, place, read_only=True, covered=True)
        for pin in pins:
            self._arguments += ["--tmpfs", place + pin.removeprefix(root.rstrip("/"))]

    def _bind(self, source: str, path: str, read_only: bool, covered: bool = False) -> None:
        fd = self._open(Source(source, None if covered else read_only))
        option = "--ro-bind" if read_only else "--bind"
        if not read_only and is_within(path, "/dev") and not is_within(path, "/dev/shm"):
            self._arguments += ["--dev-bind", f"/proc/self/fd/{fd}", path]
        elif self._traits.binds_descriptors:
            self._arguments += [f"{option}-fd", fd, path]
        else:
            self._arguments += [option, f"/proc/self/fd/{fd}", path]

    def _open(self, source: Source) -> str:
        self.sources.append(source)
        return str(self._first_fd + len(self.sources) - 1)
