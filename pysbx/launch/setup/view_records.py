"""Stage two's instructions for the view. csrc/stage_two/mount_records.h defines them."""

import os
from collections.abc import Mapping

from pysbx.launch.setup.wall_records import Record
from pysbx.paths.placeholder_kinds import KINDS
from pysbx.paths.resolve import parent_of
from pysbx.plan.files.mounts import MASKS, STORE, Mount, View
from pysbx.plan.files.policy import Entry, FilePolicy
from pysbx.plan.files.reservations import needs_placeholder, placeholder_kind
from pysbx.plan.spec import Descriptor, LaunchSpec
from pysbx.policy.model import Stack

_OPTIONAL, _NEEDS_PLACEHOLDER, _ALIAS, _UNFORESEEN, _UNLESS_LAYERED = 1, 2, 4, 8, 16
_READABLE, _WITH_TEXT = 32, 64
_MAKES_TARGET, _MAKES_SOURCE = 1, 2
_STAGED_FILE, _STAGED_WAY, _STAGED_LISTING = range(3)


def view_records(
    spec: LaunchSpec, view: View, sources: Mapping[Mount, os.stat_result]
) -> list[Record]:
    policy = spec.plan.files
    records: list[Record] = [("unlink", spec.stage_two_copy)] if spec.stage_two_copy else []
    if view.is_repairable:
        has_table = Descriptor("host-mounts") in spec.descriptors
        records.append(("mounting", spec.number_of("host-mounts") if has_table else 0))
    if spec.has_mount_watcher:
        records.append(("mount-watcher", spec.number_of("mount-watcher")))
    for mount in view.by_bwrap:
        if mount.kind in MASKS:
            records.append(_rule("mask", policy, mount.target))
        elif mount.kind in ("read", "write", "device"):
            records += _bind_records(policy, view, mount, sources[mount])
    if view.is_repairable:
        records += _assembly_records(spec, view)
    records += _stage_two_records(policy, view)
    for path, (access, real) in policy.aliases.items():
        is_placeholder = real in policy.missing  # which bwrap alone does not mask
        if policy.access(real) == access and (view.is_repairable or not is_placeholder):
            flags = _ALIAS | _OPTIONAL | _READABLE * (policy.shown(real) is not None)
            flags |= _UNFORESEEN * policy.is_layered(path)  # a draft may have replaced the link
            records.append(
                ("mask", path, flags, 0, 0) if access == "deny" else ("protect", path, flags, 0)
            )
    if view.is_repairable:
        records += [("mask", path, _OPTIONAL, 0, 0) for path in sorted(policy.awaited)]
    return records


def late_records(policy: FilePolicy, rules: Mapping[str, Entry]) -> list[Record]:
    """Return the records that add masks and protections to a sandbox that is running."""
    records: dict[Record, None] = {}
    for path, entry in rules.items():
        flags = _OPTIONAL | _UNFORESEEN * policy.is_layered(path)
        folder = path
        while (
            policy.access(folder := parent_of(folder)) == "write" and folder not in policy.entries
        ):
            records["pin", folder, flags, 0] = None
        if entry.access == "deny":
            records["mask", path, flags | _READABLE * (entry.shown is not None), 0, 0] = None
        else:
            records["protect", path, flags, 0] = None
    return list(records)


def _bind_records(
    policy: FilePolicy, view: View, mount: Mount, file: os.stat_result
) -> list[Record]:
    path, read_only = mount.target, mount.kind == "read"
    around = policy.surrounding(path)
    # Only a mount point that is the host's own can be taken away.
    entry = policy.entries.get(path)
    is_watched = around in ("read", "write") and bool(entry and entry.access != "deny")
    is_watched &= not (mount.is_covered or (policy.boundaries and parent_of(path) in policy.frames))
    records: list[Record] = [
        ("expect-bind", path, file.st_dev, file.st_ino, int(read_only), int(is_watched))
    ]
    if read_only and around == "write" and not view.is_repairable:
        records.append(("protect", path, 0, 0))
    return records


def _assembly_records(spec: LaunchSpec, view: View) -> list[Record]:
    policy = spec.plan.files
    records: list[Record] = []
    bound = {mount.target: str(mount.source) for mount in view.by_bwrap}
    stacks = dict(spec.plan.profile.view.stacks)
    caches = dict(spec.plan.profile.view.layered_caches)
    for kind, source, target, _ in view.by_stage_two:
        if kind.startswith("overlay") and source:
            stack = stacks[bound[source]]
            records += _overlay_records(stack, bound[STORE], source, target, kind != "overlay")
        elif kind == "move":
            is_ours = policy.is_layered(target) or policy.surrounding(target) == "private"
            flags = _MAKES_TARGET * is_ours | _MAKES_SOURCE * (target in caches)
            records.append(("move", f"{target}{source}", len(os.fsencode(target)), flags))
    # Were the overlay knocked off a writable folder, the real files would take the writes.
    return records + [
        ("mask", path, _UNLESS_LAYERED | _OPTIONAL, 0, 0)
        for path in policy.layered
        if path != "/" and not (path in caches and policy.surrounding(path) == "private")
    ]


def _overlay_records(
    stack: Stack, store: str, real: str, target: str, holds_store: bool
) -> list[Record]:
    def staged(path: str) -> str:
        path = STORE + os.path.realpath(path)[len(store) :]
        return path.replace("\\", "\\\\").replace(",", "\\,").replace(":", "\\:")

    overlays = []
    if holds_store and stack.lowers:
        # The kernel refuses a lower layer that lies inside another, unless that is an overlay too.
        overlays = [
            (f"{real}-empty", ""),
            (f"{real}-alone", f"lowerdir={real}:{real}-empty,userxattr"),
        ]
        real += "-alone"
    lowers = ":".join([*map(staged, stack.lowers), real])
    layers = f"lowerdir={lowers},upperdir={staged(stack.upper)},workdir={staged(stack.work)}"
    # With xino or index, each new folder hides its namesake in a parallel run's layer. Without
    # volatile, each run would end by syncing the store's whole file system.
    overlays.append((target, f"{layers},userxattr,index=off,xino=off,volatile"))
    return [("overlay", path + options, len(path)) for path, options in overlays]


def _stage_two_records(policy: FilePolicy, view: View) -> list[Record]:
    records: list[Record] = []
    staged: dict[str, str] = {}  # from a folder in the view to its stand-in among the blanks
    for kind, source, target, _ in view.by_stage_two:
        if kind == "mask-passage" or (kind == "mask-file" and policy.shown(target)):
            staged[target] = number = str(len(staged) + 1)
            if text := policy.shown(target):
                records.append(("stage-text", number + os.fsdecode(text), len(number)))
            else:
                records.append(("stage", number, _staged_folder(policy, target)))
            records.append((*_rule("mask", policy, target)[:-1], number))
        elif kind in MASKS or kind == "protect":
            records.append(_rule("protect" if kind == "protect" else "mask", policy, target))
        elif kind == "pin":
            flags = _UNFORESEEN | _OPTIONAL if policy.is_layered(target) else 0
            records.append(("pin", target, flags | _OPTIONAL * _may_be_blocked(policy, target), 0))
        elif kind == "text-mask":
            staged[target] = number = str(len(staged) + 1)
            records.append(("stage-text", f"{number}{source}", len(number)))
            records.append(("mask", target, _OPTIONAL | _READABLE | _WITH_TEXT, 0, number))
        elif kind == "staging-mask":
            records.append(("mask", target, 0, 0, 0))
        elif kind == "reopen":
            records.append(("reopen", f"{target}{source}", len(os.fsencode(target))))
        elif kind in ("passage", "passage-file", "link"):
            path = staged[target] = f"{staged[parent_of(target)]}/{os.path.basename(target)}"
            if kind == "link":
                records.append(("stage-link", f"{path}{source}", len(os.fsencode(path))))
            else:
                way = _staged_folder(policy, target) if kind == "passage" else _STAGED_FILE
                records.append(("stage", path, way))
        elif kind in ("seal", "seal-entries"):
            records.append(("seal-proc",) if kind == "seal-entries" else ("seal", target))
    return records


def _staged_folder(policy: FilePolicy, path: str) -> int:
    return _STAGED_WAY if policy.shown(path) is None else _STAGED_LISTING


def _rule(keyword: str, policy: FilePolicy, path: str) -> Record:
    entry, flags, kind = policy.entries[path], 0, 0
    if needs_placeholder(policy, path, entry):
        flags, kind = _NEEDS_PLACEHOLDER, KINDS.index(placeholder_kind(path, entry, True))
    if policy.is_layered(path):
        # The layers may have deleted or replaced it. A socket there counts as no change.
        flags |= _UNFORESEEN | _OPTIONAL * (not flags)
        kind = kind if KINDS[kind] == "link" else 0
    if entry.shown is not None:
        flags |= _READABLE | _WITH_TEXT * bool(entry.shown)
    return (keyword, path, flags, kind, 0) if keyword == "mask" else (keyword, path, flags, kind)


def _may_be_blocked(policy: FilePolicy, folder: str) -> bool:
    """Say whether another run's placeholder, which is no folder, may lie above a missing one."""
    return parent_of(folder) in policy.missing
