"""A policy, and the sandboxes that are made from it."""

import os
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Unpack

from pysbx._interrupts import HeldInterrupts
from pysbx.api.keywords import PolicyAndRunKeywords, PolicyKeywords
from pysbx.api.log import log_launch
from pysbx.api.request import Arguments
from pysbx.api.result import Result
from pysbx.api.runner import Runner
from pysbx.gitwrite.launching import open_instance
from pysbx.launch.attempts import preview
from pysbx.launch.command.execution import Execution, cold_execution
from pysbx.launch.command.steps import LAST_CHANCE, Call, Steps, run_async, run_blocking
from pysbx.launch.command.streams import inherited_stream
from pysbx.launch.host.stalls import MountTimeout
from pysbx.policy.load import PathLike, load_profile
from pysbx.policy.model import Access, Profile
from pysbx.policy.network import with_approver
from pysbx.policy.options import BY_KEY
from pysbx.report.words import describe

if TYPE_CHECKING:
    from pysbx.api.live import LiveSandbox
    from pysbx.api.starting import Starting


class Sandbox(Runner):
    """A policy. Each command gets a fresh sandbox, and all that it starts ends with it.

    `profile` is a built-in name, a stored name or a file, and the keywords are applied on top.
    `on_connect(host, port)`, a plain or an async function, decides each host that no rule covers.
    """

    def __init__(
        self,
        profile: PathLike = "agent",
        *,
        workspace: PathLike | None = None,
        on_connect: Callable[[str, int], object] | None = None,
        **policy: Unpack[PolicyKeywords],
    ) -> None:
        self._profile = load_profile(profile, workspace, policy.items())
        if on_connect is not None:
            from pysbx.api.approvals import Approver

            network = with_approver(self._profile.network, on_connect)
            network = network._replace(on_connect=Approver(on_connect))
            self._profile = self._profile._replace(network=network)

    def start(self, *, session: str | None = None) -> "LiveSandbox":
        """Set one sandbox up for many commands. Close it, or use it in a `with` statement.

        `session` is a name by which other processes can join it, for as long as it is open.
        """
        return run_blocking(self._starting(session))

    def astart(self, *, session: str | None = None) -> "Starting[LiveSandbox]":
        """Do `start` from asyncio or trio. Await this, or use it in an `async with`."""
        from pysbx.api.starting import Starting

        async def start() -> "LiveSandbox":
            live = await run_async(self._starting(session))
            return live._for_this_loop()

        return Starting(start())

    def describe(self) -> str:
        """Return what is enforced on this host, in a few sentences for a model's prompt."""
        with HeldInterrupts():
            return describe(preview(self._profile))

    def access(self, path: PathLike) -> Access:
        """Return what a command may do with a path, as `pysbx explain` answers."""
        from pysbx.report.access import answer_for

        with HeldInterrupts():
            return answer_for(preview(self._profile).plan, os.fspath(path)).access

    def __repr__(self) -> str:
        return f"<pysbx.Sandbox for {self._profile.workspace!r}>"

    @staticmethod
    def _of(profile: Profile) -> "Sandbox":
        box = Sandbox.__new__(Sandbox)
        box._profile = profile
        return box

    def _starting(self, session: str | None) -> "Steps[LiveSandbox]":
        live: LiveSandbox = yield Call(self._start_now, session)
        try:
            log_launch(live._pool.instance)
            yield LAST_CHANCE
        except BaseException:
            yield Call(live.close)
            raise
        return live

    def _start_now(self, session: str | None) -> "LiveSandbox":
        from pysbx.api.approvals import with_own_approver
        from pysbx.api.live import LiveSandbox
        from pysbx.launch.command.pool import Pool

        def open_pool() -> Pool:
            outputs = tuple(fd for fd in map(inherited_stream, (1, 2)) if fd >= 0)
            return Pool(open_instance(with_own_approver(self._profile), outputs, warm=True))

        if session is None:
            return LiveSandbox(open_pool())
        from pysbx.server.owner import Server

        server = Server(session, open_pool)
        server.serve_on_a_thread()
        return LiveSandbox(server.pool, server.stop)

    def _for_this_loop(self) -> "Sandbox":
        if self._profile.network.on_connect is None:
            return self
        from pysbx.api.approvals import tie_to_this_loop, with_own_approver

        tied = Sandbox._of(with_own_approver(self._profile))
        tie_to_this_loop(tied._profile)
        return tied

    def _new_execution(
        self, streams: tuple[int, ...], pty: bool, timeout: float | None
    ) -> Execution:
        with MountTimeout(timeout):
            instance = open_instance(self._profile, streams, pty=pty)
        log_launch(instance)
        return cold_execution(instance)


def run(
    args: Arguments,
    profile: PathLike = "agent",
    *,
    workspace: PathLike | None = None,
    on_connect: Callable[[str, int], object] | None = None,
    **keywords: Unpack[PolicyAndRunKeywords],
) -> Result:
    """Do `Sandbox(...).run(...)` in one call, with the keywords of both."""
    given: dict[str, Any] = dict(keywords)
    policy = {key: given.pop(key) for key in keywords if key in BY_KEY}
    with MountTimeout(given.get("timeout")):
        box = Sandbox(profile, workspace=workspace, on_connect=on_connect, **policy)
    return box.run(args, **given)
