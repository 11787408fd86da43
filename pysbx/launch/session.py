"""One sandbox, from the spawn of its first process to the removal of its last placeholder."""

from __future__ import annotations

import atexit
import errno
import os
from contextlib import ExitStack

from pysbx._native import calls
from pysbx._startup import finish_imports
from pysbx._typing import TYPE_CHECKING
from pysbx.launch import events
from pysbx.launch.channel import Channel
from pysbx.launch.failures import SetupError, stage_two_error
from pysbx.launch.mender import Mender
from pysbx.launch.placeholders.holder import Placeholders
from pysbx.launch.placeholders.removal import remove_from_layers
from pysbx.launch.setup_records import encode_setup
from pysbx.launch.sources import open_source, view_error
from pysbx.launch.stage_one import StageOne, outline_of
from pysbx.plan.files.mounts import Mount
from pysbx.plan.files.planted import Survey
from pysbx.plan.spec import Descriptor, LaunchSpec
from pysbx.profile.git_write import GitCopy
from pysbx.report.layers import word_layers

if TYPE_CHECKING:
    from collections.abc import Callable, Sequence

    from pysbx._records import Alert, Denial
    from pysbx.launch.cgroups import Cgroup
    from pysbx.net.gateway import Gateway
    from pysbx.store.leases import Leases


class Session:
    """Carries a LaunchSpec out. Once made, its stage two is ready for a command.

    `streams` are the host files that the spec's needs speak of. They stay the caller's.
    `waiting` is the spec's first process, if that has been started already.
    """

    channel: Channel
    mender: Mender | None = None

    def __init__(
        self,
        spec: LaunchSpec,
        streams: Sequence[int] = (),
        leases: Leases | None = None,
        waiting: StageOne | None = None,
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
        self._first = waiting
        self._placeholders = Placeholders(spec.reservations)
        self._survey: Survey | None = None
        self._leases = leases
        self.owns_leases = False  # until it has started, another attempt may need them
        self._owned = ExitStack()
        _open_sessions.add(self)
        try:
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
        if self._leases and self._leases.git:
            alerts += self._leases.git.new_alerts()
        return alerts + self._survey.new_alerts() if self._survey else alerts

    def ask_about_rules(self) -> None:
        """Start the check that `require_rules(has_asked=True)` ends."""
        if self.mender and self.spec.needs.warm:
            self.mender.ask()

    def require_rules(self, has_asked: bool = False) -> None:
        """Raise unless every rule is in place, whatever the host has changed up to now."""
        if self._leases and self._leases.git and self.spec.needs.warm:
            self._leases.git.before_command()
        if self.mender and self.spec.needs.warm:  # a cold sandbox has only just been checked
            self.mender.require_rules(has_asked)

    def take_host_pty(self) -> tuple[int, int] | None:
        """Return both sides of a pty of the host's, or None if the view has ptys of its own."""
        if self.spec.view:
            return None
        assert self._first
        master, terminal = self._first.take("master"), self._first.take("pty")
        return os.openpty() if master is None or terminal is None else (master, terminal)

    def signal_stage_two(self, number: int) -> None:
        """Signal stage two if a command can have stopped it. Otherwise there is no need."""
        if self._first:
            self._first.signal(number)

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
                if self._first:
                    self._owned.callback(self._first.end)  # before all else that is owned
                # The placeholders must outlast every process that they keep out. After that they
                # can go while the kernel takes the namespaces down.
                if self.mender and emptied:
                    self.mender.stop()
                if emptied and self.spec.view and self.spec.view.is_mendable:
                    self._placeholders.release()

    def _start(self, streams: Sequence[int]) -> None:
        spec, plan = self.spec, self.plan
        if self._leases:
            self._owned.callback(self._release_layers, self._leases)
        if plan.profile.limits.is_on_the_whole and not spec.needs.probe:
            from pysbx.launch.cgroups import Cgroup

            self.cgroup = Cgroup(plan)
            self._owned.callback(self.cgroup.close)
        self._owned.callback(self._placeholders.release)
        # Only a bwrap that leaves stage two no capability mounts on placeholders itself.
        holds_first = not (spec.view and spec.view.is_mendable)
        holds_first |= isinstance(plan.git, GitCopy) and plan.git.is_new  # it binds that of .git
        if holds_first and not spec.needs.probe:
            self._placeholders.hold()
        first = self._first = self._first or StageOne(outline_of(spec), streams, self._open_source)
        self.channel = first.channel

        # bwrap is at work from here on.
        if not (holds_first or spec.needs.probe):
            self._placeholders.hold()
        self._brief(first)
        if plan.network.listeners or Descriptor("dialer") in spec.descriptors:
            from pysbx.net.dormant import gateway_for

            self.gateway = gateway_for(plan.network, self._report_denial, spec.needs.warm)
            self._owned.callback(self.gateway.close)
        if plan.profile.protect_metadata and not (plan.files.unrestricted or spec.needs.probe):
            self._survey = Survey(plan.profile, plan.files.host)
        finish_imports()
        self._finish_setup(first)

    def _open_source(self, mount: Mount) -> int:
        return open_source(self.plan, mount)

    def _brief(self, first: StageOne) -> None:
        locks = self._placeholders.locks
        if self._leases:
            self._leases.clear_work()
            self._leases.record_rules(self.plan.profile, self.plan.files.host)
            locks += self._leases.locks
        first.brief(encode_setup(self.spec, first.sources), locks)
        if self.spec.has_mender:
            self.mender = Mender()
            self._owned.callback(self.mender.close)
            self._owned.callback(self.mender.stop)
            self.mender.start(first["instructions"], first["log"], first["owner"], first["mender"])
        # With its line still open here, stage two would wait for ever for a mender that failed.
        first.close("instructions", "owner", "mender")

    def _finish_setup(self, first: StageOne) -> None:
        listeners: list[int | None] = []
        try:
            self._wait_until_ready(first, listeners)
            first.close("log")
            if self.cgroup and first.pid:
                self.cgroup.adopt(first.pid)
            if self.gateway:
                handed, listeners = listeners, []
                self.gateway.start(handed, first.take("dialer"))
        finally:
            for fd in listeners:
                if fd is not None:
                    os.close(fd)

    def _wait_until_ready(self, first: StageOne, listeners: list[int | None]) -> None:
        planned = iter(self.plan.network.listeners)
        while isinstance(event := first.next_event(), events.Listening):
            listeners.append(event.fd)
            if not next(planned).optional and event.fd is None:
                raise OSError(errno.EMFILE, os.strerror(errno.EMFILE))
        if isinstance(event, events.Failed):
            raise view_error(self.spec, event) or stage_two_error(event)
        if not isinstance(event, events.Ready):
            said = "; ".join(calls.read_log(first["log"]).splitlines())
            raise SetupError(said or "the sandbox ended before it was ready.")
        if not self.spec.needs.warm:  # there each keeper has a listener of its own
            self.note_ready(event)

    def _release_layers(self, leases: Leases) -> None:
        try:
            remove_from_layers(self.plan.files, dict(self.plan.profile.view.stacks))
        finally:
            if self.owns_leases:
                leases.release()

    def _report_denial(self, denial: Denial) -> None:
        for watcher in tuple(self.denial_watchers):
            watcher(denial)


_open_sessions: set[Session] = set()


@atexit.register
def _close_open_sessions() -> None:
    for session in tuple(_open_sessions):
        session.close()
