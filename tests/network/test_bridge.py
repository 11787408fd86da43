"""Bridges, allowed ports and published ports, with the test on both sides of the gateway."""

import contextlib
import os
import queue
import random
import resource
import socket
import threading
import tracemalloc

import pytest
from network.rig import echoes
from network.servers import (
    LOOPBACKS,
    PATIENCE,
    connect,
    echo,
    free_port,
    listen,
    read_exactly,
    read_to_end,
    reset,
)

from pysbx._errors import SandboxError
from pysbx.net import stream, waiter
from pysbx.net.gateway import Gateway
from pysbx.plan.network.build import plan_network
from pysbx.policy.model import Network


@pytest.fixture
def far_end():
    with listen() as listener:
        listener.settimeout(PATIENCE)
        yield listener


@pytest.fixture
def bridge(gateway, far_end):
    return gateway(environ={"https_proxy": f"127.0.0.1:{far_end.getsockname()[1]}"})


@pytest.fixture
def ends(bridge, far_end):
    """The two ends of one bridged connection."""
    inside = bridge.connect()
    with far_end.accept()[0] as outside:
        outside.settimeout(PATIENCE)
        yield inside, outside


@pytest.fixture(params=["outwards", "inwards"])
def either_way(request, ends):
    return ends if request.param == "outwards" else ends[::-1]


def test_the_attribution_frame_comes_first_on_each_connection(gateway, serve):
    port = serve(echo).port
    rig = gateway(
        environ={"ALL_PROXY": f"localhost:{port}", "CODEX_NETWORK_PROXY_ATTRIBUTION": "token"}
    )
    for _ in range(2):
        assert read_exactly(rig.send("hello"), 20) == b"\0CDXPXY1\0\5tokenhello"


@pytest.mark.parametrize("host", LOOPBACKS)
def test_an_allowed_port_reaches_either_family_and_gets_no_frame(gateway, serve, host):
    environ = {"CODEX_NETWORK_PROXY_ATTRIBUTION": "token"}
    rig = gateway("loopback", allow_ports=[serve(echo, host).port], environ=environ)
    assert echoes(rig.connect())


def test_half_close(either_way):
    first, second = either_way
    first.sendall(b"question")
    first.shutdown(socket.SHUT_WR)
    assert read_to_end(second) == b"question"
    second.sendall(b"answer")
    second.close()
    assert read_to_end(first) == b"answer"


def test_a_reset_is_not_passed_on_as_a_clean_end(either_way):
    first, second = either_way
    first.sendall(b"part")
    assert read_exactly(second, 4) == b"part"
    reset(first)
    with pytest.raises(ConnectionResetError):
        second.recv(1)


def test_a_server_that_is_down_resets_the_client(gateway, closed_port):
    with pytest.raises(ConnectionResetError):
        gateway("loopback", allow_ports=[closed_port]).connect().recv(1)


def test_a_slow_reader_holds_back_the_sender_and_loses_nothing(either_way):
    sender, reader = either_way
    block = random.Random(0).randbytes(1 << 20)
    sent = 0
    sender.settimeout(0.3)
    tracemalloc.start()
    with contextlib.suppress(TimeoutError):
        while sent < 1 << 28:
            sent += sender.send(memoryview(block)[sent % len(block) :])
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert sent < 1 << 28
    assert peak < 1 << 20
    # The other direction is not held up.
    reader.sendall(b"back")
    sender.settimeout(PATIENCE)
    assert read_exactly(sender, 4) == b"back"
    sender.close()
    assert read_to_end(reader) == (block * (sent // len(block) + 1))[:sent]


def test_closing_delivers_what_the_command_sent_last(gateway, serve):
    received = queue.Queue()
    server = serve(lambda connection: received.put(read_to_end(connection)))
    rig = gateway("loopback", allow_ports=[server.port])
    rig.send("last words" * 1000).close()
    rig.gateway.close()
    assert received.get(timeout=PATIENCE) == b"last words" * 1000


def test_closing_resets_what_it_has_to_cut_off(bridge, ends, monkeypatch):
    monkeypatch.setattr(waiter, "DRAIN_SECONDS", 0.05)
    inside, outside = ends
    inside.sendall(b"part")
    assert read_exactly(outside, 4) == b"part"
    bridge.gateway.close()
    with pytest.raises(ConnectionResetError):
        outside.recv(1)


def test_connections_over_the_limit_wait_their_turn(gateway, serve, monkeypatch):
    monkeypatch.setattr(stream, "MAX_CONNECTIONS", 2)
    rig = gateway("loopback", allow_ports=[serve(echo).port])
    first, second = rig.connect(), rig.connect()
    assert echoes(first)
    assert echoes(second)
    third = rig.send("late")
    third.settimeout(0.2)
    with pytest.raises(TimeoutError):
        third.recv(4)
    first.close()
    third.settimeout(PATIENCE)
    assert third.recv(4) == b"late"


def test_a_client_that_dies_after_a_half_close_frees_its_slot(gateway, far_end, monkeypatch):
    monkeypatch.setattr(stream, "MAX_CONNECTIONS", 1)
    rig = gateway("loopback", allow_ports=[far_end.getsockname()[1]])
    client = rig.connect()
    client.shutdown(socket.SHUT_WR)
    with far_end.accept()[0] as silent:
        assert silent.recv(1) == b""
        reset(client)
        rig.send("next")
        with far_end.accept()[0] as following:
            assert following.recv(4) == b"next"


def test_500_connections_complete_with_few_descriptors(gateway, serve):
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (1024, limits[1]))
    try:
        rig = gateway("loopback", allow_ports=[serve(echo).port])
        clients = [rig.send(str(number)) for number in range(500)]
        for client in clients:
            client.shutdown(socket.SHUT_WR)
        assert [int(read_to_end(client)) for client in clients] == list(range(500))
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)


def test_closing_leaves_no_descriptor_and_no_thread(gateway, far_end, monkeypatch):
    monkeypatch.setattr(waiter, "DRAIN_SECONDS", 0.05)
    descriptors, threads = set(os.listdir("/proc/self/fd")), set(threading.enumerate())
    port = far_end.getsockname()[1]
    rig = gateway(allow_domains=["example.org"], allow_ports=[port], publish_ports=[free_port()])
    rig.send("GET http://half")
    rig.connect(0)
    with far_end.accept()[0]:
        rig.gateway.close()
    rig.close()
    assert set(os.listdir("/proc/self/fd")) <= descriptors
    assert set(threading.enumerate()) <= threads


def test_a_gateway_that_is_already_closed_closes_what_it_is_given():
    closed = Gateway(plan_network(Network("proxy", allow_domains=("example.org",)), {}), print)
    closed.close()
    descriptor = listen().detach()
    closed.start([descriptor, None, None], None)
    with pytest.raises(OSError, match="Bad file descriptor"):
        os.fstat(descriptor)


@pytest.mark.parametrize("host", LOOPBACKS)
def test_a_published_port_resets_clients_while_nothing_serves_it(gateway, host):
    port = free_port()
    gateway("loopback", publish_ports=[port])
    with pytest.raises(ConnectionResetError), connect(port, host) as client:
        client.recv(1)


def test_a_published_port_that_is_taken_stops_the_launch(gateway, far_end):
    port = far_end.getsockname()[1]
    with pytest.raises(SandboxError, match=f"cannot publish port {port}.*in use.*\nstop the"):
        gateway("loopback", publish_ports=[port])
