"""What the model is told of the walls, beside a command's output."""

from collections.abc import Iterable

import pysbx


def denial_notes(denials: Iterable[pysbx.Denial]) -> str:
    """Return a line for each denial. A command chooses the target, so it is quoted and cut."""
    return "".join(
        f"the sandbox blocked {each.operation}: {each.target[:200]!r}\n" for each in denials
    )
