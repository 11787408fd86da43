"""One sandbox, from the spawn of its first process to the removal of its last placeholder."""

from __future__ import annotations

import atexit
import errno
import os
import signal
from contextlib import ExitStack, suppress

from pysbx import _native
from pysbx._errors import SHORTAGES
from pysbx._native import calls
from pysbx._native.calls import spawn
from pysbx._typing import TYPE_CHECKING
from pysbx.launch import events
from pysbx.launch.bwrap import open_bundled
from pysbx.launch.channel import Channel, socket_pair
from pysbx.launch.failures import NotExecutedError, SetupError, stage_two_error
from pysbx.launch.mender import Mender
from pysbx.launch.placeholders.holder import Placeholders
from pysbx.launch.placeholders.removal import remove_from_layers
from pysbx.launch.setup_records import encode_setup
from pysbx.launch.sources import open_source, view_error
from pysbx.plan.files.mounts import Mount
from pysbx.plan.files.planted import Survey
from pysbx.plan.spec import Descriptor, LaunchSpec
from pysbx.report.layers import word_layers

if TYPE_CHECKING:
    from collections.abc import Callable, Sequence

    from pysbx._records import Alert, Denial
    from pysbx.launch.cgroups import Cgroup
    from pysbx.net.gateway import Gateway
    from pysbx.store.leases import Leases


_LAST_WORDS_MS = 5000
_SETUP_CHECK_MS = 100


class Session:
    """Carries a LaunchSpec out. Once made, its stage two is ready for a command.

    `streams` are the host files that the spec's needs speak of. They stay the caller's.
    """

    mender: Mender | None = None

    def __init__(
        self, spec: LaunchSpec, streams: Sequence[int] = (), leases: Leases | None = None
    ) -> None:
        self.spec = spec
        self.plan = spec.plan
        self.layers = word_layers(spec.walls, spec.gaps)
        self.denial_watchers: set[Callable[[Denial], None]] = set()
        self.owner = os.getpid()
        # Outside a PID namespace, a command can stop stage two.
        self.can_be_stopped = not spec.view
        self.gateway: Gateway | None = None
        self.cgroup: Cgroup | None = None
        self._pid: int | None = None
        self._granted_pty: list[int] = []
        self._placeholders = Placeholders(spec.reservations)
        self._survey: Survey | None = None
        self._leases = leases
        self.owns_leases = False  # until it has started, another attempt may need them
        self._owned = ExitStack()
        _open_sessions.add(self)
        try:
            if leases:
                leases.clear_work()
            self._start(streams)
        except BaseException:
            self.close()
            raise

    def note_ready(self, ready: events.Ready) -> None:
        """Correct the spec if a keeper could not have the seccomp listener that it plans."""
        if self.spec.reports_calls and not ready.reports_calls:
            self.spec = self.spec._replace(traits=self.spec.traits._replace(listener=False))
            self.layers = word_layers(self.spec.walls, self.spec.gaps)

    def new_alerts(self) -> list[Alert]:
        """Return what has gone wrong with the rules since the last call."""
        alerts = self.mender.new_alerts() if self.mender else []
        return alerts + self._survey.new_alerts() if self._survey else alerts

    def ask_about_rules(self) -> None:
        """Start the check that `require_rules(has_asked=True)` ends."""
        if self.mender and self.spec.needs.warm:
            self.mender.ask()

    def require_rules(self, has_asked: bool = False) -> None:
        """Raise unless every rule is in place, whatever the host has changed up to now."""
        if self.mender and self.spec.needs.warm:  # a cold sandbox has only just been checked
            self.mender.require_rules(has_asked)

    def take_host_pty(self) -> tuple[int, int] | None:
        """Return both sides of a pty of the host's, or None if the view has ptys of its own."""
        if self.spec.view:
            return None
        master, terminal = self._granted_pty or os.openpty()
        self._granted_pty.clear()
        return master, terminal

    def signal_stage_two(self, number: int) -> None:
        """Signal stage two if a command can have stopped it. Otherwise there is no need."""
        if (pid := self._pid) and self.can_be_stopped:
            with suppress(ProcessLookupError):
                os.kill(pid, number)

    def close(self, emptied: bool = False) -> None:
        """End everything inside, and wait until it has ended. Only the first call does anything.

        `emptied` means that stage two has reported the end of every other process.
        """
        try:
            _open_sessions.remove(self)
        except KeyError:
            return
        if self.owner == os.getpid():
            with self._owned:
                # The placeholders must outlast every process that they keep out. After that they
                # can go while the kernel takes the namespaces down.
                if self.mender and emptied:
                    self.mender.stop()
                if emptied and self.spec.view and self.spec.view.is_mendable:
                    self._placeholders.release()

    def _start(self, streams: Sequence[int]) -> None:
        if self._leases:
            self._owned.callback(self._release_layers, self._leases)
            self._leases.record_rules(self.plan.profile, self.plan.files.host)
        network, gateway = self.plan.network, None
        has_dialer = Descriptor("dialer") in self.spec.descriptors
        if network.listeners or has_dialer:
            from pysbx.net.gateway import Gateway

            gateway = self.gateway = Gateway(network, self._report_denial)
            self._owned.callback(gateway.close)
        if self.plan.profile.limits.is_on_the_whole and not self.spec.needs.probe:
            from pysbx.launch.cgroups import Cgroup

            self.cgroup = Cgroup(self.plan)
            self._owned.callback(self.cgroup.close)
        self._owned.callback(self._placeholders.release)
        if not self.spec.needs.probe:
            self._placeholders.hold()
        self._owned.callback(_close_all, self._granted_pty)
        if self.spec.has_mender:
            self.mender = Mender()
            self._owned.callback(self.mender.close)
            self._owned.callback(self.mender.stop)

        with ExitStack() as during_setup:
            log = calls.memory_file()
            during_setup.callback(os.close, log)
            sockets: list[int | None] = []  # for the gateway: any dialer, and then the listeners
            during_setup.callback(_close_all, sockets)
            self._spawn(streams, log, sockets)
            # bwrap is at work meanwhile, and no command has been sent.
            profile, files = self.plan.profile, self.plan.files
            if profile.protect_metadata and not (files.unrestricted or self.spec.needs.probe):
                self._survey = Survey(profile, files.host)
            self._wait_until_ready(log, sockets)
            if self.cgroup and self._pid:
                self.cgroup.adopt(self._pid)
            if gateway:
                dialer = sockets.pop(0) if has_dialer else None
                listeners, sockets[:] = sockets[:], []
                gateway.start(listeners, dialer)

    def _spawn(self, streams: Sequence[int], log: int, sockets: list[int | None]) -> None:
        spec = self.spec
        lent: dict[Descriptor, int] = {}  # opened only for the first process to inherit
        try:
            for name in spec.descriptors:
                if (fd := self._open(name, sockets)) is not None:
                    lent[name] = fd
            identities = {
                name.subject: os.fstat(fd)
                for name, fd in lent.items()
                if isinstance(name.subject, Mount) and name.subject.source
            }
            lent[Descriptor("instructions")] = calls.memory_file(encode_setup(spec, identities))
            self._execute(
                [
                    lent[name] if name in lent else self._borrow(name, streams, log)
                    for name in spec.descriptors
                ]
            )
            if self.mender:
                self.mender.start(lent[Descriptor("instructions")], log, lent[Descriptor("owner")])
        finally:
            _close_all(list(lent.values()))

    def _open(self, name: Descriptor, sockets: list[int | None]) -> int | None:
        """Open a descriptor that only the sandbox keeps. Return None for any other."""
        match name:
            case ("source", Mount() as mount):
                return open_source(self.plan, mount)
            case ("mender", _) if self.mender:
                return self.mender.take_line()
            case ("host-mounts", _):
                return os.open("/proc/self/mounts", os.O_RDONLY)
            case ("first-pid", _):
                return calls.memory_file(b"%d" % (300 + int.from_bytes(os.urandom(4)) % 30_000))
            case ("channel", _):
                ours, theirs = socket_pair()
                self.channel = Channel(ours)
                self._owned.callback(self._end_stage_two)
                return theirs.detach()
            case ("owner", _):
                return calls.pidfd_of_self()
            case ("dialer", _):
                ours, theirs = socket_pair()
                sockets.append(ours.detach())
                return theirs.detach()
            case ("stage-two", _):
                return os.open(_native.STAGE_TWO, os.O_RDONLY)
            case ("bwrap", _):
                return open_bundled()
        return None

    def _borrow(self, name: Descriptor, streams: Sequence[int], log: int) -> int:
        """Return a descriptor that the launcher keeps too. The log stands in for no lock."""
        match name:
            case ("stream", int(index)):
                return streams[index]
            case ("pty", _):
                self._granted_pty += os.openpty()
                return self._granted_pty[1]
            case ("lease", int(index)) if self._leases and index < len(self._leases.locks):
                return self._leases.locks[index]
            case ("anchor", str(folder)):
                return self._placeholders.anchors[folder]
            case ("journal", _) if self._placeholders.journal:
                return self._placeholders.journal.fd
        return log

    def _execute(self, descriptors: list[int]) -> None:
        bwrap = self.spec.bwrap
        path, arguments = _native.STAGE_TWO, ["pysbx-stage-two"]
        if bwrap:
            path, arguments = bwrap.path, ["bwrap", *self.spec.arguments]
        # The bundled one runs from the descriptor that was hashed, which is the last.
        program = f"/proc/self/fd/{len(descriptors) - 1}" if bwrap and bwrap.bundled else path
        try:
            self._pid = spawn(program, arguments, descriptors)
        except OSError as error:
            if error.errno in (errno.EBADF, errno.EINVAL):  # a number would be past the limit
                raise OSError(errno.EMFILE, os.strerror(errno.EMFILE)) from None
            if error.errno in SHORTAGES:
                raise
            raise NotExecutedError(f"cannot execute {path}: {error.strerror}.") from None

    def _wait_until_ready(self, log: int, sockets: list[int | None]) -> None:
        planned = iter(self.plan.network.listeners)
        while isinstance(event := self._next_setup_event(), events.Listening):
            sockets.append(event.fd)
            if not next(planned).optional and event.fd is None:
                raise OSError(errno.EMFILE, os.strerror(errno.EMFILE))
        if isinstance(event, events.Failed):
            raise view_error(self.spec, event) or stage_two_error(event)
        if not isinstance(event, events.Ready):
            said = "; ".join(calls.read_log(log).splitlines())
            raise SetupError(said or "the sandbox ended before it was ready.")
        if not self.spec.needs.warm:  # there each keeper has a listener of its own
            self.note_ready(event)

    def _next_setup_event(self) -> events.Event:
        assert self._pid
        while not self.channel.has_event(_SETUP_CHECK_MS):
            # A setuid bwrap that dies early leaves its child waiting, with the channel open.
            if _has_ended(self._pid):
                with suppress(OSError):
                    os.killpg(self._pid, signal.SIGKILL)
                return events.Ended()
        return self.channel.receive()

    def _end_stage_two(self) -> None:
        try:
            if self._pid and not self.channel.hang_up(_LAST_WORDS_MS):
                self.signal_stage_two(signal.SIGKILL)
            if self._pid:
                calls.reap(self._pid)
        finally:
            self._pid = None
            self.channel.close()

    def _release_layers(self, leases: Leases) -> None:
        try:
            remove_from_layers(self.plan.files, dict(self.plan.profile.view.stacks))
        finally:
            if self.owns_leases:
                leases.release()

    def _report_denial(self, denial: Denial) -> None:
        for watcher in tuple(self.denial_watchers):
            watcher(denial)


def _has_ended(pid: int) -> bool:
    try:
        return os.waitid(os.P_PID, pid, os.WEXITED | os.WNOHANG | os.WNOWAIT) is not None
    except ChildProcessError:  # the host program has its children reaped for it
        return True


def _close_all(descriptors: Sequence[int | None]) -> None:
    for fd in descriptors:
        if fd is not None:
            os.close(fd)


_open_sessions: set[Session] = set()


@atexit.register
def _close_open_sessions() -> None:
    for session in tuple(_open_sessions):
        session.close()
