"""Drive an Execution from a thread that may block."""

import os
import select
import time
from collections.abc import Callable

from pysbx._interrupts import interruptibly
from pysbx.launch.command.execution import NOTHING_ATTACHED, Attachment, Execution, Interests

_LONGEST_WAIT_SECONDS = 86400


def seconds_until(moment: float | None) -> float | None:
    return None if moment is None else min(max(moment - time.monotonic(), 0), _LONGEST_WAIT_SECONDS)


def poll(interests: Interests, moment: float | None) -> Interests:
    """Wait until a descriptor is ready or the moment has come, and return the ready ones."""
    poller = select.poll()
    for fd, events in interests.items():
        poller.register(fd, events)
    seconds = seconds_until(moment)
    return dict(interruptibly(poller.poll, None if seconds is None else seconds * 1000))


def drive(
    execution: Execution,
    attachment: Attachment = NOTHING_ATTACHED,
    deadline: float | None = None,
    until: Callable[[], bool] = bool,
    wake: Interests | None = None,
) -> None:
    """Follow a command until it has ended, `until()` is true or the deadline has passed.

    A command that has ended is released, and the reason is raised if it could not start. Several
    threads may drive one command, provided that `wake` becomes ready when one of them sees it end.
    """
    job = execution.job
    with execution.lock:
        interests, moment = ({}, 0) if job.finished else execution.next_wait(attachment)
    while not until():
        if deadline is not None:
            moment = deadline if moment is None else min(moment, deadline)
        ready = poll(interests | wake if wake else interests, moment)
        with execution.lock:
            execution.advance(ready, attachment)
            if job.finished:
                execution.release()
                break
            # Events that are already waiting may hold the end, so a deadline lets them through.
            is_late = deadline is not None and time.monotonic() >= deadline
            if is_late and execution.channel.fileno() not in ready:
                break
            interests, moment = execution.next_wait(attachment)
    if job.refusal:
        raise job.refusal


def drop(execution: Execution) -> None:
    """Leave a command to run on with nobody following it. `collect_dropped` sees it out."""
    if not execution.job.finished and execution.instance.owner == os.getpid():
        dropped.append(execution)


def collect_dropped() -> None:
    """Release what the dropped commands that have ended still hold."""
    for _ in range(len(dropped)):
        try:
            execution = dropped.pop(0)
        except IndexError:  # another thread has taken the rest
            return
        try:
            drive(execution, deadline=0)
        finally:
            drop(execution)


dropped: list[Execution] = []
os.register_at_fork(after_in_child=dropped.clear)  # their events are the parent's
