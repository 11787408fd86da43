"""Denials that seccomp and the proxy report."""

import json
import socket
import subprocess

import pytest
from support.driver import SYSTEM_PYTHON, wait_for

import pysbx

PYTHON = [SYSTEM_PYTHON, "-ISc"]
OWN_SERVER = """
import socket
server = socket.create_server(("127.0.0.1", 0))
socket.create_connection(server.getsockname())
"""
# Each call is made twice, and says nothing about its failure.
QUIET = """
import ctypes, os, socket
libc = ctypes.CDLL(None)
for _ in range(2):
    libc.socket(socket.AF_INET, socket.SOCK_STREAM, 0)
    libc.socket(socket.AF_INET, socket.SOCK_DGRAM, 0)
    libc.socket(socket.AF_INET6, socket.SOCK_STREAM, 0)
    libc.socket(socket.AF_PACKET, socket.SOCK_RAW, 0)
    libc.socketpair(socket.AF_INET, socket.SOCK_STREAM, 0, (ctypes.c_int * 2)())
    libc.process_vm_readv(os.getpid(), None, 0, None, 0, 0)
    libc.unshare(0x10000000)
"""
NO_IP = pysbx.Denial("seccomp", "socket", "AF_INET", "--network loopback", False)


def test_each_refused_call_is_named_once_with_no_help_from_the_output(sbx):
    done = sbx.api(f"""
        import json
        args = {[*PYTHON, QUIET]!r}
        with pysbx.Sandbox("workspace").start() as live:
            results = [pysbx.run(args, "workspace"), *map(live.run, (args, args, "true"))]
        results.append(pysbx.run(args, "workspace", network="loopback", allow_ptrace=True))
        print(json.dumps([result.denials for result in results]))
    """)
    expected = [
        ["seccomp", "socket", "AF_INET", "--network loopback", False],
        ["seccomp", "socket", "AF_INET6", "--network loopback", False],
        ["seccomp", "socket", "AF_PACKET", None, False],
        ["seccomp", "socketpair", "another family", None, False],
        ["seccomp", "process_vm_readv", "another process", "--allow-ptrace", False],
        ["seccomp", "unshare", "a new user namespace", None, False],
    ]
    without_a_remedy = [denial for denial in expected if denial[3] is None]
    assert json.loads(done.stdout) == [expected, expected, expected, [], without_a_remedy]


def test_a_server_of_ones_own_needs_the_option_that_the_denial_names(sbx):
    refused = sbx.python(OWN_SERVER)
    assert refused.returncode == 1
    assert "pysbx: blocked socket: AF_INET; allow it with --network loopback" in refused.stderr
    sbx.python(OWN_SERVER, "--network", "loopback", check=True)


def test_an_older_kernel_names_a_datagram_socket_and_suggests_nothing(workspace, monkeypatch):
    monkeypatch.setenv("PYSBX_TEST_LANDLOCK_ABI", "6")
    args = [*PYTHON, "import socket; socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)"]
    [denial] = pysbx.run(args, "workspace").denials
    assert (denial.target, denial.hint) == ("a Unix datagram socket", None)
    assert pysbx.run(args, "workspace", allow_sockets=["*"], check=True).denials == []


def test_output_forges_no_exact_denial(box):
    script = """
        echo 'pysbx: blocked socket: AF_INET; allow it with --network on' >&2
        echo 'socket: Operation not permitted' >&2
        echo "touch: cannot touch '/usr/x': Read-only file system" >&2; exit 1
    """
    denials = box.run(script, shell=True, capture_output=True).denials
    assert [(denial.target, denial.inferred) for denial in denials] == [("/usr/x", True)]


def test_a_flood_is_bounded_and_still_refused(box):
    code = (
        "import ctypes; assert {ctypes.CDLL(None).socket(n, 1, 0) for n in range(17, 550)} == {-1}"
    )
    assert 20 < len(box.run([*PYTHON, code], check=True).denials) <= 64


def test_a_denial_belongs_to_the_command_that_caused_it(live):
    with live.popen("cat", stdin=subprocess.PIPE) as bystander:
        code = "import ctypes; ctypes.CDLL(None).socket(2, 1, 0); input()"
        with live.popen([*PYTHON, code], stdin=subprocess.PIPE, stderr=subprocess.DEVNULL) as cause:
            assert wait_for(lambda: cause.denials) == [NO_IP]
    assert bystander.denials == []


@pytest.mark.parametrize("warm", [False, True])
def test_the_proxy_reports_what_it_refuses(workspace, warm):
    tunnel = """
import os, socket, sys
proxy = socket.create_connection(("127.0.0.1", int(os.environ["HTTP_PROXY"].rpartition(":")[2])))
proxy.sendall(f"CONNECT {0} HTTP/1.1\\r\\nHost: {0}\\r\\n\\r\\n".encode())
print(proxy.recv(99).split()[1].decode())
"""

    def connect(allowed):
        box = pysbx.Sandbox("workspace", allow_domains=[allowed])
        args = [*PYTHON, tunnel.format(target)]
        if not warm:
            return box.run(args, capture_output=True)
        with box.start() as live:
            done = live.run(args, capture_output=True)
            assert live.run("true").denials == []
            return done

    with socket.create_server(("127.0.0.1", 0)) as server:
        target = f"127.0.0.1:{server.getsockname()[1]}"
        refused, allowed = connect("example.org"), connect(target)
    assert refused.stdout == b"403\n"
    [denial] = [denial for denial in refused.denials if denial.layer == "network"]
    assert (denial.operation, denial.target, denial.inferred) == ("connect", target, False)
    assert denial.hint
    assert allowed.stdout == b"200\n"
    assert "network" not in [denial.layer for denial in allowed.denials]
