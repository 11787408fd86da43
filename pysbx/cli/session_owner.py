"""The process that owns a session of the command line's."""

import fnmatch  # noqa: F401  # for the patterns of variables, as nothing is imported later
import marshal
import os
import signal
import sys
from functools import partial

from pysbx._errors import ProfileError, SandboxError
from pysbx._startup import ban_imports
from pysbx.cli.commands import PYSBX
from pysbx.cli.output import status_of_call
from pysbx.cli.parser import Arguments, Reader
from pysbx.cli.run import follow
from pysbx.cli.session_choice import gives_a_policy, policy_key, session_name
from pysbx.gitwrite.launching import open_instance
from pysbx.launch.command import limit_watch  # noqa: F401  # likewise
from pysbx.launch.command.pool import Pool
from pysbx.policy import domains  # noqa: F401  # likewise, for allow_domain
from pysbx.server import wire
from pysbx.server.calls import Call, CallerGoneError, CallForeground
from pysbx.server.owner import Server
from pysbx.server.pickling import thaw
from pysbx.server.registry import NameTakenError

IDLE_VARIABLE = "PYSBX_SESSION_IDLE_SECONDS"
_DEFAULT_IDLE_SECONDS = "3600"


def main(name: str) -> None:
    """Read a profile from stdin, write an error or None to stdout, and serve."""
    server, failure = None, None
    try:
        profile, idle_seconds = thaw(sys.stdin.buffer.read()), _idle_seconds()
        # An idle supervisor would use up a part of a limit on processes.
        keeps_idle = not profile.limits.max_processes
        server = Server(name, lambda: Pool(open_instance(profile, warm=True), keeps_idle))
        server.make_call = partial(_make_call, name, server)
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


def _make_call(name: str, server: Server, call: Call) -> int | None:
    """Run a caller's command, and return the exit status, or None if the caller must use Python."""
    if not (arguments := _read(call.words)) or not _is_for_us(name, server, arguments, call):
        return None
    if server.pool.has_ended():
        return None  # Python starts a new session

    def run() -> int:
        return follow(CallForeground(call, server.pool, server.adopt_pipe), arguments)

    try:
        call.accept()
        return status_of_call(run, call.stderr)
    except CallerGoneError:
        return None


def _read(words: list[str]) -> Arguments | None:
    reader = Reader(PYSBX)
    try:
        for word in words:
            reader.read(word)
        return None if reader.values["help"] else reader.finish()
    except (SandboxError, ImportError):  # a suggestion for a wrong word needs another module
        return None


def _is_for_us(name: str, server: Server, arguments: Arguments, call: Call) -> bool:
    if arguments.action != "run" or session_name(arguments, call.variables) != name:
        return False
    # A report's path may be one of the caller's descriptors, and a dropped profile gets a warning.
    if arguments.report is not None or len(arguments.profiles or ()) > 1:
        return False
    workspace = os.path.realpath(os.path.join(call.folder, arguments.workspace or "."))
    if arguments.workspace == "" or workspace != server.pool.instance.plan.profile.workspace:
        return False
    if not gives_a_policy(arguments, call.variables):
        return True
    return server.has_accepted(policy_key(arguments, call.folder, call.variables))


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
