"""Give a private copy what the real git folder has. This is the only code that writes a copy."""

import os
import stat
from contextlib import suppress

from pysbx.gitwrite.listing import ALTERNATES, UNLISTED_FOLDER, Listing, Stamp, stamp_at
from pysbx.gitwrite.memory import Memory
from pysbx.gitwrite.real import RealFolder
from pysbx.plan.files.repositories.writing import REAL_FOLDER
from pysbx.store.layout import new_name
from pysbx.store.tree import CHANGE, Tree, parent, remove_tree

MAX_FILE = 2**29  # bytes

_SKELETON = ("", "objects", "objects/info", "objects/pack", "refs", "refs/heads", "refs/tags")
_FOLDER_MODE = 0o755
_OFTEN_EMPTY = ("hooks", "info")
_STARTS_EMPTY = ("lfs", "rr-cache")  # git writes in these, so a read-only one would stop it


def is_log(path: str, own: str) -> bool:
    return path.removeprefix(own).startswith("logs/")


class Giver:
    """`scratch` is a folder beside the copy. `is_idle` says that no sandbox has the copy."""

    def __init__(
        self, scratch: str, real: Tree, copy: Tree, own: str, memory: Memory, is_idle: bool
    ) -> None:
        self.has_given = False
        self.is_done = True  # false if something must be tried again later
        self._scratch, self._real, self._copy, self._own = scratch, real, copy, own
        self._memory, self._is_idle = memory, is_idle

    def give(self, wanted: Listing, found: Listing, resets: bool) -> None:
        """Without `resets`, a file that a command has changed since the last transfer stays."""
        memory = self._memory
        files = {
            path: stamp
            for path, stamp in wanted.files.items()
            if not (path.endswith(".lock") or path in _STARTS_EMPTY)
        }
        files[ALTERNATES] = UNLISTED_FOLDER
        due = {path for path, _ in files.items() ^ memory.in_real.items()}
        if resets:
            due |= memory.changed(found) | memory.doubtful | self._drop_objects()
            memory.cleaned.clear()
        else:
            due -= memory.changed(found)
        # At each moment a ref has its old value or its new one, in a file or in packed-refs.
        order = sorted(due, key=lambda path: (path not in files, path == "packed-refs", path))
        blocked = [path for path in order if not self._give(path, files.get(path))]
        if resets:
            self._drop_folders(found, wanted)
        for path in blocked:
            self.is_done &= self._give(path, files.get(path))
        for folder in sorted({*_SKELETON, *(wanted.folders.keys() & _OFTEN_EMPTY)}):
            self.is_done &= self._make_folders(folder)

    def _drop_objects(self) -> set[str]:
        """Remove the objects that commands have written. Return the paths that went with them."""
        expected = {"objects": ["info", "pack"], "objects/info": ["alternates"], "objects/pack": []}
        with suppress(FileNotFoundError, NotADirectoryError):
            if all(self._copy.names(folder) == names for folder, names in expected.items()):
                return set()
        self._remove("objects")
        return {ALTERNATES}

    def _drop_folders(self, found: Listing, wanted: Listing) -> None:
        for folder in sorted(found.folders, reverse=True):
            if not ((node := self._copy.node(folder)) and node.is_folder):
                continue
            if folder not in wanted.folders and folder not in _SKELETON:
                self._remove(folder)
            elif stat.S_IMODE(node.mode) != _FOLDER_MODE:
                self._copy.set_folder_mode(folder, _FOLDER_MODE)

    def _give(self, path: str, stamp: Stamp | None) -> bool:
        """Give a path the real file, or with no stamp remove it. Say whether that is done."""
        memory, staged = self._memory, f"{self._scratch}/{new_name()}"
        try:
            content = self._stage(path, stamp, staged) if stamp else None
        except FileNotFoundError:
            return False
        try:
            # A rebase that is under way in the sandbox keeps the steps that the real list lacks.
            if content is None or memory.cleaned.get(path) != content:
                if not self._put(path, staged if stamp else None):
                    return False
                memory.note(path, self._stamp(path), None if is_log(path, self._own) else content)
                (memory.doubtful.discard if self._is_idle else memory.doubtful.add)(path)
        finally:
            if os.path.lexists(staged):
                remove_any(staged)
        memory.in_real.pop(path, None)
        if stamp:
            memory.in_real[path] = stamp
        self.has_given = True
        return True

    def _stage(self, path: str, stamp: Stamp, staged: str) -> bytes | None:
        """Make what stands for a real path in the copy, and return its content if it is a file."""
        mode, mtime = stamp[0], stamp[3]
        if path == ALTERNATES:
            borrowed = RealFolder(self._real.root).object_folders()[1:]
            lines = [f"{folder}\n" for folder in (f"{REAL_FOLDER}/objects", *borrowed)]
            mode, content = 0o644, os.fsencode("".join(lines))
        elif stat.S_ISREG(mode) and stamp[2] <= MAX_FILE:
            with self._real.open(path) as file:
                status = os.fstat(file.fd)
                mtime, content = status.st_mtime_ns, os.read(file.fd, status.st_size)
        else:
            if stat.S_ISLNK(mode):
                os.symlink(self._real.read_link(path), staged)
            elif path.removeprefix(self._own) == "modules":
                os.mkdir(staged)  # the real one is mounted here
            else:
                os.symlink(f"{REAL_FOLDER}/{path}", staged)
            return None
        with open(staged, "xb") as new:
            os.fchmod(new.fileno(), mode & 0o777 | 0o600)
            new.write(content)
        os.utime(staged, ns=(mtime, mtime))
        return content

    def _put(self, path: str, staged: str | None) -> bool:
        if staged and not self._make_folders(parent(path)):
            return False
        try:
            if self._is_idle:
                self._replace(path, staged)
            elif not self._replace_under_lock(path, staged):
                return False
        except (FileNotFoundError, NotADirectoryError):
            return not staged
        except (IsADirectoryError, FileExistsError):
            return False
        if not staged:
            self._prune(parent(path))
        return True

    def _replace_under_lock(self, path: str, staged: str | None) -> bool:
        folder, name = self._copy.place(path, CHANGE)
        os.mknod(f"{name}.lock", dir_fd=folder)
        try:
            if is_untouched := self._stamp(path) == self._memory.in_copy.get(path):
                self._replace(path, staged)
            return is_untouched
        finally:
            folder, name = self._copy.place(path, CHANGE)
            os.unlink(f"{name}.lock", dir_fd=folder)

    def _replace(self, path: str, staged: str | None) -> None:
        is_folder = self._stamp(path) == UNLISTED_FOLDER
        # A folder that is listed may hold refs, which must not go before their turn.
        if is_folder and path.removeprefix(self._own).startswith(("refs/", "logs/")):
            if staged:
                self._prune(path)
        elif not staged or is_folder or stat.S_ISDIR(os.lstat(staged).st_mode):
            self._remove(path)
        if staged:
            folder, name = self._copy.place(path, CHANGE)
            os.rename(staged, name, dst_dir_fd=folder)

    def _stamp(self, path: str) -> Stamp | None:
        stamp = stamp_at(self._copy, path)
        return UNLISTED_FOLDER if stamp and stat.S_ISDIR(stamp[0]) else stamp

    def _remove(self, path: str) -> None:
        """A folder is only moved out while a command may still hold a descriptor inside it."""
        if not (node := self._copy.node(path)):
            return
        if node.is_folder:
            self._copy.folder(path, CHANGE)  # a folder must be writable to get another parent
            self._copy.forget(path)
        folder, name = self._copy.place(path, CHANGE)
        if not node.is_folder:
            os.unlink(name, dir_fd=folder)
            return
        os.rename(name, gone := f"{self._scratch}/{new_name()}", src_dir_fd=folder)
        if self._is_idle:
            remove_any(gone)

    def _make_folders(self, path: str) -> bool:
        if node := self._copy.node(path):
            return node.is_folder
        if not self._make_folders(parent(path)):
            return False
        folder, name = self._copy.place(path, CHANGE)
        with suppress(FileExistsError):
            os.mkdir(name, _FOLDER_MODE, dir_fd=folder)
        return True

    def _prune(self, path: str) -> None:
        with suppress(OSError):
            while path not in _SKELETON:
                folder, name = self._copy.place(path, CHANGE)
                os.rmdir(name, dir_fd=folder)
                path = parent(path)


def remove_any(path: str) -> None:
    (remove_tree if stat.S_ISDIR(os.lstat(path).st_mode) else os.unlink)(path)
