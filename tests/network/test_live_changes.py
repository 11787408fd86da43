"""`on_connect`, and what can be changed on a running gateway."""

import contextlib
import socket
import threading
from concurrent.futures import Future

import pytest
from network.rig import Rig, echoes, request_for, response_on
from network.servers import LOOPBACKS, PATIENCE, connect, echo, mirror, read_head
from support.driver import wait_for

from pysbx import ProfileError, SandboxError
from pysbx.net import approver, clients, stream
from pysbx.net.gateway import Gateway
from pysbx.plan.network.build import plan_network
from pysbx.policy.builtin import builtin_base
from pysbx.policy.model import Network
from pysbx.policy.network import settle_network, with_approver
from pysbx.policy.options import Setting


@pytest.fixture
def asking(serve, lookups, crashes):
    """Start a proxy with this `on_connect` and these fields of a `Network`."""
    with contextlib.ExitStack() as stack:

        def start(on_connect, **fields):
            rig = Rig(with_approver(Network(**fields), on_connect), {})
            return stack.enter_context(contextlib.closing(rig))

        yield start
    assert not crashes


class Person:
    """An `on_connect` that says yes, but only when told to."""

    def __init__(self):
        self.asked = []
        self.answers = threading.Event()

    def __call__(self, host, port):
        self.asked.append(host)
        return self.answers.wait(PATIENCE)


@pytest.fixture
def person():
    yield (person := Person())
    person.answers.set()


def settled(profile, **settings):
    tier = [Setting(key, value, key) for key, value in settings.items()]
    return settle_network(builtin_base(profile, "/"), [tier], "/")


def test_an_approver_implies_the_proxy_unless_another_mode_was_named():
    for network in (
        settled("workspace"),
        settled("full-access"),
        settled("workspace", allow_ports=5432),
        settled("workspace", network="proxy"),
    ):
        assert plan_network(with_approver(network, print), {}).proxy.on_connect is print
    for mode in ("off", "loopback", "on"):
        with pytest.raises(ProfileError, match=f"contradicts the network mode {mode}"):
            with_approver(settled("workspace", network=mode), print)
    with pytest.raises(ProfileError, match="must be a function"):
        with_approver(Network(), True)


def test_each_connection_is_decided_by_its_own_answer(asking, serve):
    port, answers = serve(echo).port, [True, False, True, None]
    rig = asking(lambda *_: answers.pop(0))
    assert echoes(rig.tunnel(f"127.0.0.1:{port}")[2])
    assert rig.tunnel(f"127.0.0.1:{port}")[0] == 403
    assert rig.socks("127.0.0.1", port)[0] == 0
    assert rig.get(f"http://127.0.0.1:{port}/").status == 403
    assert [denial.reason for denial in rig.denials] == ["was declined by on_connect"] * 2


def test_only_what_no_rule_covers_is_asked_and_before_any_lookup(asking, serve, lookups):
    port, asked = serve(echo).port, []
    rules = {"allow_domains": ("127.0.0.1",), "deny_domains": ("no.example.org",)}
    rig = asking(lambda *about: asked.append(about), **rules)
    assert rig.tunnel(f"127.0.0.1:{port}")[0] == 200
    assert rig.tunnel(f"no.example.org:{port}")[0] == 403
    assert rig.tunnel(f"New.Example.org.:{port}")[0] == 403
    assert (asked, lookups) == ([("new.example.org", port)], [])


def test_a_yes_opens_neither_a_denied_address_nor_a_local_one_behind_a_name(asking, serve):
    server = serve(echo)
    target = f"site.example.org:{server.port}"
    assert "local address" in asking(lambda *_: True).tunnel(target)[1]
    strict = asking(lambda *_: True, deny_domains=("127.0.0.1",))
    assert "--deny-domain" in strict.tunnel(target)[1]
    assert "--deny-domain" in strict.tunnel(f"127.0.0.1:{server.port}")[1]
    assert not server.connections
    assert asking(lambda *_: True, allow_domains=("127.0.0.1",)).tunnel(target)[0] == 200


@pytest.mark.parametrize("error", [ValueError("hunter2"), SystemExit("hunter2")])
def test_an_exception_refuses_and_its_text_stays_outside(asking, closed_port, error):
    def fail(host, port):
        raise error

    status, reason, _ = asking(fail).tunnel(f"127.0.0.1:{closed_port}")
    assert status == 403
    assert type(error).__name__ in reason
    assert "hunter2" not in reason


@pytest.mark.parametrize("answer", ["no", (False, "why"), 1, Future()])
def test_an_answer_that_is_merely_true_is_no_yes(asking, closed_port, answer):
    status, reason, _ = asking(lambda *_: answer).tunnel(f"127.0.0.1:{closed_port}")
    assert status == 403
    assert type(answer).__name__ in reason


def test_an_answer_that_was_never_awaited_is_no_yes(asking, closed_port):
    async def decline(host, port):
        return False

    assert asking(decline).tunnel(f"127.0.0.1:{closed_port}")[0] == 403


def test_open_questions_are_bounded_and_stall_nothing(asking, serve, person, monkeypatch):
    monkeypatch.setattr(approver, "MAX_QUESTIONS", 2)
    monkeypatch.setattr(stream, "MAX_CONNECTIONS", 8)
    port = serve(echo).port
    rig = asking(person, allow_domains=("localhost",))
    waiting = [rig.send(request_for(f"127.0.0.1:{port}", "CONNECT")) for _ in range(4)]
    assert echoes(rig.tunnel(f"localhost:{port}")[2])
    assert "too many connections" in rig.tunnel(f"127.0.0.1:{port}")[1]
    wait_for(lambda: len(person.asked) == 2)
    person.answers.set()
    assert all(b" 200 " in read_head(client) for client in waiting)


def test_closing_does_not_wait_for_an_answer(asking, serve, person):
    server, rig = serve(echo), asking(person)
    rig.send(request_for(f"127.0.0.1:{server.port}", "CONNECT"))
    wait_for(lambda: person.asked)
    rig.gateway.close()
    assert any(thread.name == "pysbx-approver" for thread in threading.enumerate())
    assert [denial.reason for denial in rig.denials] == ["got no answer from on_connect"]
    assert not server.connections


@pytest.mark.parametrize("way", ["tunnel", "plain request", "question"])
def test_abandoned_connections_make_room(asking, serve, person, monkeypatch, way):
    monkeypatch.setattr(clients, "ABANDONED_AFTER_SECONDS", 0.05)
    monkeypatch.setattr(stream, "MAX_CONNECTIONS", 2)
    silent, port = serve(lambda _: person.answers.wait(PATIENCE)).port, serve(echo).port
    rig = asking(person, allow_domains=("localhost",))
    idle = rig.tunnel(f"localhost:{port}")[2]
    if way == "tunnel":
        rig.tunnel(f"localhost:{silent}")[2].close()
    else:
        host = "127.0.0.1" if way == "question" else "localhost"
        rig.send(request_for(f"http://{host}:{silent}/")).close()
    late = rig.send(request_for(f"localhost:{port}", "CONNECT"))
    late.settimeout(PATIENCE / 2)
    assert b" 200 " in read_head(late)
    assert echoes(idle)


def test_a_domain_can_be_allowed_later_but_not_over_a_deny_rule(gateway, serve):
    port = serve(mirror).port
    rig = gateway(allow_domains=["127.0.0.1"], deny_domains=["no.example.org"])
    client = rig.send(request := request_for(f"http://site.example.org:{port}/"))
    assert response_on(client).status == 403
    rig.gateway.allow_domain("*.Example.org")
    client.sendall(request.encode())
    assert response_on(client).status == 200
    assert rig.get(f"http://no.example.org:{port}/").status == 403
    with pytest.raises(ProfileError, match="not a domain pattern"):
        rig.gateway.allow_domain("https://example.org/")


def test_what_the_mode_cannot_do_is_refused_with_a_fix(gateway, closed_port):
    live = gateway("loopback", allow_ports=[closed_port]).gateway
    for change, value, cause in (
        (live.allow_domain, "example.org", "without the built-in proxy"),
        (live.publish, closed_port, "leads out"),
        (live.publish, 8000, "takes no connections"),
        *((live.publish, port, "not a port") for port in (0, 65536, "80", True)),
    ):
        with pytest.raises(ProfileError, match=cause) as caught:
            change(value)
        assert caught.value.fix


def test_publishing_picks_a_free_port_once(serve):
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)

    def play_stage_two():
        while theirs.recv(1):
            with socket.socket() as made:
                socket.send_fds(theirs, [b"4"], [made.fileno()])

    (dialer := threading.Thread(target=play_stage_two)).start()
    live = Gateway(plan_network(Network("loopback"), {}), print)
    with theirs:
        with contextlib.closing(live):
            live.start([], ours.detach())
            for inside in (serve(echo).port, serve(echo).port):
                outside = live.publish(inside)
                assert live.publish(inside) == outside != inside
                for host in LOOPBACKS:
                    with connect(outside, host) as client:
                        assert echoes(client)
        dialer.join()
    socket.create_server(("127.0.0.1", outside)).close()
    with pytest.raises(SandboxError) as caught:
        live.publish(inside)
    assert caught.value.kind == "closed"
