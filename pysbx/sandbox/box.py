"""Sandboxes, cold and warm."""

from contextlib import ExitStack
from typing import Any, NoReturn, Self, Unpack

from pysbx._interrupts import HeldInterrupts, allow_interrupts
from pysbx._records import Layer
from pysbx.launch.choice import open_session, preview
from pysbx.launch.execution import Execution, cold_execution
from pysbx.launch.pool import Pool
from pysbx.launch.streams import inherited_stream
from pysbx.profile.load import PathLike, load_profile
from pysbx.profile.options import BY_KEY
from pysbx.report.words import describe
from pysbx.sandbox.call import Call, RunKeywords
from pysbx.sandbox.keywords import PolicyAndRunKeywords, PolicyKeywords
from pysbx.sandbox.log import log_launch
from pysbx.sandbox.process import Process
from pysbx.sandbox.request import Arguments, SpawnKeywords, checked_request
from pysbx.sandbox.result import Result


class _Runner:
    def run(self, args: Arguments, **keywords: Unpack[RunKeywords]) -> Result:
        """Run a command and wait for it, as `subprocess.run` does.

        `max_output` keeps at most that many bytes of each captured stream: its head and its tail.
        A timeout sends TERM, then KILL, to the command and all its descendants.
        """
        return Call(self._new_execution, args, **keywords).run()

    async def arun(self, args: Arguments, **keywords: Unpack[RunKeywords]) -> Result:
        """Run a command from asyncio or trio. A cancellation ends it as a timeout does."""
        return await Call(self._new_execution, args, **keywords).arun()

    def popen(
        self, args: Arguments, *, bufsize: int = -1, **keywords: Unpack[SpawnKeywords]
    ) -> Process:
        """Start a command, as `subprocess.Popen` does."""
        return Process(self._new_execution, checked_request(args, keywords), bufsize)

    def _new_execution(self, streams: tuple[int, ...]) -> Execution:
        raise NotImplementedError


class Sandbox(_Runner):
    """A policy. Each command gets a fresh sandbox, and all that it starts ends with it.

    `profile` is a built-in name, a stored name or a file, and the keywords are applied on top.
    """

    def __init__(
        self,
        profile: PathLike = "workspace",
        *,
        workspace: PathLike | None = None,
        **policy: Unpack[PolicyKeywords],
    ) -> None:
        self._profile = load_profile(profile, workspace, policy.items())

    def start(self) -> "LiveSandbox":
        """Set one sandbox up for many commands. Close it, or use it in a `with` statement."""
        outputs = tuple(fd for fd in map(inherited_stream, (1, 2)) if fd >= 0)
        with HeldInterrupts(), ExitStack() as undo:
            live = undo.enter_context(LiveSandbox(Pool(open_session(self._profile, outputs, True))))
            allow_interrupts()
            log_launch(live._pool.session)
            undo.pop_all()
        return live

    def describe(self) -> str:
        """Return what is enforced on this host, in a few sentences for a model's prompt."""
        with HeldInterrupts():
            return describe(preview(self._profile))

    def __repr__(self) -> str:
        return f"<pysbx.Sandbox for {self._profile.workspace!r}>"

    def _new_execution(self, streams: tuple[int, ...]) -> Execution:
        session = open_session(self._profile, streams)
        log_launch(session)
        return cold_execution(session)


class LiveSandbox(_Runner):
    """A running sandbox. Its commands share its loopback, its processes and any private /tmp."""

    def __init__(self, pool: Pool) -> None:
        self._pool = pool

    @property
    def layers(self) -> dict[str, Layer]:
        return dict(self._pool.session.layers)

    def describe(self) -> str:
        """Return what is enforced, in a few sentences for a model's prompt."""
        return describe(self._pool.session.spec)

    def close(self) -> None:
        """End every process in the sandbox."""
        with HeldInterrupts():
            self._pool.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __reduce__(self) -> NoReturn:
        raise TypeError("a running sandbox cannot be pickled: send the Sandbox, and start it there")

    def _new_execution(self, streams: tuple[int, ...]) -> Execution:
        return self._pool.new_execution()


def run(
    args: Arguments,
    profile: PathLike = "workspace",
    *,
    workspace: PathLike | None = None,
    **keywords: Unpack[PolicyAndRunKeywords],
) -> Result:
    """Do `Sandbox(...).run(...)` in one call, with the keywords of both."""
    given: dict[str, Any] = dict(keywords)
    policy = {key: given.pop(key) for key in keywords if key in BY_KEY}
    return Sandbox(profile, workspace=workspace, **policy).run(args, **given)
