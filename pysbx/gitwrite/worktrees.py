"""The checkouts of linked worktrees that a command adds or removes."""

import os
from collections.abc import Callable
from contextlib import suppress

from pysbx._records import Alert
from pysbx._text import printable
from pysbx.git import layout
from pysbx.git.reading import real_path
from pysbx.gitwrite import copy_files, unreviewed
from pysbx.gitwrite.errors import RefusedError
from pysbx.gitwrite.index import Entry, entries_below, entries_with
from pysbx.gitwrite.sides import Place, Sides, index_in
from pysbx.gitwrite.working_files import WorkingFiles, held_folder, read_working_file
from pysbx.paths.resolve import is_within, parent_of
from pysbx.plan.files.build import plan_files
from pysbx.policy.model import Profile
from pysbx.store.set_aside import set_aside
from pysbx.store.tree import Tree, remove_tree

_MOST_FILES = 4096  # that are looked at in one worktree

Withhold = Callable[[str, list[Entry]], None]  # is told of the tracked files taken from a checkout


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


def still_obeyed(checkout: str, outer: Profile | None) -> list[Alert]:
    """Say what other checkouts take code from in that of a worktree that has been removed.

    A command could put its own file in the place of one that pysbx deletes.
    """
    named = plan_files(outer, has_view=True).host.git_runs if outer else {checkout}
    inside = sorted(e for e in named if is_within(e, checkout) and e != f"{checkout}/.git")
    why = "is obeyed by git outside the sandbox, so its folder was not deleted."
    return [Alert("dropped", path, f"{printable(path)} {why}") for path in inside[:1]]


def remove_checkout(checkout: str) -> None:
    """Delete what git could not, because the sandbox has its `.git` and its kin read-only."""
    with held_folder(parent_of(checkout)) as above:
        remove_tree(f"{above}/{os.path.basename(checkout)}")


def make_room(place: Place, folders: list[str]) -> None:
    """Let git add a worktree where one has been since the launch, and have it checked as a new one.

    Otherwise the old protections would come back while git is still writing those files.
    """
    for checkout in place.first_checkouts.intersection(folders):
        if checkout and not (place.is_draft or os.path.lexists(checkout)):
            place.removed_checkouts += [checkout] * (checkout not in place.removed_checkouts)
            paths = [each for each in place.rules.metadata if is_within(each, checkout)]
            place.unprotect([each for each in paths if each != f"{checkout}/.git"])


def set_aside_planted(
    place: Place, worktree: str, checkout: str, workspace: str, withhold: Withhold
) -> list[Alert]:
    """Take what git would obey out of a worktree that no mount protects, since it is new."""
    rules, real = place.rules, real_path(checkout)
    is_commands = real == checkout or (rules.can_write(real) and not rules.restricts_part_of(real))
    if not (is_commands and os.path.isdir(f"{place.mirror.common}/{worktree}")):
        return []
    with held_folder(real) as held:
        return _set_aside_from(place, worktree, real, held, workspace, withhold)


def _set_aside_from(
    place: Place, worktree: str, checkout: str, held: str, workspace: str, withhold: Withhold
) -> list[Alert]:
    own = f"{place.mirror.common}/{worktree[:-1]}"
    gits, indexes = place.tools()
    listing = indexes.listing(
        index_in(place.real.path, worktree, place.real.read(f"{worktree}index"))
    )
    with Tree(held, widens=True) as tree, Tree(place.checkout) as main:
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
    tracked = WorkingFiles(gits).matching(held, entries_below(listing, files))
    fetched = [each for each in tracked if unreviewed.has(each.name)]
    planted += set(files) - {each.path for each in tracked if each not in fetched}
    if checkout not in place.removed_checkouts:  # moving a file would take its protection off
        planted = [path for path in planted if place.rules.can_write(f"{checkout}/{path}")]
    why = "would be obeyed outside the sandbox"
    alerts = set_aside(workspace, checkout, held, sorted({*planted}), why) if planted else []
    if taken := [each for each in fetched if each.path in planted]:
        withhold(checkout, taken)
    if ".git" in planted:
        with Tree(held, widens=True) as tree, suppress(OSError):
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
