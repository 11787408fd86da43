"""One command in a sandbox: start it, follow its events, signal it and end it."""

import _thread
import errno
import os
import select
import signal
import time
from collections.abc import Callable

from pysbx._errors import SandboxError
from pysbx._native import calls
from pysbx._native._core import lib
from pysbx._records import Denial
from pysbx.launch.channel import Channel, Event, describe_failure
from pysbx.launch.instructions import Command, command_directory, encode_command
from pysbx.launch.session import Session
from pysbx.launch.streams import Copy, guarded_streams
from pysbx.report.syscall_denials import describe_call

MAX_DENIALS = 64
KILLED = 9  # the wait status of a command that went down with its sandbox

# How long past the grace period stage two may stay silent before the launcher steps in.
_BACKSTOP_SECONDS = lib.SBX_GRACE_MS / 1000 + 3


class Job:
    """One thread at a time may follow the events. Any thread may signal."""

    def __init__(
        self, session: Session, channel: Channel, on_finish: Callable[["Job"], None]
    ) -> None:
        self.session = session
        self.channel = channel
        self.layers = session.layers
        self.pid: int | None = None  # as the launcher sees it, and only if announced
        self.started = False
        self.status: int | None = None
        self.timed_out = False
        self.reusable = False  # whether the keeper is there, and has no processes left
        self.lost = False  # it ended without the keeper's word, so its tree may still be dying
        self.stopped_by: int | None = None
        # Takes the last of the output, and gives the pipes that leftover processes write to.
        self.give_up_pipes: Callable[[], list[int]] | None = None
        self.denials: dict[Denial, None] = {}
        self.directory = session.plan.directory
        self._on_finish = on_finish
        self._program = b""
        self._copies: list[Copy] = []
        self._backstop: float | None = None
        self._sending = _thread.RLock()

    @property
    def returncode(self) -> int | None:
        return None if self.status is None else os.waitstatus_to_exitcode(self.status)

    def start(self, command: Command) -> None:
        try:
            self._program = command.arguments[0]
            self.directory = command_directory(self.session.plan, command)
            self.session.denial_watchers.add(self.note_denial)
            if command.announce:
                self.channel.tell_senders(True)
            self._send(command)
        except BaseException:
            self.abandon()
            raise
        if command.timeout is not None:
            self._backstop = time.monotonic() + max(command.timeout, 0) + _BACKSTOP_SECONDS

    def _send(self, command: Command) -> None:
        plan = self.session.plan
        streams, feed = guarded_streams(plan, command, self._copies)
        records = encode_command(plan, command, feed)
        if len(records) <= lib.SBX_MAX_REQUEST_TEXT:
            self.channel.send(lib.SBX_SPAWN, fds=streams, text=records)
            return
        file = calls.memory_file(records)
        try:
            self.channel.send(lib.SBX_SPAWN, fds=[*streams, file])
        finally:
            os.close(file)

    def note_denial(self, denial: Denial) -> None:
        if len(self.denials) < MAX_DENIALS:
            self.denials[denial] = None

    def signal(self, number: int, whole_group: bool = False) -> None:
        self._request(lib.SBX_SIGNAL, number, whole_group)

    def bring_to_foreground(self) -> None:
        self._request(lib.SBX_FOREGROUND)

    def end(self, grace_ms: int = lib.SBX_GRACE_MS) -> None:
        """TERM to the whole tree, then KILL. With no grace, only KILL."""
        self._request(lib.SBX_END, grace_ms)
        self._backstop = min(self._backstop or float("inf"), time.monotonic() + _BACKSTOP_SECONDS)

    def abandon(self) -> None:
        """Kill the tree and let go, whatever state the events are in."""
        self.reusable = False
        self.lost = True
        self._finish(KILLED)

    def drop(self) -> None:
        """Nobody follows the events any more. The command runs on, and is seen out later."""
        if self.status is None and self.session.owner == os.getpid():
            _dropped.append(self)

    def _request(self, kind: int, first: int = 0, second: int = 0) -> None:
        # Once the job has finished, the channel is closed or serves another command.
        with self._sending:
            if self.status is None and self.channel.fileno() >= 0:
                self.channel.send(kind, first, second)

    def poll(self, poller: "select.poll", deadline: float | None = None) -> list[tuple[int, int]]:
        """Wait on a poller that watches the channel, handle our event, and return the others."""
        fd = self.channel.fileno()
        if fd < 0:
            self.abandon()
            return []
        # A stage two that can be stopped is looked in on, as another thread may call `end`.
        limits = [deadline, self._backstop, None if self.session.bwrap else time.monotonic() + 1]
        until = min((limit for limit in limits if limit is not None), default=None)
        wait_ms = None if until is None else min(max(until - time.monotonic(), 0), 86400) * 1000
        ready = poller.poll(wait_ms)
        others = [each for each in ready if each[0] != fd]
        if len(others) < len(ready):
            self.advance()
        elif self._backstop is not None and time.monotonic() >= self._backstop:
            # The keeper cannot end this tree, so all of a warm sandbox must go with it.
            self.session.signal_stage_two(signal.SIGKILL)
            self.session.close()
            self.timed_out = True
            self.abandon()
        elif not ready:
            self.session.signal_stage_two(signal.SIGCONT)
        return others

    def poller(self) -> "select.poll":
        poller = select.poll()
        if self.channel.fileno() >= 0:
            poller.register(self.channel, select.POLLIN)
        return poller

    def wait(self, deadline: float | None = None) -> None:
        """Follow the events until the command has ended, or until the deadline."""
        poller = self.poller()
        while self.status is None:
            self.poll(poller, deadline)
            if deadline is not None and time.monotonic() >= deadline and not poller.poll(0):
                return

    def advance(self) -> None:
        """Wait for one event and handle it."""
        event = self.channel.receive() if self.channel.fileno() >= 0 else None
        if event is None:
            self.abandon()
        elif event.kind == lib.SBX_EXITED:
            self.timed_out = bool(event.numbers[1])
            self.reusable = not event.numbers[2]
            if not self.reusable and self.give_up_pipes:
                self.channel.send(lib.SBX_DISCARD, fds=self.give_up_pipes())
            self._finish(event.numbers[0])
        elif event.kind == lib.SBX_DENIED:
            self.note_denial(describe_call(self.session.plan, *event.numbers))
        elif event.kind == lib.SBX_PID:
            self.pid = event.sender
            self.channel.tell_senders(False)
        elif event.kind == lib.SBX_STARTED:
            self.started = True
        elif event.kind == lib.SBX_STOPPED:
            self.stopped_by = event.numbers[0]
        else:
            self.reusable = event.kind != lib.SBX_FAILED
            self._finish(KILLED)
            raise self._refusal(event)

    def _refusal(self, event: Event) -> Exception:
        if event.kind == lib.SBX_STALE:
            return SandboxError(
                f"{os.fsdecode(event.text)} has been removed or replaced on the host, so its rule "
                "no longer holds in this sandbox.\nstart a new one"
            )
        if event.kind == lib.SBX_FAILED:
            return SandboxError(describe_failure(event))
        number, stage = event.numbers[:2]
        if stage == lib.SBX_AT_SETUP and number != errno.E2BIG:
            return SandboxError(f"the sandbox could not start the command: {os.strerror(number)}.")
        name = self.directory if stage == lib.SBX_AT_CHDIR else os.fsdecode(self._program)
        return OSError(number, os.strerror(number), name)

    def _finish(self, status: int) -> None:
        with self._sending:
            if self.status is not None:
                return
            self.status = status
        self.session.denial_watchers.discard(self.note_denial)
        try:
            self._on_finish(self)
        finally:
            for copy in self._copies:
                copy.close()


def cold_job(session: Session) -> Job:
    """The only command of a sandbox, which ends with it."""
    return Job(session, session.channel, lambda job: session.close(emptied=job.reusable))


def collect_dropped() -> None:
    """Release what the dropped jobs that have ended still hold."""
    for _ in range(len(_dropped)):
        try:
            job = _dropped.pop(0)
        except IndexError:  # another thread has taken the rest
            return
        job.wait(deadline=0)
        job.drop()


_dropped: list[Job] = []
os.register_at_fork(after_in_child=_dropped.clear)  # their events are the parent's
