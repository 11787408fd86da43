"""Resource limits, as the kernel's rlimits. pysbx.launch.setup.cgroups applies the others."""

from pysbx.plan.host import kernel_version
from pysbx.policy.model import Limits

RLIMIT_CPU, RLIMIT_FSIZE, RLIMIT_DATA, RLIMIT_NPROC = 0, 1, 2, 6

Rlimit = tuple[int, int, int]  # resource, soft, hard


def plan_limits(
    limits: Limits, real_root: bool, has_user_namespace: bool, own_tasks: int = 1
) -> tuple[Rlimit, ...]:
    """Return the rlimits. `own_tasks` is how many processes and threads stage two has."""
    planned = []
    if size := limits.max_process_memory:
        # RLIMIT_AS would also count the address space that Node and the JVM merely reserve.
        planned.append((RLIMIT_DATA, size, size))
    if seconds := limits.max_cpu_seconds:
        # SIGXCPU first, which names the cause, and SIGKILL a second later.
        planned.append((RLIMIT_CPU, seconds, seconds + 1))
    if size := limits.max_file_size:
        planned.append((RLIMIT_FSIZE, size, size))
    # Elsewhere the kernel would ignore it or count all of the user's processes, so a cgroup counts.
    count = limits.max_processes
    if count and has_user_namespace and not real_root and counts_processes_by_namespace():
        planned.append((RLIMIT_NPROC, count + own_tasks, count + own_tasks))
    return tuple(planned)


def counts_processes_by_namespace() -> bool:
    """Say whether RLIMIT_NPROC counts each user namespace by itself, as it does from Linux 5.14."""
    return kernel_version() >= (5, 14)


def java_options(limits: Limits) -> str:
    """Return the option that tells the JVM of the memory limit, if there is one.

    The JVM sizes its first heap by the host's memory, and dies if that exceeds the limit.
    """
    size = limits.max_process_memory
    return f"-XX:MaxRAM={size}" if size else ""
