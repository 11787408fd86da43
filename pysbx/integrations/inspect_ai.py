"""The sandbox "pysbx" of Inspect, which imports this module through an entry point."""

import functools
import os
import subprocess
from collections.abc import Awaitable, Callable
from errno import EFBIG, EROFS
from typing import Any, Literal, TypeVar, overload

import pysbx
from pysbx.integrations._support import Running, Scratch, exit_status, has_no_mounts, needs_extra

with needs_extra("inspect-ai"):
    import anyio.to_thread
    from inspect_ai.util import (
        ExecResult,
        OutputLimitExceededError,
        SandboxEnvironment,
        SandboxEnvironmentConfigType,
        SandboxEnvironmentLimits,
        SandboxTimeoutError,
        SandboxUnavailableError,
        SandboxUserUnsupportedError,
        sandboxenv,
    )

__all__ = ["PysbxEnvironment"]

_T = TypeVar("_T")
_TOOLS_FOLDER = "/var/tmp"  # where Inspect unpacks text_editor() and bash_session()
_SAMPLE_FOLDER = "/app"  # where tasks that were written for Docker put their files


@sandboxenv(name="pysbx")
class PysbxEnvironment(SandboxEnvironment):
    """One sample's warm sandbox. Its configuration is a profile, an image's folder, or None."""

    def __init__(self, config: SandboxEnvironmentConfigType | None = None) -> None:
        super().__init__()
        if not isinstance(config, str | None):
            raise TypeError(
                "pysbx's configuration is a profile's name or path, or an image's folder"
            )
        self._running = Running(functools.partial(_policy, config))
        self.live = self._running.live
        self._user: list[str] | None = None

    @classmethod
    async def sample_init(
        cls, task_name: str, config: SandboxEnvironmentConfigType | None, metadata: dict[str, str]
    ) -> dict[str, SandboxEnvironment]:
        return {"default": await anyio.to_thread.run_sync(cls, config)}

    @classmethod
    async def sample_cleanup(
        cls,
        task_name: str,
        config: SandboxEnvironmentConfigType | None,
        environments: dict[str, SandboxEnvironment],
        interrupted: bool,
    ) -> None:
        with anyio.CancelScope(shield=True):
            for environment in environments.values():
                await anyio.to_thread.run_sync(environment.as_type(cls)._running.close)

    async def exec(
        self,
        cmd: list[str],
        input: str | bytes | None = None,
        cwd: str | None = None,
        env: dict[str, str] | None = None,
        user: str | None = None,
        timeout: int | None = None,
        timeout_retry: bool = True,
        concurrency: bool = True,
    ) -> ExecResult[str]:
        try:
            done = await self._as(
                user,
                lambda: self.live.arun(
                    cmd,
                    input=input.encode() if isinstance(input, str) else input,
                    stdin=subprocess.DEVNULL if input is None else None,
                    cwd=cwd,
                    extra_env=env,
                    capture_output=True,
                    timeout=timeout,
                    max_output=SandboxEnvironmentLimits.MAX_EXEC_OUTPUT_SIZE,
                ),
            )
        except subprocess.TimeoutExpired as error:
            message = f"Command timed out after {timeout} seconds"
            output = _text(error.stdout) + _text(error.stderr)
            raise SandboxTimeoutError(message, output or None, reason="command") from error
        except PermissionError:
            raise
        except OSError as error:
            status = 127 if isinstance(error, FileNotFoundError) else 126
            return ExecResult(False, status, "", f"{error}\n")
        if done.returncode < 0 and self.live.closed:
            raise SandboxUnavailableError("The sandbox ended during the command.")
        stdout, stderr = _text(done.stdout), _text(done.stderr)
        if done.truncated:
            limit = SandboxEnvironmentLimits.MAX_EXEC_OUTPUT_SIZE_STR
            raise OutputLimitExceededError(limit, stdout + stderr)
        return ExecResult(not done.returncode, exit_status(done.returncode), stdout, stderr)

    async def write_file(
        self, file: str, contents: str | bytes, *, user: str | None = None
    ) -> None:
        data = contents.encode() if isinstance(contents, str) else contents
        try:
            await self._as(user, lambda: self.live.afiles.write_bytes(file, data, parents=True))
        except OSError as error:
            if error.errno == EROFS:  # Inspect shows a PermissionError to the model
                raise PermissionError(EROFS, error.strerror, file) from error
            raise

    @overload
    async def read_file(
        self, file: str, text: Literal[True] = True, *, user: str | None = None
    ) -> str: ...

    @overload
    async def read_file(
        self, file: str, text: Literal[False], *, user: str | None = None
    ) -> bytes: ...

    async def read_file(
        self, file: str, text: bool = True, *, user: str | None = None
    ) -> str | bytes:
        limits = SandboxEnvironmentLimits
        try:
            content = await self._as(
                user, lambda: self.live.afiles.read_bytes(file, max_size=limits.MAX_READ_FILE_SIZE)
            )
        except OSError as error:
            if error.errno == EFBIG:
                raise OutputLimitExceededError(limits.MAX_READ_FILE_SIZE_STR, None) from error
            raise
        return content.decode() if text else content

    def default_polling_interval(self) -> float:
        return 0.2

    async def _as(self, user: str | None, operation: Callable[[], Awaitable[_T]]) -> _T:
        """Carry an operation out, if `user` is the only one that a sandbox has."""
        try:
            if user is not None and self._user is None:
                asked = await self.exec(["/bin/sh", "-c", "id -u; id -un"])
                self._user = asked.stdout.split()
            if user is not None and user not in (self._user or ()):
                raise SandboxUserUnsupportedError(
                    f"A pysbx sandbox has only one user, and that is not {user!r}."
                )
            return await operation()
        except pysbx.SandboxError as error:
            raise SandboxUnavailableError(str(error)) from error


def _policy(config: str | None, scratch: Scratch) -> pysbx.Sandbox:
    """Return one sample's policy: the default, an image in which it is root, or a profile."""
    if config is None:
        return scratch.sandbox(tmpfs=[_TOOLS_FOLDER, _SAMPLE_FOLDER])
    if os.path.isdir(folder := os.path.expanduser(config)):
        image, variables = os.path.abspath(folder), {"LANG": "C.UTF-8"}
        return scratch.sandbox(rootfs=image, fake_root=True, write=[], deny=[], set_env=variables)
    if has_no_mounts(config, scratch.workspace):  # it shows no other workspace anyway
        return pysbx.Sandbox(config, workspace=scratch.workspace)

    def profile(**policy: Any) -> pysbx.Sandbox:
        own = scratch.workspace
        return pysbx.Sandbox(config, workspace=own, write=[own], private_tmp=True, **policy)

    # The other samples' workspaces lie beside this one, and the profile may well show them.
    with profile().start() as live:
        shared = {_TOOLS_FOLDER, scratch.parent}
        private = [folder for folder in shared if live.access(folder) != "private"]
        is_missing = _SAMPLE_FOLDER[1:] not in live.files.listdir("/")
        if is_missing and live.access(_SAMPLE_FOLDER) != "write":
            private.append(_SAMPLE_FOLDER)
    return profile(tmpfs=private)


def _text(output: bytes | None) -> str:
    return (output or b"").decode(errors="replace")
