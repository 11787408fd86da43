"""Stand in for a command as a process: its streams, terminal, signals and exit status."""

from __future__ import annotations

import os
import select
import signal
import time
from contextlib import ExitStack, suppress
from typing import TYPE_CHECKING, Self

from pysbx._text import printable
from pysbx.gitwrite.launching import open_instance
from pysbx.launch.command.blocking import drive
from pysbx.launch.command.execution import Attachment, Execution, Interests, cold_execution
from pysbx.launch.command.instructions import TERMINAL, Command
from pysbx.launch.command.streams import inherited_stream
from pysbx.relay.output import KEPT_BYTES, write_all
from pysbx.relay.signals import OF_JOB_CONTROL, TO_COMMAND, Signals, stop_self
from pysbx.relay.tap import FileTap, PipeTap, tap_for
from pysbx.relay.threads import start_thread

if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from typing import Protocol

    from pysbx._records import Alert
    from pysbx.launch.command.job import Job
    from pysbx.policy.model import Profile
    from pysbx.relay.terminal import Terminal

    class SignalSource(Protocol):
        fd: int

        def read_signals(self) -> bytes: ...
        def restore(self) -> None: ...


EXIT_TIMED_OUT = 124

# A shell that brings a running job to the foreground sends it no signal.
_FOREGROUND_CHECK_SECONDS = 0.1
# How long a reader has to take the last output of a command that was told to end.
_LAST_OUTPUT_SECONDS = 1
# How long a warning waits for room. After that it is kept for the end.
_WARNING_SECONDS = 0.1


class Foreground(Attachment):
    """A cold sandbox on this process's standard streams. It takes over the process's signals."""

    taps_stdout = False  # as well as stderr, if the two lead to different places
    linger_ms = 0
    stdout, stderr = 1, 2
    # In a session, it is given each pipe that a process which outlives the command may write to.
    _on_leftover: Callable[[int], None] | None = None

    def __init__(self, profile: Profile, passed: Sequence[int] = (), tap: bool = False) -> None:
        self.output_deadline: float | None = None  # after it, no reader is waited for
        self._streams = self._standard_streams() | {fd: fd for fd in passed}
        self._terminal = self._find_terminal()
        self._wants_tap = tap and self._streams[2] >= 0
        self._tap: FileTap | PipeTap | None = None
        self._stdout_tap: FileTap | PipeTap | None = None
        self._early_alerts: dict[Alert, bool] = {}  # and whether each has been said
        self._has_timeout = self._asked_to_stop = self._asked_to_end = False
        with ExitStack() as owned:
            owned.callback(self._finish_taps)
            # Before the launch, so that a signal which arrives during it waits for the command.
            self._signals = self._take_signals()
            owned.callback(self._signals.restore)
            if self._terminal:
                owned.callback(self._terminal.finish)
            files = [fd for fd in self._streams.values() if fd >= 0]
            self.execution = self._new_execution(profile, files, bool(self._terminal))
            self.instance = self.execution.instance
            # A warm sandbox's alerts are its owner's to hand out.
            self._mount_watcher = (
                None if self.instance.spec.needs.warm else self.instance.mount_watcher
            )
            owned.callback(self.execution.release)
            self._owned = owned.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._owned.close()

    @property
    def exit_status(self) -> int:
        job = self.execution.job
        code = job.returncode or 0
        return EXIT_TIMED_OUT if job.timed_out else code if code >= 0 else 128 - code

    @property
    def error_output(self) -> bytes:
        """The last whole lines that the command wrote to stderr, if we could see them."""
        return _whole_lines(self._tap or self._terminal)

    @property
    def other_output(self) -> bytes:
        """The same of stdout, where that leads somewhere else."""
        return _whole_lines(self._stdout_tap or (self._tap and self._terminal))

    @property
    def last_error_line(self) -> bytes:
        """What stands after the last newline on stderr, where our own messages go."""
        seen = self._tap or self._terminal
        return seen.ending.rpartition(b"\n")[2] if seen else b""

    def unsaid_alerts(self) -> list[str]:
        unsaid = [alert for alert in self.execution.alerts if not self._early_alerts.get(alert)]
        return [f"warning: {alert.message}" for alert in unsaid]

    def run(
        self, arguments: list[str], directory: str | None = None, timeout: float | None = None
    ) -> None:
        execution, terminal = self.execution, self._terminal
        if timeout is not None:
            self._has_timeout = True
            self.output_deadline = time.monotonic() + timeout + _LAST_OUTPUT_SECONDS
        if terminal:
            terminal.deadline = self.output_deadline
            terminal.attach(execution.open_pty())
        self._open_taps()
        words = list(map(os.fsencode, arguments))
        background = terminal is not None and not terminal.wants_keyboard
        command = Command(words, self._streams, None, directory, timeout, background)
        execution.start(self._for_the_caller(command._replace(linger_ms=self.linger_ms)))
        for tap in self._taps:
            tap.hand_over()
        drive(execution, self)
        execution.alerts = list(dict.fromkeys([*self._early_alerts, *execution.alerts]))
        if terminal:
            _share_interrupt(execution.job, terminal)

    def interests(self) -> Interests:
        interests = self._terminal.interests() if self._terminal else {}
        if self._mount_watcher and self._mount_watcher.is_listening:
            interests = interests | {self._mount_watcher.fileno(): select.POLLIN}
        return interests | {self._signals.fd: select.POLLIN}

    def wake_at(self) -> float | None:
        is_waiting = self._terminal and self._terminal.waits_for_foreground
        return time.monotonic() + _FOREGROUND_CHECK_SECONDS if is_waiting else None

    def serve(self, ready: Interests) -> None:
        execution, terminal = self.execution, self._terminal
        for fd, events in ready.items():
            if fd == self._signals.fd:
                for number in self._signals.read_signals():
                    self._pass_on(execution, number)
            elif self._mount_watcher and fd == self._mount_watcher.fileno():
                self._warn_at_once(self._mount_watcher.new_alerts())
            elif terminal:
                was_there = not terminal.hung_up
                terminal.serve(fd, events)
                if was_there and terminal.hung_up:
                    execution.signal(signal.SIGHUP, whole_group=True)
        if terminal:
            stopped_by, execution.job.stopped_by = execution.job.stopped_by, None
            if stopped_by:
                self._follow_stop(execution, terminal, stopped_by)
            terminal.resume()

    def _standard_streams(self) -> dict[int, int]:
        return {fd: inherited_stream(fd) for fd in (0, 1, 2)}

    def _take_signals(self) -> SignalSource:
        return Signals()

    def _for_the_caller(self, command: Command) -> Command:
        """Add what a command would not get by itself from the process that it stands in for."""
        return command

    def _new_execution(self, profile: Profile, files: list[int], pty: bool) -> Execution:
        if profile.network.mode in ("loopback", "proxy"):
            start_thread(bool)  # so that the gateway's will start too
        return cold_execution(open_instance(profile, files, pty=pty))

    def _warn_at_once(self, alerts: list[Alert]) -> None:
        for alert in alerts:
            if alert not in self._early_alerts:
                line = os.fsencode(f"pysbx: warning: {printable(alert.message)}\n")
                self._early_alerts[alert] = False
                with suppress(OSError):
                    write_all(2, line, time.monotonic() + _WARNING_SECONDS)
                    self._early_alerts[alert] = True

    def _find_terminal(self) -> Terminal | None:
        ttys = [fd for fd in (0, 1, 2) if self._streams[fd] >= 0 and os.isatty(fd)]
        if not ttys:
            return None
        from pysbx.relay.terminal import Terminal, on_one_terminal

        ttys = on_one_terminal(ttys)
        self._streams |= dict.fromkeys(ttys, TERMINAL)
        return Terminal(ttys)

    @property
    def _taps(self) -> list[FileTap | PipeTap]:
        return [tap for tap in (self._tap, self._stdout_tap) if tap]

    def _open_taps(self) -> None:
        streams, stdout, stderr = self._streams, self.stdout, self.stderr
        is_shared = self._wants_tap and streams[1] >= 0 and os.path.sameopenfile(stdout, stderr)
        if self._wants_tap and (tap := tap_for(stderr, self._on_leftover)):
            # After 2>&1 the two must go on sharing one pipe, or their order would be lost.
            if is_shared and tap.writer != stderr:
                streams[1] = tap.writer
            self._tap, streams[2] = tap, tap.writer
        is_apart = self.taps_stdout and streams[1] == stdout and not is_shared
        if is_apart and (tap := tap_for(stdout, self._on_leftover)):
            self._stdout_tap, streams[1] = tap, tap.writer

    def _finish_taps(self) -> None:
        for tap in self._taps:
            job = self.execution.job
            if job.timed_out or (self._asked_to_end and job.returncode):
                self.output_deadline = time.monotonic() + _LAST_OUTPUT_SECONDS
            if not tap.finish(self.output_deadline) and not self._asked_to_end:
                job.timed_out = True  # outside, the command would still be waiting to write

    def _pass_on(self, execution: Execution, number: int) -> None:
        terminal = self._terminal
        if number == signal.SIGWINCH and terminal:
            terminal.resize()
        elif number == signal.SIGCONT and terminal:
            terminal.take_again()
            execution.signal(number, whole_group=True)
        elif number == signal.SIGTSTP and not terminal:
            execution.signal(signal.SIGSTOP, whole_group=True)
            stop_self(signal.SIGTSTP, whole_group=False)
            execution.signal(signal.SIGCONT, whole_group=True)
        else:
            self._asked_to_stop |= number == signal.SIGTSTP
            self._asked_to_end |= number not in OF_JOB_CONTROL
            execution.signal(number, whole_group=number not in TO_COMMAND)

    def _follow_stop(self, execution: Execution, terminal: Terminal, number: int) -> None:
        """Stop as the command did, so that the caller's shell sees it, and continue together."""
        if number in (signal.SIGTTIN, signal.SIGTTOU):
            terminal.wants_keyboard = True
            if not terminal.resume():
                stop_self(number, whole_group=False)
                terminal.resume()
        else:
            # The command can stop itself at will, but only the user may stop its neighbours, or
            # keep us from reporting a timeout.
            typed = terminal.user_sent(signal.SIGTSTP)
            asked, self._asked_to_stop = self._asked_to_stop, False
            if self._has_timeout and not (typed or asked):
                return
            terminal.restore()
            stop_self(signal.SIGTSTP, whole_group=typed)
            terminal.resume()
        if terminal.wants_keyboard:
            execution.bring_to_foreground()
        else:
            execution.signal(signal.SIGCONT, whole_group=True)


def _whole_lines(seen: FileTap | PipeTap | Terminal | None) -> bytes:
    ending = seen.ending if seen else b""
    return ending.partition(b"\n")[2] if len(ending) >= KEPT_BYTES else ending


def _share_interrupt(job: Job, terminal: Terminal) -> None:
    """Pass the Ctrl-C that ended the command on to the script that started us, as a tty would."""
    number = -(job.returncode or 0)
    if number in (signal.SIGINT, signal.SIGQUIT) and terminal.user_sent(number):
        terminal.restore()  # before the shell takes the terminal back from that script
        os.kill(0, number)
