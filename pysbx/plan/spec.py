"""The whole of a launch as one value. `explain` prints it, and an Instance carries it out."""

import os
from typing import Literal, NamedTuple

from pysbx._errors import ProfileError
from pysbx.paths.resolve import is_within
from pysbx.paths.state import store_folder
from pysbx.plan import bwrap_arguments, landlock
from pysbx.plan.build import Plan
from pysbx.plan.files.mounts import WITH_DESCRIPTOR, Mount, View
from pysbx.plan.files.policy import FilePolicy
from pysbx.plan.files.reservations import Reservations, plan_reservations
from pysbx.plan.files.view import plan_view
from pysbx.plan.gaps import Gap, Wall
from pysbx.plan.host import Bwrap, Traits
from pysbx.plan.seccomp.choice import choose_filter, filter_gaps, reports_calls
from pysbx.plan.seccomp.syscalls import FilterMode
from pysbx.policy.git_write import GitCopy, NoGitCopy

_CAN_SET_LAST_PID = os.path.exists(bwrap_arguments.LAST_PID)
_FOR_OVERLAYS = ("CAP_DAC_OVERRIDE", "CAP_FOWNER", "CAP_CHOWN", "CAP_FSETID")
_STAGE_TWO_COPY = "/dev/.pysbx-stage-two"


class Needs(NamedTuple):
    """What the caller must settle before a sandbox is set up, when no command is known yet."""

    warm: bool = False
    # Landlock takes no grant once it is enforced. So for /dev/stdout and its kin to be opened
    # again, it must be told now of each host file that will be a stream, and of a pty.
    stream_modes: tuple[int, ...] = ()
    pty: bool = False
    probe: bool = False  # no command will run, so nothing on disk may change


Role = Literal[
    "instructions",
    "log",
    "channel",
    "owner",  # a pidfd of the launcher
    "dialer",
    "mount-watcher",  # the line to it
    "host-mounts",  # the host's mount table, to tell whether it changes
    "first-pid",
    "stream",
    "pty",
    "stage-two",
    "source",
    "bwrap",
]


class Descriptor(NamedTuple):
    """Something that the launcher opens for bwrap or for stage two."""

    role: Role
    subject: int | Mount | None = None  # a stream's index, or a source's mount


# csrc/core/api.h fixes these numbers.
_FIRST_DESCRIPTORS = (
    *(Descriptor("instructions"), Descriptor("log"), Descriptor("log")),
    *(Descriptor("channel"), Descriptor("owner")),
)


class LaunchSpec(NamedTuple):
    plan: Plan
    needs: Needs
    traits: Traits
    filter_mode: FilterMode | None
    filter: bytes | None
    # The first process gets each descriptor at its index here. Stage two keeps the first `kept`.
    descriptors: tuple[Descriptor, ...]
    kept: int
    grants: tuple[tuple[Descriptor, int], ...]  # Landlock's rights on descriptors
    reservations: Reservations
    bwrap: Bwrap | None = None
    view: View | None = None
    capabilities: tuple[str, ...] = ()  # stage two has these until the view is finished
    stage_two_copy: str | None = None  # where bwrap puts a copy to start it from
    arguments: tuple[str, ...] = ()  # bwrap's

    @property
    def reports_calls(self) -> bool:
        return reports_calls(self.plan, self.traits)

    @property
    def has_mount_watcher(self) -> bool:
        return Descriptor("mount-watcher") in self.descriptors

    def number_of(self, role: Role) -> int:
        return self.descriptors.index(Descriptor(role))

    @property
    def walls(self) -> tuple[Wall, ...]:
        applied: dict[Wall, object] = {
            "view": self.view,
            "landlock": self.plan.ruleset,
            "seccomp": self.filter,
            "network": self.plan.profile.network.mode != "on",
        }
        return tuple([wall for wall, stands in applied.items() if stands])

    @property
    def gaps(self) -> tuple[Gap, ...]:
        ruleset = self.plan.ruleset
        gaps = (
            *_view_gaps(self),
            *(ruleset.gaps if ruleset else ()),
            *filter_gaps(self.plan, self.traits),
        )
        walls = self.walls
        return tuple([gap for gap in gaps if gap.wall in walls])


def specify(plan: Plan, needs: Needs, bwrap: Bwrap | None, traits: Traits) -> LaunchSpec:
    """Return every step of a launch. `bwrap` is None for a backend that has no view."""
    mode, program = choose_filter(plan, needs.warm, traits)
    grants = _descriptor_grants(plan, needs)
    descriptors = [*_FIRST_DESCRIPTORS]
    reservations = Reservations(plan.profile.workspace)
    if bwrap and not needs.probe:
        reservations = plan_reservations(plan.files, plan.profile.workspace, traits.capabilities)
    # A warm sandbox may be asked to publish a port later.
    if plan.network.publish_ports or (needs.warm and plan.has_loopback):
        descriptors.append(Descriptor("dialer"))
    descriptors += [descriptor for descriptor, _ in grants]
    spec = LaunchSpec(
        plan,
        needs,
        traits,
        mode,
        program,
        tuple(descriptors),
        len(descriptors),
        grants,
        reservations,
    )
    return _under_bwrap(spec, bwrap) if bwrap else spec


def _descriptor_grants(plan: Plan, needs: Needs) -> tuple[tuple[Descriptor, int], ...]:
    modes = [(Descriptor("stream", index), mode) for index, mode in enumerate(needs.stream_modes)]
    if needs.pty and not plan.backend.has_view:  # a view has its own /dev/pts, all of it granted
        modes.append((Descriptor("pty"), os.O_RDWR))
    grants = [(name, landlock.stream_rights(plan.ruleset, mode)) for name, mode in modes]
    return tuple([grant for grant in grants if grant[1]])


def _under_bwrap(spec: LaunchSpec, bwrap: Bwrap) -> LaunchSpec:
    plan, traits = spec.plan, spec.traits
    if not plan.profile.fresh_proc:
        traits = traits._replace(fresh_proc=False)
    # On the host's network /proc/PID/net is the host's too. A debugger needs /proc/PID/mem, though.
    seal_processes = not (plan.own_network or plan.profile.allow_ptrace)
    private = plan.profile.view
    option = private.option or ("a lasting folder" if private.kept_folders else None)
    if option and not traits.capabilities:
        raise ProfileError(
            f"{option} needs a bwrap that leaves stage two a capability, and {bwrap.path} "
            "does not.",
            fix="drop that option, or see `pysbx doctor` for how to let the bundled bwrap start",
            kind="host",
        )
    store = os.path.realpath(store_folder()) if private.has_layers else ""
    view = plan_view(
        plan.files, traits, plan.host.real_root, seal_processes, store, private.kept_folders
    )
    view = _with_substitutes(plan, view)
    for source, target, read_only, _ in plan.profile.store_folders:
        mount = Mount("read" if read_only else "write", source, target)
        view = view._replace(by_bwrap=(*view.by_bwrap, mount))
    if isinstance(plan.git, GitCopy):
        from pysbx.plan.files.repositories import writing

        if traits.capabilities:
            view = writing.with_git_copy(view, plan.git, plan.files)
            plan = plan._replace(ruleset=landlock.with_writable(plan.ruleset, plan.git.target))
        else:
            plan = plan._replace(git=writing.accepted_lack(plan.profile, writing.NO_CAPABILITY))
    if plan.profile.limits.tmp_size:
        view = _with_bounded_dev(plan.files, view)
    kept = list(spec.descriptors)
    if _has_rules_to_watch(plan.files, view, spec.needs):
        kept.append(Descriptor("mount-watcher"))
    if view.is_repairable:
        kept.append(Descriptor("host-mounts"))

    needed = ["CAP_SYS_ADMIN"] * (view.is_repairable or bool(view.by_stage_two))
    # The connector reads the address of a client that is not dumpable, such as ssh-add.
    has_connector = bool(spec.filter_mode and spec.filter_mode.reads_callers)
    needed += ["CAP_SYS_PTRACE"] * (has_connector and traits.capabilities)
    # The kernel does an overlay's own work with the capabilities of whoever mounted it.
    needed += _FOR_OVERLAYS * private.has_layers
    # An earlier command may have locked a folder that must hold a mount point.
    needed += ["CAP_DAC_OVERRIDE"] * bool(private.kept_folders and not private.has_layers)
    needed += ["CAP_NET_BIND_SERVICE"] * plan.binds_low_port
    capabilities = (*needed, "CAP_SETPCAP") if needed else ()
    # A second command could otherwise reach the host's file through /proc/PID/exe.
    copy = _STAGE_TWO_COPY if spec.needs.warm or not view.fresh_proc else None

    opened = [mount for mount in view.by_bwrap if mount.kind in WITH_DESCRIPTOR]
    numbers = {mount: number for number, mount in enumerate(opened, len(kept) + 1)}
    # Programs name files in a shared /tmp by their pid, so two sandboxes must not both start at 2.
    moves_pids = view.fresh_proc and view.is_repairable and _CAN_SET_LAST_PID
    arguments = (
        *bwrap_arguments.namespace_arguments(plan.own_network, capabilities),
        *bwrap_arguments.AS_ROOT * plan.profile.fake_root,
        *bwrap_arguments.mount_arguments(
            view, bwrap, numbers.__getitem__, plan.profile.limits.tmp_size
        ),
        *bwrap_arguments.first_pid_arguments(len(kept) + 1 + len(opened)) * moves_pids,
        *bwrap_arguments.stage_two_arguments(len(kept), copy),
    )
    if len(arguments) >= bwrap_arguments.MAX_ARGUMENTS:
        raise _too_many_mounts(len(opened), traits)
    descriptors = (
        *kept,
        Descriptor("stage-two"),
        *[Descriptor("source", mount) for mount in opened],
        *[Descriptor("first-pid")] * moves_pids,
        *[Descriptor("bwrap")] * bwrap.bundled,
    )
    return spec._replace(
        plan=plan,
        descriptors=descriptors,
        kept=len(kept),
        bwrap=bwrap,
        view=view,
        capabilities=capabilities,
        stage_two_copy=copy,
        arguments=arguments,
    )


def _has_rules_to_watch(policy: FilePolicy, view: View, needs: Needs) -> bool:
    """Say whether the host could knock a rule off. A grant that falls off opens nothing."""
    if needs.warm or policy.aliases or policy.awaited:
        return True
    if view.is_repairable:
        return any(mount.kind not in ("seal", "seal-entries") for mount in view.by_stage_two)
    return any(entry.access in ("read", "deny") and path != "/" for path, entry in policy.changes)


def _with_bounded_dev(policy: FilePolicy, view: View) -> View:
    """Give /dev/shm a tmpfs of its own, and seal the rest of /dev, which bwrap cannot bound."""
    shm = [Mount("tmpfs", None, "/dev/shm")] * (policy.access("/dev/shm") == "private")
    after_dev = view.by_bwrap.index(Mount("dev", None, "/dev")) + 1
    return view._replace(
        by_bwrap=(*view.by_bwrap[:after_dev], *shm, *view.by_bwrap[after_dev:]),
        by_stage_two=(*[Mount("seal", None, "/dev")] * view.is_repairable, *view.by_stage_two),
    )


def _with_substitutes(plan: Plan, view: View) -> View:
    """Add a mount for each file with other content, where the host's can only be read.

    In the sandbox's own /dev, the host has none.
    """
    granted = {mount.target: mount.kind for mount in view.by_bwrap}
    mounts, needed = [], set(plan.settings)
    if plan.network.proxy and plan.network.proxy.inspects:
        from pysbx.plan.network.trust import system_bundle

        # This list is covered even where it is writable: wget, for one, trusts no other.
        needed.update(path for path in system_bundle() if plan.files.access(path) == "write")
    for path in plan.substitutes:
        around = max([folder for folder in granted if is_within(path, folder)], key=len, default="")
        is_read = granted.get(around) == "read" and plan.files.access(path) == "read"
        is_read &= around != path or os.path.dirname(path) in plan.files.frames
        if is_read or granted.get(around) == "dev" or path in needed:
            mounts.append(Mount("substitute", None, path))
    replaced = {mount.target for mount in mounts}
    others = [mount for mount in view.by_bwrap if mount.target not in replaced]
    return view._replace(by_bwrap=(*others, *mounts))


def _too_many_mounts(count: int, traits: Traits) -> ProfileError:
    if traits.capabilities:
        what, fix = "grants", "grant the folders that hold them instead"
    else:
        what = "grants and masks"
        fix = "deny folders instead of many files, or use a bwrap that may keep capabilities"
    return ProfileError(
        f"the policy takes {count:,} separate {what}, more than bwrap can mount.", fix=fix
    )


def _view_gaps(spec: LaunchSpec) -> list[Gap]:
    plan, bwrap, view = spec.plan, spec.bwrap, spec.view
    if bwrap is None or view is None:
        return []
    gaps = []
    if bwrap.is_old:
        gaps.append(Gap("view", "old-bwrap", (bwrap.version,)))
    if view.loose_links:
        gaps.append(Gap("view", "loose-symlink", view.loose_links[:1]))
    if not view.is_repairable:
        gaps += [Gap("view", "set-up-race"), Gap("view", "no-repair")]
    if why := plan.profile.view.why_no_home_layer:
        gaps.append(Gap("view", "no-home-layer", (why,)))
    if why := plan.profile.view.why_no_lasting_home:
        gaps.append(Gap("view", "no-private-home", (why,)))
    if why := plan.profile.view.why_no_lasting_tmp:
        gaps.append(Gap("view", "no-lasting-tmp", (why,)))
    if isinstance(plan.git, NoGitCopy):
        gaps.append(Gap("view", "no-git-write", (plan.git.why,)))
    if not view.fresh_proc:
        gaps.append(Gap("view", "empty-proc"))
    elif plan.host.real_root and not plan.own_network and plan.profile.allow_ptrace:
        gaps.append(Gap("view", "proc-net-writable"))
    if not plan.ruleset and not plan.files.unrestricted:
        gaps.append(Gap("view", "view-without-landlock"))
    return gaps
