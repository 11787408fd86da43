"""Find the secrets that have appeared since a warm sandbox was planned."""

from pysbx.plan.build import Plan
from pysbx.plan.files.build import plan_files
from pysbx.plan.files.policy import Entry
from pysbx.plan.files.repositories.ignoring import ignore_file
from pysbx.plan.files.secrets import find_secrets
from pysbx.plan.files.workspace_scan import Findings, scan_workspace


def late_secrets(plan: Plan, known: frozenset[str]) -> tuple[frozenset[str], dict[str, Entry]]:
    """Return the marks of the places for secrets, and the masks unless those are `known`."""
    profile = plan.profile
    is_shown = plan.files.host.access(profile.workspace) in ("read", "write")
    found = scan_workspace(profile) if is_shown else Findings([], [])
    if find_secrets(profile, *found).marks == known:
        return known, {}
    files = plan_files(profile, True)
    # git would commit a file that reads as empty, unless it has been told to ignore it.
    is_ignored = ignore_file(profile, files) == plan.git_ignore
    return files.host.secret_places, {
        path: entry._replace(shown=b"" if is_ignored and entry.shown is not None else None)
        for path, entry in files.changes
        if entry.source == "secret" and entry.access == "deny"
    }
