import json

import pytest

from pysbx._errors import ProfileError
from pysbx.plan.network.build import plan_network
from pysbx.plan.network.model import Endpoint, Listener, Upstream
from pysbx.policy.model import Network

TOKEN = "CODEX_NETWORK_PROXY_ATTRIBUTION"
BRIDGE = Network("proxy")
BUILT_IN = Network("proxy", allow_domains=("example.org",))
LOCAL_PROXY = {"HTTPS_PROXY": "http://127.0.0.1:3128"}


def seen_inside(plan, environ):
    return {**{k: v for k, v in environ.items() if k not in plan.unset_env}, **plan.set_env}


@pytest.mark.parametrize("mode", ["off", "loopback", "on"])
def test_only_the_proxy_mode_bridges_a_proxy(mode):
    plan = plan_network(Network(mode), LOCAL_PROXY)
    assert (plan.listeners, plan.set_env, plan.proxy) == ((), {}, None)


def test_an_allowed_port_keeps_its_number_in_both_families():
    host = Endpoint(("127.0.0.1", "::1"), 5432)
    assert plan_network(Network("loopback", allow_ports=(5432, 5432)), {}).listeners == (
        Listener("127.0.0.1", 5432, False, host),
        Listener("::1", 5432, True, host),
    )


def test_a_port_cannot_lead_both_ways():
    with pytest.raises(ProfileError, match="port 80 is both allowed and published"):
        plan_network(Network("loopback", allow_ports=(80,), publish_ports=(80,)), {})


def test_the_proxy_avoids_granted_ports():
    plan = plan_network(BUILT_IN._replace(allow_ports=(61000,), publish_ports=(61001,)), {})
    assert plan.set_env["https_proxy"] == "http://127.0.0.1:61002"


@pytest.mark.parametrize(
    ("value", "inside", "hosts", "port"),
    [
        (" http://127.0.0.1:3128/x ", "http://127.0.0.1:61000/x", ("127.0.0.1",), 3128),
        ("me:p%40@LocalHost:8", "me:p%40@127.0.0.1:61000", ("127.0.0.1", "::1"), 8),
        ("socks5h://[::1]", "socks5h://127.0.0.1:61000", ("::1",), 1080),
        ("https://127.0.0.1", "https://127.0.0.1:61000", ("127.0.0.1",), 443),
        ("127.0.0.1", "127.0.0.1:61000", ("127.0.0.1",), 80),
    ],
)
def test_a_bridge_changes_only_the_host_and_the_port(value, inside, hosts, port):
    plan = plan_network(BRIDGE, {"all_proxy": value})
    assert plan.set_env["all_proxy"] == inside
    assert plan.listeners[0] == Listener("127.0.0.1", 61000, False, Endpoint(hosts, port))


def test_there_is_one_bridge_for_each_endpoint():
    environ = {**LOCAL_PROXY, "PIP_PROXY": "127.0.0.1:3128", "ALL_PROXY": "socks5h://127.0.0.1"}
    plan = plan_network(BRIDGE, environ)
    assert [listener.leads_to.port for listener in plan.listeners if listener.leads_to] == [
        3128,
        1080,
    ]
    assert plan.set_env["PIP_PROXY"] == "127.0.0.1:61000"


@pytest.mark.parametrize(
    "environ",
    [
        {},
        {"Https_Proxy": "http://127.0.0.1:3128"},
        {"pip_proxy": "http://127.0.0.1:3128"},
        *(
            {"HTTPS_PROXY": value}
            for value in [
                "gate.example.org:1",
                "127.0.0.2:1",
                "127.0.0.1:0",
                "localhost:x",
                "[",
                "",
            ]
        ),
        {"HTTPS_PROXY": "http://127.0.0.1:1@gate.example.org"},
    ],
)
def test_without_a_way_out_the_launch_is_refused(environ):
    with pytest.raises(ProfileError, match=r"no way out.*\nadd --allow-domain"):
        plan_network(BRIDGE, environ)


def test_an_unusable_variable_is_left_alone_and_noted():
    plan = plan_network(BRIDGE, {**LOCAL_PROXY, "FTP_PROXY": "gate.example.org"})
    assert "FTP_PROXY" not in {*plan.set_env, *plan.unset_env}
    assert any(note.startswith("FTP_PROXY") for note in plan.notes)


def test_the_token_becomes_a_frame_and_leaves_the_environment():
    plan = plan_network(BRIDGE, {**LOCAL_PROXY, TOKEN: "abc"})
    assert plan.listeners[0].leads_to.preamble == b"\0CDXPXY1\0\3abc"
    assert TOKEN in plan.unset_env


def test_a_token_that_is_too_long_is_refused():
    with pytest.raises(ProfileError, match="longer than 128 bytes"):
        plan_network(BRIDGE, {**LOCAL_PROXY, TOKEN: "x" * 129})


def test_a_managed_network_bridges_only_its_ports():
    plan = plan_network(BRIDGE._replace(proxy_ports=(3128,)), LOCAL_PROXY)
    assert (plan.set_env, plan.append_env) == ({"HTTPS_PROXY": "http://127.0.0.1:61000"}, {})
    assert plan_network(BRIDGE._replace(proxy_ports=()), LOCAL_PROXY).listeners == ()
    with pytest.raises(ProfileError, match="add 3128 to loopbackPorts"):
        plan_network(BRIDGE._replace(proxy_ports=(1,)), LOCAL_PROXY)


@pytest.mark.parametrize("network", [BUILT_IN, Network("proxy", deny_domains=("example.org",))])
def test_with_domain_rules_only_the_built_in_proxy_is_bridged(network):
    assert {x.leads_to for x in plan_network(network, LOCAL_PROXY).listeners} == {None}


def test_the_upstream_stays_outside():
    url = "http://me:secret@gate.example.org:3128"
    names = ["https_proxy", "Http_Proxy", "PIP_PROXY", "npm_config_proxy", "CARGO_HTTP_PROXY"]
    kept = {"TRUST_PROXY": "1", "GOPROXY": "https://modules.example.org"}
    environ = {**dict.fromkeys(names, url), **kept, "NO_PROXY": "gate.test", TOKEN: "secret"}
    plan = plan_network(BUILT_IN, environ)
    shown = json.dumps([seen_inside(plan, environ), plan.append_env, plan.summary()])
    assert "secret" not in shown
    assert "gate." not in shown
    assert kept.items() <= seen_inside(plan, environ).items()
    assert not plan.set_env.keys() & plan.unset_env
    assert any("only names and literal addresses are checked" in note for note in plan.notes)
    # No frame: the token is not for another machine.
    endpoint = Endpoint(("gate.example.org",), 3128)
    assert plan.proxy.tunnel_upstream == Upstream("http", endpoint, (b"me", b"secret"))


def test_each_kind_of_request_has_its_own_upstream():
    environ = {"HTTP_PROXY": "a.test:1", "http_proxy": "b.test:2", "ALL_PROXY": "socks5://c.test"}
    proxy = plan_network(BUILT_IN, environ).proxy
    assert proxy.http_upstream == Upstream("http", Endpoint(("b.test",), 2), None)
    assert proxy.tunnel_upstream == Upstream("socks5", Endpoint(("c.test",), 1080), None)


@pytest.mark.parametrize(
    "url",
    [
        "https://me:secret@a.test",
        "socks4://me:secret@a.test",
        "http://me:secret@a.test:x",
        "http://me:secret@a b",
        f"socks5://me:{'secret' * 50}@a.test",
    ],
)
def test_an_unusable_upstream_stops_the_launch_without_being_quoted(url):
    with pytest.raises(ProfileError, match="cannot chain to the proxy in HTTPS_PROXY") as caught:
        plan_network(BUILT_IN, {"HTTPS_PROXY": url})
    assert "secret" not in str(caught.value)


@pytest.mark.parametrize(
    ("allowed", "direct", "ports"),
    [("example.org:80", "localhost,127.0.0.1,::1", ()), ("localhost:80", "127.0.0.1,::1", (80,))],
)
def test_the_loopback_is_the_sandboxes_own_unless_it_is_allowed(allowed, direct, ports):
    plan = plan_network(Network("proxy", allow_domains=(allowed,)), {})
    assert (plan.set_env["no_proxy"], plan.redirect.loopback_ports) == (direct, ports)


def test_no_runtime_is_patched():
    plan = plan_network(BUILT_IN, {})
    assert plan.append_env == {}
    assert not any("ssh_config" in path.rpartition("/")[2] for path, _ in plan.substitutes)


def test_a_bridge_never_dials_past_the_callers_proxy():
    proxy = plan_network(BRIDGE, {"http_proxy": "127.0.0.1:3128", "no_proxy": "*"}).proxy
    assert (proxy.tunnel_upstream.endpoint.port, proxy.no_proxy) == (3128, "")
    assert plan_network(BRIDGE, {"PIP_PROXY": "127.0.0.1:3128"}).proxy is None
