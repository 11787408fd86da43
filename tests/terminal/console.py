"""A person at a real pty."""

import fcntl
import os
import re
import select
import struct
import termios
import time
from pathlib import Path

from support.driver import wait_for

CTRL_C, CTRL_D, CTRL_Z, CTRL_BACKSLASH, ESCAPE = "\x03", "\x04", "\x1a", "\x1c", "\x1b"
OUTER, INNER = "outer> ", "inner> "
BASH = "bash --norc --noprofile --noediting"
INNER_BASH = f"env PS1='{INNER}' {BASH} -i"

_PATIENCE_SECONDS = 30


class Console:
    def __init__(self, sbx):
        self.sbx = sbx
        self.master, self.slave = os.openpty()
        os.fchown(self.slave, sbx.uid, -1)
        self.resize(24, 80)
        self.process = None
        self.unread = b""

    def start(self, *words, **keywords):
        """Run a program as the session's leader, with all three streams on the terminal."""
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), self.slave)
        env = {"TERM": "xterm", "PS1": OUTER, "HISTFILE": ""}
        self.process = self.sbx.spawn("setsid", "--ctty", *words, env=env, **streams | keywords)
        return self.process

    def run(self, *words, **keywords):
        return self.start(self.sbx.install.pysbx, "run", *self.sbx.options, *words, **keywords)

    def start_shell(self):
        """An outer shell with job control, in which `run` is `pysbx run`."""
        self.start(*BASH.split(), "-i")
        self.expect(OUTER)
        self.ask(f"alias run='pysbx run {' '.join(self.sbx.options)}'")
        return self

    def type(self, keys):
        os.write(self.master, keys.encode())

    def expect(self, pattern):
        """Wait for a regular expression, and return all that was shown up to its end."""
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while not (match := re.search(pattern.encode(), self.unread)):
            left = max(deadline - time.monotonic(), 0)
            assert select.select([self.master], [], [], left)[0], (pattern, self.unread[-2000:])
            self.unread += os.read(self.master, 2**16)
        shown, self.unread = self.unread[: match.end()], self.unread[match.end() :]
        return shown.decode(errors="replace")

    def ask(self, line, prompt=OUTER):
        """Enter a line, and return what is shown between its echo and the next prompt."""
        self.type(line + "\r")
        self.expect(re.escape(line) + "\r\n")
        return self.expect(prompt).removesuffix(prompt).replace("\r\n", "\n").strip()

    def wait_for(self, condition, seconds=_PATIENCE_SECONDS, pause=0.05):
        """Keep reading meanwhile, since a program that draws would otherwise stall."""
        deadline = time.monotonic() + seconds
        while not condition():
            assert time.monotonic() < deadline, self.unread[-3000:]
            time.sleep(pause)
            while select.select([self.master], [], [], 0)[0]:
                self.unread += os.read(self.master, 2**16)

    def status(self):
        def has_ended():
            while select.select([self.master], [], [], 0)[0]:
                self.unread += os.read(self.master, 2**16)
            return self.process.poll() is not None

        wait_for(has_ended)
        has_ended()
        return self.process.returncode

    def resize(self, rows, columns):
        fcntl.ioctl(self.master, termios.TIOCSWINSZ, struct.pack("4H", rows, columns, 0, 0))

    def settings(self):
        return termios.tcgetattr(self.master)

    def is_raw(self):
        return not self.settings()[3] & termios.ISIG

    def foreground(self):
        return os.tcgetpgrp(self.master)

    def hang_up(self):
        if self.master is not None:
            os.close(self.master)
            os.close(self.slave)
            self.master = None


def is_stopped(pid):
    return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2].startswith("T")
