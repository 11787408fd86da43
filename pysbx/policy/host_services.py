"""What --allow-ssh-agent and --gpu grant on this host.

Where there is nothing to grant, the launch goes on with a note: one profile serves many hosts.
"""

import os
import stat

from pysbx.policy.builtin import Base
from pysbx.policy.model import Rule
from pysbx.policy.options import Setting

_AGENT_VARIABLE = "SSH_AUTH_SOCK"
# NVIDIA; any Direct Rendering driver, and ROCm beside it; WSL; other accelerators.
_GPU_NAMES = ("dri", "kfd", "dxg", "accel")
_GPU_PREFIX = "nvidia"


def ssh_agent_socket() -> str | None:
    """Return the path in SSH_AUTH_SOCK, if a socket is there."""
    path = os.environ.get(_AGENT_VARIABLE, "")
    try:
        return path if path.startswith("/") and stat.S_ISSOCK(os.stat(path).st_mode) else None
    except OSError:
        return None


def gpu_paths() -> list[str]:
    """Return the GPU device nodes that exist, and the folders that hold more of them."""
    try:
        names = sorted(os.listdir("/dev"))
    except OSError:
        return []
    return [f"/dev/{name}" for name in names if name.startswith(_GPU_PREFIX) or name in _GPU_NAMES]


def with_ssh_agent(base: Base, tiers: list[list[Setting]]) -> tuple[Base, list[list[Setting]]]:
    """Return the base and the tiers with the agent's socket granted and its variable kept."""
    origin, path = "--allow-ssh-agent", ssh_agent_socket()
    if path is None:
        return _noted(base, f"{origin} grants nothing: {_AGENT_VARIABLE} names no socket."), tiers
    added = [Setting("allow_sockets", path, origin)]
    assigned = [each.value[0] for tier in tiers for each in tier if each.key == "set_env"]
    if _AGENT_VARIABLE not in assigned:
        added.append(Setting("set_env", (_AGENT_VARIABLE, path), origin))
    return _noted(base, "The command can sign with every key of the ssh-agent."), [*tiers, added]


def with_gpus(base: Base) -> Base:
    # As temporary folders, /dev/dri and its kin get no placeholders for .git.
    rules = [Rule(path, "write", "--gpu", temporary=True, if_present=True) for path in gpu_paths()]
    if not rules:
        return _noted(base, "--gpu grants nothing: /dev has no GPU's device node.")
    if not any(rule.path == "/" and rule.access != "deny" for rule in base.rules):
        rules.append(Rule("/sys", "read", "--gpu", if_present=True))  # where libraries look for one
    return base._replace(rules=(*base.rules, *rules))


def _noted(base: Base, note: str) -> Base:
    return base._replace(notes=(*base.notes, note))
