"""Put a refused call into words, with the smallest option that would allow it."""

import os

from pysbx._records import Denial, Remedy
from pysbx.plan.backends import LANDLOCK
from pysbx.plan.build import Plan
from pysbx.plan.seccomp import syscalls
from pysbx.plan.seccomp.numbers import numbers_on
from pysbx.plan.seccomp.syscalls import AF_INET, AF_INET6, AF_NETLINK, AF_UNIX, AF_VSOCK
from pysbx.policy.model import ALL_SOCKETS
from pysbx.report.remedies import remedy, socket_denial

_AF_PACKET, _SOCK_DGRAM = 17, 2
_FAMILIES = {
    AF_UNIX: "AF_UNIX",
    AF_INET: "AF_INET",
    AF_INET6: "AF_INET6",
    AF_NETLINK: "AF_NETLINK",
    _AF_PACKET: "AF_PACKET",
    AF_VSOCK: "AF_VSOCK",
}
_TARGETS = {
    **dict.fromkeys(("clone", "unshare"), "a new user namespace"),
    **dict.fromkeys(("add_key", "request_key", "keyctl"), "the kernel's keyrings"),
    **dict.fromkeys(syscalls.DEBUGGING_CALLS, "another process"),
    "prlimit64": "another process's limits",
    "bpf": "the kernel's BPF machine",
    "userfaultfd": "the handling of page faults",
    "fanotify_init": "the kernel's file events",
    "setns": "another namespace",
    "seccomp": "a new seccomp listener",
}


def describe_call(plan: Plan, number: int, first: int, second: int, target: bytes = b"") -> Denial:
    call = next(name for name, each in numbers_on(plan.host.machine).items() if each == number)
    if call == "connect":
        return _closed_socket(os.fsdecode(target))
    if call in ("socket", "socketpair") and (first, second) == (AF_UNIX, _SOCK_DGRAM):
        # Only opening every socket of the host would allow it, which is too much to suggest.
        return Denial._of("seccomp", call, "a Unix datagram socket", None)
    if call in ("socket", "socketpair"):
        family = _FAMILIES.get(first, f"family {first}" if first else "another family")
        return Denial._of("seccomp", call, family, _socket_remedy(plan, call, first))
    if call == "ioctl":
        return Denial._of(
            "seccomp", call, "TIOCSTI" if second == syscalls.TIOCSTI else "TIOCLINUX", None
        )
    way = remedy("allow_ptrace") if call in syscalls.DEBUGGING_CALLS else None
    return Denial._of("seccomp", call, _TARGETS[call], way)


def _closed_socket(name: str) -> Denial:
    if name.startswith("/"):
        return socket_denial("seccomp", name)
    # No option grants a single abstract socket. A name that was too long to report is empty.
    return Denial._of("seccomp", "connect", name.replace("\0", "@") or "a socket of the host", None)


def _socket_remedy(plan: Plan, call: str, family: int) -> Remedy | None:
    if family == AF_UNIX:
        return remedy("allow_sockets", ALL_SOCKETS)
    # Only Unix sockets come in pairs, and a packet socket takes a capability.
    if call == "socketpair" or family in (AF_VSOCK, _AF_PACKET):
        return None
    can_be_private = LANDLOCK.name not in (plan.backend.name, plan.profile.backend)
    is_enough = can_be_private and family in (AF_INET, AF_INET6)
    return remedy("network", "loopback" if is_enough else "on")
