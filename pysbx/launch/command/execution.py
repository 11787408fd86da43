"""The one owner of a command's I/O: its channel, its pty and the copies of its input.

An Execution never waits for the command. A driver asks it what to wait for, waits in its own way,
and hands back what became ready: see blocking.py and asynchronous.py.
"""

from __future__ import annotations

import _thread
import fcntl
import os
import select
import signal
import time
from collections.abc import Callable
from typing import TYPE_CHECKING

from pysbx._errors import SandboxError, sandbox_ended
from pysbx._native import calls
from pysbx._native._core import lib
from pysbx._records import Alert, Denial, true_status
from pysbx.launch import events
from pysbx.launch.channel import Channel
from pysbx.launch.command.instructions import Command, command_directory, encode_command
from pysbx.launch.command.job import MAX_DENIALS, Job
from pysbx.launch.command.streams import Copy, guarded_streams
from pysbx.report.complaints import plain_text
from pysbx.report.file_denials import infer_denials
from pysbx.report.service_denials import infer_service_denials

if TYPE_CHECKING:
    from pysbx.launch.command.limit_watch import LimitWatch
    from pysbx.launch.setup.instance import Instance

Interests = dict[int, int]  # from a descriptor to poll's events

_TIOCSPTLCK, _TIOCGPTPEER = 0x40045431, 0x5441
_LOOK_IN_SECONDS = 1


class Attachment:
    """Whatever else a driver serves while a command runs, such as its pipes or a terminal."""

    def interests(self) -> Interests:
        return {}

    def wake_at(self) -> float | None:
        """Return when `serve` must be called even if nothing is ready."""
        return None

    def serve(self, ready: Interests) -> None:
        """Do what can be done without waiting. It is not called once the command has ended."""

    def drain(self) -> list[int]:
        """Take the last of the output, and return the pipes that something may still write to."""
        return []


NOTHING_ATTACHED = Attachment()


class Execution:
    """Any thread may signal the command. A thread that drives it holds `lock` between waits."""

    takes_alerts = True  # false if nobody would be told of them
    attachment = NOTHING_ATTACHED  # the one that holds the command's output
    had_pty = False
    started_at = ended_at = 0.0
    limit: str | None = None  # the keyword of the one that ended the command
    _limit_watch: LimitWatch | None = None
    _pty: int | None = None  # the command's side, until the command has it

    def __init__(
        self, instance: Instance, channel: Channel, on_release: Callable[[Execution], None]
    ) -> None:
        self.instance = instance
        self.channel = channel
        self.job = Job(instance.plan)
        self.walls = instance.walls
        self.lock = _thread.RLock()
        self.is_released = False
        self.alerts: list[Alert] = []  # filled in on release
        self.connections: dict[str, int] = {}  # likewise
        self._reached_before: dict[str, int] | None = None
        self._copies: list[Copy] = []
        self._on_release = on_release
        if any(instance.plan.profile.limits):
            from pysbx.launch.command.limit_watch import LimitWatch

            self._limit_watch = LimitWatch(instance)

    def open_pty(self) -> int:
        """Make the pty that `start` gives the command, and return its master side to the caller."""
        master, terminal = self.instance.take_host_pty() or self._pty_in_the_view()
        self._pty, self.had_pty = terminal, True
        return master

    def start(self, command: Command) -> None:
        """Send the command. All that can wait comes after that, while the command is starting."""
        job, plan = self.job, self.instance.plan
        self.instance.ask_about_rules()
        self.instance.denial_watchers.add(job.note_denial)
        self.start_counting_connections()
        if command.announce:
            self.channel.tell_senders(True)
        streams, feed = guarded_streams(plan, command, self._copies)
        records = encode_command(plan, command, feed, None if self._pty is None else len(streams))
        if self._pty is not None:
            streams.append(self._pty)
        self.instance.require_rules(has_asked=True, may_write=not command.serves_files)
        self.started_at = time.monotonic()
        if len(records) <= lib.SBX_MAX_REQUEST_TEXT:
            self.channel.send(lib.SBX_SPAWN, 0, 0, streams, records)
        else:
            self._send_in_a_file(streams, records)
        self._close_pty()
        job.program = os.fsdecode(command.arguments[0])
        job.directory = command_directory(plan, command)
        if command.timeout is not None:
            job.expect_end_by(time.monotonic() + max(command.timeout, 0))

    def signal(self, number: int, whole_group: bool = False) -> None:
        self._request(lib.SBX_SIGNAL, number, whole_group)

    def bring_to_foreground(self) -> None:
        self._request(lib.SBX_FOREGROUND)

    def forget_denials(self) -> None:
        """Have the supervisor report a refused call again, though it has done so before."""
        self._request(lib.SBX_FORGET)

    def end(self, grace_ms: int = lib.SBX_GRACE_MS) -> None:
        """Send TERM to the whole tree, then KILL. With no grace, send only KILL."""
        self._request(lib.SBX_END, grace_ms)
        self.job.expect_end_by(time.monotonic())

    def next_wait(self, attachment: Attachment) -> tuple[Interests, float | None]:
        """Return the descriptors to wait on, and the moment at which to stop waiting."""
        if (channel := self.channel.fileno()) < 0:  # the whole sandbox has been closed
            return {}, 0
        moments = [attachment.wake_at(), self.job.backstop]
        if self.instance.can_be_stopped:
            moments.append(time.monotonic() + _LOOK_IN_SECONDS)
        moment = min([each for each in moments if each is not None], default=None)
        return {channel: select.POLLIN, **attachment.interests()}, moment

    def advance(self, ready: Interests, attachment: Attachment) -> None:
        """Handle what a wait has found ready. This does not block."""
        job, channel = self.job, self.channel.fileno()
        if job.finished:
            return
        if channel < 0:
            job.lose()
        elif channel in ready:
            if (event := self.channel.receive_now()) is not None:  # or another thread has had it
                job.handle(event)
                if job.finished:
                    self.ended_at = time.monotonic()
                if not job.emptied:
                    self._follow_up(event)
        else:
            job.check_backstop(time.monotonic())
            if not ready:
                self.instance.signal_stage_two(signal.SIGCONT)
        if not job.finished:
            attachment.serve({fd: events for fd, events in ready.items() if fd != channel})

    def release(self) -> None:
        """Let go of everything, after killing the command if it has not ended. This can block."""
        with self.lock:
            if self.is_released:
                return
            self.is_released = True
            if not self.ended_at:
                self.ended_at = time.monotonic()
                self.job.lose()
            self.instance.denial_watchers.discard(self.job.note_denial)
            try:
                if self._pty is not None:
                    self._close_pty()
                if self._limit_watch and not self.job.timed_out:
                    returncode = self.job.returncode or 0
                    self.limit = self._limit_watch.culprit(returncode, self.job.cpu_seconds)
                if self.job.overdue:  # so all of a warm sandbox must go with it
                    self.instance.signal_stage_two(signal.SIGKILL)
                    self.instance.close()
                self._on_release(self)
                self.connections = self.new_connections()
                if self.takes_alerts:
                    self.alerts = self.instance.new_alerts()
                    self.job.returncode = true_status(self.job.returncode, self.alerts)
            finally:
                for copy in self._copies:
                    copy.close()

    def start_counting_connections(self) -> None:
        self._reached_before = self.instance.connections()

    def new_connections(self) -> dict[str, int]:
        """Return how often each HOST:PORT has been reached since the counting began."""
        if (before := self._reached_before) is None:
            return {}
        now = self.instance.connections().items()
        return {to: new for to, count in now if (new := count - before.get(to, 0)) > 0}

    def denials(self, error_output: bytes) -> list[Denial]:
        """Return what the walls reported, and then what the command's own complaints suggest."""
        found = list(self.job.denials)
        if error_output:
            spec, text = self.instance.spec, plain_text(error_output)
            inferred = infer_denials(spec, text, self.job.directory)
            for denial in inferred + infer_service_denials(spec.plan, text):
                if not any(denial[1:3] == each[1:3] for each in found):
                    found.append(denial)
        return found[:MAX_DENIALS]

    def _follow_up(self, event: events.Event) -> None:
        if isinstance(event, events.Forked):
            self.channel.tell_senders(False)
        elif self.job.left_processes and (pipes := self.attachment.drain()):
            self.channel.send(lib.SBX_DISCARD, fds=pipes)

    def _request(self, kind: int, first: int = 0, second: int = 0) -> None:
        # Once the job has finished, the channel is closed or serves another command.
        with self.lock:
            if not self.job.finished and self.channel.fileno() >= 0:
                self.channel.send(kind, first, second)

    def _send_in_a_file(self, streams: list[int], records: bytes) -> None:
        file = calls.memory_file(records)
        try:
            self.channel.send(lib.SBX_SPAWN, fds=[*streams, file])
        finally:
            os.close(file)

    def _pty_in_the_view(self) -> tuple[int, int]:
        self.channel.send(lib.SBX_OPEN_PTY)
        event = self.channel.receive()
        if not isinstance(event, events.PtyOpened):
            raise sandbox_ended()
        if event.master is None:
            raise SandboxError(f"the sandbox could not open a pty: {os.strerror(event.error)}.")
        try:
            fcntl.ioctl(event.master, _TIOCSPTLCK, bytes(4))
            flags = os.O_RDWR | os.O_NOCTTY | os.O_CLOEXEC
            return event.master, fcntl.ioctl(event.master, _TIOCGPTPEER, flags)
        except BaseException:
            os.close(event.master)
            raise

    def _close_pty(self) -> None:
        if self._pty is not None:
            os.close(self._pty)
            self._pty = None


def cold_execution(instance: Instance) -> Execution:
    """Return the execution of a sandbox's only command. The sandbox ends with it."""
    if instance.cgroup:
        instance.cgroup.end_together()
    return Execution(instance, instance.channel, lambda done: instance.close(done.job.emptied))
