"""Bring back the files that Git LFS keeps beside the objects, each named by its SHA-256."""

import os
import re
from collections.abc import Iterator

from pysbx.gitwrite.objects import RefusedError
from pysbx.gitwrite.real import RealFolder
from pysbx.store.fields import sha256
from pysbx.store.tree import Tree

_FOLDER = "lfs/objects"
_CHUNK = 2**20
_MAX_TOTAL = 2**34  # bytes


def transfer_large_files(copy: Tree, real: RealFolder) -> int:
    """Add the files that the real folder lacks. Return how many had to be left."""
    left, room = 0, _MAX_TOTAL
    paths = [_FOLDER]
    for _ in range(3):
        folders = [path for path in paths if (node := copy.node(path)) and node.is_folder]
        paths = [f"{folder}/{name}" for folder in folders for name in copy.names(folder)]
    for path in paths:
        is_named = re.fullmatch(rf"{_FOLDER}/(..)/(..)/(?=\1\2)[0-9a-f]{{64}}", path)
        node = copy.node(path)
        if is_named and node and node.is_file and not os.path.lexists(f"{real.path}/{path}"):
            try:
                if (room := room - node.size) < 0:
                    raise RefusedError("the files come to more than 16 GiB")
                with copy.open(path) as file:
                    real.add(path, _checked_pieces(file.fd, node.size, path[-64:]))
            except RefusedError:
                left += 1
    return left


def _checked_pieces(fd: int, size: int, name: str) -> Iterator[bytes]:
    state = sha256()
    for at in range(0, size, _CHUNK):
        state.update(piece := os.pread(fd, _CHUNK, at))
        yield piece
    if state.hexdigest() != name:
        raise RefusedError("it does not have that hash")
