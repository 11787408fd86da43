"""Start without what only a built-in profile has asked for, on a host that cannot give it."""

from collections.abc import Callable

from pysbx._errors import HostError, SandboxError
from pysbx._typing import TYPE_CHECKING
from pysbx.paths.lookout import mount_points
from pysbx.paths.resolve import is_within
from pysbx.plan.host import users_can_mount_overlays
from pysbx.profile.model import Profile

if TYPE_CHECKING:
    from typing import TypeVar

    _T = TypeVar("_T")


def with_fallbacks(profile: Profile, use: "Callable[[Profile], _T]") -> "_T":
    """Call `use` with the profile, then without its private home, then without its lasting /tmp.

    Nothing here weakens a wall: the home folder becomes read-only, and /tmp starts empty.
    """
    if profile.view.home_layers:
        profile = _without_known_obstacles(profile)
    while True:
        view = profile.view
        try:
            return use(profile)
        except SandboxError as error:
            if error.kind != "host" or isinstance(error, HostError):
                raise
            if view.home_layers:
                profile = _without(profile, view.home_layers, error.cause.rstrip("."))
            elif view.lasting_tmp:
                view = view._replace(lasting_tmp=False, why_no_lasting_tmp=error.cause.rstrip("."))
                profile = profile._replace(view=view)
            else:
                raise


def _without_known_obstacles(profile: Profile) -> Profile:
    """Drop the layers that are sure to fail. That spares an attempt, and lets `explain` say so."""
    folders = profile.view.home_layers
    if not users_can_mount_overlays():
        return _without(profile, folders, "overlays need Linux 5.11")
    for mount in mount_points():
        if around := [each for each in folders if is_within(mount, each) and mount != each]:
            profile = _without(profile, tuple(around), f"a file system is mounted on {mount}")
    return profile


def _without(profile: Profile, folders: tuple[str, ...], why: str) -> Profile:
    view = profile.view
    kept = tuple([each for each in view.home_layers if each not in folders])
    return profile._replace(view=view._replace(home_layers=kept, why_no_home_layer=why))
