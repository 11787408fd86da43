"""One warm sandbox, as the SDK's session."""

import contextlib
import io
import os
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO, Literal, cast

from agents.sandbox import ExecResult, ExposedPortEndpoint, Manifest, User, errors
from agents.sandbox.session import BaseSandboxSession, SandboxSessionState, pty_types
from agents.sandbox.session.pty_types import PtyExecUpdate
from agents.sandbox.session.workspace_payloads import coerce_write_payload

import pysbx
from pysbx.integrations._support import exit_status
from pysbx.integrations.openai_agents._running import RunningCommand

ONE_USER = "a pysbx sandbox has one user, so `user`, `run_as`, `users` and `groups` do not work"
_MAX_OUTPUT = 2**26


class PysbxSandboxSessionState(SandboxSessionState):
    """What `resume` needs. It may have been stored, so it says nothing of the policy."""

    type: Literal["pysbx"] = "pysbx"


class PysbxSandboxSession(BaseSandboxSession):
    """`has_files` says that an earlier session has left its files in the sandbox's workspace."""

    def __init__(
        self, state: SandboxSessionState, box: pysbx.Sandbox, *, is_scratch: bool, has_files: bool
    ) -> None:
        self.state = state
        self._box = box
        self._is_scratch = is_scratch
        self._started: pysbx.LiveSandbox | None = None
        self._commands: dict[int, RunningCommand] = {}
        self._endpoints: dict[int, ExposedPortEndpoint] = {}
        self._set_start_state_preserved(has_files)

    @property
    def _live(self) -> pysbx.LiveSandbox:
        if self._started is None:
            raise pysbx.SandboxClosedError("this session is not running.", fix="call its start()")
        return self._started

    async def running(self) -> bool:
        return self._started is not None and not self._started.closed

    async def _ensure_backend_started(self) -> None:
        if await self.running():
            return
        await self.shutdown()
        self._started = await self._box.astart()
        manifest = self.state.manifest
        if not self._is_scratch and manifest.root == Manifest().root:
            self.state.manifest = manifest.model_copy(update={"root": self._live.cwd})

    async def _prepare_backend_workspace(self) -> None:
        await self._live.afiles.mkdir(self.state.manifest.root, parents=True, exist_ok=True)

    async def _after_start(self) -> None:
        self._set_start_state_preserved(True)

    async def _after_start_failed(self) -> None:
        await self.shutdown()

    async def _shutdown_backend(self) -> None:
        live, self._started = self._started, None
        self._endpoints.clear()
        if live:
            await live.aclose()

    async def _exec_internal(
        self, *command: str | Path, timeout: float | None = None
    ) -> ExecResult:
        try:
            return await self._run(command, timeout=timeout)
        except subprocess.TimeoutExpired as error:
            raise errors.ExecTimeoutError(command=command, timeout_s=timeout, cause=error) from None

    def _prepare_exec_command(
        self, *command: str | Path, shell: bool | list[str], user: str | User | None
    ) -> list[str]:
        _refuse(user)
        return super()._prepare_exec_command(*command, shell=shell, user=None)

    async def _run(self, command: tuple[str | Path, ...], **keywords: Any) -> ExecResult:
        streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE}
        keywords = streams | await self._surroundings() | keywords
        try:
            with _as_a_transport_error(command):
                done = await self._live.arun(
                    command, stderr=subprocess.PIPE, max_output=_MAX_OUTPUT, **keywords
                )
        except (OSError, ValueError) as error:
            return ExecResult(stdout=b"", stderr=_why(error), exit_code=_status_for(error))
        note = b"\n[%d bytes of output were cut]\n" % done.dropped_bytes if done.truncated else b""
        status = exit_status(done.returncode)
        return ExecResult(stdout=done.stdout or b"", stderr=done.stderr + note, exit_code=status)

    async def _surroundings(self) -> dict[str, Any]:
        manifest = self.state.manifest
        return {"cwd": manifest.root, "extra_env": await manifest.environment.resolve()}

    def supports_pty(self) -> bool:
        return True

    async def pty_exec_start(
        self,
        *command: str | Path,
        timeout: float | None = None,
        shell: bool | list[str] = True,
        user: str | User | None = None,
        tty: bool = False,
        yield_time_s: float | None = None,
        max_output_tokens: int | None = None,
    ) -> PtyExecUpdate:
        words = self._prepare_exec_command(*command, shell=shell, user=user)
        keywords = await self._surroundings()
        if tty:
            keywords["pty"] = (24, 80)
            keywords["extra_env"] = {"TERM": "dumb"} | keywords["extra_env"]
        else:
            keywords |= {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE}
            keywords["stderr"] = subprocess.STDOUT
        await self._make_room()
        try:
            with _as_a_transport_error(command):
                process = await self._live.apopen(words, **keywords)
        except (OSError, ValueError) as error:
            return PtyExecUpdate(None, _why(error), _status_for(error), None)
        number = pty_types.allocate_pty_process_id({*self._commands})
        self._commands[number] = running = RunningCommand(process)
        milliseconds = pty_types.clamp_pty_yield_time_ms(_milliseconds(yield_time_s, 10_000))
        try:
            return await self._update(number, running, milliseconds, max_output_tokens)
        except BaseException:  # Nobody will learn its number.
            self._commands.pop(number, None)
            await running.end()
            raise

    async def pty_write_stdin(
        self,
        *,
        session_id: int,
        chars: str,
        yield_time_s: float | None = None,
        max_output_tokens: int | None = None,
    ) -> PtyExecUpdate:
        if not (running := self._commands.get(session_id)):
            raise errors.PtySessionNotFoundError(session_id=session_id)
        milliseconds = pty_types.resolve_pty_write_yield_time_ms(
            yield_time_ms=_milliseconds(yield_time_s, 250), input_empty=not chars
        )
        if chars:
            await running.send(chars, milliseconds / 1000)
        return await self._update(session_id, running, milliseconds, max_output_tokens)

    async def pty_terminate_all(self) -> None:
        while self._commands:
            await self._commands.popitem()[1].end()

    async def _update(
        self, number: int, running: RunningCommand, milliseconds: int, max_tokens: int | None
    ) -> PtyExecUpdate:
        text, status = await running.take(milliseconds / 1000)
        text, whole_count = pty_types.truncate_text_by_tokens(text, max_tokens)
        if status is not None:
            self._commands.pop(number, None)
        return PtyExecUpdate(number if status is None else None, text.encode(), status, whole_count)

    async def _make_room(self) -> None:
        if len(self._commands) >= pty_types.PTY_PROCESSES_MAX:
            uses = [(key, each.last_used, each.has_ended) for key, each in self._commands.items()]
            if number := pty_types.process_id_to_prune_from_meta(uses):
                await self._commands.pop(number).end()

    async def read(self, path: Path, *, user: str | User | None = None) -> io.IOBase:
        _refuse(user)
        try:
            return io.BytesIO(await self._live.afiles.read_bytes(self.normalize_path(path)))
        except FileNotFoundError as error:
            raise errors.WorkspaceReadNotFoundError(path=path, cause=error) from error
        except OSError as error:
            raise errors.WorkspaceArchiveReadError(path=path, cause=error) from error

    async def write(self, path: Path, data: io.IOBase, *, user: str | User | None = None) -> None:
        _refuse(user)
        target = self.normalize_path(path, for_write=True)
        content = coerce_write_payload(path=path, data=data).stream.read()
        try:
            await self._live.afiles.write_bytes(target, content, parents=True)
        except OSError as error:
            raise errors.WorkspaceArchiveWriteError(path=path, cause=error) from error

    async def persist_workspace(self) -> io.IOBase:
        """Pack the workspace. tar runs inside, here and to unpack, so no link can lead out."""
        skipped = [f"--exclude=./{each}" for each in self._persist_workspace_skip_relpaths()]
        with contextlib.ExitStack() as unless_done:
            archive = unless_done.enter_context(tempfile.TemporaryFile())
            done = await self._run(("tar", "-c", *skipped, "-f", "-", "."), stdout=archive)
            if done.exit_code > 1:  # 1 is for a file that changed meanwhile, such as a server's log
                raise errors.WorkspaceArchiveReadError(**self._facts_of(done))
            archive.seek(0)
            unless_done.pop_all()
        return cast(io.IOBase, archive)

    async def hydrate_workspace(self, data: io.IOBase) -> None:
        source = coerce_write_payload(path=Path(self.state.manifest.root), data=data).stream
        with tempfile.TemporaryFile() as archive:
            shutil.copyfileobj(cast(BinaryIO, source), archive)
            archive.seek(0)
            done = await self._run(("tar", "-xpo", "-f", "-"), stdin=archive)
        if not done.ok():
            raise errors.WorkspaceArchiveWriteError(**self._facts_of(done))

    def _facts_of(self, failed: ExecResult) -> dict[str, Any]:
        complaint = failed.stderr[-1000:].decode(errors="replace")
        return {"path": Path(self.state.manifest.root), "context": {"stderr": complaint}}

    async def _resolve_exposed_port(self, port: int) -> ExposedPortEndpoint:
        try:
            if port not in self._endpoints:
                self._endpoints[port] = ExposedPortEndpoint("127.0.0.1", self._live.publish(port))
        except pysbx.SandboxError as error:
            raise errors.ExposedPortUnavailableError(
                port=port,
                exposed_ports=self.state.exposed_ports,
                reason="backend_unavailable",
                cause=error,
            ) from error
        return self._endpoints[port]


@contextlib.contextmanager
def _as_a_transport_error(command: tuple[str | Path, ...]) -> Iterator[None]:
    try:
        yield
    except pysbx.SandboxError as error:
        raise errors.ExecTransportError(command=command, cause=error, message=str(error)) from error


def _refuse(user: str | User | None) -> None:
    if user:
        raise ValueError(ONE_USER)


def _milliseconds(seconds: float | None, default: int) -> int:
    return default if seconds is None else int(seconds * 1000)


def _why(error: Exception) -> bytes:
    return os.fsencode(f"cannot start the command: {error}\n")


def _status_for(error: Exception) -> int:
    """Return what a shell reports for a command that it cannot start."""
    return 127 if isinstance(error, FileNotFoundError) else 126
