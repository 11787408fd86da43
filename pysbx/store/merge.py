"""Merge the host's and a draft's changes to one file, with git's three-way merge."""

import os
from contextlib import ExitStack
from typing import NamedTuple

from pysbx._native.calls import memory_file
from pysbx.git.program import Git


class Version(NamedTuple):
    mode: int
    content: bytes


def merge(git: Git, base: Version, host: Version, draft: Version, force: bool) -> Version | None:
    """Return the result, or None if the changes collide. With `force` the draft wins there."""
    mode = _choose(base.mode, host.mode, draft.mode, force)
    if base.content in (host.content, draft.content) or host.content == draft.content:
        content: bytes | None = host.content if base.content == draft.content else draft.content
    else:
        content = _merge_lines(git, (host.content, base.content, draft.content), force)
    return None if mode is None or content is None else Version(mode, content)


def _choose(base: int, host: int, draft: int, force: bool) -> int | None:
    return host if draft == base else draft if force or host in (base, draft) else None


def _merge_lines(git: Git, contents: tuple[bytes, bytes, bytes], force: bool) -> bytes | None:
    if not git.program or any(b"\0" in each for each in contents):
        return None
    with ExitStack() as owned:
        fds = []
        for content in contents:
            fds.append(memory_file(content))
            owned.callback(os.close, fds[-1])
        words = ["-C", "/", "merge-file", "--stdout", *["--theirs"] * force]
        with git.start([*words, *[f"/proc/self/fd/{fd}" for fd in fds]], pass_fds=fds) as process:
            merged = process.communicate()[0]
    return None if process.returncode else merged
