"""Start a sandbox: one loop that plans and launches each attempt, until one works or none is left.

A launch assumes a healthy host, so that such a host pays for nothing else. After a failure,
pysbx.launch.fallbacks says what to try next.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from pysbx._errors import HostError, SandboxError
from pysbx._native.calls import access_mode
from pysbx._text import printable
from pysbx.launch.failures import NoBwrapError
from pysbx.launch.fallbacks import Attempt, Failure, first_attempt, next_attempt
from pysbx.launch.host import probe
from pysbx.launch.host.bwrap import candidates
from pysbx.launch.leasing import Leased
from pysbx.launch.setup.descriptor_limit import room_for, with_own_limit
from pysbx.launch.setup.instance import Instance
from pysbx.paths.mount_table import stall_checks
from pysbx.plan.build import Plan, plan_launch
from pysbx.plan.host import Bwrap, Traits, current_host
from pysbx.plan.spec import LaunchSpec, Needs, specify
from pysbx.policy.model import Profile

if TYPE_CHECKING:
    from pysbx.launch.leasing import LendGit


def open_instance(
    profile: Profile,
    streams: Sequence[int] = (),
    warm: bool = False,
    pty: bool = False,
    lend_git: "LendGit | None" = None,
) -> Instance:
    """Set a sandbox up. `streams` are the host files that its commands will have as streams.

    A profile with --git-write needs `lend_git`, which pysbx.gitwrite.launching gives.
    """
    needs = Needs(warm, tuple(map(access_mode, streams)), pty)
    instance = _first_that_works(profile, needs, streams, [], lend_git)
    assert not isinstance(instance, LaunchSpec)
    return instance


def preview(profile: Profile, passed_over: list[str] | None = None) -> LaunchSpec:
    """Return what a launch would do now. It starts only empty sandboxes, and writes nothing.

    `passed_over` receives the reason why each other bwrap is not used.
    """
    spec = _first_that_works(profile, None, (), [] if passed_over is None else passed_over)
    assert isinstance(spec, LaunchSpec)
    return spec


def _first_that_works(
    profile: Profile,
    needs: Needs | None,
    streams: Sequence[int],
    passed_over: list[str],
    lend_git: "LendGit | None" = None,
) -> Instance | LaunchSpec:
    """Launch the best attempt that this host allows. With no `needs`, return only its spec."""
    attempt = first_attempt(profile)
    while True:
        leased = plan = bwrap = traits = None
        try:
            leased = Leased(attempt.profile, needs is None, lend_git)
            plan = _plan(leased.profile, attempt)
            attempt = attempt._replace(grants=_unmoved_grants(plan, attempt.grants))
            if plan.backend.has_view:
                bwrap = _best_bwrap(plan, attempt, passed_over)
            traits = _traits(plan, bwrap, attempt, is_preview=needs is None)
            if needs is None:
                return specify(plan, Needs(), bwrap, traits)
            spec = specify(with_own_limit(plan), needs, bwrap, traits)
            with room_for(spec):
                return Instance(spec, streams, leased)
        except BaseException as error:
            if leased:
                leased.release()
            if not isinstance(error, SandboxError | OSError):
                raise
            failure = Failure(error, plan is not None, bwrap, traits)
        try:
            attempt = next_attempt(attempt, failure)
        except HostError:
            probe.forget()  # so that the fix which the error names takes effect
            raise


def _plan(profile: Profile, attempt: Attempt) -> Plan:
    if stall_checks and (profile.globs or profile.hide_secrets or profile.is_agent):
        from pysbx.launch.host.stalls import check_scanned_mounts

        check_scanned_mounts(profile)
    return plan_launch(profile, current_host(), attempt.backend)


def _unmoved_grants(plan: Plan, earlier: frozenset[str] | None) -> frozenset[str]:
    """Return the grants of the first plan, and raise if this one has any more.

    Another attempt must not follow a link that has just been put in the place of a grant.
    """
    grants = frozenset(
        path
        for path, entry in plan.files.entries.items()
        if entry.access == "write" or (entry.access == "read" and entry.source == "rule")
    )
    if earlier is not None and (moved := grants - earlier):
        message = f"a grant changed during set-up, and now leads to {printable(min(moved))}."
        raise SandboxError(message, fix="look at it, and try again", kind="changed")
    return grants if earlier is None else earlier


def _best_bwrap(plan: Plan, attempt: Attempt, passed_over: list[str]) -> Bwrap:
    unusable = dict(attempt.unusable)
    passed_over.clear()
    for bwrap in candidates(plan.profile.bwrap, plan, passed_over):
        if not (failure := unusable.get(bwrap.path)):
            return bwrap
        passed_over.append(f"{bwrap.path} cannot start a sandbox: {failure.cause}")
    raise NoBwrapError(unusable, passed_over)


def _traits(plan: Plan, bwrap: Bwrap | None, attempt: Attempt, is_preview: bool) -> Traits:
    """Return what this host is known or assumed to allow. Finding out takes empty sandboxes."""
    if bwrap is None:
        return probe.examine_without_bwrap(plan) if is_preview else Traits()
    if attempt.unexplained:
        return probe.examine(plan, bwrap)
    return probe.remembered(plan, bwrap) or (probe.examine(plan, bwrap) if is_preview else Traits())
