"""Tell what a repository that a command could write would make git run."""

import os
import stat
from typing import NamedTuple

from pysbx._errors import ProfileError
from pysbx._text import printable
from pysbx.git.config import Setting, parse_config
from pysbx.git.index import read_gitlinks
from pysbx.git.layout import all_entries, common_folder, git_folder_of, has
from pysbx.git.programs import HOOK_NAMES
from pysbx.git.reading import Allowance, read_pointer, real_path
from pysbx.git.sources import expand_path, user_files, with_includes
from pysbx.paths.resolve import resolve

_MAX_CONFIG_BYTES = 2**16
_MAX_USER_CONFIG_BYTES = 2**22
_MAX_INDEX_BYTES = 2**26
_MAX_REPOSITORIES = 256  # one, with its submodules

# What `git init`, `git clone` and everyday work write. Any other key counts as running a program,
# so that one which a later git adds is not missed.
_HARMLESS = {
    *("core.repositoryformatversion", "core.filemode", "core.bare", "core.logallrefupdates"),
    *("core.ignorecase", "core.symlinks", "core.precomposeunicode", "core.autocrlf", "core.eol"),
    *("core.sparsecheckout", "core.sparsecheckoutcone", "index.sparse"),
    *("extensions.objectformat", "extensions.refstorage", "extensions.worktreeconfig"),
    *("extensions.partialclone", "extensions.relativeworktrees", "init.defaultbranch"),
    *("remote.url", "remote.pushurl", "remote.fetch", "remote.push", "remote.mirror"),
    *("remote.tagopt", "remote.promisor", "remote.partialclonefilter", "remote.gh-resolved"),
    *("branch.remote", "branch.pushremote", "branch.merge", "branch.rebase", "branch.description"),
    *("branch.vscode-merge-base", "submodule.url", "submodule.active", "lfs.access"),
    *("lfs.repositoryformatversion", "user.name", "user.email", "commit.gpgsign", "tag.gpgsign"),
    *("pull.rebase", "pull.ff", "push.default", "push.autosetupremote", "gc.auto"),
}


class Hazard(NamedTuple):
    path: str
    what: str  # completes a sentence that starts with the path
    version: object  # differs if the hazard has been changed


def hazards_of(git_folder: str, checkout: str) -> tuple[list[Hazard], list[str]]:
    """Return a repository's hazards, and the paths of which one must change for them to.

    Those of its submodules are among them, since `git status` runs git in each.
    """
    hazards: list[Hazard] = []
    paths: list[str] = []
    indexes = Allowance(_MAX_INDEX_BYTES, "indexes")
    repositories = [(git_folder, checkout)]
    for folder, top in repositories:
        found, parts = _in_git_folder(folder, top)
        hazards += found
        paths += parts
        try:
            submodules = _submodules(folder, top, indexes)
        except ProfileError:
            hazards.append(Hazard(f"{folder}/index", "cannot be checked", None))
            continue
        for submodule in submodules:
            paths.append(submodule)
            if has(submodule, ".git"):
                paths.append(f"{submodule}/.git")
                repositories.append((git_folder_of(submodule), submodule))
        if len(repositories) > _MAX_REPOSITORIES or len(paths) > 16 * _MAX_REPOSITORIES:
            return [*hazards, Hazard(checkout, "has too many submodules to check", None)], paths[:1]
    return hazards, paths


def _in_git_folder(git_folder: str, checkout: str) -> tuple[list[Hazard], list[str]]:
    named_common = common_folder(git_folder)
    common, own = real_path(named_common), real_path(git_folder)
    configs = [f"{common}/config", f"{own}/config.worktree"]
    hazards = [hazard for file in configs for hazard in _in_config(file, own, checkout)]
    folders = [f"{common}/hooks", *_users_hook_folders(checkout)]
    hooks = [x for top in folders for name in HOOK_NAMES if os.path.lexists(x := f"{top}/{name}")]
    hazards += [Hazard(path, "is a hook", _version_of(path)) for path in hooks]
    if own != common and _is_worktree_of_one_above(own, common, checkout):
        hazards = [each for each in hazards if each.path == configs[1]]
    optional = (f"{git_folder}/commondir", f"{git_folder}/index", *configs, *folders)
    parts = list(filter(os.path.lexists, optional))
    hazards += [
        Hazard(path, "leads to another file for each process", None)
        for path in dict.fromkeys((f"{checkout}/.git", git_folder, named_common, *parts))
        if _depends_on_the_reader(path)
    ]
    return hazards, [git_folder, common, *parts, *hooks]


def _users_hook_folders(checkout: str) -> list[str]:
    """Return the folders of a checkout that the user's own settings take hooks from."""
    allowance, settings = Allowance(_MAX_USER_CONFIG_BYTES, "configuration"), []
    for file in user_files("/"):
        settings += with_includes(parse_config(allowance.read(file)), file, allowance)[0]
    paths = [expand_path(each.value) for each in settings if each.key == "core.hookspath"]
    return [f"{checkout}/{path}" for path in paths if path and not path.startswith("/")]


def _is_worktree_of_one_above(git_folder: str, common: str, checkout: str) -> bool:
    """Say whether a checkout shares the hooks and settings of a repository that it lies in.

    That repository is either protected, or is looked at by itself.
    """
    is_registered = read_pointer(f"{git_folder}/gitdir") == f"{checkout}/.git"
    is_inside = common.endswith("/.git") and checkout.startswith(common.removesuffix(".git"))
    return is_registered and is_inside and git_folder.startswith(f"{common}/worktrees/")


def _submodules(git_folder: str, checkout: str, allowance: Allowance) -> list[str]:
    if not has(git_folder, "index"):
        return []
    halves = [each.path for each in all_entries(git_folder) if each.name.startswith("sharedindex.")]
    config = _read_config(f"{common_folder(git_folder)}/config")
    is_long = any(each.key == "extensions.objectformat" and each.value != "sha1" for each in config)
    links = read_gitlinks(f"{git_folder}/index", halves, 32 if is_long else 20, allowance)
    return [os.path.join(checkout, link) for link in links]


def _depends_on_the_reader(path: str) -> bool:
    """Say whether a path is one such as /proc/self/cwd/x or /dev/stdin."""
    found = resolve(path)
    links = (where for where, _ in found.links)
    return found.path.startswith("/proc/") or any(
        where.startswith(("/proc/", "/dev/fd", "/dev/std")) for where in links
    )


def _read_config(file: str) -> list[Setting]:
    return parse_config(Allowance(_MAX_CONFIG_BYTES, "configuration").read(file))


def _in_config(file: str, git_folder: str, checkout: str) -> list[Hazard]:
    try:
        settings = _read_config(file)
    except ProfileError:
        return [Hazard(file, "is too large to check", _version_of(file))]
    if not settings and _is_opaque(file):
        return [Hazard(file, "cannot be read", _version_of(file))]
    return [
        Hazard(file, f"sets {printable(setting.key[:60])}", setting)
        for setting in settings
        if not _is_harmless(setting, git_folder, checkout)
    ]


def _is_opaque(file: str) -> bool:
    """Say whether git may find settings in a file in which we find none."""
    try:
        mode = os.stat(file).st_mode
    except OSError:
        return False
    if stat.S_ISREG(mode):
        return not os.access(file, os.R_OK)
    return not (stat.S_ISDIR(mode) or stat.S_ISSOCK(mode))  # which placeholders are


def _is_harmless(setting: Setting, git_folder: str, checkout: str) -> bool:
    if setting.key == "core.worktree":  # another checkout has other submodules
        named = os.path.join(git_folder, setting.value)
        return not _depends_on_the_reader(named) and real_path(named) == real_path(checkout)
    return setting.key in _HARMLESS and not setting.value.startswith("ext::")


def _version_of(path: str) -> tuple[int, int] | None:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_ino, status.st_ctime_ns
