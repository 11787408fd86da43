"""Say why a sandbox cannot start on this host. This runs only after a launch has failed."""

import errno
import os
import re

from pysbx import _native
from pysbx._errors import HostError
from pysbx._native import calls
from pysbx._typing import NamedTuple
from pysbx.launch.failures import NotExecutedError, SetupError, StageTwoError
from pysbx.plan.host import current_host

_OLDEST_KERNEL = (5, 9)  # for close_range
_OTHER_WAY = "or do without bwrap: --backend landlock --no-protect-metadata"


class Obstacle(NamedTuple):
    cause: str
    fix: str

    def as_error(self, *details: str) -> HostError:
        return HostError(f"{self.cause}.", fix=self.fix, details=details)


def diagnose(failures: dict[str, SetupError], passed_over: list[str]) -> HostError:
    """Name the cause and the fix, given how each bwrap failed to start the simplest sandbox."""
    details = [f"{path}: {failure.cause}" for path, failure in failures.items()]
    if current_host().landlock_abi:
        details.insert(0, _OTHER_WAY)
    if not failures:
        return Obstacle(
            f"there is no bwrap to use: {'; '.join(passed_over)}",
            "install bubblewrap 0.12 or later, or a pysbx wheel, which bundles it",
        ).as_error(*details)
    if all(isinstance(failure, NotExecutedError) for failure in failures.values()):
        obstacle = _missing_proc() or Obstacle(
            "bwrap cannot be executed",
            "reinstall it, on a file system that is not noexec, or install the system's bubblewrap",
        )
    elif any(isinstance(failure, StageTwoError) for failure in failures.values()):
        obstacle = Obstacle(
            "bwrap starts, but this host refuses a step inside the sandbox",
            "allow the step named below in the container or security module around pysbx",
        )
    else:
        obstacle = _missing_proc() or _namespace_obstacle()
    return obstacle.as_error(*details)


def obstacle_to_every_backend() -> Obstacle | None:
    release = _read("sys/kernel/osrelease") or os.uname().release
    if release.endswith("-Microsoft"):  # WSL 2 spells it "microsoft"
        return Obstacle(
            "WSL 1 has no user namespaces, seccomp or Landlock",
            "move to WSL 2: wsl --set-version DISTRIBUTION 2",
        )
    if tuple(map(int, re.findall(r"\d+", release)[:2])) < _OLDEST_KERNEL:
        return Obstacle(f"Linux {release} is too old", "use Linux 5.9 or later")
    for name, call in (
        ("pidfd_open", calls.pidfd_of_self),
        ("openat2", lambda: calls.open_exact("/")),
    ):
        try:
            os.close(call())
        except OSError as error:
            if error.errno in (errno.ENOSYS, errno.EPERM):
                return Obstacle(
                    f"this host refuses the system call {name}",
                    "update the container runtime, or allow the call in its seccomp profile",
                )
    if not os.access(_native.STAGE_TWO, os.X_OK):
        return Obstacle(
            f"{_native.STAGE_TWO} cannot be executed",
            "reinstall pysbx, on a file system that is not noexec",
        )
    return None


def _missing_proc() -> Obstacle | None:
    if os.path.exists("/proc/self"):
        return None
    return Obstacle("/proc is not mounted, and bwrap needs it", "mount proc on /proc")


def _namespace_obstacle() -> Obstacle:
    is_filtered = "Seccomp:\t2" in _read("self/status")
    if is_filtered and "PYSBX_SANDBOX" in os.environ:
        return Obstacle(
            "user namespaces are refused here, as they are inside a pysbx sandbox",
            "start the sandbox from outside the other one",
        )
    for setting, opened in (
        ("user.max_user_namespaces", 15000),
        ("kernel.unprivileged_userns_clone", 1),
    ):
        if _read("sys/" + setting.replace(".", "/")) == "0":
            return Obstacle(
                f"user namespaces are disabled ({setting} is 0)",
                f"enable them: sudo sysctl {setting}={opened}",
            )
    if _read("sys/kernel/apparmor_restrict_unprivileged_userns") == "1" and not is_filtered:
        return Obstacle(
            "AppArmor restricts user namespaces",
            f"give {_native.BWRAP} an AppArmor profile with `userns,`, install Ubuntu's bubblewrap "
            "and its profile, or run: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0",
        )
    if is_filtered:
        return Obstacle(
            "a seccomp filter, such as a container's, may be refusing user namespaces",
            "let the container create namespaces and mount (Docker: --security-opt "
            "seccomp=unconfined --security-opt apparmor=unconfined)",
        )
    return Obstacle(
        "bwrap cannot create user namespaces here, or cannot mount in them",
        "allow user namespaces in the container or sandbox around pysbx, or run it outside",
    )


def _read(name: str) -> str:
    try:
        with open(f"/proc/{name}", "rb") as file:
            return file.read().decode(errors="replace").strip()
    except OSError:
        return ""
