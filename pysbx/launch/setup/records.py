"""Stage two's instructions for setting a sandbox up. csrc/stage_two/records.h defines them."""

import os
from collections.abc import Mapping

from pysbx.launch.setup.view_records import view_records
from pysbx.launch.setup.wall_records import Record, wall_records
from pysbx.paths.placeholder_kinds import KINDS
from pysbx.paths.resolve import is_within
from pysbx.plan.files.mounts import Mount
from pysbx.plan.limits import RLIMIT_NPROC
from pysbx.plan.spec import Descriptor, LaunchSpec
from pysbx.policy.git_write import GitCopy


def encode_setup(spec: LaunchSpec, sources: Mapping[Mount, os.stat_result]) -> bytes:
    """Return the instructions for a launch. `sources` says which file each bind must show."""
    records: list[Record] = [("keep-below", spec.kept), *_network_records(spec)]
    # The mount watcher counts as one of the sandbox's processes once it has joined the namespaces.
    mount_watchers = int(spec.has_mount_watcher and bool(spec.view and spec.view.is_repairable))
    for resource, soft, hard in spec.plan.limits:
        extra = mount_watchers * (resource == RLIMIT_NPROC)
        records.append(("limit", resource, soft + extra, hard + extra))
    if spec.view:
        mounts = view_records(spec, spec.view, sources)
        git = spec.plan.git
        records += _around_a_copy(spec, mounts, git) if isinstance(git, GitCopy) else mounts
    records += wall_records(spec)
    if spec.needs.warm:
        records.append(("warm",))
    return os.fsencode("".join([f"{field}\0" for record in records for field in record]))


def _around_a_copy(spec: LaunchSpec, records: list[Record], git: GitCopy) -> list[Record]:
    """Let the git folder's private copy cover its protection. No symlink needs a rule there."""
    copy = os.stat(git.copy)
    aliases = spec.plan.files.aliases
    kept: list[Record] = []
    for record in records:
        match record:
            case ("protect", str(path), int(flags), _) if path == git.target:
                folder = KINDS.index("folder")
                kept.append(("stand-in", path, flags, folder, copy.st_dev, copy.st_ino))
            case ("protect", str(path), *_) if path in aliases and (
                is_within(path, git.target) or is_within(aliases[path][1], git.target)
            ):
                continue
            case _:
                kept.append(record)
    return kept


def _network_records(spec: LaunchSpec) -> list[Record]:
    network = spec.plan.network
    records: list[Record] = [
        ("listen", 6 if ":" in listener.host else 4, listener.port, int(listener.optional))
        if listener.kind == "tcp"
        else ("udp-socket",)
        for listener in network.listeners
    ]
    if Descriptor("dialer") in spec.descriptors:
        records.append(("dialer", spec.descriptors.index(Descriptor("dialer"))))
    return records
