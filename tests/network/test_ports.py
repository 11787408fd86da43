"""--allow-port and --publish-port, and what a sandbox with a network leaves behind."""

import os
import socket
import subprocess
import threading
from pathlib import Path

import pytest
from network.servers import (
    LOOPBACKS,
    PATIENCE,
    connect,
    echo,
    free_port,
    mirror,
    read_exactly,
    read_to_end,
)
from support.driver import SYSTEM_PYTHON, processes_with, wait_for

DEV_SERVER = """
import socket, sys
host = sys.argv[1]
family = socket.AF_INET6 if ":" in host else socket.AF_INET
server = socket.create_server((host, int(sys.argv[2])), family=family)
print("ready", flush=True)
while True:
    with server.accept()[0] as client:
        client.sendall(client.makefile("rb").read().upper())
"""


def test_an_allowed_port_reaches_the_host_and_no_other_does(sbx, serve):
    database, other = serve(echo), serve(echo)
    probes = [
        f"c = socket.create_connection(({host!r}, {port})); c.send(b'x'); assert c.recv(1) == b'x'"
        for host, port in [
            *((host, database.port) for host in LOOPBACKS),
            ("localhost", other.port),
        ]
    ]
    outcomes = sbx.attempt(probes, "--allow-port", database.port)
    assert outcomes == ["ok"] * len(LOOPBACKS) + ["ECONNREFUSED"]


def test_the_last_bytes_of_a_command_arrive(sbx, serve):
    sizes = []
    server = serve(lambda connection: sizes.append(len(read_to_end(connection))))
    probe = f"socket.create_connection(('127.0.0.1', {server.port})).sendall(bytes(3_000_000))"
    assert sbx.attempt(probe, "--allow-port", server.port) == "ok"
    assert wait_for(lambda: sizes) == [3_000_000]


@pytest.mark.parametrize("inside", [*LOOPBACKS, "0.0.0.0"])
def test_a_published_port_reaches_a_server_inside(sbx, inside):
    port = free_port()
    process = sbx.popen("--publish-port", port, "--", SYSTEM_PYTHON, "-c", DEV_SERVER, inside, port)
    assert process.stdout.readline() == "ready\n"
    for host in LOOPBACKS:
        with connect(port, host) as browser:
            browser.sendall(b"hello")
            browser.shutdown(socket.SHUT_WR)
            assert read_to_end(browser) == b"HELLO"


def test_a_server_inside_is_private_unless_published(sbx, closed_port):
    command = (SYSTEM_PYTHON, "-c", DEV_SERVER, "127.0.0.1", closed_port)
    assert sbx.popen("--network", "loopback", "--", *command).stdout.readline() == "ready\n"
    with pytest.raises(ConnectionRefusedError):
        connect(closed_port)


def listening_addresses(pid):
    """The addresses, in the kernel's hex, on which a process listens in the host's namespace."""
    held = {os.readlink(link) for link in Path(f"/proc/{pid}/fd").iterdir()}
    tables = [table.read_text() for table in Path("/proc/net").glob("tcp*")]
    rows = [line.split() for table in tables for line in table.splitlines()[1:]]
    return {row[1] for row in rows if row[3] == "0A" and f"socket:[{row[9]}]" in held}


def test_the_launcher_listens_only_for_a_published_port_and_only_on_the_loopback(user_sbx):
    port = free_port()
    program = f"""if True:
        import pysbx, sys
        box = pysbx.Sandbox("workspace", allow_domains=["example.org"], publish_ports=[{port}])
        with box.start() as live:
            live.run(["true"])
            print("ready", flush=True)
            sys.stdin.read()
    """
    process = user_sbx.spawn(user_sbx.install.python, "-Ic", program, stdin=subprocess.PIPE)
    assert process.stdout.readline() == "ready\n"
    hosts = ["0100007F", "0" * 24 + "01000000"][: len(LOOPBACKS)]
    assert listening_addresses(process.pid) == {f"{host}:{port:04X}" for host in hosts}


def test_a_port_that_is_taken_cannot_be_published(user_sbx, serve):
    done = user_sbx.sh("echo ran", "--publish-port", serve(echo).port)
    assert (done.returncode, done.stdout) == (125, "")
    assert "cannot publish port" in done.stderr


def test_500_connections_through_the_bridge_at_once(user_sbx, serve):
    everyone = threading.Barrier(500)

    def answer_when_all_are_here(connection):
        everyone.wait(PATIENCE)
        echo(connection)

    program = """
        import os, socket
        port = int(os.environ["https_proxy"].rpartition(":")[2])
        clients = [socket.create_connection(("127.0.0.1", port)) for _ in range(500)]
        for number, client in enumerate(clients):
            client.sendall(b"%d" % number)
        print(sum(client.recv(3) == b"%d" % number for number, client in enumerate(clients)))
    """
    user_sbx.prefix = ["prlimit", "--nofile=4096"]
    environ = {"https_proxy": f"http://127.0.0.1:{serve(answer_when_all_are_here).port}"}
    done = user_sbx.python(program, "--network", "proxy", env=environ, check=True)
    assert done.stdout == "500\n"


@pytest.mark.parametrize("ending", ["exit", "SIGKILL"])
def test_nothing_outlives_the_launcher(sbx, serve, ending):
    ended = threading.Event()

    def hold(connection):
        connection.sendall(read_exactly(connection, 1))
        try:
            connection.recv(1)
        except ConnectionResetError:
            pass
        ended.set()

    port, published = serve(hold).port, free_port()
    program = f"""if True:
        import os, signal, socket, sys
        client = socket.create_connection(("127.0.0.1", {port}))
        client.send(b"x")
        client.recv(1)
        if os.fork() == 0:
            signal.pause()
        print("ready", flush=True)
        sys.stdin.readline()
    """
    options = ("--allow-domain", "example.org", "--allow-port", port, "--publish-port", published)
    marker = str(sbx.root / "marker")
    process = sbx.popen(*options, "--", SYSTEM_PYTHON, "-c", program, marker, stdin=subprocess.PIPE)
    assert process.stdout.readline() == "ready\n"
    assert processes_with(marker)
    if ending == "SIGKILL":
        process.kill()
    process.communicate(timeout=PATIENCE)
    assert ended.wait(PATIENCE)
    wait_for(lambda: not processes_with(str(sbx.root)))
    assert sbx.sh("true", "--publish-port", published).returncode == 0


def test_a_program_that_embeds_pysbx_keeps_no_descriptor_or_thread(user_sbx, serve):
    port = serve(mirror).port
    program = f"""
        import os, threading
        box = pysbx.Sandbox("workspace", allow_domains=["localhost:{port}"],
                            publish_ports=[{free_port()}])
        for _ in range(3):
            box.run(["curl", "-fo/dev/null", "http://localhost:{port}/"], check=True)
            print(len(os.listdir("/proc/self/fd")), threading.active_count())
    """
    first, *later = user_sbx.api(program).stdout.splitlines()
    assert later == [first] * 2
    assert first.endswith(" 1")


def test_the_command_holds_none_of_the_gateways_sockets(sbx):
    options = ("--allow-domain", "example.org", "--publish-port", free_port())
    assert sbx.sh("ls /proc/$$/fd; true", *options).stdout.split() == ["0", "1", "2"]
