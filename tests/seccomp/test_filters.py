"""Every filter through an interpreter, held to a second statement of the policy."""

import errno
import itertools
import re
import socket
import termios
from pathlib import Path

import pytest
from support.bpf import AARCH64, ALLOW, ARM, ERRNO, I386, KILL, NOTIFY, X86_64, Filter

from pysbx import SandboxError
from pysbx.plan.seccomp.bpf import compile_filter
from pysbx.plan.seccomp.syscalls import FilterMode

EPERM, ENOSYS = ERRNO | errno.EPERM, ERRNO | errno.ENOSYS
HIGH_BITS = 0xDEAD << 32
MACHINES = {"x86_64": X86_64, "aarch64": AARCH64}
OF_NO_USE = (
    "mount|umount2|pivot_root|mount_setattr|move_mount|open_tree.*|fs(open|config|mount|pick)"
    "|open_by_handle_at|quotactl.*|(f?init|delete)_module|kexec.*|reboot|swap.*|acct|settimeofday"
    "|clock_settime|set(host|domain)name|iopl|ioperm|vhangup|lookup_dcookie|sysfs|uselib|ustat"
)
MODES = [
    FilterMode(network, own_network, allow_ptrace, refuse_unix)
    for network, own_network in [
        *[("off", True), ("off", False), ("loopback", True), ("proxy", True), ("on", False)]
    ]
    for allow_ptrace, refuse_unix in itertools.product((False, True), repeat=2)
]
TO_LISTENER, NEEDS_CONNECTOR = NOTIFY | 1, NOTIFY | 2


def numbers_from_kernel_headers(machine):
    pattern = "**/asm/unistd_64.h" if machine == "x86_64" else "asm-generic/unistd.h"
    header = next(Path("/usr/include").glob(pattern), None)
    if header is None:
        pytest.skip(f"no kernel headers for {machine}")
    found = re.findall(r"#define __NR_(\w+)\s+(\d+)", header.read_text())
    return {"open_tree_attr": 467} | {name: int(number) for name, number in found}


@pytest.fixture(scope="module", params=MACHINES)
def machine(request):
    return request.param, numbers_from_kernel_headers(request.param)


@pytest.fixture(params=MODES, ids=lambda mode: "-".join(map(str, mode)))
def mode(request):
    return request.param


@pytest.fixture
def verdict(mode, machine):
    name, numbers = machine
    program = Filter(compile_filter(mode, name, True))
    return lambda call, *rest: program.verdict(MACHINES[name], numbers.get(call, call), *rest)


def test_every_syscall_number(mode, machine, verdict):
    expected = dict.fromkeys(("add_key", "request_key", "keyctl", "setns"), NOTIFY)
    expected |= dict.fromkeys(("io_uring_setup", "io_uring_enter", "io_uring_register"), EPERM)
    expected |= dict.fromkeys(("bpf", "userfaultfd", "fanotify_init"), NOTIFY)
    expected |= {name: EPERM for name in machine[1] if re.fullmatch(OF_NO_USE, name)}
    expected["clone3"] = ENOSYS
    if mode.network != "on":
        expected |= dict.fromkeys(("socket", "socketpair"), NOTIFY)  # of family 0
        if not mode.allow_ptrace:
            debugging = ("ptrace", "process_vm_readv", "process_vm_writev", "pidfd_getfd")
            expected |= dict.fromkeys(debugging, NOTIFY)
    found = {number: answer for number in range(1024) if (answer := verdict(number)) != ALLOW}
    assert found == {machine[1][name]: answer for name, answer in expected.items()}


def test_fake_root_answers_every_change_of_owner_or_identity(machine):
    name, numbers = machine
    real, fake = (
        Filter(compile_filter(MODES[0]._replace(fake_root=each), name, True))
        for each in (False, True)
    )
    changed = {
        call: answer
        for call, number in numbers.items()
        if (answer := fake.verdict(MACHINES[name], number)) != real.verdict(MACHINES[name], number)
    }
    pattern = "[fl]?chown(at)?|set(re|res|fs)?[ug]id|setgroups|capset"
    assert changed == {call: ERRNO | 0 for call in numbers if re.fullmatch(pattern, call)}


@pytest.mark.parametrize("cold", [False, True])
def test_what_a_connector_changes(machine, cold):
    name, numbers = machine
    without = FilterMode("loopback", True, False, refuse_unix=True, cold=cold)
    before, after = (
        Filter(compile_filter(without._replace(connector=each), name, True))
        for each in (False, True)
    )

    def changed(*arguments):
        return {
            call: answer
            for call, number in numbers.items()
            if (answer := after.verdict(MACHINES[name], number, *arguments))
            != before.verdict(MACHINES[name], number, *arguments)
        }

    always = dict.fromkeys(("connect", "bind", "listen"), TO_LISTENER)
    assert changed(socket.AF_UNIX, socket.SOCK_DGRAM) == always
    assert changed(socket.AF_UNIX, socket.SOCK_STREAM) == always | {"socket": NEEDS_CONNECTOR}
    assert changed(4, 0) == always | {"prctl": TO_LISTENER}


def test_socket_families(mode, verdict):
    def allowed(call):
        kind = socket.SOCK_STREAM
        return {each for each in range(64) if verdict(call, HIGH_BITS | each, kind) == ALLOW}

    if mode.network == "on":
        sockets = pairs = set(range(64)) - {socket.AF_VSOCK}
    else:
        pairs = {socket.AF_UNIX}
        sockets = pairs | ({socket.AF_NETLINK} if mode.own_network else set())
        sockets |= set() if mode.network == "off" else {socket.AF_INET, socket.AF_INET6}
    assert allowed("socketpair") == pairs
    assert allowed("socket") == sockets - ({socket.AF_UNIX} if mode.refuse_unix else set())


def test_a_pair_that_could_send_to_an_address(mode, verdict):
    flags = socket.SOCK_CLOEXEC | socket.SOCK_NONBLOCK
    allowed = {kind for kind in range(16) if verdict("socketpair", 1, kind | flags) == ALLOW}
    connected = {socket.SOCK_STREAM, socket.SOCK_SEQPACKET}
    assert allowed == (connected if mode.refuse_unix else set(range(16)))


def test_netlink_lists_interfaces_and_no_more(mode, verdict):
    allowed = [each for each in range(32) if verdict("socket", socket.AF_NETLINK, 3, each) == ALLOW]
    assert allowed == (list(range(32)) if mode.network == "on" else [0] * mode.own_network)


def test_arguments_that_every_filter_refuses(verdict):
    new_user, new_listener = 0x10000000, 8
    for call, refused, allowed in [
        ("ioctl", (0, HIGH_BITS | termios.TIOCSTI), (0, termios.TIOCGWINSZ)),
        ("ioctl", (0, termios.TIOCLINUX), (termios.TIOCSTI, 0)),
        ("clone", (new_user | 17,), (0xFFFFFFFF ^ new_user,)),
        ("unshare", (new_user,), (0x400,)),
        ("seccomp", (1, new_listener | 1), (1, 1)),
    ]:
        assert (verdict(call, *refused), verdict(call, *allowed)) == (NOTIFY, ALLOW), call


def test_a_foreign_architecture_is_killed(mode):
    for name, own in MACHINES.items():
        program = Filter(compile_filter(mode, name, True))
        assert {program.verdict(each, 0) for each in {X86_64, AARCH64, I386, ARM} - {own}} == {KILL}


def test_x32_numbers_are_refused(mode):
    program = Filter(compile_filter(mode, "x86_64", True))
    assert {program.verdict(X86_64, 0x40000000 | number) for number in range(1024)} == {EPERM}


def test_without_reports_the_same_calls_get_eperm(mode):
    reporting, quiet = (Filter(compile_filter(mode, "x86_64", each)) for each in (True, False))
    for number in range(512):
        answer = reporting.verdict(X86_64, number)
        assert quiet.verdict(X86_64, number) == (EPERM if answer == NOTIFY else answer)


def test_another_machine_is_refused_by_name():
    with pytest.raises(SandboxError, match="riscv64"):
        compile_filter(MODES[0], "riscv64", True)


def test_prlimit_reaches_only_what_is_surely_the_commands(mode, machine):
    name, numbers = machine
    for cold, other in ((True, TO_LISTENER), (False, NOTIFY)):
        program = Filter(compile_filter(mode._replace(cold=cold), name, True))
        verdicts = [program.verdict(MACHINES[name], numbers["prlimit64"], pid) for pid in range(4)]
        assert verdicts == [ALLOW, NOTIFY, other, other]
