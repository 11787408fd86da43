"""The first process of a sandbox: bwrap, or stage two itself where there is no view."""

from __future__ import annotations

import errno
import os
import signal
from contextlib import ExitStack, suppress
from typing import TYPE_CHECKING

from pysbx import _native
from pysbx._errors import SHORTAGES
from pysbx._native import calls
from pysbx._native._core import lib
from pysbx._native.calls import spawn
from pysbx.launch import events
from pysbx.launch.channel import Channel, socket_pair
from pysbx.launch.failures import NotExecutedError
from pysbx.launch.setup.bundled_bwrap import open_bundled
from pysbx.launch.setup.sources import open_source
from pysbx.plan.files.mounts import Mount
from pysbx.plan.spec import Descriptor, LaunchSpec

if TYPE_CHECKING:
    from collections.abc import Sequence

_LAST_WORDS_MS = 5000
_SETUP_CHECK_MS = 100


class StageOne:
    """Starts the process. Stage two does nothing until `brief`, so the launcher can work meanwhile.

    `sources` says which file each of bwrap's binds was opened at.
    """

    def __init__(self, spec: LaunchSpec, streams: Sequence[int]) -> None:
        self.pid: int | None = None
        self.sources: dict[Mount, os.stat_result] = {}
        self._pidfd: int | None = None  # the host program may reap it, and free its pid
        self._kept: dict[str, int] = {}  # the launcher's own descriptors, by role
        ours, theirs = socket_pair()
        self.channel = Channel(ours)
        try:
            with ExitStack() as lent:
                lent.callback(theirs.close)
                self._kept["log"] = calls.memory_file()
                self._kept["instructions"] = calls.memory_file()
                descriptors = []
                for name in spec.descriptors:
                    if (fd := self._open(name, spec)) is not None:
                        lent.callback(os.close, fd)
                    elif name.role == "channel":
                        fd = theirs.fileno()
                    else:
                        fd = self._borrow(name, streams)
                    descriptors.append(fd)
                    if isinstance(name.subject, Mount) and name.subject.source:
                        self.sources[name.subject] = os.fstat(fd)
                self._execute(spec, descriptors)
            if self.pid and not spec.bwrap:
                with suppress(ProcessLookupError):
                    self._pidfd = calls.pidfd_of(self.pid)
        except BaseException:
            self.end()
            raise

    def __getitem__(self, role: str) -> int:
        return self._kept[role]

    def take(self, role: str) -> int | None:
        """Return one of the launcher's descriptors, if it has that one. The caller now owns it."""
        return self._kept.pop(role, None)

    def close(self, *roles: str) -> None:
        for role in roles:
            if (fd := self.take(role)) is not None:
                os.close(fd)

    def brief(self, instructions: bytes, locks: Sequence[int]) -> None:
        """Let stage two begin. It holds the locks, so that they last as long as the sandbox."""
        calls.fill(self._kept["instructions"], instructions)
        self.channel.send(lib.SBX_BEGIN, fds=locks)

    def next_event(self) -> events.Event:
        """Wait for the next event of the set-up."""
        assert self.pid
        while not self.channel.has_event(_SETUP_CHECK_MS):
            try:
                if os.waitid(os.P_PID, self.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT):
                    # A setuid bwrap that dies early leaves its child waiting, with the channel
                    # open. Until we reap it, no other group can have its number.
                    with suppress(OSError):
                        os.killpg(self.pid, signal.SIGKILL)
                    return events.Ended()
            except ChildProcessError:  # the host program has its children reaped for it
                return events.Ended()
        return self.channel.receive()

    def signal(self, number: int) -> None:
        """Signal stage two, if it is outside a PID namespace, where a command can stop it."""
        if self._pidfd is not None:
            lib.sbx_signal_process(self._pidfd, number)

    def end(self) -> None:
        """End the process with all below it, and wait for that. It may be called again."""
        try:
            self.close(*self._kept)
            if self.pid and not self.channel.hang_up(_LAST_WORDS_MS):
                self.signal(signal.SIGKILL)
            if self.pid:
                calls.reap(self.pid)
        finally:
            pidfd, self.pid, self._pidfd = self._pidfd, None, None
            if pidfd is not None:
                os.close(pidfd)
            self.channel.close()

    def _open(self, name: Descriptor, spec: LaunchSpec) -> int | None:
        """Open a descriptor that only the sandbox keeps. Return None for any other."""
        match name:
            case ("source", Mount() as mount):
                return open_source(spec.plan, mount)
            case ("mount-watcher" | "dialer", _):
                ours, theirs = socket_pair()
                self._kept[name.role] = ours.detach()
                return theirs.detach()
            case ("host-mounts", _):
                return os.open("/proc/self/mounts", os.O_RDONLY)
            case ("first-pid", _):
                return calls.memory_file(b"%d" % (300 + int.from_bytes(os.urandom(4)) % 30_000))
            case ("stage-two", _):
                return os.open(_native.STAGE_TWO, os.O_RDONLY)
            case ("bwrap", _):
                return open_bundled()
        return None

    def _borrow(self, name: Descriptor, streams: Sequence[int]) -> int:
        """Return a descriptor that the launcher keeps too."""
        match name:
            case ("stream", int(index)):
                return streams[index]
            case ("owner", _):
                self._kept["owner"] = calls.pidfd_of(os.getpid())
            case ("pty", _):
                self._kept["master"], self._kept["pty"] = os.openpty()
        return self._kept[name.role]

    def _execute(self, spec: LaunchSpec, descriptors: list[int]) -> None:
        bwrap = spec.bwrap
        path, arguments = _native.STAGE_TWO, ["pysbx-stage-two"]
        if bwrap:
            path, arguments = bwrap.path, ["bwrap", *spec.arguments]
        # The bundled one runs from the descriptor that was hashed, which is the last.
        program = f"/proc/self/fd/{len(descriptors) - 1}" if bwrap and bwrap.bundled else path
        try:
            self.pid = spawn(program, arguments, descriptors)
        except OSError as error:
            if error.errno in (errno.EBADF, errno.EINVAL):  # a number would be past the limit
                raise OSError(errno.EMFILE, os.strerror(errno.EMFILE)) from None
            if error.errno in SHORTAGES:
                raise
            raise NotExecutedError(f"cannot execute {path}: {error.strerror}.") from None
