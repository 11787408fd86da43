"""Find the moves that an apply would cut in two. A draft has one as a deletion and an addition."""

import hashlib
from collections.abc import Sequence

from pysbx.store.baseline import was_copied_up
from pysbx.store.changes import Difference
from pysbx.store.review import Review
from pysbx.store.tree import Node, Tree


def split_moves(review: Review, steps: Sequence[Difference]) -> list[tuple[str, str]]:
    """Return each file that `steps` would remove, with a new path that they would not write."""
    taken = {each.path for each in steps}
    removed = [(e.path, e.old) for e in steps if e.old and not e.new and _has_content(e.old)]
    behind = [(e.path, e.new) for e in review.differences if e.path not in taken and e.new]
    behind = [(path, node) for path, node in behind if _has_content(node)]
    if not (removed and behind):
        return []
    written = [(e.path, e.new) for e in steps if e.new and _has_content(e.new)]
    gone = [(e.path, e.old) for e in review.differences if e.old and not e.new]
    gone = [(path, node) for path, node in gone if _has_content(node)]
    sizes = {node.size for _, node in gone} & {node.size for _, node in (*behind, *written)}

    def by_content(tree: Tree, files: list[tuple[str, Node]]) -> dict[str, bytes]:
        return {path: _digest(tree, path) for path, node in files if node.size in sizes}

    sources, targets = by_content(review.real, gone), by_content(review.upper, behind)
    arriving = set(by_content(review.upper, written).values())
    lost = [path for path, _ in removed if sources.get(path) not in arriving]
    new_paths = {content: path for path, content in targets.items()}
    if exact := [
        (path, new_paths[sources[path]]) for path in lost if sources.get(path) in new_paths
    ]:
        return exact
    # The kernel marks a file that has come from the real tree, also if it was edited afterwards.
    known = set(sources.values())
    edited = [
        path
        for path, node in behind
        if targets.get(path) not in known and node.links == 1
        if review.baseline.was_absent(path) and was_copied_up(review.upper, path)
    ]
    return [(path, edited[0]) for path in lost] if edited else []


def _has_content(node: Node) -> bool:
    return node.is_file and node.size > 0


def _digest(tree: Tree, path: str) -> bytes:
    with tree.open(path) as file, open(file.fd, "rb", closefd=False) as reader:
        return hashlib.file_digest(reader, "sha256").digest()
