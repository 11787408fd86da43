"""The real git folder. This is the only code that writes it, and it takes git's own locks."""

import os
import stat
import time
import zlib
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress

from pysbx.paths.placeholder_kinds import is_placeholder
from pysbx.store.git.objects import Object, Objects, loose_path
from pysbx.store.layout import new_name, try_lock
from pysbx.store.tree import Tree, parent

_PATIENCE = 2  # seconds for which another git may hold a lock
_MAX_ALTERNATES = 64


class BusyError(Exception):
    """Another git holds a lock, or has died with it."""

    def __init__(self, lock: str) -> None:
        self.lock = lock


class RealFolder:
    """Paths are relative to the common git folder, and have been checked by the caller."""

    def __init__(self, path: str) -> None:
        self.path = path

    def read(self, path: str) -> bytes | None:
        try:
            with open(f"{self.path}/{path}", "rb", buffering=0) as file:
                return file.read()
        except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
            return None

    def create(self, config: bytes, head: bytes) -> None:
        """Make an empty repository. The folder may be there already, as a placeholder."""
        os.makedirs(self.path, exist_ok=True)
        if is_placeholder(os.stat(self.path).st_mode, 0):
            os.chmod(self.path, os.stat(os.path.dirname(self.path)).st_mode & 0o2755 | 0o700)
        for folder in ("objects/info", "objects/pack", "refs/heads", "refs/tags", "hooks"):
            self._make_folders(folder)
        for path, content in (("config", config), ("HEAD", head)):
            self.replace(path, None, content)

    @contextmanager
    def locked(self, path: str) -> Iterator["Lock"]:
        lock = Lock(f"{self.path}/{path}", self._take_lock(path), self._file_mode())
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
        self._make_folders(parent(path))
        flags = os.O_WRONLY | os.O_APPEND | os.O_CREAT
        with open(os.open(f"{self.path}/{path}", flags, self._file_mode()), "wb") as file:
            file.write(content)

    def add(self, path: str, pieces: Iterable[bytes]) -> None:
        """Make a read-only file that is named after its content, unless there is one."""
        self._make_folders(parent(path))
        temporary = f"{self.path}/{parent(path)}/tmp_obj_{new_name()}"  # git's gc knows this name
        try:
            with open(temporary, "xb") as file:
                os.fchmod(file.fileno(), self._file_mode() & 0o444)
                file.writelines(pieces)
            if not os.path.lexists(f"{self.path}/{path}"):
                os.rename(temporary, f"{self.path}/{path}")
        finally:
            with suppress(FileNotFoundError):
                os.unlink(temporary)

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

    def _make_folders(self, folder: str) -> None:
        if folder and not os.path.isdir(whole := f"{self.path}/{folder}"):
            self._make_folders(parent(folder))
            with suppress(FileExistsError):
                os.mkdir(whole)
                os.chmod(whole, os.stat(self.path).st_mode & 0o2777)

    def _prune(self, folder: str) -> None:
        """Remove empty folders, as git does. An empty `rebase-merge` would mean a rebase."""
        with suppress(OSError):
            while folder and not (folder.startswith("refs") and folder.count("/") < 2):
                os.rmdir(f"{self.path}/{folder}")
                folder = parent(folder)

    def _take_lock(self, path: str) -> int:
        """Ours have the sticky bit and a flock, by which one that a killed pysbx left is known."""
        lock, deadline = f"{self.path}/{path}.lock", time.monotonic() + _PATIENCE
        while True:
            self._make_folders(parent(path))
            try:
                fd = os.open(lock, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o1600)
            except (FileExistsError, FileNotFoundError):
                if time.monotonic() > deadline or not _may_go(lock):
                    raise BusyError(lock) from None
                time.sleep(0.005)
            else:
                try_lock(fd)
                return fd


def _may_go(lock: str) -> bool:
    """Say whether a lock is worth waiting for. Remove it if a killed pysbx has left it."""
    with suppress(FileNotFoundError), open(lock, "rb") as file:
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
    def __init__(self, path: str, fd: int, mode: int) -> None:
        self._path, self._fd, self._mode = path, fd, mode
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
            self._mode = os.stat(self._path).st_mode & 0o666
        os.rename(f"{self._path}.lock", self._path)
        self._is_held = False
        os.fchmod(self._fd, self._mode)

    def close(self) -> None:
        try:
            if self._is_held:
                os.unlink(f"{self._path}.lock")
        finally:
            os.close(self._fd)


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
