"""Relay between the caller's terminal and the pty that the command has to itself.

With both stdin and stdout on the terminal, the keyboard is the command's from the start. In a
pipeline or a background job it may be another program's, so the command starts in the background
of its pty, and gets the keyboard only when the kernel stops it for reaching for it.
"""

import fcntl
import os
import select
import termios
import tty
from typing import Any

from pysbx.launch.tap import KEPT_BYTES, write_all

_CHUNK = 2**14
_WINDOW_SIZE_BYTES = 8
_MAX_LAST_CHUNKS = 64


class Terminal:
    def __init__(self, streams: list[int]) -> None:
        """`streams` are those of 0, 1 and 2 that are the caller's terminal."""
        self.ending = b""
        self.user_suspended = False
        self.hung_up = False
        self._keyboard = streams[0]
        self._screen = streams[-1]
        self._master = -1
        self._typed = b""
        self._saved: list[Any] | None = None  # set while the caller's terminal is raw
        self._interactive = streams[:2] == [0, 1] and self._in_foreground()
        self.wants_keyboard = self._interactive

    @property
    def waits_for_foreground(self) -> bool:
        return self.wants_keyboard and self._saved is None and not self.hung_up

    def attach(self, master: int) -> None:
        self._master = master
        os.set_blocking(master, False)
        # In the background, the settings are those of the shell's line editor.
        settings = termios.tcgetattr(self._keyboard if self._in_foreground() else master)
        if not self._interactive:
            settings[tty.OFLAG] &= ~termios.OPOST  # the caller's terminal goes on doing this
        termios.tcsetattr(master, termios.TCSANOW, settings)
        self.resize()
        self.resume()

    def resize(self) -> None:
        try:
            size = fcntl.ioctl(self._screen, termios.TIOCGWINSZ, bytes(_WINDOW_SIZE_BYTES))
            fcntl.ioctl(self._master, termios.TIOCSWINSZ, size)
        except OSError:
            pass  # it has hung up

    def resume(self) -> bool:
        """Take the keyboard if it is wanted and ours to take, and say whether we have it."""
        if self.waits_for_foreground and self._in_foreground():
            try:
                self._make_raw()
            except termios.error:
                self.hung_up = True
            self.resize()
        return self._saved is not None

    def restore(self) -> None:
        saved, self._saved = self._saved, None
        if saved is not None and self._in_foreground():
            try:
                termios.tcsetattr(self._keyboard, termios.TCSADRAIN, saved)
            except termios.error:
                pass  # it has hung up

    def watch(self, poller: "select.poll") -> None:
        poller.register(self._master, select.POLLIN | (select.POLLOUT if self._typed else 0))
        if self._saved is not None and not self._typed and not self.hung_up:
            poller.register(self._keyboard, select.POLLIN)

    def serve(self, fd: int, events: int) -> None:
        if fd == self._keyboard:
            self._read_keyboard()
        elif events & select.POLLOUT and self._typed:
            self._type()
        if fd == self._master and events & select.POLLIN:
            self._show()

    def finish(self) -> None:
        if self._master >= 0:
            for _ in range(_MAX_LAST_CHUNKS):
                if not self._show():
                    break
            os.close(self._master)
        self.restore()

    def _in_foreground(self) -> bool:
        try:
            return os.tcgetpgrp(self._keyboard) == os.getpgrp()
        except OSError:
            return True  # not our controlling terminal, so no job control applies

    def _make_raw(self) -> None:
        saved = termios.tcgetattr(self._keyboard)
        tty.setraw(self._keyboard, termios.TCSADRAIN)
        self._saved = saved
        if not self._interactive:
            settings = termios.tcgetattr(self._keyboard)
            settings[tty.OFLAG] = saved[tty.OFLAG]
            termios.tcsetattr(self._keyboard, termios.TCSANOW, settings)

    def _read_keyboard(self) -> None:
        try:
            self._typed = os.read(self._keyboard, _CHUNK)
        except BlockingIOError:
            return
        except OSError:
            self._typed = b""
        self.hung_up = not self._typed
        self.user_suspended = self._saved is not None and (
            self._saved[tty.CC][termios.VSUSP] in self._typed
        )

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
            write_all(self._screen, output)
        except OSError:
            self.hung_up = True
        return bool(output)
