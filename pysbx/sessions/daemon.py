"""The process that owns a session of the command line's."""

import _socket
import marshal
import os
import signal
import sys

from pysbx._errors import ProfileError, SandboxError
from pysbx._startup import ban_imports
from pysbx.launch.choice import open_session
from pysbx.launch.pool import Pool
from pysbx.profile import domains  # noqa: F401  # for allow_domain, as nothing is imported later
from pysbx.sessions import wire
from pysbx.sessions.frozen import thaw
from pysbx.sessions.registry import NameTakenError
from pysbx.sessions.server import Server

IDLE_VARIABLE = "PYSBX_SESSION_IDLE_SECONDS"
_DEFAULT_IDLE_SECONDS = "3600"


def main(name: str, deputies: _socket.socket) -> None:
    """Read a profile from stdin, write an error or None to stdout, and serve."""
    server, failure = None, None
    try:
        profile, idle_seconds = thaw(sys.stdin.buffer.read()), _idle_seconds()
        server = Server(name, lambda: Pool(open_session(profile, warm=True), keeps_idle=False))
        deputies.setblocking(False)
        server.deputies = deputies
    except NameTakenError:
        pass  # another call was first, and ours will join its session
    except SandboxError as error:
        failure = wire.pack_error(error)
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, _leave)
    ban_imports()
    os.chdir("/")
    os.write(1, marshal.dumps(failure))
    for fd in (1, 0):
        os.dup2(2, fd)
    try:
        if server:
            server.serve(idle_seconds)
    finally:
        os._exit(0)


def _idle_seconds() -> float:
    text = os.environ.get(IDLE_VARIABLE) or _DEFAULT_IDLE_SECONDS
    try:
        if (seconds := float(text)) > 0:
            return seconds
    except ValueError:
        pass
    raise ProfileError(f"{IDLE_VARIABLE}: {text!r} is not a number of seconds above 0.")


def _leave(number: int, _: object) -> None:
    signal.signal(number, signal.SIG_IGN)
    raise SystemExit
