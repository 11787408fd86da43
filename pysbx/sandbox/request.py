"""From subprocess's arguments to a started job and its pipes."""

import codecs
import locale
import os
import subprocess
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import IO, Any, NamedTuple, TypedDict

from pysbx._native._core import lib
from pysbx.launch.instructions import NULL, Command
from pysbx.launch.job import Job, collect_dropped
from pysbx.launch.streams import checked_stream, inherited_stream

Word = str | bytes | os.PathLike[str] | os.PathLike[bytes]
Arguments = Word | Sequence[Word]
Stream = int | IO[Any] | None
NewJob = Callable[[tuple[int, ...]], Job]  # takes the host files among the command's streams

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


Pipes = list[int | None]  # our ends of stdin, stdout and stderr


def start_job(
    new_job: NewJob, request: Request, timeout: float | None = None, announce: bool = False
) -> tuple[Job, Pipes]:
    """The caller must follow the job to its end, and close the pipes."""
    collect_dropped()
    arguments = _arguments(request)
    variables = None if request.env is None else _variables(request.env)
    directory = None if request.cwd is None else os.fsdecode(request.cwd)
    ours: Pipes = [None, None, None]
    theirs: list[int] = []
    try:
        streams = _wire(request, ours, theirs)
        job = new_job(tuple([fd for fd in streams.values() if fd >= 0 and fd not in theirs]))
        private = ours[0] is not None
        job.start(
            Command(arguments, streams, variables, directory, timeout, False, announce, private)
        )
    except BaseException:
        close_pipes(ours)
        raise
    finally:
        for fd in theirs:
            os.close(fd)
    return job, ours


def close_pipes(pipes: Pipes) -> None:
    for index, fd in enumerate(pipes):
        if fd is not None:
            pipes[index] = None
            os.close(fd)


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


def _wire(request: Request, ours: Pipes, theirs: list[int]) -> dict[int, int]:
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
            ours[target], streams[target] = (writer, reader) if target == 0 else (reader, writer)
            theirs.append(streams[target])
        elif stream == subprocess.STDOUT:
            if target != 2:
                raise ValueError("STDOUT can only be used for stderr")
            streams[target] = streams[1]
        else:
            fd = stream if isinstance(stream, int) else stream.fileno()
            streams[target] = checked_stream(fd, target)
    return streams
