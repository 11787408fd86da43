"""Arbitrary input for the parsers that the command can reach."""

import contextlib
import io
import ipaddress
import re
import socket

import pytest
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

from pysbx._errors import ProfileError
from pysbx.net import socks
from pysbx.policy.domains import check_pattern, join_authority, normalise_host, split_authority

seeded = settings(
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=200,
    suppress_health_check=list(HealthCheck),
)

PIECES = [*"aZ019.:-_*?[]%/@ \0\nßü\u3002\uff1a\uff0a\uff11\xad", "xn--", "0x", "::", "org", "127"]
hosts = st.one_of(
    st.binary(max_size=40).map(lambda data: data.decode(errors="replace")),
    st.lists(st.sampled_from(PIECES), max_size=10).map("".join),
    st.ip_addresses().map(lambda address: address.exploded),
)
requests = st.one_of(
    st.binary(),
    st.builds(lambda kind, rest: b"\5\1\0" + bytes([kind]) + rest, st.integers(0, 5), st.binary()),
    hosts.map(str.encode).map(lambda name: b"\5\1\0\3" + bytes([len(name)]) + name + b"\1\1"),
)


def assert_has_one_meaning(host):
    assert normalise_host(host) == host
    assert split_authority(join_authority(host, 80)) == (host, 80)
    try:
        assert str(ipaddress.ip_address(host)) == host
    except ValueError:
        assert re.fullmatch(r"[a-z0-9_-]{1,63}(\.[a-z0-9_-]{1,63})*", host)
        with pytest.raises(OSError, match="illegal IP address"):
            socket.inet_aton(host)


def parse(parser, data):
    source = io.BytesIO(data)

    async def read(count):
        if len(piece := source.read(count)) < count:
            raise ConnectionResetError
        return piece

    try:
        parser(read).send(None)
    except StopIteration as finished:
        return finished.value, source.read()


@seeded
@given(hosts)
@example("\uff1a\uff1a0001")
def test_a_host_is_invalid_or_has_one_meaning(text):
    try:
        host = normalise_host(text)
    except ValueError:
        return
    assert_has_one_meaning(host)


@seeded
@given(hosts)
def test_a_pattern_is_invalid_or_survives_being_read_again(text):
    try:
        pattern = check_pattern(text, deny=False)
    except ProfileError:
        return
    assert check_pattern(pattern, deny=False) == pattern


@seeded
@given(requests)
def test_a_socks_request_is_invalid_or_names_one_destination(data):
    with contextlib.suppress(socks.SocksError, ConnectionResetError):
        (host, port), _ = parse(socks.read_request, data)
        assert_has_one_meaning(host)
        assert 0 < port < 65536


@seeded
@given(st.binary() | st.binary().map(b"\5\2".__add__))
def test_a_socks_greeting_is_invalid_or_read_exactly(data):
    with contextlib.suppress(socks.SocksError, ConnectionResetError):
        methods, rest = parse(socks.read_methods, data)
        assert bytes([5, len(methods)]) + methods + rest == data


@seeded
@given(st.ip_addresses().map(str) | st.just("example.org"), st.integers(1, 65535), st.binary())
def test_a_socks_request_leaves_the_payload_unread(host, port, payload):
    host = normalise_host(host)
    data = socks.message(socks.CONNECT, host, port) + payload
    assert parse(socks.read_request, data) == ((host, port), payload)
