"""Tell what a repository that a command could write would make git run."""

import os

from pysbx._errors import ProfileError
from pysbx._text import printable
from pysbx._typing import NamedTuple
from pysbx.plan.files.git.config import Setting, parse_config
from pysbx.plan.files.git.layout import common_folder
from pysbx.plan.files.git.named import HOOK_NAMES
from pysbx.plan.files.git.reading import Allowance, real_path

_MAX_CONFIG_BYTES = 2**16

# What `git init`, `git clone` and everyday work write. Any other key counts as running a program,
# so that one which a later git adds is not missed.
_HARMLESS = {
    *("core.repositoryformatversion", "core.filemode", "core.bare", "core.logallrefupdates"),
    *("core.ignorecase", "core.symlinks", "core.precomposeunicode", "core.autocrlf", "core.eol"),
    *("core.sparsecheckout", "core.sparsecheckoutcone", "index.sparse", "core.worktree"),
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


def hazards_of(git_folder: str) -> tuple[list[Hazard], list[str]]:
    """Return a repository's hazards, and the paths of which one must change for them to."""
    common = real_path(common_folder(git_folder))
    configs = [f"{common}/config", f"{real_path(git_folder)}/config.worktree"]
    hazards = [hazard for file in configs for hazard in _in_config(file)]
    hooks = [path for name in HOOK_NAMES if os.path.lexists(path := f"{common}/hooks/{name}")]
    hazards += [Hazard(path, "is a hook", _version_of(path)) for path in hooks]
    parts = filter(os.path.lexists, (f"{git_folder}/commondir", *configs, f"{common}/hooks"))
    return hazards, [git_folder, common, *parts, *hooks]


def _in_config(file: str) -> list[Hazard]:
    try:
        settings = parse_config(Allowance(_MAX_CONFIG_BYTES, "configuration").read(file))
    except ProfileError:
        return [Hazard(file, "is too large to check", _version_of(file))]
    if not settings and os.path.exists(file) and not os.access(file, os.R_OK):
        return [Hazard(file, "cannot be read", _version_of(file))]
    return [
        Hazard(file, f"sets {printable(setting.key[:60])}", setting)
        for setting in settings
        if not _is_harmless(setting)
    ]


def _is_harmless(setting: Setting) -> bool:
    return setting.key in _HARMLESS and not setting.value.startswith("ext::")


def _version_of(path: str) -> tuple[int, int] | None:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_ino, status.st_ctime_ns
