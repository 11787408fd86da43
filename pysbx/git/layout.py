"""Find repositories, and their parts, by the rules of gitrepository-layout(5)."""

import os
from collections.abc import Iterator
from typing import NamedTuple

from pysbx.git.reading import entries_of, read_pointer, real_path, too_much
from pysbx.paths.resolve import parent_of

MAX_ENTRIES = 16384


class Repository(NamedTuple):
    git_folder: str
    checkout: str | None  # the folder whose `.git` leads to it; a bare one has none


def repositories_at(folder: str) -> Iterator[Repository]:
    """Yield the repository that a folder's `.git` leads to, and then the folder if it is one."""
    if os.access(f"{folder}/.git", os.F_OK):
        yield Repository(git_folder_of(folder), folder)
    if is_git_folder(folder):
        yield Repository(folder, None)


def git_folder_of(checkout: str) -> str:
    dot_git = os.path.join(checkout, ".git")
    return read_pointer(dot_git, "gitdir: ") or dot_git


def folders_above(folder: str) -> Iterator[str]:
    while folder != "/":
        folder = parent_of(folder)
        yield folder


def repository_in_environment(workspace: str) -> Repository | None:
    """Return the repository that GIT_DIR or GIT_WORK_TREE makes the caller's git use."""
    git_folder, checkout = os.environ.get("GIT_DIR"), os.environ.get("GIT_WORK_TREE")
    if not (git_folder or checkout):
        return None
    git_folder = os.path.join(workspace, git_folder or ".git")
    git_folder = read_pointer(git_folder, "gitdir: ") or git_folder
    return Repository(git_folder, real_path(os.path.join(workspace, checkout or "")))


def is_git_folder(folder: str) -> bool:
    """Say whether git may take a folder for a git folder. HEAD can be a dangling symlink."""
    return has(folder, "HEAD") and (
        has(folder, "commondir") or (has(folder, "objects") and has(folder, "refs"))
    )


def has(folder: str, name: str) -> bool:
    return os.path.lexists(f"{folder}/{name}")


def common_folder(git_folder: str) -> str:
    """Return the folder that has the configuration and hooks, which linked worktrees share."""
    return read_pointer(f"{git_folder}/commondir") or git_folder


def all_entries(folder: str) -> list[os.DirEntry[str]]:
    entries = entries_of(folder, MAX_ENTRIES + 1)
    if len(entries) > MAX_ENTRIES:
        raise too_much(folder, f"{MAX_ENTRIES:,} entries")
    return entries


def linked_worktrees(common: str) -> Iterator[tuple[str, str]]:
    """Yield the git folder and the checkout of each linked worktree."""
    for entry in all_entries(f"{common}/worktrees"):
        if dot_git := read_pointer(f"{entry.path}/gitdir"):
            yield entry.path, os.path.dirname(dot_git)


def module_settings(git_folder: str) -> list[str]:
    """Return the settings files that submodules at any depth may have."""
    folders = [git_folder]
    for folder in folders:
        if len(folders) > MAX_ENTRIES:
            raise too_much(f"{git_folder}/modules", f"{MAX_ENTRIES:,} entries")
        folders += module_folders(folder)
    return [f"{each}/{name}" for each in folders[1:] for name in ("config", "config.worktree")]


def module_folders(git_folder: str) -> Iterator[str]:
    """Yield the git folders of submodules. A name with slashes makes nested folders."""
    pending = [f"{git_folder}/modules"]
    for folder in pending:
        if has(folder, "HEAD"):
            yield folder
        elif len(pending) > MAX_ENTRIES:
            raise too_much(pending[0], f"{MAX_ENTRIES:,} entries")
        else:
            entries = all_entries(folder)
            pending += [each.path for each in entries if each.is_dir(follow_symlinks=False)]
