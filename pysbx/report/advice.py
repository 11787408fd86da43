"""Explain failures for which no wall names a path or a call."""

import os
import re
import signal
from typing import NamedTuple

from pysbx._records import Remedy
from pysbx.paths.resolve import parent_of
from pysbx.plan.spec import LaunchSpec
from pysbx.policy.options import BY_KEY
from pysbx.report.container import empty_proc_advice
from pysbx.report.everyday_advice import everyday_advice
from pysbx.report.remedies import remedy

_WANTS_AN_EMPTY_FOLDER = r"(?i)not (an )?empty|non-?empty|contains files"
_WANTS_A_REPOSITORY = r"(?i)\.git\b.{0,100}(exists|directory)|pysbx-placeholder|invalid gitfile"
_OF_LAYERS = (
    (
        r"(?i)value too large for (defined )?data type|EOVERFLOW",
        (
            "a private layer cannot take over a file or folder whose owner or group is not yours; "
            "chown or chgrp it, or unpack the image as yourself"
        ),
    ),
    (
        r"(?i)cross-device link|EXDEV",
        (
            "under a private layer, a folder from the host cannot be renamed in one step; "
            "`mv` copies it instead"
        ),
    ),
)
# These limits only make a call fail, so the command's words are all that tells of them.
_OF_LIMITS = {
    "max_process_memory": (
        r"(?i)MemoryError|(out of|cannot allocate|insufficient) memory|memory exhausted|ENOMEM"
        r"|allocation (of \d+ bytes )?failed|bad_alloc"
    ),
    "max_processes": r"(?i)temporarily unavailable|\bEAGAIN\b|cannot fork|new (native )?thread",
    "max_file_size": r"(?i)file too large|\bEFBIG\b|file size limit exceeded",
    "tmp_size": r"(?i)no space left on device|\bENOSPC\b",
}
_CHANGING_AN_OWNER = (
    r"(?is)(chown|ownership|changing group|set(re|res|e)?[ug]id).{0,300}invalid argument"
    r"|EINVAL.{0,30}chown"
)


class Hint(NamedTuple):
    """One line for the user, with the option that it offers."""

    message: str
    remedy: Remedy | None = None


def advice_after_failure(spec: LaunchSpec, status: int, text: str) -> list[Hint]:
    """Return hints from what the launch did, how the command ended and what it complained of."""
    return [
        *_about_foreign_programs(spec, status, text),
        *_about_chromium(spec, text),
        *_about_owners(spec, text),
        *_about_shared_memory(spec, text),
        *_about_placeholders(spec, text),
        *_about_layers(spec, text),
        *[Hint(*advice) for advice in everyday_advice(spec.plan, text)],
        *map(Hint, empty_proc_advice(spec)),
    ]


def about_limits(spec: LaunchSpec, known: str | None, text: str) -> list[Hint]:
    """Name the limit that is known to have fired, or else those that `text` points to."""
    if known:
        return [Hint(f"the command met the limit of {BY_KEY[known].long_flag}")]
    return [
        Hint(f"the command probably met the limit of {BY_KEY[key].long_flag}")
        for key, symptom in _OF_LIMITS.items()
        if getattr(spec.plan.profile.limits, key) and re.search(symptom, text)
    ]


def _about_foreign_programs(spec: LaunchSpec, status: int, text: str) -> list[Hint]:
    was_killed = status == 128 + signal.SIGSYS or re.search(r"Bad system call|\bSIGSYS\b", text)
    if not (was_killed and spec.filter):
        return []
    cause = "a process was killed by SIGSYS, which is how the sandbox ends a 32-bit program"
    return [Hint(f"{cause}; no option allows one, so use a 64-bit build")]


def _about_chromium(spec: LaunchSpec, text: str) -> list[Hint]:
    if not (spec.filter and "No usable sandbox!" in text):
        return []
    return [Hint("Chromium's own sandbox cannot start inside this one; give Chromium --no-sandbox")]


def _about_owners(spec: LaunchSpec, text: str) -> list[Hint]:
    if spec.view is None or spec.plan.profile.fake_root or not re.search(_CHANGING_AN_OWNER, text):
        return []
    fix = remedy("fake_root")
    cause = "a change of owner or user was refused, since no other user exists in the sandbox"
    return [Hint(f"{cause}; with {fix.hint} it succeeds and does nothing", fix)]


def _about_shared_memory(spec: LaunchSpec, text: str) -> list[Hint]:
    is_closed = spec.plan.profile.is_container and spec.plan.files.access("/dev/shm") != "write"
    if not (is_closed and re.search(r"SemLock|shm_open|sem_open|shared memory segment", text)):
        return []
    fix = remedy("write", "/dev/shm")
    cause = "/dev/shm is closed, since the container's other processes keep memory there"
    return [Hint(f"{cause}; allow it with {fix.hint}", fix)]


def _about_placeholders(spec: LaunchSpec, text: str) -> list[Hint]:
    profile = spec.plan.profile
    held = [each.path for each in spec.reservations.placeholders]
    names = [os.path.basename(path) for path in held if parent_of(path) == profile.workspace]
    if ".git" not in names:
        return []
    if re.search(_WANTS_AN_EMPTY_FOLDER, text):
        cause = f"placeholders keep {', '.join(names)} from being created"
        return [Hint(f"{cause}, so the workspace does not look empty; use a new folder inside it")]
    if re.search(_WANTS_A_REPOSITORY, text) and not profile.git_write:
        fix = remedy("git_write")
        return [Hint(f"a placeholder keeps .git from being created; allow it with {fix.hint}", fix)]
    return []


def _about_layers(spec: LaunchSpec, text: str) -> list[Hint]:
    if not spec.plan.profile.view.has_layers:
        return []
    return [Hint(advice) for symptom, advice in _OF_LAYERS if re.search(symptom, text)]
