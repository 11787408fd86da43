"""What a session's owner and its clients send each other. The first byte says who receives it.

The owner answers or drops the client, and goes on serving. A client gets a value or a SandboxError.
"""

import os
import resource
import socket
import sys
from contextlib import suppress
from types import SimpleNamespace

import atheris

from pysbx import SandboxError
from pysbx._text import printable
from pysbx.policy.domains import check_pattern
from pysbx.policy.load import load_profile

with atheris.instrument_imports(include=["pysbx.server"]):
    from pysbx.server import client, owner, wire
    from pysbx.server.pickling import thaw

# A length field must not be believed at the cost of the host's memory.
resource.setrlimit(resource.RLIMIT_AS, (2**30, 2**30))

PROFILE = load_profile("read-only", ".")
CHANNEL, _STAGE_TWO = socket.socketpair()
INSTANCE = SimpleNamespace(
    spec=PROFILE,
    plan=SimpleNamespace(profile=PROFILE),
    channel=CHANNEL,
    owner=os.getpid(),
    denial_watchers=set(),
    new_alerts=list,
    require_rules=lambda: None,
    signal_stage_two=lambda number: int(number).to_bytes(1),  # as os.kill, it takes small numbers
    cgroup=SimpleNamespace(breaches=dict),
    gateway=SimpleNamespace(
        connections=dict,
        allow_domain=lambda pattern: check_pattern(pattern, deny=False),
        publish=lambda port: port,
    ),
)
OWNER = owner.Server("fuzz", lambda: SimpleNamespace(instance=INSTANCE, close=lambda: None))


def connected():
    """Return a client that the owner has accepted, and the number of the owner's end."""
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    OWNER._clients[theirs.fileno()] = known = owner._Client(theirs)
    known.knows_secret = True
    return ours, theirs.fileno()


def receive_and_close(connection):
    message, fds = wire.receive(connection)
    for fd in fds:
        os.close(fd)
    return message


def to_the_owner(packet):
    (sender, first), (bystander, second) = connected(), connected()
    with sender, bystander:
        sender.send(packet)
        OWNER._serve_client(first)
        if first in OWNER._clients:
            assert len(receive_and_close(sender)) == 2
        wire.send(bystander, ("describe",))
        OWNER._serve_client(second)
        assert receive_and_close(bystander)[1]["pid"] == os.getpid()
    OWNER._drop_clients()


def to_a_client(packet):
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    with ours, theirs:
        theirs.send(packet)
        try:
            client.Client("fuzz", ours).ask("describe")
        except SandboxError as error:
            printable("\n".join(error._lines()))


def as_a_plan(frozen):
    loaded = set(sys.modules)
    with suppress(SandboxError):
        thaw(frozen)
    plain = ("pysbx.plan", "pysbx.policy", "pysbx.paths", "pysbx._native")
    assert all(name.startswith(plain) for name in set(sys.modules) - loaded if "pysbx" in name)


def test_one_input(data):
    if data[1:]:
        descriptors = len(os.listdir("/proc/self/fd"))
        (to_the_owner, to_a_client, as_a_plan)[data[0] % 3](data[1:])
        assert len(os.listdir("/proc/self/fd")) == descriptors


atheris.Setup(sys.argv, test_one_input)
atheris.Fuzz()
