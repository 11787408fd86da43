"""Say why a sandbox cannot start on this host. This runs only after a launch has failed."""

import _thread
import errno
import os
import re
import subprocess
import sys
from collections.abc import Iterable
from functools import partial
from typing import Literal, NamedTuple

from pysbx import _native
from pysbx._errors import HostError
from pysbx._native import calls
from pysbx.launch.failures import NotExecutedError, SetupError, StageTwoError
from pysbx.launch.host import apparmor
from pysbx.launch.host.probe import has_room_for_processes
from pysbx.plan.host import current_host

_OLDEST_KERNEL = (5, 9)  # for close_range
_OTHER_WAY = "or do without bwrap: -p container, which has no rules inside the workspace"
_CAP_SETFCAP = 31
# Each setting that switches a kind of namespace off at 0, and a value that switches it on.
_SWITCHES = {
    "user.max_user_namespaces": ("user", 15000),
    "kernel.unprivileged_userns_clone": ("user", 1),
    "user.max_mnt_namespaces": ("mount", 15000),
    "user.max_pid_namespaces": ("PID", 15000),
    "user.max_ipc_namespaces": ("IPC", 15000),
    "user.max_net_namespaces": ("network", 15000),
}
# A user namespace, and then a mount namespace, which takes a capability in the first.
_NAMESPACE_PROBE = """
import ctypes
unshare = ctypes.CDLL(None).unshare
print(0 if unshare(0x10000000) else 1 if unshare(0x20000) else 2)
"""

Namespaces = Literal["work", "powerless", "refused", "unknown"]


class Obstacle(NamedTuple):
    cause: str
    fix: str
    other_fixes: tuple[str, ...] = ()

    def as_error(self, *details: str) -> HostError:
        return HostError(f"{self.cause}.", fix=self.fix, details=(*self.other_fixes, *details))


_A_CONTAINER = Obstacle(
    "a seccomp filter, such as a container's, may be refusing namespaces or mounts",
    "start the container with the profile that `pysbx doctor --seccomp-profile` prints",
)
_TWO_WAYS = Obstacle(
    "this container's seccomp filter refuses the namespaces that this profile needs",
    "pass -p container, which works here, but cannot protect .git or .env files",
    ("or start the container with the profile that `pysbx doctor --seccomp-profile` prints",),
)


def diagnose(failures: dict[str, SetupError], passed_over: list[str]) -> HostError:
    """Name the cause and the fix, given how each bwrap failed to start the simplest sandbox."""
    details = [f"{path}: {failure.cause}" for path, failure in failures.items()]
    if current_host().landlock_abi:
        details.insert(0, _OTHER_WAY)
    if not failures and os.path.exists("/proc/self") and not os.path.exists("/proc/sys"):
        return Obstacle(
            "/proc is mounted with subset=pid, and only the bundled bwrap works without /proc/sys",
            "pass --bwrap bundled, or mount all of /proc (systemd: ProcSubset=all)",
        ).as_error(*details)
    if not failures:
        return Obstacle(
            f"there is no bwrap to use: {'; '.join(passed_over)}",
            "install bubblewrap 0.12 or later, or a pysbx wheel, which bundles it",
        ).as_error(*details)
    obstacle = _missing_proc() or _obstacle_to(failures)
    if obstacle is _A_CONTAINER and current_host().landlock_abi:
        return _TWO_WAYS.as_error()
    return obstacle.as_error(*details)


def _obstacle_to(failures: dict[str, SetupError]) -> Obstacle:
    if all(isinstance(failure, NotExecutedError) for failure in failures.values()):
        return _apparmor_profile(failures) or Obstacle(
            "bwrap cannot be executed",
            "reinstall it, on a file system that is not noexec, or install the system's bubblewrap",
        )
    if any(isinstance(failure, StageTwoError) for failure in failures.values()):
        return _apparmor_profile(failures) or Obstacle(
            "bwrap starts, but this host refuses a step inside the sandbox",
            "allow the step named below in the container or security module around pysbx",
        )
    if obstacle := _caller_obstacle() or _setting_obstacle():
        return obstacle
    namespaces = try_namespaces()
    if namespaces == "refused" and _is_filtered():  # before the container's AppArmor profile
        return _A_CONTAINER
    return (
        _apparmor_restriction(failures, namespaces)
        or _apparmor_profile(failures)
        or _last_guess(namespaces)
    )


def obstacle_to_threads() -> Obstacle | None:
    """Return the obstacle if processes can start here, but threads cannot."""
    try:
        _thread.start_new_thread(bool, ())
    except RuntimeError:
        if _is_filtered() and has_room_for_processes():
            return Obstacle(
                "no thread can start here, as when a seccomp filter answers clone3 with EPERM",
                "update the container runtime, or have its seccomp profile answer with ENOSYS",
            )
    return None


def try_namespaces() -> Namespaces:
    """Find out how far a process of ours gets with a user namespace."""
    python = os.path.realpath(sys.executable or "/")
    if not os.path.basename(python).startswith("python"):  # a program that embeds Python
        return "unknown"
    command = [python, "-I", "-S", "-c", _NAMESPACE_PROBE]
    try:
        answer = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True).stdout
    except OSError:
        return "unknown"
    outcomes: dict[bytes, Namespaces] = {b"0": "refused", b"1": "powerless", b"2": "work"}
    return outcomes.get(answer.strip(), "unknown")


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
        ("pidfd_open", partial(calls.pidfd_of, os.getpid())),
        ("openat2", partial(calls.open_exact, "/")),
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


def _caller_obstacle() -> Obstacle | None:
    """Return what it is about this process, if anything, that keeps bwrap from working for it."""
    if _is_filtered() and "PYSBX_SANDBOX" in os.environ:
        return Obstacle(
            "user namespaces are refused here, as they are inside a pysbx sandbox",
            "start the sandbox from outside the other one",
        )
    if (os.getuid(), os.getgid()) != (os.geteuid(), os.getegid()):
        return Obstacle(
            "this process's effective user or group is not its real one, which bwrap refuses",
            "change both, as os.setuid and os.setgid do",
        )
    if os.getuid() == 0 and not int(_status("CapEff") or "0", 16) >> _CAP_SETFCAP & 1:
        return Obstacle(
            "root lacks CAP_SETFCAP here, and without it cannot be mapped into a user namespace",
            "run pysbx as an ordinary user, or keep that capability (Docker: --cap-add SETFCAP)",
        )
    if " / " not in re.sub(r"(?m)^\S+", "", _read("self/mounts")):
        return Obstacle(
            "this process is in a chroot, where the kernel refuses user namespaces",
            "run pysbx outside it, or enter that folder with pivot_root, as containers do",
        )
    return None


def _setting_obstacle() -> Obstacle | None:
    for setting, (kind, opened) in _SWITCHES.items():
        if _read("sys/" + setting.replace(".", "/")) == "0":
            return Obstacle(
                f"{kind} namespaces are disabled ({setting} is 0)",
                f"enable them: sudo sysctl {setting}={opened}",
            )
    return None


def _apparmor_restriction(bwraps: Iterable[str], namespaces: Namespaces) -> Obstacle | None:
    """Return Ubuntu's restriction, under which a new user namespace has no capabilities."""
    is_on = _read("sys/kernel/apparmor_restrict_unprivileged_userns") == "1"
    # In a container the setting is the host's, and the container's own filter comes first.
    if not is_on or namespaces == "work" or (_is_filtered() and namespaces != "powerless"):
        return None
    cause = "AppArmor restricts user namespaces"
    if _native.BWRAP not in bwraps:
        return Obstacle(cause, f"give bwrap Ubuntu's profile: {apparmor.INSTALL_SYSTEM_PROFILE}")
    return Obstacle(
        cause,
        f"give the bundled bwrap a profile: {apparmor.profile_command(_native.BWRAP)}",
        (f"or use Ubuntu's bwrap and its profile: {apparmor.INSTALL_SYSTEM_PROFILE}",),
    )


def _apparmor_profile(failures: dict[str, SetupError]) -> Obstacle | None:
    for path, failure in failures.items():
        if not (profile := apparmor.enforced_profile(path)):
            continue
        if profile == "bwrap" and isinstance(failure, StageTwoError) and current_host().real_root:
            return Obstacle(
                f"AppArmor's profile for {path} leaves the sandbox no capabilities, and root's "
                "needs one to protect /dev and /proc",
                "pass --bwrap bundled, or run pysbx as an ordinary user",
            )
        return Obstacle(
            f"AppArmor confines {path} with the profile {profile}, and it fails there",
            "allow userns, mount, umount, pivot_root and capability in that profile",
            ("in Docker, start the container with --security-opt apparmor=unconfined",),
        )
    return None


def _last_guess(namespaces: Namespaces) -> Obstacle:
    if _is_filtered():
        return _A_CONTAINER
    if namespaces == "work":
        return Obstacle(
            "user namespaces work here, but bwrap fails for the reason on the last line",
            "remove that cause, or try another bwrap with --bwrap",
        )
    return Obstacle(
        "bwrap cannot create user namespaces here, or cannot mount in them",
        "allow user namespaces in the container or sandbox around pysbx, or run it outside "
        "(a chroot refuses them too)",
    )


def _is_filtered() -> bool:
    return _status("Seccomp") == "2"


def _status(field: str) -> str:
    found = re.search(rf"(?m)^{field}:\t(.*)", _read("self/status"))
    return found[1] if found else ""


def _read(name: str) -> str:
    try:
        with open(f"/proc/{name}", "rb") as file:
            return file.read().decode(errors="replace").strip()
    except OSError:
        return ""
