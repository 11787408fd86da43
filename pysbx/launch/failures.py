"""The ways in which setting a sandbox up can fail, told apart by how far it got."""

import errno

from pysbx._errors import HostError, SandboxError, shortage
from pysbx.launch.events import Failed


class SetupError(SandboxError):
    """The launch failed in a way that may be this host's doing, or this bwrap's."""


class NotExecutedError(SetupError):
    """The first process could not be executed."""


class StageTwoError(SetupError):
    """Stage two started, and one of its steps failed."""


class CannotStartError(SandboxError):
    """This bwrap cannot start even the simplest sandbox here."""

    def __init__(self, failure: SetupError) -> None:
        super().__init__(failure.cause)
        self.failure = failure


class NoBwrapError(HostError):
    """No bwrap starts. Finding out why takes time, which a fallback that works need not spend."""

    def __init__(self, failures: dict[str, SetupError], passed_over: list[str]) -> None:
        super().__init__("no bwrap can start a sandbox here.")
        self.failures = failures
        self.passed_over = passed_over


def stage_two_error(event: Failed) -> SandboxError:
    if event.error in (errno.EAGAIN, errno.EMFILE, errno.ENFILE):
        return shortage(event.error, event.step)
    if event.error in (errno.ESTALE, errno.ELOOP, errno.ENOENT):
        return SandboxError(event.cause, fix="it changed during set-up; try again", kind="changed")
    return StageTwoError(event.cause)
