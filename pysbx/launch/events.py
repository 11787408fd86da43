"""What stage two tells the launcher. csrc/core/api.h defines the packets."""

import os
from typing import NamedTuple

from pysbx._native._core import lib


class Failed(NamedTuple):
    """A step of stage two's own failed, and it has exited."""

    error: int
    step: str
    path: str

    @property
    def cause(self) -> str:
        action = f"{self.step} {self.path}".rstrip()
        return f"the sandbox could not {action}: {os.strerror(self.error)}."


class Listening(NamedTuple):
    fd: int | None  # the receiver owns it; None if an optional listener could not be bound


class PtyOpened(NamedTuple):
    master: int | None  # the receiver owns it
    error: int  # why there is none


class Ready(NamedTuple):
    reports_calls: bool


class Forked(NamedTuple):
    pid: int | None  # as the launcher sees it


class Started(NamedTuple):
    """The command's program has been executed."""


class NotStarted(NamedTuple):
    error: int
    stage: int  # an sbx_stage


class Stopped(NamedTuple):
    signal: int


class Denied(NamedTuple):
    call: int
    family: int  # of a socket
    request: int  # of an ioctl, or a socket's type
    target: bytes = b""  # the socket that connect named


class Exited(NamedTuple):
    status: int
    timed_out: bool
    left_processes: bool
    used: bytes = b""  # an sbx_usage
    ended_leftovers: bool = False


class Ended(NamedTuple):
    """The channel has closed, and no more events will come."""


Event = (
    Failed
    | Listening
    | PtyOpened
    | Ready
    | Forked
    | Started
    | NotStarted
    | Stopped
    | Denied
    | Exited
    | Ended
)


def decode(header: tuple[int, ...], text: bytes, fd: int | None, sender: int | None) -> Event:
    kind, first, second, third = header[:4]
    match kind:
        case lib.SBX_EXITED:  # a caller is waiting, and a NamedTuple's own constructor is slow
            return tuple.__new__(Exited, (first, second != 0, third != 0, text, header[4] != 0))
        case lib.SBX_READY:
            return Ready(bool(first))
        case lib.SBX_DENIED:
            return Denied(first, second, third, text)
        case lib.SBX_LISTENER:
            return Listening(fd)
        case lib.SBX_PTY:
            return PtyOpened(fd, first)
        case lib.SBX_PID:
            return Forked(sender)
        case lib.SBX_STARTED:
            return Started()
        case lib.SBX_NOT_STARTED:
            return NotStarted(first, second)
        case lib.SBX_STOPPED:
            return Stopped(first)
    step, _, path = os.fsdecode(text).partition("\0")
    return Failed(first, step or "start a process", path)
