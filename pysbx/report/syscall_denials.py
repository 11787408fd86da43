"""Put a refused call into words, with the smallest option that would allow it."""

from pysbx._records import Denial
from pysbx.plan.build import Plan
from pysbx.plan.seccomp import syscalls
from pysbx.plan.seccomp.syscalls import AF_INET, AF_INET6, AF_NETLINK, AF_UNIX, AF_VSOCK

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
    "setns": "another namespace",
    "seccomp": "a new seccomp listener",
}


def describe_call(plan: Plan, number: int, first: int, second: int, _: int) -> Denial:
    machine = plan.host.machine
    call = next(name for name, numbers in syscalls.NUMBERS.items() if numbers[machine] == number)
    if call in ("socket", "socketpair"):
        family = _FAMILIES.get(first, f"family {first}" if first else "another family")
        return Denial("seccomp", call, family, _socket_hint(call, first))
    if call == "ioctl":
        return Denial(
            "seccomp", call, "TIOCSTI" if second == syscalls.TIOCSTI else "TIOCLINUX", None
        )
    hint = "--allow-ptrace" if call in syscalls.DEBUGGING_CALLS else None
    return Denial("seccomp", call, _TARGETS[call], hint)


def _socket_hint(call: str, family: int) -> str | None:
    if family == AF_UNIX:
        return "--allow-socket '*'"
    # Only Unix sockets come in pairs, and a packet socket takes a capability.
    if call == "socketpair" or family in (AF_VSOCK, _AF_PACKET):
        return None
    return "--network loopback" if family in (AF_INET, AF_INET6) else "--network on"
