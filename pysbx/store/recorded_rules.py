"""The part of a run's file policy that concerns the workspace, kept with the draft for `apply`."""

import os
from collections.abc import Mapping
from typing import Literal, NamedTuple

from pysbx.paths.resolve import is_within
from pysbx.plan.files.policy import Entry, FilePolicy
from pysbx.policy.model import Profile
from pysbx.store.fields import digest, encode, read_fields, write_fields

Kind = Literal["write", "read", "refuse", "pin", "pattern", "exception", "metadata"]

_PATTERN_KINDS = {"deny": "pattern", "mask": "pattern", "except": "exception"}


class Record(NamedTuple):
    kind: str  # a Kind
    path: str  # a real path, or the base of a pattern
    pattern: str
    origin: str


def record(folder: str, workspace: str, profile: Profile, policy: FilePolicy) -> None:
    """Keep a policy in a draft's `rules` folder, unless an earlier run had the same one."""
    entries = {path: entry for path, entry in policy.entries.items() if is_within(path, workspace)}
    entries[workspace] = policy.deciding(workspace)[1]
    records = [Record(_kind(entry), path, "", _why(entry)) for path, entry in entries.items()]
    records += [
        Record("refuse", path, "", origin)
        for path, origin in policy.watched.items()
        if is_within(path, workspace)
    ]
    records += [
        Record("pin", path, "", "")
        for path in policy.pinned | policy.pinned_links
        if is_within(path, workspace)
    ]
    records += [
        Record(_PATTERN_KINDS[glob.effect], os.path.realpath(glob.base), glob.pattern, glob.origin)
        for glob in profile.globs
        if glob.effect in _PATTERN_KINDS
    ]
    if profile.protect_metadata and not policy.unrestricted:
        records.append(Record("metadata", workspace, "", ""))
    _write(folder, records)


def record_all_writable(folder: str, root: str, refused: Mapping[str, str] = {}) -> None:
    """Keep the rules of a draft that pysbx has made itself. `refused` has paths and reasons."""
    exceptions = [
        Record("refuse", os.path.join(root, path), "", why) for path, why in refused.items()
    ]
    _write(folder, [Record("write", root, "", ""), *exceptions])


def _write(folder: str, records: list[Record]) -> None:
    fields = [field for each in sorted(records) for field in each]
    if read_fields(file := f"{folder}/{digest(encode(fields))}") != fields:
        write_fields(file, fields)


def _why(entry: Entry) -> str:
    return f"it is denied ({entry.origin})" if entry.access == "deny" else entry.origin


def _kind(entry: Entry) -> Kind:
    if entry.access == "write":
        return "write"
    return "refuse" if entry.access == "deny" or entry.source not in ("rule", "view") else "read"


def recorded(folder: str) -> list[list[Record]]:
    """Return the records of each policy that the draft has run under, or none if one is damaged."""
    files = {
        name: read_fields(f"{folder}/{name}") for name in os.listdir(folder) if "." not in name
    }
    if any(digest(encode(fields)) != name for name, fields in files.items()):
        return []
    return [
        [Record(*fields[at : at + 4]) for at in range(0, len(fields), 4)]
        for _, fields in sorted(files.items())
    ]
