"""Gather settings from wherever git does: files, the files that they include, the environment."""

import os

from pysbx.git.config import Setting, from_dotted_name, parse_config
from pysbx.git.programs import shell_words
from pysbx.git.reading import MAX_PATH, Allowance, too_much

_MAX_INCLUDES = 1024
_MAX_INCLUDE_DEPTH = 10  # git's own

# Each of these does what the setting beside it does.
_VARIABLES = {
    "GIT_EDITOR": "core.editor",
    "VISUAL": "core.editor",
    "EDITOR": "core.editor",
    "GIT_SEQUENCE_EDITOR": "sequence.editor",
    "GIT_PAGER": "core.pager",
    "PAGER": "core.pager",
    "GIT_EXTERNAL_DIFF": "diff.external",
    "GIT_SSH": "core.sshcommand",
    "GIT_SSH_COMMAND": "core.sshcommand",
    "GIT_ASKPASS": "core.askpass",
    "SSH_ASKPASS": "core.askpass",
    "GIT_PROXY_COMMAND": "core.gitproxy",
    "GIT_TEMPLATE_DIR": "init.templatedir",
}


def user_files(workspace: str) -> list[str]:
    """Return the system's and the user's configuration files, whether or not they exist.

    The usual ones count even if a variable replaces them, since another shell may lack it.
    """
    home, variable = os.environ.get("HOME", ""), os.environ.get
    files = ["/etc/gitconfig", variable("GIT_CONFIG_SYSTEM"), variable("GIT_CONFIG_GLOBAL")]
    if home:
        files += [f"{home}/.gitconfig", f"{home}/.config/git/config"]
    if folder := variable("XDG_CONFIG_HOME"):
        files.append(f"{folder}/git/config")
    return [os.path.join(workspace, file) for file in files if file]


def environment_settings() -> list[Setting]:
    """Return the settings that the caller's environment gives to git."""
    variable = os.environ.get
    settings = [
        Setting(key, "", value) for name, key in _VARIABLES.items() if (value := variable(name))
    ]
    number = 0
    while name := variable(f"GIT_CONFIG_KEY_{number}", ""):
        settings.append(from_dotted_name(name, variable(f"GIT_CONFIG_VALUE_{number}", "")))
        number += 1
    for word in shell_words(variable("GIT_CONFIG_PARAMETERS", "")):
        name, _, value = word.partition("=")
        settings.append(from_dotted_name(name, value))
    return settings


def with_includes(
    settings: list[Setting], file: str, allowance: Allowance
) -> tuple[list[Setting], list[str]]:
    """Return the settings of `file` with those that it includes, and the included files.

    Every condition counts as met, since a change of branch or of remote can meet it later.
    """
    found: list[Setting] = []
    included: dict[str, None] = {}
    pending = [(settings, file, 0)]
    for some, source, depth in pending:
        found += some
        for setting in some:
            if setting.key not in ("include.path", "includeif.path") or depth == _MAX_INCLUDE_DEPTH:
                continue
            path = os.path.join(os.path.dirname(source), expand_path(setting.value))
            if setting.value and len(path) < 2 * MAX_PATH and path not in included:
                if len(included) == _MAX_INCLUDES:
                    raise too_much(file, f"{_MAX_INCLUDES:,} included files")
                included[path] = None
                pending.append((parse_config(allowance.read(path)), path, depth + 1))
    return found, list(included)


def expand_path(value: str) -> str:
    """Expand what git does at the start of a setting that is a path."""
    value = value.removeprefix(":(optional)")
    if value.startswith("%(prefix)/"):
        return "/usr" + value.removeprefix("%(prefix)")
    return os.path.expanduser(value)
