"""The files of the real git folder that git has no command to write. It takes git's own locks.

An earlier command may have made the repository, so no link in it is followed.
"""

import errno
import os
import stat
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from io import BufferedWriter

from pysbx._native.calls import O_PATH
from pysbx._text import printable
from pysbx.gitwrite.errors import ConflictError, RefusedError
from pysbx.paths.placeholder_kinds import is_placeholder
from pysbx.store.fields import remove_file
from pysbx.store.layout import new_name, try_lock
from pysbx.store.tree import parent, remove_tree

_PATIENCE = 2  # seconds for which another git may hold a lock
_MAX_ALTERNATES = 64
_MAX_READ = 2**30  # bytes
_FOLDER = O_PATH | os.O_DIRECTORY | os.O_NOFOLLOW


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

    def make(self, folders: Iterable[str], files: dict[str, bytes]) -> None:
        """Make a new repository or worktree. The top folder may be there, as a placeholder."""
        os.makedirs(self.path, exist_ok=True)
        if is_placeholder(os.stat(self.path).st_mode, 0):
            os.chmod(self.path, os.stat(os.path.dirname(self.path)).st_mode & 0o2755 | 0o700)
        for folder in folders:
            with self._place(f"{folder}/", makes=True):
                pass
        for path, content in files.items():
            with self.locked(path) as lock:
                if self.read(path) is None:
                    lock.commit(content)

    def require_free(self, path: str) -> None:
        """Wait until no git has a file locked. Refuse a path on which lies a link or a FIFO."""
        deadline = time.monotonic() + _PATIENCE
        while os.path.lexists(f"{self.path}/{path}.lock"):
            self._wait_for_lock(path, deadline)
        way = self.path
        for name in path.split("/"):
            try:
                mode = os.lstat(way := f"{way}/{name}").st_mode
            except OSError:
                return
            if not (stat.S_ISREG(mode) or stat.S_ISDIR(mode)):
                raise RefusedError(f"{printable(way)} is a link, or no ordinary file")

    def remove_folder(self, path: str) -> None:
        with suppress(FileNotFoundError), self._place(path) as place:
            remove_tree(place)
        self._prune(parent(path))

    @contextmanager
    def locked(self, path: str) -> Iterator["Lock"]:
        lock = self._take_lock(path)
        try:
            yield lock
        finally:
            lock.close()
            self._prune(parent(path))

    def write(self, path: str, content: bytes | None) -> None:
        with self.locked(path) as lock:
            lock.commit(content)

    def append(self, path: str, lines: list[bytes], in_place_of: bytes) -> None:
        """Add lines to a log, after taking back the last ones that end in `in_place_of`."""
        with self._place(path, makes=True) as place:
            flags = os.O_RDWR | os.O_APPEND | os.O_CREAT
            with open(_open(place, flags, self._file_mode()), "wb") as file:
                size = os.fstat(fd := file.fileno()).st_size
                tail = os.pread(fd, 2**16, max(size - 2**16, 0))
                while tail.endswith(in_place_of):
                    shorter = tail[: tail.rfind(b"\n", 0, -1) + 1]
                    size, tail = size - len(tail) + len(shorter), shorter
                    os.ftruncate(fd, size)
                file.writelines(lines)

    def add(self, files: Iterable[tuple[str, Iterable[bytes]]]) -> None:
        """Make read-only files that are named after their content, and sync them."""
        for path, pieces in files:
            with ExitStack() as owner:
                if (begun := self._begin_object(path, owner)) is None:
                    continue
                place, file = begun
                os.fchmod(file.fileno(), self._file_mode() & 0o444)
                file.writelines(pieces)
                file.flush()
                os.fsync(file.fileno())
                os.rename(file.name, place)

    def _begin_object(self, path: str, owner: ExitStack) -> tuple[str, BufferedWriter] | None:
        """Return an object's place and a temporary file beside it, or None if it is there."""
        deadline = time.monotonic() + _PATIENCE
        while True:
            try:
                place = owner.enter_context(self._place(path, makes=True))
                if os.path.lexists(place):
                    with suppress(OSError):  # or git's gc could take it for long unused
                        os.utime(place, follow_symlinks=False)
                    return None
                temporary = f"{parent(place)}/tmp_obj_{new_name()}"  # git's gc knows this name
                owner.callback(remove_file, temporary)
                return place, owner.enter_context(open(temporary, "xb"))
            except FileNotFoundError:  # git removes each empty folder when it repacks
                if time.monotonic() > deadline:
                    raise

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
                    self._wait_for_lock(path, deadline)
                else:
                    owner.callback(os.close, fd)
                    try_lock(fd)
                    return Lock(place, fd, mode, owner.pop_all())

    def _wait_for_lock(self, path: str, deadline: float) -> None:
        if time.monotonic() > deadline:
            raise ConflictError(f"another git holds {printable(f'{self.path}/{path}')}.lock")
        time.sleep(0.005)


def _open(path: str, flags: int, mode: int = 0) -> int:
    return os.open(path, flags | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY, mode)


def is_abandoned(lock: str) -> bool:
    """Say whether a lock file is one that a killed pysbx has left."""
    with suppress(OSError), open(lock, "rb", opener=_open) as file:
        is_ours = os.fstat(file.fileno()).st_mode & stat.S_ISVTX
        return bool(is_ours) and try_lock(file.fileno())
    return False


class Lock:
    def __init__(self, path: str, fd: int, mode: int, owner: ExitStack) -> None:
        self._path, self._fd, self._mode, self._owner = path, fd, mode, owner
        self._is_held = True

    def fill(self, content: bytes, mtime: int | None = None) -> None:
        """Write and sync what the file is to hold. It takes effect at `commit`."""
        with open(self._fd, "wb", closefd=False) as file:
            file.write(content)
        if mtime is not None:
            os.utime(self._fd, ns=(mtime, mtime))
        os.fsync(self._fd)

    def commit(self, content: bytes | None) -> None:
        """Give the locked file this content, or with None remove it."""
        if content is None:
            with suppress(FileNotFoundError):
                os.unlink(self._path)
        else:
            self.fill(content)
            self.finish()

    def finish(self) -> os.stat_result:
        """Put what `fill` wrote in the file's place."""
        with suppress(OSError):
            os.rmdir(self._path)  # git leaves the folders of deleted refs
        with suppress(FileNotFoundError):
            if stat.S_ISLNK(mode := os.lstat(self._path).st_mode):
                raise RefusedError("the real one is a symlink")  # so it has not been read
            self._mode = mode & 0o666
        os.rename(f"{self._path}.lock", self._path)
        self._is_held = False
        os.fchmod(self._fd, self._mode)
        return os.fstat(self._fd)

    def close(self) -> None:
        with self._owner:
            if self._is_held:
                os.unlink(f"{self._path}.lock")
