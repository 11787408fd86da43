"""Decide which of a draft's changes may not reach the real tree, and why."""

import os
import stat
from collections.abc import Iterator

from pysbx.paths.resolve import is_within, parent_of
from pysbx.plan.files.protections import PROTECTED_NAMES
from pysbx.policy.patterns import Pattern
from pysbx.store.changes import Difference
from pysbx.store.recorded_rules import Record
from pysbx.store.tree import parent


class Rules:
    """The rules of all of a draft's runs.

    A path is refused if any run denied or protected it, or if no run could write it.
    """

    def __init__(self, workspace: str, store: str, policies: list[list[Record]]) -> None:
        self._workspace = workspace
        self._store = store
        self._policies = [_Policy(records) for records in policies]
        records = sorted({each for policy in policies for each in policy})
        refused = [store, *[each.path for each in records if each.kind == "refuse"]]
        self._pinned = {each.path for each in records if each.kind == "pin"}
        self._pinned.update(folder for path in refused for folder in _above(path))

    def refusals(self, differences: list[Difference]) -> dict[str, str]:
        """Return the reason for each change that must be left out."""
        reasons: dict[str, str] = {}
        unmade: set[str] = set()
        for each in differences:
            reason = (
                reasons[parent(each.path)] if parent(each.path) in unmade else self.against(each)
            )
            if reason:
                reasons[each.path] = reason
                if each.is_folder and not each.was_folder:
                    unmade.add(each.path)
        occupied: set[str] = set()
        for each in reversed(differences):
            if each.path in occupied and not each.is_folder:
                reasons.setdefault(each.path, "it holds a path that must stay")
            if each.path in reasons and each.old:
                occupied.add(parent(each.path))
        return reasons

    def against(self, change: Difference) -> str | None:
        path = os.path.join(self._workspace, change.path)
        if change.new and (stat.S_ISCHR(change.new.mode) or stat.S_ISBLK(change.new.mode)):
            return "it is a device"
        if is_within(path, self._store):
            return "it is in pysbx's store"
        if not self._policies:
            return "the draft's record of its rules is missing or damaged"
        verdicts = [policy.verdict(path, change.new is not None) for policy in self._policies]
        for verdict in verdicts:
            if verdict.kind == "refuse":
                return verdict.origin
        if all(verdict.kind == "read" for verdict in verdicts):
            return f"it is not writable ({verdicts[0].origin})"
        for policy in self._policies:
            if match := policy.matching(path):
                return f"it matches {match.origin} {match.pattern}"
        if path in self._pinned and not (
            change.is_folder and (change.was_folder or not change.old)
        ):
            return "it is on the way to a denied or protected path"
        return None


class _Policy:
    def __init__(self, records: list[Record]) -> None:
        self._entries = {e.path: e for e in records if e.kind in ("write", "read", "refuse")}
        self._protects_metadata = any(each.kind == "metadata" for each in records)
        self._deciding = dict(self._entries)
        self._patterns = {
            each: Pattern(each.path, each.pattern)
            for each in records
            if each.kind in ("pattern", "exception")
        }

    def matching(self, path: str) -> Record | None:
        """Return the first deny or mask pattern that covers a path, unless an exception does."""
        found = [each for each, pattern in self._patterns.items() if pattern.covers(path)]
        return found[0] if found and all(each.kind == "pattern" for each in found) else None

    def verdict(self, path: str, is_written: bool) -> Record:
        deciding = self._entries.get(path) or self._around(parent_of(path))
        if deciding.kind == "write" and self._protects_metadata and is_written:
            # A draft can make these where no launch has seen one, and so has not protected it.
            names = path[len(deciding.path) :].lstrip("/").casefold().split("/")
            if (name := ".git" if ".git" in names else names[0]) in PROTECTED_NAMES:
                return Record("refuse", path, "", f"{name} is protected")
        return deciding

    def _around(self, folder: str) -> Record:
        known = folder
        while known not in self._deciding:
            known = parent_of(known)
        return self._deciding.setdefault(folder, self._deciding[known])


def _above(path: str) -> Iterator[str]:
    while path != "/":
        yield (path := parent_of(path))
