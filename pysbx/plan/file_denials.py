"""Infer file denials from what a command printed.

The command chooses that text, so a path counts only if the policy really forbids it, and the
result is marked as inferred.
"""

import os
import re
import stat
from collections.abc import Iterator

from pysbx._records import Denial
from pysbx._text import as_option
from pysbx.plan.launch import Plan
from pysbx.profile.model import ALL_SOCKETS

_MAX_LINES = 200
_MAX_LINE_LENGTH = 1000
_MAX_FOUND = 16

# Left uncompiled, since the command line imports this module before it knows of any failure.
_SYMPTOM = (
    r"(?i)(?P<read_only>read-only file system|\bEROFS\b)"
    r"|(?P<forbidden>permission denied|\bEACCES\b)"
    r"|(?P<absent>no such file or directory|directory nonexistent|\bENOENT\b)"
)
_QUOTED = r"""(?<!\w)['"`\u2018]([^'"`\u2018\u2019]+)['"\u2019]"""
_WRITING = r"(?i)\b(?:creat|touch|writ|mkdir|remov|unlink|mov[ei]|renam|truncat)"


def infer_denials(plan: Plan, output: bytes, directory: str) -> list[Denial]:
    found: dict[Denial, None] = {}
    lines = [line for line in os.fsdecode(output).splitlines() if len(line) <= _MAX_LINE_LENGTH]
    symptoms = [(line, match) for line in lines if (match := re.search(_SYMPTOM, line))]
    for line, symptom in symptoms[-_MAX_LINES:]:
        for name in _names_in(line, symptom.start()):
            if "\0" in name:
                continue
            path = os.path.realpath(os.path.join(directory, name))
            if denial := _check(
                plan, path, symptom.lastgroup, bool(re.search(_WRITING, line.replace(name, "")))
            ):
                found[denial] = None
                break
    return list(found)[:_MAX_FOUND]


def _names_in(line: str, symptom_at: int) -> Iterator[str]:
    if quoted := re.findall(_QUOTED, line):
        yield from reversed(quoted)  # of two paths, the second is the one being written
        return
    # "cat: NAME: Permission denied", or "sh: 1: cannot create NAME: Read-only file system"
    before = line[:symptom_at].rstrip(": (").rpartition(": ")[2]
    if name := re.sub(r"^(?:cannot|can't|could not|failed to|unable to) \w+ ", "", before):
        yield name[name.index(" /") + 1 :] if " /" in name else name


def _check(plan: Plan, path: str, symptom: str | None, writing: bool) -> Denial | None:
    rule_path, entry = plan.files.deciding(path)
    has_view = plan.backend == "bwrap"
    layer = "view" if has_view else "landlock"
    if symptom == "forbidden" and _is_closed_socket(plan, path):
        return Denial("landlock", "connect", path, as_option("--allow-socket", path), True)
    if entry.access == "deny" and symptom != "absent":
        # A deny always holds on its own path, and a match beats any grant.
        can_reopen = path != rule_path and entry.source == "rule" and os.path.exists(path)
        hint = as_option("--write" if writing else "--read", path) if can_reopen else None
        return Denial(layer, "write" if writing else "read", path, hint, True)
    if entry.access not in ("read", "hidden"):
        return None
    nearest = _nearest_existing(path)
    grant = None if entry.source == "own" else as_option("--write", nearest)
    if has_view and symptom == "read_only":
        return Denial(layer, "write", path, grant, True)
    if symptom != ("absent" if has_view else "forbidden"):
        return None
    if entry.access == "hidden" and not writing and nearest == path and os.access(path, os.R_OK):
        return Denial(layer, "read", path, as_option("--read", path), True)
    # What would have failed outside the sandbox too is an ordinary failure.
    is_walled = not has_view or (writing and entry.access == "hidden")
    if is_walled and nearest in (path, os.path.dirname(path)) and os.access(nearest, os.W_OK):
        return Denial(layer, "write", path, grant, True)
    return None


def _is_closed_socket(plan: Plan, path: str) -> bool:
    granted = plan.profile.network.allow_sockets
    if plan.filter is None or ALL_SOCKETS in granted or path in map(os.path.realpath, granted):
        return False
    return os.access(path, os.W_OK) and stat.S_ISSOCK(os.stat(path).st_mode)


def _nearest_existing(path: str) -> str:
    while not os.path.exists(path):
        path = os.path.dirname(path)
    return path
