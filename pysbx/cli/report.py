"""The file that `--report` names."""

import json
import os
import stat

from pysbx._errors import SandboxError
from pysbx._native.calls import open_exact
from pysbx._records import Denial
from pysbx.cli.output import JSON_VERSION, layers_as_json, status_of
from pysbx.launch.job import Job
from pysbx.paths.resolve import resolve
from pysbx.paths.typed import from_current_folder
from pysbx.profile.model import Profile
from pysbx.relay.foreground import exit_status


class Report:
    """It is opened before the launch, since afterwards the command may have changed the path."""

    def __init__(self, named: str, profile: Profile) -> None:
        place = resolve(from_current_folder(named, "--report"))
        self.path = place.path
        refusal = f"cannot write the report to {named}"
        # An earlier command may have planted a link, to have us overwrite its target.
        for link in place.links:
            if link not in profile.trusted_links:
                raise SandboxError(f"{refusal}: {link[0]} is a symlink.\nname a real path")
        if self.path in map(os.path.realpath, profile.control_files):
            raise SandboxError(f"{refusal}: that is the profile.\nname another file")
        try:
            self._fd = open_exact(self.path, os.O_WRONLY | os.O_CREAT | os.O_NONBLOCK | os.O_NOCTTY)
        except OSError as error:
            raise SandboxError(f"{refusal}: {error.strerror}.") from None
        if not stat.S_ISREG(os.fstat(self._fd).st_mode):
            raise SandboxError(f"{refusal}: it is not a regular file.")
        os.ftruncate(self._fd, 0)

    def write(self, job: Job, denials: list[Denial]) -> None:
        self._write(
            exit_status=exit_status(job),
            returncode=job.returncode,
            timed_out=job.timed_out,
            error=None,
            backend=job.session.plan.backend,
            layers=layers_as_json(job.layers),
            denials=[denial._asdict() for denial in denials],
        )

    def write_failure(self, error: SandboxError) -> None:
        self._write(
            exit_status=status_of(error),
            returncode=None,
            timed_out=False,
            error=str(error),
            backend=None,
            layers={},
            denials=[],
        )

    def _write(self, **fields: object) -> None:
        os.ftruncate(self._fd, 0)
        with open(self._fd, "wb") as file:
            file.write(json.dumps({"version": JSON_VERSION, **fields}, indent=2).encode() + b"\n")
