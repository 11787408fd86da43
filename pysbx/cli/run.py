"""`pysbx run`."""

import errno
import gc
import shlex  # noqa: F401  # for the hints, which come after imports have been shut off
import sys

from pysbx._errors import SandboxError
from pysbx._records import Denial
from pysbx.cli.output import NotExecutableError, NotFoundError, say
from pysbx.launch.job import MAX_DENIALS, Job
from pysbx.profile.model import Profile
from pysbx.relay.foreground import Foreground, exit_status
from pysbx.relay.tap import KEPT_BYTES
from pysbx.report.file_denials import infer_denials

_MAX_HINTS = 5


def run(profile: Profile, command: list[str], timeout: float | None, report_to: str | None) -> int:
    report = None
    if report_to is not None:
        from pysbx.cli.report import Report

        report = Report(report_to, profile)
        profile = profile._replace(control_files=(*profile.control_files, report.path))
    try:
        with Foreground(profile, tap=True) as foreground:
            if profile.backend == "auto" and foreground.session.plan.backend == "landlock":
                say("bwrap cannot start here, so Landlock enforces the policy")
            job = run_command(foreground, command, None, timeout)
    except SandboxError as error:
        if report:
            report.write_failure(error)
        raise

    denials = list(job.denials)
    output = foreground.error_output
    if len(output) >= KEPT_BYTES:
        output = output.partition(b"\n")[2]  # half a line would hold half a path
    if output and (exit_status(job) or report):
        denials += infer_denials(job.session.plan, output, job.directory)
    if report:
        report.write(job, denials[:MAX_DENIALS])
    if job.timed_out:
        say(f"timed out after {timeout:g} s")
    if exit_status(job):
        _hint([denial for denial in denials if not _is_routine(denial, output)])
    return exit_status(job)


def run_command(
    foreground: Foreground, command: list[str], directory: str | None, timeout: float | None
) -> Job:
    # From here on, a module on the path may be one that the command has written.
    sys.meta_path.clear()
    gc.freeze()
    gc.enable()
    try:
        return foreground.run(command, directory, timeout)
    except OSError as error:
        if error.filename != command[0]:
            place = f"cannot start in {error.filename}" if error.filename else "cannot start"
            raise SandboxError(f"{place}: {error.strerror}") from None
        if error.errno in (errno.ENOENT, errno.ENOTDIR) or not command[0]:
            raise NotFoundError(f"{command[0]}: command not found") from None
        raise NotExecutableError(f"{command[0]}: {error.strerror}") from None


def _is_routine(denial: Denial, output: bytes) -> bool:
    """glibc tries a Unix socket whenever it looks up a user, and goes on quietly without one."""
    complained = b"not permitted" in output or b"EPERM" in output
    return (denial.operation, denial.target) == ("socket", "AF_UNIX") and not complained


def _hint(denials: list[Denial]) -> None:
    by_remedy: dict[str, Denial] = {}
    for denial in denials:
        by_remedy.setdefault(denial.hint or denial.target, denial)
    for denial in list(by_remedy.values())[:_MAX_HINTS]:
        verdict = "probably blocked" if denial.inferred else "blocked"
        remedy = f"; allow it with {denial.hint}" if denial.hint else ""
        if denial.hint == "--network loopback":
            remedy += ", or reach a host with --allow-domain"
        say(f"{verdict} {denial.operation}: {denial.target}{remedy}".replace("\n", "\\n"))
    if len(by_remedy) > _MAX_HINTS:
        say(f"and {len(by_remedy) - _MAX_HINTS} more; --report FILE lists them")
