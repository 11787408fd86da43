"""Names of `typing`. New code imports them from there."""

from typing import TYPE_CHECKING, Any, Literal, NamedTuple, NoReturn, Self

__all__ = ["TYPE_CHECKING", "Any", "Literal", "NamedTuple", "NoReturn", "Self"]
