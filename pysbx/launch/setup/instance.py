"""One sandbox, from the spawn of its first process to the removal of its last placeholder."""

from __future__ import annotations

import atexit
import errno
import os
from contextlib import ExitStack
from typing import TYPE_CHECKING

from pysbx._errors import SandboxError
from pysbx._native import calls
from pysbx._startup import finish_imports
from pysbx.launch import events
from pysbx.launch.channel import Channel
from pysbx.launch.failures import SetupError, stage_two_error
from pysbx.launch.setup.mount_watcher import MountWatcher
from pysbx.launch.setup.placeholders.holder import Placeholders
from pysbx.launch.setup.placeholders.removal import remove_from_layers
from pysbx.launch.setup.records import encode_setup
from pysbx.launch.setup.sources import view_error
from pysbx.launch.setup.stage_one import StageOne
from pysbx.plan.files.planted import PlantedCodeScan
from pysbx.plan.spec import Descriptor, LaunchSpec
from pysbx.policy.git_write import GitCopy
from pysbx.report.walls import describe_walls

if TYPE_CHECKING:
    from collections.abc import Callable, Sequence

    from pysbx._records import Alert, Denial
    from pysbx.launch.leasing import Leased
    from pysbx.launch.setup.cgroups import Cgroup
    from pysbx.launch.setup.newcomers import Newcomers
    from pysbx.net.gateway import Gateway


class Instance:
    """Carries a LaunchSpec out. Once made, its stage two is ready for a command.

    `streams` are the host files that the spec's needs speak of. They stay the caller's.
    `leased` is given back when the sandbox ends.
    """

    channel: Channel
    mount_watcher: MountWatcher | None = None

    def __init__(
        self, spec: LaunchSpec, streams: Sequence[int] = (), leased: Leased | None = None
    ) -> None:
        self.spec = spec
        self.plan = spec.plan
        self.walls = describe_walls(spec.walls, spec.gaps)
        self.denial_watchers: set[Callable[[Denial], None]] = set()
        self.owner = os.getpid()
        # Outside a PID namespace, a command can stop stage two.
        self.can_be_stopped = not spec.view
        self.gateway: Gateway | None = None
        self.cgroup: Cgroup | None = None
        self._first: StageOne | None = None
        self._placeholders = Placeholders(spec.reservations)
        self._planted_scan: PlantedCodeScan | None = None
        self._leased = leased
        self._git = leased.git if leased else None
        self._home = leased.layers.home if leased and leased.layers else None
        self._newcomers: Newcomers | None = None
        self.checkpoint = leased.checkpoint if leased else None
        self._workspace = _identity(spec.plan.profile.workspace) if spec.needs.warm else None
        self._owned = ExitStack()
        _open_instances.add(self)
        try:
            self._start(streams)
        except BaseException:
            self.close()
            raise

    def note_ready(self, ready: events.Ready) -> None:
        """Correct the spec if a supervisor could not have the seccomp listener that it plans."""
        if self.spec.reports_calls and not ready.reports_calls:
            self.spec = self.spec._replace(traits=self.spec.traits._replace(listener=False))
            self.walls = describe_walls(self.spec.walls, self.spec.gaps)

    def new_alerts(self) -> list[Alert]:
        """Return what has gone wrong with the rules since the last call."""
        alerts = self.mount_watcher.new_alerts() if self.mount_watcher else []
        if self._git:
            alerts += self._git.new_alerts()
        if self._home:
            alerts += self._home.new_alerts()
        if self._newcomers:
            alerts += self._newcomers.new_alerts()
        if self.checkpoint:
            alerts += self.checkpoint.new_alerts()
        if self._leased and self._leased.layers and self.spec.needs.warm:
            self._leased.layers.after_command()
        return alerts + self._planted_scan.new_alerts() if self._planted_scan else alerts

    def connections(self) -> dict[str, int]:
        """Return how many connections have reached each HOST:PORT since the start."""
        return self.gateway.connections() if self.gateway else {}

    def ask_about_rules(self) -> None:
        """Start the check that `require_rules(has_asked=True)` ends."""
        if self.mount_watcher and self.spec.needs.warm:
            self.mount_watcher.ask()

    def require_rules(self, has_asked: bool = False, may_write: bool = True) -> None:
        """Raise unless every rule is in place, whatever the host has changed up to now.

        With `may_write`, the files that appear until `new_alerts` count as a command's.
        """
        if self._workspace and self._workspace != _identity(path := self.plan.profile.workspace):
            raise SandboxError(
                f"the workspace {path} has been moved or replaced since this sandbox started.",
                fix="start a new one; for a session, `pysbx session stop NAME` first",
                kind="changed",
            )
        if self._git and self.spec.needs.warm:
            self._git.before_command()
        if self.mount_watcher and self.spec.needs.warm:  # a cold sandbox has only just been checked
            self.mount_watcher.require_rules(has_asked)
        if self._newcomers and self.spec.needs.warm:
            self._newcomers.before_command(may_write)
        if self._home and self.spec.needs.warm:
            self._home.before_command()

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
            _open_instances.remove(self)
        except KeyError:
            return
        if self.owner == os.getpid():
            with self._owned:
                if self._first:
                    self._owned.callback(self._first.end)  # before all else that is owned
                # The placeholders must outlast every process that they keep out. After that they
                # can go while the kernel takes the namespaces down.
                if self.mount_watcher and emptied:
                    self.mount_watcher.stop()
                if emptied and self.spec.view and self.spec.view.is_repairable:
                    self._placeholders.release()

    def _start(self, streams: Sequence[int]) -> None:
        spec, plan = self.spec, self.plan
        if self._leased:
            self._owned.callback(self._leased.release)
            self._owned.callback(remove_from_layers, plan.files, dict(plan.profile.view.stacks))
        if plan.profile.limits.is_on_the_whole and not spec.needs.probe:
            from pysbx.launch.setup.cgroups import Cgroup

            self.cgroup = Cgroup(plan)
            self._owned.callback(self.cgroup.close)
        self._owned.callback(self._placeholders.release)
        # Only a bwrap that leaves stage two no capability mounts on placeholders itself.
        holds_first = not (spec.view and spec.view.is_repairable)
        holds_first |= isinstance(plan.git, GitCopy) and plan.git.is_new  # it binds that of .git
        if holds_first and not spec.needs.probe:
            self._placeholders.hold()
        inspection = None
        if plan.network.proxy and plan.network.proxy.inspects and not spec.needs.probe:
            from pysbx.net.gateway import new_inspection

            inspection = new_inspection(plan.network, plan.files)
            filled = plan._replace(network=plan.network.substituting(inspection.files))
            spec = spec._replace(plan=filled)
        first = self._first = StageOne(spec, streams)
        self.channel = first.channel

        # bwrap is at work from here on.
        if not (holds_first or spec.needs.probe):
            self._placeholders.hold()
        self._brief(first)
        if plan.network.listeners or Descriptor("dialer") in spec.descriptors:
            from pysbx.net.gateway import Gateway

            self.gateway = Gateway(plan.network, self._report_denial, plan.files, inspection)
            self._owned.callback(self.gateway.close)
        if plan.profile.protect_metadata and not (plan.files.unrestricted or spec.needs.probe):
            self._planted_scan = PlantedCodeScan(plan.profile, plan.files.host)
        if (plan.files.host.projects or plan.profile.hide_secrets) and not spec.needs.probe:
            from pysbx.launch.setup.newcomers import Newcomers

            self._newcomers = Newcomers(spec, self.mount_watcher)
        if self._git:
            self._git.start(spec, self.mount_watcher)
        finish_imports()
        self._finish_setup(first)

    def _brief(self, first: StageOne) -> None:
        locks = self._placeholders.locks
        if self._leased:
            self._leased.record_rules(self.plan.files.host)
            locks += self._leased.locks
        first.brief(encode_setup(self.spec, first.sources), locks)
        if self.spec.has_mount_watcher:
            self.mount_watcher = MountWatcher()
            self._owned.callback(self.mount_watcher.close)
            self._owned.callback(self.mount_watcher.stop)
            self.mount_watcher.start(
                first["instructions"], first["log"], first["owner"], first["mount-watcher"]
            )
        # With its line still open here, stage two would wait for ever for a watcher that failed.
        first.close("instructions", "owner", "mount-watcher")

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
        if not self.spec.needs.warm:  # there each supervisor has a listener of its own
            self.note_ready(event)

    def _report_denial(self, denial: Denial) -> None:
        for watcher in tuple(self.denial_watchers):
            watcher(denial)


def _identity(folder: str) -> tuple[int, ...]:
    try:
        status = os.stat(folder)
    except OSError:
        return ()
    return status.st_dev, status.st_ino


_open_instances: set[Instance] = set()


@atexit.register
def _close_open_instances() -> None:
    for instance in tuple(_open_instances):
        instance.close()
