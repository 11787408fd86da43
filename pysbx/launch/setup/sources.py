"""Open the sources of a view's mounts, and say why a view could not be built."""

import errno
import os
import stat

from pysbx._errors import SHORTAGES, ProfileError, SandboxError
from pysbx._native import calls
from pysbx.launch.events import Failed
from pysbx.paths.placeholder_kinds import is_placeholder
from pysbx.plan.build import Plan
from pysbx.plan.files.mounts import Mount
from pysbx.plan.spec import LaunchSpec

_OVERLAY_CAUSES = {
    errno.EPERM: ("this kernel lets no user mount an overlay", "use Linux 5.11 or later"),
    errno.ENODEV: ("this kernel has no overlay file system", "run: sudo modprobe overlay"),
    errno.EINVAL: (
        "another file system is mounted inside it, or its own or the store's cannot be a layer",
        "name a folder with no mount inside, and set XDG_STATE_HOME to a folder on a local disk",
    ),
}


def open_source(plan: Plan, mount: Mount) -> int:
    """Open what bwrap is to mount, following no link. Stage two checks the result."""
    if mount.kind == "substitute":
        return calls.memory_file(plan.substitutes[mount.target])
    if mount.kind == "mask-file" and (text := plan.files.shown(mount.target)):
        return calls.memory_file(text)
    if mount.source is None:
        return os.open(os.devnull, os.O_RDONLY)
    try:
        fd = calls.open_exact(mount.source)
    except OSError as error:
        if error.errno in SHORTAGES:
            raise
        raise _changed_error(mount.source, f": {error.strerror}") from None
    # A denied path is shown only for as long as it is a placeholder.
    if (
        mount.kind == "read"
        and mount.target in plan.files.missing
        and plan.files.access(mount.target) == "deny"
    ):
        status = os.fstat(fd)
        has_content = stat.S_ISDIR(status.st_mode) and os.listdir(f"/proc/self/fd/{fd}")
        if has_content or not is_placeholder(status.st_mode, status.st_size):
            os.close(fd)
            raise _changed_error(mount.source)
    return fd


def view_error(spec: LaunchSpec, event: Failed) -> SandboxError | None:
    """Return the error for a failure of stage two's that no other bwrap would be spared."""
    if event.error == errno.ENOTUNIQ:
        return ProfileError(
            f"cannot enforce the rule on {event.path}: its file system ignores case, and another "
            "spelling leads past the rule.",
            fix="use a folder on another file system, or deny or grant the whole mount; "
            "for .git and its kin, --no-protect-metadata waives the rule",
        )
    if event.step == "overlay" and spec.view:
        staged = event.path.rpartition("-")[0]
        real = next(mount.source for mount in spec.view.by_bwrap if mount.target == staged)
        why, fix = _OVERLAY_CAUSES.get(event.error, (os.strerror(event.error), "drop the option"))
        option = spec.plan.profile.view.option
        return ProfileError(
            f"{option} cannot put a layer over {real}: {why}.", fix=fix, kind="host"
        )
    return None


def _changed_error(path: str, how: str = "") -> SandboxError:
    return SandboxError(
        f"{path} changed while the sandbox was being set up{how}.", fix="try again", kind="changed"
    )
