"""Chaining to the caller's own proxy."""

import json

import pytest
from network.rig import echoes, request_for, response_on
from network.servers import (
    HttpProxy,
    SocksProxy,
    answering,
    echo,
    mirror,
    read_exactly,
)

AUTHORIZATION = b"Proxy-Authorization: Basic bWU6cEBzcw==\r\n"  # me:p@ss


@pytest.fixture
def chain(gateway, serve):
    def chain(upstream, prefix="http://me:p%40ss@", allow=("site.example.org",), **environ):
        url = f"{prefix}127.0.0.1:{serve(upstream).port}"
        return gateway(allow_domains=allow, environ={"ALL_PROXY": url, **environ})

    return chain


def test_tunnels_go_to_an_http_upstream_which_resolves_the_name(chain, lookups):
    rig = chain(upstream := HttpProxy())
    assert echoes(rig.tunnel("Site.example.org.:443")[2])
    assert echoes(rig.socks("site.example.org", 443)[1])
    head = b"CONNECT site.example.org:443 HTTP/1.1\r\nHost: site.example.org:443\r\n"
    assert upstream.heads == [head + AUTHORIZATION + b"\r\n"] * 2
    assert lookups == []


def test_plain_http_carries_the_callers_credentials_and_hides_the_upstream(chain):
    rig = chain(upstream := HttpProxy())
    client = rig.send(request_for("http://SITE.example.org/a", "GET", "Proxy-Authorization: own"))
    response = response_on(client)
    assert (response.body, response.getheader("Via")) == (b"upstream", None)
    assert upstream.heads == [
        b"GET http://site.example.org/a HTTP/1.1\r\nHost: site.example.org\r\n"
        b"Connection: close\r\n" + AUTHORIZATION + b"\r\n"
    ]


def test_a_refused_request_never_reaches_the_upstream(chain, closed_port):
    rig = chain(upstream := HttpProxy(), allow=["site.example.org", "*.localhost"])
    assert rig.tunnel("other.example.org:443")[0] == 403
    assert rig.tunnel(f"a.localhost:{closed_port}")[0] == 403
    assert rig.get("http://other.example.org/").status == 403
    assert rig.socks("other.example.org", 443)[0] == 2
    assert upstream.heads == []


def test_trace_cannot_echo_the_credentials(chain):
    rig = chain(upstream := HttpProxy())
    assert response_on(rig.send(request_for("http://site.example.org/", "TRACE"))).status == 405
    assert upstream.heads == []


@pytest.mark.parametrize(
    "answer",
    [
        b"HTTP/1.1 407 secret\r\nProxy-Authenticate: Basic realm=secret\r\n\r\nsecret",
        b"HTTP/1.1 503 secret\r\nX-Squid-Error: ERR_DNS_FAIL 0\r\n\r\nsecret",
        b"secret\r\n\r\n",
    ],
)
def test_an_upstreams_own_words_stay_outside(chain, answer):
    rig = chain(answering(answer))
    for text in (
        request_for("http://site.example.org/"),
        request_for("site.example.org:1", "CONNECT"),
    ):
        response = response_on(rig.send(text))
        assert response.status == 502
        assert "secret" not in f"{response.reason}{response.headers}{response.body}"


def test_an_upstream_that_is_down_is_not_bypassed(gateway, serve, closed_port):
    site = serve(echo)
    rig = gateway(allow_domains=["127.0.0.1"], environ={"https_proxy": f"127.0.0.1:{closed_port}"})
    status, reason, _ = rig.tunnel(f"127.0.0.1:{site.port}")
    assert (status, site.connections) == (502, [])
    assert reason.endswith("the upstream proxy cannot be reached")


def test_bytes_that_come_with_the_upstreams_answer_arrive(chain):
    rig = chain(answering(b"HTTP/1.0 200 OK\r\n\r\nSSH-2.0"))
    assert read_exactly(rig.tunnel("site.example.org:22")[2], 7) == b"SSH-2.0"


def test_no_proxy_skips_the_upstream_but_not_the_rules(chain, serve):
    site, upstream = serve(echo), HttpProxy()
    authority = f"site.example.org:{site.port}"
    assert chain(upstream, NO_PROXY=".example.org").tunnel(authority)[0] == 403
    rig = chain(upstream, allow=["*", "127.0.0.1"], NO_PROXY="site.example.org")
    assert echoes(rig.tunnel(authority)[2])
    assert (len(site.connections), upstream.heads) == (1, [])
    assert echoes(rig.tunnel(f"other.example.org:{site.port}")[2])
    assert (len(site.connections), len(upstream.heads)) == (1, 1)


def test_a_local_upstream_gets_the_attribution_frame(chain):
    frames = []

    def attributing(connection):
        frames.append(read_exactly(connection, 13))
        HttpProxy()(connection)

    rig = chain(attributing, CODEX_NETWORK_PROXY_ATTRIBUTION="abc")
    assert echoes(rig.tunnel("site.example.org:443")[2])
    assert frames == [b"\0CDXPXY1\0\3abc"]


@pytest.mark.parametrize(
    ("prefix", "credentials"), [("socks5://", None), ("socks5h://me:p%40ss@", (b"me", b"p@ss"))]
)
def test_a_socks_upstream_carries_tunnels_and_plain_http(chain, prefix, credentials):
    tunnels = SocksProxy(credentials)
    assert echoes(chain(tunnels, prefix).tunnel("site.example.org:443")[2])
    assert tunnels.requests == [("site.example.org", 443)]
    response = chain(SocksProxy(credentials, mirror), prefix).get("http://site.example.org/a")
    seen = json.loads(response.body)
    assert (seen["path"], set(seen["headers"])) == ("/a", {"host", "connection"})


@pytest.mark.parametrize(
    ("prefix", "why"),
    [
        ("socks5://", "wants credentials"),
        ("socks5://me:wrong@", "refused the credentials"),
        ("socks5://me:right@", "SOCKS code 2"),
    ],
)
def test_a_socks_upstreams_refusal_is_explained(chain, prefix, why):
    rig = chain(SocksProxy((b"me", b"right"), reply=2), prefix)
    status, reason, _ = rig.tunnel("site.example.org:443")
    assert status == 502
    assert why in reason
