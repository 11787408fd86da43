"""Plan --git-write: which git folder gets a private copy in its place, or why none can.

The policy keeps the real folder read-only. The copy is mounted over that, so if the host knocks the
mount off, the usual protection is what comes back. pysbx.gitwrite keeps the copy.
"""

import os

from pysbx import _native
from pysbx._errors import ProfileError
from pysbx._text import as_option, printable
from pysbx.git import layout, redaction
from pysbx.git.config import is_on, parse_config
from pysbx.git.finding import gits_on_path
from pysbx.git.reading import entries_of, read_pointer, read_start, real_path
from pysbx.paths.resolve import is_placeholder_at, is_within, parent_of
from pysbx.paths.state import store_folder
from pysbx.plan.files.mounts import Mount, MountKind, View
from pysbx.plan.files.policy import FilePolicy, rebase
from pysbx.policy.git_write import GitCopy, NoGitCopy
from pysbx.policy.model import Profile

# csrc/git_front/main.c knows these places too.
_TOP = "/dev/.pysbx-git"
REAL_FOLDER = f"{_TOP}/real"  # has the real objects, read-only
_LINE, _PROGRAMS, _STAGING = f"{_TOP}/line", f"{_TOP}/programs", f"{_TOP}/staging"

NO_CAPABILITY = NoGitCopy(
    "this bwrap leaves stage two no capability to mount a copy of the git folder",
    "see `pysbx doctor` for how to let the bundled bwrap start",
)

_MAX_CONFIG = 2**22
_MOST_SUBMODULES = 16  # that get a copy
_BESIDE_BIN = ("lib", "lib64", "libexec", "share", "etc", "ssl")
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
    gits = gits_on_path()
    own = [each for each in gits if not files.worst_case.can_replace(each)]
    if not (own := [each for each in own if files.worst_case.access(each) != "write"]):
        lack = NoGitCopy("no git is installed where the command cannot write", "install git")
        return None if found.is_new and "git_write" in profile.optional else lack
    fronted = [each for each in gits if files.access(each) == "read" and not files.is_layered(each)]
    git = found._replace(
        target=target,
        program=own[0],
        fronted=tuple(each for each in fronted if files.host_path(each) == each),
        submodules=tuple(
            each._replace(program=own[0])
            for each in found.submodules
            if host.access(each.checkout) == "write"
        ),
    )
    return git._replace(redacted=_redacted_settings(git)) if profile.hide_secrets else git


def _redacted_settings(git: GitCopy) -> tuple[tuple[str, str], ...]:
    """Return what to show of the submodules' settings that are seen in the real folders."""
    copies = (git, *git.submodules)
    copied, found = {each.common for each in copies}, []
    real = [f"{each.common}/{folder}" for each in copies for folder in each.shown]
    for path in layout.module_settings(f"{git.common}/{git.own}".rstrip("/")):
        around = max([each for each in (*copied, *real) if is_within(path, each)], key=len)
        content = b"" if around in copied else read_start(path, _MAX_CONFIG)
        if content and (shown := redaction.without_secrets(content)) != content:
            found.append((git.target + path[len(git.common) :], os.fsdecode(shown)))
    return tuple(found)


def submodules_of(git: GitCopy) -> list[GitCopy]:
    """Return the submodules whose git folders lie in a repository's, and that are checked out."""
    found = []
    for folder in layout.module_folders(f"{git.common}/{git.own}".rstrip("/")):
        for each in parse_config(read_start(f"{folder}/config", _MAX_CONFIG)):
            checkout = real_path(os.path.join(folder, each.value)) * (each.key == "core.worktree")
            is_inside = checkout and is_within(checkout, git.checkout)
            if is_inside and real_path(layout.git_folder_of(checkout)) == folder:
                found.append(_examine(checkout, folder))
        if len(found) >= _MOST_SUBMODULES:
            break
    return [each for each in found if isinstance(each, GitCopy)]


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
    if b"compat" in config.lower() and is_on(parse_config(config), "extensions.compatobjectformat"):
        return NoGitCopy("the repository uses two hashes")
    return GitCopy(common, own, checkout)


def with_git_copy(view: View, git: GitCopy, files: FilePolicy) -> View:
    """Return a view with the mounts of a copy. They come after all the restrictions.

    bwrap stages the lease and the real folder whole. Stage two takes its parts from there, and
    then hides both: the real settings may hold secrets.
    """
    lease = parent_of(git.copy or f"{store_folder()}/git/new/copy")
    by_bwrap = [Mount("write", lease, f"{_STAGING}/lease")]
    by_stage_two = []

    def show(source: str, target: str, kind: MountKind | None = None) -> None:
        by_stage_two.append(Mount("reopen", source, target))
        if kind:
            by_bwrap.append(Mount(kind, None, target))

    show(f"{_STAGING}/lease/line", _LINE, "spot")
    if not git.is_new:
        by_bwrap.append(Mount("read", git.common, f"{_STAGING}/real"))
    elif not files.is_layered(git.target):  # or else the host has no such folder
        by_bwrap.append(Mount("read", git.common, REAL_FOLDER))
    for each in (git, *git.submodules):
        below = each.common[len(git.common) :]
        show(f"{_STAGING}/lease{each.copy[len(lease) :] or '/copy'}", git.target + below)
        if not each.is_new:
            show(f"{_STAGING}/real{below}/objects", f"{REAL_FOLDER}{below}/objects", "spot")
        if each.objects_at:
            show(f"{_STAGING}/real{below}/objects", f"{git.target}{below}/{each.objects_at}")
        for folder in each.shown:
            show(f"{_STAGING}/real{below}/{folder}", f"{git.target}{below}/{folder}")
    by_stage_two += [Mount("text-mask", text, path) for path, text in git.redacted]
    if git.fronted:
        by_bwrap.append(Mount("read", _native.GIT_FRONT, f"{_STAGING}/front"))
    for program in git.fronted:
        show(program, _PROGRAMS + program, "spot-file")
        show(f"{_STAGING}/front", program)
    # A git that can be moved looks for its other parts from where it runs.
    for prefix in sorted({parent_of(parent_of(each)) for each in git.fronted} - {"/usr", "/"}):
        parts = [f"{prefix}/{name}" for name in _BESIDE_BIN]
        by_bwrap += [
            Mount("link", part, _PROGRAMS + part)
            for part in filter(os.path.isdir, parts)
            if not any(is_within(program, part) for program in git.fronted)
        ]
    by_stage_two.append(Mount("staging-mask", None, _STAGING))
    return view._replace(
        by_bwrap=(*view.by_bwrap, *by_bwrap), by_stage_two=(*view.by_stage_two, *by_stage_two)
    )
