"""Copy files, and whole upper layers with their whiteouts and attributes."""

import errno
import os
import stat
from collections.abc import Callable

from pysbx.store.tree import CHANGE, Node, Tree, join

_CHUNK = 8 << 20


def copy_content(source: int, target: int, on_bytes: Callable[[int], None] | None = None) -> None:
    """Copy a file's bytes inside the kernel. Holes stay holes, so a sparse file fills no disk."""
    size, offset = os.fstat(source).st_size, 0
    while offset < size:
        try:
            offset = os.lseek(source, offset, os.SEEK_DATA)
        except OSError as error:
            if error.errno != errno.ENXIO:
                raise
            break
        end = os.lseek(source, offset, os.SEEK_HOLE)
        os.lseek(target, offset, os.SEEK_SET)
        while offset < end:
            if not (sent := os.sendfile(target, source, offset, min(end - offset, _CHUNK))):
                raise OSError(errno.ESTALE, "The file shrank while it was being copied")
            offset += sent
            if on_bytes:
                on_bytes(sent)
    if os.fstat(target).st_size != size:
        os.ftruncate(target, size)


def user_attributes(file: str | int) -> dict[str, bytes]:
    try:
        names = [name for name in os.listxattr(file) if name.startswith("user.")]
        return {name: os.getxattr(file, name) for name in names}
    except PermissionError:  # the file's mode hides them from its owner
        return {}


def link(tree: Tree, existing: str, folder: int, name: str) -> None:
    """Give a path of a tree another name, in a folder that may be the tree's current one."""
    folder = os.dup(folder)
    try:
        source, old = tree.place(existing)
        os.link(old, name, src_dir_fd=source, dst_dir_fd=folder, follow_symlinks=False)
    finally:
        os.close(folder)


def copy_layer(source: Tree, folder: str, *, shares_files: bool = False) -> None:
    """Copy an upper layer to a new folder.

    With `shares_files` the copy is made of hard links, which suits layers that nothing writes to.
    """
    os.mkdir(folder, CHANGE)
    first_names: dict[int, str] = {}
    folders: list[tuple[str, Node]] = []
    pending = [""]
    with Tree(folder) as target:
        while pending:
            here = pending.pop()
            for name in source.names(here):
                if (node := source.node(path := join(here, name))) is None:
                    continue
                if node.is_folder:
                    os.mkdir(name, CHANGE, dir_fd=target.folder(here))
                    for key, value in user_attributes(source.handle(path)).items():
                        os.setxattr(target.handle(path), key, value)
                    pending.append(path)
                    folders.append((path, node))
                elif shares_files and not node.is_whiteout:
                    link(source, path, target.folder(here), name)
                elif node.is_whiteout or first_names.setdefault(node.inode, path) == path:
                    copy_entry(source, path, node, target.folder(here), name)
                else:
                    link(target, first_names[node.inode], target.folder(here), name)
        for path, node in reversed(folders):
            fd, name = target.place(path)
            os.utime(name, ns=(node.mtime, node.mtime), dir_fd=fd)
            os.chmod(name, stat.S_IMODE(node.mode), dir_fd=fd)


def copy_entry(source: Tree, path: str, node: Node, folder: int, name: str) -> None:
    if node.is_link:
        os.symlink(source.read_link(path), name, dir_fd=folder)
    elif node.is_file:
        with source.open(path) as file:
            fd = os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=folder)
            try:
                copy_content(file.fd, fd)
                for key, value in user_attributes(file.fd).items():
                    os.setxattr(fd, key, value)
            finally:
                os.close(fd)
    elif node.is_whiteout or stat.S_ISFIFO(node.mode) or stat.S_ISSOCK(node.mode):
        os.mknod(name, node.mode, 0, dir_fd=folder)
    else:
        return  # a device, which no sandbox can have made
    if not node.is_link:
        os.chmod(name, stat.S_IMODE(node.mode), dir_fd=folder)
    os.utime(name, ns=(node.mtime, node.mtime), dir_fd=folder, follow_symlinks=False)
