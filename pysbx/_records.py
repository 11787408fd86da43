"""What a result says about the walls: which ones stood, and what they stopped.

Callers unpack these records, so each keeps its fields for good. Whatever is added later is an
attribute beside the tuple, as in `os.stat_result`.
"""

from typing import NamedTuple, Self

SET_ASIDE = "set-aside"  # a kind of Alert
EXIT_SET_ASIDE = 123


class _Layer(NamedTuple):
    complete: bool
    lacks: tuple[str, ...]


class _Denial(NamedTuple):
    layer: str
    operation: str
    target: str
    hint: str | None
    inferred: bool = False


class _Alert(NamedTuple):
    kind: str
    path: str
    message: str


class Remedy(NamedTuple):
    """One option that would allow what was blocked."""

    hint: str  # for a shell
    keywords: dict[str, object]  # for `Sandbox(...)`


class Alert(_Alert):
    """Something that no wall could prevent, and that a person should look at.

    `kind` is "set-aside" for work that was kept apart, with the command that brings it over in
    its message. It is "lapse" if the host knocked a rule off its path for a while, and "planted"
    if the command left something there that a program outside the sandbox may run.
    --git-write has "conflict" and "dropped" for a git command that failed, "recovered" for the
    work of an earlier run, and "remote" for a new remote.
    """

    kind: str
    path: str
    message: str


def true_status(returncode: int | None, alerts: list[Alert]) -> int | None:
    """Return a command's status, which is not 0 if any of its work was set aside."""
    is_whole = all(alert.kind != SET_ASIDE for alert in alerts)
    return returncode if returncode != 0 or is_whole else EXIT_SET_ASIDE


class Layer(_Layer):
    """One wall that was applied, and what this host left out of it."""

    complete: bool
    lacks: tuple[str, ...]

    @property
    def codes(self) -> tuple[str, ...]:
        """A fixed name for each sentence of `lacks`, in the same order."""
        return tuple(vars(self).get("codes", ()))

    @classmethod
    def _lacking(cls, lacks: list[str], codes: list[str]) -> Self:
        layer = cls(not lacks, tuple(lacks))
        vars(layer)["codes"] = codes
        return layer


class Denial(_Denial):
    """One thing that a wall stopped.

    `hint` is the option that would safely let it through, quoted for a shell, or None if no option
    does. An `inferred` denial was read from the command's output, which the command controls.
    """

    layer: str
    operation: str
    target: str
    hint: str | None
    inferred: bool

    @property
    def remedy(self) -> dict[str, object]:
        """The hint as keywords that `Sandbox(...)` takes. It is empty if there is no hint."""
        return dict(vars(self).get("remedy", {}))

    @property
    def reason(self) -> str:
        """Why it was stopped, in words that follow the target. It is empty if there are none."""
        return str(vars(self).get("reason", ""))

    @classmethod
    def _of(
        cls,
        layer: str,
        operation: str,
        target: str,
        remedy: Remedy | None,
        inferred: bool = False,
        reason: str = "",
    ) -> Self:
        denial = cls(layer, operation, target, remedy.hint if remedy else None, inferred)
        vars(denial).update(remedy=remedy.keywords if remedy else {}, reason=reason)
        return denial
