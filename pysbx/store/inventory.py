"""What the store holds for a workspace."""

import os
from contextlib import suppress
from typing import NamedTuple

from pysbx._errors import SandboxError
from pysbx.store.baseline import MAX_PATH
from pysbx.store.draft_folder import DraftFolder, draft_names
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
            summaries.append(Summary(name, created / 1e9, _size(draft), _is_in_use(draft), rootfs))
    return summaries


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


def _size(draft: DraftFolder) -> int:
    sizes = {}
    pending = [part for part in ("files", "image") if os.path.exists(f"{draft.path}/{part}")]
    with Tree(draft.path) as tree:
        while pending:
            here = pending.pop()
            with suppress(PermissionError, FileNotFoundError, NotADirectoryError):
                for name in tree.names(here):
                    node = tree.node(path := join(here, name))
                    if node and node.is_file:
                        sizes[node.inode] = node.size
                    elif node and node.is_folder and len(path) < MAX_PATH:
                        pending.append(path)
    return sum(sizes.values())
