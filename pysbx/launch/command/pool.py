"""The supervisors of a warm sandbox. Each runs one command at a time, over a channel of its own."""

from __future__ import annotations

import _thread
import os
import select
import signal
from typing import TYPE_CHECKING

from pysbx._errors import SandboxClosedError, sandbox_ended
from pysbx._native._core import lib
from pysbx.launch import events
from pysbx.launch.channel import Channel, socket_pair
from pysbx.launch.command.execution import Execution
from pysbx.launch.failures import stage_two_error

if TYPE_CHECKING:
    from pysbx.launch.setup.instance import Instance

_MAX_IDLE = 16
_DYING_MS = 1000


class Pool:
    def __init__(self, instance: Instance, keeps_idle: bool = True) -> None:
        self.instance = instance
        self._lock = _thread.allocate_lock()
        self._closed = False
        self._idle: list[Channel] = []
        # Idle supervisors count as processes, and could use up the whole of a limit.
        self._max_idle = 1 if instance.plan.profile.limits.max_processes else _MAX_IDLE
        self._max_idle *= keeps_idle
        try:
            self._idle.append(self._new_supervisor())  # which shows what a supervisor can do here
            if not keeps_idle:
                self._dismiss_idle()
        except BaseException:
            instance.close()
            raise

    def new_execution(self) -> Execution:
        if self.instance.owner != os.getpid():
            self.require_owner()
        return Execution(
            self.instance, self._idle_supervisor() or self._new_supervisor(), self._take_back
        )

    def has_ended(self) -> bool:
        """Say whether no command can start any more. PID 1 is silent until it hangs up."""
        if self._closed or self.instance.owner != os.getpid():
            return True
        poller = select.poll()
        try:
            poller.register(self.instance.channel.fileno(), select.POLLIN)
        except ValueError:  # it has been closed
            return True
        return bool(poller.poll(0))

    def require_open(self) -> None:
        self.require_owner()
        if self._closed or self.instance.channel.fileno() < 0:
            raise SandboxClosedError("this sandbox has been closed.", fix="start a new one")

    def require_owner(self) -> None:
        if self.instance.owner != os.getpid():
            raise SandboxClosedError(
                "a warm sandbox serves only the process that started it.",
                fix="call start() again after the fork",
            )

    def close(self) -> None:
        if self.instance.owner != os.getpid():
            return  # in a fork, the lock may belong to a thread that is no longer there
        with self._lock:
            self._closed = True
        self._dismiss_idle()
        self.instance.close()

    def _dismiss_idle(self) -> None:
        with self._lock:
            idle, self._idle = self._idle, []
        for channel in idle:
            channel.hang_up(0)
            channel.close()

    def _idle_supervisor(self) -> Channel | None:
        while True:
            with self._lock:
                if not self._idle:
                    return None
                channel = self._idle.pop()
            # An idle supervisor says nothing, unless a command has killed it.
            if not channel.has_event(0):
                return channel
            channel.close()

    def _new_supervisor(self) -> Channel:
        ours, theirs = socket_pair()
        channel = Channel(ours)
        try:
            with self._lock:
                self.require_open()
                self.instance.channel.send(lib.SBX_NEW_SUPERVISOR, fds=[theirs.fileno()])
            theirs.close()
            self.instance.signal_stage_two(signal.SIGCONT)
            event = channel.receive()
            if isinstance(event, events.Failed):
                raise stage_two_error(event)
            if not isinstance(event, events.Ready):
                raise sandbox_ended()
        except BaseException:
            theirs.close()
            channel.close()
            raise
        self.instance.note_ready(event)
        return channel

    def _take_back(self, execution: Execution) -> None:
        job, channel = execution.job, execution.channel
        is_reusable = job.emptied and not execution.had_pty  # a supervisor takes only one terminal
        with self._lock:
            if is_reusable and not self._closed and len(self._idle) < self._max_idle:
                self._idle.append(channel)
                return
        try:
            # Hanging up kills a command that is still running.
            channel.hang_up(_DYING_MS if job.lost else 0)
        finally:
            channel.close()
        if job.lost:
            self._dismiss_idle()  # if they were killed too, they look alive for a moment longer
