"""What is common to all that is shared: its two places, and what they last agreed on."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Literal, NamedTuple

from pysbx.store.fields import read_fields, write_fields
from pysbx.store.layout import new_name
from pysbx.store.tree import CHANGE, Tree, make_folders, parent

Step = Literal["in", "out", "remove", "conflict"]


class Sides(NamedTuple):
    real: str
    home: str  # a folder that commands write, so that all below it is reached through a Tree
    inside: str  # the path from there
    state: str  # a file that no command sees
    workspace: str


class Agreed(dict[str, tuple[str, str]]):
    """For each item, the stamps of the real one and of the one inside when they were last alike."""

    def __init__(self, file: str) -> None:
        fields = read_fields(file)
        super().__init__(
            zip(fields[::3], zip(fields[1::3], fields[2::3], strict=False), strict=False)
        )
        self._file = file

    def steps(self, real: Mapping[str, str], inside: Mapping[str, str]) -> list[tuple[str, Step]]:
        """Say what would make each item alike. A removal is followed only from outside."""
        steps: list[tuple[str, Step]] = []
        for key in sorted({*real, *inside, *self}):
            there, here = real.get(key, ""), inside.get(key, "")
            was_there, was_here = self.get(key, ("", ""))
            if here and here != was_here:
                steps.append((key, "out" if there in (was_there, "") else "conflict"))
            elif (there, here) != (was_there, was_here):
                steps.append((key, "in" if there else "remove"))
        return steps

    def save(self) -> None:
        write_fields(self._file, [field for key in self for field in (key, *self[key])])


@contextmanager
def replacing(tree: Tree, path: str) -> Iterator[int]:
    """Yield a new file to fill, which then replaces any file or link at a path."""
    make_folders(tree, parent(path))
    folder, name = tree.place(path, CHANGE)
    staged = f".pysbx-{new_name()}"
    fd = os.open(staged, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=folder)
    try:
        yield fd
        os.rename(staged, name, src_dir_fd=folder, dst_dir_fd=folder)
    finally:
        os.close(fd)
        with suppress(FileNotFoundError):
            os.unlink(staged, dir_fd=folder)


def remove(tree: Tree, path: str) -> None:
    if tree.node(path):
        folder, name = tree.place(path, CHANGE)
        os.unlink(name, dir_fd=folder)
