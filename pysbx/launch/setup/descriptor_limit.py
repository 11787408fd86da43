"""Make room for a launch that opens more descriptors than the soft limit allows.

Each writable folder takes several, and the usual soft limit of 1,024 is there only for programs
that use select(). So it is raised while such a sandbox is set up, and then put back.
"""

import _thread
import os
from contextlib import ExitStack

from pysbx.plan.build import Plan
from pysbx.plan.spec import LaunchSpec

_RLIMIT_NOFILE = 7
_UNLIMITED = 2**64 - 1
# A launch with no more than this does without, so that it never touches the limit.
_FEW_DESCRIPTORS = 32

_lock = _thread.allocate_lock()
_borrowers = 0
_own_limit = 0  # the program's soft limit, while there are borrowers


def with_own_limit(plan: Plan) -> Plan:
    """Return a plan whose commands get the program's soft limit, even if it is raised just now."""
    with _lock:
        soft = _soft_limit()
    return plan._replace(limits=(*plan.limits, (_RLIMIT_NOFILE, soft, _UNLIMITED)))


def room_for(spec: LaunchSpec) -> ExitStack:
    """Return a context in which the launch's descriptors fit, if the hard limit lets them."""
    global _borrowers, _own_limit  # noqa: PLW0603
    count = len(spec.descriptors)
    with ExitStack() as room:
        if count > _FEW_DESCRIPTORS and count * 4 > _soft_limit():
            import resource

            with _lock:
                _own_limit = _soft_limit()
                hard = resource.getrlimit(_RLIMIT_NOFILE)[1]
                resource.setrlimit(_RLIMIT_NOFILE, (hard, hard))
                _borrowers += 1
            room.callback(_give_back)
            # The spawn may need a second copy of each descriptor.
            _occupy_numbers_below(min(_own_limit, hard - 2 * count - _FEW_DESCRIPTORS), room)
        return room.pop_all()


def _soft_limit() -> int:
    return _own_limit if _borrowers else os.sysconf("SC_OPEN_MAX")


def _occupy_numbers_below(end: int, room: ExitStack) -> None:
    """Push the launch's descriptors past `end`, so that those which stay open take no number that
    the program can use once its limit is back."""
    while (fd := os.open("/", os.O_RDONLY)) < end:
        room.callback(os.close, fd)
    os.close(fd)


def _give_back() -> None:
    global _borrowers  # noqa: PLW0603
    with _lock:
        _borrowers -= 1
        if not _borrowers:
            _restore()


def _restore() -> None:
    import resource

    hard = resource.getrlimit(_RLIMIT_NOFILE)[1]
    resource.setrlimit(_RLIMIT_NOFILE, (min(_own_limit, hard), hard))


def _reset_in_child() -> None:
    """A fork has none of the threads that would have put the limit back."""
    global _lock, _borrowers
    if _borrowers:
        _restore()
    _lock, _borrowers = _thread.allocate_lock(), 0


os.register_at_fork(after_in_child=_reset_in_child)
