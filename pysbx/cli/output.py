"""pysbx's own messages, exit statuses and JSON."""

import os
import signal
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext

from pysbx._errors import DigestError, SandboxError
from pysbx._records import Layer
from pysbx._text import printable
from pysbx.relay.output import write_all

JSON_VERSION = 1
EXIT_FAILED = 125


class NotExecutableError(SandboxError):
    """The sandbox started, but the command's program could not be executed."""


class NotFoundError(SandboxError):
    """The sandbox started, but has no such program."""


def status_of(error: SandboxError) -> int:
    statuses = {DigestError: 8, NotExecutableError: 126, NotFoundError: 127}
    return statuses.get(type(error), EXIT_FAILED)


def status_of_call(call: Callable[[], int], stderr: int = 2) -> int:
    """Make a call. This is the one place where an error becomes a message and an exit status."""
    try:
        status = call()
        if sys.stdout:
            sys.stdout.flush()
    except SandboxError as error:
        say(*error._lines(), stderr=stderr)
        status = status_of(error)
    except KeyboardInterrupt:
        status = 128 + signal.SIGINT
    except BrokenPipeError:
        status = 128 + signal.SIGPIPE
    except OSError as error:
        say(f"{error.strerror}: {error.filename}" if error.filename else str(error), stderr=stderr)
        status = EXIT_FAILED
    return status


def say(
    *lines: str, deadline: float | None = None, on_a_new_line: bool = False, stderr: int = 2
) -> None:
    """Print lines on stderr, escaped, since they quote names that a command may have chosen."""
    message = "\n" * on_a_new_line + "".join(f"pysbx: {printable(line)}\n" for line in lines)
    try:
        write_all(stderr, os.fsencode(message), deadline)
    except (OSError, UnicodeError):
        pass


def mount_timeout(timeout: float | None) -> AbstractContextManager[None]:
    """Return a context in which a network mount that hangs is given up after the timeout."""
    if timeout is None:
        return nullcontext()
    from pysbx.launch.host.stalls import MountTimeout

    return MountTimeout(timeout)


def layers_as_json(layers: dict[str, Layer]) -> dict[str, object]:
    return {name: layer._asdict() for name, layer in layers.items()}
