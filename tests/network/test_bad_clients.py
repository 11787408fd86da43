import contextlib
import random
import socket
import threading

import pytest
from network.rig import echoes, request_for, response_on
from network.servers import PATIENCE, echo, mirror, read_to_end, reset

from pysbx.net import stream
from pysbx.net.http_peer import MAX_HEAD_BYTES
from pysbx.net.http_proxy import MAX_HEADERS


@pytest.mark.parametrize(
    "text",
    [
        "\x16\3\1\2\0",
        "\4\1\0\x50\x7f\0\0\1\0",
        "nonsense\r\n\r\n",
        "GET http://other.example.org/ HTTP/1.1\r\n\r\n",
        request_for("/"),
        request_for("ftp://other.example.org/"),
        request_for("http://[/"),
        request_for("http:///path"),
        request_for("http://site.example.org\\@other.example.org/"),
        request_for("http://other.example.org:99999/"),
        request_for("http://other.example.org/", "POST", "Content-Length: 1", "Content-Length: 2"),
        request_for("other.example.org", "CONNECT"),
        request_for("other.example.org:1", "CONNECT", "Content-Length: 1") + "x",
    ],
)
def test_a_malformed_request_is_a_400(proxy, lookups, text):
    response = response_on(proxy.send(text))
    assert (response.status, response.body[:7]) == (400, b"pysbx: ")
    assert lookups == []
    [denial] = proxy.denials
    assert (denial.layer, denial.operation, denial.hint) == ("network", "request", None)
    assert response.body.decode() == f"pysbx: {denial.reason}\n"


@pytest.mark.parametrize(
    ("text", "answer"),
    [
        ("\5\1\2", b"\5\xff"),
        ("\5\0", b"\5\xff"),
        ("\5\1\0\5\1\0\x09", b"\5\0\5\x08"),
        ("\5\1\0\4\1\0\1", b"\5\0\5\1"),
        ("\5\1\0\5\1\0\3\0\0\x50", b"\5\0\5\1"),
    ],
)
def test_a_malformed_socks_request_gets_its_code(proxy, text, answer):
    assert read_to_end(proxy.send(text))[:4] == answer
    [denial] = proxy.denials
    assert denial.reason


@pytest.mark.parametrize(("excess", "status"), [(0, 200), (1, 431), (1_000_000, 431)])
def test_the_limit_on_header_bytes(proxy, serve, excess, status):
    url = f"http://site.example.org:{serve(mirror).port}/"
    room = MAX_HEAD_BYTES - len(request_for(url, "GET", "X: "))
    client = proxy.send(request_for(url, "GET", "X: " + "x" * (room + excess)))
    assert response_on(client).status == status


@pytest.mark.parametrize(("excess", "status"), [(0, 403), (1, 431)])
def test_the_limit_on_the_number_of_headers(proxy, excess, status):
    headers = ["X: 1"] * (MAX_HEADERS - 1 + excess)
    client = proxy.send(request_for("http://other.example.org/", "GET", *headers))
    assert response_on(client).status == status


@pytest.mark.parametrize("text", ["", "GET http://", "\5", "\5\2\0"])
def test_an_idle_handshake_is_dropped(proxy, monkeypatch, text):
    monkeypatch.setattr(stream, "HANDSHAKE_SECONDS", 0.05)
    with contextlib.suppress(ConnectionResetError):
        assert read_to_end(proxy.send(text)) == b""


def test_an_idle_tunnel_outlives_the_handshake_limit(proxy, serve, monkeypatch):
    monkeypatch.setattr(stream, "HANDSHAKE_SECONDS", 0.5)
    _, _, tunnel = proxy.tunnel(f"127.0.0.1:{serve(echo).port}")
    with pytest.raises(ConnectionResetError):
        proxy.connect().recv(1)
    assert echoes(tunnel)


def test_a_stuck_lookup_holds_up_neither_other_clients_nor_the_end(proxy, serve, monkeypatch):
    port = serve(echo).port
    stuck, other = proxy.connect(), proxy.connect()
    asked, released = threading.Event(), threading.Event()

    def hang(*args, **kwargs):
        asked.set()
        released.wait()
        return []

    monkeypatch.setattr(socket, "getaddrinfo", hang)
    stuck.sendall(request_for(f"site.example.org:{port}", "CONNECT").encode())
    assert asked.wait(PATIENCE)
    other.sendall(request_for(f"127.0.0.1:{port}", "CONNECT").encode())
    assert other.recv(12) == b"HTTP/1.1 200"
    proxy.close()
    released.set()


def test_mangled_requests_never_take_the_proxy_down(gateway, serve):
    port = serve(mirror).port
    rig = gateway(allow_domains=[f"localhost:{port}"])
    url = f"http://localhost:{port}/"
    samples = [
        request_for(url) * 2,
        request_for(url, "POST", "Transfer-Encoding: chunked") + "3\r\nabc\r\n0\r\nX: 1\r\n\r\n",
        request_for(url, "POST", "Expect: 100-continue", "Upgrade: x", "Content-Length: 1") + "x",
        request_for(f"localhost:{port}", "CONNECT"),
        "\5\1\0\5\1\0\3\x09localhost" + port.to_bytes(2).decode("latin-1"),
    ]
    chance = random.Random(0)
    for _ in range(400):
        text = chance.choice(samples)
        at = chance.randrange(len(text))
        rest = text[at + chance.choice([0, 1, 5, len(text)]) :]
        client = rig.send(text[:at] + chr(chance.randrange(256)) + rest)
        with contextlib.suppress(OSError):
            if chance.random() < 0.8:
                client.shutdown(socket.SHUT_WR)
                read_to_end(client)
        reset(client)
    assert rig.get(url).status == 200
