"""Limits on a whole sandbox."""

from pysbx._errors import HostError
from pysbx.plan.build import Plan


class Cgroup:
    def __init__(self, plan: Plan) -> None:
        if plan.profile.limits.max_memory or plan.profile.limits.max_cpus:
            raise HostError("limits on the whole sandbox need a cgroup.")

    def adopt(self, pid: int) -> None:
        """Take in the first process and its descendants. No command has started yet."""

    def close(self) -> None:
        """Remove the cgroup, once everything in it has ended."""
