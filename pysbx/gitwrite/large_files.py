"""Bring back the files that Git LFS keeps beside the objects, each named by its SHA-256."""

import os
import re
from collections.abc import Iterator

from pysbx.gitwrite.errors import RefusedError
from pysbx.gitwrite.real import RealFolder
from pysbx.store.fields import sha256
from pysbx.store.tree import Tree

_CHUNK = 2**20
_MAX_TOTAL = 2**34  # bytes


def add_large_files(copy: str, paths: list[str], real: RealFolder) -> None:
    """Add the files that the real folder lacks."""
    room = _MAX_TOTAL
    with Tree(copy, widens=True) as tree:
        for path in paths:
            is_named = re.fullmatch(r"lfs/objects/(..)/(..)/(?=\1\2)[0-9a-f]{64}", path)
            if is_named and (node := tree.node(path)) and node.is_file:
                if (room := room - node.size) < 0:
                    raise RefusedError("its Git LFS files come to more than 16 GiB")
                with tree.open(path) as file:
                    real.add([(path, _checked_pieces(file.fd, node.size, path[-64:]))])


def _checked_pieces(fd: int, size: int, name: str) -> Iterator[bytes]:
    state = sha256()
    for at in range(0, size, _CHUNK):
        state.update(piece := os.pread(fd, _CHUNK, at))
        yield piece
    if state.hexdigest() != name:
        raise RefusedError("a Git LFS file does not have its hash")
