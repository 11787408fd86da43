import errno

import pytest
from support.bpf import AARCH64, ALLOW, ERRNO, I386, X86_64, Filter

from pysbx._native._core import lib
from pysbx.plan.seccomp.bpf import assemble

LOAD = (lib.SBX_LOAD_NUMBER, 0, 0)
PASS = (lib.SBX_RETURN, ALLOW, 0)
STOP = (lib.SBX_RETURN, ERRNO | 1, 0)


def label(name):
    return (lib.SBX_LABEL, 0, name)


def jump_over(count, opcode=lib.SBX_IF_EQUAL):
    return [LOAD, (opcode, 7, 1), *[PASS] * count, label(1), STOP]


@pytest.mark.parametrize("architecture", [X86_64, AARCH64])
def test_the_longest_conditional_jump_lands_on_its_label(architecture):
    program = Filter(assemble(architecture, jump_over(255)))
    assert program.verdict(architecture, 7) == ERRNO | 1
    assert program.verdict(architecture, 8) == ALLOW


def test_goto_has_no_such_limit():
    assert Filter(assemble(X86_64, jump_over(1000, lib.SBX_GOTO))).verdict(X86_64, 0) == ERRNO | 1


@pytest.mark.parametrize("index", range(6))
def test_each_argument_can_be_masked_and_tested(index):
    test = [(lib.SBX_LOAD_ARG, index, 0), (lib.SBX_AND, 0xF0, 0), (lib.SBX_IF_EQUAL, 0x20, 1)]
    program = Filter(assemble(X86_64, [*test, PASS, label(1), STOP]))
    for position in range(6):
        arguments = [0] * position + [0xAB_0000_002F]
        assert (program.verdict(X86_64, 0, *arguments) != ALLOW) == (position == index)


@pytest.mark.parametrize(
    ("operations", "error"),
    [
        (jump_over(256), errno.ERANGE),
        ([label(1), LOAD, (lib.SBX_GOTO, 0, 1), PASS], errno.ERANGE),
        ([(lib.SBX_GOTO, 0, 5), PASS], errno.ENOENT),
        ([label(1), label(1), PASS], errno.EEXIST),
        ([label(lib.SBX_MAX_LABELS), PASS], errno.EINVAL),
        ([(lib.SBX_LOAD_ARG, 6, 0), PASS], errno.EINVAL),
        ([(99, 0, 0), PASS], errno.EINVAL),
        ([PASS, LOAD], errno.EINVAL),
        ([], errno.EINVAL),
        ([PASS] * lib.SBX_MAX_INSTRUCTIONS, errno.E2BIG),
    ],
)
def test_a_bad_program_is_refused(operations, error):
    with pytest.raises(OSError, match=rf"Errno {error}\]"):
        assemble(X86_64, operations)


def test_an_unknown_architecture_is_refused():
    with pytest.raises(OSError, match=rf"Errno {errno.ENOTSUP}\]"):
        assemble(I386, [PASS])
