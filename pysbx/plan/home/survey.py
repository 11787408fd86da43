"""List what the agent profile shows on this host, as plain data that says nothing of mounts.

Nothing that a command can write has a say: no symlink is followed where one could have made it.
"""

import os
import sys

from pysbx import _native
from pysbx._errors import ProfileError
from pysbx.git import layout
from pysbx.git.config import parse_config
from pysbx.git.reading import read_pointer, read_start, real_path
from pysbx.git.sources import expand_path
from pysbx.paths.resolve import Resolved, is_within, parent_of, resolve
from pysbx.plan.home import installs
from pysbx.plan.home.tables import Finder
from pysbx.policy import home as tables
from pysbx.policy.builtin import AGENT_ORIGIN
from pysbx.policy.model import Copy, Format, Home, Profile, Shared, Shown

# git's settings that name a file, and that file's format.
_GIT_FILES: dict[str, Format] = {
    "include.path": "git",
    "includeif.path": "git",
    "core.excludesfile": "public",
    "core.attributesfile": "public",
    "commit.template": "text",
    "gpg.allowedsignersfile": "public",
}
_MOST_COPIES = 256
_LARGEST_CONFIG = 2**20


def survey_home(profile: Profile) -> Home:
    return _Survey(profile).run()


class _Survey:
    def __init__(self, profile: Profile) -> None:
        self._profile = profile
        self._finder = Finder(profile.environment.set)
        self._home = tables.home_folder()
        view = profile.view
        own = [rule for rule in profile.rules if rule.origin != AGENT_ORIGIN]
        own = [rule for rule in own if rule.access != "private" and rule[:2] != ("/", "read")]
        real = [(real_path(rule.path), rule.access) for rule in own]
        self._writable = {profile.workspace, "/tmp", "/dev/shm"}
        self._writable.update(path for path, access in real if access == "write")
        # The user's own rules come first, so nothing is listed where one of them holds.
        self._ruled = {profile.workspace, "/dev", "/proc", *view.overlays, *view.tmpfs}
        self._ruled.update([path for path, _ in real], [bind.target for bind in view.mounts])
        self._system = {
            rule.path for rule in profile.rules if rule.origin == AGENT_ORIGIN and rule.if_present
        }
        self._private: set[str] = set()
        self._readable: dict[str, Shown] = {}
        self._caches: set[str] = set()
        self._copies: dict[str, Copy] = {}
        self._links: dict[str, str] = {}

    def run(self) -> Home:
        finder = self._finder
        self.make_private(self._home)
        for word in (*tables.TOOL_HOMES, *tables.CACHE_HOMES):
            if (folder := finder.start(word)) and (word[1:4] == "XDG" or finder.variable(word[1:])):
                self.make_private(folder)
        project = self._show_repository()
        for path in finder.existing(tables.CACHES):
            self._add_cache(path)
        for tool, paths in tables.TOOLCHAINS.items():
            for path in finder.existing(paths):
                self.show(path, f"a known place of {tool}")
        self._show_programs()
        for kind, paths in tables.SETTINGS.items():
            for path in finder.existing(paths):
                self._add_settings(path, kind)
        self._add_husky()
        copies: list[Copy] = []
        shared: list[Shared] = []
        if self._profile.programs:
            from pysbx.plan.home.programs import list_programs

            copies, shared = list_programs(self._profile, self)
        missing = [copy.path for copy in copies if not os.path.lexists(copy.source)]
        return Home(
            tuple(sorted(self._private)),
            tuple(sorted(self._readable.values())),
            tuple(sorted(self._caches)),
            (*self._copies.values(), *copies),
            tuple(sorted(self._links.items())),
            project,
            tuple(shared),
            tuple(filter(self.is_shown, missing)),
        )

    def follow(self, path: str) -> Resolved | None:
        """Resolve a path, unless a command may have steered it or the user has ruled on it."""
        try:
            place = resolve(path)
        except ProfileError:  # a loop of links, or a disk that does not answer
            return None
        for link in place.links:
            if link not in self._profile.trusted_links and _around(self._writable, link[0]):
                return None
        if _around(self._ruled, place.path):
            self._links.update(place.links)
            return None
        return place

    def _is_too_wide(self, path: str) -> bool:
        return path == "/tmp" or is_within(self._home, path)

    def is_shown(self, path: str) -> bool:
        while path != "/":
            if path in self._readable or path in self._caches or path in self._system:
                return True
            if path in self._private:
                return False
            path = parent_of(path)
        return False

    def make_private(self, folder: str) -> None:
        if (place := self.follow(folder)) is None or place.kind not in ("folder", "missing"):
            return
        path = place.path
        if folder != self._home and self._is_too_wide(path):
            return
        if path == "/tmp" or any(is_within(each, path) for each in self._system):
            return  # some accounts have / or /bin for a home
        if self.is_shown(path) and not _is_ours(path):
            return
        self._links.update(place.links)
        around = _around(self._private, path)
        if not (around and is_tool_state(path, around)):
            self._private.add(path)

    def _add_cache(self, path: str) -> None:
        place = self.follow(path)
        if place and _is_ours(place.path) and not self._is_too_wide(place.path):
            self._links.update(place.links)
            if not _around(self._caches, place.path):
                self._caches.add(place.path)

    def _add_husky(self) -> None:
        """Husky writes its stubs anew at each `npm install`, into the folder of git's hooks."""
        stubs = f"{self._profile.workspace}/.husky/_"
        if not os.path.isfile(f"{stubs}/h") or self._profile.view.has_draft:
            return
        others = self._ruled - {self._profile.workspace}
        if os.path.realpath(stubs) == stubs and stubs not in others and _is_ours(stubs):
            self._caches.add(stubs)

    def show(self, path: str, origin: str) -> str | None:
        """Show a path read-only, and return its real path if it can be seen now."""
        place = self.follow(path)
        if place is None or place.kind not in ("file", "folder") or self._is_too_wide(place.path):
            return None
        self._links.update(place.links)
        if not self.is_shown(place.path):
            self._readable[place.path] = Shown(place.path, origin, place.kind == "folder")
        return place.path

    def _show_programs(self) -> None:
        folders = self._finder.variable("PATH").split(":")
        for named in self._finder.existing(tables.PROGRAM_FOLDERS):
            self._show_program_folder(named, "a known place of programs")
            # A rule inside it needs the folder at its own path.
            is_plain = not (self._profile.globs or any(is_within(x, named) for x in self._ruled))
            if is_plain and named in self._readable:
                self._readable[named] = self._readable[named]._replace(takes_programs=True)
        for named in dict.fromkeys(folders):
            # On WSL, PATH has dozens of folders of Windows, whose programs cannot start inside.
            is_of_windows = named.startswith("/mnt/") and named[6:7] == "/"
            if named[:1] == "/" and not is_of_windows:
                self._show_program_folder(named.rstrip("/") or "/", "PATH leads there")
        for named in self._finder.variable("LD_LIBRARY_PATH").split(":"):
            if named[:1] == "/" and not is_within(self._profile.workspace, real_path(named)):
                self.show(named, "LD_LIBRARY_PATH leads there")
        # A program that uses pysbx often runs sys.executable inside.
        for prefix in dict.fromkeys((sys.prefix, sys.base_prefix)):
            self._show_program_folder(f"{prefix}/bin", "pysbx runs from there")
        self.show(_native.PACKAGE, "pysbx runs from there")

    def _show_program_folder(self, named: str, origin: str) -> None:
        is_listed = self.is_shown(named)
        # Of the system's folders, only this one has links to what is installed elsewhere.
        if is_listed and named != "/usr/local/bin":
            return
        place = self.follow(named)
        if not place or place.kind != "folder" or is_within(self._profile.workspace, place.path):
            return
        if not is_listed:
            for path in installs.installation_around(place.path, self._home):
                self._show_beside(path, origin)
            if not self.show(named, origin):
                return
        if _around(self._writable, place.path):
            return
        for link, first_step in installs.links_in(place.path):
            if self.is_shown(first_step) or not (target := self.follow(link)):
                continue
            if target.kind == "file" and os.access(target.path, os.X_OK):
                self._links.update(target.links)
                for path in installs.needed_by(target.path, self._home):
                    self._show_beside(path, f"{os.path.basename(link)} on PATH leads there")

    def _show_beside(self, path: str, origin: str) -> None:
        if os.access(path, os.F_OK) and not is_within(self._profile.workspace, path):
            self.show(path, origin)

    def _show_repository(self) -> str:
        """Show the rest of the workspace's repository, and return the top of what that shows."""
        workspace, origin = self._profile.workspace, "it is part of the workspace's repository"
        folders = (workspace, *layout.folders_above(workspace))
        checkout = next((each for each in folders if _is_a_checkout(each)), None)
        if checkout is None or self._is_too_wide(checkout):
            return workspace
        if checkout != workspace and not self.show(checkout, origin):
            return workspace
        git_folder = layout.git_folder_of(checkout)
        common = layout.common_folder(git_folder)
        if git_folder != f"{checkout}/.git" or common != git_folder:
            if not _names_its_checkout(real_path(git_folder), real_path(common), checkout):
                return checkout
            self.show(common, origin)
        if self._profile.protect_metadata and not self._may_be_a_commands(common, checkout):
            for line in read_start(f"{common}/objects/info/alternates", 2**16).splitlines():
                named = os.path.join(common, "objects", os.fsdecode(line))
                lender, _, name = real_path(named).rpartition("/")
                if name == "objects" and layout.has(lender, "HEAD"):
                    self.show(named, origin)
        return checkout

    def _may_be_a_commands(self, common: str, checkout: str) -> bool:
        """Say whether a git folder is granted, or lies among the files of another checkout."""
        around = [each for each in layout.folders_above(checkout) if not self._is_too_wide(each)]
        return any(is_within(each, common) for each in self._writable) or any(
            is_within(common, each) and not is_within(common, f"{each}/.git")
            for each in filter(_is_a_checkout, around)
        )

    def _add_settings(self, named: str, format: Format, target: str = "") -> bool:
        """List a copy of a settings file, at its own path unless `target` is given."""
        if not (place := self.follow(named)) or place.kind != "file" or self.is_denied(place):
            return False
        if not (self._profile.hide_secrets or target):
            self.show(named, "a known settings file")
        elif not target:
            if not (folder := self.follow(parent_of(named))) or self.is_shown(folder.path):
                return False
            self._links.update(folder.links)
            target = os.path.join(folder.path, os.path.basename(named))
        if target in self._copies or len(self._copies) == _MOST_COPIES:
            return False
        if target:
            self._copies[target] = Copy(target, place.path, format)
        if format == "git":
            renames = self._add_git_files(place.path, parent_of(named))
            if target:
                self._copies[target] = Copy(target, place.path, format, renames)
        return True

    def _add_git_files(self, config: str, folder: str) -> tuple[tuple[str, str], ...]:
        """List the files that git's settings name, and return the paths that they get inside."""
        renames = {}
        for key, _, value in parse_config(read_start(config, _LARGEST_CONFIG)):
            path = os.path.join(folder, expand_path(value)) if key in _GIT_FILES else ""
            if key in ("core.hookspath", "init.templatedir") and value[:1] in ("/", "~"):
                self.show(expand_path(value), f"git's {key} names it")
            elif path and not self._profile.hide_secrets:
                self.show(path, f"git's {key} names it")
            elif path and (value[:1] in ("/", "~") or key.startswith("include")):
                known = (each.path for each in self._copies.values() if each.source == path)
                target = f"{self._home}/.gitconfig.d/{len(self._copies)}-{os.path.basename(path)}"
                if earlier := next(known, None):
                    renames[value] = earlier
                elif self._add_settings(path, _GIT_FILES[key], target):
                    renames[value] = target
        return tuple(renames.items())

    def is_denied(self, place: Resolved) -> bool:
        if not self._profile.globs:
            return False
        from pysbx.policy.patterns import Pattern

        return any(
            Pattern(real_path(glob.base), glob.pattern).covers(path)
            for glob in self._profile.globs
            if glob.effect in ("deny", "mask")
            for path in (place.path, *[link for link, _ in place.links])
        )


def is_tool_state(path: str, home: str) -> bool:
    """Say whether a path in a private folder lies where tools keep their own state."""
    first = path[len(home) + 1 :].partition("/")[0]
    return first[:1] in (".", "") or first in tables.TOOL_FOLDERS


def _around(folders: set[str], path: str) -> str | None:
    """Return the deepest of some folders that is or holds a path."""
    while path not in folders:
        if path == "/":
            return None
        path = parent_of(path)
    return path


def _is_ours(folder: str) -> bool:
    """Say whether the user owns a folder. An overlay cannot copy up anybody else's."""
    return os.path.isdir(folder) and os.stat(folder).st_uid == os.getuid()


def _is_a_checkout(folder: str) -> bool:
    return layout.has(folder, ".git") and layout.has(layout.git_folder_of(folder), "HEAD")


def _names_its_checkout(git_folder: str, common: str, checkout: str) -> bool:
    """Say whether a git folder points back. A command can write a `.git` that leads anywhere."""
    if common != git_folder:
        named = real_path(read_pointer(f"{git_folder}/gitdir") or "/")
        return parent_of(git_folder) == f"{common}/worktrees" and named == f"{checkout}/.git"
    return any(
        each.key == "core.worktree" and real_path(os.path.join(common, each.value)) == checkout
        for each in parse_config(read_start(f"{common}/config", _LARGEST_CONFIG))
    )
