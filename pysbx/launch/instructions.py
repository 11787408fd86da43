"""Stage two's instructions. csrc/stage_two/records.h defines them."""

import os
from collections.abc import Mapping
from functools import lru_cache
from itertools import chain, repeat

from pysbx._typing import NamedTuple
from pysbx.plan.build import Plan
from pysbx.plan.environment import Variables
from pysbx.plan.files.mounts import MASKS, Mount, View
from pysbx.plan.spec import Descriptor, LaunchSpec

Record = tuple[str | int, ...]

NULL, TERMINAL = -1, -2  # the sources of a stream that are no descriptor of the launcher's
_SOURCE_CODES = {NULL: 1, TERMINAL: 2}


class Command(NamedTuple):
    arguments: list[bytes]
    streams: dict[int, int]  # from its number in the command to a descriptor, NULL or TERMINAL
    variables: Variables | None = None  # in place of the launcher's own
    directory: str | None = None
    timeout: float | None = None
    background: bool = False  # it does not get its terminal yet
    announce: bool = False  # the launcher learns its pid, and that it has started
    private_stdin: bool = False  # nobody else reads it


def encode_setup(spec: LaunchSpec, sources: Mapping[Mount, os.stat_result]) -> bytes:
    """Return the instructions for a launch. `sources` says which file each bind must show."""
    records: list[Record] = [("keep-below", spec.kept), *_network_records(spec)]
    records += [("limit", *limit) for limit in spec.plan.limits]
    if spec.view:
        records += _view_records(spec, spec.view, sources)
    records += _wall_records(spec)
    if spec.needs.warm:
        records.append(("warm",))
    return os.fsencode("".join([f"{field}\0" for record in records for field in record]))


def _network_records(spec: LaunchSpec) -> list[Record]:
    network = spec.plan.network
    records: list[Record] = [
        ("listen", 6 if ":" in listener.host else 4, listener.port, int(listener.optional))
        for listener in network.listeners
    ]
    if network.publish_ports:
        records.append(("dialer", spec.descriptors.index(Descriptor("dialer"))))
    return records


def _view_records(
    spec: LaunchSpec, view: View, sources: Mapping[Mount, os.stat_result]
) -> list[Record]:
    records: list[Record] = [("unlink", spec.stage_two_copy)] if spec.stage_two_copy else []
    for mount in view.by_bwrap:
        if mount.kind in MASKS:
            records.append(("expect-mask", mount.target))
        elif mount.kind in ("read", "write", "device"):
            file, read_only = sources[mount], int(mount.kind == "read")
            records.append(("expect-bind", mount.target, file.st_dev, file.st_ino, read_only))
    may_vanish = spec.plan.files.may_vanish
    for mount in view.by_stage_two:
        if mount.kind in MASKS:
            records.append(("mask", mount.target, int(mount.target in may_vanish)))
        else:
            is_proc = mount.kind == "seal-entries"
            records.append(("seal-proc",) if is_proc else (mount.kind, mount.target))
    return records


def _wall_records(spec: LaunchSpec) -> list[Record]:
    if spec.filter is None:
        return [("unconfined",)]
    records: list[Record] = [("filter", spec.filter.hex())]
    if ruleset := spec.plan.ruleset:
        records.append(("landlock", ruleset.handled, ruleset.scoped))
        records += [("grant", path, rights) for path, rights in ruleset.grants]
        records += [("grant-fd", spec.descriptors.index(name), to) for name, to in spec.grants]
    if spec.reports_calls:
        records.append(("report-denials",))
    if spec.capabilities or not spec.view:  # otherwise bwrap has dropped them all
        records.append(("drop-capabilities",))
    return records


def command_directory(plan: Plan, command: Command) -> str:
    if command.directory is None:
        return plan.directory
    return os.path.join(plan.profile.workspace, command.directory)


def encode_command(plan: Plan, command: Command, feed: bool, pty: int | None = None) -> bytes:
    """Return the instructions for one command. `pty` is its place among the descriptors sent."""
    directory = command_directory(plan, command)
    variables = plan.environment.apply(command.variables, directory)
    program = command.arguments[0]
    fields = [b"directory", os.fsencode(directory)]
    if b"/" in program:
        fields += (b"program", program)
    else:
        fields += _programs(variables.get(b"PATH", b"/bin:/usr/bin"), program)
    for argument in command.arguments:
        fields += (b"argument", argument)
    fields += chain.from_iterable(zip(repeat(b"variable"), map(b"=".join, variables.items())))
    for target, source in sorted(command.streams.items()):
        fields += (b"stream", b"%d" % target, b"%d" % _SOURCE_CODES.get(source, 0))
    if command.timeout is not None:
        fields += (b"timeout", b"%d" % max(1, min(command.timeout * 1000, 2**50)))
    if feed:
        fields.append(b"feed")
    if pty is not None:
        fields += (b"terminal", b"%d" % pty)
    if command.background:
        fields.append(b"background")
    if command.announce:
        fields.append(b"announce")
    encoded = b"\0".join(fields) + b"\0"
    # A stray NUL would let an argument pass for an instruction.
    if encoded.count(0) != len(fields):
        raise ValueError("embedded null byte")
    return encoded


@lru_cache(maxsize=32)
def _programs(path: bytes, name: bytes) -> tuple[bytes, ...]:
    """Return a record for each place where the keeper should look for a program."""
    places = [(folder or b".") + b"/" + name for folder in path.split(b":")]
    return tuple([field for place in places for field in (b"program", place)])
