"""The file that `--report` names."""

import json
import os
import shlex
import stat
from contextlib import suppress

from pysbx._errors import SandboxError
from pysbx._native.calls import open_exact
from pysbx._records import Denial
from pysbx.cli.output import JSON_VERSION, layers_as_json, say, status_of
from pysbx.paths.resolve import resolve
from pysbx.paths.typed import from_current_folder
from pysbx.policy.model import Profile
from pysbx.relay.foreground import Foreground
from pysbx.report.advice import Hint


class Report:
    """It is opened before the launch, since afterwards the command may have changed the path."""

    def __init__(self, named: str, profile: Profile) -> None:
        place = resolve(from_current_folder(named, "--report"))
        self.path, self.is_written = place.path, False
        refusal = f"cannot write the report to {named}"
        # An earlier command may have planted a link, to have us overwrite its target.
        for link in place.links:
            if link not in profile.trusted_links:
                raise SandboxError(f"{refusal}: {link[0]} is a symlink.", fix="name a real path")
        if self.path in map(os.path.realpath, profile.control_files):
            raise SandboxError(f"{refusal}: that is the profile.", fix="name another file")
        try:
            self._fd = open_exact(self.path, os.O_WRONLY | os.O_CREAT | os.O_NONBLOCK | os.O_NOCTTY)
        except OSError as error:
            raise SandboxError(f"{refusal}: {error.strerror}.") from None
        if not stat.S_ISREG(os.fstat(self._fd).st_mode):
            raise SandboxError(f"{refusal}: it is not a regular file.")
        os.ftruncate(self._fd, 0)

    def write(self, foreground: Foreground, denials: list[Denial], hints: list[Hint]) -> None:
        self.is_written = True
        execution, job = foreground.execution, foreground.execution.job
        self._write(
            foreground.output_deadline,
            exit_status=foreground.exit_status,
            returncode=job.returncode,
            timed_out=job.timed_out,
            error=None,
            backend=foreground.instance.plan.backend.name,
            layers=layers_as_json(foreground.execution.walls),
            denials=[denial._asdict() | {"remedy": denial.remedy} for denial in denials],
            hints=[{"message": hint.message, "options": _options_of(hint)} for hint in hints],
            alerts=[alert._asdict() for alert in foreground.execution.alerts],
            connections=execution.connections,
            limit=execution.limit,
            usage={
                "wall_seconds": execution.ended_at - execution.started_at,
                "cpu_seconds": job.cpu_seconds,
                "peak_memory": job.peak_memory,
            },
        )

    def write_failure(self, error: SandboxError) -> None:
        self._write(
            None,
            exit_status=status_of(error),
            returncode=None,
            timed_out=False,
            error=str(error),
            backend=None,
            layers={},
            denials=[],
            hints=[],
            alerts=[],
            connections={},
            limit=None,
            usage=None,
        )

    def _take_back_the_path(self) -> None:
        """Replace whatever a command has put there. A session's walls are older than the report."""
        parent, name = os.path.split(self.path)
        folder = open_exact(parent)
        try:
            with suppress(FileNotFoundError):
                if os.path.samestat(os.fstat(self._fd), os.lstat(name, dir_fd=folder)):
                    return
                os.unlink(name, dir_fd=folder)
            self._fd = os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666, dir_fd=folder)
        finally:
            os.close(folder)

    def _write(self, deadline: float | None, **fields: object) -> None:
        """Write the report. A failure is only mentioned, so that the exit status stays true."""
        content = json.dumps({"version": JSON_VERSION, **fields}, indent=2).encode() + b"\n"
        try:
            self._take_back_the_path()
            os.ftruncate(self._fd, 0)
            with open(self._fd, "wb", closefd=False) as file:
                file.write(content)
        except OSError as error:
            with suppress(OSError):
                os.ftruncate(self._fd, 0)  # half a report could pass for a whole one
            say(f"cannot write the report to {self.path}: {error.strerror}.", deadline=deadline)


def _options_of(hint: Hint) -> list[str]:
    return shlex.split(hint.remedy.hint) if hint.remedy else []
