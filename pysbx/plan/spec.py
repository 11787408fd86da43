"""The whole of a launch as one value. `explain` prints it, and a Session carries it out."""

import os

from pysbx._errors import ProfileError
from pysbx._typing import Literal, NamedTuple
from pysbx.plan import bwrap_arguments, landlock
from pysbx.plan.build import Plan
from pysbx.plan.files.mounts import BINDS, Mount, View
from pysbx.plan.files.view import MAX_MASKS_IN_BWRAP, plan_view
from pysbx.plan.gaps import Gap, Wall
from pysbx.plan.host import Bwrap, Traits
from pysbx.plan.seccomp.choice import choose_filter, filter_gaps, reports_calls
from pysbx.plan.seccomp.syscalls import FilterMode

_STAGE_TWO_COPY = "/dev/.pysbx-stage-two"


class Needs(NamedTuple):
    """What the caller must settle before a sandbox is set up, when no command is known yet."""

    warm: bool = False
    # Landlock takes no grant once it is enforced. So for /dev/stdout and its kin to be opened
    # again, it must be told now of each host file that will be a stream, and of a pty.
    stream_modes: tuple[int, ...] = ()
    pty: bool = False
    probe: bool = False  # no command will run, so nothing on disk may change


class Descriptor(NamedTuple):
    """Something that the launcher opens for bwrap or for stage two."""

    role: Literal[
        "instructions",
        "log",
        "channel",
        "owner",  # a pidfd of the launcher
        "placeholder",  # the lock on one
        "journal",  # the lock on the list of placeholders
        "dialer",
        "stream",
        "pty",
        "stage-two",
        "source",
        "bwrap",
    ]
    subject: str | int | Mount | None = None  # a placeholder's path, a stream's index, or a mount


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
    bwrap: Bwrap | None = None
    view: View | None = None
    capabilities: tuple[str, ...] = ()  # stage two has these until the view is finished
    stage_two_copy: str | None = None  # where bwrap puts a copy to start it from
    arguments: tuple[str, ...] = ()  # bwrap's

    @property
    def reports_calls(self) -> bool:
        return reports_calls(self.plan, self.traits)

    @property
    def placeholders(self) -> tuple[str, ...]:
        return () if self.needs.probe else self.plan.files.placeholders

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
    if not needs.probe and plan.files.placeholders:
        descriptors += [Descriptor("placeholder", path) for path in plan.files.placeholders]
        descriptors.append(Descriptor("journal"))
    # A warm sandbox may be asked to publish a port later.
    if plan.network.publish_ports or (needs.warm and plan.has_loopback):
        descriptors.append(Descriptor("dialer"))
    descriptors += [descriptor for descriptor, _ in grants]
    spec = LaunchSpec(
        plan, needs, traits, mode, program, tuple(descriptors), len(descriptors), grants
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
    # A probe must show whether stage two can mount, however few masks it has.
    most_in_bwrap = 0 if spec.needs.probe else MAX_MASKS_IN_BWRAP
    view = plan_view(plan.files, traits, plan.host.real_root, seal_processes, most_in_bwrap)

    needed = ["CAP_SYS_ADMIN"] * bool(view.by_stage_two)
    needed += ["CAP_NET_BIND_SERVICE"] * plan.binds_low_port
    capabilities = (*needed, "CAP_SETPCAP") if needed else ()
    # A second command could otherwise reach the host's file through /proc/PID/exe.
    copy = _STAGE_TWO_COPY if spec.needs.warm or not view.fresh_proc else None

    opened = [mount for mount in view.by_bwrap if mount.kind in BINDS or mount.kind == "mask-file"]
    numbers = {mount: number for number, mount in enumerate(opened, spec.kept + 1)}
    arguments = (
        *bwrap_arguments.namespace_arguments(plan.own_network, capabilities),
        *bwrap_arguments.mount_arguments(view, bwrap, numbers.__getitem__),
        *bwrap_arguments.stage_two_arguments(spec.kept, copy),
    )
    if len(arguments) >= bwrap_arguments.MAX_ARGUMENTS:
        raise _too_many_mounts(len(opened), traits)
    descriptors = (
        *spec.descriptors,
        Descriptor("stage-two"),
        *[Descriptor("source", mount) for mount in opened],
        *[Descriptor("bwrap")] * bwrap.bundled,
    )
    return spec._replace(
        descriptors=descriptors,
        bwrap=bwrap,
        view=view,
        capabilities=capabilities,
        stage_two_copy=copy,
        arguments=arguments,
    )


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
    if not view.fresh_proc:
        gaps.append(Gap("view", "empty-proc"))
    elif plan.host.real_root and not plan.own_network and plan.profile.allow_ptrace:
        gaps.append(Gap("view", "proc-net-writable"))
    if not plan.ruleset and not plan.files.unrestricted:
        gaps.append(Gap("view", "view-without-landlock"))
    return gaps
