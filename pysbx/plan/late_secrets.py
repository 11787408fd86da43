"""Find the secrets that have appeared since a warm sandbox was planned."""

import os

from pysbx.git.reading import file_clock, is_since
from pysbx.plan.build import Plan
from pysbx.plan.files.build import plan_files
from pysbx.plan.files.policy import Entry
from pysbx.plan.files.repositories.ignoring import ignore_file
from pysbx.plan.files.secrets import find_secrets
from pysbx.plan.files.workspace_scan import Findings, scan_workspace
from pysbx.policy.secrets import Store, existing_stores


class KnownStores:
    """Goes through the table of stores again only after a folder or a variable has changed."""

    def __init__(self, workspace: str) -> None:
        self._workspace = workspace
        self._stores: list[Store] = []
        self._stamps: dict[str, tuple[int, int]] = {}
        self._variables: object = None

    def now(self) -> list[Store]:
        variables = os.environb._data  # type: ignore[attr-defined]
        is_same = variables == self._variables
        if not (is_same and all(_stamp(path) == stamp for path, stamp in self._stamps.items())):
            moment, variables = file_clock(), variables.copy()
            folders: set[str] = set()
            self._stores = existing_stores(self._workspace, folders)
            self._stamps = {folder: _stamp(folder) for folder in folders}
            # What changed in this very tick of the clock can change again, and keep its stamp.
            is_settled = not any(is_since(time, moment) for _, time in self._stamps.values())
            self._variables = variables if is_settled else None
        return self._stores


def _stamp(folder: str) -> tuple[int, int]:
    try:
        status = os.stat(folder or "/")
    except OSError as error:
        return -(error.errno or 0), 0
    return status.st_ino, status.st_ctime_ns


def late_secrets(
    plan: Plan, stores: KnownStores, known: frozenset[str]
) -> tuple[frozenset[str], dict[str, Entry]]:
    """Return the marks of the places for secrets, and the masks unless those are `known`."""
    profile = plan.profile
    is_shown = plan.files.host.access(profile.workspace) in ("read", "write")
    found = scan_workspace(profile) if is_shown else Findings([], [])
    if find_secrets(profile, stores.now(), *found).marks == known:
        return known, {}
    files = plan_files(profile, True)
    # git would commit a file that reads as empty, unless it has been told to ignore it.
    is_ignored = ignore_file(profile, files) == plan.git_ignore
    return files.host.secret_places, {
        path: entry._replace(shown=b"" if is_ignored and entry.shown is not None else None)
        for path, entry in files.changes
        if entry.source == "secret" and entry.access == "deny"
    }
