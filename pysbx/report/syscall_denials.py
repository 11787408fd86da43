"""Put a refused call into words, with the smallest option that would allow it."""

from pysbx._records import Denial, Remedy
from pysbx.plan.build import Plan
from pysbx.plan.seccomp import syscalls
from pysbx.plan.seccomp.numbers import numbers_on
from pysbx.plan.seccomp.syscalls import AF_INET, AF_INET6, AF_NETLINK, AF_UNIX, AF_VSOCK
from pysbx.profile.model import ALL_SOCKETS
from pysbx.report.remedies import remedy

_AF_PACKET = 17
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
    if call in ("socket", "socketpair"):
        family = _FAMILIES.get(first, f"family {first}" if first else "another family")
        return Denial._of("seccomp", call, family, _socket_remedy(call, first))
    if call == "ioctl":
        return Denial._of(
            "seccomp", call, "TIOCSTI" if second == syscalls.TIOCSTI else "TIOCLINUX", None
        )
    way = remedy("allow_ptrace") if call in syscalls.DEBUGGING_CALLS else None
    return Denial._of("seccomp", call, _TARGETS[call], way)


def _socket_remedy(call: str, family: int) -> Remedy | None:
    if family == AF_UNIX:
        return remedy("allow_sockets", ALL_SOCKETS)
    # Only Unix sockets come in pairs, and a packet socket takes a capability.
    if call == "socketpair" or family in (AF_VSOCK, _AF_PACKET):
        return None
    return remedy("network", "loopback" if family in (AF_INET, AF_INET6) else "on")
