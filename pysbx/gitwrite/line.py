"""The launcher's end of the line to csrc/git_front, which is served by a thread.

The line is a folder of FIFOs, which need no socket and pass every wall. The command can write it,
so nothing that is found or read there is trusted.
"""

import _thread
import errno
import os
import select
import signal
import stat
from collections.abc import Callable
from contextlib import suppress

from pysbx._errors import shortage
from pysbx._native.calls import new_flag, raise_flag
from pysbx.gitwrite.copy_files import remove_any
from pysbx.store.tree import Tree

GO, HOLD_ERRORS, FAIL, SUCCEED, LIST = "G", "H", "F", "S", "L"

Answer = tuple[str, list[str]]

_PACKET = 4096
_MOST_OPEN = 256
_LONGEST_LIST = 2**20  # bytes
_FLAGS = os.O_NONBLOCK | os.O_NOFOLLOW | os.O_NOCTTY


def prepare_line(folder: str) -> None:
    """Make the folder, or make it again if a command has left anything in it."""
    with suppress(OSError):
        modes = (os.lstat(folder).st_mode, os.lstat(f"{folder}/requests").st_mode)
        if modes == (stat.S_IFDIR | 0o700, stat.S_IFIFO | 0o600) and len(os.listdir(folder)) == 1:
            return
    remove_any(folder)
    os.mkdir(folder, 0o700)
    os.mkfifo(f"{folder}/requests", 0o600)


def try_thread(function: Callable[[], None]) -> bool:
    """Start a thread that takes no signal from the program's own. Say whether there was room."""
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, range(1, 32))
    try:
        _thread.start_new_thread(function, ())
    except RuntimeError:
        return False
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
    return True


class Line:
    """A git command is known by a number.

    `begin` is also given its folder and its arguments. If that answers LIST, with arguments for
    git, `listed` is given the paths that git prints. `end` is told whether it can be answered, and
    whether its git was killed.
    """

    def __init__(
        self,
        folder: str,
        begin: Callable[[int, str, list[str]], Answer],
        listed: Callable[[int, list[str] | None], Answer],
        end: Callable[[int, bool, bool], Answer],
    ) -> None:
        self._folder, self._begin, self._listed, self._end = folder, begin, listed, end
        self._open: dict[str, int] = {}  # the FIFO for each command's answers
        self._poller = select.poll()
        self._serving = _thread.allocate_lock()
        self._requests = os.open(f"{folder}/requests", os.O_RDWR | _FLAGS)
        try:
            self._stop_flag = new_flag()
        except OSError:
            os.close(self._requests)
            raise
        self._serving.acquire()
        if not try_thread(self._serve):
            os.close(self._requests)
            os.close(self._stop_flag)
            raise shortage(errno.EAGAIN, "serve git")

    def close(self) -> None:
        raise_flag(self._stop_flag)
        with self._serving:
            os.close(self._stop_flag)

    def _serve(self) -> None:
        for fd in (self._requests, self._stop_flag):
            self._poller.register(fd, select.POLLIN)
        try:
            while self._stop_flag not in (ready := dict(self._poller.poll())):
                for name in [name for name, fd in self._open.items() if fd in ready]:
                    self._end(self._open[name], False, True)
                    self._forget(name)
                with suppress(BlockingIOError):
                    self._handle(os.fsdecode(os.read(self._requests, _PACKET)))
        finally:
            for fd in (self._requests, *self._open.values()):
                os.close(fd)
            self._serving.release()

    def _handle(self, packet: str) -> None:
        name, folder, *arguments = [*packet[1:].rstrip("\0").split("\0"), ""]
        if name in self._open and packet[0] == LIST:
            self._answer(name, self._listed(self._open[name], self._read_list(name)))
        elif name in self._open:
            self._answer(name, self._end(self._open[name], True, packet[0] == "X"))
            self._forget(name)
        elif packet[0] == "B" and "/" not in name and (fd := self._open_fifo(name)) is not None:
            self._open[name] = fd
            self._poller.register(fd, 0)  # which reports that its reader has gone
            if len(self._open) > _MOST_OPEN:
                self._forget(name)  # it then runs by itself
            else:
                self._answer(name, self._begin(fd, folder, arguments[:-1]))

    def _read_list(self, name: str) -> list[str] | None:
        with suppress(OSError), Tree(self._folder) as tree, tree.open(name) as file:
            if len(content := os.read(file.fd, _LONGEST_LIST)) < _LONGEST_LIST:
                return [path for path in os.fsdecode(content).split("\0") if path.strip("/")]
        return None

    def _open_fifo(self, name: str) -> int | None:
        with suppress(OSError):
            if stat.S_ISFIFO(os.lstat(path := f"{self._folder}/{name}").st_mode):
                if stat.S_ISFIFO(os.fstat(fd := os.open(path, os.O_WRONLY | _FLAGS)).st_mode):
                    return fd
                os.close(fd)
        return None

    def _answer(self, name: str, answer: Answer) -> None:
        packet = os.fsencode(answer[0] + "\0".join(answer[1]))[: _PACKET - 2]
        with suppress(OSError):
            os.write(self._open[name], packet.ljust(_PACKET, b"\0"))

    def _forget(self, name: str) -> None:
        self._poller.unregister(fd := self._open.pop(name))
        os.close(fd)
