"""The DNS answers, the TLS hello, and the search of an answer for a secret."""

import contextlib
import ssl

import dnslib
import pytest
from hypothesis import given
from hypothesis import strategies as st
from network.servers import echo, read_exactly, read_to_end
from network.test_parsers import parse, seeded

from pysbx.net import hello, names
from pysbx.net.swap import Swap


def hello_for(name):
    outgoing, context = ssl.MemoryBIO(), ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = False
    with contextlib.suppress(ssl.SSLWantReadError):
        context.wrap_bio(ssl.MemoryBIO(), outgoing, server_hostname=name).do_handshake()
    return outgoing.read()


def in_records(message, size, version=b"\3\1"):
    pieces = (message[at : at + size] for at in range(0, len(message), size))
    return b"".join(b"\x16" + version + len(piece).to_bytes(2) + piece for piece in pieces)


def mangled(data):
    edits = st.lists(st.tuples(st.integers(0, len(data) - 1), st.integers(0, 255)), max_size=3)
    return edits.map(lambda found: bytes(dict(found).get(at, x) for at, x in enumerate(data)))


OTHER = hello_for("other.example.org")
QUERY = bytes(dnslib.DNSRecord.question("Site.Example.org").pack())


@pytest.mark.parametrize(
    "sent",
    [
        OTHER,
        in_records(OTHER[5:], 40),
        in_records(OTHER[5:], 9999, b"\2\0"),
        b"\x15\3\3\0\2\1\x5a" + OTHER,
        in_records(b"\1\xff\xff\xff" + bytes(hello.MAX_HELLO_BYTES), 2**14),
    ],
    ids=["whole", "in pieces", "odd version", "after a warning", "too long"],
)
def test_a_hello_for_another_host_never_reaches_the_server(proxy, serve, lookups, sent):
    received = []

    def greet(connection):
        connection.sendall(b"hi")
        received.append(connection.recv(1))

    tunnel = proxy.tunnel(f"site.example.org:{serve(greet).port}")[2]
    assert read_exactly(tunnel, 2) == b"hi"
    tunnel.sendall(sent)
    assert read_to_end(tunnel) == hello.ACCESS_DENIED
    assert not any(received)
    assert (len(proxy.denials), lookups) == (1, ["site.example.org"])


@pytest.mark.parametrize("name", ["site.example.org", "missing.example.org", None])
def test_a_hello_for_an_allowed_host_or_none_is_passed_on(proxy, serve, name):
    tunnel = proxy.tunnel(f"site.example.org:{serve(echo).port}")[2]
    tunnel.sendall(sent := in_records(hello_for(name)[5:], 100))
    assert read_exactly(tunnel, len(sent)) == sent


@seeded
@given(mangled(OTHER))
def test_the_hello_is_refused_or_read_as_openssl_reads_it(sent):
    theirs, server = [], ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    server.sni_callback = lambda _, name, __: theirs.append(name and name.lower().rstrip("."))
    try:
        ours, _ = parse(hello.read_server_name, sent)
    except (hello.HelloError, ConnectionResetError):
        return
    (incoming := ssl.MemoryBIO()).write(sent)
    with contextlib.suppress(ssl.SSLError):
        server.wrap_bio(incoming, ssl.MemoryBIO(), server_side=True).do_handshake()
    assert theirs in ([], [ours])


def test_only_an_allowed_name_gets_an_address():
    def ask(name, kind="A"):
        query = bytes(dnslib.DNSRecord.question(name, kind).pack())
        reply = dnslib.DNSRecord.parse(names.answer(query, {"site.example.org": "198.18.0.1"}.get))
        return reply.header.rcode, [str(record.rdata) for record in reply.rr]

    assert ask("Site.Example.org") == (0, ["198.18.0.1"])
    assert ask("site.example.org", "AAAA") == ask("site.example.org", "TXT") == (0, [])
    assert ask("other.example.org") == (dnslib.RCODE.NXDOMAIN, [])


@seeded
@given(mangled(QUERY) | st.binary(max_size=600).map(lambda rest: QUERY[:12] + rest))
def test_any_packet_gets_a_small_answer_or_none(query):
    reply = names.answer(query, names.Names().address_for)
    assert reply is None or (reply[:2] == query[:2] and len(reply) <= names.MAX_QUERY_BYTES)


def test_a_forgotten_names_address_leads_to_no_other(monkeypatch):
    monkeypatch.setattr(names, "MAX_NAMES", 2)
    table = names.Names()
    a, b, again, c = map(table.address_for, "abac")
    assert a == again
    assert [*map(table.host_at, (a, b, c))] == ["a", b, "c"]


@seeded
@given(
    st.lists(st.sampled_from([b"real", b"/value", b"real/value", b" ", b"x"])), st.integers(1, 12)
)
def test_a_stream_is_searched_as_if_it_were_whole(pieces, size):
    data, swap = b"".join(pieces), Swap({b"STANDINXYZ": b"real/value"}, True)
    passed = [swap.hide_in_stream(data[at : at + size]) for at in range(0, len(data), size)]
    assert b"".join(passed) + swap.end_stream() == data.replace(b"real/value", b"STANDINXYZ")


def test_what_is_held_back_says_nothing_of_the_secret():
    passed = {
        Swap({b"STANDINXYZ": b"real/value"}, True).hide_in_stream(x) for x in (b" re", b" rx")
    }
    assert passed == {b" "}
