"""A command, and its instructions, as csrc/stage_two/command_records.h defines them."""

import os

from pysbx._typing import NamedTuple
from pysbx.plan.build import Plan
from pysbx.plan.environment import Variables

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
    extra_variables: Variables | None = None  # on top of `variables`, or of the launcher's own
    serves_files: bool = False  # it is a file server, and no program


def command_directory(plan: Plan, command: Command) -> str:
    if command.directory is None:
        return plan.directory
    return os.path.join(plan.profile.workspace, command.directory)


def encode_command(plan: Plan, command: Command, feed: bool, pty: int | None = None) -> bytes:
    """Return the instructions for one command. `pty` is its place among the descriptors sent."""
    directory = command_directory(plan, command)
    variables = plan.environment.apply(_given_variables(plan, command, directory), directory)
    fields = [b"directory", os.fsencode(directory)]
    for argument in command.arguments:
        fields += (b"argument", argument)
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
    if command.serves_files:
        return _joined([*fields, b"serve-files"])
    return _joined(fields) + _program_and_variables(command.arguments[0], variables)


def _given_variables(plan: Plan, command: Command, directory: str) -> Variables | None:
    if command.extra_variables is None:
        return command.variables
    base = command.variables
    if base is None:
        base = os.environb.copy() if plan.environment.inherit else {}
        if b"PWD" in base:
            base[b"PWD"] = os.fsencode(directory)
    return base | command.extra_variables


def _program_and_variables(program: bytes, variables: Variables) -> bytes:
    """Encode the longest part of a command. It is seldom new, so the last answer is kept."""
    global _last  # noqa: PLW0603
    question, encoded = _last
    if question != (now := (program, [*variables], variables)):  # their order shows too
        folders = variables.get(b"PATH", b"/bin:/usr/bin").split(b":")
        places = [program] if b"/" in program else [(at or b".") + b"/" + program for at in folders]
        fields = [field for place in places for field in (b"program", place)]
        for name, value in variables.items():
            fields += (b"variable", name + b"=" + value)
        encoded = _joined(fields)
        _last = now, encoded
    return encoded


def _joined(fields: list[bytes]) -> bytes:
    encoded = b"\0".join(fields) + b"\0"
    # A stray NUL would let an argument pass for an instruction.
    if encoded.count(0) != len(fields):
        raise ValueError("embedded null byte")
    return encoded


_last: tuple[object, bytes] = None, b""
