"""A gateway with no sandbox behind it: the test plays stage two and the command."""

import http.client
import socket

from network.servers import connect, listen, read_exactly, read_head

from pysbx.net.gateway import Gateway
from pysbx.net.inspection import Inspection
from pysbx.plan.network.build import plan_network


class Rig:
    def __init__(self, network, environ, on_denial=None):
        self.plan = plan_network(network, environ)
        self.denials = []
        inspects = self.plan.proxy and self.plan.proxy.inspects
        self.inspection = Inspection(self.plan) if inspects else None
        self.gateway = Gateway(self.plan, on_denial or self.denials.append, None, self.inspection)
        listeners = [
            listen() if planned.kind == "tcp" and not planned.optional else None
            for planned in self.plan.listeners
        ]
        self.ports = [listener.getsockname()[1] for listener in listeners if listener]
        self._clients = []
        self.gateway.start([listener and listener.detach() for listener in listeners], None)

    def close(self):
        for client in self._clients:
            client.close()
        self.gateway.close()

    def connect(self, listener=None):
        if listener is None:  # the caller's own proxy, or else the last
            listener = 0 if self.plan.proxy and self.plan.proxy.defers else -1
        self._clients.append(connect(self.ports[listener]))
        return self._clients[-1]

    def send(self, request):
        client = self.connect()
        client.sendall(request.encode("latin-1"))
        return client

    def get(self, url):
        return response_on(self.send(request_for(url)))

    def tunnel(self, authority):
        """Return the status, the reason and the connection of a CONNECT."""
        client = self.send(request_for(authority, "CONNECT"))
        _, status, reason = read_head(client).decode().split("\r\n")[0].split(" ", 2)
        return int(status), reason, client

    def socks(self, host, port, command=1):
        """Return the reply code and the connection of a SOCKS5 request."""
        client = self.send("\5\1\0")
        assert read_exactly(client, 2) == b"\5\0"
        client.sendall(bytes([5, command, 0]) + _socks_address(host) + port.to_bytes(2))
        return read_exactly(client, 10)[1], client


def _socks_address(host):
    if host == "127.0.0.1":
        return b"\1" + socket.inet_aton(host)
    if ":" in host:
        return b"\4" + socket.inet_pton(socket.AF_INET6, host)
    return bytes([3, len(host.encode())]) + host.encode()


def request_for(target, method="GET", *headers):
    return "\r\n".join(
        [f"{method} {target} HTTP/1.1", "Host: unused.example.org", *headers, "\r\n"]
    )


def response_on(client, method="GET"):
    with http.client.HTTPResponse(client, method=method) as response:
        response.begin()
        response.body = response.read()
    return response


def echoes(connection):
    connection.sendall(b"ping")
    return read_exactly(connection, 4) == b"ping"
