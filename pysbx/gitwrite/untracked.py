"""Keep untracked files safe while the copy is a sparse checkout.

Plain git refuses to overwrite one. In a sparse checkout it only warns, and then does so.
"""

import os
from collections.abc import Iterable
from contextlib import suppress

from pysbx.gitwrite.calls import Call
from pysbx.gitwrite.confined import as_lines
from pysbx.gitwrite.errors import GitError
from pysbx.gitwrite.sides import Place
from pysbx.store.tree import parent

# Each becomes a pattern, which git tries on every entry. With more, no checkout is made sparse.
MOST_UNTRACKED = 2000
_MOST_REVISIONS = 16


def folders_of(paths: Iterable[str]) -> list[str]:
    folders = set()
    for path in paths:
        folder = path
        while (folder := parent(folder)) and folder not in folders:
            folders.add(folder)
    return sorted(folders)


def colliding(paths: Iterable[str], others: set[str]) -> set[str]:
    """Return those paths that are, hold or lie below one of the others."""
    folders = set(folders_of(others))
    return {x for x in paths if x in folders or not others.isdisjoint([x, *folders_of([x])])}


def blocked(place: Place, checkout: str, paths: Iterable[str]) -> set[str]:
    """Return those paths that git has left out, because an untracked file is in their way."""
    untracked = set(place.untracked.get(checkout, ()))
    return colliding(paths, untracked) if untracked else set()


def are_in_the_way(place: Place, worktree: str, call: Call, paths: list[str]) -> bool:
    """Say whether a commit that the command names has something in an untracked file's place."""
    gits = place.tools()[0]
    if not (paths and gits.has_real):
        return False

    def look_up(names: list[str], fields: str = "%(objecttype)") -> list[str]:
        words = ("cat-file", f"--batch-check={fields}")
        said = gits.checker.run(gits.real(worktree), *words, given=as_lines(names))
        return os.fsdecode(said).split("\n")[:-1]

    found = []
    for name in [each for each in call.revisions if "\n" not in each][:_MOST_REVISIONS]:
        with suppress(GitError):  # some names are fatal, such as an upstream that is not set
            found += [line.split(" ") for line in look_up([name], "%(objectname) %(objecttype)")]
    if not (commits := {line[0] for line in found if line[-1] in ("commit", "tag")}):
        return False
    files = [path for path in paths if "\n" not in path]
    asked = [(commit, path) for commit in commits for path in (*files, *folders_of(files))]
    answers = zip(asked, look_up([f"{commit}:{path}" for commit, path in asked]), strict=True)
    untracked = set(files)
    return any(kind == "blob" or (kind == "tree" and x[1] in untracked) for x, kind in answers)
