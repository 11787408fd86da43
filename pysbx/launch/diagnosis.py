"""Say why no bwrap can start here. This runs only after every one has failed."""

import os
from typing import NamedTuple

from pysbx import _native
from pysbx._errors import HostError

_OTHER_WAY = "or do without namespaces: --backend landlock --no-protect-metadata"


class Obstacle(NamedTuple):
    cause: str
    fix: str


def diagnose(failures: list[str], passed_over: list[str]) -> HostError:
    if not failures:
        return HostError(
            f"there is no bwrap to use: {'; '.join(passed_over)}.\n"
            "install bubblewrap 0.12 or later, or a pysbx wheel, which bundles it\n" + _OTHER_WAY
        )
    obstacle = find_obstacle()
    return HostError("\n".join([f"{obstacle.cause}.", obstacle.fix, _OTHER_WAY, *failures]))


def find_obstacle(proc: str = "/proc") -> Obstacle:
    def read(name: str) -> str:
        try:
            with open(f"{proc}/{name}", encoding="ascii", errors="replace") as file:
                return file.read().strip()
        except OSError:
            return ""

    # WSL 2 spells it "microsoft".
    if read("sys/kernel/osrelease").endswith("-Microsoft"):
        return Obstacle(
            "WSL 1 has no user namespaces", "move to WSL 2: wsl --set-version DISTRIBUTION 2"
        )
    if not os.path.exists(f"{proc}/self"):
        return Obstacle("/proc is not mounted, and bwrap needs it", "mount proc on /proc")
    for setting, closed, opened in (
        ("user.max_user_namespaces", "0", "15000"),
        ("kernel.unprivileged_userns_clone", "0", "1"),
    ):
        if read("sys/" + setting.replace(".", "/")) == closed:
            return Obstacle(
                f"user namespaces are disabled ({setting} is {closed})",
                f"enable them: sudo sysctl {setting}={opened}",
            )
    if read("sys/kernel/apparmor_restrict_unprivileged_userns") == "1":
        return Obstacle(
            "AppArmor restricts user namespaces",
            f"give {_native.BWRAP} an AppArmor profile with `userns,`, install Ubuntu's bubblewrap "
            "and its profile, or run: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0",
        )
    if "PYSBX_SANDBOX" in os.environ:
        return Obstacle(
            "user namespaces are refused here, as they are inside a pysbx sandbox",
            "start the sandbox from outside the other one",
        )
    if "Seccomp:\t2" in read("self/status"):
        return Obstacle(
            "a seccomp filter, such as a container's, may be refusing user namespaces",
            "let the container create namespaces and mount (Docker: --security-opt "
            "seccomp=unconfined --security-opt apparmor=unconfined)",
        )
    return Obstacle(
        "bwrap cannot create user namespaces here, or cannot mount in them",
        "allow user namespaces in the container or sandbox around pysbx, or run it outside",
    )
