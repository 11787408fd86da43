"""From subprocess's arguments to a command that is ready to start, and its pipes."""

import codecs
import locale
import os
import subprocess
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack
from typing import IO, Any, NamedTuple, TypedDict

from pysbx._errors import SHORTAGES, shortage
from pysbx._native._core import lib
from pysbx.launch.blocking import collect_dropped
from pysbx.launch.execution import Execution
from pysbx.launch.instructions import NULL, Command
from pysbx.launch.streams import checked_stream, inherited_stream

Word = str | bytes | os.PathLike[str] | os.PathLike[bytes]
Arguments = Word | Sequence[Word]
Stream = int | IO[Any] | None
NewExecution = Callable[[tuple[int, ...]], Execution]  # takes the host files among the streams

# One packet carries them all, along with the three standard streams and the command's records.
MAX_PASSED_FDS = lib.SBX_MAX_PASSED_FDS - 4


class SpawnKeywords(TypedDict, total=False):
    stdin: Stream
    stdout: Stream
    stderr: Stream
    cwd: Word | None
    env: Mapping[str, str] | Mapping[bytes, bytes] | None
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


class Pipes:
    """Our ends of a command's stdin, stdout and stderr, where they are pipes."""

    def __init__(self) -> None:
        self.ends: list[int | None] = [None, None, None]

    def close(self, which: Iterable[int] = range(3)) -> None:
        for index in which:
            fd, self.ends[index] = self.ends[index], None
            if fd is not None:
                os.close(fd)


def prepare(
    new_execution: NewExecution, request: Request, pipes: Pipes, owned: ExitStack
) -> tuple[Execution, Callable[..., None]]:
    """Set up all that a command needs, and return its execution and a function that starts it.

    That function takes the other fields of a Command. Closing `owned` kills the command if it is
    still running, and closes `pipes`.
    """
    collect_dropped()
    arguments = _arguments(request)
    variables = None if request.env is None else _variables(request.env)
    directory = None if request.cwd is None else os.fsdecode(request.cwd)
    theirs = Pipes()
    owned.callback(theirs.close)
    owned.callback(pipes.close)
    with NamingShortages():
        streams = _wire(request, pipes, theirs)
        host_files = [fd for fd in streams.values() if fd >= 0 and fd not in theirs.ends]
        execution = new_execution(tuple(host_files))
    owned.callback(execution.release)

    def start(timeout: float | None = None, announce: bool = False) -> None:
        private = pipes.ends[0] is not None
        with NamingShortages():
            execution.start(
                Command(arguments, streams, variables, directory, timeout, False, announce, private)
            )
        theirs.close()

    return execution, start


class NamingShortages:
    """A context that turns a lack of descriptors or memory into a SandboxError with the fix."""

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, OSError) and error.errno in SHORTAGES:
            raise shortage(error.errno, "start the command") from None


def _arguments(request: Request) -> list[bytes]:
    args = request.args
    words = [args] if isinstance(args, str | bytes | os.PathLike) else args
    arguments = list(map(os.fsencode, words))
    if not arguments:
        raise ValueError("the command is empty")
    if request.shell:
        return [os.fsencode(request.executable or "/bin/sh"), b"-c", *arguments]
    if request.executable is not None:
        raise ValueError("executable names the shell, so it needs shell=True")
    return arguments


def _variables(env: Mapping[str, str] | Mapping[bytes, bytes]) -> dict[bytes, bytes]:
    variables = {os.fsencode(name): os.fsencode(value) for name, value in env.items()}
    if any(b"=" in name for name in variables):
        raise ValueError("illegal environment variable name")
    return variables


def _wire(request: Request, ours: Pipes, theirs: Pipes) -> dict[int, int]:
    # These come first, or a pipe of ours could pass for one that the caller has closed.
    streams = {fd: checked_stream(fd, fd) for fd in request.pass_fds if fd not in (0, 1, 2)}
    if len(streams) > MAX_PASSED_FDS:
        raise ValueError(f"pass_fds takes at most {MAX_PASSED_FDS} descriptors")
    for target, stream in enumerate((request.stdin, request.stdout, request.stderr)):
        if stream is None:
            streams[target] = inherited_stream(target)
        elif stream == subprocess.DEVNULL:
            streams[target] = NULL
        elif stream == subprocess.PIPE:
            reader, writer = os.pipe()
            mine, streams[target] = (writer, reader) if target == 0 else (reader, writer)
            ours.ends[target], theirs.ends[target] = mine, streams[target]
        elif stream == subprocess.STDOUT:
            if target != 2:
                raise ValueError("STDOUT can only be used for stderr")
            streams[target] = streams[1]
        else:
            fd = stream if isinstance(stream, int) else stream.fileno()
            streams[target] = checked_stream(fd, target)
    return streams
