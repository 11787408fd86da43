"""What the JSON and the drawings say about one change."""

import stat

from pysbx.store.changes import Difference
from pysbx.store.review import Review
from pysbx.store.tree import Node

_TYPES = {
    stat.S_IFREG: "file",
    stat.S_IFDIR: "folder",
    stat.S_IFLNK: "symlink",
    stat.S_IFIFO: "fifo",
    stat.S_IFSOCK: "socket",
}


def type_of(node: Node) -> str:
    return _TYPES.get(stat.S_IFMT(node.mode), "device")


def mode_of(node: Node) -> str:
    return f"{stat.S_IMODE(node.mode):03o}"


def line_counts(review: Review, change: Difference) -> tuple[int, int] | None:
    """Return the lines added and removed, or None for a binary file or one that is left out."""
    from pysbx.store.hunks import count_lines, is_text

    if change.path in review.left_out or not (own := review.own_change(change)):
        return None
    with review.contents(own) as (old, new):
        is_readable = is_text(old, inert=False) and is_text(new, inert=False)
        return count_lines(old, new) if is_readable else None


def as_json(review: Review, change: Difference, with_counts: bool) -> dict[str, object]:
    fields: dict[str, object] = {"path": change.path, "kind": change.kind}
    for side, node in (("old", change.old), ("new", change.new)):
        size = None if node is None or node.is_folder else node.size
        fields[side] = node and {"type": type_of(node), "mode": mode_of(node), "size": size}
    fields["left_out"] = review.left_out.get(change.path)
    fields["conflict"] = review.conflicts.get(change.path)
    if with_counts:
        fields["lines_added"], fields["lines_removed"] = line_counts(review, change) or (None, None)
    return fields
