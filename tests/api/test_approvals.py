"""`on_connect`, `allow_domain` and `publish`, against servers on this host's loopback."""

import http.server
import sys
import threading
import urllib.request
from subprocess import PIPE

import anyio
import pytest

import pysbx


@pytest.fixture
def fetch(workspace, monkeypatch):
    """A command that fetches from a server of ours through the proxy, and that server's port."""
    for name in ("http_proxy", "https_proxy", "all_proxy", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.upper(), raising=False)
    handler = http.server.SimpleHTTPRequestHandler
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        port = server.server_port
        yield ["curl", "-sf", "--noproxy", "", "-o/dev/null", f"http://127.0.0.1:{port}/"], port
        server.shutdown()


def test_a_plain_function_decides_and_an_exception_refuses(fetch):
    command, port = fetch
    asked = []
    assert (
        pysbx.run(command, "workspace", on_connect=lambda *to: not asked.append(to)).returncode == 0
    )
    assert asked == [("127.0.0.1", port)]
    for refuse in (lambda *_: False, lambda *_: 1 / 0):
        done = pysbx.run(command, "workspace", on_connect=refuse)
        assert (done.returncode, done.denials[-1].target) == (22, f"127.0.0.1:{port}")
    assert pysbx.run(
        command, "workspace", on_connect=lambda *_: True, deny_domains=["127.0.0.1"]
    ).returncode


def test_an_async_function_runs_on_the_callers_loop(fetch, run):
    command, threads = fetch[0], []

    async def ask(*_):
        await anyio.sleep(0)
        threads.append(threading.current_thread())
        return len(threads) != 2

    async def main():
        assert (await box.arun(command)).returncode == 0
        assert (await live.arun(command)).returncode == 22
        assert (await live.arun(command)).returncode == 0

    box = pysbx.Sandbox("workspace", on_connect=ask)
    with box.start() as live:
        run(main)
        assert threads == [threading.current_thread()] * 3
        assert live.run(command).returncode == 0  # that loop has ended, so it gets its own


def test_a_domain_is_allowed_while_the_sandbox_runs(fetch):
    command, port = fetch
    with pysbx.Sandbox("workspace", allow_domains=["example.org"]).start() as live:
        assert live.run(command).returncode == 22
        live.allow_domain(f"127.0.0.1:{port}")
        assert live.run(command).returncode == 0
    with pytest.raises(pysbx.SandboxClosedError):
        live.allow_domain("example.org")


def test_two_sandboxes_serve_on_one_port(workspace):
    serve = (
        "import socket, sys; server = socket.create_server(('', 8000)); print(flush=True)\n"
        "client = server.accept()[0]; client.recv(999)\n"
        "client.sendall(b'HTTP/1.0 200 OK\\r\\n\\r\\n' + sys.argv[1].encode())"
    )
    box, opener = pysbx.Sandbox("workspace", network="loopback"), urllib.request.OpenerDirector()
    opener.add_handler(urllib.request.HTTPHandler())
    with box.start() as one, box.start() as two:
        ports = {name: live.publish(8000) for name, live in (("one", one), ("two", two))}
        for name, live in (("one", one), ("two", two)):
            with live.popen([sys.executable, "-ISc", serve, name], stdout=PIPE) as server:
                server.stdout.readline()
                with opener.open(f"http://127.0.0.1:{ports[name]}/") as answer:
                    assert answer.read() == name.encode()


def test_without_a_network_both_are_refused_with_the_fix(live):
    with pytest.raises(pysbx.ProfileError, match="proxy"):
        live.allow_domain("example.org")
    with pytest.raises(pysbx.ProfileError, match="loopback"):
        live.publish(8000)
