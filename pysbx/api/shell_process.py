"""One run of a shell: its pipes, and how a command is sent to it and stopped."""

import fcntl
import os
import select
import signal
import time
from contextlib import ExitStack, suppress

from pysbx._errors import SHORTAGES, shortage
from pysbx._native._core import lib
from pysbx._native.calls import new_flag, raise_flag
from pysbx.api import shell_script as script
from pysbx.api.exchange import Exchange
from pysbx.api.idle_reader import IdleReader
from pysbx.launch.command.execution import NOTHING_ATTACHED, Execution
from pysbx.launch.command.instructions import NULL, Command
from pysbx.launch.command.pool import Pool
from pysbx.launch.command.steps import Call, Steps, Wait, follow
from pysbx.launch.setup.processes import (
    TICKS_PER_SECOND,
    ProcessEntry,
    ProcessTable,
    read_entry,
    signal_process,
)

Moment = tuple[int, int]  # in ticks since the boot, and the last pid that had been given out

_GRACE_SECONDS = lib.SBX_GRACE_MS / 1000
_PATIENCE_SECONDS = _GRACE_SECONDS + 3  # after which the shell itself is killed
_NUDGE_SECONDS = 0.05
_MAX_SAID_BYTES = 2**16
_FIONREAD = 0x541B


class ShellProcess:
    execution: Execution

    def __init__(self, pool: Pool, command: Command) -> None:
        self.is_bash = self.is_interrupted = False
        self.answer: tuple[int, str] | None = None  # to the last line: a status and a folder
        self._entry: ProcessEntry | None = None  # the shell's own
        self._can_answer = True  # false once it has exited, or has executed another program
        self._token = self._said = b""
        self._idle_reader: IdleReader | None = None
        self._unsent = memoryview(b"")
        with ExitStack() as owned, ExitStack() as lent:
            try:
                self._start(pool, command, owned, lent)
            except OSError as error:
                if error.errno in SHORTAGES:
                    raise shortage(error.errno, "start the shell") from None
                raise
            self._owned = owned.pop_all()

    def greet(self, deadline: float) -> Steps[None]:
        """Wait until the shell is ready for a command, or has ended."""
        job, exchange = self.execution.job, self.new_exchange(0)
        yield from follow(self.execution, until=lambda: job.started)
        self._entry = read_entry(job.pid or 0)
        token = script.new_token()
        self.send(script.greeting(token), token)
        while not (self.answer or job.finished) and time.monotonic() < deadline:
            yield from self._pause(exchange)
        self.is_bash = bool(self.answer and self.answer[0])

    def new_exchange(self, max_output: int | None) -> Exchange:
        """Return what takes the output from now on. It starts with what has come meanwhile."""
        exchange = Exchange([None, *self._outputs], memoryview(b""), lambda: None, max_output)
        captures = exchange.stdout, exchange.stderr
        for capture, (content, dropped) in zip(captures, self._stop_idling(), strict=False):
            assert capture
            capture.add(
                b"[pysbx: %d bytes from the background were dropped]\n" % dropped * (dropped > 0)
            )
            capture.add(content)
        return exchange

    def idle(self) -> None:
        """Go on reading the output until the next command, if anything is left that could write."""
        shell = self._entry
        if shell and (_may_have_children(shell.pid, 0) or _may_have_children(shell.parent, 1)):
            with suppress(RuntimeError, OSError):  # with no room for a thread, the pipes fill up
                self._idle_reader = IdleReader(self._outputs)

    def _stop_idling(self) -> list[tuple[bytes, int]]:
        reader, self._idle_reader = self._idle_reader, None
        return reader.stop() if reader else []

    def send(self, lines: bytes, token: bytes) -> None:
        """Start to send lines that the shell will answer with this token."""
        self._token, self._said, self.answer = token, b"", None
        self._unsent = memoryview(lines)
        self._write()

    def until_answered(self, exchange: Exchange, deadline: float | None) -> Steps[None]:
        """Wait for the answer, the shell's end, an interrupt or the deadline."""
        execution = self.execution
        execution.attachment = exchange
        try:
            while not (self.answer or execution.job.finished or self.is_interrupted):
                interests, moment = execution.next_wait(exchange)
                interests[self._bell] = select.POLLIN
                if self._can_answer:
                    interests[self._answers] = select.POLLIN
                if self._unsent:
                    interests[self._lines] = select.POLLOUT
                moments = [each for each in (moment, deadline) if each is not None]
                ready = yield Wait(interests, min(moments, default=None))
                with execution.lock:
                    execution.advance(ready, exchange)
                    self._serve(ready)
                if deadline is not None and time.monotonic() >= deadline:
                    break
            self.take_events()
        finally:
            execution.attachment = NOTHING_ATTACHED

    def take_events(self) -> None:
        """Handle what the supervisor has said and nobody has heard."""
        execution = self.execution
        with execution.lock:
            while not execution.job.finished and execution.channel.has_event(0):
                execution.advance({execution.channel.fileno(): select.POLLIN}, NOTHING_ATTACHED)

    def interrupt(self) -> None:
        """Wake whoever is waiting for an answer. Any thread may call this."""
        with self.execution.lock:
            if not self.execution.job.finished:
                self.is_interrupted = True
                raise_flag(self._bell)

    def now(self) -> Moment:
        ticks = int(time.clock_gettime(time.CLOCK_BOOTTIME) * TICKS_PER_SECOND)
        return ticks, int(os.pread(self._load, 128, 0).split()[-1])

    def cpu_seconds(self) -> float:
        job = self.execution.job
        entry = None if job.finished else read_entry(job.pid or 0)
        return entry.cpu_ticks / TICKS_PER_SECOND if entry else 0

    def stop_command(self, exchange: Exchange, since: Moment, number: int) -> Steps[None]:
        """End all that has started since a moment, and bring the shell back to its prompt."""
        job, began = self.execution.job, time.monotonic()
        signalled: set[tuple[int, int]] = set()
        has_read_it = False
        while not job.finished and time.monotonic() < began + _PATIENCE_SECONDS:
            self.execution.signal(signal.SIGCONT)
            # A signal in the middle of a line would have the rest of it read without its quotes.
            has_read_it = has_read_it or not (self._unsent or self._unread_bytes())
            if has_read_it and not self.answer:
                if not self._unread_bytes():
                    self._unsent = memoryview(script.roll_call(self._token))
                    self._write()
                self._signal_shell(script.ABORT_SIGNAL)
            if has_read_it:
                is_late = time.monotonic() > began + _GRACE_SECONDS
                number = signal.SIGKILL if is_late else signal.SIGTERM if self.answer else number
                left = yield Call(self._signal_newcomers, since, number, signalled)
                if self.answer and not left:
                    return (yield from self._settle(exchange))
            yield from self._pause(exchange)
        yield from self.kill()

    def kill(self) -> Steps[None]:
        self.execution.end(grace_ms=0)
        yield from follow(self.execution)

    def close(self) -> None:
        self._stop_idling()
        self._owned.close()

    def _settle(self, exchange: Exchange) -> Steps[None]:
        """Let the shell work off any signal that is left over, or it would hit the next command."""
        answer, deadline = self.answer, time.monotonic() + _PATIENCE_SECONDS
        self.send(b"", script.new_token())
        while not (self.answer or self.execution.job.finished):
            if time.monotonic() > deadline:
                return (yield from self.kill())
            self._unsent = memoryview(script.roll_call(self._token))
            yield from self._pause(exchange)
        self.answer = answer

    def _pause(self, exchange: Exchange) -> Steps[None]:
        self.is_interrupted = False
        moment = time.monotonic() + _NUDGE_SECONDS
        if self.answer:
            exchange.serve((yield Wait(exchange.interests(), moment)))
        else:
            yield from self.until_answered(exchange, moment)

    def _signal_shell(self, number: int) -> None:
        """Signal the shell from here, so that it has the signal before its children have theirs."""
        if self._entry:
            signal_process(self._entry, number)

    def _signal_newcomers(self, since: Moment, number: int, done: set[tuple[int, int]]) -> bool:
        """Signal each process of the command once, and say whether there was any."""
        if not self._entry:
            return False
        table, shell = ProcessTable(), self._entry
        # The supervisor has inherited whatever has lost its parent.
        tops = [*table.children(shell.pid), *table.children(shell.parent)]
        new = [top for top in tops if top.pid != shell.pid and (top.started_at, top.pid) > since]
        living = [entry for entry in table.with_descendants(new) if not entry.has_ended]
        for entry in living:
            if (entry.pid, number) not in done:
                done.add((entry.pid, number))
                signal_process(entry, number)
                signal_process(entry, signal.SIGCONT)
        return bool(living)

    def _start(self, pool: Pool, command: Command, owned: ExitStack, lent: ExitStack) -> None:
        streams, ours = {2: NULL}, []
        for target in (0, 1, script.STDOUT_FD, script.STDERR_FD):
            mine, streams[target] = os.pipe()[:: 1 if target else -1]
            owned.callback(os.close, mine)
            lent.callback(os.close, streams[target])
            os.set_blocking(mine, False)
            ours.append(mine)
        self._lines, self._answers, *self._outputs = ours
        self._bell = new_flag()
        owned.callback(os.close, self._bell)
        self._load = os.open("/proc/loadavg", os.O_RDONLY)
        owned.callback(os.close, self._load)
        self.execution = pool.new_execution()
        self.execution.takes_alerts = False
        owned.callback(self.execution.release)
        self.execution.start(command._replace(streams=streams))

    def _serve(self, ready: dict[int, int]) -> None:
        if self._bell in ready:
            os.read(self._bell, 8)
        if self._lines in ready:
            self._write()
        if self._answers in ready:
            with suppress(BlockingIOError):
                chunk = os.read(self._answers, _MAX_SAID_BYTES)
                self._can_answer, said = bool(chunk), self._said + chunk
                self.answer = script.find_answer(said, self._token)
                self._said = said[-_MAX_SAID_BYTES:]

    def _write(self) -> None:
        try:
            self._unsent = self._unsent[os.write(self._lines, self._unsent) :]
        except BlockingIOError:
            pass
        except BrokenPipeError:  # the supervisor will say how the shell ended
            self._unsent = self._unsent[:0]

    def _unread_bytes(self) -> bool:
        return fcntl.ioctl(self._lines, _FIONREAD, bytes(4)) != bytes(4)


def _may_have_children(pid: int, known: int) -> bool:
    """Say whether a process has more than `known` children. Not every kernel tells."""
    try:
        with open(f"/proc/{pid}/task/{pid}/children", "rb", buffering=0) as file:
            return len(file.read(_MAX_SAID_BYTES).split()) > known
    except OSError:
        return True
