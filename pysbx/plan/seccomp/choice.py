"""Choose the filter for a launch, and say what it and the network leave out on this host."""

from pysbx.plan.build import Plan
from pysbx.plan.gaps import Gap, Wall
from pysbx.plan.host import Traits
from pysbx.plan.seccomp.bpf import compile_filter
from pysbx.plan.seccomp.syscalls import FilterMode
from pysbx.profile.model import ALL_SOCKETS


def choose_filter(plan: Plan, warm: bool, traits: Traits) -> tuple[FilterMode | None, bytes | None]:
    if plan.filter is None:
        return None, None
    mode = plan.filter._replace(cold=plan.backend.has_view and not warm)
    return mode, compile_filter(mode, plan.host.machine, reports_calls(plan, traits))


def reports_calls(plan: Plan, traits: Traits) -> bool:
    # Outside a PID namespace a command can outlive its listener, and would then get ENOSYS.
    return plan.backend.has_view and traits.listener


def filter_gaps(plan: Plan, traits: Traits) -> list[Gap]:
    has_view = plan.backend.has_view
    table: tuple[tuple[bool, Wall, str], ...] = (
        (not reports_calls(plan, traits), "seccomp", "calls-unreported"),
        (not has_view, "seccomp", "no-pid-namespace"),
        (not has_view and not plan.ruleset, "seccomp", "memory-writable"),
        (not plan.own_network, "network", "no-network-namespace"),
        (ALL_SOCKETS in plan.profile.network.allow_sockets, "network", "host-sockets-open"),
    )
    return [Gap(wall, code) for applies, wall, code in table if applies]
