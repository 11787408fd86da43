"""The connector, which makes a command's connections for it before Linux 7.1."""

import json
import platform
import socket
from pathlib import Path

import pytest
from hosts.simulated import abis, with_masked_proc
from support.driver import SYSTEM_PYTHON

from pysbx.plan.host import ABI_VARIABLE, current_host
from pysbx.plan.seccomp.numbers import numbers_on

LANDLOCK_BACKEND = ["--backend", "landlock", "--no-protect-metadata"]
OWN_SOCKET = "s = socket.socket(1); s.bind('s'); s.listen(); socket.socket(1).connect('s')"


@pytest.fixture
def old(sbx):
    """pysbx as on Linux 6.1, or on this kernel if that is older."""
    sbx.env[ABI_VARIABLE] = "2"
    return sbx


def script(sbx, name):
    text = Path(__file__).with_name(name).read_text()
    return SYSTEM_PYTHON, "-IS", sbx.write(sbx.home / name, text)


def refusing(sbx, call):
    """Return a prefix under which one call gives EPERM, as in some containers."""
    return [*script(sbx, "refusing.py"), numbers_on(platform.machine())[call]]


def host_server(address):
    server = socket.socket(socket.AF_UNIX, socket.SOCK_STREAM | socket.SOCK_NONBLOCK)
    server.bind(str(address))
    server.listen(socket.SOMAXCONN)
    return server


def was_reached(server):
    try:
        server.accept()[0].close()
    except BlockingIOError:
        return False
    return True


@pytest.mark.kernels
def test_connections_behave_as_outside(old):
    command = script(old, "connections.py")

    def inside(*options):
        return json.loads(old.run(*options, "--", *command, check=True).stdout)

    outside = json.loads(old.host(*command, check=True).stdout)
    assert (outside["named"], outside["non_dumpable"]) == ("ok", [0, "ok"])
    assert inside("--network", "loopback") == outside
    assert inside("--network", "on") == outside
    if current_host().landlock_abi:  # with no capability, the connector keeps its callers dumpable
        assert inside("--network", "on", *LANDLOCK_BACKEND) == outside | {"non_dumpable": [1, "ok"]}


@pytest.mark.kernels
def test_no_way_leads_to_a_host_socket(old):
    command = script(old, "ways_to_the_host.py")
    with host_server(old.workspace / "host.sock") as server:
        inside = json.loads(old.run("--", *command, check=True).stdout)
        assert not was_reached(server)
        assert set(inside.values()) == {"EACCES"}
        opened = json.loads(old.run("--allow-socket", "*", "--", *command, check=True).stdout)
        assert opened == dict.fromkeys(inside, "ok")
        assert was_reached(server)


@pytest.mark.kernels
def test_an_address_in_a_send_reaches_nothing(old):
    sends = [
        f"{made}.sendto(b'x', 'host.sock')"
        for kind in ("socket.SOCK_STREAM", "socket.SOCK_SEQPACKET")
        for made in (f"socket.socket(1, {kind})", f"(pair := socket.socketpair(1, {kind}))[0]")
    ]
    with host_server(old.workspace / "host.sock") as server:
        # The last one's address is ignored, and its own peer gets the message.
        assert old.attempt(sends) == ["ENOTSUP", "EISCONN", "ENOTCONN", "ok"]
        assert not was_reached(server)


def test_a_closed_socket_is_a_denial_whose_remedy_is_that_socket(old):
    path = old.outside / "host.sock"
    (old.workspace / "link").symlink_to(path)
    host_server(old.workspace / "stale").close()
    names = "link", "link", "stale", "missing"
    program = f"import socket\nfor name in {names}: socket.socket(1).connect_ex(name)"
    code = f"""
        command = {[SYSTEM_PYTHON, "-ISc", program]}
        [denial] = pysbx.run(command, "workspace").denials
        print(denial.operation, denial.target, denial.remedy, denial.inferred)
        print(pysbx.run(command, "workspace", allow_sockets=[denial.target]).denials)
    """
    remedy = {"allow_sockets": [str(path)]}
    with host_server(path):
        assert old.api(code).stdout == f"connect {path} {remedy} False\n[]\n"


@pytest.mark.parametrize("abi", abis(2, 6))
def test_only_its_own_abstract_sockets_are_open_on_the_hosts_network(user_sbx, abi):
    user_sbx.env[ABI_VARIABLE] = abi
    name = f"\0{user_sbx.root}"
    own = OWN_SOCKET.replace("'s'", repr(name + "/own"))
    with host_server(name) as server:
        attempts = [own, f"socket.socket(1).connect({name!r})"]
        outcomes = user_sbx.attempt(attempts, "--network", "on", "--report", "../report")
        assert (outcomes, was_reached(server)) == (["ok", "EPERM"], False)
    [denial] = json.loads((user_sbx.root / "report").read_text())["denials"]
    assert (denial["target"], denial["hint"]) == (f"@{user_sbx.root}", None)


@pytest.mark.kernels
def test_a_warm_sandbox_reaches_the_servers_of_its_earlier_commands(old):
    start = "import os, socket, time; names = ['\\0' + os.getcwd(), *map(str, range(40))]\n"
    serve = (
        "servers = {name: socket.socket(1) for name in names}\n"
        "for name, server in servers.items(): server.bind(name); server.listen()\n"
        "os.fork() or (os.closerange(0, 3), time.sleep(600))"
    )
    # Its own server must outlast the search for the abstract one.
    connect = (
        "own = socket.socket(1); own.bind(f'own{os.getpid()}'); own.listen()\n"
        "names += ['\\0' + os.getcwd() + '/host', own.getsockname(), 'host.sock']\n"
        "print([socket.socket(1).connect_ex(name) for name in names])"
    )
    code = f"""
        with pysbx.Sandbox("workspace", network="on").start() as live:
            for program in {[serve, connect, connect]}:
                live.run(["{SYSTEM_PYTHON}", "-ISc", {start!r} + program], check=True)
    """
    with host_server(old.workspace / "host.sock"), host_server(f"\0{old.workspace}/host"):
        assert old.api(code).stdout == f"{[0] * 41 + [1, 0, 13]}\n" * 2


def test_the_connector_is_out_of_the_commands_reach(old):
    thread = "tid = max(map(int, os.listdir('/proc/1/task'))); assert tid > 1; import resource"
    attempts = [
        f"{thread}; os.kill(tid, 9); os.kill(tid, 19)",
        "resource.prlimit(tid, resource.RLIMIT_NOFILE, (0, 0))",
        "open(f'/proc/{tid}/mem')",
        "resource.prlimit(os.getpid(), resource.RLIMIT_CORE, (0, 0))",
        "assert 'CapPrm:\\t' + '0' * 16 in open('/proc/self/status').read()",
        "assert 'CapPrm:\\t' + '0' * 16 in open('/proc/1/status').read()",
        OWN_SOCKET,
    ]
    assert old.attempt(attempts) == ["ok", "EPERM", "EACCES", *["ok"] * 4]


@pytest.mark.parametrize("lack", ["proc", "pidfd_getfd"])
def test_with_no_connector_sockets_are_refused_and_the_result_says_so(old, lack):
    if lack == "proc":
        with_masked_proc(old)
    else:
        old.prefix = refusing(old, "pidfd_getfd")
    assert old.attempt("socket.socket(1)", "--report", "../report") == "EPERM"
    report = json.loads((old.root / "report").read_text())
    assert "own named Unix sockets do not work" in report["layers"]["seccomp"]["lacks"][-1]
    with host_server(old.outside / "host.sock"):
        done = old.run("--allow-socket", old.outside / "host.sock", "--", "true")
    assert done.returncode == 125
    assert str(old.outside / "host.sock") in done.stderr


def test_the_connector_starts_where_clone3_is_forbidden(old):
    old.prefix = refusing(old, "clone3")
    old.api(
        f"pysbx.run({[SYSTEM_PYTHON, '-ISc', f'import socket; {OWN_SOCKET}']}, "
        "'workspace', check=True)"
    )


def test_the_connector_does_not_count_as_one_of_the_commands_processes(user_sbx):
    forks = ["os.fork() or os._exit(0)"] * 5  # each child counts until it is reaped
    without = user_sbx.attempt(forks, "--max-processes", "4", "--allow-socket", "*")
    assert set(without) == {"ok", "EAGAIN"}
    assert user_sbx.attempt(forks, "--max-processes", "4", env={ABI_VARIABLE: 2}) == without
