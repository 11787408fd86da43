"""The quick way for `pysbx run --session`: hand the whole call to a deputy of the session.

A deputy is a process that has `pysbx run` imported already (`cli/deputy.py`). It gets this
process's arguments, variables, folder and streams, and this process only passes signals on. If it
hangs up before it is READY, nothing has happened, and the call is made in the usual way.
"""

import _socket
import os
import signal
from contextlib import suppress

from pysbx._errors import SandboxError
from pysbx._version import __version__
from pysbx.relay.signals import OF_JOB_CONTROL, PASSED_ON, stop_self
from pysbx.sessions import wire
from pysbx.sessions.client import Client, connect

# What a deputy says, each time with a number. It waits for an answer to the first two.
READY = "ready"  # to start the command; with its pid
STOP = "stop"  # the command is stopped, and the caller should stop too; with the signal
EXIT = "exit"  # with the status

STREAMS = (0, 1, 2)


def circumstances() -> tuple[object, ...]:
    """Return what must be the same for a caller and a deputy to read a command line alike."""
    root = os.stat("/")
    view = os.readlink("/proc/self/ns/mnt"), root.st_dev, root.st_ino
    return __version__, *view, os.getegid(), os.getgroups()


def hand_over(words: list[str]) -> None:
    """Exit with the status of this command line, or return if no deputy takes it."""
    if (name := _session_named_in(words)) is None:
        return
    owned: list[int] = []
    client = None
    with suppress(OSError, SandboxError):
        # Only the processes of its own session can control a terminal. A closed stream raises.
        is_possible = all(os.get_inheritable(fd) and not os.isatty(fd) for fd in STREAMS)
        if is_possible and (client := connect(name)):  # which also keeps the session from idling
            owned += (os.open(".", os.O_RDONLY), *os.pipe())
            _call(client, words, folder=owned[0], lifeline=owned[1])
    if client:
        client.close()
    for fd in owned:
        os.close(fd)


def _session_named_in(words: list[str]) -> str | None:
    """Return a guess, which the deputy checks when it parses the words."""
    options = words[: words.index("--")] if "--" in words else words
    for word, following in zip(options, [*options[1:], ""], strict=False):
        flag, equals, value = word.partition("=")
        if flag == "--session" and words[0] == "run":
            return value if equals else following
    return None


def _call(client: Client, words: list[str], folder: int, lifeline: int) -> None:
    line, far_end = _socket.socketpair(_socket.AF_UNIX, _socket.SOCK_SEQPACKET)
    try:
        try:
            call = circumstances(), [*map(os.fsencode, words)], dict(os.environb)
            wire.send(line, call, [*STREAMS, folder, lifeline])
            client.ask("delegate", fds=[far_end.fileno()])
        finally:
            far_end.close()
        (_, pid), _ = wire.receive(line)
        os._exit(_follow(line, pid))
    finally:
        line.close()


def _follow(line: _socket.socket, pid: int) -> int:
    """Tell the deputy to start, and return the status. It keeps its pid until we have exited."""
    fatal: list[int] = [signal.SIGKILL]

    def pass_on(number: int, _: object) -> None:
        if number not in OF_JOB_CONTROL:
            fatal[0] = number
        with suppress(ProcessLookupError):
            os.kill(pid, number)

    for number in PASSED_ON:
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, pass_on)
    with suppress(OSError):
        while True:
            wire.send(line, None)
            (word, number), _ = wire.receive(line)
            if word == EXIT:
                return int(number)
            stop_self(number, whole_group=False)
    return 128 + fatal[0]  # the deputy was killed, as this process would have been in its place
