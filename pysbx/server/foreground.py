"""`pysbx run --session`: stand in for a command of a session, which is started on first use."""

import marshal
import os
import sys
from typing import Any

from pysbx._errors import DigestError, ProfileError, SandboxError
from pysbx.launch.command.execution import Execution
from pysbx.launch.command.instructions import Command
from pysbx.policy.model import Profile
from pysbx.relay.foreground import Foreground
from pysbx.server import wire
from pysbx.server.attached import AttachedPool, join
from pysbx.server.pickling import freeze

_OWNER = (
    "import sys; sys.prefix, *sys.path[:] = sys.argv[2:]; "
    "from pysbx._startup import load; load('pysbx.cli.session_owner').main(sys.argv[1])"
)
# These say where a policy was read from, or what this host has made of it, and not what it is.
_CIRCUMSTANCES = {
    *("origin", "trusted_links", "control_files", "notes", "on_connect", "optional", "stacks"),
    *("home", "layered_caches", "kept_folders", "lasting_home", "lasting_tmp"),
    *("why_no_home_layer", "why_no_lasting_home", "why_no_lasting_tmp"),
    "git",
}


class SessionForeground(Foreground):
    """A process that the command leaves running must not keep the caller's pipes open.

    So stdout is relayed as stderr is, and afterwards the session's owner reads both to their end.
    """

    taps_stdout = True

    def __init__(self, name: str, profile: Profile, key: str, gives_a_policy: bool) -> None:
        """`key` stands for the policy options. The owner makes the next such call itself."""
        self._name, self._key, self._gives_a_policy = name, key, gives_a_policy
        super().__init__(profile, tap=True)

    def _new_execution(self, profile: Profile, files: list[int], pty: bool) -> Execution:
        pool = _join_or_start(self._name, profile)
        running = pool.instance.plan.profile
        if self._gives_a_policy or running.workspace != profile.workspace:
            _require_the_same(self._name, running, profile)
        pool.instance.client.ask("accept", self._key, profile.control_files)
        self._on_leftover = pool.instance.adopt_pipe
        return pool.new_execution()

    def _for_the_caller(self, command: Command) -> Command:
        os.umask(umask := os.umask(0o077))
        return command._replace(umask=umask)


def _require_the_same(name: str, running: Profile, asked: Profile) -> None:
    if differences := _differences(running, asked):
        raise ProfileError(
            f"the session {name} is running with another policy, which differs in "
            f"{', '.join(differences)}.",
            fix=f"repeat its options and its folder, or `pysbx session stop {name}`",
        )


def _join_or_start(name: str, profile: Profile) -> AttachedPool:
    for _ in range(3):
        if pool := join(name):
            return pool
        _start_owner(name, profile)
    raise SandboxError(f"the session {name} ends as soon as it has started.")


def _start_owner(name: str, profile: Profile) -> None:
    import subprocess

    flags = ["-IS" if sys.flags.isolated else "-PS", "-X", f"utf8={sys.flags.utf8_mode}"]
    owner: Any = subprocess.Popen(
        [sys.executable, *flags, "-c", _OWNER, name, sys.prefix, *sys.path],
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
