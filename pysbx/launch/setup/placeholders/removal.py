"""Remove the placeholders that no run wants any more, and never anything else."""

import os
import stat
from collections.abc import Iterable, Mapping
from contextlib import suppress

from pysbx._native.calls import open_exact
from pysbx.launch.setup.placeholders import locks, others
from pysbx.paths.placeholder_kinds import FOLDER_MODE
from pysbx.paths.resolve import is_placeholder_at, parent_of
from pysbx.plan.files.policy import FilePolicy, rebase
from pysbx.policy.model import Stack


def remove_unwanted(paths: Iterable[str], first_pid: int | None = None) -> bool:
    """Remove the placeholders at these paths, and say whether none had to be left for later.

    One that another run has locked is that run's to remove. See `others` for `first_pid`.
    """
    by_folder: dict[str, list[str]] = {}
    for path in filter(is_placeholder_at, paths):
        by_folder.setdefault(parent_of(path), []).append(path)
    mounted = others.MountPoints(first_pid)
    is_clean = True
    for folder in sorted(by_folder, reverse=True):
        try:
            parent = open_exact(folder, locks.FOLDER)
        except OSError:
            is_clean = False
            continue
        try:
            locks.announce_removal(parent)
            for path in _unwanted(parent, folder, by_folder[folder]):
                if path in mounted:
                    is_clean = False
                else:
                    with suppress(FileNotFoundError, PermissionError):
                        _remove(parent, path)
        except OSError:
            is_clean = False
        finally:
            with suppress(OSError):
                locks.unlock(parent)
            os.close(parent)
    return is_clean


def remove_from_layers(policy: FilePolicy, stacks: Mapping[str, Stack]) -> None:
    """Remove the placeholders that stage two has made in private layers, now that none is mounted.

    Where the real folder has that path, it has taken the place of a deletion, which is put back.
    """
    paths: dict[str, bool] = {}
    for restricted in policy.entries:
        if policy.is_layered(path := restricted):
            place = policy.boundary_of(parent_of(path))
            real, below = policy.layered[place]
            while path != place:
                in_layer = rebase(path, place, stacks[real].upper + below)
                if is_placeholder_at(in_layer):
                    paths[in_layer] = os.path.lexists(rebase(path, place, real + below))
                path = parent_of(path)
    for path in sorted(paths, reverse=True):
        with suppress(OSError):
            parent = open_exact(parent_of(path), locks.FOLDER)
            try:
                _remove(parent, path)
                if paths[path]:
                    os.mknod(os.path.basename(path), stat.S_IFCHR, 0, dir_fd=parent)
            finally:
                os.close(parent)


def _unwanted(parent: int, folder: str, paths: list[str]) -> list[str]:
    """Return the paths that nobody has locked, on their folder or on any above it."""
    fd = parent
    while True:
        if fd >= 0 and locks.is_any_wanted(fd):
            start = len(folder.rstrip("/")) + 1
            paths = [path for path in paths if not locks.is_wanted(fd, path[start:])]
        if fd not in (parent, -1):
            os.close(fd)
        if folder == "/" or not paths:
            return paths
        folder = parent_of(folder)
        try:
            fd = os.open(folder, locks.FOLDER)
        except PermissionError:
            fd = -1


def _remove(parent: int, path: str) -> None:
    name = os.path.basename(path)
    status = os.lstat(name, dir_fd=parent)
    if stat.S_ISDIR(status.st_mode):
        _remove_folder(parent, name)
        return
    # An editor may save over it at any moment. So it is looked at again under a name of our own.
    aside = f".pysbx-{os.urandom(6).hex()}"
    if not is_placeholder_at(path):
        return
    os.rename(name, aside, src_dir_fd=parent, dst_dir_fd=parent)
    if not is_placeholder_at(f"{parent_of(path)}/{aside}"):
        try:
            os.link(aside, name, src_dir_fd=parent, dst_dir_fd=parent, follow_symlinks=False)
        except FileExistsError:
            pass  # it has been saved once more
        except OSError:
            os.rename(aside, name, src_dir_fd=parent, dst_dir_fd=parent)
            return
    os.unlink(aside, dir_fd=parent)


def _remove_folder(parent: int, name: str) -> None:
    """Remove a placeholder folder, or make an ordinary one of it if somebody has filled it."""
    fd = os.open(name, locks.FOLDER | os.O_NOFOLLOW, dir_fd=parent)
    try:
        if os.fstat(fd).st_mode & 0o1777 != FOLDER_MODE:
            return
        try:
            os.rmdir(name, dir_fd=parent)
        except OSError:
            if not all(is_placeholder_at(f"/proc/self/fd/{fd}/{each}") for each in os.listdir(fd)):
                os.fchmod(fd, os.fstat(parent).st_mode & 0o2755 | 0o700)  # as private as its parent
    finally:
        os.close(fd)
