"""Tell which limit, if any, made a command fail."""

from __future__ import annotations

import signal
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pysbx.launch.setup.instance import Instance


class LimitWatch:
    """It is made as a command starts, and asked before the sandbox is taken down."""

    def __init__(self, instance: Instance) -> None:
        self._instance = instance
        self._before = instance.cgroup.breaches() if instance.cgroup else {}

    def culprit(self, returncode: int, cpu_seconds: float) -> str | None:
        """Return the keyword of the limit."""
        if not returncode:
            return None
        limits, cgroup = self._instance.plan.profile.limits, self._instance.cgroup
        for limit, count in (cgroup.breaches() if cgroup else {}).items():
            if count > self._before.get(limit, 0):
                return limit
        number = -returncode if returncode < 0 else returncode - 128  # as a shell reports it
        seconds = limits.max_cpu_seconds or 0
        is_overdue = number == signal.SIGKILL and cpu_seconds >= seconds
        if seconds and (number == signal.SIGXCPU or is_overdue):
            return "max_cpu_seconds"
        return "max_file_size" if limits.max_file_size and number == signal.SIGXFSZ else None
