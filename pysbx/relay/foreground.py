"""Stand in for a command as a process: its streams, terminal, signals and exit status."""

from __future__ import annotations

import os
import select
import signal
import stat
import time

from pysbx._typing import TYPE_CHECKING, Self
from pysbx.launch.choice import open_session
from pysbx.launch.instructions import TERMINAL, Command
from pysbx.launch.job import Job, cold_job
from pysbx.launch.session import Needs
from pysbx.launch.streams import inherited_stream
from pysbx.relay.tap import Tap

if TYPE_CHECKING:
    from collections.abc import Sequence

    from pysbx.profile.model import Profile
    from pysbx.relay.terminal import Terminal

EXIT_TIMED_OUT = 124

# A terminal sends these to a whole process group, and `kill` sends the others to one process.
_TO_GROUP = (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT)
_TO_COMMAND = (signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2, signal.SIGALRM)
_OF_JOB_CONTROL = (signal.SIGTSTP, signal.SIGCONT, signal.SIGWINCH)
# A shell that brings a running job to the foreground sends it no signal.
_FOREGROUND_CHECK_SECONDS = 0.1


def exit_status(job: Job) -> int:
    code = job.returncode or 0
    return EXIT_TIMED_OUT if job.timed_out else code if code >= 0 else 128 - code


class Foreground:
    """A cold sandbox on this process's standard streams. It takes over the process's signals."""

    def __init__(self, profile: Profile, passed: Sequence[int] = (), tap: bool = False) -> None:
        self._streams = {fd: inherited_stream(fd) for fd in (0, 1, 2)} | {fd: fd for fd in passed}
        self._terminal = self._find_terminal()
        self._wants_tap = tap and self._streams[2] >= 0
        if self._wants_tap and profile.limits.max_file_size:  # our writes would be free of it
            self._wants_tap = not stat.S_ISREG(os.fstat(2).st_mode)
        self._tap: Tap | None = None
        self._has_timeout = self._asked_to_stop = False
        # Before the launch, so that a signal which arrives during it waits for the command.
        self._signals = _Signals()
        try:
            files = tuple(fd for fd in self._streams.values() if fd >= 0)
            self.session = open_session(profile, Needs(False, bool(self._terminal), files))
        except BaseException:
            self._signals.restore()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        try:
            self.session.close()
        finally:
            if self._terminal:
                self._terminal.finish()
            self._signals.restore()
            if self._tap:
                self._tap.finish()

    @property
    def error_output(self) -> bytes:
        """The end of what the command wrote to stderr, if that passed through us."""
        seen = self._tap or self._terminal
        return seen.ending if seen else b""

    def run(
        self, arguments: list[str], directory: str | None = None, timeout: float | None = None
    ) -> Job:
        terminal = self._terminal
        if terminal and self.session.terminal is not None:
            terminal.attach(self.session.terminal)
        tap = self._tap_stderr() if self._wants_tap else None
        self._has_timeout = timeout is not None
        job = cold_job(self.session)
        words = list(map(os.fsencode, arguments))
        background = terminal is not None and not terminal.wants_keyboard
        job.start(Command(words, self._streams, None, directory, timeout, background))
        if tap:
            tap.start()
            self._tap = tap
        while job.status is None:
            self._serve(job)
        if terminal:
            _share_interrupt(job, terminal)
        return job

    def _find_terminal(self) -> Terminal | None:
        ttys = [fd for fd in (0, 1, 2) if self._streams[fd] >= 0 and os.isatty(fd)]
        if not ttys:
            return None
        from pysbx.relay.terminal import Terminal, on_one_terminal

        ttys = on_one_terminal(ttys)
        self._streams |= dict.fromkeys(ttys, TERMINAL)
        return Terminal(ttys)

    def _tap_stderr(self) -> Tap:
        tap = Tap(2)
        # After 2>&1 the two must go on sharing one pipe, or their order would be lost.
        if self._streams[1] >= 0 and os.path.sameopenfile(1, 2):
            self._streams[1] = tap.writer
        self._streams[2] = tap.writer
        return tap

    def _serve(self, job: Job) -> None:
        terminal = self._terminal
        poller = job.poller()
        poller.register(self._signals.fd, select.POLLIN)
        deadline = None
        if terminal:
            terminal.resume()
            terminal.watch(poller)
            if terminal.waits_for_foreground:
                deadline = time.monotonic() + _FOREGROUND_CHECK_SECONDS
        for fd, events in job.poll(poller, deadline):
            if fd == self._signals.fd:
                for number in os.read(fd, 64):
                    self._pass_on(job, number)
            elif terminal and job.status is None:
                was_there = not terminal.hung_up
                terminal.serve(fd, events)
                if was_there and terminal.hung_up:
                    job.signal(signal.SIGHUP, whole_group=True)
        if job.stopped_by and terminal and job.status is None:
            number, job.stopped_by = job.stopped_by, None
            self._follow_stop(job, terminal, number)

    def _pass_on(self, job: Job, number: int) -> None:
        terminal = self._terminal
        if number == signal.SIGWINCH and terminal:
            terminal.resize()
        elif number == signal.SIGCONT and terminal:
            terminal.take_again()
            job.signal(number, whole_group=True)
        elif number == signal.SIGTSTP and not terminal:
            job.signal(signal.SIGSTOP, whole_group=True)
            _stop(signal.SIGTSTP, whole_group=False)
            job.signal(signal.SIGCONT, whole_group=True)
        else:
            self._asked_to_stop |= number == signal.SIGTSTP
            job.signal(number, whole_group=number not in _TO_COMMAND)

    def _follow_stop(self, job: Job, terminal: Terminal, number: int) -> None:
        """Stop as the command did, so that the caller's shell sees it, and continue together."""
        if number in (signal.SIGTTIN, signal.SIGTTOU):
            terminal.wants_keyboard = True
            if not terminal.resume():
                _stop(number, whole_group=False)
                terminal.resume()
        else:
            # The command can stop itself at will, but only the user may stop its neighbours, or
            # keep us from reporting a timeout.
            typed = terminal.user_sent(signal.SIGTSTP)
            asked, self._asked_to_stop = self._asked_to_stop, False
            if self._has_timeout and not (typed or asked):
                return
            terminal.restore()
            _stop(signal.SIGTSTP, whole_group=typed)
            terminal.resume()
        if terminal.wants_keyboard:
            job.bring_to_foreground()
        else:
            job.signal(signal.SIGCONT, whole_group=True)


def _share_interrupt(job: Job, terminal: Terminal) -> None:
    """The Ctrl-C that ended the command would also have reached the script that started us."""
    number = -(job.returncode or 0)
    if number in (signal.SIGINT, signal.SIGQUIT) and terminal.user_sent(number):
        terminal.restore()  # before the shell takes the terminal back from that script
        os.kill(0, number)


def _stop(number: int, whole_group: bool) -> None:
    """Returns on SIGCONT, or at once where no shell is there to send one."""
    handler = signal.signal(number, signal.SIG_DFL)
    os.kill(0 if whole_group else os.getpid(), number)
    signal.signal(number, handler)


class _Signals:
    """Signals as bytes on a pipe. One that the caller ignores, as nohup does, stays ignored."""

    def __init__(self) -> None:
        self.fd, self._writer = os.pipe2(os.O_CLOEXEC | os.O_NONBLOCK)
        self._wakeup = signal.set_wakeup_fd(self._writer, warn_on_full_buffer=False)
        self._handlers = {
            number: signal.signal(number, lambda *_: None)
            for number in (*_TO_GROUP, *_TO_COMMAND, *_OF_JOB_CONTROL)
            if signal.getsignal(number) not in (signal.SIG_IGN, None)
        }

    def restore(self) -> None:
        for number, handler in self._handlers.items():
            signal.signal(number, handler)
        signal.set_wakeup_fd(self._wakeup)
        os.close(self.fd)
        os.close(self._writer)
