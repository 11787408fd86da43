"""The store's folders, its format, and the locks that tell live runs from dead ones.

    format                       FORMAT. A store with another is refused
    checked                      the device number of the file system that was found fit
    runs/ID, runs/ID.lock        one run's work folders, which any call removes once it is unlocked
    git/KEY/ID/                  one sandbox's copy of a git folder, in copy/, with notes on it.
                                 0.2 kept those in Python's marshal format, as `memory` and `watch`
    trash/                       folders that are being removed
    workspaces/KEY/drafts/NAME/  a draft
        files/, image/           the upper layers over the workspace, and over the image in `rootfs`
        git/                     its own copy of the git folder
        about                    the workspace's path, the time of creation in ns, and its inode
        root                     the real folder of a draft that pysbx has made itself
        baseline, bases/         the host's state at each touched path, and its text files' content
        rules/                   the file rules of each policy that the draft ran under
        guard, lease             the locks of the `pysbx draft` commands, and of a sandbox
        started, applying, *.modes   notes of work in progress, from which the next call recovers
    workspaces/KEY/undo/undo@N/  the draft that reverses an operation. A socket is a deletion
        what, git-changes, pack  its name; the old refs and index entries in JSON; their objects
    workspaces/KEY/layers/KEY/   a private layer, over the folder that its file `path` names
        ID/, ID.uses             one run's layer, and the layers beneath it while that run lasts
        stack                    the finished layers, topmost first. Unmounted ones are merged

A KEY is the first half of the SHA-256 of a real path, in hex. The small files are lists of texts,
each ended by a NUL. The layers have the kernel's format: a deletion is a character device 0:0, and
a replaced folder has the attribute `user.overlay.opaque`.
"""

import fcntl
import os
import stat
from typing import Self

from pysbx._errors import SHORTAGES, ErrorKind, SandboxError, shortage
from pysbx.paths.state import store_folder
from pysbx.store.fields import digest, read_fields, remove_file
from pysbx.store.tree import ORIGIN, remove_tree

FORMAT = 1

_ELSEWHERE = "set XDG_STATE_HOME to a folder on a local disk (ext4, XFS, Btrfs or the like)"
_NO_UPPER_LAYER = (
    *("9p", "afs", "ceph", "cifs", "ecryptfs", "exfat", "fuse", "fuseblk", "lustre"),
    *("nfs", "nfs4", "overlay", "smb3", "vfat"),
)


class Store:
    def __init__(self) -> None:
        """Find the store, and refuse one of another format. Nothing on disk changes."""
        self.path = os.path.realpath(store_folder())
        try:
            with open(f"{self.path}/format", "rb", buffering=0) as file:
                found = file.read(20).strip().decode(errors="replace")
        except FileNotFoundError:
            return
        if found != str(FORMAT):
            raise SandboxError(
                f"the store {self.path} has the format {found!r}, and this pysbx reads only "
                f"format {FORMAT}.",
                fix="upgrade pysbx, or set XDG_STATE_HOME to another folder",
            )

    def shelf(self, workspace: str) -> str:
        """Return the folder of one workspace's drafts and private layers."""
        return f"{self.path}/workspaces/{digest(os.fsencode(workspace))}"

    def make_folders(self) -> None:
        if not os.path.isdir(self.path):
            os.makedirs(os.path.dirname(self.path), exist_ok=True)
            os.makedirs(self.path, 0o700, exist_ok=True)
        status = os.stat(self.path)
        if status.st_uid != os.geteuid():
            raise SandboxError(
                f"the store {self.path} belongs to another user.",
                fix="set XDG_STATE_HOME to a folder of your own",
                kind="host",
            )
        if stat.S_IMODE(status.st_mode) != 0o700:
            os.chmod(self.path, 0o700)
        for name in {"runs", "trash", "workspaces"}.difference(os.listdir(self.path)):
            os.makedirs(f"{self.path}/{name}", 0o700, exist_ok=True)

    def prepare(self) -> None:
        """Make the store if it is missing, and check that it can hold upper layers."""
        self.make_folders()
        status = os.stat(self.path)
        if read_fields(f"{self.path}/checked") == [str(status.st_dev)]:
            return
        self.check_file_system()
        with Run(self) as run:
            self._try_upper_layer(run.folder)
            for name, content in (("format", f"{FORMAT}\n"), ("checked", f"{status.st_dev}\0")):
                with open(f"{run.folder}/{name}", "wb") as file:
                    file.write(content.encode())
                    file.flush()
                    os.fsync(file.fileno())
                os.replace(f"{run.folder}/{name}", f"{self.path}/{name}")

    def check_file_system(self) -> None:
        existing = self.path
        while not os.path.exists(existing):
            existing = os.path.dirname(existing)
        if (kind := file_system_of(existing)).partition(".")[0] in _NO_UPPER_LAYER:
            raise self._unfit(f"is on {kind}")

    def _try_upper_layer(self, folder: str) -> None:
        try:
            os.setxattr(folder, ORIGIN, b"")
        except OSError as error:
            raise self._unfit(f"takes no extended attributes ({error.strerror})") from None

    def _unfit(self, why: str) -> SandboxError:
        return SandboxError(
            f"the store {self.path} {why}, so it cannot hold the layers of an overlay.",
            fix=_ELSEWHERE,
            kind="host",
        )

    def throw_away(self, folder: str) -> None:
        """Take a folder from its place in one step, and then remove it."""
        os.rename(folder, trash := f"{self.path}/trash/{new_name()}")
        _empty_trash(trash)

    def is_live(self, run: str) -> bool:
        try:
            fd = os.open(f"{self.path}/runs/{run}.lock", os.O_RDONLY)
        except FileNotFoundError:
            return False
        try:
            return not try_lock(fd, fcntl.LOCK_SH)
        finally:
            unlock(fd)

    def reclaim(self) -> None:
        """Remove what killed runs have left. What cannot be removed now waits for a later call."""
        for kind, reclaim_one in (("runs", _reclaim_run), ("trash", _empty_trash)):
            if os.path.isdir(folder := f"{self.path}/{kind}"):
                for name in os.listdir(folder):
                    try:
                        reclaim_one(f"{folder}/{name}")
                    except OSError:
                        continue


class Run:
    """A scratch folder in the store. It is reclaimed once no process holds its `lock`."""

    def __init__(self, store: Store) -> None:
        while True:
            self.name = new_name()
            self.folder = f"{store.path}/runs/{self.name}"
            if (lock := lock_file(f"{self.folder}.lock")) is not None:
                break
        self.lock = lock
        try:
            os.mkdir(self.folder, 0o700)
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        try:
            _remove_run(self.folder)
        finally:
            unlock(self.lock)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _reclaim_run(lock: str) -> None:
    if lock.endswith(".lock"):
        fd = os.open(lock, os.O_RDONLY)
        try:
            if try_lock(fd):
                _remove_run(lock.removesuffix(".lock"))
        finally:
            unlock(fd)


def _remove_run(folder: str) -> None:
    if os.path.lexists(folder):
        remove_tree(folder)
    remove_file(f"{folder}.lock")


def _empty_trash(folder: str) -> None:
    try:
        fd = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    except FileNotFoundError:
        return  # another call has removed it
    try:
        if try_lock(fd) and os.path.lexists(folder):
            remove_tree(folder)
    finally:
        unlock(fd)


def new_name() -> str:
    return os.urandom(8).hex()


def try_lock(fd: int, kind: int = fcntl.LOCK_EX) -> bool:
    try:
        fcntl.flock(fd, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def lock_file(path: str) -> int | None:
    """Make a file if need be, and wait for its lock. Return None if it has gone by then."""
    fd = os.open(path, os.O_RDONLY | os.O_CREAT, 0o600)
    try:
        fcntl.flock(fd, fcntl.LOCK_EX)
        if is_still_at(fd, path):
            return fd
    except BaseException:
        unlock(fd)
        raise
    unlock(fd)
    return None


def hold_folder(folder: str, kind: int = fcntl.LOCK_SH) -> int:
    """Make a folder if it is missing, and return a lock on it."""
    while True:
        os.makedirs(folder, 0o700, exist_ok=True)
        lock = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
        try:
            fcntl.flock(lock, kind)
            if is_still_at(lock, folder):
                return lock
        except BaseException:
            unlock(lock)
            raise
        unlock(lock)


def is_still_at(fd: int, path: str) -> bool:
    try:
        return os.path.samestat(os.fstat(fd), os.stat(path))
    except FileNotFoundError:
        return False


def unlock(fd: int) -> None:
    """Give up a lock, even if a child that another thread has forked shares the descriptor."""
    fcntl.flock(fd, fcntl.LOCK_UN)
    os.close(fd)


def file_system_of(path: str) -> str:
    device = os.stat(path).st_dev
    numbers = f"{os.major(device)}:{os.minor(device)}"
    with open("/proc/self/mountinfo", "rb") as table:
        rows = [os.fsdecode(line).split(" ") for line in table]
    return next((row[row.index("-") + 1] for row in rows if row[2] == numbers), "")


def failure(action: str, error: OSError, fix: str = "", kind: ErrorKind = "setup") -> SandboxError:
    """Return the error for an action that the kernel refused."""
    if error.errno in SHORTAGES:
        return shortage(error.errno, action)
    name = os.fsdecode(error.filename) if isinstance(error.filename, str | bytes) else ""
    where = f" ({name[-200:]})" if name and not name.startswith("/proc/self/") else ""
    return SandboxError(f"cannot {action}: {error.strerror}{where}.", fix=fix, kind=kind)
