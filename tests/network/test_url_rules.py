import http.server
import json
import posixpath
import threading
from urllib.parse import unquote

import pytest
from hypothesis import given
from hypothesis import strategies as st
from network.rig import request_for, response_on
from network.servers import PATIENCE, mirror
from network.test_parsers import seeded

from pysbx._errors import ProfileError
from pysbx.net.url_rules import MAX_PATH_BYTES, AmbiguousError, allows
from pysbx.policy.urls import check_url_rule, parse_url_rule

PIECES = [*"/./a%;\\?#* ", "..", "%2e", "%2F", "%25", "%5c", "%00", "%c0%ae", "%ef%bc%8e", "/me/"]
paths = st.lists(st.sampled_from(PIECES), max_size=8).map("".join)


def verdict(rule, target, method="GET", *names):
    try:
        return allows([parse_url_rule(rule)], method, target, names)
    except AmbiguousError:
        return "ambiguous"


@pytest.mark.parametrize(
    ("pattern", "covered", "others"),
    [
        ("", ["/", "/?q=/a"], ["/a"]),
        ("/me/**", ["/me", "/me/", "/me/a/b", "/%6de/@a%2fb"], ["/mean", "/me%2fa", "/ME/a"]),
        ("/me/*", ["/me/a"], ["/me/", "/me/a/b", "/me/a%2Fb"]),
        ("/**/x/*.tgz", ["/x/a.tgz", "/a/x/x/b.tgz"], ["/x/a.tgz/b"]),
        ("/[a]/%2A", ["/[a]/*"], ["/a/*", "/[a]/b"]),
    ],
)
def test_paths(pattern, covered, others):
    rule = f"GET,HEAD https://example.org{pattern}"
    assert [verdict(rule, x) for x in covered + others] == [True] * len(covered) + [False] * len(
        others
    )
    assert verdict(rule, covered[0], "POST") is verdict(rule, covered[0], "get") is False


@pytest.mark.parametrize(
    "rest",
    [
        *("../x", "%2e%2E/x", "..%2fx", "%252e%252e/x", "..;/x", "a\\..\\x", "/x", "%c0%ae", "%zz"),
        *("%ef%bc%8e%ef%bc%8e/x", "a%00", "..%20/x", "a?_method=PUT", "a?b;%5Fmethod=PUT"),
        *("a" * MAX_PATH_BYTES, "a/" * 200),
    ],
    ids=lambda rest: rest[:20],
)
def test_what_is_ambiguous_is_refused(rest):
    assert verdict("https://example.org/me/**", f"/me/{rest}") == "ambiguous"


@seeded
@given(paths)
def test_an_allowed_path_stays_inside_however_a_server_reads_it(rest):
    if verdict("https://example.org/me/**", path := f"/me/{rest}") is True:
        for _ in range(3):
            reading = path.partition("?")[0].partition("#")[0].replace("\\", "/").replace(";", "/")
            assert f"{posixpath.normpath(reading)}/".startswith("/me/")
            path = unquote(path.partition("?")[0])


@seeded
@given(st.sampled_from(["", "get, put ", "a b ", ","]), st.text(max_size=5) | st.just("a:1"), paths)
def test_a_rule_is_refused_or_has_one_spelling(methods, host, path):
    try:
        rule = check_url_rule(f"{methods}https://{host}/{path}")
    except ProfileError:
        return
    assert check_url_rule(rule) == rule


@pytest.mark.parametrize("way", ["tunnel", "proxy"])
def test_only_the_allowed_requests_reach_the_site(gateway, serve, way):
    site = f"localhost:{serve(mirror).port}"
    rig = gateway(allow_urls=[f"GET http://{site}/me/**"], allow_domains=["*"])

    def ask(path, method="GET", *headers, host=site):
        if way == "proxy":
            return response_on(rig.send(request_for(f"http://{site}{path}", method, *headers)))
        client = rig.tunnel(site)[2]
        request = request_for(path, method, *headers).replace("unused.example.org", host)
        client.sendall(request.encode())
        return response_on(client)

    assert json.loads(ask("/me/a?b").body)["path"] == "/me/a?b"
    assert ask("/me/a?key=hunter2", "POST").status == 403
    assert rig.denials[0].hint == f"--allow-url 'POST http://{site}/me/a'"
    assert ask("/me/../you").status == 403
    for header in ("X-HTTP-Method-Override", "X_Method_Override", "X-Original-URL", "Forwarded"):
        assert ask("/me/a", "GET", f"{header}: x").status == 403
    if way == "tunnel":
        assert ask("/me/a", host="other.example.org").status == 421
        assert ask(f"http://{site}/me/a").status == 400
        (raw := rig.tunnel(site)[2]).sendall(b"\0another protocol\r\n\r\n")
        assert response_on(raw).status == 400


def test_a_body_that_the_site_ignores_does_not_become_a_request(gateway, serve):
    class Site(http.server.BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def do_GET(self):
            paths.append(self.path)
            self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n")

        def finish(self):
            ended.set()

    paths, ended = [], threading.Event()
    site = f"localhost:{serve(lambda connection: Site(connection, ('', 0), None)).port}"
    rig = gateway(allow_urls=[f"GET http://{site}/me"])
    body = request_for("/you")
    head = request_for("/me", "GET", f"Content-Length: {len(body)}")
    with rig.tunnel(site)[2] as client:
        client.sendall((head.replace("unused.example.org", site) + body).encode())
        assert response_on(client).status == 200
    assert ended.wait(PATIENCE)
    assert paths == ["/me"]


@pytest.mark.parametrize("host", ["*.example.org", "**.example.org", "missing.example.org"])
def test_an_address_is_refused_if_it_may_be_that_of_a_restricted_host(gateway, serve, host):
    port, other = serve(mirror).port, serve(mirror).port
    rules = [f"http://{host}:{port}/me"]
    rig = gateway(allow_urls=rules, allow_domains=["127.0.0.1"])
    assert [rig.tunnel(f"127.0.0.1:{each}")[0] for each in (port, other)] == [403, 200]
    wholly = gateway(allow_urls=rules, allow_domains=["127.0.0.1", host])
    assert wholly.tunnel(f"127.0.0.1:{port}")[0] == 200


def test_a_secret_does_not_open_a_host_that_url_rules_name(gateway, serve, monkeypatch):
    monkeypatch.setenv("TOKEN", "hunter2hunter2")
    first, second = (f"http://localhost:{serve(mirror).port}" for _ in range(2))
    rig = gateway(allow_urls=[f"{first}/a"], secrets=["TOKEN@localhost"])
    assert [rig.get(x).status for x in (f"{first}/a", f"{first}/b", f"{second}/a")] == [
        200,
        403,
        403,
    ]
    assert gateway(allow_urls=[f"{first}/a"], allow_domains=["localhost"]).get(first).status == 200
