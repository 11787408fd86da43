"""`pysbx run --session`: stand in for a command of a session, which is started on first use."""

import _socket
import marshal
import os
import signal
import sys

from pysbx._errors import DigestError, ProfileError, SandboxError
from pysbx._typing import Any
from pysbx.launch.execution import Execution
from pysbx.profile.model import Profile
from pysbx.relay.foreground import Foreground
from pysbx.relay.tap import PipeTap
from pysbx.sessions import shortcut, wire
from pysbx.sessions.attached import AttachedPool, join
from pysbx.sessions.frozen import freeze

_OWNER = (
    "import sys; sys.path[:] = sys.argv[2:]; "
    "from pysbx._startup import load; load('pysbx.cli.deputy').own(sys.argv[1])"
)
# These say where a policy was read from, or what this host has made of it, and not what it is.
_CIRCUMSTANCES = {
    *("origin", "trusted_links", "control_files", "notes", "on_connect", "optional", "stacks"),
    *("home_layers", "lasting_tmp", "tmp_folder", "why_no_home_layer", "why_no_lasting_tmp"),
    "git",
}


class Caller:
    """The process that this one is a deputy of."""

    has_handed_over = False

    def __init__(self, line: _socket.socket, pool: AttachedPool) -> None:
        self._line = line
        self.pool = pool

    def take_over(self) -> None:
        """Wait until it passes its signals on. From then on it will not make the call itself."""
        self._ask(shortcut.READY, os.getpid())
        self.has_handed_over = True

    def stop(self, number: int) -> None:
        """Have it stop as if by this signal, and wait until it has been continued."""
        self._ask(shortcut.STOP, number)

    def _ask(self, word: str, number: int) -> None:
        wire.send(self._line, (word, number))
        wire.receive(self._line)


class SessionForeground(Foreground):
    """A process that the command leaves running must not keep the caller's pipes open.

    So stdout is relayed as stderr is, and afterwards the session's owner reads both to their end.
    """

    taps_stdout = True
    caller: Caller | None = None  # set in a deputy

    def __init__(self, name: str, profile: Profile) -> None:
        self._name = name
        super().__init__(profile, tap=True)

    def run(
        self, arguments: list[str], directory: str | None = None, timeout: float | None = None
    ) -> None:
        if self.caller:
            self.caller.take_over()
        super().run(arguments, directory, timeout)

    def _pass_on(self, execution: Execution, number: int) -> None:
        if self.caller and number == signal.SIGTSTP:
            execution.signal(signal.SIGSTOP, whole_group=True)
            self.caller.stop(number)
            execution.signal(signal.SIGCONT, whole_group=True)
        else:
            super()._pass_on(execution, number)

    def _new_execution(self, profile: Profile, files: list[int], pty: bool) -> Execution:
        self._pool = self.caller.pool if self.caller else _join_or_start(self._name, profile)
        if differences := _differences(self._pool.session.plan.profile, profile):
            raise ProfileError(
                f"the session {self._name} is running with another policy, which differs in "
                f"{', '.join(differences)}.",
                fix=f"repeat its options and its folder, or `pysbx session stop {self._name}`",
            )
        return self._pool.new_execution()

    def _open_taps(self) -> None:
        super()._open_taps()
        for tap in self._taps:
            if isinstance(tap, PipeTap):
                tap.on_leftover = self._pool.session.adopt_pipe


def _join_or_start(name: str, profile: Profile) -> AttachedPool:
    for _ in range(3):
        if pool := join(name):
            return pool
        _start_owner(name, profile)
    raise SandboxError(f"the session {name} ends as soon as it has started.")


def _start_owner(name: str, profile: Profile) -> None:
    import subprocess

    flags = ["-I" if sys.flags.isolated else "-P", "-X", f"utf8={sys.flags.utf8_mode}"]
    owner: Any = subprocess.Popen(
        [sys.executable, *flags, "-c", _OWNER, name, *sys.path],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    )
    with owner.stdin:
        owner.stdin.write(freeze(profile))
    with owner.stdout:
        answer = owner.stdout.read()
    owner.returncode = 0  # it is meant to outlive us
    if not answer:
        raise SandboxError(f"the process that was to own the session {name} has failed.")
    if failure := marshal.loads(answer):
        error = wire.unpack_error(failure)
        raise DigestError(error.cause, fix=error.fix) if error.kind == "digest" else error


def _differences(running: Profile, asked: Profile) -> list[str]:
    theirs, ours = running._asdict(), asked._asdict()
    names = [name for name in ours if name not in _CIRCUMSTANCES]
    return [name for name in names if _essence(theirs[name]) != _essence(ours[name])]


def _essence(value: Any) -> object:
    if hasattr(value, "_fields"):
        value = tuple(getattr(value, name) for name in value._fields if name not in _CIRCUMSTANCES)
    return list(map(_essence, value)) if isinstance(value, tuple) else value
