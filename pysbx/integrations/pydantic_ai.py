"""A workspace backend for pydantic-ai."""

import contextlib
import errno
import math
import os
import posixpath
import re
import secrets
import stat
import subprocess
import threading
from collections.abc import AsyncIterator, Mapping, Sequence
from typing import Self

import pysbx
from pysbx.integrations._support import Running, check_sandbox, exit_status, needs_extra

with needs_extra("pydantic-ai"):
    import anyio.to_thread
    from pydantic_ai.workspaces import (
        CommandResult,
        FileEntry,
        WorkspaceError,
        WorkspaceOutputLimitError,
        WorkspaceRef,
        WorkspaceTimeoutError,
        WorkspaceUnavailableError,
    )

__all__ = ["PysbxBackend"]

_PROVIDER = "pysbx"
# A reference can come from a stored conversation, so it must not name the user's other sessions.
_SESSION_NAME = re.compile("pydantic-ai-[0-9a-f]{24}")
_MAX_OUTPUT = 10 * 2**20

# By session name. Durable execution makes a backend for each call, and closes none of them.
_started: dict[str, Running] = {}
_joined: dict[str, pysbx.LiveSandbox] = {}
os.register_at_fork(after_in_child=_started.clear)  # a fork joins as any other process does


class PysbxBackend:
    """A warm sandbox as a run's `workspace`. It starts at the first operation.

    `sandbox` is its policy, by default a throw-away workspace. Given another backend's `ref`, it
    joins that one's sandbox instead, from any process of this user.
    """

    def __init__(
        self, sandbox: pysbx.Sandbox | None = None, *, ref: WorkspaceRef | None = None
    ) -> None:
        check_sandbox(sandbox)
        if ref and not (ref.provider == _PROVIDER and _SESSION_NAME.fullmatch(ref.id)):
            raise ValueError(f"{ref!r} is not the reference of a PysbxBackend")
        if ref and sandbox:
            raise ValueError("give a sandbox or a ref: a running sandbox keeps its policy")
        self._sandbox, self._ref, self._is_creator = sandbox, ref, ref is None
        self._live: pysbx.LiveSandbox | None = None
        self._lock = threading.Lock()

    @property
    def ref(self) -> WorkspaceRef | None:
        """The sandbox's name, once it has started."""
        return self._ref

    async def working_dir(self) -> str:
        async with self._open() as live:
            return live.cwd

    async def run(
        self,
        command: str | Sequence[str],
        *,
        shell: bool = False,
        env: Mapping[str, str] | None = None,
        timeout: float | None = None,
    ) -> CommandResult:
        if isinstance(command, str) != shell:
            raise TypeError("a string needs shell=True, and a list of words needs shell=False")
        if timeout is not None and not 0 < timeout < math.inf:
            raise ValueError("timeout is a positive number of seconds, or None")
        async with self._open() as live:
            try:
                done = await live.arun(
                    command,
                    shell=shell,
                    extra_env=env,
                    stdin=subprocess.DEVNULL,
                    capture_output=True,
                    timeout=timeout,
                    max_output=_MAX_OUTPUT,
                )
            except subprocess.TimeoutExpired as error:
                raise WorkspaceTimeoutError(
                    f"The command timed out after {timeout} seconds.",
                    stdout=_text(error.stdout),
                    stderr=_text(error.stderr),
                ) from error
            except OSError as error:
                status = 127 if error.errno == errno.ENOENT else 126
                return CommandResult(exit_code=status, stdout="", stderr=f"{error}\n")
            if done.returncode < 0 and live.closed:
                raise WorkspaceUnavailableError("The sandbox ended during the command.")
        if done.truncated:
            raise WorkspaceOutputLimitError(
                f"The command printed more than {_MAX_OUTPUT} bytes.",
                limit=_MAX_OUTPUT,
                stdout=_text(done.stdout[: _MAX_OUTPUT // 2]),
                stderr=_text(done.stderr[: _MAX_OUTPUT // 2]),
            )
        return CommandResult(
            exit_code=exit_status(done.returncode),
            stdout=_text(done.stdout),
            stderr=_text(done.stderr),
        )

    async def read_bytes(self, path: str) -> bytes:
        async with self._open() as live:
            return await live.afiles.read_bytes(path)

    async def write_bytes(self, path: str, data: bytes) -> None:
        async with self._open() as live:
            await live.afiles.write_bytes(path, data, parents=True)

    async def stat(self, path: str) -> FileEntry:
        async with self._open() as live:
            return _entry(path, await live.afiles.stat(path))

    async def list_dir(self, path: str) -> Sequence[FileEntry]:
        entries = []
        async with self._open() as live:
            for name in await live.afiles.listdir(path):
                child, status = posixpath.join(path, name), None
                with contextlib.suppress(OSError):  # a broken link is listed too
                    status = await live.afiles.stat(child)
                entries.append(_entry(child, status))
        return entries

    async def make_dir(self, path: str) -> None:
        async with self._open() as live:
            await live.afiles.mkdir(path, parents=True, exist_ok=True)

    async def remove(self, path: str) -> None:
        async with self._open() as live:
            if stat.S_ISDIR((await live.afiles.stat(path, follow_symlinks=False)).st_mode):
                real = await live.afiles.realpath(path)
                if posixpath.commonpath([real, live.cwd]) == real:
                    raise ValueError(f"cannot remove {path}, which holds the working directory")
            await live.afiles.remove(path, recursive=True)

    async def exists(self, path: str) -> bool:
        try:
            await self.stat(path)
        except OSError as error:
            if error.errno in (errno.ENOENT, errno.ENOTDIR, errno.ELOOP):
                return False
            raise
        return True

    async def realpath(self, path: str) -> str:
        async with self._open() as live:
            return await live.afiles.realpath(path)

    async def move(self, src: str, dst: str) -> None:
        async with self._open() as live:
            await live.afiles.mkdir(posixpath.dirname(dst), parents=True, exist_ok=True)
            try:
                await live.afiles.rename(src, dst)
            except OSError as error:
                if error.errno != errno.EXDEV:
                    raise
                moved = await self.run(["mv", "-fT", "--", src, dst])
                if moved.exit_code:
                    raise OSError(moved.stderr.strip()) from error

    async def destroy(self) -> None:
        """End the sandbox, and remove a throw-away workspace. This process must have started it."""
        with anyio.CancelScope(shield=True):
            await anyio.to_thread.run_sync(self._destroy)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        if self._is_creator:
            await self.destroy()

    @contextlib.asynccontextmanager
    async def _open(self) -> AsyncIterator[pysbx.LiveSandbox]:
        """Give the sandbox, and report its end in pydantic-ai's terms."""
        try:
            live = self._live or await anyio.to_thread.run_sync(self._connect)
            if live.closed:
                raise WorkspaceUnavailableError("The sandbox has ended.")
            yield live
        except pysbx.SandboxError as error:
            if error.kind in ("closed", "changed"):
                raise WorkspaceUnavailableError(str(error)) from error
            raise

    def _connect(self) -> pysbx.LiveSandbox:
        """Start or join the sandbox. On a thread, this finishes even if its caller is cancelled."""
        with self._lock:
            if self._ref is None:
                name = f"pydantic-ai-{secrets.token_hex(12)}"
                _started[name] = Running(self._sandbox, session=name)
                self._ref = WorkspaceRef(provider=_PROVIDER, id=name)
            running = _started.get(self._ref.id)
            self._live = running.live if running else _join(self._ref.id)
            return self._live

    def _destroy(self) -> None:
        with self._lock:
            if self._ref and (running := _started.pop(self._ref.id, None)):
                running.close()
            elif self._ref:
                with contextlib.suppress(pysbx.SandboxClosedError), pysbx.attach(self._ref.id):
                    raise WorkspaceError(
                        "Another process started this sandbox. "
                        f"End it with `pysbx session stop {self._ref.id}`."
                    )


def _join(name: str) -> pysbx.LiveSandbox:
    for other, live in _joined.copy().items():
        if live.closed:
            _joined.pop(other, live).close()
    return _joined.get(name) or _joined.setdefault(name, pysbx.attach(name))


def _entry(path: str, status: os.stat_result | None) -> FileEntry:
    return FileEntry(
        name=posixpath.basename(path),
        path=path,
        is_dir=status is not None and stat.S_ISDIR(status.st_mode),
        size=status.st_size if status and stat.S_ISREG(status.st_mode) else None,
    )


def _text(output: bytes | None) -> str:
    return (output or b"").decode(errors="replace")
