"""The addresses that stand for host names inside the sandbox, and the DNS answers that give them.

Nothing is looked up outside. A name is resolved there only when the command connects to it.
"""

import struct
from collections.abc import Callable
from ipaddress import IPv4Network

import dnslib

from pysbx.policy.domains import address_of, normalise_host

MAX_QUERY_BYTES = 512
MAX_NAMES = 16384
# Set aside for benchmarks, so it is no real host's. Programs treat the loopback's range specially.
STAND_IN_ADDRESSES = IPv4Network("198.18.0.0/15")

_TTL_SECONDS = 60


class Names:
    """Past MAX_NAMES, the one that was asked for least recently loses its address."""

    def __init__(self) -> None:
        self._addresses: dict[str, str] = {}
        self._names: dict[str, str] = {}
        self._count = 0

    def address_for(self, name: str) -> str:
        address = self._addresses.pop(name, None) or self._free_address()
        self._addresses[name], self._names[address] = address, name
        if len(self._addresses) > MAX_NAMES:
            del self._names[self._addresses.pop(next(iter(self._addresses)))]
        return address

    def host_at(self, address: str) -> str:
        """Return the name that an address stands for, or else the address."""
        return self._names.get(address, address)

    def _free_address(self) -> str:
        while True:
            self._count = self._count % (STAND_IN_ADDRESSES.num_addresses - 2) + 1
            if (address := str(STAND_IN_ADDRESSES[self._count])) not in self._names:
                return address


def answer(query: bytes, address_for: Callable[[str], str | None]) -> bytes | None:
    """Return the answer to a DNS query, or None for a packet that is not one."""
    buffer = dnslib.DNSBuffer(query[:MAX_QUERY_BYTES])
    try:
        header, question = dnslib.DNSHeader.parse(buffer), dnslib.DNSQuestion.parse(buffer)
        if header.qr or header.opcode or header.q != 1:
            return None
        flags = {"id": header.id, "qr": 1, "aa": 1, "ra": 1, "rd": header.rd, "bitmap": 0}
        reply = dnslib.DNSRecord(dnslib.DNSHeader(**flags), q=question)
        name = _host_name(question.qname.label)
        # Reverse lookups and the like find nothing, and are no denial: no rule could allow them.
        if question.qtype in (dnslib.QTYPE.A, dnslib.QTYPE.AAAA):
            if not (address := name and address_for(name)):
                reply.header.rcode = dnslib.RCODE.NXDOMAIN
            elif question.qtype == dnslib.QTYPE.A:
                record = dnslib.RR(question.qname, ttl=_TTL_SECONDS, rdata=dnslib.A(address))
                reply.add_answer(record)
        return bytes(reply.pack())
    except (dnslib.DNSError, dnslib.DNSLabelError, struct.error, ValueError, RecursionError):
        return None


def _host_name(labels: tuple[bytes, ...]) -> str | None:
    if any(b"." in label for label in labels):
        return None
    try:
        name = normalise_host(b".".join(labels).decode("ascii"))
    except ValueError:
        return None
    return None if address_of(name) else name
