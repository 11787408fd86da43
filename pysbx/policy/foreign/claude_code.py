"""Claude Code's settings: the `sandbox` block, and the permission rules that feed it."""

import difflib
import os
import re

from pysbx.policy.builtin import Base
from pysbx.policy.foreign.file_lists import Kind
from pysbx.policy.foreign.sandbox_runtime import FILE_KEYS, NETWORK_KEYS, TOP_KEYS, SettingsReader
from pysbx.policy.foreign.translation import cannot_enforce, is_comment, refuse_unknown_keys
from pysbx.policy.nodes import Node
from pysbx.policy.options import Setting

# These say when Claude Code uses its sandbox. Ours holds every command.
_WHEN_KEYS = (
    *("enabled", "enabledPlatforms", "failIfUnavailable", "autoAllowBashIfSandboxed"),
    *("allowUnsandboxedCommands", "excludedCommands"),
)
_TOP_KEYS = ("sandbox", "permissions", "env")
_RULE_KEYS = (
    *("allow", "deny", "ask", "additionalDirectories", "blockReadsOutsideWorkingDirectories"),
    *("defaultMode", "disableBypassPermissionsMode"),
)
_SCRUB = "CLAUDE_CODE_SUBPROCESS_ENV_SCRUB"  # keeps credentials from the commands that it starts
_BELONGS_IN = {
    **dict.fromkeys(("filesystem", "network", "credentials"), "sandbox"),
    **dict.fromkeys(FILE_KEYS, "sandbox.filesystem"),
    **dict.fromkeys(NETWORK_KEYS, "sandbox.network"),
}
_RULE = re.compile(r"\s*(Read|Edit|WebFetch)\((.+)\)\s*", re.DOTALL)
_LIST_FOR: dict[tuple[str, str], Kind] = {
    ("allow", "Edit"): "allowWrite",
    ("deny", "Edit"): "denyWrite",
    ("deny", "Read"): "denyRead",
}
_USER_FOLDERS = ("~", "/home", "/root", "/mnt", "/media", "/run/media", "/srv")
_GIT_SETTINGS = ("~/.gitconfig", *(f"~/.config/git/{name}" for name in ("config", "ignore")))


def read_claude_code(settings: Node, workspace: str) -> tuple[Base, list[Setting]]:
    block, permissions = settings["sandbox"], settings.section("permissions")
    if block.value is None:
        raise settings.error("these settings of Claude Code have no sandbox block")
    refuse_unknown_keys(block, *TOP_KEYS, *_WHEN_KEYS)
    for key, node in (*settings.members().items(), *permissions.members().items()):
        if key in _BELONGS_IN:
            raise cannot_enforce(
                node, "it is in the wrong place", f"move it into {_BELONGS_IN[key]}"
            )
    folder, is_of_a_project = _anchor(settings.source)
    reader = SettingsReader(block, workspace, folder)
    _read_other_keys(reader, settings)
    if block["enabled"].value is False:
        reader.out.note(block["enabled"], "is false, but pysbx applies the block anyway")
    if block["excludedCommands"].items():
        reader.out.note(block["excludedCommands"], "has no effect: no command leaves the sandbox")
    if is_of_a_project and not reader.has_file_rules:
        reader.out.note(block["filesystem"]["disabled"], "has no effect in a project's settings")
        reader.has_file_rules = True

    reader.files.add_path("allowWrite", workspace, block.origin)
    if (confined := permissions["blockReadsOutsideWorkingDirectories"]).to(bool, False):
        _hide_user_folders(reader, confined)
        reader.ignored_lists = ("allowRead", "allowWrite") if is_of_a_project else ()
    for node in permissions["additionalDirectories"].items():
        reader.add_entry("allowWrite", node.to(str), workspace, node)
    for verdict in ("allow", "deny"):
        for node in permissions[verdict].items():
            _read_rule(reader, verdict, node, folder)
    _protect_its_own_files(reader, f"always protected by {settings.source}")
    return reader.finish()


def _read_other_keys(reader: SettingsReader, settings: Node) -> None:
    """Apply or name what lies outside the sandbox block, and may be meant to restrict a command."""
    for table, known in ((settings, _TOP_KEYS), (settings.section("permissions"), _RULE_KEYS)):
        for key, node in table.members().items():
            if key in known or is_comment(key):
                continue
            if near := difflib.get_close_matches(key[:100].lower(), known, 1, 0.85):
                raise cannot_enforce(node, "it looks like a slip", f"did you mean {near[0]}?")
            if table is not settings:
                reader.out.note(node, "is no rule of the sandbox, so it is ignored")
    for name, node in settings.section("env").members().items():
        if name != _SCRUB:
            reader.out.note(node, "is not applied: use --set-env")
        elif str(node.value).strip().lower() not in ("", "0", "false", "no", "off"):
            reader.out.add("hide_secrets", True, node)


def _user_folder() -> str:
    return os.path.abspath(os.environ.get("CLAUDE_CONFIG_DIR") or os.path.expanduser("~/.claude"))


def _anchor(path: str) -> tuple[str, bool]:
    """Return where a file's relative paths start, and whether it is a project's."""
    folder = os.path.dirname(os.path.abspath(path))
    is_the_users = os.path.realpath(folder) == os.path.realpath(_user_folder())
    is_of_a_project = os.path.basename(folder) == ".claude" and not is_the_users
    return os.path.realpath(os.path.dirname(folder) if is_of_a_project else folder), is_of_a_project


def _hide_user_folders(reader: SettingsReader, node: Node) -> None:
    for path in map(os.path.expanduser, _USER_FOLDERS):
        if os.path.isdir(path) and os.path.realpath(path) != reader.out.workspace:
            reader.files.add_path("denyRead", path, node.origin)
    for path in filter(os.path.isfile, map(os.path.expanduser, _GIT_SETTINGS)):
        reader.files.add_path("allowRead", path, node.origin)


def _read_rule(reader: SettingsReader, verdict: str, node: Node, folder: str) -> None:
    rule = _RULE.fullmatch(node.to(str))
    tool, subject = rule.groups() if rule else ("", "")
    if tool == "WebFetch" and subject.startswith("domain:"):
        domain = subject.removeprefix("domain:")
        if verdict == "deny":
            reader.denied.append((domain, node))
        elif domain == "*" or "*" not in domain.removeprefix("*."):
            reader.allowed.append((domain, node))
    elif (kind := _LIST_FOR.get((verdict, tool))) and not subject.startswith("!"):
        for text, start in _places(kind, subject, folder, reader.out.workspace):
            reader.add_entry(kind, text, start, node)
    elif verdict == "deny":
        reader.out.note(node, f"is no rule of the sandbox, so it is ignored: {node.value:.60}")


def _places(kind: Kind, subject: str, folder: str, workspace: str) -> list[tuple[str, str]]:
    """Return the path of a permission rule as entries of a list, each with where it starts."""
    if subject.startswith(("//", "~/")) or subject == "~":
        return [(subject, "/")]
    if subject.startswith("/"):
        return [(f".{subject}", folder)]
    name = subject.removesuffix("/**").rstrip("/")
    if kind == "allowWrite" or "/" in name or name in (".", "..", "**"):
        return [(subject, workspace)]
    # As in .gitignore, a lone name is denied at any depth. Its plain form bars creating it.
    return [(f"**/{name}", workspace), *[(f"./{name}", workspace)] * (kind == "denyWrite")]


def _protect_its_own_files(reader: SettingsReader, origin: str) -> None:
    """Protect what Claude Code loads: its own folder, and those of the workspace and above it."""
    paths = [_user_folder(), os.path.expanduser("~/.claude.json")]
    folder = reader.out.workspace
    while True:
        names = (os.path.join(folder, name) for name in (".claude", ".mcp.json"))
        # A worktree of Claude Code's lies inside a .claude, and must stay writable.
        paths += [path for path in names if not reader.out.workspace.startswith(f"{path}/")]
        if folder == "/":
            break
        folder = os.path.dirname(folder)
    for path in paths:
        reader.files.add_path("denyWrite", path, origin)
