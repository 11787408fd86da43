"""Choose the option that lets a blocked read or write through, and gives nothing away.

A place that the host takes code from is never granted. The command gets a private one instead.
"""

import os
import re
from typing import NamedTuple

from pysbx._records import Remedy
from pysbx._text import as_option
from pysbx.git.layout import common_folder, folders_above, git_folder_of
from pysbx.paths.mount_table import mount_points
from pysbx.paths.resolve import Resolved, is_within, parent_of
from pysbx.plan.build import Plan
from pysbx.plan.files.own_files import OWN_PYTHON
from pysbx.plan.files.policy import may_change
from pysbx.plan.host import users_can_mount_overlays
from pysbx.plan.spec import LaunchSpec
from pysbx.policy.home import home_folder
from pysbx.report.complaints import Complaint
from pysbx.report.places import holds_secrets, is_only_data, is_too_wide, may_be_secret
from pysbx.report.remedies import both, remedy

_UNSAFE = "the host may take code or settings from there"


class Way(NamedTuple):
    remedy: Remedy | None = None
    reason: str = ""  # why there is no remedy, or what else the user should know


def way_to_read(plan: Plan, path: str) -> Way:
    """Return the way to read a path that the view lacks."""
    profile = plan.profile
    # Such a deny has no entry of its own, since the path is not in the view anyway.
    for rule in profile.rules:
        if rule.access == "deny" and is_within(path, os.path.realpath(rule.path)):
            return Way(reason=f"denied by {rule.origin}")
    if may_be_secret(path) or holds_secrets(path):
        return Way(reason="it may be or hold a secret")
    hiding = [glob for glob in profile.globs if glob.effect in ("deny", "mask")]
    if any(is_within(path, os.path.realpath(glob.base)) for glob in hiding):
        return Way(reason="a pattern may deny it")
    return Way(remedy("read", path))


def way_to_write(spec: LaunchSpec, place: Resolved, complaint: Complaint) -> Way:
    """Return the way to write a path that is read-only, or that the view lacks."""
    way = _way_to_write(spec, place, complaint)
    for rule in spec.plan.profile.rules:
        named = os.path.realpath(rule.path)
        is_near = is_within(named, place.path) or is_within(place.path, named)
        if rule.access == "write" and is_near and _was_skipped(spec.plan, named):
            reason = f"{named} is not granted, because it does not exist: create it first"
            return way._replace(reason=reason)
    return way


def home_remedy(spec: LaunchSpec) -> Remedy | None:
    """Return the option that gives the command a private home folder, if it has none yet."""
    files, home = spec.plan.files, home_folder()
    if _can_overlay(spec, home):
        return remedy("overlays", home)
    is_absent = spec.view and files.access(home) == "hidden" and os.path.isdir(home)
    is_absent = is_absent and not spec.plan.profile.is_agent  # whose home the host has refused
    return remedy("tmpfs", home) if is_absent and home != "/" else None


def _was_skipped(plan: Plan, path: str) -> bool:
    return any(each.path == path for each in plan.files.skipped) and not os.path.lexists(path)


def _way_to_write(spec: LaunchSpec, place: Resolved, complaint: Complaint) -> Way:
    plan, path = spec.plan, place.path
    files, workspace = plan.files, plan.profile.workspace
    rule_path, entry = files.deciding(path)
    checkout, in_git, _ = f"{path}/".partition("/.git/")
    if in_git and is_within(place.reached, checkout or "/") and entry.source != "own":
        return _way_into_git(plan, files.host_path(path))
    if entry.origin == OWN_PYTHON:
        grant = as_option("--write", rule_path)
        return Way(reason=f"{OWN_PYTHON}; install pysbx elsewhere, or accept the risk: {grant}")
    if entry.source not in ("rule", "view", "list") or files.host_path(path) != path:
        return Way(reason=entry.origin)
    changes_parent = complaint.changes_folder and not complaint.name.endswith("/")
    grant = parent_of(path) if changes_parent and place.reached == path else place.reached
    if not is_within(grant, rule_path):
        # A rule holds even on a path that is missing, and a grant further up would not lift it.
        if not entry.placeholders:
            return Way(reason=entry.origin)
        grant = rule_path
    if is_within(grant, workspace) and not is_too_wide(workspace):
        if not re.search(r"/\.|hook", grant[len(workspace) :]):
            return _granting(plan, grant)
        # A grant of the whole leaves the protections on, where one of a protected path would not.
        is_writable = files.access(workspace) == "write"
        return Way(reason=entry.origin) if is_writable else _granting(plan, workspace)
    if is_only_data(grant, workspace) and may_change(grant):
        # The agent profile keeps that folder from being read too, which the grant would end.
        if plan.profile.is_agent and files.access(grant) != "read" and holds_secrets(grant):
            return Way(reason="it may be or hold a secret")
        return _granting(plan, grant)
    return _privately(spec, place, grant, complaint)


def _granting(plan: Plan, path: str) -> Way:
    if not plan.backend.has_view and plan.profile.protect_metadata and os.path.isdir(path):
        return Way(reason="the Landlock backend cannot protect .git in a writable folder")
    return Way(remedy("write", path) if may_change(path) else None)


def _way_into_git(plan: Plan, path: str) -> Way:
    profile = plan.profile
    if "/.git/hooks/" in f"{path}/" or profile.git_write or not plan.backend.has_view:
        return Way(reason="the host's git takes code from there")
    checkouts = [profile.workspace, *folders_above(profile.workspace)]
    checkout = next((each for each in checkouts if os.path.lexists(f"{each}/.git")), checkouts[0])
    if not is_within(path, os.path.realpath(common_folder(git_folder_of(checkout)))):
        return Way(reason="it belongs to another repository")
    if plan.files.access(plan.files.workspace) == "write":
        return Way(remedy("git_write"))
    if is_too_wide(profile.workspace):
        return Way(reason=_UNSAFE)
    return Way(both(remedy("write", profile.workspace), remedy("git_write")))


def _privately(spec: LaunchSpec, place: Resolved, grant: str, complaint: Complaint) -> Way:
    """Return the way to give the command a place of its own, where the host's must stay shut."""
    files, path, home = spec.plan.files, place.path, home_folder()
    if spec.view is None:
        return Way(reason=_UNSAFE)
    rule_path, entry = files.deciding(path)
    if entry.source == "list" and _can_overlay(spec, rule_path):
        return Way(remedy("overlays", rule_path))
    if spec.plan.profile.is_agent and entry.access != "read":
        return Way(reason="it lies outside the workspace")
    if re.search(r"[^/]\.git(/|$)", grant):  # a push to a private copy would only seem to work
        return Way(reason="it belongs to another repository")
    folder = grant if os.path.isdir(grant) else parent_of(grant)
    # A tool that writes one folder at home mostly writes others too, so one option covers them all.
    is_at_home = is_within(folder, home) or (is_within(home, path) and complaint.makes_folder)
    if is_at_home and files.deciding(path) == files.deciding(home) and (way := home_remedy(spec)):
        return Way(way)
    if _can_overlay(spec, folder):
        return Way(remedy("overlays", folder))
    if place.kind == "missing" and place.absent:
        top = place.absent[0]
        if top != path or complaint.makes_folder:
            return Way(remedy("tmpfs", top))
    # An empty folder hides what is there, which only a cache can do without.
    if "cache" in folder.lower() and not is_within(spec.plan.profile.workspace, folder):
        return Way(remedy("tmpfs", folder))
    return Way(reason=_UNSAFE if may_change(grant) else "")


def _can_overlay(spec: LaunchSpec, folder: str) -> bool:
    """Say whether `--overlay` would start, would work, and would show nothing that is hidden."""
    profile = spec.plan.profile
    if spec.view is None or not spec.traits.capabilities or profile.view.why_no_home_layer:
        return False
    rule_path, entry = spec.plan.files.deciding(folder)
    # A read rule on the folder itself would win over the overlay.
    is_ruled = rule_path == folder and entry.source != "list"
    if entry.access != "read" or is_ruled or not may_change(folder):
        return False
    if profile.view.has_draft and is_within(folder, profile.workspace):
        return False
    is_plain = os.path.isdir(folder) and not re.match(r"/(dev|proc|sys)(/|$)", folder)
    return is_plain and users_can_mount_overlays() and not _has_mounts_below(folder)


def _has_mounts_below(folder: str) -> bool:
    mounts = mount_points()  # empty if the table cannot be read, and then any folder may have one
    return not mounts or any(mount.startswith(folder + "/") for mount in mounts)
