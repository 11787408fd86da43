"""The lines that a shell is sent, and how its answers are read.

The shell is interactive, though it has no terminal. Only such a shell outlives a syntax error, and
drops a whole command on SIGINT, loops and functions included. Its own stdin and stdout carry our
lines and its answers. A command has neither, so no output can pass for an answer.
"""

import os
import signal

STDOUT_FD, STDERR_FD = 8, 9  # a POSIX shell need not take higher ones
ABORT_SIGNAL = signal.SIGURG
INTERRUPTED = 128 + signal.SIGINT

# An interactive sh reads the file that ENV names, and bash runs PROMPT_COMMAND from the start.
_STARTER = (
    b"unset ENV PROMPT_COMMAND TMOUT; command -v bash >/dev/null && "
    b"exec bash --norc --noediting +H +o history -i; exec /bin/sh +m -i"
)
ARGUMENTS = [b"/bin/sh", b"-c", _STARTER]

# The shell forgets a SIGINT if its child then ends in some other way. A trap waits for that end.
SET_UP = b"trap 'trap - INT; kill -INT $$' URG; unset HISTFILE MAILCHECK\n"


def new_token() -> bytes:
    return os.urandom(4).hex().encode()


def greeting(token: bytes) -> bytes:
    """Return the first lines. The status in their answer says whether the shell is bash."""
    return SET_UP + b'[ -z "${BASH_VERSINFO-}" ]; ' + _answer(token, b"$?") + b"\n"


def command_line(command: bytes, token: bytes, last_status: int, is_bash: bool) -> bytes:
    line = b"(exit %d)&&:;" % last_status if last_status else b""
    line += b"\\command eval %s </dev/null >&8 2>&9 8>&- 9>&-;" % _quoted(command)
    line += _answer(token, b"$?")
    if is_bash:
        # There bash talks as it does in a script: with no job numbers, and no "exit".
        line = b"PROMPT_COMMAND=" + _quoted(b"unset PROMPT_COMMAND;" + line)
    return line + b"\n"


def roll_call(token: bytes) -> bytes:
    """Return a line that is answered once the shell is idle. A signal may tear any part off it."""
    return b"\n" + _answer(token, b"%d" % INTERRUPTED) + b"\n"


def find_answer(said: bytes, token: bytes) -> tuple[int, str] | None:
    """Return the status and the folder in the answer to a token, if it has come whole."""
    answer, is_whole, _ = said.partition(token + b":")[2].partition(b"\0")
    status, _, folder = answer.partition(b":")
    if is_whole and status.isdigit() and len(status) <= 3:
        return int(status), os.fsdecode(folder)
    return None


def _answer(token: bytes, status: bytes) -> bytes:
    return b'\\command printf "%%s\\0" "%s:%s:${PWD-}"' % (token, status)


def _quoted(text: bytes) -> bytes:
    return b"'" + text.replace(b"'", b"'\\''") + b"'"
