"""A sandbox backend for deepagents."""

import errno
import secrets
import subprocess
from typing import Any, Self

import pysbx
from pysbx.integrations._support import Running, check_sandbox, exit_status, needs_extra

with needs_extra("deepagents"):
    from deepagents.backends.protocol import (
        ExecuteResponse,
        FileDownloadResponse,
        FileOperationError,
        FileUploadResponse,
    )
    from deepagents.backends.sandbox import BaseSandbox

__all__ = ["PysbxSandbox"]

_MAX_OUTPUT = 10 * 2**20
# deepagents moves long results and old messages there, in place of sending them to the model.
_OFFLOADED = ("/large_tool_results", "/conversation_history")
_FILE_ERRORS: dict[int | None, FileOperationError] = {
    errno.ENOENT: "file_not_found",
    errno.EISDIR: "is_directory",
    errno.ENOTDIR: "invalid_path",
    errno.ENAMETOOLONG: "invalid_path",
    **dict.fromkeys((errno.EACCES, errno.EPERM, errno.EROFS), "permission_denied"),
}


class PysbxSandbox(BaseSandbox):
    """A warm sandbox as an agent's `backend`. Close it, or use it in a `with` statement.

    `sandbox` is its policy, by default a throw-away workspace. `timeout` is in seconds, for each
    command that has none of its own, and 0 means no limit.
    """

    def __init__(self, sandbox: pysbx.Sandbox | None = None, *, timeout: int = 120) -> None:
        check_sandbox(sandbox)
        self._timeout = timeout
        self._id = f"pysbx-{secrets.token_hex(6)}"
        self._running = Running(sandbox) if sandbox else _running_in_scratch()
        self.live = self._running.live

    @property
    def id(self) -> str:
        return self._id

    def execute(self, command: str, *, timeout: int | None = None) -> ExecuteResponse:
        try:
            return _response(self.live.run(command, **self._keywords(timeout)))
        except (subprocess.TimeoutExpired, OSError, ValueError) as error:
            return _failure(error)

    async def aexecute(self, command: str, *, timeout: int | None = None) -> ExecuteResponse:
        try:
            return _response(await self.live.arun(command, **self._keywords(timeout)))
        except (subprocess.TimeoutExpired, OSError, ValueError) as error:
            return _failure(error)

    def upload_files(self, files: list[tuple[str, bytes]]) -> list[FileUploadResponse]:
        return [self._upload(path, content) for path, content in files]

    def download_files(self, paths: list[str]) -> list[FileDownloadResponse]:
        return [self._download(path) for path in paths]

    def close(self) -> None:
        """End the sandbox, and remove a throw-away workspace."""
        self._running.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _keywords(self, timeout: int | None) -> dict[str, Any]:
        return {
            "shell": True,
            "stdin": subprocess.DEVNULL,
            "stdout": subprocess.PIPE,
            "stderr": subprocess.STDOUT,
            "timeout": (self._timeout if timeout is None else timeout) or None,
            "max_output": _MAX_OUTPUT,
        }

    def _upload(self, path: str, content: bytes) -> FileUploadResponse:
        try:
            self.live.files.write_bytes(_absolute(path), content, parents=True)
        except (OSError, ValueError) as error:
            return FileUploadResponse(path=path, error=_file_error(error))
        return FileUploadResponse(path=path)

    def _download(self, path: str) -> FileDownloadResponse:
        try:
            content = self.live.files.read_bytes(_absolute(path))
        except (OSError, ValueError) as error:
            return FileDownloadResponse(path=path, error=_file_error(error))
        return FileDownloadResponse(path=path, content=content)


def _running_in_scratch() -> Running:
    try:
        return Running(lambda scratch: scratch.sandbox(tmpfs=_OFFLOADED))
    except pysbx.ProfileError as error:
        if error.kind != "host":
            raise
        return Running(None)  # this host's bwrap can add no folder


def _response(done: pysbx.Result) -> ExecuteResponse:
    output = done.stdout.decode(errors="replace")
    return ExecuteResponse(output, exit_status(done.returncode), done.truncated)


def _failure(error: Exception) -> ExecuteResponse:
    """Tell the model of a timeout, or of a command that is too long or holds a NUL."""
    if not isinstance(error, subprocess.TimeoutExpired):
        return ExecuteResponse(f"The command could not start: {error}", 126)
    response = _response(error.result)  # type: ignore[attr-defined]
    output = f"{response.output}\nThe command timed out after {error.timeout:g} seconds."
    return ExecuteResponse(output.lstrip("\n"), 124, response.truncated)


def _absolute(path: str) -> str:
    if not path.startswith("/"):
        raise ValueError("deepagents takes only absolute paths")
    return path


def _file_error(error: OSError | ValueError) -> str:
    if isinstance(error, ValueError):
        return "invalid_path"
    return _FILE_ERRORS.get(error.errno) or error.strerror or str(error)
