"""Compare a draft's upper layer with the real tree, looking only where the draft has been."""

import stat
from typing import Literal, NamedTuple

from pysbx._errors import SandboxError
from pysbx._text import printable
from pysbx.store.baseline import MAX_PATH, Baseline, is_same_file
from pysbx.store.tree import Node, Tree, join, parent

Kind = Literal["added", "modified", "deleted"]

SET_ID = stat.S_ISUID | stat.S_ISGID
PLAIN_BITS = 0o1777  # the bits of a mode that `apply` brings over


class Difference(NamedTuple):
    path: str
    old: Node | None  # in the real tree
    new: Node | None  # in the draft

    @property
    def kind(self) -> Kind:
        return "deleted" if self.new is None else "added" if self.old is None else "modified"

    @property
    def was_folder(self) -> bool:
        return self.old is not None and self.old.is_folder

    @property
    def is_folder(self) -> bool:
        return self.new is not None and self.new.is_folder


class Comparison(NamedTuple):
    differences: list[Difference]  # each folder comes before its content
    equal: list[Difference]  # in the upper layer, but as the real tree has it


def compare(upper: Tree, real: Tree, baseline: Baseline) -> Comparison:
    found = Comparison([], [])
    # Each folder comes with whether the draft hides the real entries that it does not name.
    pending = [(Difference("", real.node(""), upper.node("")), False)]
    while pending:
        folder, hides = pending.pop()
        in_upper = set(upper.names(folder.path)) if folder.is_folder else set()
        hidden = real.names(folder.path) if hides and folder.was_folder else []
        for name in in_upper.union(hidden):
            if len(path := join(folder.path, name)) > MAX_PATH:
                raise _too_long(path)
            old = real.node(path) if folder.was_folder else None
            pair = Difference(
                path, old, _shown(upper.node(path), old) if name in in_upper else None
            )
            if _is_equal(upper, real, pair):
                found.equal.append(pair)
            elif not _only_the_host_changed(upper, baseline, pair):
                found.differences.append(pair)
            if pair.was_folder and pair.is_folder:
                pending.append((pair, hides or upper.is_opaque(path)))
            elif pair.was_folder or pair.is_folder:
                pending.append((pair, True))
    found.differences.sort(key=lambda each: each.path.replace("/", "\0"))
    differences = _without_placeholders(upper, found.differences)
    return found._replace(differences=_without_the_hosts_folder_changes(baseline, differences))


def _without_the_hosts_folder_changes(
    baseline: Baseline, differences: list[Difference]
) -> list[Difference]:
    """Drop what the host has added to a folder that the draft deletes, which then stays, and each
    folder that the host has removed and that the draft only passes through."""
    additions: set[str] = set()
    must_go: set[str] = set()  # something else takes the folder's place, or it is not the same one
    for path, old, new in differences:
        if parent(path) in must_go:
            must_go.add(path)
        elif new is None and (parent(path) in additions or baseline.is_hosts_addition(path)):
            additions.add(path)
        elif old and old.is_folder and not (new.is_folder if new else baseline.was_folder(path)):
            must_go.add(path)
    kept, occupied, needed = [], set(), set()
    for each in reversed(differences):
        if each.path in additions or (each.new is None and each.path in occupied):
            occupied.add(parent(each.path))
        elif each.path in needed or not is_remade_folder(baseline, each):
            kept.append(each)
            needed.add(parent(each.path))
    return kept[::-1]


def is_remade_folder(baseline: Baseline, change: Difference) -> bool:
    """Say whether the draft has a folder as the host had it, and the host has removed it."""
    path, old, new = change
    return old is None and new is not None and new.is_folder and baseline.had_folder(path, new)


def _without_placeholders(upper: Tree, differences: list[Difference]) -> list[Difference]:
    """Drop what a live or killed sandbox has added to keep a missing path from being created."""
    kept, filled = [], set()
    for each in reversed(differences):
        path, old, new = each
        if old or not new or path in filled or not upper.is_placeholder(path, new):
            kept.append(each)
            filled.add(parent(path))
    return kept[::-1]


def _shown(node: Node | None, old: Node | None) -> Node | None:
    """Return what an entry of the upper layer stands for. A socket dies with its sandbox."""
    if node and stat.S_ISSOCK(node.mode):
        return old if old and stat.S_ISSOCK(old.mode) else None
    return None if node and node.is_whiteout else node


def _is_equal(upper: Tree, real: Tree, pair: Difference) -> bool:
    path, old, new = pair
    if old is None or new is None:
        return old is new
    if old.is_folder and new.is_folder:
        return old.mode & PLAIN_BITS == new.mode & PLAIN_BITS
    if old.mode not in (new.mode, new.mode & ~SET_ID):
        return False
    if new.is_link:
        return upper.read_link(path) == real.read_link(path)
    return not new.is_file or is_same_file(upper, real, path)


def _only_the_host_changed(upper: Tree, baseline: Baseline, pair: Difference) -> bool:
    """Say whether the draft holds a mere copy of what the host had, as after a `touch`."""
    if pair.new is None or (pair.is_folder and not pair.was_folder):
        return False
    return pair.is_folder == pair.was_folder and baseline.had(pair.path, upper, pair.new)


def _too_long(path: str) -> SandboxError:
    return SandboxError(
        f"the draft has a path of more than {MAX_PATH:,} characters, in {printable(path[:80])}.",
        fix="remove that folder in a run with this draft, or discard the draft",
    )
