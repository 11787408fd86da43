"""Stage two's instructions. csrc/init/records.h defines them."""

import os
from collections.abc import Iterable

from pysbx._typing import NamedTuple
from pysbx.plan import landlock
from pysbx.plan.build import Plan
from pysbx.plan.environment import Variables
from pysbx.plan.files.view import INIT_COPY, PROC_ENTRIES, View
from pysbx.plan.seccomp.bpf import compile_filter

Record = tuple[str | int, ...]

NULL, TERMINAL = -1, -2  # the sources of a stream that are no descriptor of the launcher's
_SOURCE_CODES = {NULL: 1, TERMINAL: 2}
_STREAM_RIGHTS = {
    os.O_RDONLY: landlock.READ_FILE,
    os.O_WRONLY: landlock.WRITE_FILE | landlock.TRUNCATE,
    os.O_RDWR: landlock.READ_FILE | landlock.WRITE_FILE | landlock.TRUNCATE | landlock.IOCTL_DEV,
}


class Command(NamedTuple):
    arguments: list[bytes]
    streams: dict[int, int]  # from its number in the command to a descriptor, NULL or TERMINAL
    variables: Variables | None = None  # in place of the launcher's own
    directory: str | None = None
    timeout: float | None = None
    background: bool = False  # it does not get its terminal yet
    announce: bool = False  # the launcher learns its pid, and that it has started
    private_stdin: bool = False  # nobody else reads it


def encode(records: Iterable[Record]) -> bytes:
    return os.fsencode("".join([f"{field}\0" for record in records for field in record]))


def view_records(plan: Plan, view: View) -> list[Record]:
    records: list[Record] = [("unlink", INIT_COPY)] if view.copies_init else []
    records += [("expect-mask", path) for path in view.bwrap_masks]
    records += [("seal-proc",) if path == PROC_ENTRIES else ("seal", path) for path in view.seals]
    records += [("pin", path) for path in view.pins]
    records += [("mask", path, int(path in plan.files.may_vanish)) for path in view.masks]
    if view.holds_capabilities:
        records.append(("drop-capabilities",))
    return records


def wall_records(plan: Plan, warm: bool) -> list[Record]:
    records: list[Record] = [("limit", *limit) for limit in plan.limits]
    for listener in plan.network.listeners:
        version = 6 if ":" in listener.host else 4
        records.append(("listen", version, listener.port, int(listener.optional)))
    if plan.filter is None:
        return [*records, ("unconfined",)]
    if plan.ruleset:
        records.append(("landlock", plan.ruleset.handled, plan.ruleset.scoped))
        records += [("grant", path, rights) for path, rights in plan.ruleset.grants]
    # Outside a PID namespace a command can outlive its listener, and would then get ENOSYS.
    can_report = plan.backend == "bwrap"
    mode = plan.filter._replace(cold=can_report and not warm)
    records.append(("filter", compile_filter(mode, plan.host.machine, can_report).hex()))
    records.append(("report-denials",) if can_report else ("drop-capabilities",))
    return records


def stream_rights(plan: Plan, access_mode: int) -> int:
    """What Landlock must grant, for /dev/stdout and its kin to open as the descriptor did."""
    return _STREAM_RIGHTS.get(access_mode, 0) & plan.ruleset.handled if plan.ruleset else 0


def command_directory(plan: Plan, command: Command) -> str:
    if command.directory is None:
        return plan.directory
    return os.path.join(plan.profile.workspace, command.directory)


def encode_command(plan: Plan, command: Command, feed: bool) -> bytes:
    directory = command_directory(plan, command)
    variables = plan.environment.apply(command.variables, directory)
    program = command.arguments[0]
    fields = [b"directory", os.fsencode(directory)]
    if b"/" in program:
        fields += (b"program", program)
    else:
        for folder in variables.get(b"PATH", b"/bin:/usr/bin").split(b":"):
            fields += (b"program", (folder or b".") + b"/" + program)
    for argument in command.arguments:
        fields += (b"argument", argument)
    for name, value in variables.items():
        fields += (b"variable", name + b"=" + value)
    for target, source in sorted(command.streams.items()):
        fields += (b"stream", b"%d" % target, b"%d" % _SOURCE_CODES.get(source, 0))
    if command.timeout is not None:
        fields += (b"timeout", b"%d" % max(1, min(command.timeout * 1000, 2**50)))
    if feed:
        fields.append(b"feed")
    if command.background:
        fields.append(b"background")
    if command.announce:
        fields.append(b"announce")
    encoded = b"\0".join(fields) + b"\0"
    # A stray NUL would let an argument pass for an instruction.
    if encoded.count(0) != len(fields):
        raise ValueError("embedded null byte")
    return encoded
