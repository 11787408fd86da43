"""`pysbx run`."""

import errno
import os
from typing import TYPE_CHECKING

from pysbx._errors import SHORTAGES, SandboxError, shortage
from pysbx._startup import ban_imports
from pysbx.cli.output import NotExecutableError, NotFoundError, mount_timeout, say
from pysbx.cli.parser import Arguments
from pysbx.cli.session_choice import gives_a_policy, policy_key, session_name
from pysbx.plan.backends import LANDLOCK
from pysbx.policy.model import Profile
from pysbx.relay.foreground import Foreground
from pysbx.report.advice import about_limits
from pysbx.report.cautions import cautions
from pysbx.report.complaints import plain_text
from pysbx.report.hints import ENDED_PROCESSES, about_presets, hints_for

if TYPE_CHECKING:
    from pysbx.cli.report import Report

# These print their errors on stdout, which pysbx otherwise leaves alone.
_COMPLAIN_ON_STDOUT = {"mvn", "mvnw", "pnpm", "pre-commit", "pytest", "tox"}
# Long enough for a helper such as multiprocessing's tracker to notice that its parent has gone.
_LINGER_MS = 100


def run(profile: Profile, arguments: Arguments) -> int:
    """Run a command, and return the status to exit with."""
    session, report = session_name(arguments, os.environb), None
    if arguments.report is not None:
        from pysbx.cli.report import Report

        report = Report(arguments.report, profile)
        if session is None:
            profile = profile._replace(control_files=(*profile.control_files, report.path))
    try:
        with mount_timeout(arguments.timeout):
            foreground = _foreground(profile, session, arguments)
        ban_imports()
        return follow(foreground, arguments, report)
    except SandboxError as error:
        if report and not report.is_written:
            report.write_failure(error)
        raise


def follow(foreground: Foreground, arguments: Arguments, report: "Report | None" = None) -> int:
    """Run the command in a sandbox that is ready, say what was blocked, and return the status."""
    command, timeout, when = arguments.command, arguments.timeout, arguments.hints or "failure"
    spec, stderr = foreground.instance.spec, foreground.stderr
    with foreground:
        if spec.plan.profile.backend == "auto" and spec.plan.backend is LANDLOCK:
            say("bwrap cannot start here, so Landlock enforces the policy", stderr=stderr)
        say(*cautions(spec, with_lacks=when != "never"), stderr=stderr)
        foreground.taps_stdout |= when == "always" or _complains_on_stdout(command)
        foreground.linger_ms = _LINGER_MS * (when != "never" or report is not None)
        run_command(foreground, command, None, timeout)

    status, execution = foreground.exit_status, foreground.execution
    spec, output = foreground.instance.spec, foreground.error_output
    wants_causes = bool(status) or when == "always"
    if wants_causes:
        output = b"\n".join([foreground.other_output, output])
    text = plain_text(output) if wants_causes else ""
    denials = execution.denials(output) if wants_causes or report else []
    limits = about_limits(spec, execution.limit, text)
    hints = about_presets(spec, command, bool(status))
    if wants_causes:
        # Another --profile would drop the rules of a profile file.
        is_built_in = len({*spec.plan.profile.control_files} - {report and report.path}) == 1
        hints += hints_for(spec, denials, status, text, is_built_in)
    if execution.job.ended_leftovers:
        hints.append(ENDED_PROCESSES)
    if report:
        report.write(foreground, denials, [*limits, *hints])
    lines = [f"timed out after {timeout:g} s"] if execution.job.timed_out else []
    lines += [hint.message for hint in (limits if when == "never" else [*limits, *hints])]
    lines += foreground.unsaid_alerts()
    if (checkpoint := foreground.instance.checkpoint) and checkpoint.summary and when != "never":
        lines.append(f"the run has changed {checkpoint.summary}. `pysbx undo` takes that back.")
    if lines:
        is_mid_line = bool(plain_text(foreground.last_error_line))
        say(*lines, deadline=foreground.output_deadline, on_a_new_line=is_mid_line, stderr=stderr)
    return status


def _complains_on_stdout(command: list[str]) -> bool:
    words = " ".join(command).split()  # a shell's script too
    return any(os.path.basename(word) in _COMPLAIN_ON_STDOUT for word in words)


def _foreground(profile: Profile, session: str | None, arguments: Arguments) -> Foreground:
    if session is None:
        return Foreground(profile, tap=True)
    from pysbx.server.foreground import SessionForeground

    key = policy_key(arguments, _current_folder(), os.environb)
    return SessionForeground(session, profile, key, gives_a_policy(arguments, os.environb))


def _current_folder() -> str:
    try:
        return os.getcwd()
    except FileNotFoundError:  # it has been removed, and -C names the workspace
        return ""


def run_command(
    foreground: Foreground, command: list[str], directory: str | None, timeout: float | None
) -> None:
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
