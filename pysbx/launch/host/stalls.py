"""Keep a network mount that has stopped answering from holding a launch past its timeout.

A process that waits for such a mount may not even be killable, so pysbx must never be that process.
Before it first looks at a path on one, a child looks there, and is abandoned if it hangs.
"""

import os
import select
import signal
import time
from _thread import get_ident

from pysbx._errors import SandboxError
from pysbx._interrupts import interruptibly
from pysbx._native.calls import spawn
from pysbx.paths.mount_table import remote_mounts, stall_checks
from pysbx.paths.resolve import is_within, resolve
from pysbx.policy.model import Glob, Profile

# However short the timeout, a mount that is merely slow gets this long.
_LEAST_SECONDS = 1.0
# The path may be in the kernel's cache, so the child also asks for a name that cannot be.
_LOOK = 'test -e "$1"; test -e "$2"'

_abandoned: list[int] = []


class MountTimeout:
    """A context in which this thread's planning raises SandboxError where it would have hung."""

    def __init__(self, timeout: float | None) -> None:
        self._timeout = timeout
        self._mounts: list[str] | None = None  # those that have yet to answer
        self._deadline = 0.0

    def __enter__(self) -> None:
        if self._timeout is not None:
            self._deadline = time.monotonic() + self._timeout
            stall_checks.setdefault(get_ident(), self)

    def __exit__(self, *_: object) -> None:
        if stall_checks and stall_checks.get(get_ident()) is self:
            del stall_checks[get_ident()]

    def __call__(self, path: str) -> None:
        for mount in [each for each in self.unasked_mounts() if is_within(path, each)]:
            seconds = max(self._deadline - time.monotonic(), _LEAST_SECONDS)
            if not _answers(path, mount, seconds):
                raise SandboxError(
                    f"the mount on {mount} does not answer, and the timeout has run out.",
                    fix="bring its server back, or detach it with umount --lazy",
                )
            self.unasked_mounts().remove(mount)

    def unasked_mounts(self) -> list[str]:
        if self._mounts is None:
            self._mounts = remote_mounts()
        return self._mounts


def check_scanned_mounts(profile: Profile) -> None:
    """Under a MountTimeout, try each remote mount that the scan for deny patterns could enter."""
    if isinstance(watch := stall_checks.get(get_ident()), MountTimeout) and watch.unasked_mounts():
        whole = [Glob(profile.workspace, "**", "")] * (profile.hide_secrets or profile.is_agent)
        for glob in (*profile.globs, *whole):
            base = resolve(glob.base).path
            has_any_depth = "**" in glob.pattern
            for mount in [each for each in watch.unasked_mounts() if is_within(each, base)]:
                depth = mount.count("/") - base.rstrip("/").count("/")
                if has_any_depth or depth <= glob.pattern.count("/") + 1:
                    watch(mount)


def _answers(path: str, mount: str, seconds: float) -> bool:
    _abandoned[:] = filter(_still_hangs, _abandoned)
    unknown = os.path.join(mount, f".pysbx-{time.monotonic_ns()}")
    reader, writer = os.pipe()
    try:
        try:
            child = spawn("/bin/sh", ["sh", "-c", _LOOK, "sh", path, unknown], [writer] * 3)
        except FileNotFoundError:
            return True
        finally:
            os.close(writer)
        poller = select.poll()
        poller.register(reader, select.POLLIN)
        try:
            return bool(interruptibly(poller.poll, min(seconds * 1000, 2**31 - 1)))
        finally:
            _abandon(child)
    finally:
        os.close(reader)


def _abandon(child: int) -> None:
    if _still_hangs(child):
        os.kill(child, signal.SIGKILL)
    for _ in range(100):
        if not _still_hangs(child):
            return
        time.sleep(0.001)
    _abandoned.append(child)


def _still_hangs(child: int) -> bool:
    """Reap the child if it has ended, and say whether it has not."""
    try:
        return os.waitpid(child, os.WNOHANG)[0] == 0
    except ChildProcessError:
        return False
