"""Reach the entries of a tree that a command made, whatever their depth, modes and links."""

import errno
import os
import stat
from contextlib import suppress
from typing import NamedTuple, Self

from pysbx._native.calls import O_PATH
from pysbx.paths.placeholder_kinds import FOLDER_MODE, LINK_TEXT, is_placeholder
from pysbx.store.fields import as_number, encode, is_inside, read_fields, remove_file

OPAQUE = "user.overlay.opaque"  # on a folder that hides the folders beneath it
ORIGIN = "user.overlay.origin"  # on whatever the kernel copied up

SEARCH, LIST, CHANGE = 0o100, 0o500, 0o700  # what a folder's owner needs for each

_FOLDER = O_PATH | os.O_DIRECTORY | os.O_NOFOLLOW
_FILE = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY


class Node(NamedTuple):
    mode: int
    size: int
    inode: int
    links: int
    mtime: int
    ctime: int
    is_whiteout: bool  # how an upper layer says that the path is deleted

    @property
    def is_folder(self) -> bool:
        return stat.S_ISDIR(self.mode)

    @property
    def is_file(self) -> bool:
        return stat.S_ISREG(self.mode)

    @property
    def is_link(self) -> bool:
        return stat.S_ISLNK(self.mode)


def join(folder: str, name: str) -> str:
    return f"{folder}/{name}" if folder else name


def parent(path: str) -> str:
    return path.rpartition("/")[0]


class Tree:
    """A folder whose entries are named by relative paths, on which no link is followed.

    It holds one descriptor, that of the folder last used, so no path is too long or too deep.

    With `widens`, a folder that its owner may not use is given the missing bits until it is closed.
    They are first noted in the `journal`, from which the next Tree restores them after a crash.
    """

    def __init__(self, root: str, *, widens: bool = False, journal: str | None = None) -> None:
        self.root = root
        self._widens = widens and os.geteuid() != 0
        self._journal = journal
        self._due: dict[str, tuple[int, int]] = {}  # the mode for now, and the mode to end with
        noted = read_fields(journal) if journal else []
        for path, *modes in zip(noted[::3], noted[1::3], noted[2::3], strict=False):
            interim, final = (as_number(mode, 8) for mode in modes)
            if is_inside(path) and interim is not None and final is not None:
                self._due[path] = (interim, final & 0o7777)
        self._path = ""
        self._fd = os.open(root, _FOLDER)
        self._chain = [os.fstat(self._fd)]
        if noted:
            self.restore_modes()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        try:
            self.restore_modes()
        finally:
            os.close(self._fd)

    def folder(self, path: str, needs: int = SEARCH) -> int:
        """Return an O_PATH descriptor of a folder. It is valid until the next call."""
        while self._path and not f"{path}/".startswith(f"{self._path}/"):
            self._leave()
        if path != self._path:
            for name in path[len(self._path) :].lstrip("/").split("/"):
                self._require(SEARCH)
                self._move_to(os.open(name, _FOLDER, dir_fd=self._fd), join(self._path, name))
                self._chain.append(os.fstat(self._fd))
        self._require(needs)
        return self._fd

    def place(self, path: str, needs: int = SEARCH) -> tuple[int, str]:
        """Return the descriptor of a path's folder, and its name there."""
        folder, _, name = path.rpartition("/")
        return self.folder(folder, needs), name

    def handle(self, path: str, needs: int = LIST) -> str:
        """Return a short path to a folder, for calls that take no descriptor."""
        return f"/proc/self/fd/{self.folder(path, needs)}"

    def names(self, path: str) -> list[str]:
        return sorted(os.listdir(self.handle(path)))

    def node(self, path: str) -> Node | None:
        """Return what is at a path. Nothing is, if a link or a file is on the way."""
        try:
            fd, name = self.place(path)
            status = os.lstat(name or ".", dir_fd=fd)
        except (FileNotFoundError, NotADirectoryError):
            return None
        mode = status.st_mode
        if path in self._due and stat.S_ISDIR(mode):
            mode = stat.S_IFDIR | self._due[path][1]
        is_whiteout = stat.S_ISCHR(mode) and status.st_rdev == 0
        times = (status.st_mtime_ns, status.st_ctime_ns)
        return Node(mode, status.st_size, status.st_ino, status.st_nlink, *times, is_whiteout)

    def is_opaque(self, path: str) -> bool:
        return attribute(self.handle(path), OPAQUE) == b"y"

    def is_placeholder(self, path: str, node: Node) -> bool:
        if node.is_link:
            return self.read_link(path) == LINK_TEXT.encode()
        if node.is_folder:
            return node.mode & 0o1777 == FOLDER_MODE
        return is_placeholder(node.mode, node.size)

    def read_link(self, path: str) -> bytes:
        fd, name = self.place(path)
        return os.readlink(os.fsencode(name), dir_fd=fd)

    def open(self, path: str) -> "OpenFile":
        """Open a regular file for reading."""
        folder, name = self.place(path)
        try:
            return OpenFile(os.open(name, _FILE, dir_fd=folder), path)
        except PermissionError:
            if not self._widens:
                raise
        with OpenFile(os.open(name, O_PATH | os.O_NOFOLLOW, dir_fd=folder), path) as closed:
            mode, handle = stat.S_IMODE(os.fstat(closed.fd).st_mode), f"/proc/self/fd/{closed.fd}"
            self.promise_mode(path, mode | 0o400, mode)
            os.chmod(handle, mode | 0o400)
            try:
                return OpenFile(os.open(handle, os.O_RDONLY), path)
            finally:
                os.chmod(handle, mode)
                self.forget(path)

    def promise_mode(self, path: str, interim: int, final: int) -> None:
        """Note that a path is about to have the mode `interim`, and must end with `final`."""
        if self._journal:
            with open(self._journal, "ab") as file:
                file.write(encode((path, f"{interim:o}", f"{final:o}")))
        self._due[path] = (interim, final)

    def set_folder_mode(self, path: str, mode: int) -> None:
        """Give a folder a mode, which waits for the end if it would lock its owner out."""
        handle = self.handle(path, 0)
        if path in self._due:
            self.promise_mode(path, self._due[path][0], mode)
            return
        if mode & CHANGE != CHANGE:
            self.promise_mode(path, mode | CHANGE, mode)
        os.chmod(handle, mode | CHANGE)
        self._chain[-1] = os.fstat(self._fd)

    def forget(self, path: str) -> None:
        """Drop the mode that is due to a path, because it has it, or is about to go."""
        if path in self._due:
            self.promise_mode(path, 0, 0)  # in the journal, this overrides the earlier note
            del self._due[path]

    def restore_modes(self) -> None:
        widens, self._widens = self._widens, False
        for path in sorted(self._due, key=len, reverse=True):
            interim, final = self._due.pop(path)
            try:
                folder, name = self.place(path)
                fd = os.open(name or ".", O_PATH | os.O_NOFOLLOW, dir_fd=folder)
            except (FileNotFoundError, NotADirectoryError, PermissionError):
                continue  # it has gone, or it was restored before its folder was
            try:
                mode = os.fstat(fd).st_mode
                if stat.S_IMODE(mode) == interim and not stat.S_ISLNK(mode):
                    os.chmod(f"/proc/self/fd/{fd}", final)
            finally:
                os.close(fd)
        self._rewind()
        self._widens = widens
        if self._journal:
            remove_file(self._journal)

    def _require(self, needs: int) -> None:
        status = self._chain[-1]
        if status.st_mode & needs != needs and self._widens and status.st_uid == os.geteuid():
            mode = stat.S_IMODE(status.st_mode)
            self.promise_mode(self._path, mode | CHANGE, mode)
            os.chmod(f"/proc/self/fd/{self._fd}", mode | CHANGE)
            self._chain[-1] = os.fstat(self._fd)

    def _leave(self) -> None:
        try:
            self._move_to(os.open("..", _FOLDER, dir_fd=self._fd), parent(self._path))
            self._chain.pop()
            if os.path.samestat(os.fstat(self._fd), self._chain[-1]):
                return
        except (FileNotFoundError, PermissionError):
            pass
        self._rewind()  # the folder was moved or closed meanwhile

    def _rewind(self) -> None:
        self._move_to(os.open(self.root, _FOLDER), "")
        self._chain = [os.fstat(self._fd)]

    def _move_to(self, fd: int, path: str) -> None:
        old, self._fd, self._path = self._fd, fd, path
        os.close(old)


class OpenFile:
    """Owns a descriptor, after checking that it is a regular file's."""

    def __init__(self, fd: int, path: str) -> None:
        self.fd = fd
        if not stat.S_ISREG(os.fstat(fd).st_mode):
            os.close(fd)
            raise OSError(errno.ESTALE, "It is no longer a regular file", path)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        os.close(self.fd)


def make_folders(tree: Tree, path: str) -> None:
    """Make a folder and those above it, in place of any file or link."""
    here = ""
    for name in filter(None, path.split("/")):
        above, here = here, join(here, name)
        if (node := tree.node(here)) and not node.is_folder:
            os.unlink(name, dir_fd=tree.folder(above, CHANGE))
        with suppress(FileExistsError):
            os.mkdir(name, CHANGE, dir_fd=tree.folder(above, CHANGE))


def attribute(file: str | int, name: str) -> bytes | None:
    try:
        return os.getxattr(file, name)
    except OSError as error:
        if error.errno in (errno.ENODATA, errno.EOPNOTSUPP):
            return None
        raise


def remove_tree(path: str) -> None:
    """Remove a folder that nothing uses, of any depth and with any modes.

    If a process does move a part of it meanwhile, this fails before it can climb out of the folder.
    """
    above: list[os.stat_result] = []
    fd = os.open(os.path.dirname(path), os.O_RDONLY | os.O_DIRECTORY)
    levels = [[os.path.basename(path)]]  # the folders that are still to go, at each depth
    try:
        while levels[0]:
            if levels[-1]:
                above.append(os.fstat(fd))
                fd, left = _open_to_empty(fd, levels[-1][-1]), fd
                os.close(left)
                levels.append(_unlink_files(fd))
            else:
                fd, left = os.open("..", os.O_RDONLY, dir_fd=fd), fd
                os.close(left)
                if not os.path.samestat(os.fstat(fd), above.pop()):
                    raise OSError(errno.EBUSY, os.strerror(errno.EBUSY), path)
                levels.pop()
                os.rmdir(levels[-1].pop(), dir_fd=fd)
    finally:
        os.close(fd)


def _open_to_empty(folder: int, name: str) -> int:
    fd = os.open(name, _FOLDER, dir_fd=folder)
    try:
        if os.fstat(fd).st_mode & CHANGE != CHANGE:
            os.chmod(f"/proc/self/fd/{fd}", CHANGE)
        return os.open(".", os.O_RDONLY, dir_fd=fd)
    finally:
        os.close(fd)


def _unlink_files(fd: int) -> list[str]:
    """Unlink all that is not a folder, and return the names of the folders."""
    folders = []
    for name in os.listdir(fd):
        try:
            os.unlink(name, dir_fd=fd)
        except IsADirectoryError:
            folders.append(name)
    return folders
