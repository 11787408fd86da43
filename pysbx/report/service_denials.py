"""Infer from what a command printed that it could not reach a host, the ssh-agent or a GPU.

No wall reports these: inside, the name, the socket or the device is simply not there.
"""

import os
import re

from pysbx._records import Denial
from pysbx.plan.backends import LANDLOCK
from pysbx.plan.build import Plan
from pysbx.policy.host_services import gpu_paths, ssh_agent_socket
from pysbx.policy.model import ALL_SOCKETS
from pysbx.policy.network import is_named
from pysbx.report.remedies import both, remedy

_LOOKUP_FAILED = (
    r"ould not resolve host|failure in name resolution|EAI_AGAIN|ENOTFOUND|UnknownHostException"
    r"|Unknown host|dns error|dial tcp: lookup|Name or service not known"
)
_NAME = r"((?:[A-Za-z0-9-]{1,63}\.){1,8}[A-Za-z]{2,24})(?![\w-]|\.\w)"
# curl, ssh, Node, Go, Java and urllib3 name the host. Others print only the address they fetched.
_NAMED_HOSTS = (
    rf"(?:resolve host(?:name|:)|EAI_AGAIN|ENOTFOUND|lookup|Unknown host|HostException:) {_NAME}",
    rf"(?:host='|Failed to resolve '){_NAME}",
    rf"(?:fetch|download|transfer|request|access|ndexes).{{0,200}}?https?://(?:[^\s/@]+@)?{_NAME}",
)
_LOCAL_NAMES = (".internal", ".local", ".localhost", ".localdomain")
_NO_AGENT = (
    r"rror connecting to agent|connection to your authentication agent|Couldn't get agent socket"
    r"|Permission denied \(publickey"
)
_NO_GPU = (
    r"NVIDIA-SMI has failed|o (CUDA|HIP|ROCm)[- ](capable|GPUs)|Found no NVIDIA driver"
    r"|(CUDA_ERROR|hipError)_?(NO_DEVICE|NoDevice)|/dev/(nvidia|kfd|dri|dxg|accel)"
)


def infer_service_denials(plan: Plan, text: str) -> list[Denial]:
    found = (_closed_agent(plan, text), _closed_gpu(plan, text), _unknown_host(plan, text))
    return [denial for denial in found if denial]


def _unknown_host(plan: Plan, text: str) -> Denial | None:
    mode = plan.profile.network.mode
    has_no_proxy = LANDLOCK.name in (plan.backend.name, plan.profile.backend)
    if mode not in ("off", "loopback") or has_no_proxy or not re.search(_LOOKUP_FAILED, text):
        return None
    named = next(filter(None, (re.search(pattern, text) for pattern in _NAMED_HOSTS)), None)
    if named is None:
        reason = "the sandbox has no network; name each host with --allow-domain"
        return Denial._of("network", "resolve", "a host's name", None, True, reason)
    host = named[1].lower()
    if host.endswith(_LOCAL_NAMES):  # such as a cloud's service of credentials
        return Denial._of("network", "resolve", host, None, True, "the sandbox has no network")
    fix = remedy("allow_domains", host)
    if is_named(mode):
        fix = both(remedy("network", "proxy"), fix)
    return Denial._of("network", "resolve", host, fix, True)


def _closed_agent(plan: Plan, text: str) -> Denial | None:
    if not re.search(_NO_AGENT, text) or not (path := ssh_agent_socket()):
        return None
    granted = plan.profile.network.allow_sockets
    is_visible = plan.files.access(os.path.realpath(path)) in ("read", "write")
    is_open = path in granted or (is_visible and (plan.filter is None or ALL_SOCKETS in granted))
    layer = "landlock" if is_visible else "view"
    return None if is_open else Denial._of(layer, "connect", path, remedy("allow_ssh_agent"), True)


def _closed_gpu(plan: Plan, text: str) -> Denial | None:
    paths = gpu_paths() if re.search(_NO_GPU, text) else []
    ruled = {rule.path for rule in plan.profile.rules}  # granted already, or denied
    closed = [path for path in paths if path not in ruled and plan.files.access(path) != "write"]
    if not closed:
        return None
    return Denial._of(plan.backend.file_wall, "open", closed[0], remedy("gpu"), True)
