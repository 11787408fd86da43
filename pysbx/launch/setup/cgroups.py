"""Limits on a whole sandbox: a cgroup v2 around stage two and all that it starts."""

import errno
import os
import re
import time
from contextlib import ExitStack, suppress

from pysbx._errors import HostError, ProfileError
from pysbx.launch.setup.cgroup_homes import hand_down, homes, locked, mounts, put_back, read, write
from pysbx.launch.setup.processes import ProcessTable
from pysbx.paths.resolve import is_within
from pysbx.plan.build import Plan
from pysbx.plan.limits import RLIMIT_NPROC

_FLAGS = {"memory": "--max-memory", "cpu": "--max-cpus", "pids": "--max-processes"}
_PERIOD_MICROSECONDS = 100_000
_LEAST_QUOTA_MICROSECONDS = 1000
_MOST_PIDS = 2**22
_DYING_SECONDS = 3


class Cgroup:
    def __init__(self, plan: Plan) -> None:
        limits = self._limits = plan.profile.limits
        has_rlimit = any(resource == RLIMIT_NPROC for resource, _, _ in plan.limits)
        wanted = {
            "memory": limits.max_memory,
            "cpu": limits.max_cpus,
            "pids": limits.max_processes and not has_rlimit,
        }
        self._controllers = {name for name in wanted if wanted[name]}
        self._flags = " and ".join(_FLAGS[name] for name in wanted if wanted[name])
        self._folder: str | None = None
        self._owned = ExitStack()
        if self._controllers and (path := _writable_cgroup(plan)):
            raise ProfileError(
                f"the command could leave the cgroup of {self._flags}, since it may write {path}.",
                fix=f"drop that grant, or add --read {path}",
            )

    def adopt(self, pid: int) -> None:
        """Take in the first process and its descendants. No command has started yet."""
        if not self._controllers:
            return
        table = ProcessTable()
        pids = [pid, *(entry.pid for entry in table.with_descendants(table.children(pid)))]
        obstacle = "this user has no cgroup v2 to manage"
        for home, may_move in homes(pids, self._owned):
            try:
                if missing := self._controllers - set(read(home, "cgroup.controllers").split()):
                    raise OSError(f"it lacks the {' and '.join(sorted(missing))} controller")
                self._make(home, may_move, pids)
                return
            except OSError as error:
                obstacle = f"{home} cannot be used: {error.strerror or error}"
                if self._folder:  # some of the processes may be in it by now
                    break
        raise HostError(
            f"{self._flags} can only be enforced by a cgroup here, and {obstacle}.",
            fix="run pysbx in a delegated cgroup v2, as with `systemd-run --user --scope "
            "-p Delegate=yes pysbx ...`, or drop the limit",
        )

    def end_together(self) -> None:
        """Have the kernel end every process at the memory limit, and not only the largest."""
        if self._folder and "memory" in self._controllers:
            write(self._folder, "memory.oom.group", 1)

    def breaches(self) -> dict[str, int]:
        """Return how often each limit has ended or refused a process."""
        counters = {"memory": ("max_memory", "oom_kill"), "pids": ("max_processes", "max")}
        found = {}
        for controller in filter(self._controllers.__contains__, counters):
            limit, counter = counters[controller]
            with suppress(OSError):  # the sandbox has been closed
                words = read(self._folder or "", f"{controller}.events").split()
                found[limit] = int(words[words.index(counter) + 1])
        return found

    def close(self) -> None:
        """Remove the cgroup, once everything in it has ended."""
        self._owned.close()

    def _make(self, home: str, may_move: bool, pids: list[int]) -> None:
        folder = f"{home}/pysbx-{os.getpid()}-{os.urandom(4).hex()}"
        with locked(home):
            self._owned.callback(_tidy, home)
            _remove_abandoned(home)
            hand_down(home, self._controllers, may_move)
            os.mkdir(folder, 0o755)
            self._folder = folder
            self._owned.callback(_remove, folder)
            for pid in pids:
                write(folder, "cgroup.procs", pid)
        self._set_limits(folder)

    def _set_limits(self, folder: str) -> None:
        limits = self._limits
        if limits.max_memory:
            write(folder, "memory.max", limits.max_memory)
            if os.path.exists(f"{folder}/memory.swap.max"):
                write(folder, "memory.swap.max", 0)
        if limits.max_cpus:
            quota = max(round(limits.max_cpus * _PERIOD_MICROSECONDS), _LEAST_QUOTA_MICROSECONDS)
            write(folder, "cpu.max", f"{quota} {_PERIOD_MICROSECONDS}")
        if limits.max_processes and "pids" in self._controllers:
            our_own = int(read(folder, "pids.current"))
            write(folder, "pids.max", min(limits.max_processes + our_own, _MOST_PIDS))


def _writable_cgroup(plan: Plan) -> str | None:
    """Return a cgroup that the command may write. Any will do for it to move there."""
    policy = plan.files.host
    for _, point in mounts():
        for path in (point, *(each for each in policy.entries if is_within(each, point))):
            if policy.access(path) == "write":
                return path
    return None


def _remove(folder: str) -> None:
    with suppress(OSError):  # Linux 5.14 has it. Only a backend with no PID namespace needs it.
        write(folder, "cgroup.kill", 1)
    deadline = time.monotonic() + _DYING_SECONDS
    while time.monotonic() < deadline:
        try:
            os.rmdir(folder)
            break
        except OSError as error:
            if error.errno != errno.EBUSY:
                break
            time.sleep(0.002)


def _remove_abandoned(home: str) -> None:
    """Remove the empty cgroups of launchers that were killed."""
    for name in os.listdir(home):
        owner = re.fullmatch(r"pysbx-(\d+)-[0-9a-f]{8}", name)
        if owner and not os.path.exists(f"/proc/{owner[1]}"):
            with suppress(OSError):
                os.rmdir(f"{home}/{name}")


def _tidy(home: str) -> None:
    with suppress(OSError), locked(home):
        put_back(home)
