"""The seccomp policy. A call that no rule of the table matches is allowed."""

import errno
import os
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

_JUDGED = REPORT  # and so refused, if there is no listener
_UNSUPPORTED = PRETEND | errno.EOPNOTSUPP

_MSG_FASTOPEN = 0x20000000
_SOL_SOCKET, _SO_REUSEPORT = 1, 15
_SOL_TCP, _TCP_FASTOPEN_CONNECT = 6, 30
_SOL_IP, _SOL_IPV6 = 0, 41
# To join a multicast group, in four ways and in three, sends its address out of any device,
# whatever the socket is tied to. The other options set a route through another address.
_IP_OPTIONS = (35, 39, 42, 46, 4)
_IPV6_OPTIONS = (20, 42, 46, 6, 57)
_F_SETOWN, _F_SETOWN_EX = 8, 15
_FIOSETOWN, _SIOCSPGRP = 0x8901, 0x8902
# A descriptor for reading is enough for these. They set a file's flags, in three ways, its
# generation, in two, verity, which makes it read-only for good, and a folder's encryption.
_FLAG_IOCTLS = (0x40086602, 0x40046602, 0x401C5820, 0x40087602, 0x40086604, 0x40806685, 0x800C6613)
# Landlock does not see btrfs or bcachefs make, copy or remove a subvolume. Two calls of btrfs's
# type clone a file's bytes, on any file system, and those need a descriptor for writing.
_SUBVOLUME_IOCTL_TYPES, _CLONE_IOCTLS = (0x9400, 0xBC00), (0x40049409, 0x4020940D)
# fmt: off
_FILE_CHANGES = (
    "chmod", "fchmod", "fchmodat", "fchmodat2", "chown", "fchown", "lchown", "fchownat",
    "utime", "utimes", "futimesat", "utimensat",
    "setxattr", "lsetxattr", "fsetxattr", "removexattr", "lremovexattr", "fremovexattr",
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
    guard: bool = False  # stage two stands in for namespaces, and makes each socket
    guards_signals: bool = False  # these two, where Landlock is too old
    guards_lengths: bool = False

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
    if mode.own_network or (mode.guard and mode.network != "off"):
        families += (AF_NETLINK,)
    is_unix, is_netlink = Test(0, "in", (AF_UNIX,)), Test(0, "in", (AF_NETLINK,))
    # Any other kind can send to an address, SOCK_RAW included.
    is_datagram = Test(1, "not in", (SOCK_STREAM, SOCK_SEQPACKET), SOCK_TYPE_MASK)
    is_not_the_commands = Test(0, "in", (1,)) if mode.cold else Test(0, "not in", (0,))
    becomes_unreadable = (Test(0, "in", (PR_SET_DUMPABLE,)), Test(1, "in", (0,)))
    # The guard makes every socket that reaches it, so the filter must refuse the others by itself.
    no_socket = REFUSE if mode.guard else REPORT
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
        rule(closed, ("socket",), no_socket, (Test(0, "not in", families),)),
        rule(closed, ("socket",), no_socket, (is_netlink, Test(2, "not in", (NETLINK_ROUTE,)))),
        rule(closed, ("socketpair",), REPORT, (Test(0, "not in", (AF_UNIX,)),)),
        # No namespace holds vsock, which reaches the hypervisor's side.
        rule(not closed, ("socket", "socketpair"), no_socket, (Test(0, "in", (AF_VSOCK,)),)),
        rule(mode.refuse_unix, ("socket", "socketpair"), no_socket, (is_unix, is_datagram)),
        *_guard_rules(mode),
        rule(mode.refuse_unix, ("socket",), NEEDS_CONNECTOR if connector else REPORT, (is_unix,)),
        rule(connector, ("bind", "listen"), TO_LISTENER),
        rule(mode.reads_callers, ("connect",), TO_LISTENER),
        rule(mode.reads_callers, ("prctl",), TO_LISTENER, becomes_unreadable),
        # The listener thread has a pid of its own, which no filter can know.
        rule(True, ("prlimit64",), TO_LISTENER, (Test(0, "not in", (0,)),)),
    ]
    return [each for each in table if each.applies]


def _guard_rules(mode: FilterMode) -> list[SyscallRule]:
    """Return what the container profile adds. csrc/stage_two/guard.c answers the judged calls."""
    if not mode.guard:
        return []
    is_shared = mode.network in ("loopback", "proxy")
    signals, lengths = mode.guards_signals, mode.guards_lengths
    on_subvolumes = Test(1, "in", _SUBVOLUME_IOCTL_TYPES, 0xFF00), Test(1, "not in", _CLONE_IOCTLS)

    def option(level: int, *names: int) -> tuple[Test, ...]:
        return Test(1, "in", (level,)), Test(2, "in", names)

    def truncates_unwritten(flags: int) -> tuple[Test]:
        return (Test(flags, "in", (os.O_TRUNC, os.O_TRUNC | 3), os.O_TRUNC | 3),)

    rule = SyscallRule
    return [
        rule(True, _FILE_CHANGES, _JUDGED),
        rule(True, ("setxattrat", "removexattrat", "file_setattr"), ABSENT),
        rule(True, ("ioctl",), _UNSUPPORTED, (Test(1, "in", _FLAG_IOCTLS),)),
        rule(True, ("ioctl",), _UNSUPPORTED, on_subvolumes),
        rule(lengths, ("truncate", "openat2"), _JUDGED),
        rule(lengths, ("open",), REFUSE, truncates_unwritten(1)),
        rule(lengths, ("openat",), REFUSE, truncates_unwritten(2)),
        # Signal 0 only asks whether a process is there, which /proc tells as well.
        rule(signals, ("kill", "tkill", "rt_sigqueueinfo"), _JUDGED, (Test(1, "not in", (0,)),)),
        rule(signals, ("tgkill", "rt_tgsigqueueinfo"), _JUDGED, (Test(2, "not in", (0,)),)),
        rule(signals, ("pidfd_send_signal",), _JUDGED),
        # A descriptor can be made to signal a process too.
        rule(signals, ("fcntl",), _JUDGED, (Test(1, "in", (_F_SETOWN,)),)),
        rule(signals, ("fcntl",), REFUSE, (Test(1, "in", (_F_SETOWN_EX,)),)),
        rule(signals, ("ioctl",), REFUSE, (Test(1, "in", (_FIOSETOWN, _SIOCSPGRP)),)),
        rule(True, ("socket",), _JUDGED),
        # TCP's fast open connects while it sends, where the connector does not look.
        rule(is_shared, ("sendto", "sendmmsg"), _UNSUPPORTED, (Test(3, "has", (_MSG_FASTOPEN,)),)),
        rule(is_shared, ("sendmsg",), _UNSUPPORTED, (Test(2, "has", (_MSG_FASTOPEN,)),)),
        rule(is_shared, ("setsockopt",), _UNSUPPORTED, option(_SOL_TCP, _TCP_FASTOPEN_CONNECT)),
        rule(is_shared, ("setsockopt",), _UNSUPPORTED, option(_SOL_IP, *_IP_OPTIONS)),
        rule(is_shared, ("setsockopt",), _UNSUPPORTED, option(_SOL_IPV6, *_IPV6_OPTIONS)),
        # It would let the command take over the clients of a service that has it too. Servers ask
        # for it out of habit, and one that does share a port fails at its second bind.
        rule(is_shared, ("setsockopt",), PRETEND, option(_SOL_SOCKET, _SO_REUSEPORT)),
    ]
