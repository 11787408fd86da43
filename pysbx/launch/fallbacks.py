"""What to try when an attempt to start a sandbox has failed, and what to say when nothing is left.

No fallback weakens a wall, apart from the Landlock backend, which the caller must ask for.
"""

import errno
import os
from typing import NamedTuple

from pysbx._errors import SHORTAGES, DigestError, HostError, ProfileError, SandboxError, shortage
from pysbx.launch.failures import CannotStartError, NoBwrapError, SetupError
from pysbx.paths.mount_table import mount_points
from pysbx.paths.resolve import is_within
from pysbx.plan.backends import BWRAP, CONTAINER, LANDLOCK, Backend
from pysbx.plan.host import Bwrap, Traits, users_can_mount_overlays
from pysbx.policy.model import Home, Profile

# A launch is planned afresh when the host changes a path under it, as an editor's save does.
_MAX_RETRIES = 4


class Attempt(NamedTuple):
    profile: Profile  # less the optional parts that this host cannot give
    backend: Backend
    unusable: tuple[tuple[str, SetupError], ...] = ()  # each bwrap that starts nothing, and why
    unexplained: SetupError | None = None  # a failure for which the host must now be examined
    why_no_bwrap: HostError | None = None  # if Landlock is tried in its place
    retries: int = 0
    grants: frozenset[str] | None = None  # those of the first plan


class Failure(NamedTuple):
    """An error, and how far the attempt had come."""

    error: SandboxError | OSError
    was_planned: bool
    bwrap: Bwrap | None
    traits: Traits | None


def first_attempt(profile: Profile) -> Attempt:
    if profile.is_agent and not (profile.view.home or profile.view.rootfs):
        profile = _with_its_home(profile)
    if profile.is_container:
        return Attempt(profile, CONTAINER)
    return Attempt(profile, LANDLOCK if profile.backend == LANDLOCK.name else BWRAP)


def next_attempt(attempt: Attempt, failure: Failure) -> Attempt:
    """Return what to try after a failure, or raise the error that the caller should see."""
    error, _, bwrap, _ = failure
    if bwrap and (reason := _why_unusable(error)):
        unusable = (*attempt.unusable, (bwrap.path, reason))
        return attempt._replace(unusable=unusable, unexplained=None)
    if bwrap and isinstance(error, SetupError) and not attempt.unexplained:
        # Is it the host or the policy? bwrap's wording changes between versions, so try and see.
        return attempt._replace(unexplained=error)
    if isinstance(error, HostError):
        if attempt.backend is BWRAP and attempt.profile.backend == "auto":
            return Attempt(attempt.profile, LANDLOCK, why_no_bwrap=error)
    elif isinstance(error, SandboxError):
        if error.kind == "changed" and attempt.retries < _MAX_RETRIES:
            profile = attempt.profile
            profile = _with_its_home(profile) if profile.view.home else profile
            return attempt._replace(profile=profile, retries=attempt.retries + 1, unexplained=None)
        if error.kind == "host" and (lesser := _without_an_optional_part(attempt.profile, error)):
            return first_attempt(lesser)
    raise _explained(_in_context(attempt, failure)) from None


def _why_unusable(error: SandboxError | OSError) -> SetupError | None:
    if isinstance(error, FileNotFoundError) and not os.path.exists("/proc/self"):
        return SetupError(f"{error.filename} is missing.")
    return error.failure if isinstance(error, CannotStartError) else None


def _without_an_optional_part(profile: Profile, error: SandboxError) -> Profile | None:
    """Return the profile without the host's caches, or else without its folders in the store.

    The home folder then is read-only, and /tmp starts empty. Neither step shows any more.
    """
    view, why = profile.view, error.cause.rstrip(".")
    if view.layered_caches:
        return profile._replace(view=view._replace(layered_caches=(), why_no_home_layer=why))
    if profile.programs or profile.is_container or not (view.lasting_home or view.lasting_tmp):
        return None
    view = view._replace(why_no_lasting_tmp=why * view.lasting_tmp, why_no_lasting_home=why)
    return profile._replace(view=view._replace(lasting_home=False, lasting_tmp=False))


def _with_its_home(profile: Profile) -> Profile:
    """Add the list of what the agent profile shows, and the overlays that are not sure to fail."""
    from pysbx.plan.home.survey import survey_home

    view = profile.view._replace(home=(home := survey_home(profile)))
    if profile.is_container:
        from pysbx.plan.home.elsewhere import without_mounts

        return profile._replace(view=view._replace(home=without_mounts(home)))
    if home.caches and not users_can_mount_overlays():
        view = view._replace(why_no_home_layer="overlays need Linux 5.11")
    if home.caches and view.lasting_home and not view.why_no_home_layer:
        view = view._replace(layered_caches=_layers_for(home, profile.workspace))
    return profile._replace(view=view)


def _layers_for(home: Home, workspace: str) -> tuple[tuple[str, str], ...]:
    """Return each cache, with the folder to lay its overlay on.

    One overlay on the home folder serves all the caches in it, since only they are shown of it.
    No overlay can lie on a folder that has another file system mounted inside.
    """
    mounts = mount_points()

    def is_plain(folder: str) -> bool:
        has_mounts = any(mount.startswith(f"{folder}/") for mount in mounts)
        return not has_mounts and os.path.isdir(folder) and os.stat(folder).st_uid == os.getuid()

    shared = [*filter(is_plain, reversed(home.private))]
    layers = []
    for cache in home.caches:
        around = [each for each in shared if is_within(cache, each)]
        if around and not is_within(cache, workspace):
            layers.append((cache, around[0]))
        elif is_plain(cache):
            layers.append((cache, cache))
    return tuple(layers)


def _in_context(attempt: Attempt, failure: Failure) -> SandboxError | OSError:
    """Return the last error, reworded with what the earlier attempts have shown."""
    error, was_planned, _, traits = failure
    if isinstance(error, SetupError) and attempt.unexplained and traits:
        return _refusal(attempt.unexplained, error, traits)
    if attempt.why_no_bwrap and not was_planned and isinstance(error, ProfileError | HostError):
        return HostError(
            f"no backend can enforce this policy here: {error.cause}",
            fix=f"{error.fix}, or make bwrap work:",
            details=_diagnosed(attempt.why_no_bwrap)._lines(),
        )
    is_landlocks = attempt.backend is LANDLOCK and attempt.profile.backend == LANDLOCK.name
    is_landlocks &= not was_planned
    if is_landlocks and isinstance(error, SandboxError) and error.kind == "backend":
        return error._reworded(fix=f"{error.fix}, or use --backend bwrap")
    return _diagnosed(error) if isinstance(error, HostError) else error


def _diagnosed(error: HostError) -> HostError:
    if not isinstance(error, NoBwrapError):
        return error

    from pysbx.launch.host.diagnosis import diagnose

    return diagnose(error.failures, error.passed_over)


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

    from pysbx.launch.host.diagnosis import obstacle_to_every_backend

    if obstacle := obstacle_to_every_backend():
        return obstacle.as_error()
    if isinstance(error, OSError):
        where = f" ({error.filename})" if error.filename else ""
        return SandboxError(f"cannot set up the sandbox: {error.strerror}{where}.")
    return error


def _process_shortage(error: SandboxError) -> SandboxError:
    """Return the error, unless it is threads alone that cannot start. Python never says why."""
    from pysbx.launch.host.diagnosis import obstacle_to_threads

    obstacle = obstacle_to_threads()
    return obstacle.as_error() if obstacle else error
