"""From samples to medians, spreads and verdicts."""

import operator
import statistics
from dataclasses import dataclass
from typing import Literal, NamedTuple

_RELATIONS = {"at most": operator.le, "at least": operator.ge, "below": operator.lt}


@dataclass(frozen=True)
class Figure:
    median: float
    low: float  # the quartiles
    high: float
    samples: list[float]


def summarise(samples: list[float]) -> Figure:
    points = samples * 2 if len(samples) == 1 else samples  # quantiles wants two
    low, median, high = statistics.quantiles(points, method="inclusive")
    return Figure(median, low, high, samples)


class Target(NamedTuple):
    """A bound on the ratio, or the difference, of two contenders' medians."""

    subject: str
    sign: Literal["÷", "-"]
    baseline: str
    relation: Literal["at most", "at least", "below"]
    limit: float


@dataclass(frozen=True)
class Verdict:
    comparison: str
    target: str
    value: float | None
    status: Literal["met", "missed", "not measured"]


def judge(target: Target, figures: dict[str, Figure]) -> Verdict:
    comparison = f"{target.subject} {target.sign} {target.baseline}"
    bound = f"{target.relation} {target.limit:g}"
    if target.subject not in figures or target.baseline not in figures:
        return Verdict(comparison, bound, None, "not measured")
    subject, baseline = figures[target.subject].median, figures[target.baseline].median
    value = subject / baseline if target.sign == "÷" else subject - baseline
    is_met = _RELATIONS[target.relation](value, target.limit)
    return Verdict(comparison, bound, value, "met" if is_met else "missed")


@dataclass(frozen=True)
class Outcome:
    """One measure, taken as one user."""

    measure: str
    title: str
    unit: str
    user: Literal["root", "ordinary user"]
    rounds: int
    figures: dict[str, Figure]
    problems: dict[str, str]  # why a contender has no figure
    verdicts: list[Verdict]


def spell(number: float) -> str:
    """At least three significant digits, and no exponent."""
    decimals = 0 if abs(number) >= 100 else 1 if abs(number) >= 10 else 2
    return f"{number:,.{decimals}f}"
