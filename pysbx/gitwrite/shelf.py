"""The copies that the store keeps of one checkout's git folder. Each sandbox has one to itself."""

import os
from contextlib import suppress

from pysbx._records import Alert
from pysbx.gitwrite.mirror import Mirror
from pysbx.gitwrite.stamps import forget_stamps
from pysbx.plan.files.repositories.writing import REAL_FOLDER
from pysbx.policy.git_write import GitCopy
from pysbx.store.fields import digest, read_fields, remove_file, write_fields
from pysbx.store.layout import Store, is_still_at, try_lock, unlock
from pysbx.store.tree import Tree

IN_USE = "in-use"  # a file in a lease's folder, which a killed run leaves there
RECOVERED = "recovered"  # a kind of Alert, about an earlier run

_UNTOLD = "untold"  # alerts that came after a sandbox's last command


def shelf_of(store: Store, repository: GitCopy) -> str:
    return f"{store.path}/git/{digest(os.fsencode(f'{repository.common}/{repository.own}'))}"


def folders_on(shelf: str) -> list[str]:
    with suppress(FileNotFoundError):
        return [f"{shelf}/{name}" for name in sorted(os.listdir(shelf)) if name[:4] != "held"]
    return []


def lock_folder(folder: str) -> int | None:
    """Make a lease's folder if need be, and lock it. Return None if a sandbox has it."""
    while True:
        with suppress(FileNotFoundError):  # its last user has just removed it
            if not os.path.isdir(f"{folder}/copy"):
                os.makedirs(f"{folder}/copy", 0o755, exist_ok=True)
            fd = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
            if not try_lock(fd):
                os.close(fd)
                return None
            if is_still_at(fd, folder) and os.path.isdir(f"{folder}/copy"):
                return fd
            unlock(fd)


def is_unfinished(folder: str) -> bool:
    """Say whether a run that had a lease has not given it back. 0.2 left no mark either way."""
    return os.path.exists(f"{folder}/{IN_USE}") or not os.path.exists(f"{folder}/stamps")


def folder_for(lease: str, top: GitCopy, repository: GitCopy) -> str:
    """Return the folder of a mirror in a lease. `repository` is `top`, or a submodule of it."""
    below = repository.common[len(top.common) :]
    return f"{lease}/submodules/{digest(os.fsencode(below))}" if below else lease


def mirror_in(lease: str, top: GitCopy, repository: GitCopy) -> Mirror:
    os.makedirs(f"{(folder := folder_for(lease, top, repository))}/copy", 0o755, exist_ok=True)
    return Mirror(folder, repository.common, REAL_FOLDER + repository.common[len(top.common) :])


def leave_untold(folder: str, alerts: list[Alert]) -> None:
    write_fields(f"{folder}/{_UNTOLD}", [field for alert in alerts for field in alert])


def take_untold(folder: str) -> list[Alert]:
    if fields := read_fields(file := f"{folder}/{_UNTOLD}"):
        remove_file(file)
    return list(map(Alert, fields[::3], fields[1::3], fields[2::3]))


def fork_mirror(source: str, folder: str) -> None:
    """Make a new folder with the same changes waiting in it as in a draft's, if that has a copy."""
    from pysbx.store.copying import copy_layer

    if not (about := read_fields(f"{source}/about")):
        return
    if is_unfinished(source):
        forget_stamps(source, about[0])
    os.mkdir(folder, 0o700)
    for name in filter(lambda name: os.path.isdir(f"{source}/{name}"), ("copy", "base")):
        with Tree(f"{source}/{name}", widens=True) as tree:
            copy_layer(tree, f"{folder}/{name}")
    for name in ("about", "rules", "guarded"):
        write_fields(f"{folder}/{name}", read_fields(f"{source}/{name}"))
    forget_stamps(folder, about[0])
