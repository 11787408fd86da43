"""A secret reaches its host, and nothing of it comes back."""

import base64
import contextlib
import gzip
import html
import json
import ssl
import threading
from urllib.parse import quote

import pytest
import wsproto
from network.origin import behind_tls
from network.rig import echoes, request_for, response_on
from network.servers import PATIENCE, answering, echo, read_head
from wsproto import events

from pysbx._errors import ProfileError
from pysbx.net.swap import Swap
from pysbx.plan.network.build import plan_network
from pysbx.plan.network.trust import BUNDLE
from pysbx.policy.load import load_profile
from pysbx.policy.model import Network
from pysbx.server.pickling import freeze

VALUE = "real-0123456789/abcdefghij+klmnopqrstuv"
CHUNKED = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n"


def chunks(data, size):
    pieces = (data[at : at + size] for at in range(0, len(data), size))
    return [b"%x\r\n%s\r\n" % (len(piece), piece) for piece in pieces]


class Echo:
    """Quotes each request's head in its answer, in the way that the path names."""

    def __init__(self):
        self.heads = []

    def __call__(self, connection):
        while True:
            self.heads.append(head := read_head(connection))
            way = head.split()[1].decode()
            body, headers = (
                head + base64.b64encode(head),
                b"X-Seen: %s\r\n" % b" ".join(head.split()),
            )
            if way in ("/gzip", "/br"):
                body = gzip.compress(body[:99]) + gzip.compress(body[99:])
                headers += b"Content-Encoding: %s\r\n" % way[1:].encode()
            connection.sendall(CHUNKED + headers + b"\r\n")
            for chunk in (*chunks(body, 7), b"0\r\n\r\n"):
                connection.sendall(chunk)


@pytest.fixture
def site(gateway, serve, tmp_path, monkeypatch):
    """Start a TLS server that may get $TOKEN. Returns a function that connects to it."""
    monkeypatch.setenv("TOKEN", VALUE)

    def start(handle, trusted=True, **fields):
        server = serve(behind_tls(tmp_path, handle))
        environ = {"SSL_CERT_FILE": str(tmp_path / "cert.pem")} if trusted else {}
        rig = gateway(secrets=["TOKEN@localhost"], environ=environ, **fields)
        context = ssl.create_default_context(cadata=rig.inspection.files[BUNDLE].decode())
        context.verify_flags |= ssl.VERIFY_X509_STRICT

        def ask(path="/", *headers, host="localhost", client=None):
            if not client:
                tunnel = rig.tunnel(f"{host}:{server.port}")[2]
                client = stack.enter_context(context.wrap_socket(tunnel, server_hostname=host))
            lines = (f"GET {path} HTTP/1.1", f"Host: {host}:{server.port}", *headers, "\r\n")
            client.sendall("\r\n".join(lines).encode())
            return client

        ask.rig, ask.server, ask.stand_in = rig, server, rig.plan.set_env["TOKEN"]
        return ask

    with contextlib.ExitStack() as stack:
        yield start


def test_only_authentication_headers_get_the_value_on_a_kept_connection(site):
    ask, client = site(server := Echo()), None
    for name in ("Authorization", "X-Api-Key", "Private-Token", "X-Author", "X-Meta-Token"):
        client = ask(
            f"/?{ask.stand_in}", f"{name}: {ask.stand_in}", "Range: bytes=0-1", client=client
        )
        assert f"{name}: {ask.stand_in}".encode() in response_on(client).body
    assert [head.count(VALUE.encode()) for head in server.heads] == [1, 1, 1, 0, 0]
    assert not any(b"Range" in head for head in server.heads)
    assert len(ask.server.connections) == 1


@pytest.mark.parametrize("path", ["/", "/gzip"])
def test_a_basic_login_is_swapped_both_ways(site, path):
    ask = site(server := Echo())
    ours, real = (base64.b64encode(f"me:{x}".encode()) for x in (ask.stand_in, VALUE))
    answer = response_on(ask(path, f"Authorization: Basic {ours.decode()}"))
    assert real in server.heads[0]
    assert ours in answer.body
    assert ours.decode() in answer.headers["X-Seen"]


def test_a_long_answer_is_searched_to_its_end_and_keeps_its_connection(site):
    body = f"{VALUE}-".encode() * 50_000

    def answer(connection):
        for _ in range(2):
            answering(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n" % len(body) + body)(
                connection
            )

    ask, client = site(answer), None
    for _ in range(2):
        assert (
            response_on(client := ask(client=client)).body == f"{ask.stand_in}-".encode() * 50_000
        )
    assert len(ask.server.connections) == 1


def test_a_value_is_not_sent_where_the_server_would_decode_it(site):
    ask = site(server := Echo())
    assert response_on(ask("/", f"Authorization: basic\t{ask.stand_in}")).status == 200
    assert ask.stand_in.encode() in server.heads[0]


def test_padding_cannot_move_the_value_to_where_a_server_cuts_its_quotation(site):
    ask = site(server := Echo())
    for padding in (20, 200):
        login = base64.b64encode(f"{'x' * padding}:{ask.stand_in}".encode()).decode()
        response_on(ask("/", f"Authorization: Basic {login}"))
        response_on(ask("/", f"Authorization: {'x' * padding} {ask.stand_in}"))
    real = [base64.b64encode(f"{'x' * size}:{VALUE}".encode()) for size in (20, 200)]
    sent = [any(x in head for x in (VALUE.encode(), *real)) for head in server.heads]
    assert sent == [True, True, False, False]


@pytest.mark.parametrize(
    "spell",
    [
        lambda text: quote(text, safe="").replace("%2F", "%2f"),
        lambda text: text.replace("+", "\\u002B"),
        lambda text: text.replace("=", "\\u003d"),
        lambda text: json.dumps(text).replace("/", "\\/"),
        lambda text: html.escape(text).replace("+", "&#43;").replace("/", "&#x2F;"),
    ],
)
@pytest.mark.parametrize("size", [3, 999])
def test_a_value_is_found_whichever_of_its_signs_a_server_escapes(spell, size):
    value = f'{VALUE}&"=='
    swap, answer = Swap({b"x" * len(value): value.encode()}, True), f"({spell(value)})".encode()
    pieces = [swap.hide_in_stream(answer[at : at + size]) for at in range(0, len(answer), size)]
    seen = b"".join([*pieces, swap.end_stream()])
    assert (len(seen), seen.strip(b'()"x_')) == (len(answer), b"")


@pytest.mark.parametrize(("charset", "status"), [("utf-8", 200), ('"UTF-16"', 502), ("cp037", 502)])
def test_a_character_set_that_cannot_be_searched_is_withheld(site, charset, status):
    head = f"HTTP/1.1 200 OK\r\nContent-Type: text/plain; charset={charset}\r\nContent-Length: 0"
    assert response_on(site(answering(f"{head}\r\n\r\n".encode()))()).status == status


def test_a_port_that_the_command_serves_never_gets_the_value(gateway, monkeypatch):
    monkeypatch.setenv("TOKEN", VALUE)

    def plan(host):
        return plan_network(Network("proxy", secrets=(f"TOKEN@{host}",), publish_ports=(3000,)), {})

    for host in ("localhost", "127.0.0.1:3000", "[::1]", "*.localhost"):
        with pytest.raises(ProfileError, match="would receive the secret"):
            plan(host)
    assert plan("localhost:3001").secrets
    assert plan("example.org").secrets
    with pytest.raises(ProfileError, match="would receive the secret"):
        gateway(secrets=["TOKEN@localhost"]).gateway.publish(3000)


def test_an_answer_may_end_with_tls_while_the_connection_stays(site):
    def answer(connection):
        answering(b"HTTP/1.1 200 OK\r\n\r\nall")(connection)
        connection.unwrap()

    assert response_on(site(answer)()).body == b"all"


def test_a_hello_for_another_name_is_refused(site):
    ask = site(Echo())
    tunnel = ask.rig.tunnel(f"localhost:{ask.server.port}")[2]
    with pytest.raises(ssl.SSLError, match="ACCESS_DENIED"):
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).wrap_socket(tunnel, server_hostname="example.org")
    assert ask.rig.denials[0].reason == "the TLS hello names another host"


def test_an_encoding_that_cannot_be_searched_is_withheld(site):
    assert response_on(site(Echo())("/br")).status == 502


def test_a_server_that_cannot_be_verified_gets_nothing(site):
    ask = site(server := Echo(), trusted=False)
    assert response_on(ask("/", f"Authorization: {ask.stand_in}")).status == 502
    assert server.heads == []
    assert "is not trusted" in ask.rig.denials[0].reason


def test_another_host_stays_a_tunnel_and_gets_the_stand_in(site):
    ask = site(server := Echo(), allow_domains=["other.localhost", "127.0.0.1"])
    client = ask("/", f"Authorization: {ask.stand_in}", host="other.localhost")
    assert client.getpeercert()["issuer"] == ((("commonName", "localhost"),),)
    assert response_on(client).status == 200
    assert VALUE.encode() not in server.heads[0]


@pytest.mark.parametrize(("host", "is_sent"), [("localhost", True), ("site.example.org", False)])
def test_plain_http_carries_it_only_to_the_loopback(gateway, serve, monkeypatch, host, is_sent):
    monkeypatch.setenv("TOKEN", VALUE)
    rig = gateway(secrets=[f"TOKEN@{host}"], allow_domains=["127.0.0.1"])
    url, login = f"http://{host}:{serve(server := Echo()).port}/", rig.plan.set_env["TOKEN"]
    assert response_on(rig.send(request_for(url, "GET", f"Authorization: {login}"))).status == 200
    assert (VALUE.encode() in server.heads[0], not rig.denials) == (is_sent, is_sent)


def test_another_protocol_passes_to_the_same_host(gateway, serve, monkeypatch):
    monkeypatch.setenv("TOKEN", VALUE)
    tunnel = gateway(secrets=["TOKEN@localhost"]).tunnel(f"localhost:{serve(echo).port}")[2]
    tunnel.sendall(b"\0")
    assert tunnel.recv(1) == b"\0"
    assert echoes(tunnel)


def test_an_event_arrives_before_the_next_is_sent(site):
    arrived = threading.Event()

    def stream(connection):
        read_head(connection)
        connection.sendall(CHUNKED + b"\r\n" + chunks(b"data: 1\n\n", 99)[0])
        arrived.wait(2 * PATIENCE)

    client = site(stream)()
    read_head(client)
    assert client.recv(99) == b"9\r\ndata: 1\n\n\r\n"
    arrived.set()


def test_a_compression_bomb_is_unpacked_as_the_client_reads(site):
    body = gzip.compress(bytes(2**25))
    head = b"HTTP/1.1 200 OK\r\nContent-Encoding: gzip\r\nContent-Length: %d\r\n\r\n" % len(body)
    assert response_on(site(answering(head + body))()).body == bytes(2**25)


def test_a_websocket_flows_both_ways_without_the_value(site):
    def quote(connection):
        server = wsproto.WSConnection(wsproto.ConnectionType.SERVER)
        server.receive_data(head := read_head(connection))
        assert VALUE.encode() in head
        next(server.events())
        halves = (
            events.TextMessage(VALUE[:9], message_finished=False),
            events.TextMessage(VALUE[9:]),
        )
        for event in (events.AcceptConnection(), *halves):
            connection.sendall(server.send(event))
        server.receive_data(connection.recv(99))
        connection.sendall(server.send(next(server.events())))
        connection.recv(1)

    def message():
        text = ""
        while True:
            for event in frames.events():
                text += event.data
                if event.message_finished:
                    return text
            frames.receive_data(client.recv(999))

    ask, frames = site(quote), wsproto.Connection(wsproto.ConnectionType.CLIENT)
    upgrade = ("Connection: Upgrade", "Upgrade: websocket", "Sec-WebSocket-Version: 13")
    client = ask("/", *upgrade, f"Sec-WebSocket-Key: {'A' * 22}==", f"X-Api-Key: {ask.stand_in}")
    assert b" 101 " in read_head(client)
    assert message() == ask.stand_in
    client.sendall(frames.send(events.TextMessage("real")))
    assert message() == "real"


@pytest.mark.parametrize("value", [None, "short", "hunter2hunter2\n", "hunter2\r\nX: 1", "é" * 9])
def test_an_unusable_value_is_refused_without_being_quoted(monkeypatch, value):
    monkeypatch.setenv("TOKEN", value) if value else monkeypatch.delenv("TOKEN", raising=False)
    with pytest.raises(ProfileError, match="TOKEN") as caught:
        plan_network(Network("proxy", secrets=("TOKEN@example.org",)), {})
    assert not value or value not in str(caught.value)


@pytest.mark.parametrize("rule", ["hunter2", "T=hunter2@example.org", "T@*", "T@", "T@a/b", "S@a"])
def test_a_bad_rule_is_refused_without_being_quoted(tmp_path, rule):
    with pytest.raises(ProfileError) as caught:
        load_profile("workspace", tmp_path, [("secrets", rule), ("set_env", "S=hunter2")])
    assert "hunter2" not in str(caught.value)


def test_a_plan_holds_no_value(monkeypatch):
    monkeypatch.setenv("TOKEN", VALUE)
    frozen = freeze(plan := plan_network(Network("proxy", secrets=("TOKEN@example.org",)), {}))
    assert plan.secrets[0].stand_in in frozen
    assert VALUE.encode() not in frozen


SEARCH = """
    for way in plain gzip; do
        curl -isS -H "Authorization: Bearer $TOKEN" $URL/$way
        curl -isS --noproxy '*' -u "me:$TOKEN" $URL/$way
    done
    echo "$0"; env
    cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline /dev/.pysbx* 2>/dev/null | tr -cd '[:print:]'
    grep -rsh real- /tmp /dev/shm /etc/hosts /etc/resolv.conf ~ .
"""


@pytest.mark.kernels("6.1")
@pytest.mark.parametrize("profile", ["agent", "workspace", "minimal"])
def test_the_command_finds_the_value_nowhere(sbx, serve, profile):
    port = serve(behind_tls(sbx.outside, server := Echo())).port
    environ = {"TOKEN": VALUE, "COPY": f"a {VALUE}", "URL": f"https://localhost:{port}"}
    environ["SSL_CERT_FILE"] = sbx.outside / "cert.pem"
    options = ("-p", profile, "--private-tmp", "--secret", f"TOKEN@localhost:{port}")
    report = sbx.root / "report.json"
    done = sbx.run(*options, "--report", report, "--", "sh", "-c", SEARCH, VALUE, env=environ)
    login = base64.b64encode(f"me:{VALUE}".encode())
    assert [VALUE.encode() in x or login in x for x in server.heads] == [True] * 4, done.stderr
    seen = done.stdout + done.stderr + report.read_text()
    seen += json.dumps(sbx.explain(*options, env=environ))
    assert seen.count("Authorization: Bearer pysbx") == 4
    for needle in (VALUE[:12], VALUE[-12:], login.decode()[4:20], "PRIVATE KEY"):
        assert needle not in seen
    assert not sbx.host("grep", "-rlF", VALUE, sbx.root).stdout


def test_a_session_gives_no_caller_the_value_and_refuses_another(user_sbx, serve):
    port = serve(server := Echo()).port
    script = f'echo $TOKEN $COPY; curl -so /dev/null -H "Authorization: $TOKEN" localhost:{port}'
    options = ("--session", "s", "--secret", f"TOKEN@localhost:{port}", "--keep-env", "COPY")
    try:
        # The second call of each kind is made by the session's owner.
        calls = [user_sbx.sh(script, *options, env={"TOKEN": VALUE, "COPY": VALUE}) for _ in "12"]
        calls.append(user_sbx.sh(script, *options, env={"COPY": VALUE}))
        [stand_in] = {word for done in calls for word in done.stdout.split()}
        assert stand_in != VALUE
        assert [done.stdout.count(stand_in) for done in calls] == [2, 2, 2]
        for more in ((), ("--report", user_sbx.root / "report.json")):
            refused = user_sbx.sh(script, *options, *more, env={"TOKEN": VALUE[::-1]})
            assert (refused.stdout, "another value" in refused.stderr) == ("", True)
        assert [VALUE.encode() in head for head in server.heads] == [True] * 3
    finally:
        user_sbx.pysbx("session", "stop", "s")
