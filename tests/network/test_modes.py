"""What each network mode lets a real command reach."""

import socket

import pytest
from network.servers import LOOPBACKS, PATIENCE, echo

from pysbx.plan.host import ABI_VARIABLE
from pysbx.plan.landlock import UNIX_SOCKETS_ABI

LOOPBACK = ("--network", "loopback")
PROXY = ("--allow-domain", "example.org")
OLD_KERNEL = {ABI_VARIABLE: UNIX_SOCKETS_ABI - 1}


closed_modes = pytest.mark.parametrize("mode", [LOOPBACK, PROXY], ids=["loopback", "proxy"])


def serve_and_connect(host):
    family = "socket.AF_INET6" if ":" in host else "socket.AF_INET"
    return (
        f"server = socket.create_server(({host!r}, 0), family={family});"
        "socket.create_connection(server.getsockname()[:2])"
    )


def connect_to(path):
    return f"socket.socket(socket.AF_UNIX).connect({str(path)!r})"


@pytest.fixture
def host_socket(sbx):
    servers = []

    def make(name):
        servers.append(socket.create_server(str(sbx.outside / name), family=socket.AF_UNIX))
        return sbx.outside / name

    yield make
    for server in servers:
        server.close()


@closed_modes
def test_a_command_can_talk_to_itself(sbx, mode):
    assert set(sbx.attempt([serve_and_connect(host) for host in LOOPBACKS], *mode)) == {"ok"}


def test_without_a_network_the_denial_names_the_loopback_option(sbx):
    program = f"import socket; {serve_and_connect('127.0.0.1')}"
    report = sbx.report("--", "python3", "-c", program)
    assert report["exit_status"] == 1
    assert "--network loopback" in [denial["hint"] for denial in report["denials"]]


@closed_modes
def test_the_interfaces_can_be_listed_and_none_has_a_route_out(sbx, mode):
    program = """
        import socket
        print(socket.if_nameindex()[0][1], open("/proc/net/route").readlines()[1:])
    """
    assert sbx.python(program, *mode, check=True).stdout == "lo []\n"


def test_tcp_and_udp_reach_the_host_only_with_the_network_on(sbx, serve):
    server = serve(echo)
    with socket.socket(type=socket.SOCK_DGRAM) as udp:
        udp.bind(("127.0.0.1", 0))
        udp.settimeout(PATIENCE)

        def probe(message, *options):
            statements = [
                f"socket.create_connection(('127.0.0.1', {server.port}))",
                f"socket.socket(type=socket.SOCK_DGRAM).sendto({message}, {udp.getsockname()})",
            ]
            return sbx.attempt(statements, *options)

        assert probe(b"off") == ["EPERM", "EPERM"]
        assert probe(b"loopback", *LOOPBACK, "--allow-port", udp.getsockname()[1]) == [
            "ECONNREFUSED",
            "ok",
        ]
        assert probe(b"proxy", "--allow-domain", "127.0.0.1") == ["ECONNREFUSED", "ok"]
        assert server.connections == []
        assert probe(b"on", "--network", "on") == ["ok", "ok"]
        assert udp.recv(100) == b"on"


@closed_modes
@pytest.mark.parametrize("kernel", [{}, OLD_KERNEL], ids=["this kernel", "old kernel"])
def test_a_host_socket_is_unreachable_until_all_are_granted(sbx, host_socket, mode, kernel):
    probe = connect_to(host_socket("a.sock"))
    assert sbx.attempt(probe, *mode, env=kernel) == "EACCES"
    assert sbx.attempt(probe, *mode, "--allow-socket", "*", env=kernel) == "ok"


def test_an_abstract_socket_of_the_host_is_unreachable(sbx):
    name = f"\0{sbx.root}"
    with socket.create_server(name, family=socket.AF_UNIX):
        everything = ("--allow-socket", "*")
        assert sbx.attempt(connect_to(name), *LOOPBACK, *everything) == "ECONNREFUSED"
        assert sbx.attempt(connect_to(name), "--network", "on", *everything) == "ok"


@pytest.mark.parametrize("kernel", [{}, OLD_KERNEL], ids=["this kernel", "old kernel"])
@pytest.mark.parametrize("options", [(), PROXY, ("-p", "minimal")], ids=["off", "proxy", "minimal"])
def test_one_socket_can_be_granted(sbx, host_socket, options, kernel):
    granted, other = host_socket("granted.sock"), host_socket("other.sock")
    probes = [connect_to(granted), connect_to(other)]
    outcomes = sbx.attempt(probes, *options, "--allow-socket", granted, env=kernel)
    assert outcomes == ["ok", "ENOENT" if "minimal" in options else "EACCES"]


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ("--network on --allow-domain example.org", "--allow-domain"),
        ("--deny-domain example.org --network on", "--deny-domain"),
        ("--network off --allow-domain example.org", "--allow-domain"),
        ("--network loopback --allow-domain example.org", "--allow-domain"),
        ("--network off --allow-port 5432", "--allow-port"),
        ("--network on --publish-port 3000", "--publish-port"),
        ("--allow-port 3000 --publish-port 3000", "both allowed and published"),
        ("--network proxy", "no way out"),
        ("--allow-domain https://example.org", "not a domain pattern"),
    ],
)
def test_contradictory_options_stop_the_launch(user_sbx, options, named):
    done = user_sbx.sh("echo ran", *options.split())
    assert (done.returncode, done.stdout) == (125, "")
    assert named in done.stderr


def test_domain_rules_close_the_network_of_full_access(sbx, serve):
    probe = f"socket.create_connection(('127.0.0.1', {serve(echo).port}))"
    assert sbx.attempt(probe, "-p", "full-access", *PROXY) == "ECONNREFUSED"
    assert sbx.attempt(probe, "-p", "full-access") == "ok"
