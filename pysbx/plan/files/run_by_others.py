"""The agent profile's further protections: what editors, shells and other agents run or obey."""

import os

from pysbx.git.reading import entries_of
from pysbx.paths.resolve import is_placeholder_at, is_within
from pysbx.plan.files.repositories.guard import Guard
from pysbx.policy.home import home_folder

# fmt: off
_BY_WHOM = {
    "a shell": (".envrc", ".direnv", ".mise.toml", "mise.toml", "mise.local.toml", ".autoenv"),
    "an editor": (
        ".vscode", ".idea", ".zed", ".helix", ".devcontainer", ".devcontainer.json", ".exrc",
        ".nvim.lua", ".nvimrc", ".lazy.lua", ".dir-locals.el"),
    "another agent": (
        ".mcp.json", ".claude", ".cursor", ".cursorrules", ".windsurf", ".windsurfrules", ".gemini",
        ".continue", ".clinerules", ".roo", ".kiro", ".opencode", "opencode.json",
        ".aider.conf.yml"),
}
# A shell or the desktop runs these from the home folder, as soon as they exist.
_RUN_FROM_HOME = (
    ".bashrc", ".bash_profile", ".bash_login", ".bash_logout", ".bash_aliases", ".profile",
    ".zshrc", ".zshenv", ".zprofile", ".zlogin", ".xprofile", ".vimrc", ".ssh", "bin")
# fmt: on
_ORIGINS = {name: f"{who} obeys it" for who, names in _BY_WHOM.items() for name in names}
_MOST_ENTRIES = 2**16


def protect_what_others_run(guard: Guard, repositories: list[str]) -> None:
    """Make those that exist read-only, and watch the rest. So many placeholders would be litter."""
    workspace, home = guard.builder.profile.workspace, home_folder()
    for folder in repositories:
        guard.protect(f"{folder}/.git", ".git is protected")
        _protect_existing(guard, folder, _ORIGINS)
    for name in _ORIGINS.keys() - _protect_existing(guard, workspace, _ORIGINS):
        _watch(guard, os.path.join(workspace, name), _ORIGINS[name])
    if is_within(home, workspace):
        origin = "programs obey the home folder's settings"
        hidden = [each.name for each in entries_of(home, _MOST_ENTRIES) if each.name[0] == "."]
        found = _protect_existing(guard, home, dict.fromkeys([*hidden, "bin"], origin))
        for name in set(_RUN_FROM_HOME) - found:
            _watch(guard, os.path.join(home, name), origin)


def _protect_existing(guard: Guard, folder: str, origins: dict[str, str]) -> set[str]:
    paths = {name: os.path.join(folder, name) for name in origins}
    found = {
        name
        for name, path in paths.items()
        if os.access(path, os.F_OK, follow_symlinks=False) and not is_placeholder_at(path)
    }
    for name in sorted(found):
        guard.protect(paths[name], origins[name])
        guard.policy.may_vanish.add(paths[name])  # such as by a switch of branches, on the host
    return found


def _watch(guard: Guard, path: str, origin: str) -> None:
    if guard.is_writable(path):
        guard.policy.watched.setdefault(path, origin)
