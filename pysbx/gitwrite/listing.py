"""List a git folder, and tell cheaply whether it has changed since."""

import errno
import os
import stat
from contextlib import suppress

from pysbx.git.reading import file_clock, is_since
from pysbx.gitwrite.parts import HIDDEN_REFS, LISTED_FOLDERS, kind_of, split
from pysbx.store.tree import Tree, join, parent

Stamp = str  # a file's mode, inode, size and times
UNKNOWN: Stamp = ""  # no file has it
FOLDER: Stamp = "folder"  # that is not looked into

_MAX_ENTRIES = 500_000
_MAX_DEPTH = 64
_MOST_WATCHED = 64  # files
_OF_REFS = ("refs/", "logs/refs/")
_ALSO_IN_A_COPY = ("objects", "hooks", "lfs")


class Listing:
    """A copy's listing leaves out the private files."""

    def __init__(self, files: dict[str, Stamp], folders: dict[str, Stamp]) -> None:
        self.files, self.folders = files, folders
        self.locks: list[str] = []
        self.objects: list[str] = []  # the files below `objects`, but for the alternates
        self._watched: list[tuple[str, Stamp]] | None = None

    def is_current(self, root: str) -> bool:
        """Say whether a new listing would be the same.

        git changes a ref by renaming a file, so where there are many, their folders are enough.
        """
        if self._watched is None:
            skipped = _OF_REFS if len(self.files) > _MOST_WATCHED else ()
            self._watched = [*self.folders.items()] + [
                (path, stamp)
                for path, stamp in self.files.items()
                if stamp != FOLDER and not path.startswith(skipped)
            ]
        return bool(self.folders) and _have_stamps(root, self._watched)

    def has_same_files(self, root: str) -> bool:
        """Look at the files that `is_current` passes over."""
        is_large = len(self.files) > _MOST_WATCHED
        return not is_large or _have_stamps(root, [*self.files.items()])


def stamp_of(status: os.stat_result) -> Stamp:
    times = f"{status.st_mtime_ns} {status.st_ctime_ns}"
    return f"{status.st_mode} {status.st_ino} {status.st_size} {times}"


def stamp_at(tree: Tree, path: str) -> Stamp | None:
    try:
        folder, name = tree.place(path)
        return stamp_of(os.lstat(name, dir_fd=folder))
    except (FileNotFoundError, NotADirectoryError):
        return None


def _have_stamps(root: str, stamps: list[tuple[str, Stamp]]) -> bool:
    try:
        for path, stamp in stamps:
            if stamp_of(os.lstat(f"{root}/{path}")) != stamp:
                return False
    except OSError:
        return False
    return True


def list_folder(root: str, is_copy: bool, last: Listing) -> Listing:
    """Return the listing of a git folder, which is `last` itself if nothing has changed."""
    if last.is_current(root):
        return last
    listing, moment = Listing({}, {}), file_clock()
    kept = _unchanged_ref_folders(root, last) if len(last.files) > _MOST_WATCHED else set()
    if kept:
        listing.files = {p: at for p, at in last.files.items() if p.rpartition("/")[0] in kept}
        listing.locks = [path for path in last.locks if parent(path) in kept]
    below: dict[str, list[str]] = {folder: [] for folder in kept}
    for folder in last.folders if kept else ():
        below.get(parent(folder), []).append(folder)
    with Tree(root, widens=is_copy) as tree:
        pending = [""]
        for folder in pending:
            if folder in kept:
                listing.folders[folder] = last.folders[folder]
                pending += below[folder]
                continue
            with suppress(FileNotFoundError, NotADirectoryError):  # git is at work
                listing.folders[folder] = _settled(os.fstat(tree.folder(folder)), moment)
                pending += _list_one(tree, folder, is_copy, listing, moment)
            count = len(pending) + len(listing.files) + len(listing.objects)
            if count > _MAX_ENTRIES or folder.count("/") > _MAX_DEPTH:
                raise OSError(errno.E2BIG, "It has too many entries, or they lie too deep")
        # This comes last, so that a ref which git packs meanwhile is found in one of its places.
        if stamp := stamp_at(tree, "packed-refs"):
            listing.files["packed-refs"] = stamp
    return listing


def _unchanged_ref_folders(root: str, last: Listing) -> set[str]:
    """Return the folders of refs and logs that need no new look. A log grows as its ref moves."""
    same = {
        folder
        for folder, stamp in last.folders.items()
        if f"{folder}/".startswith(_OF_REFS) and _have_stamps(root, [(folder, stamp)])
    }
    return {folder for folder in same if folder.removeprefix("logs/") in same}


def _settled(status: os.stat_result, moment: int) -> Stamp:
    """What changed in this very tick of the clock can change again, and keep its stamp."""
    return UNKNOWN if is_since(status.st_ctime_ns, moment) else stamp_of(status)


def _list_one(tree: Tree, folder: str, is_copy: bool, into: Listing, moment: int) -> list[str]:
    """Note a folder's files, and return the folders to look into."""
    folders = []
    with os.scandir(tree.handle(folder)) as entries:
        for _, entry in zip(range(_MAX_ENTRIES + 1), entries, strict=False):
            path = join(folder, entry.name)
            if entry.is_dir(follow_symlinks=False):
                top = split(path)[1].partition("/")[0]
                if top in LISTED_FOLDERS or "worktrees" in (path, folder):
                    folders += [path] * (path not in HIDDEN_REFS)
                elif not is_copy:
                    into.files[path] = FOLDER
                elif path.partition("/")[0] in _ALSO_IN_A_COPY:
                    folders.append(path)
            elif folder.startswith("objects") and entry.name != "alternates":
                into.objects.append(path)
            elif (kind := kind_of(path)) == "lock":
                into.locks.append(path)
            elif not (is_copy and kind == "private"):
                with suppress(FileNotFoundError):
                    status = entry.stat(follow_symlinks=False)
                    # pysbx gives each file in a copy an older time, so any write shows there.
                    into.files[path] = stamp_of(status) if is_copy else _settled(status, moment)
    return folders


def is_regular(stamp: Stamp) -> bool:
    return stamp not in (UNKNOWN, FOLDER) and stat.S_ISREG(int(stamp.partition(" ")[0]))
