"""The folder in the store that is a workspace's /tmp. Parallel runs share it."""

import os
from contextlib import suppress

from pysbx.paths.state import short_way_to
from pysbx.store.layout import Store, hold_folder, try_lock, unlock


class LastingTmp:
    def __init__(self, store: Store, workspace: str) -> None:
        self._store = store
        # The lock is on the outer folder, which no command can see, and so cannot lock or chmod.
        self._outer = f"{store.shelf(workspace)}/tmp"
        self.folder = f"{self._outer}/files"

    def exists(self) -> bool:
        return os.path.isdir(self._outer)

    def hold(self) -> int:
        """Make the folder if it is missing, and return a lock that keeps `remove` from it."""
        lock = hold_folder(self._outer)
        try:
            os.makedirs(self.folder, exist_ok=True)
            os.chmod(self.folder, 0o1777)
        except BaseException:
            unlock(lock)
            raise
        return lock

    def make_short_way(self) -> None:
        if not os.path.islink(link := short_way_to(self.folder)):
            os.makedirs(os.path.dirname(link), exist_ok=True)
            with suppress(FileExistsError):
                os.symlink(os.path.relpath(self.folder, os.path.dirname(link)), link)

    def remove(self) -> bool:
        """Remove it, unless a run is using it. Say whether it was removed."""
        lock = os.open(self._outer, os.O_RDONLY | os.O_DIRECTORY)
        try:
            if not try_lock(lock):
                return False
            # Whoever empties the trash locks the top folder, so that must not be this one.
            if os.path.lexists(self.folder):
                self._store.throw_away(self.folder)
            with suppress(FileNotFoundError):
                os.unlink(short_way_to(self.folder))
            os.rmdir(self._outer)
            return True
        finally:
            unlock(lock)
