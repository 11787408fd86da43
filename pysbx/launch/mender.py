"""The launcher's side of the mender, which puts back the rules that the host knocks off.

csrc/stage_two/mender.c is the other side, and defines the packets.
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

_SETTLED, _MENDED, _LOST = 100, 101, 102
_HEADER = struct.Struct("2i12x")
_MAX_PACKET = 8192
_PATIENCE_MS = 10_000


class Mender:
    """Any thread may use it."""

    def __init__(self) -> None:
        self._socket, self._theirs = socket_pair()
        self.fileno = self._socket.fileno
        self._poller = select.poll()
        self._poller.register(self._socket, select.POLLIN)
        self._lock = _thread.RLock()
        self._line: _socket.socket | None = None
        self._pid: int | None = None
        self._alerts: dict[Alert, None] = {}
        self._loss: Alert | None = None
        self.is_listening = False

    def take_line(self) -> int:
        """Return stage two's end of the line over which it briefs the mender."""
        self._line, theirs = socket_pair()
        return theirs.detach()

    def start(self, instructions: int, log: int, owner: int) -> None:
        """Start it, with three of the descriptors that stage two has."""
        assert self._line
        descriptors = [instructions, log, log, self._theirs.fileno(), owner, self._line.fileno()]
        self._pid = calls.spawn(_native.STAGE_TWO, ["pysbx-stage-two", "mend"], descriptors)
        self._close_its_ends()
        self.is_listening = True

    def require_rules(self) -> None:
        """Wait until every change that the host has made so far is dealt with.

        Raise if a rule is lost, since no more commands may then start.
        """
        with self._lock:
            if self.is_listening and not self._loss:
                try:
                    self._socket.send(b"?", _socket.MSG_NOSIGNAL)
                except OSError:
                    pass  # reading tells what became of it
                self._read_until_settled()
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
                self._read_until_settled(is_last=True)
                self.is_listening = False

    def close(self) -> None:
        with self._lock:
            self.is_listening = False
            self._close_its_ends()
            self._socket.shutdown(_socket.SHUT_RDWR)
            self._socket.close()
            if self._pid:
                calls.reap(self._pid)

    def _close_its_ends(self) -> None:
        self._theirs.close()
        if self._line:
            self._line.close()

    def _read_until_settled(self, is_last: bool = False) -> None:
        while self.is_listening:
            if not self._poller.poll(_PATIENCE_MS):
                assert self._pid
                os.kill(self._pid, 9)  # it is stuck, as on a network mount that has hung
                self._pid = None if not self._poller.poll(1000) else self._pid
                self._lose_all()
            elif self._read(is_last):
                return

    def _read(self, may_end: bool = False) -> bool:
        """Take one packet, and say whether it is the answer to a question."""
        try:
            packet = self._socket.recv(_MAX_PACKET)
        except ConnectionResetError:
            return False
        if not packet and may_end:
            return True
        kind, error = _HEADER.unpack_from(packet) if packet else (0, 0)
        path = os.fsdecode(packet[_HEADER.size :])
        if kind == _MENDED:
            self._alerts[_mended(path)] = None
        elif kind == _LOST:
            self._note_loss(_lost(path, error))
        elif kind != _SETTLED:
            self._lose_all()
        return bool(kind == _SETTLED)

    def _lose_all(self) -> None:
        self.is_listening = False
        message = "the process that keeps this sandbox's rules in place has ended."
        self._note_loss(Alert("lapse", "/", message))

    def _note_loss(self, alert: Alert) -> None:
        self._loss = self._loss or alert
        self._alerts[alert] = None


def _mended(path: str) -> Alert:
    return Alert(
        "lapse",
        path,
        f"{path} was replaced or removed on the host, so its rule was off for a moment. "
        "The command may have reached it.",
    )


def _lost(path: str, error: int) -> Alert:
    why = "" if error in (errno.ESTALE, errno.EPERM) else f" ({os.strerror(error)})"
    return Alert(
        "lapse",
        path,
        f"{path} has been removed or replaced on the host, so its rule no longer holds in this "
        f"sandbox, and cannot be put back{why}.",
    )
