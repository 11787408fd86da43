"""Interleaved rounds, in which a contender that fails is named and the others go on."""

import random
import subprocess
import time
import traceback
from collections.abc import Callable, Mapping

Sampler = Callable[[], float]
Contender = Callable[[], Sampler]  # sets itself up, and proves that it does its job


class ContenderError(Exception):
    """A contender did not do what it is measured for."""


def timed(action: Callable[[], object]) -> Sampler:
    def milliseconds() -> float:
        start = time.perf_counter()
        action()
        return (time.perf_counter() - start) * 1000

    return milliseconds


def interleave(
    contenders: Mapping[str, Contender], rounds: int, on_step: Callable[[float], None]
) -> tuple[dict[str, list[float]], dict[str, str]]:
    """Return the samples and the problems, by contender. `on_step` gets the share that is done."""
    samplers: dict[str, Sampler] = {}
    samples: dict[str, list[float]] = {name: [] for name in contenders}
    problems: dict[str, str] = {}
    # A new order in each round, so that nobody always pays for the same neighbour's clean-up.
    shuffler = random.Random(0)
    for number in range(rounds + 1):
        for name in shuffler.sample(list(samples), len(samples)):
            on_step(number / (rounds + 1))
            try:
                if number == 0:
                    samplers[name] = contenders[name]()
                else:
                    samples[name].append(samplers[name]())
            except Exception as error:
                traceback.print_exc()
                problems[name] = _describe(error)
                del samples[name]
    return samples, problems


def _describe(error: Exception) -> str:
    match error:
        case ModuleNotFoundError():
            return f"missing: {error.name} is not installed"
        case FileNotFoundError():
            return f"missing: {error.filename} was not found"
        case subprocess.CalledProcessError():
            return f"failed: exit status {error.returncode}"
        case _:
            return f"failed: {error}".splitlines()[0]
