"""The seccomp policy. A call that no rule of the table matches is allowed."""

import errno
from typing import Literal, NamedTuple

from pysbx.policy.model import NetworkMode

AF_UNIX, AF_INET, AF_INET6, AF_NETLINK, AF_VSOCK = 1, 2, 10, 16, 40
SOCK_STREAM, SOCK_SEQPACKET, SOCK_TYPE_MASK = 1, 5, 0xF
NETLINK_ROUTE = 0
TIOCSTI, TIOCLINUX = 0x5412, 0x541C
CLONE_NEWUSER = 0x10000000
SECCOMP_FILTER_FLAG_NEW_LISTENER = 8
PR_SET_DUMPABLE = 4

ALLOW = 0x7FFF0000
REPORT = 0x7FC00000  # stage two notes the call, and answers EPERM
# Stage two settles these two, once it knows whether it can have the listener that was planned.
TO_LISTENER = REPORT | 1  # allowed if it cannot
NEEDS_CONNECTOR = REPORT | 2  # allowed if it can, and otherwise refused
REFUSE = 0x00050000 | errno.EPERM  # for calls that runtimes try at every start
ABSENT = 0x00050000 | errno.ENOSYS
PRETEND = 0x00050000  # returns 0, and does nothing

DEBUGGING_CALLS = ("ptrace", "process_vm_readv", "process_vm_writev", "pidfd_getfd")
# fmt: off
_ADMINISTRATION_CALLS = (
    "mount", "umount2", "pivot_root", "mount_setattr", "move_mount", "open_tree", "open_tree_attr",
    "fsopen", "fsconfig", "fsmount", "fspick", "open_by_handle_at", "quotactl", "quotactl_fd",
    "init_module", "finit_module", "delete_module", "kexec_load", "kexec_file_load", "reboot",
    "swapon", "swapoff", "acct", "settimeofday", "clock_settime", "sethostname", "setdomainname",
    "iopl", "ioperm", "vhangup",
)
_OBSOLETE_CALLS = ("lookup_dcookie", "sysfs", "uselib", "ustat")
_IDENTITY_CALLS = (
    "chown", "fchown", "lchown", "fchownat", "setuid", "setreuid", "setresuid", "setfsuid",
    "setgid", "setregid", "setresgid", "setfsgid", "setgroups", "capset",
)
# fmt: on


class FilterMode(NamedTuple):
    network: NetworkMode
    own_network: bool  # in a network namespace of its own
    allow_ptrace: bool
    refuse_unix: bool  # Landlock cannot tell the host's Unix sockets from the command's
    cold: bool = False  # with a PID namespace in which stage two is PID 1 alone
    fake_root: bool = False
    connector: bool = False  # stage two tells them apart instead, so only datagrams are refused
    redirects: bool = False  # stage two sends connections to the proxy

    @property
    def reads_callers(self) -> bool:
        return self.connector or self.redirects


class Test(NamedTuple):
    """A condition on the low 32 bits of an argument, which are all that these calls read."""

    argument: int
    relation: Literal["in", "not in", "has"]
    values: tuple[int, ...]
    mask: int | None = None


class SyscallRule(NamedTuple):
    applies: bool
    calls: tuple[str, ...]
    verdict: int
    tests: tuple[Test, ...] = ()  # all must hold


def syscall_rules(mode: FilterMode) -> list[SyscallRule]:
    closed, connector = mode.network != "on", mode.connector
    families: tuple[int, ...] = (AF_UNIX,)
    if mode.network in ("loopback", "proxy"):
        families += (AF_INET, AF_INET6)
    if mode.own_network:
        families += (AF_NETLINK,)
    is_unix, is_netlink = Test(0, "in", (AF_UNIX,)), Test(0, "in", (AF_NETLINK,))
    # Any other kind can send to an address, SOCK_RAW included.
    is_datagram = Test(1, "not in", (SOCK_STREAM, SOCK_SEQPACKET), SOCK_TYPE_MASK)
    is_not_the_commands = Test(0, "in", (1,)) if mode.cold else Test(0, "not in", (0,))
    becomes_unreadable = (Test(0, "in", (PR_SET_DUMPABLE,)), Test(1, "in", (0,)))
    rule = SyscallRule
    table = [
        # Typing into a terminal.
        rule(True, ("ioctl",), REPORT, (Test(1, "in", (TIOCSTI, TIOCLINUX)),)),
        # A new user namespace brings capabilities back. clone3 keeps its flags in memory, out of
        # a filter's sight, and libc falls back to clone only on ENOSYS.
        rule(True, ("clone", "unshare"), REPORT, (Test(0, "has", (CLONE_NEWUSER,)),)),
        rule(True, ("clone3",), ABSENT),
        rule(True, ("setns",), REPORT),
        # The command's own listener could let refused calls through, once ours has closed.
        rule(True, ("seccomp",), REPORT, (Test(1, "has", (SECCOMP_FILTER_FLAG_NEW_LISTENER,)),)),
        # The user's keyrings hold credentials, and request_key runs a helper on the host.
        rule(True, ("add_key", "request_key", "keyctl"), REPORT),
        # The same uid is all that it takes to starve stage two, or a process of the host.
        # Stage two lets a process through that names itself.
        rule(True, ("prlimit64",), REPORT, (is_not_the_commands,)),
        # io_uring makes sockets without passing through the filter.
        rule(True, ("io_uring_setup", "io_uring_enter", "io_uring_register"), REFUSE),
        # Large parts of the kernel, and the usual tools of its exploits.
        rule(True, ("bpf", "userfaultfd", "fanotify_init"), REPORT),
        # No program has a use for these without a capability, so their code need not be in reach.
        rule(True, _ADMINISTRATION_CALLS + _OBSOLETE_CALLS, REFUSE),
        # Only one user and one group exist inside, so the kernel would refuse to name another.
        rule(mode.fake_root, _IDENTITY_CALLS, PRETEND),
        rule(closed and not mode.allow_ptrace, DEBUGGING_CALLS, REPORT),
        rule(closed, ("socket",), REPORT, (Test(0, "not in", families),)),
        rule(closed, ("socket",), REPORT, (is_netlink, Test(2, "not in", (NETLINK_ROUTE,)))),
        rule(closed, ("socketpair",), REPORT, (Test(0, "not in", (AF_UNIX,)),)),
        # No namespace holds vsock, which reaches the hypervisor's side.
        rule(not closed, ("socket", "socketpair"), REPORT, (Test(0, "in", (AF_VSOCK,)),)),
        rule(mode.refuse_unix, ("socket", "socketpair"), REPORT, (is_unix, is_datagram)),
        rule(mode.refuse_unix, ("socket",), NEEDS_CONNECTOR if connector else REPORT, (is_unix,)),
        rule(connector, ("bind", "listen"), TO_LISTENER),
        rule(mode.reads_callers, ("connect",), TO_LISTENER),
        rule(mode.reads_callers, ("prctl",), TO_LISTENER, becomes_unreadable),
        # The listener thread has a pid of its own, which no filter can know.
        rule(True, ("prlimit64",), TO_LISTENER, (Test(0, "not in", (0,)),)),
    ]
    return [each for each in table if each.applies]
