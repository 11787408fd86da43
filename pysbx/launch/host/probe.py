"""Find out what a bwrap can do on this host by starting empty sandboxes, and remember it."""

import errno
import os

from pysbx import _native
from pysbx._errors import shortage
from pysbx._native.calls import memory_file, reap, spawn
from pysbx.launch.failures import CannotStartError, SetupError, StageTwoError
from pysbx.launch.setup.instance import Instance
from pysbx.plan.backends import BWRAP
from pysbx.plan.build import Plan, plan_launch
from pysbx.plan.host import Bwrap, Host, Traits
from pysbx.plan.spec import Needs, specify
from pysbx.policy.model import Environment, Limits, Network, PrivateView, Rule

_BEST_FIRST = (
    Traits(),
    Traits(capabilities=False),  # a setuid bwrap, or AppArmor, leaves stage two none
    Traits(fresh_proc=False),  # the kernel mounts no new /proc beside a partly masked one
    Traits(fresh_proc=False, capabilities=False),
)
_PROCESSES_OF_A_LAUNCH = 3

_Key = tuple[Bwrap, Host, bool]
_findings: dict[_Key, Traits | SetupError] = {}


def remembered(plan: Plan, bwrap: Bwrap | None) -> Traits | None:
    """Return what `examine` last found, or None. Like it, this may raise CannotStartError."""
    found = _findings.get((bwrap, plan.host, plan.own_network)) if bwrap else None
    if isinstance(found, SetupError):
        raise CannotStartError(found)
    return found


def forget() -> None:
    _findings.clear()


def examine(plan: Plan, bwrap: Bwrap) -> Traits:
    """Return the best traits with which this bwrap starts the namespaces that a plan needs."""
    simplest = _simplest(plan)
    found = _attempt(simplest, bwrap, _BEST_FIRST[0])
    if isinstance(found, SetupError):
        if not has_room_for_processes():
            raise shortage(errno.EAGAIN, "set up the sandbox")
        found = _settle_for_less(simplest, bwrap)
    _findings[bwrap, plan.host, plan.own_network] = found
    if isinstance(found, SetupError):
        raise CannotStartError(found)
    return found


def examine_without_bwrap(plan: Plan) -> Traits:
    """Return the traits with which stage two starts by itself."""
    if plan.ruleset:  # a private folder is made only for a real launch
        grants = tuple([each for each in plan.ruleset.grants if os.path.exists(each[0])])
        plan = plan._replace(ruleset=plan.ruleset._replace(grants=grants))
    instance = Instance(specify(plan, Needs(probe=True), None, Traits()))
    instance.close()
    return instance.spec.traits


def _settle_for_less(simplest: Plan, bwrap: Bwrap) -> Traits | SetupError:
    failures = []
    for traits in _BEST_FIRST[1:]:
        if isinstance(found := _attempt(simplest, bwrap, traits), Traits):
            # Less costs a part of a wall, so rule out a failure that has passed in the meantime.
            best = _attempt(simplest, bwrap, _BEST_FIRST[0])
            return best if isinstance(best, Traits) else found
        failures.append(found)
    # One that got as far as stage two says the most about what is in the way.
    return next((each for each in failures if isinstance(each, StageTwoError)), failures[0])


def _attempt(simplest: Plan, bwrap: Bwrap, traits: Traits) -> Traits | SetupError:
    try:
        instance = Instance(specify(simplest, Needs(probe=True), bwrap, traits))
    except SetupError as error:
        return error.with_traceback(None)
    instance.close()
    return instance.spec.traits


def _simplest(plan: Plan) -> Plan:
    """Return a plan with the same namespaces around a read-only root, and one mask."""
    profile = plan.profile._replace(
        full_disk=False,
        rules=(Rule("/", "read", "the probe"), Rule("/dev/full", "deny", "the probe")),
        globs=(),
        hide_secrets=False,
        git_write=False,
        network=Network("off" if plan.own_network else "on"),
        environment=Environment(),
        limits=Limits(),
        fresh_proc=True,
        view=PrivateView(),
        fake_root=False,
    )
    return plan_launch(profile, plan.host, BWRAP)


def has_room_for_processes() -> bool:
    """Say whether the limits on processes leave room for those of a launch."""
    # With no instructions stage two ends at once, but it counts until it is reaped.
    nothing, started = memory_file(), []
    try:
        for _ in range(_PROCESSES_OF_A_LAUNCH):
            started.append(spawn(_native.STAGE_TWO, ["pysbx-stage-two"], [nothing] * 5))  # noqa: PERF401
    except OSError as error:
        return error.errno != errno.EAGAIN
    finally:
        os.close(nothing)
        for pid in started:
            reap(pid)
    return True
