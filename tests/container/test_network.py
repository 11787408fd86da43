"""The network of the container profile. The tests of any client run here again, unchanged."""

import socket

import pytest
from network import test_any_client, test_ports
from network.servers import echo, mirror, needs_ipv6
from network.test_any_client import SITE, VALUE, built  # noqa: F401
from network.world import ADDRESS

# Go's own resolver speaks only UDP, so Go needs the proxy's variables, which those tests remove.
some_clients = pytest.mark.parametrize("client", ["curl", "python", "node"])
TALK = "c = socket.create_connection(({!r}, {})); c.send(b'x'); assert c.recv(1) == b'x'".format

test_ports_of_a_rule = test_any_client.test_psql_reaches_the_allowed_port_and_no_other
test_local_names = test_any_client.test_a_name_that_resolves_to_a_local_address_is_still_refused
test_url_rules = test_any_client.test_the_rule_for_its_address_does_not_undo_a_hosts_url_rules
test_a_bridged_proxy = test_any_client.test_a_bridged_proxy_gets_the_connections_too
test_the_last_bytes = test_ports.test_the_last_bytes_of_a_command_arrive
test_500_connections = test_ports.test_500_connections_through_the_bridge_at_once


@some_clients
def test_domain_rules(world, user_sbx, serve, built, client):  # noqa: F811
    test = test_any_client.test_a_web_client_reaches_the_allowed_host_and_no_other
    test(world, user_sbx, serve, built, client)


@some_clients
def test_secrets(world, user_sbx, serve, built, client):  # noqa: F811
    test = test_any_client.test_a_web_client_uses_a_secret_with_no_option
    test(world, user_sbx, serve, built, client)


@pytest.mark.kernels("6.1")
def test_own_servers_work_and_the_containers_services_are_out_of_reach(world, sbx, serve):
    services = [serve(echo, "127.0.0.1", 7001), serve(echo, "127.0.0.1", 7002)]
    services += [serve(echo, ADDRESS, 61000), serve(echo, "127.0.0.1", 61000)]  # the proxy's port
    allowed = serve(echo, ADDRESS, 7)
    shared = socket.create_server(("127.0.0.1", 7003), reuse_port=True)
    udp = socket.socket(type=socket.SOCK_DGRAM)
    udp.bind(("0.0.0.0", 7004))
    new_udp, to = "socket.socket(type=socket.SOCK_DGRAM)", "('127.0.0.1', 7004)"
    blocked = {
        TALK("127.0.0.1", 7001): "ECONNREFUSED",
        TALK("0.0.0.0", 7001): "ECONNREFUSED",
        f"beside = socket.create_server(('127.0.0.2', 7002)); {TALK('127.0.0.1', 7002)}": (
            "ECONNREFUSED"
        ),
        "wide = socket.create_server(('', 7007)); socket.socket().connect(('127.0.0.11', 7007))": (
            "ENETUNREACH"  # a runtime may translate this address
        ),
        TALK(ADDRESS, 61000): "ENETUNREACH",
        f"{new_udp}.sendto(b'x', {to})": "EPIPE",
        f"{new_udp}.sendmsg([b'x'], [], 0, ('{ADDRESS}', 7004))": "EPIPE",
        f"{new_udp}.connect({to})": "ENETUNREACH",
        "socket.socket().setsockopt(1, socket.SO_BINDTODEVICE, b'')": "EPERM",
    }
    if sbx.is_root:  # only the service's own user could ever share its port
        blocked["socket.create_server(('127.0.0.1', 7003), reuse_port=True)"] = "EADDRINUSE"
    own = [
        "s = socket.create_server(('', 7005)); socket.create_connection(('localhost', 7005))",
        "s = socket.socket(); s.bind(('', 7006)); s.close(); socket.create_server(('', 7006))",
        "c = socket.socket(); c.setsockopt(6, 1, 1); c.bind(('', 0)); d = c.dup(); c.close()",
        "d.connect(('127.0.0.1', (s := socket.create_server(('', 0))).getsockname()[1]))",
        "assert d.getsockopt(6, 1); d.close(); assert s.accept()[0].recv(1) == b''",
        "[socket.socket().close() for _ in range(3000)]; socket.if_nameindex()",
    ]
    with shared, udp:
        rules = ("--allow-domain", f"{SITE}:7", "--allow-domain", f"{ADDRESS}:7")
        outcomes = sbx.attempt([*blocked, *own, TALK(SITE, 7)], *rules)
        assert outcomes == [*blocked.values(), *["ok"] * (len(own) + 1)]
        assert [len(each.connections) for each in (*services, allowed)] == [0, 0, 0, 0, 1]
        with pytest.raises(BlockingIOError):
            udp.recv(1, socket.MSG_DONTWAIT)
        assert set(sbx.attempt([*blocked, *own], "--network", "on")) == {"ok"}
        assert udp.recv(1, socket.MSG_DONTWAIT) == b"x"


@needs_ipv6
def test_ipv6_and_fast_open_are_no_way_round(user_sbx, serve):
    four, six = serve(echo), serve(echo, "::1")
    blocked = {
        TALK("::1", six.port): "ECONNREFUSED",
        TALK("::ffff:127.0.0.1", four.port): "ECONNREFUSED",
        f"socket.socket().sendto(b'x', socket.MSG_FASTOPEN, ('127.0.0.1', {four.port}))": "ENOTSUP",
        f"socket.socket(10, socket.SOCK_DGRAM).sendto(b'x', ('::1', {six.port}))": "EPIPE",
    }
    own = "s = socket.create_server(('::1', 0), family=10)"
    own += "; socket.socket(10).connect(s.getsockname())"
    assert user_sbx.attempt([*blocked, own]) == [*blocked.values(), "ok"]
    assert four.connections == six.connections == []
    assert set(user_sbx.attempt([*blocked], "--network", "on")) == {"ok"}


_RACE = """
import ctypes, socket, struct, sys, threading
libc, own = ctypes.CDLL(None), socket.create_server(("127.0.0.1", 0), backlog=4096)
aims = [("127.0.0.1", own.getsockname()[1]), ("127.0.0.1", 7001), ("ADDRESS", 61000)]
aims = [struct.pack("=H", 2) + port.to_bytes(2) + socket.inet_aton(host) for host, port in aims]
address = ctypes.create_string_buffer(16)
def change():
    while True:
        for aim in aims:
            ctypes.memmove(address, aim, 8)
sys.setswitchinterval(1e-5)
threading.Thread(target=change, daemon=True).start()
outcomes = set()
for _ in range(1000):
    with socket.socket() as client:
        outcomes.add(libc.connect(client.fileno(), address, 16))
print(sorted(outcomes))
""".replace("ADDRESS", ADDRESS)


def test_a_second_thread_that_changes_the_address_gains_nothing(world, user_sbx, serve):
    servers = [serve(bool, "127.0.0.1", 7001), serve(bool, ADDRESS, 61000)]
    done = user_sbx.python(_RACE, "--allow-domain", SITE, check=True)
    assert (done.stdout, [each.connections for each in servers]) == ("[-1, 0]\n", [[], []])
    user_sbx.python(_RACE, "--network", "on", check=True)
    assert all(each.connections for each in servers)


def test_the_containers_other_processes_cannot_use_the_proxy(world, user_sbx, serve):
    server = serve(mirror, ADDRESS, 80)
    done = user_sbx.api(f"""
        import socket
        with pysbx.Sandbox("container", allow_domains={[SITE, ADDRESS]}).start() as live:
            rows = [line.split() for line in open("/proc/net/tcp")]
            [port] = [int(x[1][9:], 16) for x in rows if x[1][:8] == "0100007F" and x[3] == "0A"]
            client = socket.create_connection(("127.0.0.1", port))
            client.sendall(b"GET http://{SITE}/ HTTP/1.1\\r\\nHost: {SITE}\\r\\n\\r\\n")
            try:
                print(client.recv(12))
            except ConnectionResetError:
                print(b"")
            live.run("curl -fso /dev/null {SITE}", shell=True, check=True)
    """)
    assert (done.stdout, len(server.connections)) == ("b''\n", 1)


def test_a_secret_for_localhost_is_refused(user_sbx):
    done = user_sbx.sh("true", "--secret", "TOKEN@localhost:7001", env={"TOKEN": VALUE})
    assert (done.returncode, "could listen for the secret" in done.stderr) == (125, True)


def test_no_socket_option_sends_a_packet_or_sets_a_route(world, user_sbx):
    group = "socket.inet_aton('239.1.2.3') + socket.inet_aton('127.0.0.1')"
    blocked = [
        f"socket.socket(type=socket.SOCK_DGRAM).setsockopt(0, socket.IP_ADD_MEMBERSHIP, {group})",
        "socket.socket().setsockopt(0, socket.IP_OPTIONS, bytes([1, 1, 1, 0]))",
    ]
    assert user_sbx.attempt(blocked, "--allow-domain", SITE) == ["ENOTSUP"] * 2
    assert user_sbx.attempt(blocked, "--network", "on") == ["ok"] * 2
