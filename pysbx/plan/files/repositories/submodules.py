"""Keep a command from putting a repository of its own where git expects a submodule."""

import os

from pysbx.git.config import Setting, parse_config
from pysbx.git.reading import read_start
from pysbx.paths.resolve import is_within, resolve
from pysbx.plan.files.repositories.guard import Guard, can_exist, has_content

_MAX_GITMODULES_BYTES = 2**20
_MAX_LISTED = 4096
_MAX_LISTED_DEPTH = 32

DOT_GIT = "a submodule's .git is protected"


def listed_paths(checkout: str) -> list[str]:
    """Return the paths in `.gitmodules`. A command can edit it, so it only adds to the index."""
    content = read_start(f"{checkout}/.gitmodules", _MAX_GITMODULES_BYTES)
    paths = [each.value for each in parse_config(content) if each.key.endswith(".path")]
    return [path for path in paths[:_MAX_LISTED] if path.count("/") < _MAX_LISTED_DEPTH]


def configured_paths(settings: list[Setting]) -> list[str]:
    """Return the names of the submodules in a configuration. A name is usually the path."""
    return [each.subsection for each in settings if each.key.startswith("submodule.")]


def folders_in(checkout: str, paths: list[str]) -> list[str]:
    """Return the folders at `paths`, without those that could not be submodules of `checkout`."""
    folders = dict.fromkeys(os.path.normpath(os.path.join(checkout, path)) for path in paths)
    return [
        folder
        for folder in folders
        if folder != checkout and is_within(folder, checkout) and "\0" not in folder
        if can_exist(folder)
    ]


def protect_gitlink(guard: Guard, folder: str, checkout: str, is_sparse: bool) -> None:
    """Protect a gitlink's `.git`, or its whole folder if the submodule is not checked out.

    The host can then still check it out, which git does only into an empty folder.
    """
    guard.count(folder, is_cheap=True)
    if has_content(folder):
        guard.protect(f"{folder}/.git", DOT_GIT)
        return
    place = resolve(folder)
    if place.links or place.kind not in ("folder", "missing") or folder in guard.grants:
        guard.protect(f"{folder}/.git", DOT_GIT)
    elif guard.is_writable(folder):
        # If the folder itself appeared, git would stop counting it as left out of the checkout.
        held = place.absent[0] if is_sparse and place.absent else folder
        guard.protect(held, "a submodule that is not checked out is protected", "folder")
        listing = f"{checkout}/.gitmodules"
        if listing not in guard.policy.entries and os.path.lexists(listing):
            guard.protect(listing, "it names a submodule that is not checked out")
