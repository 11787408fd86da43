"""The launcher's side of the mount watcher, which puts back the rules that the host knocks off.

csrc/stage_two/mount_watcher.c is the other side, and defines the packets.
"""

import _socket
import _thread
import errno
import os
import select
import struct

from pysbx import _native
from pysbx._errors import SandboxError
from pysbx._native import calls
from pysbx._records import Alert
from pysbx.launch.channel import socket_pair
from pysbx.launch.setup.wall_records import Record
from pysbx.paths.resolve import is_within

_SETTLED, _REPAIRED, _LOST, _FAREWELL = 100, 101, 102, 103
_HEADER = struct.Struct("2i12x")
_MAX_PACKET = 8192
_PATIENCE_MS = 10_000


class MountWatcher:
    """Any thread may use it."""

    def __init__(self) -> None:
        self._socket, self._theirs = socket_pair()
        self.fileno = self._socket.fileno
        self._poller = select.poll()
        self._poller.register(self._socket, select.POLLIN)
        self._lock = _thread.RLock()
        self._pid: int | None = None
        self._alerts: dict[Alert, None] = {}
        self._unanswered = 0
        self._loss: Alert | None = None
        self.is_listening = False
        self.removed_by_us: list[str] = []  # folders whose rules have nothing left to protect

    def start(self, instructions: int, log: int, owner: int, line: int) -> None:
        """Start it, with three descriptors that stage two has too, and the line between the two."""
        descriptors = [instructions, log, log, self._theirs.fileno(), owner, line]
        try:
            self._pid = calls.spawn(
                _native.STAGE_TWO, ["pysbx-stage-two", "watch-mounts"], descriptors
            )
        finally:
            self._theirs.close()
        self.is_listening = True

    def ask(self, question: bytes = b"?") -> None:
        """Send the question that `require_rules` waits for, so that other work can go on."""
        with self._lock:
            if self.is_listening and not self._loss:
                self._unanswered += 1
                try:
                    self._socket.send(question, _socket.MSG_NOSIGNAL)
                except OSError:
                    pass  # reading tells what became of it

    def add_rules(self, records: list[Record]) -> None:
        """Have it enforce more rules, and wait until they are in place."""
        self._tell(["".join([f"{field}\0" for field in record]) for record in records])

    def forget(self, paths: list[str]) -> None:
        """Have it no longer protect these paths when they come back, if they have gone."""
        self._tell(paths)

    def _tell(self, packets: list[str]) -> None:
        with self._lock:
            for packet in packets:
                self.ask(os.fsencode(packet))
                self.require_rules(has_asked=True)

    def require_rules(self, has_asked: bool = False) -> None:
        """Wait until every change that the host has made so far is dealt with.

        Raise if a rule is lost, since no more commands may then start.
        """
        with self._lock:
            if not has_asked:
                self.ask()
            while self._unanswered and self.is_listening:
                self._wait_for_news()
            if self._loss:
                raise SandboxError(self._loss.message, fix="start a new one", kind="changed")

    def new_alerts(self) -> list[Alert]:
        with self._lock:
            while self.is_listening and self._poller.poll(0):
                self._read()
            alerts, self._alerts = list(self._alerts), {}
            return alerts

    def stop(self) -> None:
        """Have it take a last look and leave. Placeholders may be removed only after this."""
        with self._lock:
            if self.is_listening:
                self._socket.shutdown(_socket.SHUT_WR)
            while self.is_listening:
                self._wait_for_news(may_end=True)

    def close(self) -> None:
        with self._lock:
            self.is_listening = False
            self._theirs.close()
            self._socket.shutdown(_socket.SHUT_RDWR)
            self._socket.close()
            if self._pid:
                calls.reap(self._pid)

    def _wait_for_news(self, may_end: bool = False) -> None:
        if self._poller.poll(_PATIENCE_MS):
            self._read(may_end)
            return
        assert self._pid
        os.kill(self._pid, 9)  # it is stuck, as on a network mount that has hung
        self._pid = self._pid if self._poller.poll(1000) else None
        self._lose_all()

    def _read(self, may_end: bool = False) -> None:
        try:
            packet = self._socket.recv(_MAX_PACKET)
        except ConnectionResetError:
            return
        kind, error = _HEADER.unpack_from(packet) if packet else (0, 0)
        path = os.fsdecode(packet[_HEADER.size :])
        if kind == _REPAIRED:
            if not any(is_within(path, folder) for folder in self.removed_by_us):
                self._alerts[_repaired(path)] = None
        elif kind == _LOST:
            self._note_loss(_lost(path, error))
        elif kind == _SETTLED:
            self._unanswered -= 1
        elif kind == _FAREWELL and may_end:
            self.is_listening = False
        else:
            self._lose_all()

    def _lose_all(self) -> None:
        self.is_listening = False
        message = "the process that keeps this sandbox's rules in place has ended."
        self._note_loss(Alert("lapse", "/", message))

    def _note_loss(self, alert: Alert) -> None:
        self._loss = self._loss or alert
        self._alerts[alert] = None


def _repaired(path: str) -> Alert:
    return Alert(
        "lapse",
        path,
        f"{path} was replaced, removed or made on the host, so its rule lapsed until pysbx "
        "put it back. The command may have reached it, and may still have it open.",
    )


def _lost(path: str, error: int) -> Alert:
    why = "" if error in (errno.ESTALE, errno.EPERM) else f" ({os.strerror(error)})"
    return Alert(
        "lapse",
        path,
        f"{path} has been removed or replaced on the host, so its rule no longer holds in this "
        f"sandbox, and cannot be put back{why}.",
    )
