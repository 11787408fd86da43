"""The launcher's side of csrc/stage_two/file_server.c. Its answers come from inside the sandbox."""

import _socket
import errno
import os
import select
import signal
import struct
import threading
import time
from collections.abc import Callable
from typing import NamedTuple, TypeVar

from pysbx._errors import SHORTAGES, shortage
from pysbx._native._core import lib
from pysbx.launch.channel import HEADER, Channel, socket_pair
from pysbx.launch.command.instructions import Command
from pysbx.launch.command.pool import Pool
from pysbx.launch.command.steps import Call, Steps, Turns, Wait, follow

_T = TypeVar("_T")

_MAX_SERVERS = 4
_PATIENCE_SECONDS = 60
_TIDYING_MS = 1000
_NUDGE_SECONDS = 0.25
_SENDING = _socket.MSG_NOSIGNAL | _socket.MSG_DONTWAIT
_RECEIVING = _socket.MSG_CMSG_CLOEXEC | _socket.MSG_DONTWAIT
_ONE_DESCRIPTOR = _socket.CMSG_LEN(4)


class Answer(NamedTuple):
    error: int
    has_more: bool
    text: bytes
    fd: int | None  # the receiver owns it


class _ServerEndedError(Exception):
    """A command has killed the server, or the sandbox has ended."""


class FileServer:
    def __init__(self, pool: Pool) -> None:
        self.is_in_step = True  # no answer is on its way
        self.execution = pool.new_execution()
        self.execution.takes_alerts = False
        try:
            self._socket, theirs = socket_pair()
            try:
                streams = {0: theirs.fileno()}
                self.execution.start(Command([b"/"], streams, {}, "/", serves_files=True))
            finally:
                theirs.close()
        except BaseException as error:
            self.execution.release()
            if isinstance(error, OSError) and error.errno in SHORTAGES:
                raise shortage(error.errno, "reach the sandbox's files") from None
            raise

    def tell(self, kind: int, text: bytes | memoryview = b"", number: int = 0) -> Steps[None]:
        self.is_in_step = False
        while True:
            try:
                self._socket.sendmsg([HEADER.pack(kind, number, 0, 0, 0), text], (), _SENDING)
                return
            except BlockingIOError:
                yield from self._wait(select.POLLOUT)
            except ConnectionError:
                raise _ServerEndedError from None

    def ask(self, kind: int, text: bytes = b"", number: int = 0) -> Steps[Answer]:
        yield from self.tell(kind, text, number)
        yield from self._wait(select.POLLIN)
        size = HEADER.size + lib.SBX_MAX_FILE_TEXT
        try:
            packet, control, _, _ = self._socket.recvmsg(size, _ONE_DESCRIPTOR, _RECEIVING)
        except ConnectionError:
            raise _ServerEndedError from None
        fd = struct.unpack("i", control[0][2])[0] if control and control[0][2] else None
        is_whole = len(packet) >= HEADER.size
        error, has_more = HEADER.unpack_from(packet)[:2] if is_whole else (errno.EPROTO, 0)
        if fd is not None and (error or kind != lib.SBX_FILE_OPEN):
            os.close(fd)
            fd = None
        if not is_whole:
            raise _ServerEndedError
        self.is_in_step = not has_more
        return Answer(error, bool(has_more), packet[HEADER.size :], fd)

    def close(self) -> None:
        if not self.is_in_step:  # it gets the time to remove a file that it was writing
            Channel(self._socket).hang_up(_TIDYING_MS)
        self._socket.close()
        self.execution.release()

    def _wait(self, events: int) -> Steps[None]:
        interests, since = {self._socket.fileno(): events}, time.monotonic()
        while not (yield Wait(interests, time.monotonic() + _NUDGE_SECONDS)):
            self.execution.signal(signal.SIGCONT)  # a command may have stopped it
            if time.monotonic() > since + _PATIENCE_SECONDS:
                raise TimeoutError(errno.ETIMEDOUT, "the sandbox's files do not answer")


class FileServers:
    """Lends each operation a server of its own, and keeps a few for the next."""

    def __init__(self, pool: Pool) -> None:
        self.plan = pool.instance.plan
        # Threads are few by nature, but a thousand tasks must not start a thousand servers.
        self.turns_of_tasks = Turns(_MAX_SERVERS)
        self._pool = pool
        self._lock = threading.Lock()
        self._idle: list[FileServer] = []
        # An idle server and its supervisor would count towards a limit on processes.
        self._max_idle = 0 if self.plan.profile.limits.max_processes else _MAX_SERVERS

    def use(self, operation: Callable[[FileServer], Steps[_T]], may_write: bool) -> Steps[_T]:
        """Run an operation. If the server turns out to have ended, run it again on a new one."""
        self._pool.require_open()
        self._pool.instance.require_rules(may_write=may_write)
        with self._lock:
            server = self._idle.pop() if self._idle else None
        for _ in range(3):
            server = server or (yield Call(FileServer, self._pool))
            try:
                return (yield from operation(server))
            except _ServerEndedError:
                server.execution.end(grace_ms=0)
                yield from follow(server.execution)  # which raises if the supervisor refused it
            finally:
                if not self._keep(server):
                    yield Call(server.close)
            server = None
        raise OSError(errno.EIO, "something in the sandbox keeps ending its file server")

    def ask(self, kind: int, text: bytes = b"", number: int = 0) -> Steps[Answer]:
        return self.use(lambda server: server.ask(kind, text, number), kind != lib.SBX_FILE_STAT)

    def close(self) -> None:
        if self._pool.instance.owner != os.getpid():
            return
        with self._lock:
            idle, self._idle, self._max_idle = self._idle, [], 0
        for server in idle:
            server.close()

    def _keep(self, server: FileServer) -> bool:
        with self._lock:
            if has_place := server.is_in_step and len(self._idle) < self._max_idle:
                self._idle.append(server)
            return has_place
