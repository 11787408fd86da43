"""The rules that nobody has to write: .git and its kin stay read-only."""

import os
import stat

from pysbx.paths.resolve import is_within, may_be_placeholder, resolve
from pysbx.plan.files import git
from pysbx.plan.files.rules import PolicyBuilder

# Programs outside the sandbox take hooks, instructions or credential helpers from these.
PROTECTED_NAMES = (".git", ".agents", ".codex", ".aws")

_METADATA_FIX = "put the real folder in the link's place, or pass --no-protect-metadata"


def protect_metadata(builder: PolicyBuilder) -> None:
    """Make .git and its kin read-only at the top of each writable folder."""
    seen: set[str] = set()
    workspace, tmpdir = builder.profile.workspace, os.environ.get("TMPDIR", "")
    shared = {"/", "/tmp"}
    if tmpdir.startswith("/"):
        shared |= {os.path.realpath(tmpdir)} - {workspace}
    for root, (rule, place) in builder.rules.items():
        if rule.access != "write" or place.kind not in ("folder", "unsearchable"):
            continue
        # Placeholders would be litter in a shared folder, and noise inside the metadata itself.
        is_shared = root in shared or (rule.temporary and root != workspace)
        is_project = not (is_shared or _is_metadata(root))
        for name in PROTECTED_NAMES:
            path = os.path.join(root, name)
            if is_project or _has_content(path):
                _protect_unless_granted(builder, path, f"{name} is protected")
        if is_project or (root == workspace and is_shared):
            _protect_checkout(builder, root, seen)


def _has_content(path: str) -> bool:
    """Say whether a path is a file or a folder with something in it.

    An empty one, or one that holds only placeholders, may be another sandbox's and about to go.
    """
    try:
        status = os.lstat(path)
        if not stat.S_ISDIR(status.st_mode):
            return stat.S_ISREG(status.st_mode) and status.st_size > 0
        with os.scandir(path) as entries:
            return any(map(_is_lasting, entries))
    except OSError as error:
        return isinstance(error, PermissionError) and os.path.isdir(path)


def _is_lasting(entry: os.DirEntry[str]) -> bool:
    try:
        return not may_be_placeholder(entry.stat(follow_symlinks=False).st_mode)
    except FileNotFoundError:
        return False


def _is_metadata(path: str) -> bool:
    return "/.git/" in path or os.path.basename(path) in PROTECTED_NAMES


def _is_granted(builder: PolicyBuilder, path: str) -> bool:
    return path in builder.rules and builder.rules[path][0].access == "write"


def _protect_unless_granted(builder: PolicyBuilder, path: str, origin: str) -> None:
    if not _is_granted(builder, path):
        builder.protect(path, origin, "metadata", _METADATA_FIX)


def _protect_checkout(builder: PolicyBuilder, root: str, seen: set[str]) -> None:
    checkouts = [root]
    for checkout in checkouts:
        dot_git = f"{checkout}/.git"
        if checkout != root:
            _protect_empty_submodule(builder, checkout, root)
        if not _may_exist(dot_git):
            continue
        if checkout != root:
            _protect_unless_granted(builder, dot_git, "a submodule's .git is protected")
        if (real := os.path.realpath(checkout)) in seen:
            continue
        seen.add(real)
        git_folder = git.read_pointer(dot_git, "gitdir: ")
        if git_folder and not _is_granted(builder, dot_git):
            _protect_git_folders(builder, git_folder, f"{dot_git} points to it")
        folders = git.submodule_folders(checkout, git_folder or dot_git)
        checkouts += [folder for folder in folders if is_within(folder, root)]


def _may_exist(path: str) -> bool:
    try:
        os.lstat(path)
    except OSError as error:
        return isinstance(error, PermissionError)
    return True


def _protect_empty_submodule(builder: PolicyBuilder, folder: str, root: str) -> None:
    """Make the folder of a submodule that is not checked out read-only, and `.gitmodules` too.

    `git status` would obey the configuration of a repository that a command made there. A
    placeholder for just its `.git` would make git fail.
    """
    if _has_content(folder) or _is_granted(builder, f"{root}/.git") or _is_granted(builder, folder):
        return
    place = resolve(folder)
    if place.kind == "folder" and not place.links:
        _protect_unless_granted(builder, folder, "a submodule that is not checked out is protected")
        if os.path.lexists(listing := f"{root}/.gitmodules"):
            _protect_unless_granted(
                builder, listing, "it names a submodule that is not checked out"
            )


def _protect_git_folders(builder: PolicyBuilder, git_folder: str, origin: str) -> None:
    common = git.read_pointer(f"{git_folder}/commondir")
    folders = [common, git_folder] if common else [git_folder]
    real = {resolve(folder).path for folder in folders}
    for folder in folders:
        grant, entry = builder.policy.deciding(resolve(folder).path)
        if not (entry.access == "write" and (grant in real or grant.endswith("/.git"))):
            builder.protect(folder, origin, "metadata", _METADATA_FIX)
