"""Stage two's instructions for setting a sandbox up. csrc/stage_two/records.h defines them."""

import os
from collections.abc import Mapping

from pysbx.launch.view_records import view_records
from pysbx.launch.wall_records import Record, wall_records
from pysbx.plan.files.mounts import Mount
from pysbx.plan.limits import RLIMIT_NPROC
from pysbx.plan.spec import Descriptor, LaunchSpec


def encode_setup(spec: LaunchSpec, sources: Mapping[Mount, os.stat_result]) -> bytes:
    """Return the instructions for a launch. `sources` says which file each bind must show."""
    records: list[Record] = [("keep-below", spec.kept), *_network_records(spec)]
    # The mender counts as one of the sandbox's processes once it has joined the namespaces.
    menders = int(spec.has_mender and bool(spec.view and spec.view.is_mendable))
    for resource, soft, hard in spec.plan.limits:
        extra = menders * (resource == RLIMIT_NPROC)
        records.append(("limit", resource, soft + extra, hard + extra))
    if spec.view:
        records += view_records(spec, spec.view, sources)
    records += wall_records(spec)
    if spec.needs.warm:
        records.append(("warm",))
    return os.fsencode("".join([f"{field}\0" for record in records for field in record]))


def _network_records(spec: LaunchSpec) -> list[Record]:
    network = spec.plan.network
    records: list[Record] = [
        ("listen", 6 if ":" in listener.host else 4, listener.port, int(listener.optional))
        for listener in network.listeners
    ]
    if Descriptor("dialer") in spec.descriptors:
        records.append(("dialer", spec.descriptors.index(Descriptor("dialer"))))
    return records
