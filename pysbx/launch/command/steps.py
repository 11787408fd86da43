"""Write an operation once, and run it blocking, on asyncio or on trio.

An operation is a generator that yields a Step wherever it would wait, and is sent the outcome. A
cancellation or a Ctrl-C is raised at such a `yield`, and the clean-up may yield further steps.
"""

import threading
from collections.abc import Callable, Generator
from typing import Any, TypeVar

from pysbx._interrupts import HeldInterrupts, interruptibly
from pysbx.launch.command.asynchronous import Driver
from pysbx.launch.command.blocking import poll
from pysbx.launch.command.execution import NOTHING_ATTACHED, Attachment, Execution, Interests

_T = TypeVar("_T")


class Step:
    can_be_cancelled = True

    def block(self) -> Any:
        raise NotImplementedError

    async def suspend(self, driver: Driver) -> Any:
        raise NotImplementedError


Steps = Generator[Step, Any, _T]


class Wait(Step):
    """Wait until a descriptor is ready or the moment has come. The outcome is the ready ones."""

    def __init__(self, interests: Interests, moment: float | None = None) -> None:
        self._interests = interests
        self._moment = moment

    def block(self) -> Interests:
        return poll(self._interests, self._moment)

    async def suspend(self, driver: Driver) -> Interests:
        return await driver.poll(self._interests, self._moment)


# The last step of an operation that returns something which its caller must close.
LAST_CHANCE = Wait({}, 0)


class Call(Step):
    """Call a function that blocks for a moment. It is never cut short, so its result is kept."""

    can_be_cancelled = False

    def __init__(self, function: Callable[..., object], *arguments: object) -> None:
        self._function = function
        self._arguments = arguments

    def block(self) -> object:
        return self._function(*self._arguments)

    async def suspend(self, driver: Driver) -> object:
        return await driver.in_thread(self.block)


class _Bell(Step):
    """Wait until any thread has called `ring`."""

    def __init__(self) -> None:
        self._silent = threading.Lock()
        self._silent.acquire()
        self._announce: Callable[[], object] = bool

    def ring(self) -> None:
        self._silent.release()
        self._announce()

    def block(self) -> None:
        interruptibly(self._silent.acquire)

    async def suspend(self, driver: Driver) -> None:
        rung, self._announce = driver.new_event()
        if self._silent.locked():
            await driver.wait(rung)


class Turns:
    """A semaphore that threads and tasks can share."""

    def __init__(self, count: int = 1) -> None:
        self._free = count
        self._lock = threading.Lock()
        self._waiting: dict[_Bell, None] = {}

    def take_now(self) -> bool:
        with self._lock:
            is_free = self._free > 0
            self._free -= is_free
            return is_free

    def give_back(self) -> None:
        with self._lock:
            if bell := next(iter(self._waiting), None):
                del self._waiting[bell]
                bell.ring()
            else:
                self._free += 1

    def around(self, steps: Steps[_T]) -> Steps[_T]:
        """Run an operation when its turn has come."""
        yield from self._take()
        try:
            return (yield from steps)
        finally:
            self.give_back()

    def _take(self) -> Steps[None]:
        with self._lock:
            if self._free:
                self._free -= 1
                return
            self._waiting[bell := _Bell()] = None
        try:
            yield bell
        except BaseException:
            with self._lock:
                has_turn = bell not in self._waiting
                self._waiting.pop(bell, None)
            if has_turn:
                self.give_back()
            raise


def follow(
    execution: Execution,
    attachment: Attachment = NOTHING_ATTACHED,
    until: Callable[[], bool] = bool,
) -> Steps[None]:
    """Follow a command until it has ended or `until()` is true. One that has ended is released."""
    job = execution.job
    while not (job.finished or until()):
        ready = yield Wait(*execution.next_wait(attachment))
        with execution.lock:
            execution.advance(ready, attachment)
    if job.finished:
        yield Call(execution.release)
    if job.refusal:
        raise job.refusal


def run_blocking(steps: Steps[_T], error: BaseException | None = None) -> _T:
    outcome = None
    with HeldInterrupts():
        while True:
            try:
                step = steps.send(outcome) if error is None else steps.throw(error)
            except StopIteration as stop:
                return stop.value  # type: ignore[no-any-return]
            finally:
                error = None
            try:
                outcome = step.block()
            except BaseException as caught:
                error = caught


async def run_async(steps: Steps[_T], is_clean_up: bool = False) -> _T:
    """Run an operation from a task. A clean-up starts even if the task is already cancelled."""
    driver = Driver()
    if not is_clean_up:
        await driver.checkpoint()
    outcome, raised = None, 0
    error: BaseException | None = None
    try:
        while True:
            step = steps.send(outcome) if error is None else steps.throw(error)
            error = None
            try:
                if not (step.can_be_cancelled and raised < driver.cancellations):
                    outcome = await step.suspend(driver)
            except Exception as caught:
                error = caught
            except BaseException:  # the task is being destroyed, and can await no more
                _abandon(steps)
                raise
            if step.can_be_cancelled and raised < driver.cancellations:
                error, raised = driver.cancellation, driver.cancellations
    except StopIteration as stop:
        value: _T = stop.value
    except Exception:
        if driver.cancellation is None:
            raise
    if driver.cancellation:
        raise driver.cancellation
    return value


def _abandon(steps: Steps[Any]) -> None:
    try:
        run_blocking(steps, KeyboardInterrupt())
    except (KeyboardInterrupt, Exception):
        return
