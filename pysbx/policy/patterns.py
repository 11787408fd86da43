"""Match a pattern against a path that need not exist, as the scanner does on disk."""

import os
from functools import cache

from pysbx.paths.resolve import is_within
from pysbx.policy.globs import Part, Step, parse_pattern

_States = frozenset[tuple[int, int]]  # an alternative, and the step that it has reached


class Pattern:
    def __init__(self, base: str, pattern: str) -> None:
        self._base = base
        self._alternatives = parse_pattern(pattern)
        self._start = frozenset((index, 0) for index in range(len(self._alternatives)))
        self._advance = cache(self._next_states)

    def covers(self, path: str) -> bool:
        """Say whether the pattern matches an absolute path, or a folder above it."""
        if path == self._base or not is_within(path, self._base):
            return False
        states: _States | None = self._start
        for name in path[len(self._base) :].lstrip("/").split("/"):
            if not states:
                break
            states = self._advance(states, name)
        return states is None

    def _next_states(self, states: _States, name: str) -> _States | None:
        """Return the states inside the folder `name`, or None if the pattern ends at it."""
        text = _as_utf8(os.fsencode(name))
        following = set()
        for index, position in states:
            steps = self._alternatives[index]
            if steps[position].any_depth:
                following.add((index, position))
            if _matches(steps[position], text):
                if position + 1 == len(steps):
                    return None
                following.add((index, position + 1))
        return frozenset(following)


def _as_utf8(name: bytes) -> str:
    return name.decode("utf-8", "surrogateescape")


def _matches(step: Step, name: str) -> bool:
    offsets = {0}
    for part in step.parts:
        if part.star:
            offsets = set(range(min(offsets), len(name) + 1))
        elif not (offsets := _ends(part, name, offsets)):
            return False
    return len(name) in offsets


def _ends(part: Part, name: str, starts: set[int]) -> set[int]:
    ends = {
        start + len(spelling)
        for spelling in map(_as_utf8, part.spellings)
        for start in starts
        if name.startswith(spelling, start)
    }
    if part.ranges or part.negated:
        for start in starts - {len(name)}:
            if any(low <= ord(name[start]) <= high for low, high in part.ranges) != part.negated:
                ends.add(start + 1)
            end = start + 1
            # A letter with its combining accents is also one character to ? and [!...].
            while part.negated and "\u0300" <= name[end : end + 1] <= "\u036f":
                ends.add(end := end + 1)
    return ends
