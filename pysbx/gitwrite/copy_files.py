"""Read and write a folder in which a sandbox may be at work. No link in it is followed."""

import errno
import os
import stat
from contextlib import suppress

from pysbx.gitwrite.listing import Stamp, stamp_at
from pysbx.store.layout import new_name
from pysbx.store.tree import CHANGE, Tree, parent, remove_tree

FOLDER_MODE = 0o755

_LARGEST = {"index": 2**29, "packed-refs": 2**27}  # bytes
_LARGEST_OTHER = 2**25


def read_file(tree: Tree, path: str, most: int | None = None) -> tuple[bytes, os.stat_result]:
    name = path.rpartition("/")[2]
    if most is None:
        is_index = name.startswith("sharedindex.") or name.endswith(".ref")
        most = _LARGEST.get("index" if is_index else name, _LARGEST_OTHER)
    with tree.open(path) as file:
        status = os.fstat(file.fd)
        if status.st_size > most:
            raise OSError(errno.EFBIG, os.strerror(errno.EFBIG), path)
        return os.read(file.fd, status.st_size), status


def write_file(tree: Tree, path: str, content: bytes, mtime: int | None = None) -> None:
    """Make a new file, with its folders, in the place of any old one."""
    make_folders(tree, parent(path))
    folder, name = tree.place(path, CHANGE)
    with suppress(FileNotFoundError):
        os.unlink(name, dir_fd=folder)
    fd = os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o644, dir_fd=folder)
    with open(fd, "wb") as file:
        file.write(content)
        file.flush()
        if mtime is not None:
            os.utime(fd, ns=(mtime, mtime))


def make_folders(tree: Tree, path: str) -> None:
    if path and not tree.node(path):
        make_folders(tree, parent(path))
        folder, name = tree.place(path, CHANGE)
        with suppress(FileExistsError):
            os.mkdir(name, FOLDER_MODE, dir_fd=folder)


def remove_any(path: str) -> None:
    with suppress(FileNotFoundError):
        (remove_tree if stat.S_ISDIR(os.lstat(path).st_mode) else os.unlink)(path)


def remove(tree: Tree, path: str, trash: str) -> None:
    """Remove a path. A folder is first moved to `trash`, where no command can reach it by name."""
    if not (node := tree.node(path)):
        return
    if node.is_folder:
        tree.folder(path, CHANGE)  # a folder must be writable to get another parent
        tree.forget(path)
    folder, name = tree.place(path, CHANGE)
    if not node.is_folder:
        os.unlink(name, dir_fd=folder)
        return
    os.rename(name, gone := f"{trash}/{new_name()}", src_dir_fd=folder)
    with suppress(OSError):  # a process may still be in it, and then it goes with the lease
        remove_tree(gone)


def replace(
    tree: Tree, path: str, staged: str | None, expected: Stamp | None, trash: str
) -> Stamp | None:
    """Move a file to a path, or remove that, under git's lock and if it has the expected stamp.

    Return the new stamp, which is empty after a removal, or None if nothing was done. It is taken
    under the lock: a later one could be that of a git's next write, which would never be seen.
    """
    try:
        if staged:
            make_folders(tree, parent(path))
        folder, name = tree.place(path, CHANGE)
        os.mknod(f"{name}.lock", dir_fd=folder)
    except (FileNotFoundError, NotADirectoryError):
        return None if staged else ""
    except FileExistsError:
        return None
    try:
        if (node := tree.node(path)) and node.is_folder:
            if staged:  # git leaves the folders of deleted refs
                remove(tree, path, trash)
        elif stamp_at(tree, path) != expected:
            return None
        elif node and not staged:
            remove(tree, path, trash)
        if staged:
            folder, name = tree.place(path, CHANGE)
            os.rename(staged, name, dst_dir_fd=folder)
        return (staged and stamp_at(tree, path)) or ""
    finally:
        remove(tree, f"{path}.lock", trash)


def prune(tree: Tree, folder: str) -> None:
    """Remove a folder and those above it while they are empty, as git does."""
    with suppress(OSError):
        while folder not in ("", "refs", "refs/heads", "refs/tags", "info", "objects", "hooks"):
            above, name = tree.place(folder, CHANGE)
            os.rmdir(name, dir_fd=above)
            folder = parent(folder)
