"""What a result says about the walls: which ones stood, and what they stopped."""

from pysbx._typing import NamedTuple


class Layer(NamedTuple):
    """One wall that was applied, and what this host left out of it."""

    complete: bool
    lacks: tuple[str, ...]

    @classmethod
    def _lacking(cls, lacks: list[str]) -> "Layer":
        return cls(not lacks, tuple(lacks))


class Denial(NamedTuple):
    """One thing that a wall stopped.

    `hint` is the smallest option that would allow it, quoted for a shell, or None if no option
    does. An `inferred` denial was read from the command's output, which the command controls.
    """

    layer: str
    operation: str
    target: str
    hint: str | None
    inferred: bool = False
