"""Explain the failures that the agent profile's own protections cause in ordinary work."""

import os
import re

from pysbx._records import Remedy
from pysbx._text import printable
from pysbx.paths.resolve import is_within
from pysbx.plan.build import Plan
from pysbx.policy.host_services import ssh_agent_socket
from pysbx.report.remedies import remedy

_BUSY = r"(?:renaming|cannot move) '([^'\n]+)'.*(?i:resource busy)"
_UNSIGNED = r"gpg failed to sign|(?s:(?:[Ll]oad|get agent|private key).{0,400}write commit object)"
_LOOPBACK = r"(?:localhost|127\.0\.0\.1|\[?::1\]?)"
_REFUSED = (
    rf"(?:connect to|ECONNREFUSED|dial tcp) {_LOOPBACK}(?: port |:)(\d{{1,5}})\b",
    rf"""["']{_LOOPBACK}["'][^\n]{{0,30}}port[ =](\d{{1,5}})\b[^\n]*refused""",
)
_RUNS_COMMANDS = (22, 2375, 2376, 9222, 9229)  # ssh, Docker, and the debuggers of Chrome and Node
_LISTENING = "0A"

Advice = tuple[str, Remedy | None]


def everyday_advice(plan: Plan, text: str) -> list[Advice]:
    found = (_about_a_move(plan, text), _about_signing(plan, text), _about_a_port(plan, text))
    return [each for each in found if each]


def _about_a_move(plan: Plan, text: str) -> Advice | None:
    if not (match := re.search(_BUSY, text)):
        return None
    folder = os.path.normpath(os.path.join(plan.files.workspace, match[1]))
    inside = [(path, entry) for path, entry in plan.files.changes if is_within(path, folder)]
    if not inside or not is_within(folder, plan.files.workspace) or folder == plan.files.workspace:
        return None
    path, entry = inside[0]
    cause = f"{printable(folder)} cannot be moved, because of {printable(path)} ({entry.origin})"
    if len(inside) > 1 or not entry.origin.endswith("(.env)"):
        return f"{cause}; move it outside the sandbox", None
    fix = remedy("exceptions", path)
    return f"{cause}; move it outside the sandbox, or let the command read that: {fix.hint}", fix


def _about_signing(plan: Plan, text: str) -> Advice | None:
    if not (plan.profile.hide_secrets and re.search(_UNSIGNED, text)):
        return None
    agent = ssh_agent_socket()
    if agent and "gpg failed" not in text and agent not in plan.profile.network.allow_sockets:
        fix = remedy("allow_ssh_agent")
        return f"git cannot reach your signing key; let it use the ssh-agent with {fix.hint}", fix
    fix = remedy("set_env", "GIT_CONFIG_PARAMETERS='commit.gpgsign=false' 'tag.gpgsign=false'")
    return f"git cannot reach your signing key; commit without a signature with {fix.hint}", fix


def _about_a_port(plan: Plan, text: str) -> Advice | None:
    match = next(filter(None, (re.search(pattern, text) for pattern in _REFUSED)), None)
    if not (match and plan.has_loopback):
        return None
    port = int(match[1])
    if port in plan.profile.network.allow_ports or not _host_listens_on(port):
        return None
    cause = f"the sandbox has a localhost of its own, and port {port} is served on the host's"
    if port in _RUNS_COMMANDS or (port < 1024 and os.getuid() != 0):
        return cause, None
    fix = Remedy(f"--allow-port {port}", {"allow_ports": [port]})
    return f"{cause}; allow it with {fix.hint}", fix


def _host_listens_on(port: int) -> bool:
    for table in ("/proc/self/net/tcp", "/proc/self/net/tcp6"):
        try:
            with open(table, "rb") as file:
                rows = [line.decode().split() for line in file]
        except OSError:
            continue
        if any(row[1].endswith(f":{port:04X}") and row[3] == _LISTENING for row in rows):
            return True
    return False
