"""Tell by its keys whose settings a file holds, and have that format's reader translate it."""

from typing import Any

from pysbx.policy.builtin import Base
from pysbx.policy.nodes import Node, parse_json
from pysbx.policy.options import Setting

# None of these is close to a key of ours, so a slip in a pysbx profile is never taken for one.
_CODEX_KEYS = frozenset((
    "default_permissions", "permissions", "sandbox_mode", "sandbox_workspace_write",
    "shell_environment_policy", "approval_policy", "model", "model_provider", "model_providers",
    "model_reasoning_effort", "projects", "mcp_servers", "features", "profiles", "notice", "tui",
))  # fmt: skip
_RUNTIME_KEYS = frozenset((
    "allowRead", "allowWrite", "denyRead", "denyWrite", "disabled",
    "allowedDomains", "deniedDomains",
))  # fmt: skip


def read_toml(
    table: dict[str, Any], workspace: str, path: str
) -> tuple[Base, list[Setting]] | None:
    """Read Codex's config.toml, or return None if the table is not one."""
    if _CODEX_KEYS.isdisjoint(table):
        return None
    from pysbx.policy.foreign.codex_config import read_codex_config

    return read_codex_config(Node(table, path), workspace)


def read_json(text: str, workspace: str, path: str) -> tuple[Base, list[Setting]]:
    """Read Claude Code's or sandbox-runtime's settings, or else a profile for Codex's launcher."""
    top = parse_json(text, path)
    keys = top.to(dict)
    if "type" not in keys and "file_system" not in keys:
        if "sandbox" in keys or "permissions" in keys:
            from pysbx.policy.foreign.claude_code import read_claude_code

            return read_claude_code(top, workspace)
        if _is_sandbox_runtime(keys):
            from pysbx.policy.foreign.sandbox_runtime import read_sandbox_runtime

            return read_sandbox_runtime(top, workspace)
    from pysbx.policy.codex import launcher_base

    return launcher_base(top, workspace), []


def _is_sandbox_runtime(keys: dict[str, Any]) -> bool:
    """Go by the keys inside its tables, since Codex's have nearly the same names."""
    tables = (keys.get("filesystem"), keys.get("network"))
    return any(isinstance(each, dict) and not _RUNTIME_KEYS.isdisjoint(each) for each in tables)
