"""Protect what git's configuration names: hooks, programs and templates."""

import os

from pysbx._text import printable
from pysbx.git.config import Setting
from pysbx.git.layout import all_entries
from pysbx.git.programs import HOOK_NAMES, is_script, programs_in
from pysbx.git.reading import real_path
from pysbx.git.sources import expand_path
from pysbx.paths.resolve import is_within
from pysbx.plan.files.repositories.guard import Guard, can_exist


class Named:
    """The places that some settings name. Relative ones differ from checkout to checkout."""

    def __init__(self, guard: Guard, settings: list[Setting]) -> None:
        """Protect the places with an absolute path, and keep the others for `protect_from`."""
        self._guard = guard
        self._relative: dict[tuple[str, str, bool], None] = {}
        for setting in settings:
            places: list[tuple[str, bool]] = list(programs_in(setting))
            if setting.key in ("core.hookspath", "init.templatedir") and setting.value:
                places.append((expand_path(setting.value), True))
            for path, is_certain in places:
                if path.startswith("/"):
                    self._protect(setting.key, path, is_certain)
                elif setting.key != "init.templatedir":
                    self._relative[setting.key, path, is_certain] = None

    def protect_from(self, checkouts: list[str], git_folder: str) -> None:
        """Protect the relative places. A push runs its hooks in the git folder, as if bare."""
        for key, path, is_certain in self._relative:
            bases = [*checkouts, git_folder] if key == "core.hookspath" else checkouts
            for base in bases or [git_folder]:
                self._protect(key, os.path.join(base, path), is_certain)

    def _protect(self, key: str, path: str, is_certain: bool) -> None:
        guard, origin = self._guard, f"git's {printable(key)} names it"
        guard.count(path, is_cheap=True)
        if key == "core.hookspath":
            _protect_hooks_path(guard, path, origin)
        elif key == "init.templatedir":
            guard.protect(path, origin, "folder")
        elif not is_certain:
            if is_script(path):
                guard.protect(path, origin)
        elif os.path.isdir(path):
            return
        elif key.startswith("alias."):
            # An alias for one project's script must not put placeholders in all the others.
            guard.protect_or_watch(path, origin)
        else:
            guard.protect(path, origin)


def protect_linked_hooks(guard: Guard, folder: str) -> None:
    """Protect what the symlinks in a folder of hooks lead to."""
    for entry in all_entries(folder):
        if entry.is_symlink():
            guard.protect(entry.path, "a git hook is a link to it")


def _protect_hooks_path(guard: Guard, folder: str, origin: str) -> None:
    if not can_exist(folder):
        return
    real = real_path(folder)
    workspace, rules = guard.builder.profile.workspace, guard.builder.rules
    if real in guard.grants and (is_within(workspace, real) or rules[real][0].temporary):
        # The workspace and /tmp must stay writable, and git would try to run a placeholder.
        for name in HOOK_NAMES:
            guard.protect_or_watch(f"{real}/{name}", origin)
    elif real.endswith("/.husky/_") and real not in guard.grants:
        # Each of Husky's hooks only runs the script of the same name in the folder above.
        guard.protect(os.path.dirname(real), origin, "folder")
        protect_linked_hooks(guard, os.path.dirname(real))
    guard.protect(folder, origin, "folder")
    protect_linked_hooks(guard, folder)
