"""Compile the syscall table with the assembler in the C core."""

from collections.abc import Iterator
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
    rules, first_rule = syscalls.syscall_rules(mode), next(labels)
    ruled = {numbers[call] for rule in rules for call in rule.calls if call in numbers}
    operations += [*_sift(sorted(ruled), first_rule, labels), (lib.SBX_LABEL, 0, first_rule)]
    for rule in rules:
        is_quiet = rule.verdict == syscalls.REPORT and not can_report
        is_named, next_rule = next(labels), next(labels)
        if not (named := [numbers[call] for call in rule.calls if call in numbers]):
            continue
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


def _sift(ruled: list[int], to: int, labels: Iterator[int], bit: int = 4) -> list[Operation]:
    """Allow each call that no rule names, in a few steps, and send the others to a label.

    To install a filter, the kernel runs it once for every call. Three of a number's bits pick the
    short list that it is compared with, which halves that time.
    """
    if not bit:
        jumps = [(lib.SBX_IF_EQUAL, number, to) for number in ruled]
        return [*jumps, (lib.SBX_RETURN, syscalls.ALLOW, 0)]
    has_bit = next(labels)
    return [
        (lib.SBX_IF_ANY_BIT, bit, has_bit),
        *_sift([number for number in ruled if not number & bit], to, labels, bit // 2),
        (lib.SBX_LABEL, 0, has_bit),
        *_sift([number for number in ruled if number & bit], to, labels, bit // 2),
    ]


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
