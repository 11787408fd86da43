"""The exceptions that pysbx raises for its own failures."""

import errno
import os
from typing import Literal, Self

ErrorKind = Literal[
    "profile",  # a profile, an option or an argument is wrong
    "backend",  # the policy needs a wall that the chosen backend lacks
    "host",  # this host cannot run the backend, whatever the policy
    "digest",  # the bundled bwrap is not the file that was built
    "resources",  # descriptors or processes have run out
    "changed",  # the host changed a path that a rule is about
    "closed",  # the sandbox has ended, or belongs to another process
    "setup",  # any other step failed
]


class SandboxError(Exception):
    """The sandbox could not start, so the command did not run.

    `cause` says what went wrong, `fix` says what to do about it (or is empty), and `kind` is a
    word for programs to test. The message has the cause on its first line and the fix on the next.
    """

    kind: ErrorKind = "setup"
    cause = fix = ""
    _details: tuple[str, ...] = ()

    def __init__(
        self,
        *args: object,
        fix: str = "",
        kind: ErrorKind | None = None,
        details: tuple[str, ...] = (),
    ) -> None:
        self.cause = str(args[0]) if args else ""
        self.fix = fix
        self.kind = kind or self.kind
        self._details = details
        super().__init__(*(["\n".join(self._lines())] if fix or details else args))

    def _lines(self) -> tuple[str, ...]:
        return tuple(filter(None, (self.cause, self.fix, *self._details)))

    def _reworded(self, cause: str | None = None, fix: str | None = None) -> Self:
        """Return an error of the same kind, with another cause or another fix."""
        return type(self)(
            cause or self.cause, fix=fix or self.fix, kind=self.kind, details=self._details
        )


class ProfileError(SandboxError):
    """A profile or an option is invalid, or cannot be enforced as written."""

    kind: ErrorKind = "profile"


class SandboxClosedError(SandboxError):
    """The sandbox has been closed or has ended, or it belongs to another process."""

    kind: ErrorKind = "closed"


class HostError(SandboxError):
    """This host cannot run the backend, whatever the policy."""

    kind: ErrorKind = "host"


class DigestError(SandboxError):
    """The bundled bwrap is not the file that was built."""

    kind: ErrorKind = "digest"


class BadValueError(ValueError):
    """A value is not valid. The caller knows where it came from, and makes a ProfileError of it."""

    def __init__(self, cause: str, fix: str = "") -> None:
        super().__init__(cause)
        self.fix = fix

    def from_origin(self, origin: str) -> ProfileError:
        return ProfileError(f"{origin}: {self}.", fix=self.fix)


SHORTAGES: dict[int | None, str] = {
    errno.EMFILE: "close some files, or raise the limit with ulimit -n",
    errno.ENFILE: "end some programs, or raise the sysctl fs.file-max",
    errno.ENOMEM: "free some memory",
    errno.EAGAIN: "end some processes, or raise their limit: ulimit -u, or the cgroup's pids.max",
}


def sandbox_ended() -> SandboxClosedError:
    return SandboxClosedError("this sandbox has ended.", fix="start a new one")


def shortage(number: int | None, action: str) -> SandboxError:
    """Return the error for an action that failed with one of the errnos in SHORTAGES."""
    reason = "too many processes" if number == errno.EAGAIN else os.strerror(number or 0)
    return SandboxError(
        f"cannot {action}: {reason}.", fix=SHORTAGES.get(number, ""), kind="resources"
    )
