"""Infer file denials from what a command printed.

The command chooses that text, so a path counts only if the policy really forbids it, and the
result is marked as inferred.
"""

import os
import re
import stat

from pysbx._errors import ProfileError
from pysbx._records import Denial, Remedy
from pysbx._typing import NamedTuple
from pysbx.paths.resolve import Resolved, is_within, parent_of, resolve
from pysbx.plan.build import Plan
from pysbx.plan.files.policy import may_change
from pysbx.profile.model import ALL_SOCKETS
from pysbx.report.remedies import remedy

_MAX_LINES = 200
_MAX_LINE_LENGTH = 1000
_MAX_FOUND = 16

# Left uncompiled, since the command line imports this module before it knows of any failure.
_SYMPTOM = (
    r"(?i)(?P<read_only>read-only file system|\bEROFS\b)"
    r"|(?P<forbidden>permission denied|\bEACCES\b)"
    r"|(?P<absent>no such file|directory nonexistent|\bENOENT\b)"
    r"|(?P<in_the_way>not a directory|\bENOTDIR\b)|(?P<taken>file exists|\bEEXIST\b)"
)
_COLOUR = r"\x1b\[[0-9;?]*[A-Za-z]"
_QUOTED = r"""(?:(?<!\w)|(?<=\bb))('[^']+'|"[^"]+"|\u2018[^\u2019]+\u2019|`[^']+')"""
# What stands before an unquoted name: "cannot open output file", or Go's bare "open".
_LEAD = (
    r"(?i)(?:(?:cannot|can't|could not|couldn't|failed to|unable to) \w+|open|mkdir|remove)"
    r"(?: (?:config|directory|file|in|output|temporary))* "
)
_WRITING = r"(?i)\b(?:creat|touch|writ|mkdir|truncat|output)"
_CHANGING_THE_FOLDER = r"(?i)\b(?:remov|unlink|rmdir|mov[ei]|renam|lock\b)"
# Seen from here, these would be the launcher's own.
_OF_THE_PROCESS = ("/proc/", "/dev/fd/", "/dev/std")
_GIT_SETTINGS = ("/.gitconfig", "/.config/git/config")


class _Complaint(NamedTuple):
    place: Resolved
    symptom: str | None
    writing: bool  # as far as the words tell
    changes_folder: bool


def infer_denials(plan: Plan, output: bytes, directory: str) -> list[Denial]:
    lines = dict.fromkeys(re.sub(_COLOUR, "", os.fsdecode(output)).splitlines())
    search = re.compile(_SYMPTOM).search
    symptoms = [match for line in lines if len(line) <= _MAX_LINE_LENGTH if (match := search(line))]
    found = dict.fromkeys(_read_line(plan, each, directory) for each in symptoms[-_MAX_LINES:])
    return [denial for denial in found if denial][:_MAX_FOUND]


def _read_line(plan: Plan, symptom: re.Match[str], directory: str) -> Denial | None:
    for name in _names_near(symptom):
        if "\0" in name or name.startswith(_OF_THE_PROCESS) or re.search(_SYMPTOM, name):
            continue
        words = symptom.string.replace(name, "")
        changes_folder = bool(re.search(_CHANGING_THE_FOLDER, words))
        is_plain = symptom.lastgroup in ("read_only", "taken")
        writing = changes_folder or is_plain or bool(re.search(_WRITING, words))
        try:
            place = resolve(os.path.join(directory, name))
            denial = _check(plan, _Complaint(place, symptom.lastgroup, writing, changes_folder))
        except (OSError, ProfileError):  # a loop of links, or a path that is changing
            continue
        if denial:
            return denial
    return None


def _names_near(symptom: re.Match[str]) -> list[str]:
    line = symptom.string
    if quoted := re.findall(_QUOTED, line):
        # Of two paths, the second is the one being written.
        return [name[1:-1] for name in reversed(quoted[-2:])]
    if after := re.search(r"\bconnect EACCES (.+)", line):
        return [after[1]]
    # "cat: NAME: Permission denied", or "sh: 1: cannot create NAME: Read-only file system"
    before = line[: symptom.start()].rstrip(": (").removesuffix(": connect")
    speaker, _, name = before.rpartition(": ")
    if lead := re.match(_LEAD, name):
        return [name[lead.end() :]]
    if " /" in name:
        return [name[name.index(" /") + 1 :]]
    is_prose = not name.startswith("/") and (" " in name or not (speaker or "/" in name))
    return [] if is_prose else [name]


def _check(plan: Plan, complaint: _Complaint) -> Denial | None:
    place, symptom, writing, _ = complaint
    path = place.path
    rule_path, entry = plan.files.deciding(path)
    has_view, layer = plan.backend.has_view, plan.backend.file_wall
    write = Denial._of(layer, "write", path, _write_remedy(plan, complaint), True)
    read = Denial._of(layer, "read", path, remedy("read", path), True)

    # A placeholder is no folder and cannot be replaced, so it fails a write in ways of its own.
    if entry.placeholders and writing and symptom in ("absent", "in_the_way", "taken"):
        return write if entry.access == "read" else Denial._of(layer, "write", path, None, True)
    if symptom in ("in_the_way", "taken"):
        return None
    if entry.access == "deny":
        # A deny always holds on its own path, and a match beats any grant.
        can_reopen = path != rule_path and entry.source == "rule" and place.reached == path
        denial = write if writing else read
        if not can_reopen:
            denial = Denial._of(layer, denial.operation, path, None, True)
        return None if symptom == "absent" else denial
    if symptom == "forbidden" and _is_closed_socket(plan, path):
        return Denial._of("landlock", "connect", path, remedy("allow_sockets", path), True)
    if has_view and symptom == "read_only":
        is_so_on_the_host = os.statvfs(place.reached).f_flag & os.ST_RDONLY
        return write if entry.access in ("read", "hidden") and not is_so_on_the_host else None
    if symptom != ("absent" if has_view else "forbidden"):
        return None

    # What would have failed outside the sandbox too is an ordinary failure.
    is_hidden = entry.access == "hidden" or (entry.access == "private" and rule_path == "/tmp")
    if is_hidden and not writing and os.access(path, os.R_OK):
        return read
    is_walled = (writing and is_hidden) if has_view else entry.access in ("read", "hidden")
    is_possible = place.reached in (path, parent_of(path)) and os.access(place.reached, os.W_OK)
    return write if is_walled and is_possible and entry.access != "private" else None


def _write_remedy(plan: Plan, complaint: _Complaint) -> Remedy | None:
    place = complaint.place
    rule_path, entry = plan.files.deciding(place.path)
    grant = place.reached
    if complaint.changes_folder and grant == place.path:
        grant = parent_of(grant)
    if entry.source == "own" or not may_change(grant):
        return None
    # The user's git settings would stay protected inside a grant of their folder.
    if grant != place.path and plan.profile.protect_metadata and place.path.endswith(_GIT_SETTINGS):
        return None
    if is_within(grant, rule_path):
        return remedy("write", grant)
    # A rule holds even on a path that is missing, and a grant further up would not lift it.
    return remedy("write", rule_path) if entry.placeholders else None


def _is_closed_socket(plan: Plan, path: str) -> bool:
    granted = plan.profile.network.allow_sockets
    if plan.filter is None or plan.filter.refuse_unix or ALL_SOCKETS in granted:
        return False
    is_socket = os.access(path, os.W_OK) and stat.S_ISSOCK(os.stat(path).st_mode)
    return is_socket and path not in map(os.path.realpath, granted)
