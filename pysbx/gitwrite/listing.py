"""List a git folder, and tell cheaply whether it has changed since."""

import errno
import os
import stat
from contextlib import suppress
from typing import NamedTuple

from pysbx.git.reading import file_clock, is_since
from pysbx.store.tree import Tree, join

ALTERNATES = "objects/info/alternates"

_COPIED_FOLDERS = ("refs", "logs", "info", "hooks", "rebase-merge", "rebase-apply", "sequencer")
_OF_OTHERS = ("HEAD", "gitdir", "commondir", "locked", "config.worktree")  # worktrees
_MAX_ENTRIES = 500_000
_MAX_DEPTH = 64
_MOST_WATCHED = 64  # files

Stamp = tuple[int, int, int, int, int]  # the mode, inode, size, modification time and change time
Watch = list[tuple[str, Stamp | None]]

UNLISTED_FOLDER: Stamp = (stat.S_IFDIR, 0, 0, 0, 0)


class Listing(NamedTuple):
    files: dict[str, Stamp]  # with links, and with the folders that are not looked into
    folders: dict[str, Stamp]
    moment: int  # by the clock that stamps files, from before it was made

    @property
    def has_loose_objects(self) -> bool:
        return any(path[:-2] == "objects/" for path in self.folders)

    def watch(self) -> Watch:
        """Return the paths of which one must change for the folder to, parents first.

        git changes a ref by renaming a file, so where there are many, their folders are enough.
        """
        files = self.files
        if len(files) > _MOST_WATCHED:
            files = {path: files[path] for path in files if not path.startswith(("refs/", "logs/"))}
        # What changed in this very tick of the clock can change again, and keep its stamp.
        return [
            (path, None if is_since(stamp[4], self.moment) else stamp)
            for path, stamp in (self.folders | files).items()
            if stamp != UNLISTED_FOLDER
        ]


def stamp_of(status: os.stat_result) -> Stamp:
    return status.st_mode, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def stamp_at(tree: Tree, path: str) -> Stamp | None:
    node = tree.node(path)
    return node and (node.mode, node.inode, node.size, node.mtime, node.ctime)


def is_unchanged(folder: str, watch: Watch) -> bool:
    try:
        return bool(watch) and all(
            stamp_of(os.lstat(f"{folder}/{path}")) == stamp for path, stamp in watch
        )
    except OSError:
        return False


def list_folder(tree: Tree, own: str, is_copy: bool) -> Listing:
    """List the parts that a copy has. `own` leads to the files of the worktree that is in use."""
    listing = Listing({}, {}, file_clock())
    pending = [""]
    for folder in pending:
        with suppress(FileNotFoundError, NotADirectoryError):  # git is at work
            listing.folders[folder] = stamp_of(os.fstat(tree.folder(folder)))
            if not folder.startswith("objects/"):
                pending += _list_one(tree, folder, own, is_copy, listing)
        if len(pending) + len(listing.files) > _MAX_ENTRIES or folder.count("/") > _MAX_DEPTH:
            raise OSError(errno.E2BIG, "It has too many entries, or they lie too deep")
    # This comes last, so that a ref which git packs meanwhile is found in one place or the other.
    for path in (ALTERNATES, "packed-refs") if is_copy else ("packed-refs",):
        if stamp := stamp_at(tree, path):
            listing.files[path] = stamp
    return listing


def _list_one(tree: Tree, folder: str, own: str, is_copy: bool, into: Listing) -> list[str]:
    """Note a folder's files, and return the folders to look into."""
    folders = []
    is_of_another = folder.startswith("worktrees/") and not (own and f"{folder}/".startswith(own))
    with os.scandir(tree.handle(folder)) as entries:
        for _, entry in zip(range(_MAX_ENTRIES + 1), entries, strict=False):
            path = join(folder, entry.name)
            is_sample = folder == "hooks" and path.endswith(".sample")
            if not is_copy and (is_sample or (is_of_another and entry.name not in _OF_OTHERS)):
                continue
            top = path.removeprefix(own).partition("/")[0]
            if not entry.is_dir(follow_symlinks=False):
                if folder != "objects":
                    with suppress(FileNotFoundError):
                        into.files[path] = stamp_of(entry.stat(follow_symlinks=False))
            elif top == "objects" and path.startswith("objects"):
                folders += [path] * is_copy
            elif top in _COPIED_FOLDERS or "worktrees" in (path, folder):
                folders.append(path)
            else:
                into.files[path] = UNLISTED_FOLDER
    return folders
