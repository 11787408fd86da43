"""The tools. A docstring here is what the model reads, and no argument says anything of policy."""

import errno
import io
import os
import stat
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Annotated, Literal

import anyio
import anyio.to_thread
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import CallToolResult
from pydantic import Field

import pysbx.store.patch  # noqa: F401  (`Draft.diff` would import it too late)
from pysbx import Alert, Draft, LiveSandbox, SandboxError
from pysbx._text import printable
from pysbx.cli.mcp.replies import MAX_STREAM_BYTES, alert_note, command_reply, page_reply, reply
from pysbx.cli.output import say

MAX_FILE_BYTES = 2**24
_MAX_ENTRIES = 500
_MAX_MESSAGE_CHARACTERS = 1000
# A placeholder for a protected path is no folder and no file, so it gives errors of its own.
_ERRORS_OF_WALLS = (
    errno.EROFS,
    errno.EACCES,
    errno.EPERM,
    errno.ENOENT,
    errno.ENOTDIR,
    errno.ENXIO,
)

Path = Annotated[str, Field(min_length=1, description="Absolute, or relative to the workspace")]
LineNumber = Annotated[int, Field(ge=1, description="The first line to return, counted from 1")]
LineCount = Annotated[int | None, Field(ge=1, description="The most lines to return")]
Seconds = Annotated[float, Field(gt=0, le=86_400, description="Seconds until it is stopped")]


class Tools:
    def __init__(self, live: LiveSandbox) -> None:
        self._live = live
        self._shell = live.shell()
        self._writing = anyio.Lock()  # a model may send two edits of one file at once

    async def shell(self, command: str, timeout: Seconds = 120) -> CallToolResult:
        """Run a shell command. The folder and the variables last from one call to the next, and
        stdin is empty. Start a server with `&`, and redirect its output to a file."""
        with _explained():
            try:
                done = await self._shell.arun(
                    command, timeout=timeout, max_output=MAX_STREAM_BYTES, text=False
                )
            except subprocess.TimeoutExpired as error:
                return command_reply(error.result, timeout)  # type: ignore[attr-defined]
        return command_reply(done, None)

    async def read(
        self, path: Path, start_line: LineNumber = 1, max_lines: LineCount = None
    ) -> CallToolResult:
        """Read a text file. A long one comes in parts."""
        with self._using(path, "read") as path:
            content = await self._live.afiles.read_bytes(path, max_size=MAX_FILE_BYTES)
        if b"\0" in content:
            raise ToolError(f"it is a binary file of {len(content):,} bytes. Use the shell.")
        return page_reply(_lines(content), start_line, max_lines)

    async def write(self, path: Path, content: str) -> CallToolResult:
        """Make a file and its folders, or replace all that a file holds."""
        async with self._writing:
            with self._using(path, "write") as path:
                await self._replace(path, encoded := content.encode())
        return self._written(f"wrote {len(encoded):,} bytes")

    async def edit(
        self,
        path: Path,
        old_text: Annotated[str, Field(min_length=1)],
        new_text: str,
        replace_all: bool = False,
    ) -> CallToolResult:
        """Replace exact text in a file. It must occur just once, unless `replace_all` is set."""
        async with self._writing:
            with self._using(path, "write") as path:
                content = await self._live.afiles.read_bytes(path, max_size=MAX_FILE_BYTES)
                old, new = (_ended_like(content, text.encode()) for text in (old_text, new_text))
                if not (count := content.count(old)):
                    raise ToolError("old_text is not in the file. Read it, and copy the text.")
                if count > 1 and not replace_all:
                    raise ToolError(f"old_text occurs {count} times. Add to it, or replace_all.")
                if len(content) + count * (len(new) - len(old)) > MAX_FILE_BYTES:
                    raise OSError(errno.EFBIG, os.strerror(errno.EFBIG))
                await self._replace(path, content.replace(old, new))
        return self._written(f"replaced {count} occurrence{'s' * (count > 1)}")

    async def list(self, path: Path = ".", start_line: LineNumber = 1) -> CallToolResult:
        """List a folder, one name a line. A folder's name ends in /, and a symlink's in @."""
        with self._using(path, "read") as path:
            lines = await self._live.afiles.listdir(path)
            for index in range(len(lines))[start_line - 1 :][:_MAX_ENTRIES]:
                mark = await self._mark(os.path.join(path, lines[index]))
                lines[index] = f"{printable(lines[index])}{mark}\n"
        return page_reply(lines, start_line, _MAX_ENTRIES)

    async def _replace(self, path: str, content: bytes) -> None:
        with anyio.CancelScope(shield=True):  # so that the reply and the file agree
            await self._live.afiles.write_bytes(path, content, parents=True)

    def _written(self, note: str) -> CallToolResult:
        return reply(notes=[note, *map(alert_note, announce_alerts(self._live))])

    async def _mark(self, path: str) -> str:
        try:
            status = await self._live.afiles.stat(path, follow_symlinks=False)
        except OSError:
            return ""
        return {stat.S_IFDIR: "/", stat.S_IFLNK: "@"}.get(stat.S_IFMT(status.st_mode), "")

    @contextmanager
    def _using(self, path: str, operation: Literal["read", "write"]) -> Iterator[str]:
        """Expand a path's ~, and word a failure on it, with the denial if a wall was the cause."""
        with _explained():
            try:
                yield os.path.expanduser(path)
            except OSError as error:
                message = f"{path}: {error.strerror}."
                if error.errno == errno.EFBIG:
                    message = f"{path}: the file is too large for this tool. Use the shell."
                elif self._is_walled(path, operation, error):
                    message += f" The sandbox blocked {operation}, and only the user can allow it."
                raise _tool_error(message) from None

    def _is_walled(self, path: str, operation: str, error: OSError) -> bool:
        if error.errno not in _ERRORS_OF_WALLS:
            return False
        access = self._live.access(path)
        return access in ("deny", "hidden") or (access, operation) == ("read", "write")


class DraftTools:
    def __init__(self, draft: Draft) -> None:
        self._draft = draft

    async def diff(self, start_line: LineNumber = 1) -> CallToolResult:
        """Show all that the draft has changed in the workspace, as a list and then as a patch.
        Only the user can apply it to the real files."""
        with _explained():
            text = await anyio.to_thread.run_sync(self._render)
        return page_reply(_lines(text), start_line) if text else reply(notes=["no changes yet"])

    def _render(self) -> bytes:
        file = _CappedFile()
        try:
            for change in self._draft.changes():
                reason = f" (will not be applied: {change.left_out})" if change.left_out else ""
                line = printable(f"{change.kind} {change.path}{reason}")
                file.write(f"{line}\n".encode())
            self._draft.diff(file)
        except _FullError:
            return file.getvalue() + b"\n[the rest is too long to show]\n"
        return file.getvalue()


def announce_alerts(live: LiveSandbox) -> list[Alert]:
    """Print and return the alerts that no command's result has carried."""
    alerts = live._pool.instance.new_alerts()
    say(*(f"alert: {alert.message}" for alert in alerts))
    return alerts


def announce_last_alerts(live: LiveSandbox) -> None:
    with suppress(SandboxError):  # what has appeared since the last call is the user's own
        live._pool.instance.require_rules(may_write=False)
    announce_alerts(live)


class _FullError(Exception):
    pass


class _CappedFile(io.BytesIO):
    def write(self, piece: bytes, /) -> int:  # type: ignore[override]
        if self.tell() + len(piece) > MAX_FILE_BYTES:
            raise _FullError
        return super().write(piece)


@contextmanager
def _explained() -> Iterator[None]:
    """Hand the model the cause of a failure. Of any other exception it learns nothing."""
    try:
        yield
    except SandboxError as error:
        remedy = " The user must restart this server." * (error.kind in ("closed", "changed"))
        raise _tool_error(error.cause + remedy) from None
    except (OSError, ValueError) as error:  # such as a NUL in a command
        raise _tool_error(str(error)) from None


def _tool_error(message: str) -> ToolError:
    return ToolError(printable(message)[-_MAX_MESSAGE_CHARACTERS:])


def _lines(content: bytes) -> Iterator[str]:
    return io.StringIO(content.decode(errors="replace"), newline="\n")


def _ended_like(content: bytes, text: bytes) -> bytes:
    """Give a text's lines CRLF endings if all of a file's have them, since models write LF."""
    if 0 < content.count(b"\r\n") == content.count(b"\n"):
        return text.replace(b"\r\n", b"\n").replace(b"\n", b"\r\n")
    return text
