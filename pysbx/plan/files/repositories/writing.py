"""Plan --git-write: which git folder gets a private copy in its place, or why none can.

The policy keeps the real folder read-only. The copy is mounted over that, so if the host knocks the
mount off, the usual protection is what comes back. pysbx.gitwrite keeps the copy.
"""

import os

from pysbx._errors import ProfileError
from pysbx._text import as_option, printable
from pysbx.git import layout
from pysbx.git.config import is_on, parse_config
from pysbx.git.reading import entries_of, read_pointer, read_start, real_path
from pysbx.paths.resolve import is_placeholder_at, is_within, parent_of
from pysbx.paths.state import store_folder
from pysbx.plan.files.mounts import Mount, View
from pysbx.plan.files.policy import FilePolicy, rebase
from pysbx.policy.git_write import GitCopy, NoGitCopy
from pysbx.policy.model import Profile

# Where a command sees the real git folder, read-only, and where its copy waits to be mounted.
REAL_FOLDER = "/dev/.pysbx-git/real"
COPY_FOLDER = "/dev/.pysbx-git/copy"

NO_CAPABILITY = NoGitCopy(
    "this bwrap leaves stage two no capability to mount a copy of the git folder",
    "see `pysbx doctor` for how to let the bundled bwrap start",
)

_MAX_CONFIG = 2**22
_MAIN_PARTS = ("objects", "lfs", "refs", "logs", "config", "packed-refs")


def plan_git_write(
    profile: Profile, files: FilePolicy, has_view: bool
) -> GitCopy | NoGitCopy | None:
    """Return the copy to mount, or None if git needs none. Without one, git can only read."""
    planned = _plan(profile, files, has_view)
    return accepted_lack(profile, planned) if isinstance(planned, NoGitCopy) else planned


def _plan(profile: Profile, files: FilePolicy, has_view: bool) -> GitCopy | NoGitCopy | None:
    host, found = files.host, profile.git or find_repository(profile.workspace)
    if isinstance(found, NoGitCopy):
        return None if host.access(f"{profile.workspace}/.git") == "write" else found
    common = found.common
    target = rebase(common, profile.workspace, files.workspace) if profile.view.rootfs else common
    rule_path, entry = host.deciding(common)
    is_layered = rule_path in profile.view.private_folders
    if (entry.access == "write" and not is_layered) or (
        found.is_new and entry.source != "metadata"
    ):
        return None
    if not has_view:
        return NoGitCopy("the Landlock backend cannot mount a copy", "use --backend bwrap")
    shown = printable(common)
    if entry.access not in ("read", "write"):
        return NoGitCopy(f"{shown} cannot be read", f"add {as_option('--read', common)}")
    is_elsewhere = profile.view.rootfs and not is_within(common, profile.workspace)
    if is_elsewhere or files.host_path(target) != common or files.access(target) != entry.access:
        return NoGitCopy(f"{shown} is not in the sandbox's view")
    if rule_path == common and entry.source == "rule" and host.surrounding(common) == "write":
        return NoGitCopy(f"{shown} is read-only ({entry.origin})", "drop that rule")
    for path in [*dict(files.changes), *files.awaited]:
        if path != target and is_within(path, target):
            return NoGitCopy(f"{printable(path)} has a rule of its own", "drop that rule")
    if found.is_new and os.path.islink(common):
        return NoGitCopy(f"another sandbox keeps {shown} from being made", "wait for its end")
    return found._replace(target=target)


def guarded_paths(git: GitCopy, host: FilePolicy) -> list[str]:
    """Return the paths from a checkout's top that the host's git takes code from.

    Any checkout of the repository can be given a commit, so the others' count unless granted here.
    """

    def paths_in(checkout: str) -> set[str]:
        inside = [path for path in host.git_runs if is_within(parent_of(path), checkout)]
        relative = [path[len(checkout) :].lstrip("/") for path in inside]
        return {path for path in relative if path and "/.git/" not in f"/{path}/"}

    def is_granted(path: str) -> bool:
        rule_path, entry = host.deciding(whole := os.path.join(git.checkout, path))
        return rule_path == whole and entry.access == "write"

    others = [each for _, each in layout.linked_worktrees(git.common)]
    if git.own:
        config = parse_config(read_start(f"{git.common}/config", _MAX_CONFIG))
        named = [each.value for each in config if each.key == "core.worktree"]
        others += [os.path.join(git.common, each) for each in named]
        others += [parent_of(git.common)] * git.common.endswith("/.git")
    theirs = {path for each in others for path in paths_in(real_path(each))}
    return [*paths_in(git.checkout), *[path for path in theirs if not is_granted(path)]]


def accepted_lack(profile: Profile, lack: NoGitCopy) -> NoGitCopy:
    """Refuse the launch, unless only a built-in profile has asked for --git-write."""
    if "git_write" not in profile.optional:
        raise ProfileError(
            f"--git-write cannot work here: {lack.why}.",
            fix=f"drop that option, or {lack.fix}",
        )
    return lack


def find_repository(workspace: str) -> GitCopy | NoGitCopy:
    """Return the repository that git finds from a folder, or the one that it would make there."""
    for checkout in (workspace, *layout.folders_above(workspace)):
        dot_git = os.path.join(checkout, ".git")
        if is_placeholder_at(dot_git) and not layout.has(dot_git, "HEAD"):
            continue
        if os.path.islink(dot_git):
            return NoGitCopy(f"{printable(dot_git)} is a symlink")
        if os.path.isfile(dot_git) or layout.has(dot_git, "HEAD"):
            return _examine(checkout, real_path(layout.git_folder_of(checkout)))
    dot_git = os.path.join(workspace, ".git")
    if entries_of(dot_git, 1) and not is_placeholder_at(dot_git):
        return NoGitCopy(f"{printable(dot_git)} is no repository")
    return GitCopy(dot_git, "", workspace, is_new=True)


def _examine(checkout: str, git_folder: str) -> GitCopy | NoGitCopy:
    common = real_path(layout.common_folder(git_folder))
    shown, dot_git = printable(common), os.path.join(checkout, ".git")
    config = read_start(f"{common}/config", _MAX_CONFIG)
    if not (config and os.path.isdir(f"{common}/objects") and os.path.isdir(f"{common}/refs")):
        return NoGitCopy(f"{shown} is no repository")
    # An earlier command may have written this `.git`, to be given another repository.
    if common != git_folder:
        named = read_pointer(f"{git_folder}/gitdir") or "/"
        is_its_own = parent_of(git_folder) == f"{common}/worktrees" and real_path(named) == dot_git
    else:
        is_its_own = git_folder == dot_git or any(
            each.key == "core.worktree" and real_path(os.path.join(common, each.value)) == checkout
            for each in parse_config(config)
        )
    if not is_its_own:
        return NoGitCopy(
            f"{shown} does not name {printable(checkout)} as its checkout",
            "run `git worktree repair`, or set core.worktree there",
        )
    if os.stat(common).st_uid != os.geteuid() or not os.access(common, os.W_OK):
        return NoGitCopy(f"{shown} is read-only, or another user's")
    own = f"{git_folder[len(common) + 1 :]}/" if common != git_folder else ""
    for name in (*_MAIN_PARTS, f"{own}HEAD", f"{own}index"):
        if os.path.islink(f"{common}/{name}"):
            return NoGitCopy(f"{shown}/{printable(name)} is a symlink")
    if what := unsupported_format(config):
        return NoGitCopy(f"the repository uses {what}")
    return GitCopy(common, own, checkout)


def unsupported_format(config: bytes) -> str | None:
    """Return the name of a format that a repository uses and pysbx cannot read, if any."""
    if not any(word in config.lower() for word in (b"refstorage", b"splitindex", b"compatobject")):
        return None
    settings = parse_config(config)
    if any(each.key == "extensions.refstorage" and each.value != "files" for each in settings):
        return "reftable"
    if is_on(settings, "extensions.compatobjectformat"):
        return "two hashes"
    return "a split index" if is_on(settings, "core.splitindex") else None


def with_git_copy(view: View, git: GitCopy, files: FilePolicy) -> View:
    """Return a view with the mounts of a copy. They come after all the restrictions."""
    by_bwrap = [Mount("write", git.copy or f"{store_folder()}/git/new/copy", COPY_FOLDER)]
    by_stage_two = [Mount("reopen", COPY_FOLDER, git.target)]
    if not (git.is_new and files.is_layered(git.target)):  # or else the host has no such folder
        by_bwrap.append(Mount("read", git.common, REAL_FOLDER))
    by_stage_two += [
        Mount("reopen", f"{REAL_FOLDER}/{modules}", f"{git.target}/{modules}")
        for modules in dict.fromkeys(("modules", f"{git.own}modules"))
        if os.path.isdir(real := f"{git.common}/{modules}") and not os.path.islink(real)
    ]
    return view._replace(
        by_bwrap=(*view.by_bwrap, *by_bwrap), by_stage_two=(*view.by_stage_two, *by_stage_two)
    )
