"""Choose the backend and the bwrap by really launching. A healthy host pays for one launch."""

import errno

from pysbx._errors import DigestError, HostError, ProfileError, SandboxError
from pysbx._native._core import lib
from pysbx._records import Layer
from pysbx._typing import NamedTuple
from pysbx.launch.bwrap import Bwrap, candidates
from pysbx.launch.session import Needs, Session, SetupError
from pysbx.plan.build import Plan, plan_launch
from pysbx.plan.files.view import Traits, View, plan_view
from pysbx.plan.host import current_host
from pysbx.plan.landlock import OR_BWRAP
from pysbx.profile.model import Environment, Limits, Network, Profile, Rule
from pysbx.report.layers import enforced_layers

_without_fresh_proc: set[Bwrap] = set()


class _Unusable(Exception):  # noqa: N818
    """This bwrap cannot start even the simplest sandbox here."""


class Preview(NamedTuple):
    plan: Plan
    layers: dict[str, Layer]
    bwrap: Bwrap | None = None
    view: View | None = None


def open_session(profile: Profile, needs: Needs) -> Session:
    try:
        if profile.backend == "landlock":
            return _open(plan_launch(profile, current_host(), use_landlock=True), needs)
        try:
            return _open(plan_launch(profile, current_host(), use_landlock=False), needs)
        except HostError as error:
            if profile.backend != "auto":
                raise
            return _open(_plan_fallback(profile, error), needs)
    except (SandboxError, OSError) as error:
        raise _explained(error) from None


def preview(profile: Profile, passed_over: list[str] | None = None) -> Preview:
    """What a launch would do. This starts only an empty sandbox, so nothing changes on disk.

    `passed_over` receives the reason why each other bwrap is not used.
    """
    try:
        return _preview(profile, [] if passed_over is None else passed_over)
    except (SandboxError, OSError) as error:
        raise _explained(error) from None


def _preview(profile: Profile, passed_over: list[str]) -> Preview:
    plan = plan_launch(profile, current_host(), use_landlock=profile.backend == "landlock")
    if plan.backend != "bwrap":
        return Preview(plan, enforced_layers(plan))
    try:
        probe = _open_under_bwrap(_simplest(plan), Needs(probe=True), plan, passed_over)
    except HostError as error:
        if profile.backend != "auto":
            raise
        plan = _plan_fallback(profile, error)
        return Preview(plan, enforced_layers(plan))
    probe.close()
    assert probe.bwrap
    view = plan_view(plan, _traits_of(probe.bwrap), lib.SBX_OWNER_FD + 1)
    reports = probe.layers["seccomp"].complete
    layers = enforced_layers(plan, probe.bwrap.old_version, view, reports)
    return Preview(plan, layers, probe.bwrap, view)


def _open(plan: Plan, needs: Needs) -> Session:
    if plan.backend == "bwrap":
        return _open_under_bwrap(plan, needs, plan, [])
    return Session(plan, needs, None, Traits())


def _plan_fallback(profile: Profile, bwrap_error: HostError) -> Plan:
    try:
        return plan_launch(profile, current_host(), use_landlock=True)
    except (ProfileError, HostError) as error:
        cause, _, fix = str(error).partition("\n")
        fix = fix.removesuffix(OR_BWRAP)
        raise HostError(
            f"no backend can enforce this policy here: {cause}\n{fix}, or make bwrap work:\n"
            f"{bwrap_error}"
        ) from None


def _open_under_bwrap(plan: Plan, needs: Needs, chooser: Plan, passed_over: list[str]) -> Session:
    """`chooser` is the plan whose writable places no bwrap may come from."""
    failures: dict[str, str] = {}
    for bwrap in candidates(plan.profile.bwrap, chooser, passed_over):
        try:
            return _open_with(bwrap, plan, needs)
        except _Unusable as failure:
            failures[bwrap.path] = str(failure)
            passed_over.append(f"{bwrap.path} cannot start a sandbox: {failure}")

    from pysbx.launch.diagnosis import diagnose

    raise diagnose(failures, passed_over)


def _traits_of(bwrap: Bwrap) -> Traits:
    return Traits(bwrap.binds_descriptors, fresh_proc=bwrap not in _without_fresh_proc)


def _open_with(bwrap: Bwrap, plan: Plan, needs: Needs) -> Session:
    traits = _traits_of(bwrap)
    try:
        return Session(plan, needs, bwrap, traits)
    except SetupError as error:
        first_failure = error

    # Is it the host or the policy? bwrap's wording changes between versions, so try and see.
    simplest = _simplest(plan)
    if failure := _failure_of(simplest, bwrap, traits):
        traits = traits._replace(fresh_proc=False)
        if _failure_of(simplest, bwrap, traits):
            raise _Unusable(failure)
        _without_fresh_proc.add(bwrap)
        try:
            return Session(plan, needs, bwrap, traits)
        except SetupError as error:
            first_failure = error
    # A setuid bwrap, or AppArmor, leaves stage two nothing to mount with. The mounts then go
    # through bwrap's own arguments. That loses the pins on symlinks, so it takes proof.
    with_a_mask = _simplest(plan, Rule("/dev/full", "deny", "the probe"))
    if _failure_of(with_a_mask, bwrap, traits._replace(max_masks=0)):
        traits = traits._replace(capabilities=False)
    try:
        return Session(plan, needs, bwrap, traits)
    except (SetupError, OSError) as error:
        message = f"cannot set up the sandbox: {first_failure}"
        if not traits.capabilities and str(error) != str(first_failure):
            message += (
                f"\nnor with every mount as an argument of bwrap: {error}\n"
                "deny folders instead of many files, or use a bwrap that may keep capabilities"
            )
        raise SandboxError(message) from None


def _failure_of(plan: Plan, bwrap: Bwrap, traits: Traits) -> str | None:
    try:
        Session(plan, Needs(probe=True), bwrap, traits).close()
    except SetupError as error:
        return str(error)
    return None


def _simplest(plan: Plan, *rules: Rule) -> Plan:
    """The same namespaces around a read-only root."""
    profile = plan.profile._replace(
        full_disk=False,
        rules=(Rule("/", "read", "the probe"), *rules),
        globs=(),
        network=Network("off" if plan.own_network else "on"),
        environment=Environment(),
        limits=Limits(),
    )
    return plan_launch(profile, plan.host, use_landlock=False)


def _explained(error: SandboxError | OSError) -> Exception:
    """A host that lacks the basics can fail at any step, with an error that does not say so."""
    is_foreign = isinstance(error, OSError) and error.errno is None  # from a signal handler
    if is_foreign or isinstance(error, ProfileError | DigestError):
        return error
    if isinstance(error, OSError) and error.errno == errno.EMFILE:  # so nothing can be imported
        return SandboxError(
            f"cannot set up the sandbox: {error.strerror}.\n"
            "close some files, or raise the limit with ulimit -n"
        )

    from pysbx.launch.diagnosis import obstacle_to_every_backend

    if obstacle := obstacle_to_every_backend():
        return obstacle.as_error()
    if isinstance(error, OSError):
        where = f" ({error.filename})" if error.filename else ""
        return SandboxError(f"cannot set up the sandbox: {error.strerror}{where}.")
    return error
