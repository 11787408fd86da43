"""Warm sandboxes."""

import os
from collections.abc import Callable, Mapping
from typing import NoReturn, Self

from pysbx._errors import ProfileError
from pysbx._interrupts import HeldInterrupts
from pysbx._records import Layer
from pysbx.api import shell_script
from pysbx.api.approvals import tie_to_this_loop
from pysbx.api.files import AsyncFiles, Files
from pysbx.api.request import encode_variables
from pysbx.api.runner import Runner
from pysbx.api.shell import Shell
from pysbx.launch.command.execution import Execution
from pysbx.launch.command.file_server import FileServers
from pysbx.launch.command.instructions import Command
from pysbx.launch.command.pool import Pool
from pysbx.launch.command.steps import Call, Steps, run_async
from pysbx.policy.load import PathLike
from pysbx.policy.model import Access
from pysbx.report.access import answer_for
from pysbx.report.words import describe


class LiveSandbox(Runner):
    """A running sandbox. Its commands share its loopback, its processes and any private /tmp."""

    def __init__(self, pool: Pool, stop_serving: Callable[[], None] | None = None) -> None:
        self._pool = pool
        self._stop_serving = stop_serving
        self._file_servers = FileServers(pool)
        self._shells: set[Shell] = set()
        self.files = Files(self._file_servers)
        self.afiles = AsyncFiles(self._file_servers)

    @property
    def layers(self) -> dict[str, Layer]:
        return dict(self._pool.instance.walls)

    @property
    def cwd(self) -> str:
        """The folder in which commands start and relative paths begin, as they see it."""
        return self._pool.instance.plan.directory

    @property
    def closed(self) -> bool:
        """Whether it has been closed, or has ended in any other way."""
        return self._pool.has_ended()

    def describe(self) -> str:
        """Return what is enforced, in a few sentences for a model's prompt."""
        return describe(self._pool.instance.spec)

    def access(self, path: PathLike) -> Access:
        """Return what a command may do with a path, as `pysbx explain` answers."""
        return answer_for(self._pool.instance.plan, os.fspath(path)).access

    def shell(
        self,
        *,
        cwd: PathLike | None = None,
        env: Mapping[str, str] | None = None,
        extra_env: Mapping[str, str] | None = None,
    ) -> Shell:
        """Return a shell, which starts with its first command: bash if there is one, or else sh."""
        self._pool.require_open()
        command = Command(
            shell_script.ARGUMENTS,
            {},
            None if env is None else encode_variables(env),
            None if cwd is None else os.fspath(cwd),
            announce=True,
            private_stdin=True,
            extra_variables=None if extra_env is None else encode_variables(extra_env),
        )
        self._shells.add(shell := Shell(self._pool, command, self._shells.discard))
        return shell

    def allow_domain(self, pattern: str) -> None:
        """Allow one more host, as `allow_domains` does, for every connection from now on."""
        self._pool.require_open()
        if not (gateway := self._pool.instance.gateway):
            raise ProfileError(
                f"cannot allow {pattern!r}: this sandbox was started without the built-in proxy.",
                fix='start it with network="proxy"',
            )
        gateway.allow_domain(pattern)

    def publish(self, port: int) -> int:
        """Return a free port of the host's loopback that now leads to this port inside."""
        self._pool.require_open()
        if not (gateway := self._pool.instance.gateway):
            raise ProfileError(
                f"cannot publish port {port!r}: this sandbox has no loopback of its own.",
                fix='start it with network="loopback"',
            )
        return gateway.publish(port)

    def close(self) -> None:
        """End every process in the sandbox. After `attach`, end only this process's commands."""
        with HeldInterrupts():
            try:
                if self._stop_serving:
                    self._stop_serving()
                self._pool.close()
            finally:
                self._file_servers.close()
                for shell in tuple(self._shells):
                    shell.close()

    async def aclose(self) -> None:
        """Close it from asyncio or trio. A cancellation waits until that is done."""

        def closing() -> Steps[None]:
            yield Call(self.close)

        await run_async(closing(), is_clean_up=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    def __reduce__(self) -> NoReturn:
        raise TypeError("a running sandbox cannot be pickled: send the Sandbox, and start it there")

    def _for_this_loop(self) -> Self:
        tie_to_this_loop(self._pool.instance.plan.profile)
        return self

    def _new_execution(
        self, streams: tuple[int, ...], pty: bool, timeout: float | None
    ) -> Execution:
        return self._pool.new_execution()


def attach(session: str) -> LiveSandbox:
    """Join a session that another process has started. Closing what this returns only leaves it."""
    from pysbx.server.attached import join
    from pysbx.server.client import no_such_session

    with HeldInterrupts():
        if not (pool := join(session)):
            raise no_such_session(session)
        return LiveSandbox(pool)
