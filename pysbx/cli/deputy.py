"""Deputies: processes that make a call of `pysbx run --session` for a caller, to spare it imports.

Before a session's owner opens the sandbox, it imports all that a call needs and forks a process
that keeps one fork of itself waiting. Each of those serves one caller (`sessions/shortcut.py`) by
the usual code, as a client of the session. Whatever it cannot do, it leaves to the caller.
"""

import _socket
import fcntl
import os
import pkgutil
import signal
import sys
from contextlib import suppress
from typing import NoReturn

from pysbx import _native, _startup
from pysbx.cli import main
from pysbx.cli.parser import parse
from pysbx.launch.channel import socket_pair
from pysbx.profile.load import load_profile
from pysbx.relay.signals import PASSED_ON
from pysbx.sessions import daemon, shortcut, wire
from pysbx.sessions.attached import AttachedPool, join
from pysbx.sessions.foreground import Caller, SessionForeground

# A deputy can import nothing, since commands have run by then. These cover what a call loads late.
_LATE_PACKAGES = ("profile", "plan", "report")
_LATE_MODULES = ("cli.run", "launch.limit_watch", "launch.stalls")
_LATE_STANDARD = ("encodings.utf_8_sig", "fnmatch", "ipaddress", "tomllib", "unicodedata")


def own(name: str) -> None:
    """Be the owner of a session, with deputies."""
    for package in _LATE_PACKAGES:
        _load_package(package)
    for module in _LATE_MODULES:
        _startup.load(f"pysbx.{module}")
    for module in _LATE_STANDARD:
        __import__(module)
    _startup.finish_imports()
    ours, theirs = socket_pair()
    with suppress(OSError):  # without deputies, each caller does its own work
        if os.fork() == 0:
            try:
                ours.close()
                _keep_one_waiting(name, theirs)
            except Exception:
                sys.excepthook(*sys.exc_info())  # seen only if it comes while a caller is served
            finally:
                os._exit(0)
    theirs.close()
    daemon.main(name, ours)


def _load_package(package: str) -> None:
    for found in pkgutil.iter_modules([f"{_native.PACKAGE}/{package.replace('.', '/')}"]):
        _startup.load(f"pysbx.{package}.{found.name}")
        if found.ispkg:
            _load_package(f"{package}.{found.name}")


def _keep_one_waiting(name: str, calls: _socket.socket) -> None:
    """Fork a deputy each time that the last one has got a call. Return when the owner has gone."""
    _startup.ban_imports()
    os.chdir("/")
    for fd in (0, 1):
        os.dup2(2, fd)
    # Whatever the first caller ignored or blocked, later ones may not.
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    for number in (*PASSED_ON, signal.SIGIO):
        signal.signal(number, signal.SIG_DFL)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # so that deputies need no reaping
    while True:
        reader, writer = os.pipe()
        if os.fork() == 0:
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            _rehearse()
            pool = _join_ahead(name)  # the first one may be too early for that
            _, (line,) = wire.receive(calls)
            os.write(writer, b".")
            calls.close()
            _serve(name, _socket.socket(fileno=line), pool or _join_ahead(name))
        os.close(writer)
        if not os.read(reader, 1):
            return
        os.close(reader)


def _rehearse() -> None:
    """Do the start of a call, so that the kernel copies those pages now and not during one."""
    parse(["run", "--session", "name", "--", "true"])
    load_profile("workspace", "/")


def _join_ahead(name: str) -> AttachedPool | None:
    if pool := join(name):
        pool.stand_by()
    return pool


def _serve(name: str, line: _socket.socket, pool: AttachedPool | None) -> NoReturn:
    (circumstances, raw_words, variables), (*streams, folder, lifeline) = wire.receive(line)
    # When the caller ends, however it does, this pipe closes and SIGIO ends us.
    fcntl.fcntl(lifeline, fcntl.F_SETOWN, os.getpid())
    fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)
    words = [*map(os.fsdecode, raw_words)]
    arguments = parse(words)
    # A report's path may be one of the caller's descriptors, and a dropped profile gets a warning.
    is_plain = arguments.report is None and len(arguments.profiles or ()) < 2
    is_ours = arguments.session == name and circumstances == shortcut.circumstances()
    if not (pool and is_plain and is_ours):
        os._exit(0)

    os.fchdir(folder)
    os.environb.clear()
    os.environb.update(variables)
    for fd, target in zip(streams, shortcut.STREAMS, strict=True):
        os.dup2(fd, target)
        os.close(fd)
    caller = SessionForeground.caller = Caller(line, pool)

    def call() -> int:
        try:
            return main.act(arguments)
        finally:
            if not caller.has_handed_over:  # it will meet the same error, and say it
                os._exit(0)

    status = main.status_of_call(call)
    os.closerange(0, len(shortcut.STREAMS))  # a reader must see their end when the caller exits
    wire.send(line, (shortcut.EXIT, status))
    os.read(lifeline, 1)
    os._exit(0)
