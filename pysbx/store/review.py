"""A draft, opened beside the real tree, with its changes worked out."""

import io
import os
import stat
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import BinaryIO

from pysbx._errors import ProfileError
from pysbx._text import suggestion
from pysbx.git.program import Git
from pysbx.store.baseline import CHANGED, CHANGED_FOLDER, MAX_MERGED, Baseline
from pysbx.store.changes import Difference, compare, is_remade_folder
from pysbx.store.draft_folder import DraftFolder, draft_names
from pysbx.store.inventory import advice_after_a_rename
from pysbx.store.layout import failure, unlock
from pysbx.store.merge import Version, merge
from pysbx.store.recorded_rules import recorded
from pysbx.store.refusals import Rules
from pysbx.store.tree import Node, Tree, parent


class Review:
    """`differences` lead from the real tree to what `apply` would make of it.

    For a file that both sides have changed, that is the result of the merge. `conflicts` says
    why a change cannot be merged. With `force`, the draft wins those.
    """

    def __init__(
        self, draft: DraftFolder, upper: Tree, real: Tree, baseline: Baseline, force: bool = False
    ) -> None:
        self.draft = draft
        self.upper = upper
        self.real = real
        self.baseline = baseline
        self.differences, self.equal = compare(upper, real, baseline)
        self.rules = Rules(draft.root, draft.store.path, recorded(f"{draft.path}/rules"))
        self.left_out = self.rules.refusals(self.differences)
        self.conflicts: dict[str, str] = {}
        self.merged: set[str] = set()
        self._force = force
        self.differences = [*filter(None, map(self._reconciled, self.differences))]

    def listed(self) -> list[Difference]:
        """Return the changes to show. A folder that comes or goes with its content is implied."""
        parents = {parent(each.path) for each in self.differences}
        return [
            each
            for each in self.differences
            if each.kind == "modified" or each.path not in parents or each.path in self.conflicts
        ]

    def own_change(self, change: Difference) -> Difference | None:
        """Return what the draft itself has done, or None if what it started from is not known."""
        if change.path not in self.conflicts:
            return change
        if self.baseline.was_absent(change.path):
            return change._replace(old=None)
        if base := self.baseline.base(change.path):
            return change._replace(old=Node(base[0], len(base[1]), 0, 1, 0, 0, False))
        return None

    @contextmanager
    def contents(self, change: Difference) -> Iterator[tuple[BinaryIO, BinaryIO]]:
        """Open the two sides of an `own_change`. A link has its target, and a folder nothing."""
        path = change.path
        base = self.baseline.base(path) if change.old and path in self.conflicts else None
        merged = self.merge(path) if change.new and path in self.merged else None
        with (
            io.BytesIO(base[1]) if base else _content(self.real, path, change.old) as old,
            io.BytesIO(merged.content) if merged else _content(self.upper, path, change.new) as new,
        ):
            yield old, new

    def merge(self, path: str) -> Version | None:
        """Merge both sides' changes to a file. Results are not kept, so memory stays bounded."""
        base = self.baseline.base(path)
        host, draft = _version(self.real, path), _version(self.upper, path)
        if not (base and stat.S_ISREG(base[0]) and host and draft):
            return None
        return merge(Git(self.draft.root), Version(*base), host, draft, self._force)

    def _reconciled(self, change: Difference) -> Difference | None:
        path, old, new = change
        if path in self.left_out or self.baseline.matches(self.real, path, old):
            return change
        if is_remade_folder(self.baseline, change):
            return change
        if old and new and (result := self.merge(path)):
            new = new._replace(mode=result.mode, size=len(result.content))
            self.merged.add(path)
            if result == _version(self.real, path):
                self.equal.append(change._replace(new=new))
                return None
            return change._replace(new=new)
        if not self._force:
            self.conflicts[path] = self._why_no_merge(change)
        return change

    def _why_no_merge(self, change: Difference) -> str:
        if self.baseline.states.get(change.path) in (CHANGED, CHANGED_FOLDER):
            return "the host changed it while the command ran"
        if not (change.old and change.new):
            return f"{'the draft' if change.old else 'the host'} deleted it, and the other did not"
        if self.baseline.was_absent(change.path):
            return "both added it"
        if not Git(self.draft.root).program:
            return "both changed it, and merging needs git"
        return "both changed it"


def _version(tree: Tree, path: str) -> Version | None:
    node = tree.node(path)
    if not (node and node.is_file and node.size <= MAX_MERGED):
        return None
    with tree.open(path) as file:
        return Version(node.mode, os.read(file.fd, MAX_MERGED))


def _content(tree: Tree, path: str, node: Node | None) -> BinaryIO:
    if node and node.is_file:
        with tree.open(path) as file:
            return open(os.dup(file.fd), "rb")
    return io.BytesIO(tree.read_link(path) if node and node.is_link else b"")


@contextmanager
def held(
    draft: DraftFolder, verb: str, *, may_be_mounted: bool = False, patience: float = float("inf")
) -> Iterator[bool]:
    """Hold a draft's locks, and yield whether the lease is among them.

    An OSError in the block becomes a SandboxError that has the verb.
    """
    try:
        with ExitStack() as stack:
            if (guard := draft.guard(patience)) is None:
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
def opened(draft: DraftFolder, has_lease: bool, force: bool = False) -> Iterator[Review]:
    """Open a draft that is `held`. While a sandbox has the lease, no mode is widened."""
    if has_lease:
        draft.settle()
    baseline = draft.baseline(is_saved=has_lease)
    if not has_lease:
        draft.catch_up(baseline)
    with (
        draft.upper_tree() if has_lease else Tree(draft.upper) as upper,
        draft.real_tree() if has_lease else Tree(draft.root) as real,
    ):
        yield Review(draft, upper, real, baseline, force)


def _missing(draft: DraftFolder) -> ProfileError:
    names = draft_names(draft.store, draft.workspace)
    return ProfileError(
        f"the workspace {draft.workspace} has no draft named {draft.name}.",
        fix=suggestion(draft.name, names)
        if names
        else advice_after_a_rename(draft.store, draft.workspace)
        or "name the workspace that it was made in, or start one with --draft NAME",
    )
