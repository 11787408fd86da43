"""The option that would allow a blocked action, for a shell and for `Sandbox(...)`."""

import os
import re

from pysbx._records import Denial, Remedy
from pysbx._text import as_option
from pysbx.policy.host_services import ssh_agent_socket
from pysbx.policy.options import BY_KEY

# Whoever can connect to one of these can run commands outside the sandbox.
_WAYS_OUT = (
    r"(?i)docker|podman|containerd|crio|lxd|incus|libvirt|snapd|systemd|dbus|/bus$"
    r"|tmux|screen|\.X11-unix|wayland|nvim|emacs|vscode"
)
_SECRET_SERVICES = r"gnupg|gpg-agent|keyring|credential"


def remedy(key: str, value: str | None = None) -> Remedy:
    """Return the remedy that gives an option this value, or with no value, turns a switch on."""
    option = BY_KEY[key]
    if value is None:
        return Remedy(option.long_flag, {key: True})
    return Remedy(as_option(option.long_flag, value), {key: [value] if option.repeats else value})


def both(first: Remedy, second: Remedy) -> Remedy:
    return Remedy(f"{first.hint} {second.hint}", first.keywords | second.keywords)


def socket_denial(layer: str, path: str, inferred: bool = False) -> Denial:
    """Return the denial of a connection to a socket file of the host."""
    fix, reason = None, ""
    agent = ssh_agent_socket()
    if agent and path in (agent, os.path.realpath(agent)):
        fix = remedy("allow_ssh_agent")
    elif re.search(_WAYS_OUT, path):
        reason = "its server runs commands outside the sandbox"
    elif re.search(_SECRET_SERVICES, path):
        reason = "its server holds secrets"
    else:
        fix = remedy("allow_sockets", path)
    return Denial._of(layer, "connect", path, fix, inferred, reason)
