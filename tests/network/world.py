"""A network namespace of the test's own, with the name server that the host's resolver asks."""

import contextlib
import ctypes
import os
import socket
import subprocess
import threading
from pathlib import Path

import dnslib

ADDRESS = "192.0.2.10"  # of every name that it serves
_CLONE_NEWNET = 0x40000000
_libc = ctypes.CDLL(None, use_errno=True)


@contextlib.contextmanager
def own_network(domains=("example.org",)):
    """Move this thread, and all that it starts, there. Yields the names that are looked up."""
    settings = Path("/etc/resolv.conf")
    lines = map(str.split, settings.read_text().splitlines() if settings.exists() else ())
    name_server = next((x[1] for x in lines if x[:1] == ["nameserver"]), "127.0.0.1")
    with open("/proc/thread-self/ns/net") as original:
        assert _libc.unshare(_CLONE_NEWNET) == 0, os.strerror(ctypes.get_errno())
        try:
            script = f"link set lo up\naddr add {ADDRESS} dev lo\naddr replace {name_server} dev lo"
            subprocess.run(["ip", "-batch", "-"], input=script, text=True, check=True)
            with _serving_names(name_server, domains) as asked:
                yield asked
        finally:
            assert _libc.setns(original.fileno(), _CLONE_NEWNET) == 0


@contextlib.contextmanager
def _serving_names(address, domains):
    asked = set()

    def serve():
        while (received := server.recvfrom(512))[0]:
            query = dnslib.DNSRecord.parse(received[0])
            reply, name = query.reply(), str(query.q.qname).rstrip(".")
            asked.add(name)
            if query.q.qtype == dnslib.QTYPE.A and name.endswith(domains):
                reply.add_answer(dnslib.RR(name, rdata=dnslib.A(ADDRESS)))
            server.sendto(reply.pack(), received[1])

    with socket.socket(
        socket.AF_INET6 if ":" in address else socket.AF_INET, socket.SOCK_DGRAM
    ) as server:
        server.bind((address, 53))
        (thread := threading.Thread(target=serve)).start()
        try:
            yield asked
        finally:
            server.sendto(b"", (address, 53))
            thread.join()
