"""Word what went wrong in a run for a person, with the likeliest cause first."""

import os
import re

from pysbx._records import Denial, Remedy
from pysbx.paths.resolve import is_within
from pysbx.plan.spec import LaunchSpec
from pysbx.policy.files import is_preset
from pysbx.policy.home import home_folder
from pysbx.report.advice import Hint, advice_after_failure
from pysbx.report.complaints import READ_ONLY
from pysbx.report.file_remedies import home_remedy
from pysbx.report.remedies import remedy

_MAX_DENIALS = 5
_OFFERS = {
    "overlays": "keep such writes private with",
    "tmpfs": "give the command an empty folder of its own with",
}
_NETWORK_TROUBLE = r"(?i)not permitted|EPERM|resol[uv]|network|connect|socket|EAI_|\bdns\b"
# These name no path: git's words when it cannot store an object, and Chromium's for its profile.
_NO_GIT_OBJECT = "error: unable to create temporary file: Read-only file system"
_NO_HOME = rf"(?i){READ_ONLY}|failed to create headless user data directory"

ENDED_PROCESSES = Hint(
    "processes that the command left running were ended with it; "
    "to keep them for later runs, give each run --session dev",
    Remedy("--session dev", {}),
)


def hints_for(
    spec: LaunchSpec, denials: list[Denial], status: int, text: str, is_built_in: bool
) -> list[Hint]:
    """Return the hints for a run. `text` is the end of what the command printed.

    Files come before calls. Many runtimes try a socket as they start and carry on without it, and a
    tool that cannot write its cache fails before it needs the network.
    """
    of_files = [denial for denial in denials if denial.operation in ("read", "write")]
    pathless = _about_git_objects(spec, of_files, text) or _about_the_home(spec, of_files, text)
    has_another_cause = bool(of_files or pathless)
    others = [
        denial
        for denial in denials
        if denial not in of_files and not _is_routine(denial, text, has_another_cause)
    ]
    if any(denial.operation == "resolve" for denial in others):  # a loopback would not be enough
        others = [denial for denial in others if not denial.target.startswith("AF_INET")]
    advice = advice_after_failure(spec, status, text)
    offered = [denial.hint for denial in denials]
    hints = [
        *pathless,
        *_about_denials([*of_files, *others]),
        *(hint for hint in advice if not (hint.remedy and hint.remedy.hint in offered)),
    ]
    files = spec.plan.files
    # The agent profile reads everywhere and writes the workspace, which must give nothing new away.
    is_no_wider = files.access("/") == "read" and files.access(files.workspace) == "write"
    return [*map(_with_agent, hints)] if is_built_in and is_no_wider else hints


def about_presets(spec: LaunchSpec, command: list[str], has_failed: bool) -> list[Hint]:
    """Name the preset of an agent that ran without it. It may exit 0 with no login."""
    profile = spec.plan.profile
    words = [os.path.basename(word) for word in " ".join(command).split()[:64]]
    is_wrapped = has_failed and words[:1] in (["sh"], ["bash"], ["env"], ["npx"], ["timeout"])
    in_use = {os.path.basename(file).removesuffix(".toml") for file in profile.control_files}
    for name in words if is_wrapped else words[:1]:
        if not (profile.programs or name in in_use) and is_preset(name):
            message = f"{name} has its login, its settings and its vendor under -p {name}"
            return [Hint(message, Remedy(f"-p {name}", {"profile": name}))]
    return []


def _is_routine(denial: Denial, text: str, has_another_cause: bool) -> bool:
    """Say whether a call is only one that a library tries in passing."""
    if denial.operation != "socket":
        return False
    if denial.target == "AF_UNIX":  # glibc, whenever it looks up a user
        return "not permitted" not in text and "EPERM" not in text
    return has_another_cause and not re.search(_NETWORK_TROUBLE, text)


def _about_denials(denials: list[Denial]) -> list[Hint]:
    by_remedy: dict[str, Denial] = {}
    for denial in denials:
        by_remedy.setdefault(denial.hint or denial.target, denial)
    hints = [_worded(denial) for denial in list(by_remedy.values())[:_MAX_DENIALS]]
    if len(by_remedy) > _MAX_DENIALS:
        hints.append(Hint(f"and {len(by_remedy) - _MAX_DENIALS} more; --report FILE lists them"))
    return hints


def _worded(denial: Denial) -> Hint:
    verdict = "probably blocked" if denial.inferred else "blocked"
    is_explained = not denial.reason or "allow_domains" in denial.remedy
    reason = "" if is_explained else f" ({denial.reason})"
    message = f"{verdict} {denial.operation}: {denial.target}{reason}"
    return _offering(message, Remedy(denial.hint, denial.remedy) if denial.hint else None)


def _offering(cause: str, fix: Remedy | None) -> Hint:
    if fix is None:
        return Hint(cause)
    message = f"{cause}; {_OFFERS.get(next(iter(fix.keywords)), 'allow it with')} {fix.hint}"
    if fix.keywords == {"network": "loopback"}:
        message += ", or reach a host with --allow-domain"
    return Hint(message, fix)


def _about_git_objects(spec: LaunchSpec, of_files: list[Denial], text: str) -> list[Hint]:
    """Return a hint about a read-only repository, where git has not named it."""
    files = spec.plan.files
    is_unexplained = not of_files and _NO_GIT_OBJECT in text and not spec.plan.profile.git_write
    if not (is_unexplained and spec.view and files.access(files.workspace) == "write"):
        return []
    return [_offering("git could not write to its repository", remedy("git_write"))]


def _about_the_home(spec: LaunchSpec, of_files: list[Denial], text: str) -> list[Hint]:
    """Return a hint about a read-only home folder, where no denial offers a way round it."""
    home, files = home_folder(), spec.plan.files
    if files.access(home) not in ("read", "hidden"):
        return []
    if spec.view is None:
        stuck = [each for each in of_files if each.operation == "write" and not each.hint]
        if files.access("/tmp") != "write" or not any(is_within(x.target, home) for x in stuck):
            return []
        cause = "the home folder is read-only, and the Landlock backend has no private folders"
        return [Hint(f'{cause}; give the command another with --set-env HOME="$(mktemp -d)"')]
    is_unexplained = not of_files and re.search(_NO_HOME, text)
    if not (is_unexplained and files.access(files.workspace) == "write"):
        return []
    cause = "a write met a read-only folder, most likely the home folder"
    return [_offering(cause, fix)] if (fix := home_remedy(spec)) else []


def _with_agent(hint: Hint) -> Hint:
    keywords = hint.remedy.keywords if hint.remedy else {}
    is_covered = keywords in ({"overlays": [home_folder()]}, {"git_write": True})
    return hint._replace(message=f"{hint.message}, or use -p agent") if is_covered else hint
