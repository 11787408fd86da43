"""Compare working files with entries of an index, and give them an entry's content."""

import os
import stat
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress

from pysbx.gitwrite import copy_files
from pysbx.gitwrite.confined import SCRATCH, Gits, as_lines
from pysbx.gitwrite.index import LINK, Entry
from pysbx.store.tree import Tree


class WorkingFiles:
    """git is shown no checkout, so no filter runs. Only line ends are allowed to differ."""

    def __init__(self, gits: Gits) -> None:
        self._gits = gits

    def matching(self, checkout: str, entries: Iterable[Entry]) -> list[Entry]:
        """Return the entries whose working files have their content."""
        tried: list[Entry] = []
        self._gits.put("files", None)
        with Tree(checkout) as tree:
            for entry in entries:
                mode, content = read_working_file(tree, entry.path)
                if mode == entry.mode:
                    for spelling in {content, content.replace(b"\r\n", b"\n")}:
                        self._gits.put(f"files/{len(tried)}", spelling)
                        tried.append(entry)
        if not tried:
            return []
        paths = as_lines(f"{SCRATCH}/files/{number}" for number in range(len(tried)))
        words = ("hash-object", "--no-filters", "--stdin-paths")
        names = self._gits.checker.run(self._gits.checked, *words, given=paths).decode().split()
        return [each for each, name in zip(tried, names, strict=True) if each.name == name]

    def write(self, tree: Tree, entry: Entry) -> None:
        """Give a file an entry's content. It keeps its inode, on which sandboxes have mounts."""
        content = self._gits.checker.run(self._gits.checked, "cat-file", "blob", entry.name)
        mode, old = read_working_file(tree, entry.path)
        if b"\r\n" in old and b"\r\n" not in content and old.count(b"\n") == old.count(b"\r\n"):
            content = content.replace(b"\n", b"\r\n")
        copy_files.make_folders(tree, entry.path.rpartition("/")[0])
        folder, name = tree.place(entry.path)
        if LINK in (mode, entry.mode):
            with suppress(FileNotFoundError):
                os.unlink(name, dir_fd=folder)
        if entry.mode == LINK:
            os.symlink(content, os.fsencode(name), dir_fd=folder)
            return
        flags = os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_NOFOLLOW | os.O_NONBLOCK
        with open(os.open(name, flags, 0o666, dir_fd=folder), "wb") as file:
            file.write(content)
            bits = stat.S_IMODE(os.fstat(file.fileno()).st_mode) & 0o666
            os.fchmod(file.fileno(), bits | (bits & 0o444) >> 2 if entry.mode == "100755" else bits)


@contextmanager
def held_folder(folder: str) -> Iterator[str]:
    """Yield a name for a real path that stays true if a command puts a link on the way to it."""
    with Tree("/") as root:
        yield f"{root.handle(folder[1:], 0)}/."


def read_working_file(tree: Tree, path: str) -> tuple[str, bytes]:
    """Return the mode that git would give a path, and its content. Only a file has a mode."""
    with suppress(OSError):
        if (node := tree.node(path)) and node.is_link:
            return LINK, tree.read_link(path)
        if node and node.is_file:
            return "100755" if node.mode & 0o100 else "100644", copy_files.read_file(tree, path)[0]
    return "", b""
