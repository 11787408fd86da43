"""The checkouts of linked worktrees that a command adds or removes."""

import os
from contextlib import suppress

from pysbx._records import Alert
from pysbx._text import printable
from pysbx.git import layout
from pysbx.git.reading import real_path
from pysbx.gitwrite import copy_files
from pysbx.gitwrite.errors import RefusedError
from pysbx.gitwrite.index import entries_below, entries_with
from pysbx.gitwrite.sides import Place, Sides, index_in
from pysbx.gitwrite.working_files import WorkingFiles, read_working_file
from pysbx.paths.resolve import is_within, parent_of
from pysbx.store.set_aside import set_aside
from pysbx.store.tree import Tree, remove_tree

_MOST_FILES = 4096  # that are looked at in one worktree


def left_by_git(sides: Sides) -> list[str]:
    """Return the checkouts of removed worktrees that git has failed to delete.

    One that holds more than pysbx's own protections is refused.
    """
    rules, left = sides.rules, []
    nested = [path for path in rules.metadata if path.endswith("/.git") and os.path.isdir(path)]
    for worktree in sides.removed:
        checkout = sides.place.checkout_of(worktree, sides.before)
        # Only a pointer that is read-only shows that the folder is this worktree's.
        if not checkout or f"{checkout}/.git" not in rules.metadata:
            continue
        if real_path(layout.git_folder_of(checkout)) == f"{sides.mirror.common}/{worktree[:-1]}":
            for path in (*rules.denied, *rules.read_only, *nested):
                if is_within(path, checkout):
                    raise RefusedError(f"it would remove {printable(path)}, which is not allowed")
            left.append(checkout)
    return left


def remove_checkout(checkout: str) -> None:
    """Delete what git could not, because the sandbox has its `.git` and its kin read-only."""
    with Tree("/") as root:
        remove_tree(f"{root.handle(parent_of(checkout)[1:], 0)}/{os.path.basename(checkout)}")


def set_aside_planted(place: Place, worktree: str, checkout: str, workspace: str) -> list[Alert]:
    """Take what git would obey out of a worktree that no mount protects, since it is new."""
    own = f"{place.mirror.common}/{worktree[:-1]}"
    if not (os.path.isdir(own) and os.path.isdir(checkout) and real_path(checkout) == checkout):
        return []
    gits, indexes = place.tools()
    listing = indexes.listing(
        index_in(place.real.path, worktree, place.real.read(f"{worktree}index"))
    )
    with Tree(checkout, widens=True) as tree, Tree(place.checkout) as main:
        pointer = tree.node(".git")
        is_tied = pointer and pointer.is_file and real_path(layout.git_folder_of(checkout)) == own
        planted = [".git"] * bool(pointer and not is_tied)
        links = [each.path for each in entries_with(listing, b". 160000")]
        for path in [f"{link}/.git" for link in links]:
            planted += _first_of(tree, path)
        pending = [found for top in place.rules.guarded for found in _first_of(tree, top)]
        files = []
        for path in pending:
            if (node := tree.node(path)) and node.is_folder and len(pending) < _MOST_FILES:
                pending += [f"{path}/{name}" for name in tree.names(path)]
            elif place.rules.can_write(f"{place.checkout}/{path}") or not (
                (found := read_working_file(tree, path))[0]
                and found == read_working_file(main, path)
            ):
                files.append(path)
    tracked = WorkingFiles(gits).matching(checkout, entries_below(listing, files))
    planted += set(files) - {each.path for each in tracked}
    why = "would be obeyed outside the sandbox"
    alerts = set_aside(workspace, checkout, checkout, sorted({*planted}), why) if planted else []
    if ".git" in planted:
        with Tree(checkout, widens=True) as tree, suppress(OSError):
            copy_files.write_file(tree, ".git", os.fsencode(f"gitdir: {own}\n"))
    return alerts


def _first_of(tree: Tree, path: str) -> list[str]:
    """Return a path if it exists, or else the link that lies on the way to it."""
    way = ""
    for name in path.split("/"):
        if not (node := tree.node(way := f"{way}/{name}".lstrip("/"))):
            return []
        if node.is_link:
            break
    return [way]
