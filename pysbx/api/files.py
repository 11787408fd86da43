"""`live.files` and `live.afiles`: the same operations, blocking and async."""

from collections.abc import Callable, Coroutine
from functools import wraps
from typing import Any, Concatenate, ParamSpec, TypeVar

from pysbx.api import file_operations, file_transfers
from pysbx.launch.command.file_server import FileServers
from pysbx.launch.command.steps import Steps, run_async, run_blocking

_P = ParamSpec("_P")
_T = TypeVar("_T")


class _Served:
    def __init__(self, servers: FileServers) -> None:
        self._servers = servers


def _blocking(
    operation: Callable[Concatenate[FileServers, _P], Steps[_T]],
) -> Callable[Concatenate[_Served, _P], _T]:
    @wraps(operation)
    def method(self: _Served, /, *arguments: _P.args, **keywords: _P.kwargs) -> _T:
        return run_blocking(operation(self._servers, *arguments, **keywords))

    return method


def _awaitable(
    operation: Callable[Concatenate[FileServers, _P], Steps[_T]],
) -> Callable[Concatenate[_Served, _P], Coroutine[Any, Any, _T]]:
    @wraps(operation)
    async def method(self: _Served, /, *arguments: _P.args, **keywords: _P.kwargs) -> _T:
        steps = operation(self._servers, *arguments, **keywords)
        return await run_async(self._servers.turns_of_tasks.around(steps))

    return method


class Files(_Served):
    """The files that commands see, under the same policy. Relative paths start in the workspace."""

    read_bytes = _blocking(file_operations.read_bytes)
    read_text = _blocking(file_operations.read_text)
    write_bytes = _blocking(file_operations.write_bytes)
    write_text = _blocking(file_operations.write_text)
    stat = _blocking(file_operations.status_of)
    realpath = _blocking(file_operations.realpath)
    listdir = _blocking(file_operations.listdir)
    mkdir = _blocking(file_operations.mkdir)
    remove = _blocking(file_operations.remove)
    rename = _blocking(file_operations.rename)
    upload = _blocking(file_transfers.upload)
    download = _blocking(file_transfers.download)


class AsyncFiles(_Served):
    """The methods of `Files`, for asyncio and trio."""

    read_bytes = _awaitable(file_operations.read_bytes)
    read_text = _awaitable(file_operations.read_text)
    write_bytes = _awaitable(file_operations.write_bytes)
    write_text = _awaitable(file_operations.write_text)
    stat = _awaitable(file_operations.status_of)
    realpath = _awaitable(file_operations.realpath)
    listdir = _awaitable(file_operations.listdir)
    mkdir = _awaitable(file_operations.mkdir)
    remove = _awaitable(file_operations.remove)
    rename = _awaitable(file_operations.rename)
    upload = _awaitable(file_transfers.upload)
    download = _awaitable(file_transfers.download)
