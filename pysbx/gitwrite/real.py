"""The real git folder. This is the only code that writes it, and it takes git's own locks.

An earlier command may have made the repository, so no link in it is followed.
"""

import errno
import os
import stat
import time
import zlib
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress

from pysbx._native.calls import O_PATH
from pysbx.gitwrite.objects import Object, Objects, RefusedError, loose_path
from pysbx.paths.placeholder_kinds import is_placeholder
from pysbx.store.layout import new_name, try_lock
from pysbx.store.tree import Tree, parent

_PATIENCE = 2  # seconds for which another git may hold a lock
_MAX_ALTERNATES = 64
_MAX_READ = 2**30  # bytes
_FOLDER = O_PATH | os.O_DIRECTORY | os.O_NOFOLLOW


class BusyError(Exception):
    """Another git holds a lock, or has died with it."""

    def __init__(self, lock: str) -> None:
        self.lock = lock


class RealFolder:
    """Paths are relative to the common git folder, and have been checked by the caller."""

    def __init__(self, path: str) -> None:
        self.path = path

    def read(self, path: str) -> bytes | None:
        """Return the content of a regular file, or None if there is none."""
        with suppress(FileNotFoundError, NotADirectoryError), self._place(path) as place:
            if stat.S_ISREG(os.lstat(place).st_mode):
                with open(place, "rb", opener=_open) as file:
                    if (size := os.fstat(file.fileno()).st_size) > _MAX_READ:
                        raise OSError(errno.EFBIG, os.strerror(errno.EFBIG))
                    return file.read(size)
        return None

    def create(self, config: bytes, head: bytes) -> None:
        """Make an empty repository. The folder may be there already, as a placeholder."""
        os.makedirs(self.path, exist_ok=True)
        if is_placeholder(os.stat(self.path).st_mode, 0):
            os.chmod(self.path, os.stat(os.path.dirname(self.path)).st_mode & 0o2755 | 0o700)
        for folder in ("objects/info", "objects/pack", "refs/heads", "refs/tags", "hooks"):
            with self._place(f"{folder}/", makes=True):
                pass
        for path, content in (("config", config), ("HEAD", head)):
            self.replace(path, None, content)

    @contextmanager
    def locked(self, path: str) -> Iterator["Lock"]:
        lock = self._take_lock(path)
        try:
            yield lock
        finally:
            lock.close()
            self._prune(parent(path))

    def replace(self, path: str, old: bytes | None, new: bytes | None) -> bool:
        """Write or remove a file if it still has the old content. Say whether it has the new."""
        with self.locked(path) as lock:
            if (now := self.read(path)) == old != new:
                lock.commit(new)
            return now in (old, new)

    def append(self, path: str, content: bytes) -> None:
        with self._place(path, makes=True) as place:
            if os.path.lexists(place) and not stat.S_ISREG(os.lstat(place).st_mode):
                raise RefusedError("the real one is no regular file")
            flags = os.O_WRONLY | os.O_APPEND | os.O_CREAT
            with open(_open(place, flags, self._file_mode()), "wb") as file:
                file.write(content)

    def add(self, path: str, pieces: Iterable[bytes]) -> None:
        """Make a read-only file that is named after its content, unless there is one."""
        with self._place(path, makes=True) as place:
            temporary = f"{parent(place)}/tmp_obj_{new_name()}"  # git's gc knows this name
            try:
                with open(temporary, "xb") as file:
                    os.fchmod(file.fileno(), self._file_mode() & 0o444)
                    file.writelines(pieces)
                if not os.path.lexists(place):
                    os.rename(temporary, place)
            finally:
                with suppress(FileNotFoundError):
                    os.unlink(temporary)

    def clear(self, path: str) -> bool:
        """Remove the empty folders at and below a path. Say whether no file is left below it."""
        with Tree(self.path) as tree:
            folders = [path] if (node := tree.node(path)) and node.is_folder else []
            for folder in folders:
                for name in tree.names(folder):
                    if not ((node := tree.node(f"{folder}/{name}")) and node.is_folder):
                        return False
                    folders.append(f"{folder}/{name}")
            for folder in reversed(folders):
                above, name = tree.place(folder)
                os.rmdir(name, dir_fd=above)
        return True

    def object_folders(self) -> list[str]:
        """Return the objects folder, and then those that it borrows from."""
        folders = [f"{self.path}/objects"]
        for folder in folders:
            for line in (RealFolder(folder).read("info/alternates") or b"").splitlines():
                other = os.path.realpath(os.path.join(folder, os.fsdecode(line)))
                if other not in folders and len(folders) < _MAX_ALTERNATES and os.path.isdir(other):
                    folders.append(other)
        return folders

    def _file_mode(self) -> int:
        """New files are as private, or as shared, as the git folder."""
        return os.stat(self.path).st_mode & 0o666

    @contextmanager
    def _place(self, path: str, makes: bool = False) -> Iterator[str]:
        """Yield a name for a path, on whose way lies no link. With `makes`, make its folders."""
        *folders, last = path.split("/")
        fd = os.open(self.path, _FOLDER)
        try:
            for name in folders:
                is_new = False
                if makes:
                    with suppress(FileExistsError):
                        os.mkdir(name, dir_fd=fd)
                        is_new = True
                try:
                    fd, above = os.open(name, _FOLDER, dir_fd=fd), fd
                except NotADirectoryError:
                    if makes:
                        raise RefusedError("a link or another file is in the way") from None
                    raise
                os.close(above)
                if is_new:
                    os.chmod(f"/proc/self/fd/{fd}", os.stat(self.path).st_mode & 0o2777)
            yield f"/proc/self/fd/{fd}/{last}"
        finally:
            os.close(fd)

    def _prune(self, folder: str) -> None:
        """Remove empty folders, as git does. An empty `rebase-merge` would mean a rebase."""
        with suppress(OSError):
            while folder and not (folder.startswith("refs") and folder.count("/") < 2):
                with self._place(folder) as place:
                    os.rmdir(place)
                folder = parent(folder)

    def _take_lock(self, path: str) -> "Lock":
        """Ours have the sticky bit and a flock, by which one that a killed pysbx left is known."""
        deadline = time.monotonic() + _PATIENCE
        while True:
            with ExitStack() as owner:
                place, mode = "", self._file_mode()
                try:
                    place = owner.enter_context(self._place(path, makes=True))
                    fd = os.open(f"{place}.lock", os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o1600)
                except (FileExistsError, FileNotFoundError):  # git may have pruned the folder
                    if time.monotonic() > deadline or (place and not _may_go(f"{place}.lock")):
                        raise BusyError(f"{self.path}/{path}.lock") from None
                    time.sleep(0.005)
                else:
                    owner.callback(os.close, fd)
                    try_lock(fd)
                    return Lock(place, fd, mode, owner.pop_all())


def _open(path: str, flags: int, mode: int = 0) -> int:
    return os.open(path, flags | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY, mode)


def _may_go(lock: str) -> bool:
    """Say whether a lock is worth waiting for. Remove it if a killed pysbx has left it."""
    with suppress(FileNotFoundError), open(lock, "rb", opener=_open) as file:
        status = os.fstat(file.fileno())
        age = time.time() - status.st_ctime
        if not status.st_mode & stat.S_ISVTX:
            return age < 5 * _PATIENCE
        # Its maker takes the flock a moment after making it.
        is_abandoned = age > _PATIENCE / 2 and try_lock(file.fileno())
        if is_abandoned and os.path.samestat(status, os.lstat(lock)):
            os.unlink(lock)
    return True


class Lock:
    def __init__(self, path: str, fd: int, mode: int, owner: ExitStack) -> None:
        self._path, self._fd, self._mode, self._owner = path, fd, mode, owner
        self._is_held = True

    def commit(self, content: bytes | None, mtime: int | None = None) -> None:
        """Give the locked file this content, or with None remove it."""
        if content is None:
            with suppress(FileNotFoundError):
                os.unlink(self._path)
            return
        with open(self._fd, "wb", closefd=False) as file:
            file.write(content)
        if mtime is not None:
            os.utime(self._fd, ns=(mtime, mtime))
        with suppress(OSError):
            os.rmdir(self._path)  # git leaves the folders of deleted refs
        with suppress(FileNotFoundError):
            if stat.S_ISLNK(mode := os.lstat(self._path).st_mode):
                raise RefusedError("the real one is a symlink")  # so it has not been read
            self._mode = mode & 0o666
        os.rename(f"{self._path}.lock", self._path)
        self._is_held = False
        os.fchmod(self._fd, self._mode)

    def close(self) -> None:
        with self._owner:
            if self._is_held:
                os.unlink(f"{self._path}.lock")


class RealObjects:
    """The objects that the real repository has, its alternates' among them."""

    def __init__(self, real: RealFolder, hash_size: int, owner: ExitStack) -> None:
        self._real = real
        self._stores = []
        for folder in real.object_folders():
            self._stores.append(Objects(owner.enter_context(Tree(folder)), "", hash_size))
            owner.callback(self._stores[-1].close)

    def kind_of(self, name: bytes) -> str | None:
        return next(filter(None, (store.kind_of(name) for store in self._stores)), None)

    def read(self, name: bytes) -> Object | None:
        return next(filter(None, (store.read(name) for store in self._stores)), None)

    def add(self, name: bytes, new: Object) -> None:
        """Store an object in bytes of our own making, so that git reads what was checked."""
        stream = zlib.compressobj(1)
        pieces = [stream.compress(new.header), stream.compress(new.content), stream.flush()]
        self._real.add(f"objects/{loose_path(name)}", pieces)
