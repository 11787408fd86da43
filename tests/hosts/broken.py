"""Hosts on which the default backend cannot work, with the cause and the fix to expect."""

import errno
from collections.abc import Callable
from typing import NamedTuple

from hosts import simulated
from hosts.simulated import refusing, showing_settings, with_package_file, without_user_namespaces


class Broken(NamedTuple):
    simulate: Callable
    cause: str
    fix: str
    landlock_works: bool


def _showing(**settings):
    return lambda sbx: without_user_namespaces(sbx, *showing_settings(sbx, **settings))


def _none_left(kind):
    def simulate(sbx):
        zero = sbx.write(sbx.root / f"user/max_{kind}_namespaces", "0\n")
        without_user_namespaces(sbx, "--ro-bind", zero.parent, "/proc/sys/user")

    return simulate


def _wsl1(sbx):
    _showing(osrelease="4.4.0-19041-Microsoft")(sbx)
    refusing(sbx, **dict.fromkeys(("pidfd_open", "openat2", "seccomp"), errno.ENOSYS))


def _old_kernel(sbx):
    simulated.under_bwrap(sbx, *showing_settings(sbx, osrelease="5.8.0-63-generic"))
    refusing(sbx, close_range=errno.ENOSYS)


def _inside_pysbx(sbx):
    sbx.prefix += [sbx.install.pysbx, "run", "--no-protect-metadata", "--"]


BROKEN = {
    "no user namespaces": Broken(
        without_user_namespaces, "cannot create user namespaces", "allow user namespaces", True
    ),
    "none left": Broken(
        _none_left("user"), "are disabled", "sysctl user.max_user_namespaces=", True
    ),
    "no PID namespaces": Broken(
        _none_left("pid"), "PID namespaces are", "sysctl user.max_pid_namespaces=", True
    ),
    "debian switch": Broken(
        _showing(unprivileged_userns_clone=0), "are disabled", "unprivileged_userns_clone=1", True
    ),
    "apparmor": Broken(
        _showing(apparmor_restrict_unprivileged_userns=1), "AppArmor", "{ userns, }", True
    ),
    "container": Broken(
        lambda sbx: refusing(sbx, mount=errno.EPERM), "seccomp filter", "--seccomp-profile", True
    ),
    "inside pysbx": Broken(_inside_pysbx, "inside a pysbx sandbox", "from outside", True),
    "no proc": Broken(
        lambda sbx: simulated.under_bwrap(sbx, "--tmpfs", "/proc"),
        "/proc is not mounted",
        "mount proc",
        True,
    ),
    "no bwrap": Broken(
        lambda sbx: with_package_file(sbx, "bwrap"), "no bundled bwrap", "install bubblewrap", True
    ),
    "wsl1": Broken(_wsl1, "WSL 1", "wsl --set-version", False),
    "old kernel": Broken(_old_kernel, "Linux 5.8.0-63-generic is too old", "5.9", False),
    "old container": Broken(
        lambda sbx: refusing(sbx, openat2=errno.EPERM), "system call openat2", "runtime", False
    ),
    "noexec": Broken(
        lambda sbx: with_package_file(sbx, "stage-two", b"", 0o644), "be executed", "noexec", False
    ),
    "no seccomp": Broken(
        lambda sbx: refusing(sbx, seccomp=errno.ENOSYS), "refuses a step", "allow the step", False
    ),
}
