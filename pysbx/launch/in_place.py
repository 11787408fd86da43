"""Apply a plan that needs no view to the calling process, as stage two would to itself."""

import os

from pysbx._errors import HostError, SandboxError
from pysbx._native._core import lib
from pysbx._native.calls import checked, open_exact
from pysbx._records import Layer
from pysbx.plan.bpf import compile_filter
from pysbx.plan.landlock import ALL_THREADS_ABI, Ruleset
from pysbx.plan.launch import Plan
from pysbx.plan.layers import enforced_layers

# Every thread or none, and a failure is an errno rather than a thread's id.
_SECCOMP_ALL_THREADS = 1 | 16


def restrict_this_process(plan: Plan) -> dict[str, Layer]:
    try:
        threaded = len(os.listdir("/proc/self/task")) > 1
    except OSError:
        threaded = True
    if plan.ruleset and threaded and plan.host.landlock_abi < ALL_THREADS_ABI:
        raise HostError(
            f"other threads are running, and confining them takes Landlock ABI {ALL_THREADS_ABI}.\n"
            "call confine before any thread starts, or pass reexec=True and backend='bwrap'"
        )
    layers = enforced_layers(plan)
    if plan.filter and threaded and lib.sbx_holds_capabilities():
        lack = "threads that were already running keep their capabilities"
        layers["seccomp"] = Layer(False, (*layers["seccomp"].lacks, lack))
    try:
        _apply(plan, threaded)
    except OSError as error:
        raise SandboxError(
            f"cannot confine this process: {error}.\nit may be partly confined, so do not go on"
        ) from None
    variables = plan.environment.apply(None, plan.directory)
    variables.pop(b"PWD", None)
    for name in set(os.environb) - set(variables) - {b"PWD"}:
        del os.environb[name]
    os.environb.update(variables)
    return layers


def _apply(plan: Plan, threaded: bool) -> None:
    for limit in plan.limits:
        checked(lib.sbx_lower_limit(*limit))
    if plan.filter is None:
        return
    program = compile_filter(plan.filter, plan.host.machine, can_report=False)
    checked(lib.sbx_no_new_privs())
    if plan.ruleset:
        _enforce(plan.ruleset, threaded)
    length = len(program) // lib.SBX_INSTRUCTION_SIZE
    checked(lib.sbx_seccomp_install(program, length, _SECCOMP_ALL_THREADS))
    checked(lib.sbx_drop_capabilities())


def _enforce(wanted: Ruleset, all_threads: bool) -> None:
    ruleset = checked(lib.sbx_landlock_create(wanted.handled, wanted.scoped))
    try:
        for path, rights in wanted.grants:
            fd = open_exact(path)
            try:
                checked(lib.sbx_landlock_grant(ruleset, fd, rights), path)
            finally:
                os.close(fd)
        checked(lib.sbx_landlock_enforce(ruleset, all_threads))
    finally:
        os.close(ruleset)
