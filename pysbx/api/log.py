"""What the `pysbx` logger is told. Arguments are left out, since they can hold a secret."""

import os
import re
import sys
from typing import TYPE_CHECKING

from pysbx._text import printable
from pysbx.launch.setup.instance import Instance

if TYPE_CHECKING:
    from logging import Logger

    from pysbx._records import Alert, Denial


def listening_logger() -> "Logger | None":
    """Return the logger if it has a handler, which it cannot if nobody has imported `logging`."""
    if "logging" not in sys.modules:
        return None
    import logging

    logger = logging.getLogger("pysbx")
    return logger if logger.isEnabledFor(logging.WARNING) and logger.hasHandlers() else None


def log_launch(instance: Instance) -> None:
    if logger := listening_logger():
        plan, kind = instance.plan, "warm" if instance.spec.needs.warm else "cold"
        workspace, walls = printable(plan.profile.workspace), ", ".join(instance.walls) or "none"
        logger.info("launched a %s sandbox for %s, with the walls: %s", kind, workspace, walls)


class CommandLog:
    """Logs a command's start when it is made."""

    def __init__(self, logger: "Logger", program: str, is_script: bool) -> None:
        if is_script:
            first_word = re.match(r"\s*([\w./+-]+)(?![^\s;&|])", program)
            program = first_word[1] if first_word else "a script"
        self._logger = logger
        self._name = printable(os.path.basename(program))
        logger.info("started %s", self._name)

    def end(self, returncode: int | None, denials: "list[Denial]", alerts: "list[Alert]") -> None:
        for denial in denials:
            target = printable(denial.target)
            self._logger.info("%s was denied %s: %s", self._name, denial.operation, target)
        for alert in alerts:
            self._logger.warning("alert: %s", printable(alert.message))
        self._logger.info("%s ended with the return code %s", self._name, returncode)
