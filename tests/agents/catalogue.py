"""How to drive each real agent: its options, its tools, and where it keeps what."""

from collections.abc import Callable
from typing import NamedTuple

KEY = "sk-real-0123456789abcdefghijklmnopqrstuvwxyz"
_FAR_OFF = 4_000_000_000


class Agent(NamedTuple):
    host: str
    variable: str
    headless: str  # the prompt follows, as it does for the next two
    resume: str
    in_a_terminal: str
    shell: Callable[[str], tuple]
    write: Callable[[str, str], tuple]
    files: Callable[[str], dict]  # of a user who has run it in this workspace
    base_url: Callable[[str], tuple[dict, dict]]  # variables, and more files
    login: Callable[[str], dict]
    settings: str


def _codex_settings(workspace):
    return f'model = "mock"\n[projects."{workspace}"]\ntrust_level = "trusted"\n'


def _patch(path, text):
    patch = f"*** Begin Patch\n*** Add File: {path}\n+{text}\n*** End Patch"
    return "exec_command", {"cmd": f"apply_patch <<'END'\n{patch}\nEND\n"}


def _gemini_settings(kind):
    return {".gemini/settings.json": {"security": {"auth": {"selectedType": kind}}}}


AGENTS = {
    "claude": Agent(
        "api.anthropic.com",
        "ANTHROPIC_API_KEY",
        "claude --allowedTools=Bash,Write -p",
        "claude --continue -p",
        "claude --dangerously-skip-permissions",
        lambda command: ("Bash", {"command": command}),
        lambda path, text: ("Write", {"file_path": path, "content": text}),
        lambda workspace: {
            ".claude.json": {
                "hasCompletedOnboarding": True,
                "customApiKeyResponses": {"approved": [KEY[-20:]]},
                "projects": {workspace: {"hasTrustDialogAccepted": True}},
            },
            ".claude/settings.json": {"skipDangerousModePermissionPrompt": True},
        },
        lambda url: ({"ANTHROPIC_BASE_URL": url}, {}),
        lambda token: {
            ".claude/.credentials.json": {
                "claudeAiOauth": {
                    "accessToken": token,
                    "refreshToken": "refresh",
                    "expiresAt": _FAR_OFF * 1000,
                    "scopes": ["user:inference"],
                }
            }
        },
        ".claude/settings.json",
    ),
    "codex": Agent(
        "api.openai.com",
        "CODEX_API_KEY",
        "codex exec --sandbox danger-full-access",
        "codex exec resume --last",
        "codex --dangerously-bypass-approvals-and-sandbox",
        lambda command: ("exec_command", {"cmd": command, "yield_time_ms": 30000}),
        _patch,
        lambda workspace: {".codex/config.toml": _codex_settings(workspace)},
        lambda url: (
            {},
            {
                ".codex/config.toml": 'model_provider = "mine"\n'
                f'model_providers.mine = {{name = "mine", base_url = "{url}/v1", '
                'env_key = "CODEX_API_KEY"}\n'
            },
        ),
        lambda token: {".codex/auth.json": {"OPENAI_API_KEY": token}},
        ".codex/config.toml",
    ),
    "gemini": Agent(
        "generativelanguage.googleapis.com",
        "GEMINI_API_KEY",
        "gemini --yolo -m gemini-2.5-pro -p",
        "gemini --resume latest -m gemini-2.5-pro -p",
        "gemini --yolo -m gemini-2.5-pro -i",
        lambda command: ("run_shell_command", {"command": command}),
        lambda path, text: ("write_file", {"file_path": path, "content": text}),
        lambda workspace: {
            **_gemini_settings("gemini-api-key"),
            ".gemini/trustedFolders.json": {workspace: "TRUST_FOLDER"},
        },
        lambda url: ({"GOOGLE_GEMINI_BASE_URL": url}, {}),
        lambda token: {".gemini/.env": f"GEMINI_API_KEY={token}\n"},
        ".gemini/settings.json",
    ),
    "opencode": Agent(
        "api.anthropic.com",
        "ANTHROPIC_API_KEY",
        "opencode run",
        "opencode run --continue",
        "opencode --prompt",
        lambda command: ("bash", {"command": command, "description": "a step"}),
        lambda path, text: ("write", {"filePath": path, "content": text}),
        lambda _: {".config/opencode/opencode.json": {"permission": "allow"}},
        lambda url: (
            {},
            {
                ".config/opencode/opencode.jsonc": {
                    "provider": {"anthropic": {"options": {"baseURL": f"{url}/v1"}}}
                }
            },
        ),
        lambda token: {
            ".local/share/opencode/auth.json": {"anthropic": {"type": "api", "key": token}}
        },
        ".config/opencode/opencode.json",
    ),
}
