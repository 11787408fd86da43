"""The command's own Unix sockets work, and the host's are closed, on new kernels and on old."""

import json
import socket

import pytest

from pysbx.plan.host import ABI_VARIABLE, current_host


@pytest.fixture(params=["landlock", "connector"])
def wall(request, sbx):
    if request.param == "connector":
        sbx.env[ABI_VARIABLE] = "2"
    elif current_host().landlock_abi < 9:
        pytest.skip("needs Landlock ABI 9")
    return request.param


def host_socket(sbx, kind, name="host.sock"):
    server = socket.socket(socket.AF_UNIX, kind | socket.SOCK_NONBLOCK)
    server.bind(str(sbx.workspace / name))
    return server


def test_asyncio_wakes_up_from_a_thread(sbx, wall):
    code = "import asyncio, time; asyncio.run(asyncio.to_thread(time.sleep, .1))"
    assert sbx.python(code).returncode == 0


def test_calls_on_a_stream_pair(sbx, wall):
    calls = (
        "a, b = socket.socketpair(); a.setsockopt(socket.SOL_SOCKET, socket.SO_PASSCRED, 1)",
        "a.send(b'x'); socket.send_fds(a, [b'y'], [0]); assert b.recv(1) == b'x'",
        "a.getsockname(); a.getpeername(); a.shutdown(socket.SHUT_RDWR)",
    )
    assert sbx.attempt(calls) == ["ok"] * 3


def test_node_runs_a_child(sbx, wall):
    code = 'process.stdout.write(require("child_process").execSync("echo hi"))'
    assert sbx.run("--", "node", "-e", code).stdout == "hi\n"


@pytest.mark.kernels
def test_process_pools_work_and_nothing_is_denied(sbx, wall):
    code = """
        import concurrent.futures, multiprocessing, subprocess
        subprocess.run("id", check=True, stdout=subprocess.DEVNULL)
        context = multiprocessing.get_context("forkserver")
        with concurrent.futures.ProcessPoolExecutor(1, context) as pool:
            print(*pool.map(abs, [-1]))
        with multiprocessing.Manager() as manager:
            print(manager.list([2]))
    """
    assert sbx.python(code, "--report", "../report", check=True).stdout == "1\n[2]\n"
    report = json.loads((sbx.root / "report").read_text())
    assert report["denials"] == []
    assert report["layers"]["seccomp"]["complete"]


@pytest.mark.kernels
def test_a_grant_opens_one_socket(sbx, wall):
    connects = [f"socket.socket(socket.AF_UNIX).connect('{name}')" for name in "ab"]
    granted, other = (host_socket(sbx, socket.SOCK_STREAM, name) for name in "ab")
    with granted, other:
        granted.listen()
        other.listen()
        assert sbx.attempt(connects, "--allow-socket", "a") == ["ok", "EACCES"]
        granted.accept()[0].close()
        with pytest.raises(BlockingIOError):
            other.accept()


@pytest.mark.parametrize("network", ["off", "on"])
def test_a_host_stream_socket_is_out_of_reach(sbx, wall, network):
    connect = "socket.socket(socket.AF_UNIX).connect('host.sock')"
    sbx.options = ["--network", network]
    with host_socket(sbx, socket.SOCK_STREAM) as server:
        server.listen()
        assert sbx.attempt(connect) == "EACCES"
        with pytest.raises(BlockingIOError):
            server.accept()
        assert sbx.attempt(connect, "--allow-socket", "*") == "ok"


def test_a_datagram_pair_cannot_send_to_a_host_socket(sbx, wall):
    sends = [
        f"socket.socketpair(type=socket.{kind})[0].sendmsg([b'x'], [], 0, 'host.sock')"
        for kind in ("SOCK_DGRAM", "SOCK_RAW")
    ]
    with host_socket(sbx, socket.SOCK_DGRAM) as server:
        assert sbx.attempt(sends) == [{"landlock": "EACCES", "connector": "EPERM"}[wall]] * 2
        with pytest.raises(BlockingIOError):
            server.recv(1)
        assert sbx.attempt(sends, "--allow-socket", "*") == ["ok"] * 2
        assert server.recv(1) == b"x"


@pytest.mark.kernels
def test_an_abstract_socket_is_out_of_reach_on_the_hosts_network(sbx, wall):
    name = f"\0{sbx.root}"
    connect = f"socket.socket(socket.AF_UNIX).connect({name!r})"
    with socket.socket(socket.AF_UNIX) as server:
        server.bind(name)
        server.listen()
        assert sbx.attempt(connect, "--network", "on") == "EPERM"
        assert sbx.attempt(connect, "--network", "on", "--allow-socket", "*") == "ok"
