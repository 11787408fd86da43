"""Take this process's signals over, so that they can be passed on to a command."""

import os
import signal

# A terminal sends these to a whole process group, and `kill` sends the others to one process.
TO_GROUP = (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT)
TO_COMMAND = (signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2, signal.SIGALRM)
OF_JOB_CONTROL = (signal.SIGTSTP, signal.SIGCONT, signal.SIGWINCH)
PASSED_ON = (*TO_GROUP, *TO_COMMAND, *OF_JOB_CONTROL)


def stop_self(number: int, whole_group: bool) -> None:
    """Stop as if by this signal. It returns on SIGCONT, or at once if no shell could send one."""
    handler = signal.signal(number, signal.SIG_DFL)
    os.kill(0 if whole_group else os.getpid(), number)
    signal.signal(number, handler)


class Signals:
    """Signals as bytes on a pipe. One that the caller ignores, as nohup does, stays ignored."""

    def __init__(self) -> None:
        self.fd, self._writer = os.pipe2(os.O_CLOEXEC | os.O_NONBLOCK)
        self._wakeup = signal.set_wakeup_fd(self._writer, warn_on_full_buffer=False)
        self._handlers = {
            number: signal.signal(number, lambda *_: None)
            for number in PASSED_ON
            if signal.getsignal(number) not in (signal.SIG_IGN, None)
        }

    def read_signals(self) -> bytes:
        return os.read(self.fd, 64)

    def restore(self) -> None:
        for number, handler in self._handlers.items():
            signal.signal(number, handler)
        signal.set_wakeup_fd(self._wakeup)
        os.close(self.fd)
        os.close(self._writer)
