"""Run the host's git, on a repository whose settings are the user's own, or on none."""

import os
import subprocess
from collections.abc import Mapping, Sequence
from typing import IO

from pysbx._errors import SandboxError
from pysbx._text import printable
from pysbx.git.finding import gits_on_path
from pysbx.paths.resolve import is_within

# Nothing that we ask of git needs a hook, a monitor or a fetch, and each would run a program.
_QUIET = (
    *("-c", "core.hooksPath=/dev/null", "-c", "core.fsmonitor=false"),
    *("-c", "protocol.allow=never", "-c", "gc.auto=0", "-c", "core.filesRefLockTimeout=2000"),
)
_DRIVERS = r"^(filter|hook)\..*\."
_TURNED_OFF = {
    "filter": ("clean=", "smudge=", "process=", "required=false"),
    "hook": ("enabled=false",),
}
# A hook that calls pysbx has these set, for a repository that need not be the workspace's.
_OF_ANOTHER_REPOSITORY = (
    *("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_OBJECT_DIRECTORY"),
    *("GIT_NAMESPACE", "GIT_PREFIX", "GIT_LITERAL_PATHSPECS"),
)


class Git:
    """The first git on PATH that is not in the workspace, where a command could have put one."""

    def __init__(self, workspace: str) -> None:
        self.folder = workspace
        own = [e for e in gits_on_path() if workspace == "/" or not is_within(e, workspace)]
        self.program = own[0] if own else None
        self._settings = [*_QUIET]

    def turn_off_drivers(self) -> None:
        """Keep git from running the filters and hooks that its settings define.

        Even the user's own would start in the working tree, where `python -m cleaner` finds a
        command's cleaner.py first.
        """
        keys = self.run("config", "-z", "--name-only", "--get-regexp", _DRIVERS, may_fail=True)
        for driver in {key.rpartition(".")[0] for key in os.fsdecode(keys).split("\0")[:-1]}:
            if "=" in driver:  # `-c` would end the name there
                raise SandboxError(
                    f"git's {printable(driver)} cannot be turned off.", fix="rename it"
                )
            for setting in _TURNED_OFF[driver.partition(".")[0]]:
                self._settings += ["-c", f"{driver}.{setting}"]

    def start(
        self,
        words: Sequence[str],
        stdin: int | IO[bytes] = subprocess.DEVNULL,
        stdout: int | IO[bytes] = subprocess.PIPE,
        stderr: int = subprocess.PIPE,
        variables: Mapping[str, str] = {},
        pass_fds: Sequence[int] = (),
    ) -> "subprocess.Popen[bytes]":
        if not self.program:
            raise SandboxError("git is not installed.", fix="install it, and try again")
        environment = {k: v for k, v in os.environ.items() if k not in _OF_ANOTHER_REPOSITORY}
        environment |= {"GIT_OPTIONAL_LOCKS": "0", "GIT_NO_LAZY_FETCH": "1", "LC_ALL": "C"}
        return subprocess.Popen(
            [self.program, *self._settings, *words],
            cwd=self.folder,
            env={**environment, **variables},
            stdin=stdin,
            stdout=stdout,
            stderr=stderr,
            pass_fds=pass_fds,
            start_new_session=True,  # Ctrl-C is for the command
        )

    def run(
        self,
        *words: str,
        input: bytes = b"",
        may_fail: bool = False,
        variables: Mapping[str, str] = {},
    ) -> bytes:
        """Return git's output. With `may_fail`, the status 1, which means "no", is no error."""
        return finish(self.start(words, subprocess.PIPE, variables=variables), input, may_fail)


def finish(process: "subprocess.Popen[bytes]", input: bytes = b"", may_fail: bool = False) -> bytes:
    with process:
        output, complaint = process.communicate(input or None)
    if process.returncode not in (0, int(may_fail)):
        reason = os.fsdecode(complaint).strip().partition("\n")[0] or f"status {process.returncode}"
        raise SandboxError(f"git has failed: {printable(reason)}")
    return output or b""
