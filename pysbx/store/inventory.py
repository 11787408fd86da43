"""What the store holds for a workspace."""

import glob
import os
import shlex
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from pysbx._errors import SandboxError
from pysbx.store.baseline import MAX_PATH
from pysbx.store.draft_folder import DraftFolder, draft_names, identity_of
from pysbx.store.fields import as_number, read_fields
from pysbx.store.layout import Store, unlock
from pysbx.store.tree import Tree, join


class Summary(NamedTuple):
    name: str
    created: float  # seconds since the epoch
    size: int  # bytes in its files, apart from those in folders that their owner cannot read
    in_use: bool
    rootfs: str | None


def list_drafts(store: Store, workspace: str) -> list[Summary]:
    summaries = []
    for name in draft_names(store, workspace):
        draft = DraftFolder(store, workspace, name)
        with suppress(FileNotFoundError):  # it has just been discarded
            created = as_number("".join(read_fields(f"{draft.path}/about")[1:2])) or 0
            rootfs = next(iter(read_fields(f"{draft.path}/rootfs")), None)
            summaries.append(
                Summary(name, created / 1e9, size_of(draft), _is_in_use(draft), rootfs)
            )
    return summaries


def advice_after_a_rename(store: Store, workspace: str) -> str:
    """Say how to get the drafts that were made when the workspace had another path, if any were."""
    identity = identity_of(workspace)
    for about in sorted(glob.glob(f"{glob.escape(store.path)}/workspaces/*/*/*/about")):
        old, _, then, *_ = *read_fields(about), "", "", ""
        if not old.startswith("/") or old == workspace or identity_of(old) == identity:
            continue
        if then == identity or not (then or os.path.lexists(old)):
            here, there = shlex.quote(workspace), shlex.quote(old)
            first = f"move the present {there} away, and " if os.path.lexists(old) else ""
            return (
                f"drafts belong to a path, and {old} has some. If this folder was there, "
                f"{first}give it that name again to get them: mv -T {here} {there}"
            )
    return ""


def _is_in_use(draft: DraftFolder) -> bool:
    try:
        guard = draft.guard(patience=0.1)
    except SandboxError:
        return True
    if guard is None:
        return False
    try:
        if (lease := draft.lease()) is not None:
            unlock(lease)
        return lease is None
    finally:
        unlock(guard)


def size_of(draft: DraftFolder, parts: Sequence[str] = ("files", "image")) -> int:
    sizes, pending = {}, [""]
    with Tree(draft.path) as tree:
        while pending:
            here = pending.pop()
            with suppress(PermissionError, FileNotFoundError, NotADirectoryError):
                for name in tree.names(here) if here else parts:
                    node = tree.node(path := join(here, name))
                    if node and node.is_file:
                        sizes[node.inode] = node.size
                    elif node and node.is_folder and len(path) < MAX_PATH:
                        pending.append(path)
    return sum(sizes.values())
