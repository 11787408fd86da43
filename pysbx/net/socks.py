"""SOCKS5 messages (RFC 1928), for the proxy's clients and for an upstream proxy."""

import ipaddress
from collections.abc import Awaitable, Callable
from enum import IntEnum

from pysbx.policy.domains import address_of, normalise_host

VERSION = 5
CONNECT = 1
NO_AUTHENTICATION = 0
PASSWORD = 2
NO_ACCEPTABLE_METHOD = 0xFF

_IPV4, _NAME, _IPV6 = 1, 3, 4

# Returns exactly that many bytes, or raises OSError.
Read = Callable[[int], Awaitable[bytes]]


class Reply(IntEnum):
    SUCCEEDED = 0
    FAILURE = 1
    NOT_ALLOWED = 2
    HOST_UNREACHABLE = 4
    CONNECTION_REFUSED = 5
    COMMAND_NOT_SUPPORTED = 7
    ADDRESS_NOT_SUPPORTED = 8


class SocksError(Exception):
    def __init__(self, reply: Reply, why: str = "it is not valid SOCKS5") -> None:
        super().__init__(why)
        self.reply = reply
        self.why = why


async def read_methods(read: Read) -> bytes:
    version, count = await read(2)
    if version != VERSION:
        raise SocksError(Reply.FAILURE)
    return await read(count)


async def read_request(read: Read) -> tuple[str, int]:
    """Return the normalised host and the port of a CONNECT request."""
    command, host, port = await read_message(read)
    if command != CONNECT:
        raise SocksError(
            Reply.COMMAND_NOT_SUPPORTED, "SOCKS is served for CONNECT, not BIND or UDP"
        )
    if not port:
        raise SocksError(Reply.FAILURE, "the port is 0")
    try:
        return normalise_host(host), port
    except ValueError as error:
        raise SocksError(Reply.FAILURE, f"the host is not valid: {error}") from None


async def read_message(read: Read) -> tuple[int, str, int]:
    """Return the code, the unchecked host and the port of a request or a reply."""
    version, code, _, address_type = await read(4)
    if version != VERSION:
        raise SocksError(Reply.FAILURE)
    if address_type == _NAME:
        (length,) = await read(1)
        host = (await read(length)).decode(errors="replace")
    elif address_type in (_IPV4, _IPV6):
        host = str(ipaddress.ip_address(await read(4 if address_type == _IPV4 else 16)))
    else:
        raise SocksError(Reply.ADDRESS_NOT_SUPPORTED)
    return code, host, int.from_bytes(await read(2), "big")


def message(code: int, host: str = "0.0.0.0", port: int = 0) -> bytes:
    if address := address_of(host):
        destination = bytes([_IPV4 if address.version == 4 else _IPV6]) + address.packed
    else:
        destination = bytes([_NAME, len(host)]) + host.encode()
    return bytes([VERSION, code, 0]) + destination + port.to_bytes(2, "big")
