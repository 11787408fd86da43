"""A draft, opened beside the real tree, with its changes worked out."""

import io
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import BinaryIO

from pysbx._errors import ProfileError
from pysbx._text import suggestion
from pysbx.store.changes import Difference, compare
from pysbx.store.draft_folder import DraftFolder, draft_names
from pysbx.store.layout import failure, unlock
from pysbx.store.recorded_rules import recorded
from pysbx.store.refusals import Rules
from pysbx.store.tree import Node, Tree, parent


class Review:
    def __init__(self, draft: DraftFolder, upper: Tree, real: Tree) -> None:
        self.draft = draft
        self.upper = upper
        self.real = real
        self.baseline = draft.baseline()
        self.differences, self.equal = compare(upper, real, self.baseline)
        self.rules = Rules(draft.root, draft.store.path, recorded(f"{draft.path}/rules"))
        self.left_out = self.rules.refusals(self.differences)

    def listed(self) -> list[Difference]:
        """Return the changes to show. A folder that comes or goes with its content is implied."""
        parents = {parent(each.path) for each in self.differences}
        return [e for e in self.differences if e.kind == "modified" or e.path not in parents]

    @contextmanager
    def contents(self, change: Difference) -> Iterator[tuple[BinaryIO, BinaryIO]]:
        """Open the old and the new content. A link has its target, and a folder has nothing."""
        with (
            _content(self.real, change.path, change.old) as old,
            _content(self.upper, change.path, change.new) as new,
        ):
            yield old, new


def _content(tree: Tree, path: str, node: Node | None) -> BinaryIO:
    if node and node.is_file:
        with tree.open(path) as file:
            return open(os.dup(file.fd), "rb")
    return io.BytesIO(tree.read_link(path) if node and node.is_link else b"")


@contextmanager
def held(draft: DraftFolder, verb: str, *, may_be_mounted: bool = False) -> Iterator[bool]:
    """Hold a draft's locks, and yield whether the lease is among them.

    An OSError in the block becomes a SandboxError that has the verb.
    """
    try:
        with ExitStack() as stack:
            if (guard := draft.guard()) is None:
                raise _missing(draft)
            stack.callback(unlock, guard)
            if (lease := draft.lease()) is not None:
                stack.callback(unlock, lease)
            elif not may_be_mounted:
                raise draft.in_use()
            yield lease is not None
    except BrokenPipeError:
        raise
    except OSError as error:
        fix = "the draft has lost nothing: remove that cause, and try again"
        raise failure(f"{verb} the draft {draft.name}", error, fix) from None


@contextmanager
def opened(draft: DraftFolder, has_lease: bool) -> Iterator[Review]:
    """Open a draft that is `held`. While a sandbox has the lease, no mode is widened."""
    if has_lease:
        draft.settle()
    with (
        draft.upper_tree() if has_lease else Tree(draft.upper) as upper,
        draft.real_tree() if has_lease else Tree(draft.root) as real,
    ):
        yield Review(draft, upper, real)


@contextmanager
def reviewing(draft: DraftFolder) -> Iterator[Review]:
    """Open a draft for reading, even if a sandbox is using it."""
    with held(draft, "read", may_be_mounted=True) as has_lease, opened(draft, has_lease) as review:
        yield review


def _missing(draft: DraftFolder) -> ProfileError:
    names = draft_names(draft.store, draft.workspace)
    return ProfileError(
        f"the workspace {draft.workspace} has no draft named {draft.name}.",
        fix=suggestion(draft.name, names)
        if names
        else "name the workspace that it was made in, or start one with --draft NAME",
    )
