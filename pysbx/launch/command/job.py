"""The state of one command, as its events change it. Nothing here reads, writes or waits."""

import errno
import os
import struct

from pysbx._errors import SHORTAGES, SandboxError, shortage
from pysbx._native._core import lib
from pysbx._records import Denial
from pysbx.launch import events
from pysbx.plan.build import Plan
from pysbx.report.syscall_denials import describe_call

MAX_DENIALS = 64
KILLED = -9  # the return code of a command that went down with its sandbox

# How long past the grace period the supervisor may stay silent before the launcher steps in.
BACKSTOP_SECONDS = lib.SBX_GRACE_MS / 1000 + 3


class Job:
    program = ""
    pid: int | None = None  # as the launcher sees it, and only if announced
    started = False
    stopped_by: int | None = None
    backstop: float | None = None  # when to stop trusting the supervisor to end the command
    # How it finished.
    finished = False
    returncode: int | None = None
    timed_out = False
    refusal: Exception | None = None  # why it did not start
    left_processes = False
    ended_leftovers = False  # processes outlasted the command's `linger_ms`, and were killed
    used = b""  # an sbx_usage, if the supervisor sent one
    emptied = False  # the supervisor is still there, and has said that it has no process left
    lost = False  # the supervisor never said that it ended, so its tree may still be dying
    overdue = False  # the supervisor could not end it by the backstop

    def __init__(self, plan: Plan) -> None:
        self.directory = plan.directory
        self.denials: dict[Denial, None] = {}
        self._plan = plan

    @property
    def cpu_seconds(self) -> float:
        return decode_usage(self.used)[0]

    @property
    def peak_memory(self) -> int:
        return decode_usage(self.used)[1]

    def expect_end_by(self, moment: float) -> None:
        """Note that the supervisor will send TERM at this moment, at the latest."""
        self.backstop = min(self.backstop or float("inf"), moment + BACKSTOP_SECONDS)

    def note_denial(self, denial: Denial) -> None:
        if len(self.denials) < MAX_DENIALS:
            self.denials[denial] = None

    def handle(self, event: events.Event) -> None:
        match event:
            case events.Exited():
                status, self.timed_out, self.left_processes, self.used, self.ended_leftovers = event
                self.returncode = os.waitstatus_to_exitcode(status)
                self.finished, self.emptied = True, not self.left_processes
            case events.Denied():
                self.note_denial(describe_call(self._plan, *event))
            case events.Forked():
                self.pid = event.pid
            case events.Started():
                self.started = True
            case events.Stopped():
                self.stopped_by = event.signal
            case events.NotStarted():
                self._refuse(self._why_not_started(event))
            case events.Failed():
                self.refusal = SandboxError(event.cause)
                self.lose()
            case _:
                self.lose()

    def check_backstop(self, now: float) -> None:
        if not self.finished and self.backstop is not None and now >= self.backstop:
            self.timed_out = self.overdue = True
            self.lose()

    def lose(self) -> None:
        """Give the command up. Whoever holds its channel must now hang up, which kills it."""
        if not self.finished:
            self.returncode, self.finished, self.lost = KILLED, True, True

    def _refuse(self, reason: Exception) -> None:
        self.returncode, self.refusal, self.finished, self.emptied = KILLED, reason, True, True

    def _why_not_started(self, event: events.NotStarted) -> Exception:
        number, stage = event
        if stage == lib.SBX_AT_SETUP and number in SHORTAGES:
            return shortage(number, "start the command")
        if stage == lib.SBX_AT_SETUP and number != errno.E2BIG:
            return SandboxError(f"the sandbox could not start the command: {os.strerror(number)}.")
        name = self.directory if stage == lib.SBX_AT_CHDIR else self.program
        return OSError(number, os.strerror(number), name)


def decode_usage(used: bytes) -> tuple[float, int]:
    """Return the seconds of CPU time and the peak memory in an sbx_usage, or zeros for none."""
    microseconds, kibibytes = struct.unpack("QQ", used) if used else (0, 0)
    return microseconds / 1e6, kibibytes * 1024
