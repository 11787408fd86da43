"""Go from each writable folder to every repository that it has a part in, and protect each."""

import os

from pysbx._text import printable
from pysbx.git import index, layout, sources
from pysbx.git.config import Setting, is_on, parse_config
from pysbx.git.layout import Repository
from pysbx.git.reading import MAX_PLACES, Allowance, read_pointer, real_path, too_much
from pysbx.paths.placeholder_kinds import PlaceholderKind
from pysbx.paths.resolve import is_within
from pysbx.plan.files.repositories import submodules
from pysbx.plan.files.repositories.guard import Guard, has_content, may_exist
from pysbx.plan.files.repositories.named import Named, protect_linked_hooks
from pysbx.policy.git_write import GitCopy

_MAX_CONFIG_BYTES = 4 * 2**20
_MAX_INDEX_BYTES = 512 * 2**20
_PLACEHOLDERS: dict[str, PlaceholderKind] = {
    "config": "file",
    "config.worktree": "file",
    "hooks": "folder",
}


def protect_repositories(guard: Guard, roots: list[str]) -> None:
    """Protect all that the host's git takes code from, when it is run in or above `roots`."""
    guard.named = guard.policy.git_runs  # what was protected earlier is not git's
    walk = _Walk(guard)
    workspace = guard.builder.profile.workspace
    if repository := layout.repository_in_environment(workspace):
        walk.visit(repository)
    if isinstance(git := guard.builder.profile.git, GitCopy) and git.is_new:
        walk.visit(Repository(git.common, workspace))  # the user's settings will hold for it too
    looked_at = set()
    for root in sorted(roots, key=lambda root: root != workspace):
        for folder in (root, *layout.folders_above(root)):
            if folder in looked_at:
                break
            looked_at.add(folder)
            for repository in layout.repositories_at(folder):
                walk.visit_found(repository, is_root=folder in roots)
    if folder := os.environ.get("GIT_EXEC_PATH", ""):
        guard.protect(os.path.join(workspace, folder), "GIT_EXEC_PATH names it", "folder")
    if folder := os.environ.get("GIT_COMMON_DIR", ""):
        walk.visit(Repository(os.path.join(workspace, folder), workspace))


class _Walk:
    def __init__(self, guard: Guard) -> None:
        self._guard = guard
        self._workspace = guard.builder.profile.workspace
        self._configs = Allowance(_MAX_CONFIG_BYTES, "configuration")
        self._indexes = Allowance(_MAX_INDEX_BYTES, "indexes")
        self._pending: list[Repository] = []
        self._seen: dict[str, set[str | None]] = {}  # the checkouts of each git folder
        self._shared: dict[str, tuple[list[Setting], Named | None]] = {}  # by common folder
        self._of_workspace = ""  # the common folder that its `.git` leads to
        settings = self._with_includes(sources.environment_settings(), "/")
        for file in sources.user_files(self._workspace):
            self._protect_user_file(file)
            settings += self._read(file)
        self._user_named = Named(guard, settings)

    def visit_found(self, repository: Repository, is_root: bool) -> None:
        """Visit a repository at or above a writable folder."""
        if (checkout := repository.checkout) and not is_root:
            dot_git = os.path.join(checkout, ".git")
            if not has_content(real_path(dot_git)):
                return
            self._guard.protect(dot_git, "the .git of an enclosing repository is protected")
        self.visit(repository)

    def visit(self, repository: Repository) -> None:
        self._pending.append(repository)
        while self._pending:
            self._visit(self._pending.pop())

    def _visit(self, repository: Repository) -> None:
        guard, (named_folder, checkout) = self._guard, repository
        guard.count(named_folder)
        git_folder = real_path(named_folder)
        named_common = read_pointer(f"{git_folder}/commondir")
        common = real_path(named_common) if named_common else git_folder
        if checkout and not self._of_workspace and is_within(self._workspace, checkout):
            self._of_workspace = common
        if not (checkout and f"{checkout}/.git" in guard.grants):
            self._protect_git_folder(named_common or named_folder, common, common, checkout)
            if named_common:
                self._protect_git_folder(named_folder, git_folder, common, checkout)
        seen = self._seen.setdefault(git_folder, set())
        if checkout in seen or (seen and not checkout):
            return
        seen.add(checkout)

        entries = self._list(git_folder)
        if common not in self._shared:
            self._visit_common(common, entries if common == git_folder else self._list(common))
        settings, named_by_common = self._shared[common]
        is_open = named_by_common is None
        own: list[Setting] = []
        if not is_open and is_on(settings, "extensions.worktreeconfig"):
            guard.protect(f"{git_folder}/config.worktree", "it is git's configuration", "file")
            own = self._read(f"{git_folder}/config.worktree")
            settings = settings + own

        checkouts = self._checkouts(Repository(git_folder, checkout), settings, is_open)
        if named_by_common:
            for named_places in (self._user_named, named_by_common, Named(guard, own)):
                named_places.protect_from(checkouts, git_folder)
            self._visit_remotes(settings, checkout or git_folder)
        for folder in filter(guard.touches_writable, checkouts):
            links = self._gitlinks(git_folder, entries, settings, folder)
            self._visit_submodules(folder, links, settings, is_open)
        if "modules" in entries:
            # These wait until last, when only those without a checkout are still to be seen.
            self._pending[:0] = [
                Repository(each, None) for each in layout.module_folders(git_folder)
            ]

    def _checkouts(
        self, repository: Repository, settings: list[Setting], is_open: bool
    ) -> list[str]:
        """Return the existing folders that git may take for a repository's working tree."""
        git_folder, checkout = repository
        found = dict.fromkeys([checkout] if checkout else [])
        for setting in settings:
            if setting.key == "core.worktree":
                self._guard.count(git_folder)
                if (folder := real_path(os.path.join(git_folder, setting.value))) not in found:
                    found[folder] = None
                    self._follow(folder, "git's core.worktree names its folder", is_open)
        return [folder for folder in found if folder == self._workspace or may_exist(folder)]

    def _visit_common(self, common: str, entries: list[str]) -> None:
        """Read what all of a repository's worktrees share, and go on to each of them."""
        guard, config = self._guard, f"{common}/config"
        # A command that may rewrite the configuration gains nothing from the files that it names.
        is_open = guard.is_writable(config) and not os.path.islink(config)
        if is_open:
            self._shared[common] = parse_config(self._configs.read(config)), None
        else:
            settings = self._read(config)
            self._shared[common] = settings, Named(guard, settings)
            protect_linked_hooks(guard, f"{common}/hooks")
        if "worktrees" in entries:
            for git_folder, checkout in layout.linked_worktrees(common):
                self._follow(checkout, "a linked worktree's .git is protected", is_open)
                if guard.builder.profile.git_write and not is_within(self._workspace, checkout):
                    # `git worktree remove` must not leave a placeholder in its place.
                    guard.policy.may_vanish.add(f"{real_path(checkout)}/.git")
                self._pending.append(Repository(git_folder, real_path(checkout)))
            if os.path.basename(common) == ".git":
                self._pending.append(Repository(common, os.path.dirname(common)))

    def _visit_submodules(
        self, checkout: str, links: list[str], settings: list[Setting], is_open: bool
    ) -> None:
        guard, listed = self._guard, submodules.listed_paths(checkout)
        is_sparse = is_on(settings, "core.sparsecheckout")
        certain = submodules.folders_in(checkout, links + listed if is_sparse else links)
        for folder in certain:
            if is_open:
                self._follow(folder, submodules.DOT_GIT, is_open)
            else:
                submodules.protect_gitlink(guard, folder, checkout, is_sparse)
                self._enter(folder)
        # These are no gitlinks now, but may be on another branch.
        others = submodules.folders_in(checkout, listed + submodules.configured_paths(settings))
        for folder in sorted(set(others).difference(certain)):
            self._follow(folder, submodules.DOT_GIT, is_open)

    def _visit_remotes(self, settings: list[Setting], base: str) -> None:
        """Visit the remotes that are folders, since a push runs their hooks."""
        urls = [each.value for each in settings if each.key in ("remote.url", "remote.pushurl")]
        for url in urls:
            path = sources.expand_path(url.removeprefix("file://"))
            if ":" in path.partition("/")[0]:
                continue
            self._guard.count(base)
            for folder in (os.path.join(base, path), os.path.join(base, f"{path}.git")):
                if layout.is_git_folder(folder):
                    self._pending.append(Repository(folder, None))
                elif layout.has(folder, ".git"):
                    self._follow(folder, "it is a remote's .git", is_open=False)

    def _follow(self, checkout: str, origin: str, is_open: bool) -> None:
        """Protect and visit a checkout's `.git` if it has one, and otherwise watch for one."""
        dot_git = f"{checkout}/.git"
        self._guard.count(checkout, is_cheap=True)
        if may_exist(dot_git) or not is_open:
            self._guard.protect_or_watch(dot_git, origin)
            self._enter(checkout)

    def _enter(self, checkout: str) -> None:
        if os.access(f"{checkout}/.git", os.F_OK):
            self._pending.append(Repository(layout.git_folder_of(checkout), real_path(checkout)))

    def _gitlinks(
        self, git_folder: str, entries: list[str], settings: list[Setting], checkout: str
    ) -> list[str]:
        formats = (each.value for each in settings if each.key == "extensions.objectformat")
        hash_size = 32 if "sha256" in formats else 20
        files = [f"{git_folder}/index"] if "index" in entries else []
        if (file := os.environ.get("GIT_INDEX_FILE")) and is_within(self._workspace, checkout):
            files.append(os.path.join(checkout, file))
        halves = [f"{git_folder}/{name}" for name in entries if name.startswith("sharedindex.")]
        links = []
        for file in files:
            links += index.read_gitlinks(file, halves, hash_size, self._indexes)
        if len(links) > MAX_PLACES:
            raise too_much(files[0], f"{MAX_PLACES:,} gitlinks")
        return links

    def _list(self, git_folder: str) -> list[str]:
        """Return the names in a git folder, and protect what the symlinks among them lead to."""
        entries = layout.all_entries(git_folder)
        for entry in entries:
            if entry.is_symlink() and not self._guard.is_writable(entry.path):
                origin = "a part of a git folder is a link to it"
                self._guard.protect(entry.path, origin, _PLACEHOLDERS.get(entry.name, "socket"))
        return [entry.name for entry in entries]

    def _protect_git_folder(self, named: str, real: str, common: str, checkout: str | None) -> None:
        """Protect a git folder, unless it has been granted as one."""
        grant, entry = self._guard.policy.deciding(real)
        if entry.access == "write" and grant == real and self._is_granted_for_data(real):
            self._protect_parts(real)
        if entry.access == "write" and (grant in (real, common) or grant.endswith("/.git")):
            return
        if entry.access == "write" or named != real:
            origin = f"{checkout}/.git points to it" if checkout else "it is a git folder"
            self._guard.protect(named, printable(origin), "folder")

    def _is_granted_for_data(self, folder: str) -> bool:
        """Say whether a writable git folder is a bare one, and no `-w .git` by another name."""
        is_dot_git = folder == self._of_workspace or "/.git/" in f"{folder}/"
        return (folder == self._workspace or not is_dot_git) and layout.is_git_folder(folder)

    def _protect_parts(self, git_folder: str) -> None:
        """Protect what names code in a bare repository, whose objects and refs stay writable."""
        guard, origin = self._guard, "a bare repository's configuration and hooks are protected"
        guard.protect(f"{git_folder}/config", origin, "file")
        guard.protect(f"{git_folder}/hooks", origin, "folder")
        for name in ("commondir", "worktrees", "modules"):
            guard.protect_or_watch(f"{git_folder}/{name}", origin)

    def _protect_user_file(self, file: str) -> None:
        origin = "it is git's configuration"
        if self._guard.policy.deciding(file)[0] == "/" and self._guard.is_writable(file):
            self._guard.protect_or_watch(file, origin)  # all is writable, so /etc may be too
        else:
            self._guard.protect(file, origin, "file")

    def _read(self, file: str) -> list[Setting]:
        return self._with_includes(parse_config(self._configs.read(file)), file)

    def _with_includes(self, settings: list[Setting], file: str) -> list[Setting]:
        settings, included = sources.with_includes(settings, file, self._configs)
        for path in included:
            self._guard.protect(path, "git's configuration includes it", "file")
        return settings
