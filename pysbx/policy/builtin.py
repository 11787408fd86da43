"""The policies that everything else is built on."""

import os
from typing import NamedTuple

from pysbx.policy.model import Glob, NetworkMode, Rule

DEFAULT = "agent"
NAMES = ("agent", "container", "workspace", "read-only", "minimal", "full-access")
SYSTEM_FOLDERS = (
    *("/bin", "/sbin", "/usr", "/etc", "/lib", "/lib64"),
    *("/nix/store", "/run/current-system/sw"),
)
AGENT_ORIGIN = "the agent profile"
# What else the agent profile counts as the system. /var and /run hold data and secrets as well.
_MORE_OF_THE_SYSTEM = (
    *("/lib32", "/opt", "/sys", "/snap", "/gnu/store", "/nix/var/nix/profiles"),
    *("/home/linuxbrew/.linuxbrew", "/run/opengl-driver", "/run/systemd/resolve"),
    *(f"/var/lib/{name}" for name in ("dpkg", "rpm", "pacman", "ca-certificates", "gems", "texmf")),
    "/var/cache/fontconfig",
)


class Base(NamedTuple):
    rules: tuple[Rule, ...]
    globs: tuple[Glob, ...] = ()
    glob_depth: int | None = None
    full_disk: bool = False
    private_tmp: bool = False
    network: NetworkMode = "off"
    sockets_follow_network: bool = False  # `on` opens the host's Unix sockets too
    notes: tuple[str, ...] = ()
    switches: tuple[str, ...] = ()  # the options that are on, unless a tier turns them off
    is_agent: bool = False
    is_container: bool = False
    # Other tools' settings can ask for these, and no option can. See `Profile` and `Environment`.
    protected: tuple[Rule, ...] = ()
    only_env: tuple[tuple[str, ...], ...] = ()


def builtin_base(name: str, workspace: str) -> Base:
    origin = f"the {name} profile"
    if name == "full-access":
        return Base((Rule("/", "write", origin),), full_disk=True, network="on")
    if name == "read-only":
        return Base((Rule("/", "read", origin),))
    write_workspace = Rule(workspace, "write", origin)
    if name == "minimal":
        return Base((*system_rules(origin), write_workspace), private_tmp=True)
    write_tmp = Rule("/tmp", "write", origin, temporary=True)
    if name == "container":
        agent = builtin_base("agent", workspace)
        rules = tuple([rule for rule in agent.rules if not rule.temporary])
        return agent._replace(
            rules=rules, private_tmp=False, switches=("hide_secrets",), is_container=True
        )
    if name == "agent":
        present = [path for path in _MORE_OF_THE_SYSTEM if os.access(path, os.F_OK)]
        more = [Rule(path, "read", origin, if_present=True) for path in present]
        return Base(
            (*system_rules(origin), *more, write_tmp, write_workspace),
            private_tmp=True,
            network="loopback",
            switches=("git_write", "hide_secrets"),
            is_agent=True,
        )
    return Base((Rule("/", "read", origin), write_tmp, *tmpdir_rules(origin), write_workspace))


def system_rules(origin: str) -> list[Rule]:
    return [Rule(folder, "read", origin, if_present=True) for folder in SYSTEM_FOLDERS]


def tmpdir_rules(origin: str) -> list[Rule]:
    folder = os.environ.get("TMPDIR", "")
    usable = folder.startswith("/") and os.path.isdir(folder)
    return [Rule(folder, "write", f"{origin} ($TMPDIR)", temporary=True)] if usable else []
