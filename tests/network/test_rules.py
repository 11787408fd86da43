"""The address rules as pure functions. Nothing here opens a socket."""

import pytest

from pysbx.net.rules import RefusedError, Rules, is_local, skips_upstream
from pysbx.plan.network.model import ProxyPlan

PUBLIC = "93.184.215.14"
LOCAL = [
    *["0.0.0.0", "10.1.2.3", "100.64.0.1", "127.0.0.1", "127.255.0.1", "168.63.129.16"],
    *["169.254.169.254", "172.16.0.1", "172.31.255.255", "192.0.0.1", "192.168.1.1"],
    *["198.19.0.1", "224.0.0.1", "255.255.255.255", "::", "::1", "fc00::1", "fd00:ec2::254"],
    *["fe80::1", "fec0::1", "ff02::1", "::ffff:10.0.0.1", "::10.0.0.1", "64:ff9b::a00:1"],
    *["64:ff9b:1::1", "2002:7f00:1::", "2001:0:1:2:3:4:80ff:fffe"],
    *["192.0.2.1", "192.88.99.2", "198.51.100.1", "203.0.113.1", "240.0.0.1", "100::1"],
    *["100:0:0:1::1", "2001:1::1", "2001:2::1", "2001:10::1", "2001:1ff::1", "2001:db8::1"],
    *["3fff::1", "3fff:fff:ffff::1", "5f00::1"],
]


def rules(*allow, deny=(), ports=()):
    return Rules(ProxyPlan(allow, deny, ports, None, None, ""))


def refusal(check, *arguments):
    with pytest.raises(RefusedError) as caught:
        check(*arguments)
    return caught.value


@pytest.mark.parametrize("address", LOCAL)
def test_a_local_address_needs_its_literal(address):
    assert "local address" in str(refusal(rules("*").check_addresses, "a.org", 80, [address]))
    assert "wildcard" in str(refusal(rules("*").check_host, address, 80))


@pytest.mark.parametrize(
    "address",
    [
        *[PUBLIC, "100.128.0.1", "172.15.255.255", "172.32.0.1", "192.31.196.1", "192.88.100.1"],
        *["2606:2800::1", "64:ff9b::5db8:d70e", "2001:200::1", "2620:4f:8000::1", "3fff:1000::1"],
    ],
)
def test_a_public_address_passes(address):
    assert not is_local(address)
    assert rules("a.org").check_addresses("a.org", 80, [address]) == [address]


def test_a_literal_admits_only_itself_and_its_port():
    check = rules("a.org", "10.0.0.1:80", "10.0.0.*").check_addresses
    assert check("a.org", 80, ["10.0.0.2", "10.0.0.1"]) == ["10.0.0.1"]
    assert refusal(check, "a.org", 80, ["10.0.0.2"]).remedy.hint == "--allow-domain 10.0.0.2:80"
    assert refusal(check, "a.org", 81, ["10.0.0.1"]).remedy.hint == "--allow-domain 10.0.0.1:81"


def test_one_local_address_among_public_ones_refuses_the_name():
    error = refusal(rules("a.org").check_addresses, "a.org", 80, [PUBLIC, "127.0.0.1"])
    assert "127.0.0.1" in str(error)


def test_an_empty_allow_list_blocks_all():
    assert "not on the allow-list" in str(refusal(rules().check_host, "example.org", 443))


def test_deny_wins_over_a_more_exact_allow():
    check = rules("a.example.org", "b.test", deny=["*.example.org"]).check_host
    assert check("b.test", 443) is None
    assert refusal(check, "a.example.org", 443).remedy is None


@pytest.mark.parametrize("address", [PUBLIC, "64:ff9b::5db8:d70e", "2002:5db8:d70e::1"])
def test_a_denied_address_is_denied_behind_a_name_and_inside_ipv6(address):
    strict = rules("*", deny=[PUBLIC])
    assert "--deny-domain" in str(refusal(strict.check_addresses, "a.org", 80, [address]))
    assert "--deny-domain" in str(refusal(strict.check_host, address, 80))


@pytest.mark.parametrize(
    ("host", "hint"),
    [
        ("example.org", "--allow-domain example.org"),
        ("2606:2800::1", "--allow-domain '[2606:2800::1]'"),
        ("localhost", "--allow-domain localhost:443"),
        ("::1", "--allow-domain '[::1]:443'"),
    ],
)
def test_the_hint_allows_the_host_and_no_other_local_port(host, hint):
    error = refusal(rules().check_host, host, 443)
    assert error.remedy.hint == hint
    assert str(error).endswith(hint)
    assert rules(hint.split()[1].strip("'")).check_host(host, 443) is None


def test_localhost_and_its_address_are_separate_literals():
    assert refusal(rules("localhost").check_host, "127.0.0.1", 80).target == "127.0.0.1:80"
    assert refusal(rules("127.0.0.1").check_host, "localhost", 80).target == "localhost:80"


def test_a_granted_port_is_only_granted_on_the_loopback():
    granted = rules(ports=[5432]).is_granted_port
    assert granted("localhost", 5432)
    assert not granted("localhost", 5433)
    assert not granted("example.org", 5432)


@pytest.mark.parametrize(
    ("no_proxy", "host", "skips"),
    [
        ("", "example.org", False),
        ("*", "example.org", True),
        ("*", "192.0.2.1", True),
        ("a.test, Example.org", "a.example.org", True),
        (".example.org", "example.org", True),
        ("*.example.org", "a.example.org", True),
        ("example.org", "badexample.org", False),
        ("example.org:443", "example.org", True),
        ("example.org:80", "example.org", False),
        ("10.0.0.0/8", "10.1.2.3", True),
        ("10.0.0.0/8", "11.1.2.3", False),
        ("10.0.0.0/8", "::1", False),
        ("[::1]", "::1", True),
        ("<local>,1/x,.,example.org", "example.org", True),
    ],
)
def test_no_proxy(no_proxy, host, skips):
    assert skips_upstream(no_proxy, host, 443) is skips
