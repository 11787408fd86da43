"""What the built-in proxy lets through, by each of its three protocols."""

import socket
import subprocess
import sys

import pytest
from network.rig import echoes, request_for
from network.servers import echo, mirror, needs_ipv6, read_exactly, read_head, read_to_end

from pysbx._records import Denial
from pysbx.net.resolver import Resolver


@pytest.fixture(params=["connect", "http", "socks"])
def protocol(request):
    return request.param


@pytest.fixture
def site(serve, protocol):
    return serve(mirror if protocol == "http" else echo)


@pytest.fixture
def ask(protocol, site):
    """Ask a proxy for the site under some name, and return what became of it."""

    def ask(rig, host):
        authority = f"[{host}]:{site.port}" if ":" in host else f"{host}:{site.port}"
        if protocol == "socks":
            code, client = rig.socks(host, site.port)
            status = {0: 200, 1: 400, 2: 403, 4: 502, 5: 502}[code]
        elif protocol == "connect":
            status, _, client = rig.tunnel(authority)
        else:
            status, client = rig.get(f"http://{authority}/").status, None
        if status == 200 and client:
            assert echoes(client)
        return {200: "reached", 400: "invalid", 403: "refused", 502: "unreachable"}[status]

    return ask


@pytest.mark.parametrize("host", ["site.example.org", "SITE.Example.org."])
def test_an_allowed_name_is_resolved_once_in_its_normal_form(proxy, ask, lookups, host):
    assert ask(proxy, host) == "reached"
    assert lookups == ["site.example.org"]
    assert proxy.denials == []


def test_another_name_is_refused_without_a_lookup(proxy, ask, site, lookups):
    assert ask(proxy, "other.example.org") == "refused"
    assert lookups == site.connections == []
    target, hint = f"other.example.org:{site.port}", "--allow-domain other.example.org"
    assert proxy.denials == [Denial("network", "connect", target, hint)]


def test_deny_wins(gateway, ask):
    rig = gateway(allow_domains=["*.example.org", "127.0.0.1"], deny_domains=["b.example.org"])
    assert ask(rig, "a.example.org") == "reached"
    assert ask(rig, "B.example.org.") == "refused"


def test_a_port_in_the_pattern_narrows_it(gateway, ask, site):
    assert ask(gateway(allow_domains=[f"127.0.0.1:{site.port}"]), "127.0.0.1") == "reached"
    assert ask(gateway(allow_domains=[f"127.0.0.1:{site.port - 1}"]), "127.0.0.1") == "refused"


@pytest.mark.parametrize(
    "host", ["site.example.org", "localhost", "a.localhost", "127.0.0.1", "::ffff:127.0.0.1"]
)
def test_a_wildcard_does_not_reach_the_loopback(gateway, ask, site, host):
    rig = gateway(allow_domains=["*"])
    assert ask(rig, host) == "refused"
    assert site.connections == []
    hinted = rig.denials[0].hint.removeprefix("--allow-domain ")
    assert ask(gateway(allow_domains=["*", hinted]), host) == "reached"


@pytest.mark.parametrize(
    "host", ["127.1", "2130706433", "0x7f.0.0.1", "a\\@site.example.org", "site%2eexample.org"]
)
def test_an_ambiguous_host_is_invalid(gateway, ask, lookups, host):
    assert ask(gateway(allow_domains=["*", "127.0.0.1"]), host) == "invalid"
    assert lookups == []


def test_an_allowed_port_is_open_through_the_proxy_too(gateway, ask, site):
    rig = gateway(allow_domains=["example.org"], allow_ports=[site.port])
    assert ask(rig, "localhost") == "reached"


def test_a_failure_is_not_a_denial(proxy, ask, site, closed_port):
    assert ask(proxy, "missing.example.org") == "unreachable"
    site.port = closed_port
    assert ask(proxy, "127.0.0.1") == "unreachable"
    assert proxy.denials == []


@needs_ipv6
def test_only_the_checked_addresses_are_dialled(gateway, serve, monkeypatch):
    async def resolve(self, host):
        return ("::1", "127.0.0.1")

    monkeypatch.setattr(Resolver, "resolve", resolve)
    site = serve(echo, "::1")
    authority = f"site.example.org:{site.port}"
    assert gateway(allow_domains=["*", "127.0.0.1"]).tunnel(authority)[0] == 502
    assert gateway(allow_domains=["*", "::1"]).tunnel(authority)[0] == 200


def test_a_refusal_names_the_host_and_the_option(proxy):
    message = (
        "pysbx: other.example.org:80 is not on the allow-list; "
        "allow it with --allow-domain other.example.org"
    )
    assert proxy.tunnel("other.example.org:80")[:2] == (403, message)
    assert proxy.get("http://other.example.org/").body.decode() == message + "\n"


def test_a_failing_denial_callback_still_refuses(gateway, serve, crashes):
    site = serve(echo)
    proxy = gateway(allow_domains=["site.example.org", "127.0.0.1"], on_denial=lambda _: 1 / 0)
    with pytest.raises(ConnectionResetError):
        proxy.tunnel(f"other.example.org:{site.port}")
    assert proxy.tunnel(f"site.example.org:{site.port}")[0] == 200
    assert isinstance(crashes.pop(), ZeroDivisionError)


@pytest.mark.parametrize("head", ["CONNECT {} HTTP/1.0\r\n\r\n", request_for("{}", "CONNECT")])
def test_bytes_sent_with_the_connect_request_arrive(proxy, serve, head):
    client = proxy.send(head.format(f"site.example.org:{serve(echo).port}") + "early")
    client.shutdown(socket.SHUT_WR)
    assert read_head(client).startswith(b"HTTP/1.1 200")
    assert read_to_end(client) == b"early"


def test_bytes_sent_with_the_socks_request_arrive(proxy, serve):
    port = serve(echo).port.to_bytes(2).decode("latin-1")
    client = proxy.send(f"\5\1\0\5\1\0\1\x7f\0\0\1{port}early")
    assert read_exactly(client, 17)[12:] == b"early"


def test_socks_takes_an_international_name(gateway, serve):
    rig = gateway(allow_domains=["xn--bcher-kva.example.org", "127.0.0.1"])
    assert rig.socks("Bücher.example.org", serve(echo).port)[0] == 0


@pytest.mark.parametrize("command", [2, 3], ids=["bind", "udp"])
def test_socks_only_connects(proxy, serve, command):
    assert proxy.socks("127.0.0.1", serve(echo).port, command)[0] == 7


def test_serving_imports_nothing(pytestconfig):
    # By then the command runs, and may have written to a folder on the import path.
    script = """if True:
        import sys
        from network.rig import Rig
        from network.servers import Server, mirror
        from pysbx.policy.model import Network
        port = Server(mirror).port
        rig = Rig(Network("proxy", allow_domains=("127.0.0.1",)), {})
        "127.0.0.1".encode("idna")  # the client's own import
        before = set(sys.modules)
        assert rig.get(f"http://127.0.0.1:{port}/").status == 200
        assert rig.tunnel(f"a.localhost:{port}")[0] == 403
        assert rig.socks("b\\xfccher.localhost", port)[0] == 2
        rig.close()
        print(set(sys.modules) - before)
    """
    root = pytestconfig.rootpath
    environ = {"PYTHONPATH": f"{root}:{root / 'tests'}"}
    assert subprocess.check_output([sys.executable, "-c", script], env=environ) == b"set()\n"
