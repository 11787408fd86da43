"""What coding agents run or obey in their own folders, for when a rule makes those writable."""

import os
from collections.abc import Iterator

from pysbx.paths.resolve import is_within

_COMMON = ("skills", "agents", "commands", "hooks", "plugins", "rules", "scripts", "bin")
# The variable that moves a folder, its default, the folder below that, and the names in it.
# fmt: off
_FOLDERS = (
    ("CLAUDE_CONFIG_DIR", "~/.claude", "", (
        "settings.json", "settings.local.json", "remote-settings.json", ".claude.json",
        ".config.json", "CLAUDE.md", "keybindings.json", "local", "chrome", "workflows",
        "output-styles", "shell-snapshots", "session-env", "backups", *_COMMON)),
    ("CODEX_HOME", "~/.codex", "", (
        "config.toml", "hooks.json", ".env", "AGENTS.md", "AGENTS.override.md", "packages",
        "prompts", "shell_snapshots", "tmp", ".tmp", *_COMMON)),
    ("GEMINI_CLI_HOME", "~", ".gemini", (
        "settings.json", "trustedFolders.json", "trusted_hooks.json", ".env", "GEMINI.md",
        "extensions", "policies", "tmp/bin", *_COMMON)),
    ("XDG_CONFIG_HOME", "~/.config", "opencode", (
        "opencode.json", "opencode.jsonc", "config.json", "config", "tui.json", "tui.jsonc",
        "package.json", "node_modules", "AGENTS.md", "plugin", "tool", "tools", "agent", "command",
        "mode", "modes", *_COMMON)),
    ("XDG_DATA_HOME", "~/.local/share", "opencode", (
        "auth.json", "opencode.db", "opencode.db-wal", "snapshot", "bin")),
    ("XDG_CACHE_HOME", "~/.cache", "opencode", ("bin", "packages", "node_modules", "models.json")),
    ("", "~", ".opencode", (
        "opencode.json", "opencode.jsonc", "plugin", "tool", "tools", *_COMMON)),
    ("XDG_DATA_HOME", "~/.local/share", "claude", ("versions",)),
)
# fmt: on
_FILES = ("~/.claude.json",)
_SCRIPTS = (".sh", ".py", ".js", ".mjs", ".cjs", ".ts", ".toml")


def obeyed_in_agent_folders(grants: set[str]) -> list[str]:
    """Return the paths to protect, missing or not, in each agent's folder that a grant covers."""
    paths = [path for path in map(os.path.expanduser, _FILES) if os.path.isfile(path)]
    for folder, names in _known_folders():
        real = os.path.realpath(folder)
        if any(is_within(real, grant) or is_within(grant, real) for grant in grants):
            paths += [f"{folder}/{name}" for name in (*names, *_scripts_in(folder))]
    return paths


def may_be_planted(path: str) -> bool:
    """Say whether a run that was granted an agent's folder could have made this file in it."""
    above, name = os.path.split(path)
    return any(folder == above and name not in names for folder, names in _known_folders())


def _known_folders() -> Iterator[tuple[str, tuple[str, ...]]]:
    for variable, default, below, names in _FOLDERS:
        for start in {os.environ.get(variable) or default, default}:
            folder = os.path.join(os.path.expanduser(start), below).rstrip("/")
            if folder[:1] == "/" and os.path.isdir(folder):
                yield os.path.normpath(folder), names


def _scripts_in(folder: str) -> list[str]:
    """Settings name scripts that lie beside them, such as one for a status line."""
    try:
        with os.scandir(folder) as entries:
            files = [each for each in entries if each.is_file()]
    except OSError:
        return []
    return [x.name for x in files if x.name.endswith(_SCRIPTS) or os.access(x.path, os.X_OK)]
