"""Choose the backend and the bwrap, and open a session with them.

A launch assumes a healthy host, so that such a host pays for nothing else. After a failure, and
for a preview, pysbx.launch.probe finds out what this host can really do.
"""

import errno
import os
from collections.abc import Callable, Sequence

from pysbx._errors import SHORTAGES, DigestError, HostError, ProfileError, SandboxError, shortage
from pysbx._native.calls import access_mode
from pysbx._text import printable
from pysbx._typing import TYPE_CHECKING
from pysbx.launch import probe
from pysbx.launch.bwrap import candidates
from pysbx.launch.descriptor_limit import room_for, with_own_limit
from pysbx.launch.failures import SetupError
from pysbx.launch.fallbacks import with_fallbacks
from pysbx.launch.leasing import Leased
from pysbx.launch.session import Session
from pysbx.paths.lookout import lookouts
from pysbx.plan.backends import BWRAP, LANDLOCK
from pysbx.plan.build import Plan, plan_launch
from pysbx.plan.host import Bwrap, Traits, current_host
from pysbx.plan.spec import LaunchSpec, Needs, specify
from pysbx.profile.model import Profile

if TYPE_CHECKING:
    from typing import TypeVar

    from pysbx.launch.head_start import Habit, HeadStart

    _T = TypeVar("_T")

# A launch is planned afresh when the host changes a path under it, as an editor's save does.
_ATTEMPTS = 5


class _NoBwrapError(Exception):
    """No bwrap starts. Finding out why takes time, which a fallback that works need not spend."""

    def __init__(self, failures: dict[str, SetupError], passed_over: list[str]) -> None:
        self.failures = failures
        self.passed_over = passed_over


def open_session(
    profile: Profile,
    streams: Sequence[int] = (),
    warm: bool = False,
    pty: bool = False,
    habit: "Habit | None" = None,
) -> Session:
    """Set a sandbox up. `streams` are the host files that its commands will have as streams.

    A caller that launches one profile again and again saves time by passing the same `habit`.
    """
    needs = Needs(warm, tuple(map(access_mode, streams)), pty)
    head_start = habit.head_start(needs, streams) if habit else None
    try:
        return with_fallbacks(profile, lambda each: _open_session(each, needs, streams, head_start))
    finally:
        if head_start:
            head_start.give_up()


def _open_session(
    profile: Profile, needs: Needs, streams: Sequence[int], head_start: "HeadStart | None"
) -> Session:
    first_grants: dict[str, set[str]] = {}  # by backend

    def start(spec: LaunchSpec) -> Session:
        with room_for(spec):
            waiting = head_start.take(spec) if head_start else None
            return Session(spec, streams, leased.leases, waiting)

    def launch(plan: Plan, bwrap: Bwrap | None) -> Session:
        # Another attempt must not follow a link that has just been put in the place of a grant.
        grants = _grants(plan)
        if moved := grants - first_grants.setdefault(plan.backend.name, grants):
            message = f"a grant changed during set-up, and now leads to {printable(min(moved))}."
            raise SandboxError(message, fix="look at it, and try again", kind="changed")
        assumed = probe.remembered(plan, bwrap) or Traits()
        plan = with_own_limit(plan)
        try:
            return start(specify(plan, needs, bwrap, assumed))
        except SetupError as error:
            if bwrap is None:
                raise
            first_failure = error
        # Is it the host or the policy? bwrap's wording changes between versions, so try and see.
        traits = probe.examine(plan, bwrap)
        try:
            return start(specify(plan, needs, bwrap, traits))
        except SetupError as error:
            raise _refusal(first_failure, error, traits) from None

    with Leased(profile) as leased:
        for _ in range(_ATTEMPTS - 1):
            try:
                return leased.hand_over(_choose(leased.profile, launch, []))
            except SandboxError as error:
                if error.kind != "changed":
                    raise
        return leased.hand_over(_choose(leased.profile, launch, []))


def _grants(plan: Plan) -> set[str]:
    return {
        path
        for path, entry in plan.files.entries.items()
        if entry.access == "write" or (entry.access == "read" and entry.source == "rule")
    }


def preview(profile: Profile, passed_over: list[str] | None = None) -> LaunchSpec:
    """Return what a launch would do now. It starts only empty sandboxes, and writes nothing.

    `passed_over` receives the reason why each other bwrap is not used.
    """

    def look(plan: Plan, bwrap: Bwrap | None) -> LaunchSpec:
        if bwrap is None:
            session = Session(specify(plan, Needs(probe=True), None, Traits()))
            session.close()
            return specify(plan, Needs(), None, session.spec.traits)
        traits = probe.remembered(plan, bwrap) or probe.examine(plan, bwrap)
        return specify(plan, Needs(), bwrap, traits)

    reasons = [] if passed_over is None else passed_over
    return with_fallbacks(
        profile, lambda fitted: _choose(Leased(fitted, look_only=True).profile, look, reasons)
    )


def _choose(
    profile: Profile, use: "Callable[[Plan, Bwrap | None], _T]", passed_over: list[str]
) -> "_T":
    """Call `use` with the best plan and bwrap that can start here."""
    if lookouts and (profile.globs or profile.hide_secrets or profile.is_agent):
        from pysbx.launch.stalls import check_scanned_mounts

        check_scanned_mounts(profile)
    try:
        if profile.backend == LANDLOCK.name:
            return use(_plan_for_landlock(profile), None)
        try:
            plan = plan_launch(profile, current_host(), BWRAP)
            return (
                _with_a_bwrap(plan, use, passed_over) if plan.backend.has_view else use(plan, None)
            )
        except (HostError, _NoBwrapError) as error:
            if profile.backend == BWRAP.name:
                raise _diagnosed(error) from None
            return use(_plan_fallback(profile, error), None)
    except (SandboxError, OSError) as error:
        if isinstance(error, HostError):
            probe.forget()  # so that the fix which the error names takes effect
        raise _explained(error) from None


def _with_a_bwrap(
    plan: Plan, use: "Callable[[Plan, Bwrap | None], _T]", passed_over: list[str]
) -> "_T":
    failures: dict[str, SetupError] = {}
    for bwrap in candidates(plan.profile.bwrap, plan, passed_over):
        try:
            return use(plan, bwrap)
        except probe.CannotStartError as unusable:
            failures[bwrap.path] = unusable.failure
            passed_over.append(f"{bwrap.path} cannot start a sandbox: {unusable.failure.cause}")
        except FileNotFoundError as error:
            if os.path.exists("/proc/self"):
                raise
            failures[bwrap.path] = SetupError(f"{error.filename} is missing.")
    raise _NoBwrapError(failures, passed_over)


def _diagnosed(error: HostError | _NoBwrapError) -> HostError:
    if isinstance(error, HostError):
        return error

    from pysbx.launch.diagnosis import diagnose

    return diagnose(error.failures, error.passed_over)


def _plan_for_landlock(profile: Profile) -> Plan:
    try:
        return plan_launch(profile, current_host(), LANDLOCK)
    except SandboxError as error:
        if error.kind != "backend":
            raise
        raise error._reworded(fix=f"{error.fix}, or use --backend bwrap") from None


def _plan_fallback(profile: Profile, bwrap_error: HostError | _NoBwrapError) -> Plan:
    try:
        return plan_launch(profile, current_host(), LANDLOCK)
    except (ProfileError, HostError) as error:
        raise HostError(
            f"no backend can enforce this policy here: {error.cause}",
            fix=f"{error.fix}, or make bwrap work:",
            details=_diagnosed(bwrap_error)._lines(),
        ) from None


def _refusal(first: SetupError, second: SetupError, traits: Traits) -> SandboxError:
    if traits.capabilities or first.cause == second.cause:
        return SandboxError(f"cannot set up the sandbox: {second.cause}")
    return SandboxError(
        f"cannot set up the sandbox with every mount as an argument of bwrap: {second.cause}",
        fix="deny folders instead of many files, or use a bwrap that may keep capabilities",
    )


def _explained(error: SandboxError | OSError) -> Exception:
    """Return the error to raise. A host that lacks the basics can fail at any step, unclearly."""
    if isinstance(error, OSError):
        if error.errno is None:  # from a signal handler
            return error
        if error.errno in SHORTAGES:
            return shortage(error.errno, "set up the sandbox")
    elif isinstance(error, ProfileError | DigestError):
        return error
    elif error.kind == "resources":
        return error if error.fix != SHORTAGES[errno.EAGAIN] else _process_shortage(error)

    from pysbx.launch.diagnosis import obstacle_to_every_backend

    if obstacle := obstacle_to_every_backend():
        return obstacle.as_error()
    if isinstance(error, OSError):
        where = f" ({error.filename})" if error.filename else ""
        return SandboxError(f"cannot set up the sandbox: {error.strerror}{where}.")
    return error


def _process_shortage(error: SandboxError) -> SandboxError:
    """Return the error, unless it is threads alone that cannot start. Python never says why."""
    from pysbx.launch.diagnosis import obstacle_to_threads

    obstacle = obstacle_to_threads()
    return obstacle.as_error() if obstacle else error
