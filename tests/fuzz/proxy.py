"""A byte that picks the upstream, what the client sends, SEPARATOR, and what any server answers.

The resolver and dialling are mocks, and every connection is a socket pair within this process.
"""

import asyncio
import socket
import sys
from contextlib import ExitStack
from unittest import mock

import atheris

with atheris.instrument_imports(include=["pysbx.net", "pysbx.policy.domains", "h11"]):
    from pysbx.net.proxy import Proxy
    from pysbx.net.rules import fixed_addresses
    from pysbx.net.stream import Stream
    from pysbx.net.waiter import Waiter
    from pysbx.plan.network.model import Endpoint, ProxyPlan, Upstream

LOOP = asyncio.SelectorEventLoop()
SEPARATOR = b"~~"
SERVER, UPSTREAM, FORBIDDEN = "192.0.2.1", "192.0.2.2", "192.0.2.3"
UPSTREAMS = [
    None,
    *(Upstream(kind, Endpoint((UPSTREAM,), 3128), (b"u", b"p")) for kind in ("http", "socks5")),
]


def forbid_the_network(event, _):
    assert event not in ("socket.connect", "socket.bind", "socket.getaddrinfo", "socket.sendto")


class Connection(socket.socket):
    def setsockopt(self, *_):
        """TCP's options mean nothing to a socket pair."""


class World:
    """Plays the client, the resolver and every server."""

    def __init__(self, answer, cleanup):
        self.answer = answer
        self.cleanup = cleanup
        self.waiter = Waiter(LOOP)
        self.resolved, self.dialled, self.crashes = [], [], []
        cleanup.callback(self.waiter.close)
        cleanup.callback(LOOP.remove_reader, self.waiter._hang_ups)

    def stream_that_sends(self, content):
        near, far = socket.socketpair()
        self.cleanup.enter_context(far).sendall(content)
        far.shutdown(socket.SHUT_WR)
        return Stream(self.waiter, self.cleanup.enter_context(Connection(fileno=near.detach())))

    async def resolve(self, host):
        if addresses := fixed_addresses(host):
            return addresses
        self.resolved.append(host)
        return (FORBIDDEN if host.startswith("inner") else SERVER,)

    async def dial(self, _waiter, addresses, port, _deadline):
        self.dialled += [(address, port) for address in addresses]
        if not self.answer:
            raise ConnectionRefusedError
        return self.stream_that_sends(self.answer)

    async def serve(self, proxy, request):
        try:
            await proxy.serve(self.stream_that_sends(request))
        except OSError:
            pass
        except Exception as error:  # the service would swallow it
            self.crashes.append(error)


def test_one_input(data):
    upstream = UPSTREAMS[sum(data[:1]) % len(UPSTREAMS)]
    request, _, answer = data[1:].partition(SEPARATOR)
    allowed = ("*.example.org", f"{SERVER}:80", f"{SERVER}:443")
    plan = ProxyPlan(allowed, ("no.example.org",), (), upstream, upstream, "")
    with ExitStack() as cleanup:
        world = World(answer, cleanup)
        cleanup.enter_context(mock.patch("pysbx.net.router.dial", world.dial))
        cleanup.enter_context(mock.patch("pysbx.net.resolver.Resolver.resolve", world.resolve))
        proxy = Proxy(world.waiter, plan, lambda denial: None, lambda host, port: None)
        LOOP.run_until_complete(world.serve(proxy, request))
    if world.crashes:
        raise world.crashes[0]
    assert set(world.dialled) <= ({(UPSTREAM, 3128)} if upstream else {(SERVER, 80), (SERVER, 443)})
    for host in world.resolved:
        assert host.endswith(".example.org")
        assert host != "no.example.org"


sys.addaudithook(forbid_the_network)
atheris.Setup(sys.argv, test_one_input)
atheris.Fuzz()
