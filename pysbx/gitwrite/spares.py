"""Keep spares of the untracked files while git merges in a sparse checkout.

git writes a conflict over a file that is left out, and deletes one whose entry it removes. It never
changes a file in place, so a hard link is enough of a spare.
"""

import os
from contextlib import suppress

from pysbx._records import Alert
from pysbx.gitwrite import copy_files
from pysbx.gitwrite.sides import Place
from pysbx.gitwrite.untracked import colliding
from pysbx.gitwrite.working_files import held_folder
from pysbx.store.copying import copy_entry
from pysbx.store.fields import is_inside
from pysbx.store.layout import new_name
from pysbx.store.set_aside import set_aside
from pysbx.store.tree import Node, Tree, parent

_MOST_COPIED = 2**25  # bytes, where the store is on another file system
_RECENT = 1000  # commits


class Spares:
    """Those of one git command."""

    def __init__(self, place: Place, worktree: str, checkout: str) -> None:
        self._place, self._worktree, self.checkout = place, worktree, checkout
        self._folder = f"{place.work_folder}/{new_name()}"
        self._nodes: dict[str, Node] = {}
        self._in_the_way: set[str] = set()

    def keep(self, paths: list[str]) -> bool:
        """Say whether each file has got its spare. If not, none is kept."""
        room = _MOST_COPIED
        with (
            suppress(OSError),
            held_folder(self.checkout) as held,
            Tree(held) as tree,
            self._new_tree("all") as spares,
        ):
            for path in filter(is_inside, paths):
                is_open = self._place.rules.can_write(f"{self.checkout}/{path}")
                if not (node := is_open and tree.node(path)) or node.is_folder:
                    continue
                self._nodes[path] = node
                copy_files.make_folders(spares, parent(path))
                (source, name), (target, _) = tree.place(path), spares.place(path)
                try:
                    os.link(name, name, src_dir_fd=source, dst_dir_fd=target, follow_symlinks=False)
                except OSError:
                    if (room := room - node.size) < 0:
                        raise
                    copy_entry(tree, path, node, target, name)
            return True
        copy_files.remove_any(self._folder)
        return False

    def note_entries(self, paths: set[str]) -> set[str]:
        """Note new entries in the place of untracked files. Return those that git has written."""
        self._in_the_way |= colliding(self._nodes, paths)
        return self._replaced() & paths

    def settle(self, workspace: str) -> list[Alert]:
        """Set aside the files that git has taken, or that an abort would take. Drop the rest."""
        replaced = self._replaced()
        lost = replaced & self._in_the_way | self._in_history(replaced - self._in_the_way)
        alerts = self._set_aside(workspace, lost, "was untracked, and git has replaced it")
        # Under its own name a copy would count as no change, and `apply` would bring nothing back.
        why = "is a copy of an untracked file that a reset or an abort would now delete"
        alerts += self._set_aside(workspace, self._in_the_way - replaced, why, ".untracked")
        copy_files.remove_any(self._folder)
        return alerts

    def _set_aside(
        self, workspace: str, paths: set[str], why: str, ending: str = ""
    ) -> list[Alert]:
        if not paths:
            return []
        # A link would let the command go on changing what the user reviews.
        with Tree(f"{self._folder}/all") as spares, self._new_tree(new_name()) as copies:
            for path in paths:
                if node := spares.node(path):
                    copy_files.make_folders(copies, parent(path))
                    copy_entry(spares, path, node, *copies.place(path + ending))
        names = sorted(path + ending for path in paths)
        return set_aside(workspace, self.checkout, copies.root, names, why)

    def _replaced(self) -> set[str]:
        with suppress(OSError), Tree(self.checkout) as tree:
            return {
                path
                for path, old in self._nodes.items()
                if not (now := tree.node(path)) or (now.inode, now.mtime) != (old.inode, old.mtime)
            }
        return set(self._nodes)

    def _in_history(self, paths: set[str]) -> set[str]:
        """Return the paths that git can have touched. Editors and logs change the others."""
        if not paths:
            return set()
        gits = self._place.tools()[0]
        real = gits.real(self._worktree)
        words = ("rev-list", "--ignore-missing", f"-{_RECENT}", "HEAD", "ORIG_HEAD", "--")
        commits = gits.checker.run(real, *words)
        options = ("-r", "-z", "--stdin", "--root", "--no-commit-id", "--name-only", "--no-renames")
        some = [*paths] if len(paths) < 100 else []
        names = gits.checker.run(real, "diff-tree", *options, "--", *some, given=commits)
        return paths.intersection(os.fsdecode(names).split("\0"))

    def _new_tree(self, name: str) -> Tree:
        os.makedirs(folder := f"{self._folder}/{name}")
        return Tree(folder)
