"""Start threads even where a seccomp filter answers clone3 with EPERM.

glibc falls back to clone only after ENOSYS, and some containers' filters are older than that rule.
"""

import _thread
import os
from collections.abc import Callable

from pysbx._native._core import lib
from pysbx.plan.seccomp.bpf import assemble
from pysbx.plan.seccomp.numbers import AUDIT_ARCHITECTURES, numbers_on
from pysbx.plan.seccomp.syscalls import ABSENT, ALLOW


def start_thread(function: Callable[[], object]) -> bool:
    """Run a function in a new thread, and say whether there was room for one."""
    return try_thread(function) or (_make_clone3_absent() and try_thread(function))


def try_thread(function: Callable[[], object]) -> bool:
    """Do the same, without changing this process."""
    try:
        _thread.start_new_thread(function, ())
    except RuntimeError:
        return False
    return True


def _make_clone3_absent() -> bool:
    """Add a filter that refuses clone3 with ENOSYS. Of two errnos, the newer filter's counts."""
    machine = os.uname().machine
    if machine not in AUDIT_ARCHITECTURES:
        return False
    operations = [
        (lib.SBX_LOAD_NUMBER, 0, 0),
        (lib.SBX_IF_NOT_EQUAL, numbers_on(machine)["clone3"], 0),
        (lib.SBX_RETURN, ABSENT, 0),
        (lib.SBX_LABEL, 0, 0),
        (lib.SBX_RETURN, ALLOW, 0),
    ]
    program = assemble(AUDIT_ARCHITECTURES[machine], operations)
    length = len(program) // lib.SBX_INSTRUCTION_SIZE
    return lib.sbx_no_new_privs() == lib.sbx_seccomp_install(program, length, 0) == 0
