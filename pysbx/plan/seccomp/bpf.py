"""Compile the syscall table with the assembler in the C core."""

from functools import cache
from itertools import count

from pysbx._errors import HostError
from pysbx._native._core import ffi, lib
from pysbx._native.calls import checked
from pysbx.plan.seccomp import syscalls
from pysbx.plan.seccomp.numbers import AUDIT_ARCHITECTURES, numbers_on
from pysbx.plan.seccomp.syscalls import FilterMode, Test

Operation = tuple[int, int, int]  # opcode, value, label


@cache
def compile_filter(mode: FilterMode, machine: str, can_report: bool) -> bytes:
    if machine not in AUDIT_ARCHITECTURES:
        raise HostError(f"pysbx has no seccomp filter for {machine}.", fix="use x86-64 or aarch64")
    labels, numbers = count(), numbers_on(machine)
    operations: list[Operation] = [(lib.SBX_LOAD_NUMBER, 0, 0)]
    for rule in syscalls.syscall_rules(mode):
        is_quiet = rule.verdict == syscalls.REPORT and not can_report
        is_named, next_rule = next(labels), next(labels)
        named = [numbers[call] for call in rule.calls if call in numbers]
        operations += [(lib.SBX_IF_EQUAL, number, is_named) for number in named[1:]]
        operations += [(lib.SBX_IF_NOT_EQUAL, named[0], next_rule), (lib.SBX_LABEL, 0, is_named)]
        for test in rule.tests:
            operations += _require(test, next(labels), next_rule)
        operations.append((lib.SBX_RETURN, syscalls.REFUSE if is_quiet else rule.verdict, 0))
        operations.append((lib.SBX_LABEL, 0, next_rule))
        if rule.tests:
            operations.append((lib.SBX_LOAD_NUMBER, 0, 0))
    operations.append((lib.SBX_RETURN, syscalls.ALLOW, 0))
    return assemble(AUDIT_ARCHITECTURES[machine], operations)


def _require(test: Test, holds: int, fails: int) -> list[Operation]:
    load: list[Operation] = [(lib.SBX_LOAD_ARG, test.argument, 0)]
    if test.mask is not None:
        load.append((lib.SBX_AND, test.mask, 0))
    if test.relation == "not in":
        return load + [(lib.SBX_IF_EQUAL, value, fails) for value in test.values]
    jump = lib.SBX_IF_EQUAL if test.relation == "in" else lib.SBX_IF_ANY_BIT
    jumps = [(jump, value, holds) for value in test.values]
    return [*load, *jumps, (lib.SBX_GOTO, 0, fails), (lib.SBX_LABEL, 0, holds)]


def assemble(architecture: int, operations: list[Operation]) -> bytes:
    program = bytearray(lib.SBX_MAX_INSTRUCTIONS * lib.SBX_INSTRUCTION_SIZE)
    length = lib.sbx_assemble(
        architecture,
        operations,
        len(operations),
        ffi.from_buffer(program),
        lib.SBX_MAX_INSTRUCTIONS,
    )
    return bytes(program[: checked(length) * lib.SBX_INSTRUCTION_SIZE])
