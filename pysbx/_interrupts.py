"""Hold the host program's signal handlers back, except while pysbx is waiting.

Python runs a handler between any two steps of the main thread, and one that raises, as Ctrl-C's
does, can come between the opening of a descriptor and the line that records it. No `finally` closes
that gap, and blocking the signal does not either, since another thread can take it. So for the
length of a call each handler is wrapped, and runs only inside `interruptibly` or at the call's end.
What the kernel does with each signal stays as it is.
"""

import _signal  # type: ignore[import-not-found]  # the signal module makes an enum of each answer
import os
from _thread import get_ident
from collections.abc import Callable
from itertools import compress
from types import FrameType
from typing import TYPE_CHECKING, Any

from pysbx._native._core import ffi, lib

if TYPE_CHECKING:
    from typing import TypeVar

    _T = TypeVar("_T")

_NUMBERS = range(1, 32)  # the real-time signals are rarely handled, and would double the cost
_ACTION = ffi.typeof(f"char[{lib.SBX_ACTION_SIZE}]")


class HeldInterrupts:
    """A context in which handlers wait. It nests, and does nothing outside the main thread."""

    active: "HeldInterrupts | None" = None
    is_open = True  # whether a handler may run now

    def __enter__(self) -> None:
        if HeldInterrupts.active:
            return
        self.thread = get_ident()
        self._pending: list[int] = []
        # With each handler, the kernel's action, which setting a handler overwrites.
        self._wrapped: dict[int, tuple[Callable[[int, FrameType | None], object], object]] = {}
        try:
            for number in compress(_NUMBERS, map(callable, map(_signal.getsignal, _NUMBERS))):
                action = ffi.new(_ACTION)
                lib.sbx_save_action(number, action)
                self._wrapped[number] = _signal.getsignal(number), action
                _signal.signal(number, self._handle)
                lib.sbx_restore_action(number, action)
            self.is_open = False
        except BaseException as error:
            self._unwrap()
            if not isinstance(error, ValueError):  # this is not the main thread
                raise
        else:
            HeldInterrupts.active = self

    def __exit__(self, *_: object) -> None:
        if HeldInterrupts.active is self:
            HeldInterrupts.active = None
            try:
                self._unwrap()
            finally:
                self.open()

    def open(self) -> None:
        """Run the handlers that have been waiting, and let later ones run at once."""
        while self._pending:
            number = self._pending.pop(0)
            self._wrapped[number][0](number, None)
        self.is_open = True

    def _handle(self, number: int, frame: FrameType | None) -> None:
        if self.is_open:
            self.is_open = HeldInterrupts.active is not self  # a second one waits for the clean-up
            self._wrapped[number][0](number, frame)
            self.open()
        elif number not in self._pending:
            self._pending.append(number)

    def _unwrap(self) -> None:
        for number, (handler, action) in self._wrapped.items():
            if _signal.getsignal(number) == self._handle:  # a handler may have set another
                _signal.signal(number, handler)
                lib.sbx_restore_action(number, action)


def interruptibly(wait: "Callable[..., _T]", *arguments: Any) -> "_T":
    """Call a function that may take long and that owns nothing, and let handlers run meanwhile."""
    held = HeldInterrupts.active
    if held is None or held.thread != get_ident():
        return wait(*arguments)
    try:
        held.open()
        return wait(*arguments)
    finally:
        held.is_open = HeldInterrupts.active is not held


def allow_interrupts() -> None:
    """Run the handlers that are waiting. Call it where everything can still be undone."""
    if (held := HeldInterrupts.active) and held._pending:
        interruptibly(bool)


def _release_in_child() -> None:
    """A fork made by another thread would otherwise hold its handlers back for good."""
    if held := HeldInterrupts.active:
        held._pending.clear()
        held.__exit__()


os.register_at_fork(after_in_child=_release_in_child)
