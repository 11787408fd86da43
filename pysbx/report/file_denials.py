"""Infer file denials from what a command printed.

The command chooses that text, so a path counts only if the policy really forbids it, and the
result is marked as inferred.
"""

import os
import stat

from pysbx._errors import ProfileError
from pysbx._records import Denial
from pysbx.paths.resolve import Resolved, parent_of, resolve
from pysbx.plan.build import Plan
from pysbx.plan.files.policy import PRIVATE_HOME
from pysbx.plan.spec import LaunchSpec
from pysbx.policy.model import ALL_SOCKETS
from pysbx.report.complaints import Complaint, complaints_in
from pysbx.report.file_remedies import Way, way_to_read, way_to_write
from pysbx.report.remedies import socket_denial

_MAX_FOUND = 16


def infer_denials(spec: LaunchSpec, text: str, directory: str) -> list[Denial]:
    found: dict[tuple[str, str], Denial] = {}
    for readings in complaints_in(text):
        if denial := _first_borne_out(spec, readings, directory):
            found.setdefault((denial.operation, denial.target), denial)
        if len(found) == _MAX_FOUND:
            break
    return list(found.values())


def _first_borne_out(spec: LaunchSpec, readings: list[Complaint], directory: str) -> Denial | None:
    for complaint in readings:
        try:
            denial = _check(spec, resolve(os.path.join(directory, complaint.name)), complaint)
        except (OSError, ProfileError):  # a loop of links, or a path that is changing
            continue
        if denial:
            return denial
    return None


def _check(spec: LaunchSpec, place: Resolved, complaint: Complaint) -> Denial | None:
    plan, path = spec.plan, place.path
    entry = plan.files.deciding(path)[1]
    if (
        complaint.symptom == "forbidden"
        and entry.access != "deny"
        and _is_closed_socket(plan, path)
    ):
        return socket_denial("landlock", path, inferred=True)
    operation = _blocked_operation(plan, place, complaint)
    if operation is None:
        return None
    if entry.access == "deny":
        way = Way(reason=f"{'denied' if entry.shown is None else 'hidden'} by {entry.origin}")
    else:
        way = (
            way_to_read(plan, path) if operation == "read" else way_to_write(spec, place, complaint)
        )
    return Denial._of(plan.backend.file_wall, operation, path, way.remedy, True, way.reason)


def _blocked_operation(plan: Plan, place: Resolved, complaint: Complaint) -> str | None:
    """Return "read" or "write" if a wall would fail that on this path, and with this symptom."""
    path, symptom, writing = place.path, complaint.symptom, complaint.writing
    rule_path, entry = plan.files.deciding(path)
    has_view = plan.backend.has_view

    # A placeholder is no folder and cannot be replaced, so it fails a write in ways of its own.
    is_held = entry.placeholders and entry.access in ("read", "deny")
    if is_held and writing and symptom in ("absent", "in_the_way", "taken"):
        return "write"
    if symptom == "in_the_way" and _is_absent(plan, path) and os.path.isdir(path):
        symptom = "absent"  # as mv says of a folder that it cannot find
    if symptom in ("in_the_way", "taken"):
        return None
    if entry.access == "deny":
        return None if symptom == "absent" else "write" if writing else "read"
    is_walled = entry.access in ("read", "hidden")
    if has_view and symptom == "read_only":
        is_so_on_the_host = os.statvfs(place.reached).f_flag & os.ST_RDONLY
        return "write" if is_walled and not is_so_on_the_host else None

    # What would have failed outside the sandbox too is an ordinary failure.
    is_allowed_outside = os.access(place.reached, os.W_OK)
    if symptom == "gave_up":
        return "write" if is_walled and is_allowed_outside else None
    if symptom != ("absent" if has_view else "forbidden"):
        return None
    is_hidden = _is_absent(plan, path) or (entry.access == "private" and rule_path == "/tmp")
    if is_hidden and not writing and os.access(path, os.R_OK):
        return "read"
    if has_view:
        is_walled = writing and _is_absent(plan, path)
    is_possible = is_allowed_outside and place.reached in (path, parent_of(path))
    return "write" if is_walled and is_possible else None


def _is_absent(plan: Plan, path: str) -> bool:
    """Say whether the host's file at a path is out of the view, and no rule has denied it."""
    entry = plan.files.deciding(path)[1]
    return entry.access == "hidden" or entry == PRIVATE_HOME


def _is_closed_socket(plan: Plan, path: str) -> bool:
    granted = plan.profile.network.allow_sockets
    if plan.filter is None or plan.filter.refuse_unix or ALL_SOCKETS in granted:
        return False
    is_socket = os.access(path, os.W_OK) and stat.S_ISSOCK(os.stat(path).st_mode)
    return is_socket and path not in map(os.path.realpath, granted)
