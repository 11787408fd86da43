"""One sandbox, from the spawn of its first process to the removal of its last placeholder."""

from __future__ import annotations

import atexit
import errno
import fcntl
import os
import select
import signal

from pysbx import _native
from pysbx._errors import SandboxError
from pysbx._native import calls
from pysbx._native._core import lib
from pysbx._typing import TYPE_CHECKING, NamedTuple
from pysbx.launch import instructions
from pysbx.launch.bwrap import Bwrap, open_bundled
from pysbx.launch.channel import Channel, Event, describe_failure, socket_pair
from pysbx.launch.instructions import Record
from pysbx.launch.placeholders import Placeholders
from pysbx.launch.spawn import read_all, reap, spawn
from pysbx.plan.build import Plan
from pysbx.plan.files.view import Traits, View, plan_view
from pysbx.report.layers import enforced_layers

if TYPE_CHECKING:
    from collections.abc import Callable

    from pysbx._records import Denial, Layer
    from pysbx.net.gateway import Gateway


_LAST_WORDS_MS = 5000
_SETUP_CHECK_MS = 100


class Needs(NamedTuple):
    """What must be settled when a sandbox is set up, before any command is known."""

    warm: bool = False
    terminal: bool = False
    streams: tuple[int, ...] = ()  # host files that the command may reopen as /dev/stdout and so on
    probe: bool = False  # no command will run, so nothing on disk may change


class SetupError(SandboxError):
    """The launch failed in a way that may be this host's doing, or this bwrap's."""


class Session:
    """A sandbox whose stage two is ready for a command."""

    def __init__(self, plan: Plan, needs: Needs, bwrap: Bwrap | None, traits: Traits) -> None:
        self.plan = plan
        self.bwrap = bwrap
        self.view: View | None = None
        self.terminal: int | None = None  # the pty's master side, which the caller must close
        self.denial_watchers: set[Callable[[Denial], None]] = set()
        self.owner = os.getpid()
        self._placeholders = Placeholders()
        self._gateway: Gateway | None = None
        self._pid: int | None = None
        self._dialer: int | None = None
        ours, theirs = socket_pair()
        self.channel = Channel(ours)
        _open_sessions.add(self)
        lent = [theirs.detach()]  # what stage two inherits, and we close
        try:
            log = calls.memory_file()
            try:
                self._start(needs, traits, lent, log)
                reports = self._wait_until_ready(log)
            finally:
                os.close(log)
        except BaseException:
            _close_all(lent)
            self.close()
            raise
        self.layers = self.layers_with(reports)

    def layers_with(self, reports: bool) -> dict[str, Layer]:
        old = self.bwrap.old_version if self.bwrap else None
        return enforced_layers(self.plan, old, self.view, reports)

    def _start(self, needs: Needs, traits: Traits, lent: list[int], log: int) -> None:
        def lend(fd: int) -> int:
            lent.append(fd)
            return fd

        plan = self.plan
        channel = lent[0]
        if not needs.probe:
            self._placeholders.hold(plan.files.placeholders())
        # stdin is replaced below, once the instructions are complete.
        descriptors = [log, log, log, channel, lend(calls.pidfd_of_self())]
        descriptors += self._placeholders.descriptors
        records = instructions.wall_records(plan, needs.warm)
        if plan.network.listeners or plan.network.publish_ports:
            from pysbx.net.gateway import Gateway

            self._gateway = Gateway(plan.network, self._report_denial)
        if plan.network.publish_ports:
            self._dialer, theirs = (end.detach() for end in socket_pair())
            records.append(("dialer", len(descriptors)))
            descriptors.append(lend(theirs))
        for fd in needs.streams:
            mode = fcntl.fcntl(fd, fcntl.F_GETFL) & (os.O_ACCMODE | os.O_PATH)
            if rights := instructions.stream_rights(plan, mode):
                records.append(("grant-fd", len(descriptors), rights))
                descriptors.append(fd)
        if needs.terminal:
            records.append(("terminal", instructions.stream_rights(plan, os.O_RDWR)))
        if needs.warm:
            records.append(("warm",))
        records.append(("keep-below", len(descriptors)))

        program, arguments = _native.INIT, ["pysbx-init"]
        if self.bwrap:
            self.view = plan_view(plan, traits, len(descriptors), needs.warm)
            descriptors.append(lend(os.open(_native.INIT, os.O_RDONLY)))
            records += instructions.view_records(plan, self.view)
            records += _open_sources(self.view, descriptors, lend)
            program, arguments = self.bwrap.path, ["bwrap", *self.view.arguments]
            if self.bwrap.bundled:
                program = f"/proc/self/fd/{len(descriptors)}"
                descriptors.append(lend(open_bundled()))
        descriptors[0] = lend(calls.memory_file(instructions.encode(records)))
        try:
            self._pid = spawn(program, arguments, descriptors)
        except OSError as error:
            if error.errno in (errno.EMFILE, errno.EBADF, errno.EINVAL, errno.EAGAIN):
                raise
            name = self.bwrap.path if self.bwrap else program
            raise SetupError(f"cannot execute {name}: {error.strerror}.") from None
        _close_all(lent)

    def _wait_until_ready(self, log: int) -> bool:
        listeners: list[int | None] = []
        try:
            while (event := self._next_setup_event()) and event.kind != lib.SBX_READY:
                if event.kind == lib.SBX_LISTENER:
                    listeners.append(event.fd)
                elif event.kind == lib.SBX_TERMINAL:
                    self.terminal = event.fd
                else:
                    raise _stage_two_error(event)
            if event is None:
                raise SetupError(read_all(log) or "the sandbox ended before it was ready.")
            for planned, fd in zip(self.plan.network.listeners, listeners, strict=True):
                if fd is None and not planned.optional:
                    raise OSError(errno.EMFILE, os.strerror(errno.EMFILE))
        except BaseException:
            _close_all([fd for fd in (*listeners, self.terminal) if fd is not None])
            raise
        if self._gateway:
            dialer, self._dialer = self._dialer, None
            self._gateway.start(listeners, dialer)
        return bool(event.numbers[0])

    def _next_setup_event(self) -> Event | None:
        """A setuid bwrap that dies early leaves its child waiting, with the channel open."""
        assert self._pid
        poller = select.poll()
        poller.register(self.channel, select.POLLIN)
        while not poller.poll(_SETUP_CHECK_MS):
            if _has_ended(self._pid):
                try:
                    os.killpg(self._pid, signal.SIGKILL)
                except OSError:
                    pass
                return None
        return self.channel.receive()

    def _report_denial(self, denial: Denial) -> None:
        for watcher in tuple(self.denial_watchers):
            watcher(denial)

    def signal_stage_two(self, number: int) -> None:
        """Needed only outside a PID namespace, where a command can stop stage two."""
        if (pid := self._pid) and not self.bwrap:
            try:
                os.kill(pid, number)
            except ProcessLookupError:
                pass

    def close(self, emptied: bool = False) -> None:
        """End everything inside, and wait until it has ended. Only the first call does anything.

        `emptied` means that stage two has reported the end of every other process.
        """
        try:
            _open_sessions.remove(self)
        except KeyError:
            return
        if self.owner != os.getpid():
            return
        try:
            # The placeholders must outlast every process that they keep out. After that they
            # can go while the kernel takes the namespaces down.
            if emptied:
                self._placeholders.release()
            if self._pid and not self.channel.hang_up(_LAST_WORDS_MS):
                self.signal_stage_two(signal.SIGKILL)
            if self._pid:
                reap(self._pid)
        finally:
            self._pid = None
            self.channel.close()
            self._placeholders.release()
            if self._dialer is not None:
                os.close(self._dialer)
            if self._gateway:
                self._gateway.close()


def _open_sources(view: View, descriptors: list[int], lend: Callable[[int], int]) -> list[Record]:
    """Open each source once, following no link, and have stage two check that it was mounted."""
    records: list[Record] = []
    for path, read_only in view.sources:
        if path is None:
            descriptors.append(lend(os.open(os.devnull, os.O_RDONLY)))
            continue
        try:
            descriptors.append(lend(calls.open_exact(path)))
        except OSError as error:
            if error.errno == errno.EMFILE:
                raise
            raise SandboxError(
                f"{path} changed while the sandbox was being set up: {error.strerror}.\ntry again"
            ) from None
        if read_only is not None:
            status = os.fstat(descriptors[-1])
            records.append(("expect-bind", path, status.st_dev, status.st_ino, int(read_only)))
    return records


def _stage_two_error(event: Event) -> SandboxError:
    if event.numbers[0] in (errno.ESTALE, errno.ELOOP, errno.ENOENT):
        return SandboxError(f"{describe_failure(event)}\nit changed during set-up; try again")
    return SetupError(describe_failure(event))


def _has_ended(pid: int) -> bool:
    try:
        return os.waitid(os.P_PID, pid, os.WEXITED | os.WNOHANG | os.WNOWAIT) is not None
    except ChildProcessError:  # the host program has its children reaped for it
        return True


def _close_all(descriptors: list[int]) -> None:
    while descriptors:
        os.close(descriptors.pop())


_open_sessions: set[Session] = set()


@atexit.register
def _close_open_sessions() -> None:
    for session in tuple(_open_sessions):
        session.close()
