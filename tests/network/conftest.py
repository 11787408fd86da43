import contextlib
import os
import socket

import pytest
from network.rig import Rig
from network.servers import Server, reserved_port
from network.world import own_network

from pysbx.net import service, waiter
from pysbx.policy.model import Network


@pytest.fixture(autouse=True)
def _no_proxy_variables(monkeypatch):
    for name in list(os.environ):
        if "proxy" in name.lower() or name in ("JAVA_TOOL_OPTIONS", "NODE_OPTIONS"):
            monkeypatch.delenv(name)


@pytest.fixture
def serve():
    """Start a server with a handler from `servers`."""
    with contextlib.ExitStack() as stack:
        yield lambda *args: stack.enter_context(contextlib.closing(Server(*args)))


@pytest.fixture
def closed_port():
    with reserved_port() as (port, _):
        yield port


@pytest.fixture
def lookups(monkeypatch):
    """Replace the resolver, and list the names that the gateway asked it for.

    Names under example.org are 127.0.0.1, but for `missing` and `other`.
    """
    asked = []
    resolve = socket.getaddrinfo

    def getaddrinfo(host, port, *args, **kwargs):
        if host in ("127.0.0.1", "::1"):
            return resolve(host, port, *args, **kwargs)
        asked.append(name := os.fsdecode(host))
        if name.startswith(("missing.", "other.")) or not name.endswith("example.org"):
            raise socket.gaierror(socket.EAI_NONAME, "no such name")
        return resolve("127.0.0.1", port, *args, **kwargs)

    monkeypatch.setattr(socket, "getaddrinfo", getaddrinfo)
    return asked


@pytest.fixture
def crashes(monkeypatch):
    """List the bugs that the service would swallow to keep other connections alive."""
    found = []
    for module in (service, waiter):
        monkeypatch.setattr(module, "report_fault", found.append)
    return found


@pytest.fixture
def gateway(serve, lookups, crashes):
    """Start a gateway from the fields of a `Network` and the launcher's environment."""
    with contextlib.ExitStack() as stack:

        def start(mode="proxy", *, environ=None, on_denial=None, **fields):
            network = Network(mode, **{name: tuple(value) for name, value in fields.items()})
            return stack.enter_context(contextlib.closing(Rig(network, environ or {}, on_denial)))

        yield start
    assert not crashes


@pytest.fixture
def proxy(gateway):
    """The built-in proxy, which lets the command reach site.example.org at 127.0.0.1."""
    return gateway(allow_domains=["site.example.org", "missing.example.org", "127.0.0.1"])


@pytest.fixture
def world():
    """A network namespace of the test's own. Ask for it before `serve`."""
    if os.getuid() != 0:
        pytest.skip("only root can make a network namespace that another user then works in")
    with own_network() as asked:
        yield asked
