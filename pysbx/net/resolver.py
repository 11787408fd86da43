"""Name lookups, each on a thread, because getaddrinfo blocks."""

import socket
from contextlib import suppress

from pysbx.net.rules import fixed_addresses
from pysbx.net.threads import Threads
from pysbx.net.waiter import Waiter
from pysbx.policy.domains import normalise_host

MAX_LOOKUPS = 16


class Resolver:
    def __init__(self, waiter: Waiter) -> None:
        self._threads = Threads(waiter, "pysbx-lookup", MAX_LOOKUPS)

    async def resolve(self, host: str) -> tuple[str, ...]:
        """Return a host's normalised addresses, or raise OSError."""
        if fixed := fixed_addresses(host):
            return fixed
        addresses: list[str] = []
        await self._threads.run(lambda: addresses.extend(_look_up(host)))
        if not addresses:
            raise socket.gaierror(socket.EAI_NONAME, "the name does not resolve")
        return tuple(dict.fromkeys(addresses))


def _look_up(host: str) -> list[str]:
    with suppress(OSError):
        # As bytes, so that the standard library does not apply its older IDNA on top.
        found = socket.getaddrinfo(host.encode(), None, type=socket.SOCK_STREAM)
        return [normalise_host(str(entry[4][0]).partition("%")[0]) for entry in found]
    return []
