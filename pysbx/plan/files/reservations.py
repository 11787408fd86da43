"""Which paths a launch keeps from being created, and with which placeholders."""

import os
from typing import NamedTuple

from pysbx.paths.placeholder_kinds import PlaceholderKind
from pysbx.paths.resolve import is_within, parent_of
from pysbx.plan.files.policy import Entry, FilePolicy, Source


class Placeholder(NamedTuple):
    path: str  # on the host
    kind: PlaceholderKind
    source: Source  # of the rule that needs it
    is_on_the_way: bool  # a folder that leads to another


class Reservations(NamedTuple):
    workspace: str
    placeholders: tuple[Placeholder, ...] = ()  # parents first
    # Each folder that carries locks, with the paths below it that may need a placeholder.
    anchors: tuple[tuple[str, tuple[str, ...]], ...] = ()

    @property
    def paths(self) -> tuple[str, ...]:
        return tuple([path for _, paths in self.anchors for path in paths])


def plan_reservations(policy: FilePolicy, workspace: str, can_pin_links: bool) -> Reservations:
    placeholders: dict[str, Placeholder] = {}
    reserved = set()
    for path, entry in policy.entries.items():
        if policy.is_layered(path):  # stage two makes those, and they never reach the host
            continue
        for part in entry.placeholders:
            is_on_the_way = part != entry.placeholders[-1]
            missing = _on_the_host(policy, part)
            kind = "folder" if is_on_the_way else placeholder_kind(path, entry, can_pin_links)
            if is_on_the_way or missing not in placeholders:
                placeholders[missing] = Placeholder(missing, kind, entry.source, is_on_the_way)
        if needs_placeholder(policy, path, entry):
            reserved.add(path)
    # The mount watcher may have to make the folders on the way again, too.
    for path in list(reserved):
        while policy.surrounding(path := parent_of(path)) == "write" and path != workspace:
            if path in reserved or path in policy.boundaries:
                break
            reserved.add(path)
    reserved = {_on_the_host(policy, path) for path in reserved} | placeholders.keys()
    inside = sorted([path for path in reserved if is_within(parent_of(path), workspace)])
    outside = sorted(reserved.difference(inside))
    anchors = {workspace: tuple(inside)} if inside else {}
    if outside:
        anchors[os.path.commonpath(list(map(parent_of, outside)))] = tuple(outside)
    return Reservations(workspace, tuple(sorted(placeholders.values())), tuple(anchors.items()))


def _on_the_host(policy: FilePolicy, path: str) -> str:
    """Return the host's path for a name in a folder, whatever is mounted on that name."""
    return os.path.join(policy.host_path(parent_of(path)), os.path.basename(path))


def needs_placeholder(policy: FilePolicy, path: str, entry: Entry) -> bool:
    """Say whether a command could create a restricted path, if that were missing."""
    if (
        entry.access not in ("read", "deny")
        or path in policy.may_vanish
        or path in policy.boundaries
    ):
        return False
    return policy.surrounding(path) == "write"


def placeholder_kind(path: str, entry: Entry, can_pin_links: bool) -> PlaceholderKind:
    if entry.placeholder != "socket":
        return entry.placeholder
    # git can fill an empty folder again. But `mv old new` would go into one, and not say so.
    if entry.is_folder and not entry.placeholders and entry.source != "rule":
        return "folder"
    if path.endswith("/.git"):
        return "link" if can_pin_links else "folder"
    return "socket"
