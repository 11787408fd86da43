"""Reads the host that a TLS client names in its hello (RFC 8446 and RFC 6066)."""

from collections.abc import Awaitable, Callable

from pysbx.policy.domains import normalise_host

MAX_HELLO_BYTES = 32 * 1024
MAX_HELLO_RECORDS = 64
HANDSHAKE = 0x16
RECORD_TYPES = range(0x14, 0x18)
ACCESS_DENIED = bytes([0x15, 3, 3, 0, 2, 2, 49])  # a fatal alert

_CLIENT_HELLO = 1
_SERVER_NAME = _HOST_NAME = 0
_VERSION_AND_RANDOM_BYTES = 34

# Returns exactly that many bytes, or raises OSError.
Read = Callable[[int], Awaitable[bytes]]


class HelloError(Exception):
    """The bytes start like TLS, and name no host in a way that every server would read alike."""


async def read_server_name(read: Read) -> str | None:
    """Return the normalised host in a hello, or None if it names none or this is not TLS."""
    (kind,) = await read(1)
    if kind not in RECORD_TYPES:
        return None
    (major,) = await read(1)
    # Some servers take any low version, so a handshake counts as one whatever its record says.
    if major != 3 and not (kind == HANDSHAKE and major < 0x10):
        return None
    size = int.from_bytes((await read(3))[1:])
    message = await read(1) if size else b""
    if major != 3 and message != bytes([_CLIENT_HELLO]):
        return None
    size -= len(message)
    for _ in range(MAX_HELLO_RECORDS):
        if kind != HANDSHAKE or len(message) + size > MAX_HELLO_BYTES:
            break
        message += await read(size)
        if len(message) >= 4 + int.from_bytes(message[1:4]):
            return server_name(message)
        kind, size = (header := await read(5))[0], int.from_bytes(header[3:])
    raise HelloError


def server_name(message: bytes) -> str | None:
    fields = _Fields(message)
    if fields.number(1) != _CLIENT_HELLO:
        raise HelloError
    hello = fields.last_part(3)
    hello.take(_VERSION_AND_RANDOM_BYTES)
    for width in (1, 2, 1):  # the session, the ciphers and the kinds of compression
        hello.part(width)
    extensions = hello.last_part(2) if hello else hello
    names: list[bytes] = []
    while extensions:
        kind, content = extensions.number(2), extensions.part(2)
        if kind == _SERVER_NAME:
            entry = content.last_part(2)
            if names or entry.number(1) != _HOST_NAME:
                raise HelloError
            names.append(bytes(entry.last_part(2).rest))
    try:
        return normalise_host(names[0].decode("ascii")) if names else None
    except ValueError:
        raise HelloError from None


class _Fields:
    def __init__(self, data: bytes | memoryview) -> None:
        self.rest = memoryview(data)

    def __bool__(self) -> bool:
        return bool(self.rest)

    def take(self, count: int) -> memoryview:
        if count > len(self.rest):
            raise HelloError
        taken, self.rest = self.rest[:count], self.rest[count:]
        return taken

    def number(self, width: int) -> int:
        return int.from_bytes(self.take(width))

    def part(self, width: int) -> "_Fields":
        """Take a field that starts with its length."""
        return _Fields(self.take(self.number(width)))

    def last_part(self, width: int) -> "_Fields":
        part = self.part(width)
        if self.rest:
            raise HelloError
        return part
