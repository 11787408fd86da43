"""A command, and its instructions, as csrc/stage_two/command_records.h defines them."""

import os
from typing import NamedTuple

from pysbx.plan.build import Plan
from pysbx.plan.environment import Variables

NULL, TERMINAL = -1, -2  # the sources of a stream that are no descriptor of the launcher's
_SOURCE_CODES = {NULL: b"1", TERMINAL: b"2"}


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
    linger_ms: int = 0  # in a cold sandbox, how long what it leaves running has to end unaided
    umask: int | None = None  # in place of the one that the sandbox started with


def command_directory(plan: Plan, command: Command) -> str:
    if command.directory is None:
        return plan.directory
    return os.path.join(plan.files.workspace, command.directory)


def encode_command(plan: Plan, command: Command, feed: bool, pty: int | None = None) -> bytes:
    """Return the instructions for one command. `pty` is its place among the descriptors sent."""
    global _last_setting  # noqa: PLW0603
    arguments, streams, variables, directory, timeout, background, announce, *_ = command
    fields: list[bytes] = []
    for argument in _without_secrets(plan, command, arguments):
        fields += (b"argument", argument)
    for target in sorted(streams):
        fields += (b"stream", b"%d" % target, _SOURCE_CODES.get(streams[target], b"0"))
    if timeout is not None:
        fields += (b"timeout", b"%d" % max(1, min(timeout * 1000, 2**50)))
    if command.linger_ms:
        fields += (b"linger", b"%d" % command.linger_ms)
    if command.umask is not None:
        fields += (b"umask", b"%d" % command.umask)
    if feed:
        fields.append(b"feed")
    if pty is not None:
        fields += (b"terminal", b"%d" % pty)
    if background:
        fields.append(b"background")
    if announce:
        fields.append(b"announce")
    if command.serves_files:
        return _joined([*fields, b"serve-files"])
    # The longest part of a command is seldom new, so the last answer is kept.
    source = os.environb._data if variables is None else variables  # type: ignore[attr-defined]
    given = (arguments[0], directory, variables is None, command.extra_variables, [*source])
    last_plan, last_given, last_source, setting = _last_setting
    if last_plan is not plan or given != last_given or source != last_source:
        source = source.copy()  # before it is read, as another thread may be changing it
        setting = _encode_setting(plan, command)
        _last_setting = plan, given, source, setting
    return _joined(fields) + setting


def _encode_setting(plan: Plan, command: Command) -> bytes:
    """Encode the folder, the places where the program may be, and the variables."""
    program, directory = command.arguments[0], command_directory(plan, command)
    variables = plan.environment.apply(_given_variables(plan, command, directory), directory)
    if extra := command.extra_variables:  # which win over set_env, and over no other rule
        preset = {os.fsencode(name) for name, _ in plan.profile.environment.set}
        variables |= {name: extra[name] for name in preset & extra.keys() & variables.keys()}
    folders = variables.get(b"PATH", b"/bin:/usr/bin").split(b":")
    places = [program] if b"/" in program else [(at or b".") + b"/" + program for at in folders]
    fields = [b"directory", os.fsencode(directory)]
    fields += [field for place in places for field in (b"program", place)]
    for pair in _without_secrets(plan, command, [*map(b"=".join, variables.items())]):
        fields += (b"variable", pair)
    return _joined(fields)


def _without_secrets(plan: Plan, command: Command, texts: list[bytes]) -> list[bytes]:
    for secret in plan.network.secrets:
        given = (command.variables or {}, command.extra_variables or {})
        texts = secret.conceal(texts, os.environb.copy(), *given)
    return texts


def _given_variables(plan: Plan, command: Command, directory: str) -> Variables | None:
    if command.extra_variables is None:
        return command.variables
    base = command.variables
    if base is None:
        base = os.environb.copy() if plan.environment.inherit else {}
        if b"PWD" in base:
            base[b"PWD"] = os.fsencode(directory)
    return base | command.extra_variables


def _joined(fields: list[bytes]) -> bytes:
    encoded = b"\0".join(fields) + b"\0"
    # A stray NUL would let an argument pass for an instruction.
    if encoded.count(0) != len(fields):
        raise ValueError("embedded null byte")
    return encoded


_last_setting: tuple[object, object, object, bytes] = None, None, None, b""
