"""Choose the filter for a launch, and say what it and the network leave out on this host."""

from functools import cache

from pysbx._errors import HostError, ProfileError
from pysbx.plan.build import Plan
from pysbx.plan.gaps import Gap, Wall
from pysbx.plan.host import Traits
from pysbx.plan.seccomp.bpf import compile_filter
from pysbx.plan.seccomp.syscalls import FilterMode
from pysbx.policy.model import ALL_SOCKETS

# At this scope only CAP_SYS_PTRACE lets one process read another, and above it nothing does.
YAMA_WITH_CAPABILITY = 2


def choose_filter(plan: Plan, warm: bool, traits: Traits) -> tuple[FilterMode | None, bytes | None]:
    if plan.filter is None:
        return None, None
    cold, connector = plan.backend.has_view and not warm, has_connector(plan, traits)
    if plan.filter.guard and not connector:
        raise HostError(
            f"the container profile needs {_lacking_for_a_connector(plan, traits)}.",
            fix="use the default profile, with `pysbx doctor --seccomp-profile`",
        )
    if plan.connector_grants and not connector:
        raise ProfileError(
            f"cannot grant the socket {plan.connector_grants[0]}: before Linux 7.1, singling one "
            f"out takes {_lacking_for_a_connector(plan, traits)}.",
            fix="pass --allow-socket '*' to grant them all, and --deny those that must stay closed",
        )
    redirects = plan.filter.redirects and not _lacking_for_a_connector(plan, traits)
    mode = plan.filter._replace(cold=cold, connector=connector, redirects=redirects)
    return mode, compile_filter(mode, plan.host.machine, reports_calls(plan, traits))


def has_connector(plan: Plan, traits: Traits) -> bool:
    is_needed = plan.filter is not None and (plan.filter.refuse_unix or plan.filter.guard)
    return is_needed and not _lacking_for_a_connector(plan, traits)


def _lacking_for_a_connector(plan: Plan, traits: Traits) -> str | None:
    has_view = plan.backend.has_view
    if has_view and not (traits.fresh_proc and plan.profile.fresh_proc):
        return "a /proc inside the sandbox"
    if not traits.listener:
        return "a stage two that may use a seccomp listener and pidfd_getfd"
    most = YAMA_WITH_CAPABILITY if has_view and traits.capabilities else YAMA_WITH_CAPABILITY - 1
    if yama_scope() > most:
        return f"a kernel.yama.ptrace_scope of {most} or less"
    return None


@cache
def yama_scope() -> int:
    try:
        with open("/proc/sys/kernel/yama/ptrace_scope", "rb") as setting:
            return int(setting.read())
    except OSError:
        return 0


def reports_calls(plan: Plan, traits: Traits) -> bool:
    # Outside a PID namespace a command can outlive its listener, and would then get ENOSYS. That
    # is worth it only for the sake of its Unix sockets.
    return (plan.backend.has_view and traits.listener) or has_connector(plan, traits)


def filter_gaps(plan: Plan, traits: Traits) -> list[Gap]:
    has_view = plan.backend.has_view
    table: tuple[tuple[bool, Wall, str], ...] = (
        (not reports_calls(plan, traits), "seccomp", "calls-unreported"),
        (not has_view, "seccomp", "no-pid-namespace"),
        (not has_view and not plan.ruleset, "seccomp", "memory-writable"),
        (not plan.own_network, "network", "no-network-namespace"),
        (plan.backend.has_guard and plan.has_loopback, "network", "shared-loopback"),
        (ALL_SOCKETS in plan.profile.network.allow_sockets, "network", "host-sockets-open"),
    )
    gaps = [Gap(wall, code) for applies, wall, code in table if applies]
    if plan.filter and plan.filter.refuse_unix and (lack := _lacking_for_a_connector(plan, traits)):
        gaps.append(Gap("seccomp", "unix-sockets-refused", (lack,)))
    if plan.network.redirect and (lack := _lacking_for_a_connector(plan, traits)):
        gaps.append(Gap("network", "proxy-only", (lack,)))
    return gaps
