"""What `astart` and `apopen` return."""

from collections.abc import Coroutine, Generator
from contextlib import AbstractAsyncContextManager
from typing import Any, TypeVar

_T = TypeVar("_T", bound=AbstractAsyncContextManager[Any, None])


class Starting(Coroutine[Any, Any, _T]):
    """A coroutine that can also stand in an `async with` for what it returns."""

    def __init__(self, coroutine: Coroutine[Any, Any, _T]) -> None:
        self._coroutine = coroutine

    def send(self, value: Any) -> Any:
        return self._coroutine.send(value)

    def throw(self, *error: Any) -> Any:
        return self._coroutine.throw(*error)

    def close(self) -> None:
        self._coroutine.close()

    def __await__(self) -> Generator[Any, None, _T]:
        return self._coroutine.__await__()

    async def __aenter__(self) -> _T:
        self._started = await self._coroutine
        return self._started

    async def __aexit__(self, *error: Any) -> None:
        await self._started.__aexit__(*error)
