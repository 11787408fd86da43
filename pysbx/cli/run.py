"""`pysbx run`."""

import errno
import gc
import sys

from pysbx._errors import SHORTAGES, SandboxError, shortage
from pysbx._records import Denial
from pysbx.cli.output import NotExecutableError, NotFoundError, say, watching_mounts
from pysbx.plan.backends import LANDLOCK
from pysbx.profile.model import Profile
from pysbx.relay.foreground import Foreground
from pysbx.report.advice import advice_after_failure

_MAX_HINTS = 5


def run(
    profile: Profile,
    command: list[str],
    timeout: float | None,
    report_to: str | None,
    session: str | None,
) -> int:
    report = None
    if report_to is not None:
        from pysbx.cli.report import Report

        report = Report(report_to, profile)
        if session is None:
            profile = profile._replace(control_files=(*profile.control_files, report.path))
    try:
        with watching_mounts(timeout):
            foreground = _foreground(profile, session)
        with foreground:
            if profile.backend == "auto" and foreground.session.plan.backend is LANDLOCK:
                say("bwrap cannot start here, so Landlock enforces the policy")
            run_command(foreground, command, None, timeout)
    except SandboxError as error:
        if report:
            report.write_failure(error)
        raise

    status, output = foreground.exit_status, foreground.error_output
    denials = foreground.execution.denials(output) if status or report else []
    if report:
        report.write(foreground, denials)
    lines = [f"timed out after {timeout:g} s"] if foreground.execution.job.timed_out else []
    if limit := foreground.execution.limit:
        lines.append(f"the command met the limit of --{limit.replace('_', '-')}")
    if status:
        lines += _hints([denial for denial in denials if not _is_routine(denial, output)])
        lines += advice_after_failure(foreground.session.spec, output)
    lines += foreground.unsaid_alerts()
    say(*lines, deadline=foreground.output_deadline)
    return status


def _foreground(profile: Profile, session: str | None) -> Foreground:
    if session is None:
        return Foreground(profile, tap=True)
    from pysbx.sessions.foreground import SessionForeground

    return SessionForeground(session, profile)


def run_command(
    foreground: Foreground, command: list[str], directory: str | None, timeout: float | None
) -> None:
    # From here on, a module on the path may be one that the command has written.
    sys.meta_path.clear()
    gc.freeze()
    gc.enable()
    try:
        foreground.run(command, directory, timeout)
    except OSError as error:
        if error.errno in SHORTAGES:
            raise shortage(error.errno, "start the command") from None
        if error.filename != command[0]:
            place = f"cannot start in {error.filename}" if error.filename else "cannot start"
            raise SandboxError(f"{place}: {error.strerror}") from None
        if error.errno in (errno.ENOENT, errno.ENOTDIR) or not command[0]:
            raise NotFoundError(f"{command[0]}: command not found") from None
        raise NotExecutableError(f"{command[0]}: {error.strerror}") from None


def _is_routine(denial: Denial, output: bytes) -> bool:
    """Say whether this is only glibc, which tries a Unix socket whenever it looks up a user."""
    complained = b"not permitted" in output or b"EPERM" in output
    return (denial.operation, denial.target) == ("socket", "AF_UNIX") and not complained


def _hints(denials: list[Denial]) -> list[str]:
    by_remedy: dict[str, Denial] = {}
    for denial in denials:
        by_remedy.setdefault(denial.hint or denial.target, denial)
    lines = []
    for denial in list(by_remedy.values())[:_MAX_HINTS]:
        verdict = "probably blocked" if denial.inferred else "blocked"
        remedy = f"; allow it with {denial.hint}" if denial.hint else ""
        if denial.remedy == {"network": "loopback"}:
            remedy += ", or reach a host with --allow-domain"
        is_explained = not denial.reason or "allow_domains" in denial.remedy
        reason = "" if is_explained else f" ({denial.reason})"
        lines.append(f"{verdict} {denial.operation}: {denial.target}{reason}{remedy}")
    if len(by_remedy) > _MAX_HINTS:
        lines.append(f"and {len(by_remedy) - _MAX_HINTS} more; --report FILE lists them")
    return lines
