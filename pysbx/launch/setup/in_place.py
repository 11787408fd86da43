"""Apply a plan that needs no view to the calling process, as stage two would to itself."""

import errno
import os
import stat

from pysbx._errors import HostError, SandboxError
from pysbx._native._core import lib
from pysbx._native.calls import access_mode, checked, open_exact
from pysbx._records import Layer
from pysbx.plan.build import Plan
from pysbx.plan.gaps import Gap
from pysbx.plan.landlock import ALL_THREADS_ABI, Ruleset, stream_rights
from pysbx.plan.spec import LaunchSpec
from pysbx.report.walls import describe_walls

# Every thread or none, and a failure is an errno rather than a thread's id.
_SECCOMP_ALL_THREADS = 1 | 16


def require_all_threads(plan: Plan) -> None:
    if plan.ruleset and plan.host.landlock_abi < ALL_THREADS_ABI and _is_threaded():
        raise HostError(
            f"other threads are running, and confining them takes Landlock ABI {ALL_THREADS_ABI}.",
            fix="call confine before any thread starts",
        )


def restrict_this_process(spec: LaunchSpec) -> dict[str, Layer]:
    plan, threaded = spec.plan, _is_threaded()
    gaps = [gap for gap in spec.gaps if gap.code != "no-pid-namespace"]  # there is no tree to end
    if threaded and lib.sbx_holds_capabilities():
        gaps.append(Gap("seccomp", "threads-keep-capabilities"))
    try:
        _apply(spec, threaded)
    except OSError as error:
        raise SandboxError(
            f"cannot confine this process: {error}.",
            fix="it may be partly confined, so do not go on",
        ) from None
    variables = plan.environment.apply(None, plan.directory)
    variables.pop(b"PWD", None)
    for name in set(os.environb) - set(variables) - {b"PWD"}:
        del os.environb[name]
    os.environb.update(variables)
    return describe_walls(spec.walls, tuple(gaps))


def _is_threaded() -> bool:
    try:
        return len(os.listdir("/proc/self/task")) > 1
    except OSError:
        return True


def _apply(spec: LaunchSpec, threaded: bool) -> None:
    plan, program = spec.plan, spec.filter
    for limit in plan.limits:
        checked(lib.sbx_lower_limit(*limit))
    if program is None:
        return
    checked(lib.sbx_no_new_privs())
    if plan.ruleset:
        _enforce(plan, plan.ruleset, threaded)
    length = len(program) // lib.SBX_INSTRUCTION_SIZE
    checked(lib.sbx_drop_capabilities())  # first, as a filter may only pretend to
    checked(lib.sbx_seccomp_install(program, length, _SECCOMP_ALL_THREADS))


def _enforce(plan: Plan, wanted: Ruleset, all_threads: bool) -> None:
    ruleset = checked(lib.sbx_landlock_create(wanted.handled, wanted.scoped))
    try:
        for path, rights in wanted.grants:
            fd = open_exact(path)
            try:
                checked(lib.sbx_landlock_grant(ruleset, fd, rights), path)
            finally:
                os.close(fd)
        for fd in (0, 1, 2):
            _grant_stream(plan, ruleset, fd)
        checked(lib.sbx_landlock_enforce(ruleset, all_threads))
    finally:
        os.close(ruleset)


def _grant_stream(plan: Plan, ruleset: int, fd: int) -> None:
    """Keep /dev/stdout and its kin working. A grant on a folder would cover all below it."""
    try:
        if os.get_inheritable(fd) and not stat.S_ISDIR(os.fstat(fd).st_mode):
            rights = stream_rights(plan.ruleset, access_mode(fd))
            checked(lib.sbx_landlock_grant(ruleset, fd, rights))
    except OSError as error:
        if error.errno not in (errno.EBADF, errno.EBADFD):  # closed, or a pipe or a socket
            raise
