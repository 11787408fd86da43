"""What a launch leaves out of a wall on this host. pysbx.report.walls has each gap's sentence."""

from typing import Literal, NamedTuple

Wall = Literal["view", "landlock", "seccomp", "network"]


class Gap(NamedTuple):
    wall: Wall
    code: str  # public, as `Layer.codes`, so it never changes its meaning
    facts: tuple[str | int, ...] = ()  # what its sentence mentions, such as a path
