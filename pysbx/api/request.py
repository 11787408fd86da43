"""From subprocess's arguments to a started command and its pipes."""

import codecs
import locale
import os
import subprocess
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import IO, Any, NamedTuple, Self, TypedDict

from pysbx._errors import SHORTAGES, shortage
from pysbx._native._core import lib
from pysbx.api.log import CommandLog, listening_logger
from pysbx.api.pty import set_window_size
from pysbx.launch.command.blocking import collect_dropped, dropped
from pysbx.launch.command.execution import Execution
from pysbx.launch.command.instructions import NULL, TERMINAL, Command
from pysbx.launch.command.streams import checked_stream, inherited_stream

Word = str | bytes | os.PathLike[str] | os.PathLike[bytes]
Arguments = Word | Sequence[Word]
Stream = int | IO[Any] | None
# It takes the host files among the streams, whether there will be a pty, and the timeout.
NewExecution = Callable[[tuple[int, ...], bool, float | None], Execution]

# One packet carries them all, along with the three standard streams and the command's records.
MAX_PASSED_FDS = lib.SBX_MAX_PASSED_FDS - 4


class SpawnKeywords(TypedDict, total=False):
    stdin: Stream
    stdout: Stream
    stderr: Stream
    cwd: Word | None
    env: Mapping[str, str] | Mapping[bytes, bytes] | None
    extra_env: Mapping[str, str] | Mapping[bytes, bytes] | None
    shell: bool
    executable: Word | None
    pass_fds: Iterable[int]
    text: bool | None
    universal_newlines: bool | None
    encoding: str | None
    errors: str | None


class Request(NamedTuple):
    args: Arguments
    stdin: Stream = None
    stdout: Stream = None
    stderr: Stream = None
    cwd: Word | None = None
    env: Mapping[str, str] | Mapping[bytes, bytes] | None = None
    shell: bool = False
    executable: Word | None = None
    pass_fds: Iterable[int] = ()
    text: bool | None = None
    universal_newlines: bool | None = None
    encoding: str | None = None
    errors: str | None = None
    extra_env: Mapping[str, str] | Mapping[bytes, bytes] | None = None

    @property
    def text_encoding(self) -> str | None:
        if self.encoding == "locale":
            return locale.getencoding()
        if self.text or self.universal_newlines or self.encoding or self.errors:
            return self.encoding or locale.getpreferredencoding(False)
        return None


def checked_request(args: Arguments, keywords: Mapping[str, Any]) -> Request:
    try:
        request = Request(args, **keywords)
    except TypeError:
        unknown = next(name for name in keywords if name not in Request._fields[1:])
        raise TypeError(f"a sandboxed command takes no keyword argument {unknown!r}") from None
    # A misspelt name would otherwise show only once the command has run.
    if request.encoding or request.errors:
        codecs.lookup(request.text_encoding or "")
        codecs.lookup_error(request.errors or "strict")
    return request


Pipes = list[int | None]  # one end each of stdin, stdout and stderr, where they are pipes
_NO_PIPES: Pipes = [None, None, None]


class Launch:
    """A command's sandbox and pipes. Leaving its `with` block kills it if it is still running."""

    execution: Execution
    _has_execution = False
    log: CommandLog | None = None
    window: bytes | None = None  # the size of the command's pty, if it is to have one
    on_pty: Sequence[int] = ()  # which of `pipes` are that pty

    def __init__(self, new_execution: NewExecution, request: Request) -> None:
        self.pipes: Pipes = [None, None, None]
        self._theirs: Pipes = [None, None, None]
        self._new_execution = new_execution
        self.request = request

    def start(
        self, last_chance: Callable[[], None], timeout: float | None = None, announce: bool = False
    ) -> None:
        """Set the sandbox up and start the command, unless `last_chance` raises in between."""
        if dropped:
            collect_dropped()
        request = self.request
        arguments = _arguments(request)
        variables = None if request.env is None else encode_variables(request.env)
        extra = None if request.extra_env is None else encode_variables(request.extra_env)
        directory = None if request.cwd is None else os.fsdecode(request.cwd)
        try:
            streams = _wire(request, self.pipes, self._theirs, bool(self.window))
            host_files = set(streams.values()).difference(self._theirs, (NULL, TERMINAL))
            self.execution = self._new_execution(tuple(host_files), bool(self.window), timeout)
            self._has_execution = True
            if self.window:
                self._open_pty(self.window, streams)
            last_chance()
            private = self.pipes[0] is not None
            self.execution.start(
                Command(
                    arguments,
                    streams,
                    variables,
                    directory,
                    timeout,
                    False,
                    announce,
                    private,
                    extra,
                    False,
                )
            )
            if logger := listening_logger():
                program = os.fsdecode(arguments[2 if request.shell else 0])
                self.log = CommandLog(logger, program, request.shell)
        except BaseException as error:
            self.close()
            if isinstance(error, OSError) and error.errno in SHORTAGES:
                raise shortage(error.errno, "start the command") from None
            raise
        finally:
            _close(self._theirs)

    def _open_pty(self, window: bytes, streams: dict[int, int]) -> None:
        """Give the caller one descriptor to type into, and one to read the screen from."""
        shown = [target for target in (1, 2) if streams[target] == TERMINAL]
        self.on_pty = [0] * (streams[0] == TERMINAL) + shown[:1]
        if not self.on_pty:
            raise ValueError("with a pty, leave at least one of stdin, stdout and stderr to it")
        master = self.execution.open_pty()
        try:
            set_window_size(master, window)
            for index in self.on_pty:
                self.pipes[index] = os.dup(master)
        finally:
            os.close(master)

    def close_stdin(self) -> None:
        _close(self.pipes, [0])

    def close(self) -> None:
        try:
            if self._has_execution and not self.execution.is_released:
                self.execution.release()
        finally:
            if self.pipes != _NO_PIPES:
                _close(self.pipes)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _close(pipes: Pipes, which: Iterable[int] = range(3)) -> None:
    for index in which:
        if (fd := pipes[index]) is not None:
            pipes[index] = None
            os.close(fd)


def _arguments(request: Request) -> list[bytes]:
    args = request.args
    is_one_word = not isinstance(args, list) and isinstance(args, str | bytes | os.PathLike)
    words: Any = [args] if is_one_word else args
    arguments = list(map(os.fsencode, words))
    if not arguments:
        raise ValueError("the command is empty")
    if request.shell:
        return [os.fsencode(request.executable or "/bin/sh"), b"-c", *arguments]
    if request.executable is not None:
        raise ValueError("executable names the shell, so it needs shell=True")
    return arguments


def encode_variables(env: Mapping[str, str] | Mapping[bytes, bytes]) -> dict[bytes, bytes]:
    variables = {os.fsencode(name): os.fsencode(value) for name, value in env.items()}
    if any(b"=" in name for name in variables):
        raise ValueError("illegal environment variable name")
    return variables


def _wire(request: Request, ours: Pipes, theirs: Pipes, has_pty: bool) -> dict[int, int]:
    # These come first, or a pipe of ours could pass for one that the caller has closed.
    streams = {}
    for fd in request.pass_fds:
        if fd not in (0, 1, 2):
            streams[fd] = checked_stream(fd, fd)
    if len(streams) > MAX_PASSED_FDS:
        raise ValueError(f"pass_fds takes at most {MAX_PASSED_FDS} descriptors")
    for target, stream in enumerate((request.stdin, request.stdout, request.stderr)):
        if has_pty and (stream is None or (stream == subprocess.PIPE and target < 2)):
            streams[target] = TERMINAL
        elif stream is None:
            streams[target] = inherited_stream(target)
        elif stream == subprocess.DEVNULL:
            streams[target] = NULL
        elif stream == subprocess.PIPE:
            reader, writer = os.pipe()
            mine, streams[target] = (writer, reader) if target == 0 else (reader, writer)
            ours[target], theirs[target] = mine, streams[target]
        elif stream == subprocess.STDOUT:
            if target != 2:
                raise ValueError("STDOUT can only be used for stderr")
            streams[target] = streams[1]
        else:
            fd = stream if isinstance(stream, int) else stream.fileno()
            streams[target] = checked_stream(fd, target)
    return streams
