"""The less usual forms in which real clients put a request to a proxy."""

import json

import pytest
from network.origin import behind_tls
from network.rig import echoes, request_for, response_on
from network.servers import HttpProxy, SocksProxy, answering, echo, mirror, read_exactly, read_head

UPGRADE = ("Connection: Upgrade", "Upgrade: WebSocket", "Sec-WebSocket-Key: k")
SWITCHING = b"HTTP/1.1 101 Switching Protocols\r\nConnection: upgrade\r\nUpgrade: %s\r\n\r\n"


def seen_by_site(client):
    return json.loads(response_on(client).body)


@pytest.fixture(scope="module")
def tls(tmp_path_factory):
    """A handler that mirrors behind TLS, and the variables that make its certificate trusted."""
    folder = tmp_path_factory.mktemp("tls")
    return behind_tls(folder, mirror), {"NODE_EXTRA_CA_CERTS": str(folder / "cert.pem")}


def test_an_https_url_is_fetched_over_tls(gateway, serve, tls):
    url, body = f"https://localhost:{serve(tls[0]).port}/a", "0123456789" * 300_000
    client = gateway(allow_domains=["localhost"], environ=tls[1]).connect()
    for _ in range(2):
        client.sendall((request_for(url, "POST", f"Content-Length: {len(body)}") + body).encode())
        seen = seen_by_site(client)
        assert (seen["path"], seen["body"] == body) == ("/a", True)


@pytest.mark.parametrize(("host", "is_trusted"), [("localhost", False), ("127.0.0.1", True)])
def test_a_certificate_must_be_trusted_and_for_that_host(gateway, serve, tls, host, is_trusted):
    target = f"{host}:{serve(tls[0]).port}"
    rig = gateway(allow_domains=[host], environ=tls[1] if is_trusted else {})
    assert rig.get(f"https://{target}/").status == 502
    [denial] = rig.denials
    assert denial.target == target
    assert "is not trusted" in denial.reason


def test_an_https_url_never_goes_out_in_the_clear(gateway, serve, tls):
    plain = serve(lambda connection: connection.sendall(b"HTTP/1.1 200 OK\r\n\r\n"))
    assert (
        gateway(allow_domains=["localhost"]).get(f"https://localhost:{plain.port}/").status == 502
    )
    upstream = SocksProxy(behind=tls[0])
    environ = {**tls[1], "https_proxy": f"socks5h://127.0.0.1:{serve(upstream).port}"}
    rig = gateway(allow_domains=["localhost"], environ=environ)
    assert rig.get(f"https://localhost:{plain.port}/").status == 200
    assert upstream.requests == [("localhost", plain.port)]


def test_credentials_in_a_url_become_a_header_and_decide_nothing(proxy, serve):
    site = f"site.example.org:{serve(mirror).port}"
    seen = seen_by_site(proxy.send(request_for(f"http://me:p%40@{site}/a@b")))
    assert (seen["path"], seen["headers"]["host"]) == ("/a@b", site)
    assert seen["headers"]["authorization"] == "Basic bWU6cEA="
    request = request_for(f"http://me:pw@{site}/", "GET", "Authorization: Bearer own")
    assert seen_by_site(proxy.send(request))["headers"]["authorization"] == "Bearer own"
    assert proxy.get(f"http://{site}@other.example.org/").status == 403
    assert [denial.target for denial in proxy.denials] == ["other.example.org:80"]


def test_raw_bytes_in_a_url_are_escaped(gateway, serve, lookups):
    port = serve(mirror).port
    client = gateway(allow_domains=["*.example.org", "127.0.0.1"]).connect()
    for host in ("site", "é"):
        url = f"http://{host}.example.org:{port}/é?q=é%20"
        client.sendall(request_for(url, "POST", "Content-Length: 2").encode() + "é".encode())
        seen = seen_by_site(client)
        assert (seen["path"], seen["body"]) == ("/%C3%A9?q=%C3%A9%20", "é")
    assert lookups == ["site.example.org", "xn--9ca.example.org"]


@pytest.mark.parametrize("scheme", ["http", "ws"])
def test_a_websocket_is_relayed_from_its_first_byte(proxy, serve, scheme):
    heads = []

    def greet(connection):
        heads.append(read_head(connection).lower())
        connection.sendall(SWITCHING % b"websocket" + b"hi")
        echo(connection)

    url = f"{scheme}://site.example.org:{serve(greet).port}/"
    client = proxy.send(request_for(url, "GET", *UPGRADE) + "early")
    assert b"\r\nupgrade: websocket\r\n" in read_head(client).lower()
    assert read_exactly(client, 7) == b"hiearly"
    assert echoes(client)
    assert b"\r\nconnection: upgrade\r\nupgrade: websocket\r\n" in heads[0]


def test_a_declined_upgrade_leaves_every_request_checked(proxy, serve):
    url = f"http://site.example.org:{serve(mirror).port}/"
    client = proxy.connect()
    for target, status in ((url, 200), (url.replace("site", "other"), 403), (url, 200)):
        client.sendall(request_for(target, "GET", *UPGRADE).encode())
        assert response_on(client).status == status


@pytest.mark.parametrize("asked", ["websocket", "h2c"])
def test_no_other_protocol_is_switched_to(proxy, serve, asked):
    url = f"http://site.example.org:{serve(answering(SWITCHING % b'h2c')).port}/"
    client = proxy.send(request_for(url, "GET", "Connection: Upgrade", f"Upgrade: {asked}"))
    assert response_on(client).status == 502


def test_a_websocket_passes_an_upstream_only_inside_a_tunnel(gateway, serve):
    upstream = HttpProxy()
    environ = {"all_proxy": f"http://127.0.0.1:{serve(upstream).port}"}
    rig = gateway(allow_domains=["site.example.org"], environ=environ)
    response_on(rig.send(request_for("ws://site.example.org/", "GET", *UPGRADE)))
    assert upstream.heads[0].startswith(b"CONNECT site.example.org:80 ")


@pytest.mark.parametrize("excess", [-1, 0, 5])
def test_a_long_body_ends_exactly_at_its_length(proxy, serve, excess):
    size = 3_000_000
    answer = b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n" % size + b"x" * (size + excess)
    request = request_for(f"http://site.example.org:{serve(answering(answer)).port}/")
    client = proxy.send(request + request_for("http://other.example.org/"))
    with client.makefile("rb") as received:
        read_head(client)
        if excess < 0:
            with pytest.raises(ConnectionResetError):
                received.read(size)
        else:
            assert received.read(size + 12) == b"x" * size + b"HTTP/1.1 403"
