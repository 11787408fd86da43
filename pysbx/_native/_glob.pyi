from collections.abc import Sequence
from typing import Literal, TypeAlias

_Folder: TypeAlias = Sequence[bytes]  # the names on an absolute path
# star, spellings, ranges, negated
_Part: TypeAlias = tuple[bool, Sequence[bytes], Sequence[tuple[int, int]], bool]
_Step: TypeAlias = tuple[bool, Sequence[_Part]]  # any depth, parts

def scan(
    patterns: Sequence[tuple[_Folder, Sequence[Sequence[_Step]]]],
    depth: int | None,
    skip: Sequence[_Folder],
    limit: int,
    threads: int,
) -> list[tuple[str, Literal["file", "folder", "link", "unreadable", "gone"], int]]: ...
