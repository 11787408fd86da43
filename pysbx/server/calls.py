"""A call that the `pysbx` executable has handed to a session's owner.

csrc/client/session.c is the other side, and csrc/core/api.h defines the packets.
"""

import _socket
import os
import signal
from contextlib import suppress
from typing import TYPE_CHECKING

from pysbx._native._core import lib
from pysbx._version import __version__
from pysbx.launch.command.execution import Execution, Interests
from pysbx.launch.command.instructions import Command, command_directory
from pysbx.launch.command.pool import Pool
from pysbx.launch.command.streams import checked_stream
from pysbx.policy.model import Profile
from pysbx.relay.foreground import Foreground

if TYPE_CHECKING:
    from collections.abc import Callable


class CallerGoneError(Exception):
    """The process that made the call has ended."""


class Call:
    """It owns the connection and the descriptors that came with the call."""

    def __init__(self, connection: _socket.socket, fds: list[int]) -> None:
        self._connection = connection
        self._fds = fds
        self.fd = connection.fileno()  # where the caller's signals arrive
        self._has_signals = False

    def read(self) -> bool:
        """Read what the caller asks for, and say whether it is a call of this version's."""
        try:
            self.stdin, self.stdout, self.stderr, file = self._fds
            content = os.pread(file, os.fstat(file).st_size, 0)
            version, folder, *texts, count, umask = content.split(b"\0")
            words, variables = texts[: int(count)], texts[int(count) :]
            self.umask = int(umask)
        except (OSError, ValueError):
            return False
        self.folder = os.fsdecode(folder)
        self.words = [*map(os.fsdecode, words)]
        # Of two variables with one name, the first counts.
        pairs = (each.partition(b"=") for each in reversed(variables))
        self.variables = dict(reversed({name: text for name, sign, text in pairs if sign}.items()))
        return version == __version__.encode()

    def accept(self) -> None:
        """Wait until the caller passes its signals on. From then on it will not start Python."""
        self._connection.setblocking(True)
        self._send(lib.SBX_CALL_START)
        self.read_signals()
        self._has_signals = True

    def read_signals(self) -> bytes:
        with suppress(OSError):
            if numbers := self._connection.recv(1):
                return numbers
        raise CallerGoneError

    def restore(self) -> None:
        """Give the caller its signals back, so that they end it if its reader has stalled."""
        if self._has_signals:
            self._has_signals = False
            self._send(lib.SBX_CALL_ENDED)

    def close(self, status: int | None = None) -> None:
        """End the call. Without a status, a caller that has not been accepted starts Python."""
        while self._fds:  # first, since a reader must see their end when the caller exits
            os.close(self._fds.pop())
        if status is not None:
            self.restore()
            self._send(status)
        self._connection.close()

    def _send(self, byte: int) -> None:
        with suppress(OSError):
            self._connection.send(bytes([byte]), _socket.MSG_NOSIGNAL)


class CallForeground(Foreground):
    """Stands in for a command on the streams and signals of a caller, and not of this process."""

    taps_stdout = True

    def __init__(self, call: Call, pool: Pool, adopt_pipe: "Callable[[int], None]") -> None:
        self._call, self._pool = call, pool
        self.stdout, self.stderr, self._on_leftover = call.stdout, call.stderr, adopt_pipe
        super().__init__(pool.instance.plan.profile, tap=True)

    def serve(self, ready: Interests) -> None:
        try:
            super().serve(ready)
        except CallerGoneError:
            self.execution.takes_alerts = False  # so that the next call is told of them
            raise

    def _standard_streams(self) -> dict[int, int]:
        fds = self._call.stdin, self.stdout, self.stderr
        return {target: checked_stream(fd, target) for target, fd in enumerate(fds)}

    def _take_signals(self) -> Call:
        return self._call

    def _find_terminal(self) -> None:
        return None  # the caller has none, or it would have started Python

    def _new_execution(self, profile: Profile, files: list[int], pty: bool) -> Execution:
        return self._pool.new_execution()

    def _for_the_caller(self, command: Command) -> Command:
        plan = self.instance.plan
        for secret in plan.network.secrets:  # before any rule can remove the variable
            secret.require_the_same(self._call.variables)
        variables = self._call.variables if plan.environment.inherit else {}
        if plan.environment.secrets:
            plan.environment.secrets.remove_from(variables, own=variables)
        if b"PWD" in variables:
            variables[b"PWD"] = os.fsencode(command_directory(plan, command))
        return command._replace(variables=variables, umask=self._call.umask)

    def _pass_on(self, execution: Execution, number: int) -> None:
        if number == signal.SIGTSTP:  # the caller stops itself, and later sends SIGCONT
            execution.signal(signal.SIGSTOP, whole_group=True)
        else:
            super()._pass_on(execution, number)
