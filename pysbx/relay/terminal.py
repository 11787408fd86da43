"""Relay between the caller's terminal and the pty that the command has to itself.

With both stdin and stdout on the terminal, the keyboard is the command's from the start. In a
pipeline or a background job it may be another program's, so the command starts in the background
of its pty, and gets the keyboard only when the kernel stops it for reaching for it.

Only the input side of the caller's terminal is made raw, since other programs may print to it.
"""

import fcntl
import os
import select
import signal
import termios
from tty import CC, IFLAG, LFLAG, OFLAG
from typing import Any

from pysbx.relay.output import KEPT_BYTES, write_all

Settings = list[Any]

_CHUNK = 2**14
_WINDOW_SIZE_BYTES = 8
_MAX_LAST_CHUNKS = 64
_MAX_LINES_AHEAD = 4096
_TIOCGDEV = 0x80045432
_ADDS_RETURNS = termios.OPOST | termios.ONLCR
_KEYS: dict[int, int] = {
    signal.SIGINT: termios.VINTR,
    signal.SIGQUIT: termios.VQUIT,
    signal.SIGTSTP: termios.VSUSP,
}


def on_one_terminal(ttys: list[int]) -> list[int]:
    """Those that lead to the controlling terminal, or else to the same one as the first."""
    chosen = _device(next(filter(_is_controlling, ttys), ttys[0]))
    return [fd for fd in ttys if _device(fd) == chosen]


class Terminal:
    def __init__(self, streams: list[int]) -> None:
        """`streams` are those of 0, 1 and 2 that are the caller's terminal."""
        self.ending = b""
        self.hung_up = False
        self.deadline: float | None = None  # after it, a screen that has stalled is given up
        self._keyboard = streams[0]
        self._screen = streams[-1]
        self._reopened: int | None = None
        self._master = -1
        self._typed = b""
        self._signals_typed: set[int] = set()
        self._saved: Settings | None = None  # set while we hold the keyboard
        self.wants_keyboard = streams[:2] == [0, 1] and self._in_foreground()

    @property
    def waits_for_foreground(self) -> bool:
        return self.wants_keyboard and self._saved is None and not self.hung_up

    def attach(self, master: int) -> None:
        self._master = master
        os.set_blocking(master, False)
        self._reopened = _reopen(self._keyboard)
        if self._reopened is not None:
            self._keyboard = self._screen = self._reopened
        # In the background, the settings are those of the shell's line editor.
        if self._in_foreground() and (settings := self._settings()):
            termios.tcsetattr(master, termios.TCSANOW, settings)
        self.resize()
        self.resume()

    def resize(self) -> None:
        if self._master < 0:
            return
        try:
            size = fcntl.ioctl(self._screen, termios.TIOCGWINSZ, bytes(_WINDOW_SIZE_BYTES))
            fcntl.ioctl(self._master, termios.TIOCSWINSZ, size)
        except OSError:
            pass  # it has hung up

    def resume(self) -> bool:
        """Take the keyboard if it is wanted and ours to take, and say whether we have it."""
        if self.waits_for_foreground and self._in_foreground() and (saved := self._settings()):
            if saved[LFLAG] & termios.ICANON:
                self._take_lines_typed_ahead(saved[CC][termios.VEOF])
            self._saved = saved
            self._apply(_with_raw_input(saved))
            self.resize()
        return self._saved is not None

    def take_again(self) -> None:
        """After a stop that we could not see coming, the shell has put its own settings back."""
        if self._saved and self._in_foreground():
            self._apply(_with_raw_input(self._saved))
            self.resize()
        else:
            self._saved = None

    def restore(self) -> None:
        saved, self._saved = self._saved, None
        # What we found raw was another relay's, which may have restored the terminal since.
        if saved and saved != _with_raw_input(saved) and self._in_foreground():
            self._apply(saved)

    def user_sent(self, number: int) -> bool:
        """Whether the last keys typed hold the one for this signal. It answers yes only once."""
        typed, self._signals_typed = self._signals_typed, set()
        return number in typed

    def interests(self) -> dict[int, int]:
        if self.hung_up:
            return {}
        return {
            self._master: select.POLLIN | (select.POLLOUT if self._typed else 0),
            # A hang-up is reported whatever we ask for.
            self._keyboard: select.POLLIN if self._saved and not self._typed else 0,
        }

    def serve(self, fd: int, events: int) -> None:
        if self.hung_up:
            return
        if fd != self._master:
            if events & (select.POLLHUP | select.POLLERR):
                self._hang_up()
            elif self._saved and self._in_foreground():
                self._read_keyboard(self._saved)
            else:
                self._saved = None  # another job has the terminal now
            return
        if events & select.POLLOUT and self._typed:
            self._type()
        if events & select.POLLIN:
            self._show()

    def finish(self) -> None:
        for _ in range(_MAX_LAST_CHUNKS):
            if self._master < 0 or not self._show():
                break
        self._hang_up()
        if self._reopened is not None:
            os.close(self._reopened)

    def _hang_up(self) -> None:
        """Closing the master hangs the command's terminal up in its turn."""
        self.restore()
        self.hung_up = True
        if self._master >= 0:
            os.close(self._master)
            self._master = -1

    def _in_foreground(self) -> bool:
        try:
            return os.tcgetpgrp(self._keyboard) == os.getpgrp()
        except OSError:
            return True  # not our controlling terminal, so no job control applies

    def _settings(self) -> Settings | None:
        try:
            return termios.tcgetattr(self._keyboard)
        except termios.error:
            return None  # it has hung up

    def _apply(self, settings: Settings) -> None:
        try:
            termios.tcsetattr(self._keyboard, termios.TCSANOW, settings)
        except termios.error:
            pass  # it has hung up

    def _take_lines_typed_ahead(self, end_of_file: bytes) -> None:
        """In raw mode, a Ctrl-D that is already waiting would be read as a NUL."""
        poller = select.poll()
        poller.register(self._keyboard, select.POLLIN)
        for _ in range(_MAX_LINES_AHEAD):
            if poller.poll(0) != [(self._keyboard, select.POLLIN)]:
                return
            try:
                line = os.read(self._keyboard, _CHUNK)
            except OSError:
                return
            self._typed += line if line.endswith(b"\n") else line + end_of_file

    def _read_keyboard(self, saved: Settings) -> None:
        try:
            typed = os.read(self._keyboard, _CHUNK)
        except BlockingIOError:
            return
        except OSError:
            self._hang_up()
            return
        self._typed += typed or saved[CC][termios.VEOF]  # a neighbour has ended raw mode
        self._signals_typed = {number for number, key in _KEYS.items() if saved[CC][key] in typed}

    def _type(self) -> None:
        try:
            self._typed = self._typed[os.write(self._master, self._typed) :]
        except BlockingIOError:
            pass
        except OSError:
            self._typed = b""

    def _show(self) -> bool:
        try:
            output = os.read(self._master, _CHUNK)
        except OSError:
            return False
        self.ending = (self.ending + output)[-KEPT_BYTES:]
        try:
            self._write_unchanged(output)
        except OSError:
            self._hang_up()
        return bool(output)

    def _write_unchanged(self, output: bytes) -> None:
        """The command's pty has turned LF into CR LF already, and the caller's would do it too."""
        settings = self._settings() if b"\n" in output else None
        if not settings or settings[OFLAG] & _ADDS_RETURNS != _ADDS_RETURNS:
            write_all(self._screen, output, self.deadline)
        elif output.count(b"\n") == output.count(b"\r\n") or not self._saved:
            write_all(self._screen, output.replace(b"\r\n", b"\n"), self.deadline)
        else:
            verbatim = list(settings)
            verbatim[OFLAG] &= ~termios.OPOST
            self._apply(verbatim)
            try:
                write_all(self._screen, output, self.deadline)
            finally:
                self._apply(settings)


def _with_raw_input(settings: Settings) -> Settings:
    raw = list(settings)
    raw[IFLAG] &= ~(termios.BRKINT | termios.ISTRIP | termios.IXON)
    raw[IFLAG] &= ~(termios.ICRNL | termios.INLCR | termios.IGNCR)
    raw[LFLAG] &= ~(termios.ECHO | termios.ICANON | termios.IEXTEN | termios.ISIG)
    raw[CC] = list(settings[CC])
    raw[CC][termios.VMIN], raw[CC][termios.VTIME] = 1, 0
    return raw


def _reopen(fd: int) -> int | None:
    """A descriptor of our own. `</dev/tty` gives one that cannot be written, and a blocking read
    would hang whenever another reader got to a key first."""
    try:
        path = "/dev/tty" if _is_controlling(fd) else os.ttyname(fd)
        own = os.open(path, os.O_RDWR | os.O_NOCTTY | os.O_NONBLOCK)
    except OSError:
        return None
    if _device(own) == _device(fd):
        return own
    os.close(own)
    return None


def _device(fd: int) -> bytes | None:
    """Unlike st_rdev, this sees through /dev/tty."""
    try:
        return fcntl.ioctl(fd, _TIOCGDEV, bytes(4))
    except OSError:
        return None


def _is_controlling(fd: int) -> bool:
    try:
        os.tcgetpgrp(fd)
    except OSError:
        return False
    return True
