"""The agent profile's private home: which folders get a layer, and what stands in for one."""

import os

from pysbx.paths.resolve import is_within
from pysbx.policy.model import PrivateView, Rule

CACHES = "/tmp/.pysbx-caches"

# Without a layer over the home folder, each of these is pointed into the private /tmp.
CACHE_VARIABLES = {
    "XDG_CACHE_HOME": "xdg",
    "XDG_STATE_HOME": "state",
    "UV_CACHE_DIR": "uv",
    "PIP_CACHE_DIR": "pip",
    "JUPYTER_RUNTIME_DIR": "jupyter",
    "IPYTHONDIR": "ipython",
    "npm_config_cache": "npm",
    "npm_config_store_dir": "pnpm",
    "YARN_CACHE_FOLDER": "yarn",
    "CARGO_HOME": "cargo",
    "GOCACHE": "go-build",
    "GOMODCACHE": "go-modules",
    "GOPATH": "go",
    "CCACHE_DIR": "ccache",
    "GRADLE_USER_HOME": "gradle",
}
MAVEN_CACHE = f"-Dmaven.repo.local={CACHES}/maven"

_SETTINGS_VARIABLES = ("XDG_CONFIG_HOME", "XDG_DATA_HOME", "RUSTUP_HOME", "PNPM_HOME")


def home_folder() -> str:
    return os.path.realpath(os.path.join("/", os.path.expanduser("~")))


def cache_folder() -> str:
    return os.path.realpath(os.environ.get("XDG_CACHE_HOME") or f"{home_folder()}/.cache")


def moved_caches() -> dict[str, str]:
    return {name: f"{CACHES}/{part}" for name, part in CACHE_VARIABLES.items()}


def folders_to_layer(view: PrivateView, rules: list[Rule], workspace: str) -> tuple[str, ...]:
    """Return the home folder, and the caches and settings that the user has moved out of it.

    `rules` are the user's own. A folder that one of them covers stays as that rule says.
    """
    home = home_folder()
    named = [os.environ.get(name, "") for name in (*CACHE_VARIABLES, *_SETTINGS_VARIABLES)]
    candidates = {os.path.realpath(path) for path in [f"{home}/.cache", *named] if path[:1] == "/"}
    taken = [workspace, "/dev", "/proc", *view.overlays, *view.tmpfs]
    taken += [bind.target for bind in view.mounts]
    taken += [
        os.path.realpath(rule.path) for rule in rules if rule.path != "/" or rule.access != "read"
    ]
    chosen: list[str] = []
    for folder in (home, *sorted(candidates)):
        is_taken = any(is_within(folder, other) for other in (*taken, *chosen))
        is_temporary = folder != home and is_within(folder, "/tmp")
        if not (is_taken or is_temporary or folder in ("/", "/tmp")) and _is_ours(folder):
            chosen.append(folder)
    return tuple(chosen)


def _is_ours(folder: str) -> bool:
    """Say whether the user owns a folder. An overlay cannot copy up anybody else's."""
    return os.path.isdir(folder) and os.stat(folder).st_uid == os.getuid()
