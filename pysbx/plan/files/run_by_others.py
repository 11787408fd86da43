"""The agent profile's further protections: what editors, shells and other agents run or obey."""

import os

from pysbx.git.reading import entries_of
from pysbx.paths.resolve import is_placeholder_at, is_within
from pysbx.plan.files.repositories.guard import Guard
from pysbx.policy.home import STARTUP_FILES, home_folder
from pysbx.policy.secrets import fits

# fmt: off
_BY_WHOM = {
    "a shell": (
        ".envrc", ".direnv", ".autoenv", ".rtx.toml", ".mise", ".mise.toml", "mise.toml",
        ".mise.*.toml", "mise.*.toml", "mise/config.toml", "mise/config.*.toml", "mise/conf.d",
        ".config/mise", ".config/mise.toml", ".config/mise.*.toml"),
    "an editor": (
        ".vscode", ".idea", ".zed", ".helix", ".devcontainer", ".devcontainer.json", ".exrc",
        ".nvim.lua", ".nvimrc", ".lazy.lua", ".dir-locals.el"),
    "another agent": (
        ".mcp.json", ".claude", ".cursor", ".cursorrules", ".windsurf", ".windsurfrules", ".gemini",
        ".continue", ".clinerules", ".roo", ".kiro", ".opencode", "opencode.json", "opencode.jsonc",
        ".aider.conf.yml", ".github/hooks", ".amazonq", ".factory", ".qwen", ".crush.json"),
}
# An editor makes its folder at any moment. One of these in the home folder shows that it is used.
_EDITORS = {
    ".vscode": (".vscode", ".vscode-server", ".vscode-oss", ".cursor-server", ".config/Cursor"),
    ".idea": (".config/JetBrains",),
    ".zed": (".config/zed", ".zed_server"),
}
# fmt: on
_ORIGINS = {name: f"{who} obeys it" for who, names in _BY_WHOM.items() for name in names}
_PATTERNS = [name for name in _ORIGINS if "*" in name]
_FOLDERS = {name.partition("/")[0] for name in _ORIGINS if "/" in name}
_AT_HOME = "programs obey the home folder's settings"
_RUN_FROM_HOME = (*STARTUP_FILES, ".ssh", "bin")
_MOST_ENTRIES = 2**16
_MOST_PLACEHOLDERS = 64  # in one folder that is itself one


def obeyed_in(folder: str, home: str) -> dict[str, str]:
    """Return the paths in a project's top folder that another program obeys, and which does."""
    names = _names_in(folder, "")
    for below in _FOLDERS.intersection(names):
        names += _names_in(folder, f"{below}/")
    found = {name: _ORIGINS[name] for name in names if name in _ORIGINS}
    for name in names:
        for pattern in _PATTERNS if name.endswith(".toml") else ():
            if fits(name, pattern):
                found[name] = _ORIGINS[pattern]
    if folder == home:
        found |= {name: _AT_HOME for name in names if name in _RUN_FROM_HOME}
    paths = {os.path.join(folder, name): origin for name, origin in found.items()}
    return {path: origin for path, origin in paths.items() if not _is_only_reserved(path)}


def _is_only_reserved(path: str) -> bool:
    """Say whether a path is a placeholder, and holds no more. Any folder can get that mode."""
    pending = [path]
    for each in pending:
        if not is_placeholder_at(each) or len(pending) > _MOST_PLACEHOLDERS:
            return False
        if os.path.isdir(each):
            pending += [entry.path for entry in entries_of(each, _MOST_PLACEHOLDERS)]
    return True


def _names_in(folder: str, below: str) -> list[str]:
    try:
        return [below + name for name in os.listdir(f"{folder}/{below}")]
    except PermissionError:  # a command can make a folder that can be entered but not listed
        names = (name.removeprefix(below) for name in (*_ORIGINS, *_FOLDERS))
        return [below + name for name in names if os.path.lexists(f"{folder}/{below}{name}")]
    except OSError:
        return []


def protect_what_others_run(guard: Guard, repositories: list[str]) -> None:
    """Make those that exist read-only, and note the folders in which new ones are set aside.

    A placeholder for each would be litter.
    """
    workspace, home = guard.builder.profile.workspace, home_folder()
    holds_home = is_within(home, workspace)
    for folder in repositories:
        guard.protect(f"{folder}/.git", ".git is protected")
    for folder in dict.fromkeys([workspace, *repositories, *[home] * holds_home]):
        found = obeyed_in(folder, home)
        if folder == home:
            hidden = [each.path for each in entries_of(home, _MOST_ENTRIES) if each.name[0] == "."]
            found |= {path: _AT_HOME for path in hidden if not _is_only_reserved(path)}
        reserved = _reserve_for_editors(guard, home) if folder == workspace else []
        for path in sorted(found.keys() - reserved):
            guard.protect(path, found[path])
            guard.policy.may_vanish.add(path)  # such as by a switch of branches, on the host
        if guard.is_writable(folder):
            guard.policy.projects[folder] = frozenset((*found, *reserved))


def _reserve_for_editors(guard: Guard, home: str) -> list[str]:
    """Protect the missing folders of the user's editors, and return them.

    Nothing tells afterwards who made a file. In a placeholder, only the user can have.
    """
    profile, reserved = guard.builder.profile, []
    for name, signs in {} if profile.view.has_draft else _EDITORS.items():
        path = os.path.join(profile.workspace, name)
        is_used = any(os.access(f"{home}/{sign}", os.F_OK) for sign in signs)
        if is_used and (is_placeholder_at(path) or not os.path.lexists(path)):
            guard.protect(path, _ORIGINS[name], "folder")
            reserved.append(path)
    return reserved
