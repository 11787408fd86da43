"""Remember what came from a sandbox, and must not later pass for the user's own.

These are the remotes that a command added, the versions of protected files that it brought, and
the commits at which it cut a history short. The notes belong to no workspace, so they outlast a
rename and `pysbx clean`.
"""

import os
from collections.abc import Iterable

from pysbx.paths.state import store_folder
from pysbx.store.fields import digest, remove_file


def note(names: Iterable[str]) -> None:
    for name in names:
        os.makedirs(os.path.dirname(file := _file_of(name)), exist_ok=True)
        with open(file, "wb") as empty:
            os.fsync(empty.fileno())


def has(name: str) -> bool:
    return os.path.lexists(_file_of(name))


def forget(name: str) -> None:
    remove_file(_file_of(name))


def _file_of(name: str) -> str:
    return f"{store_folder()}/git/unreviewed/{digest(os.fsencode(name))}"
