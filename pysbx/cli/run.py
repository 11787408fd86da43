"""`pysbx run`."""

import errno
import os

from pysbx._errors import SHORTAGES, SandboxError, shortage
from pysbx._startup import ban_imports
from pysbx.cli.output import NotExecutableError, NotFoundError, say, watching_mounts
from pysbx.plan.backends import LANDLOCK
from pysbx.profile.model import Profile
from pysbx.relay.foreground import Foreground
from pysbx.report.advice import Hint, about_limits
from pysbx.report.cautions import cautions
from pysbx.report.complaints import plain_text
from pysbx.report.hints import ENDED_PROCESSES, hints_for

# These print their errors on stdout, which pysbx otherwise leaves alone.
_COMPLAIN_ON_STDOUT = {"mvn", "mvnw", "pnpm", "pre-commit", "pytest", "tox"}
# Long enough for a helper such as multiprocessing's tracker to notice that its parent has gone.
_LINGER_MS = 100


def run(
    profile: Profile,
    command: list[str],
    timeout: float | None,
    report_to: str | None,
    session: str | None,
    when: str = "failure",
) -> int:
    """Run a command, and return the status to exit with. `when` is the value of --hints."""
    # Another --profile would drop the rules of a profile file.
    is_built_in = len(profile.control_files) == 1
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
            say(*cautions(foreground.session.spec, with_lacks=when != "never"))
            foreground.taps_stdout |= when == "always" or _complains_on_stdout(command)
            foreground.linger_ms = _LINGER_MS * (when != "never" or report is not None)
            run_command(foreground, command, None, timeout)
    except SandboxError as error:
        if report:
            report.write_failure(error)
        raise

    status, execution = foreground.exit_status, foreground.execution
    spec, output = foreground.session.spec, foreground.error_output
    wants_causes = bool(status) or when == "always"
    if wants_causes:
        output = b"\n".join([foreground.other_output, output])
    text = plain_text(output) if wants_causes else ""
    denials = execution.denials(output) if wants_causes or report else []
    limits = about_limits(spec, execution.limit, text)
    hints: list[Hint] = []
    if wants_causes:
        hints += hints_for(spec, denials, status, text, is_built_in)
    if execution.job.ended_leftovers:
        hints.append(ENDED_PROCESSES)
    if report:
        report.write(foreground, denials, [*limits, *hints])
    lines = [f"timed out after {timeout:g} s"] if execution.job.timed_out else []
    lines += [hint.message for hint in (limits if when == "never" else [*limits, *hints])]
    if lines := lines + foreground.unsaid_alerts():
        is_mid_line = bool(plain_text(foreground.last_error_line))
        say(*lines, deadline=foreground.output_deadline, on_a_new_line=is_mid_line)
    return status


def _complains_on_stdout(command: list[str]) -> bool:
    words = " ".join(command).split()  # a shell's script too
    return any(os.path.basename(word) in _COMPLAIN_ON_STDOUT for word in words)


def _foreground(profile: Profile, session: str | None) -> Foreground:
    if session is None:
        return Foreground(profile, tap=True)
    from pysbx.sessions.foreground import SessionForeground

    return SessionForeground(session, profile)


def run_command(
    foreground: Foreground, command: list[str], directory: str | None, timeout: float | None
) -> None:
    ban_imports()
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
