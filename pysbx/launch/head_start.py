"""Start bwrap while a launch is still being planned, on the guess that the grants are as before.

bwrap takes longer than the rest of a launch, and needs only the grants. The guess decides nothing:
the launch is planned afresh as ever, and takes the waiting sandbox only if it would have started
the same program, with the same arguments, on the same files. Otherwise that sandbox is ended
before its stage two has been told anything.
"""

import os
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from pysbx._errors import SandboxError
from pysbx._native import calls
from pysbx.launch.bwrap import file_identity
from pysbx.launch.descriptor_limit import FEW_DESCRIPTORS
from pysbx.launch.sources import open_source
from pysbx.launch.stage_one import Outline, StageOne, outline_of
from pysbx.paths.lookout import lookouts, remote_mounts
from pysbx.plan.files.mounts import Mount
from pysbx.plan.spec import LaunchSpec, Needs


class _Guess(NamedTuple):
    needs: Needs
    outline: Outline
    substitutes: dict[str, bytes]
    system_bwrap: tuple[int, ...] | None  # only the very file that was chosen then may run

    def open_source(self, mount: Mount) -> int:
        if mount.source is None:
            is_substitute = mount.kind == "substitute"
            return calls.memory_file(self.substitutes[mount.target] if is_substitute else b"")
        return calls.open_exact(mount.source)


class Habit:
    """How a policy's last launch started bwrap. Any thread may use it."""

    def __init__(self) -> None:
        self.guess: _Guess | None = None
        self._last: _Guess | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return Habit, ()  # it says nothing of the host that a pickle goes to

    def note(self, planned: _Guess | None) -> None:
        """A wrong guess costs a whole bwrap, so after a change there is none until it has held."""
        self.guess = planned if self._last in (None, planned) else None
        self._last = planned

    def head_start(self, needs: Needs, streams: Sequence[int]) -> "HeadStart":
        return HeadStart(self, needs, streams)


class HeadStart:
    """The sandbox that waits for one launch's plan, if one could be started."""

    def __init__(self, habit: Habit, needs: Needs, streams: Sequence[int]) -> None:
        self._habit = habit
        self._guess = guess = habit.guess
        self._waiting: StageOne | None = None
        # A launch with a timeout must not open a path before it knows that its mount answers.
        if guess and guess.needs == needs and not (lookouts and remote_mounts()):
            with suppress(OSError, SandboxError):  # the launch itself will say why
                if guess.system_bwrap == _system_bwrap(guess.outline):
                    self._waiting = StageOne(guess.outline, streams, guess.open_source)

    def take(self, spec: LaunchSpec) -> StageOne | None:
        """Return the waiting sandbox if it is the one that `spec` describes, or else end it."""
        self._habit.note(planned := _guess_from(spec))
        if self._waiting and self._guess == planned and self._has_sources_of(spec):
            taken, self._waiting = self._waiting, None
            return taken
        self.give_up()
        return None

    def give_up(self) -> None:
        """End the waiting sandbox, unless it has been taken."""
        if waiting := self._waiting:
            self._waiting = None
            waiting.end()

    def _has_sources_of(self, spec: LaunchSpec) -> bool:
        """Say whether no grant has been replaced since bwrap started, and so before the plan."""
        assert self._waiting
        for mount, then in self._waiting.sources.items():
            fd = open_source(spec.plan, mount)
            try:
                if not os.path.samestat(then, os.fstat(fd)):
                    return False
            finally:
                os.close(fd)
        return True


def _guess_from(spec: LaunchSpec) -> _Guess | None:
    """Return None for a launch that has to prepare the host before bwrap starts."""
    if (
        not (spec.view and spec.view.is_mendable)
        or spec.plan.profile.limits.is_on_the_whole
        or len(spec.descriptors) > FEW_DESCRIPTORS
    ):
        return None
    outline = outline_of(spec)
    return _Guess(spec.needs, outline, spec.plan.substitutes, _system_bwrap(outline))


def _system_bwrap(outline: Outline) -> tuple[int, ...] | None:
    assert outline.bwrap
    return None if outline.bwrap.bundled else file_identity(os.stat(outline.bwrap.path))
