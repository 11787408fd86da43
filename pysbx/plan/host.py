"""The facts about this kernel and user that a plan depends on."""

import os
from functools import cache
from typing import NamedTuple

from pysbx._native._core import lib

# Lets tests stand in for an older kernel. It can only lower the ABI, and results say what is lost.
ABI_VARIABLE = "PYSBX_TEST_LANDLOCK_ABI"


class Host(NamedTuple):
    machine: str
    landlock_abi: int  # 0 without Landlock
    real_root: bool  # the kernel's own root, whatever a user namespace calls it


def current_host() -> Host:
    machine, abi = _kernel()
    ceiling = os.environ.get(ABI_VARIABLE, "")
    return Host(machine, min(abi, int(ceiling)) if ceiling.isdecimal() else abi, _is_real_root())


def kernel_version() -> tuple[int, ...]:
    numbers = os.uname().release.replace("-", ".").replace("+", ".").split(".")[:2]
    return tuple(int(number) for number in numbers if number.isdecimal())


def users_can_mount_overlays() -> bool:
    return kernel_version() >= (5, 11)


@cache
def _kernel() -> tuple[str, int]:
    return os.uname().machine, max(lib.sbx_landlock_abi(), 0)


def _is_real_root() -> bool:
    try:
        return os.stat("/proc/sys").st_uid == os.getuid()
    except OSError:
        return os.getuid() == 0


class Traits(NamedTuple):
    """What a launch can do on this host with one bwrap. Only starting one can show these."""

    fresh_proc: bool = True  # a new /proc can be mounted
    capabilities: bool = True  # stage two may keep some for a moment, to mount
    listener: bool = True  # a seccomp listener can be had; a container may have taken the only one


class Bwrap(NamedTuple):
    path: str
    bundled: bool
    version: str = ""
    binds_descriptors: bool = True

    @property
    def is_old(self) -> bool:
        """Say whether it is a release that can follow a symlink while it sets a sandbox up."""
        numbers = tuple(int(part) for part in self.version.split(".")[:2] if part.isdecimal())
        return not self.bundled and numbers < (0, 12)
