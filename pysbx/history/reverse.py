"""Build the draft that takes some changes back: what each path had, against what it has now."""

import os
import stat
from collections.abc import Sequence

from pysbx.store.baseline import Baseline
from pysbx.store.changes import Difference
from pysbx.store.copying import copy_entry
from pysbx.store.review import Review
from pysbx.store.tree import CHANGE, Tree, join


class ReverseDraft:
    """Give it the paths with each folder before its content."""

    def __init__(self, folder: str, upper: Tree, real: Tree) -> None:
        self.baseline = Baseline(f"{folder}/baseline")
        self._upper = upper
        self._real = real

    def place(self, path: str) -> tuple[int, str] | None:
        """Return where a path's old entry goes, or None if its folder was no folder before."""
        here = ""
        for name in path.split("/")[:-1]:
            here = join(here, name)
            if (node := self._upper.node(here)) is None:
                now = self._real.node(here)
                self.put_folder(here, now.mode if now and now.is_folder else 0o755)
                self.baseline.expect(self._real, here)
            elif not node.is_folder:
                return None
        return self._upper.place(path, CHANGE)

    def put_folder(self, path: str, mode: int) -> None:
        if place := self.place(path):
            os.mkdir(place[1], CHANGE, dir_fd=place[0])
            self._upper.set_folder_mode(path, stat.S_IMODE(mode))

    def put_absence(self, path: str) -> None:
        # A draft's socket counts as absent, and more file systems take one than take a whiteout.
        if place := self.place(path):
            os.mknod(place[1], stat.S_IFSOCK | 0o600, dir_fd=place[0])

    def note_new_folder(self, path: str) -> None:
        """Say that all which the operation has put into a folder is in the baseline."""
        self.baseline.states[f"{path}/"] = "hidden"


def record_reverse(folder: str, review: Review, steps: Sequence[Difference]) -> None:
    """Fill a staged record with the reverse of an apply that has yet to write anything."""
    with Tree(f"{folder}/files", widens=True) as upper:
        reverse = ReverseDraft(folder, upper, review.real)
        for step in steps:
            path, old, new = step
            reverse.baseline.expect_copy(review.upper, path, new)
            if step.is_folder and not step.was_folder:
                reverse.note_new_folder(path)
            if old is None:
                reverse.put_absence(path)
            elif old.is_folder:
                reverse.put_folder(path, old.mode)
            elif place := reverse.place(path):
                copy_entry(review.real, path, old, *place)
            if old and new and step.was_folder != step.is_folder:
                reverse.baseline.accept_absence(path)
        reverse.baseline.save()
