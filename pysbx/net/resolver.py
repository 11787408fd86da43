"""Name lookups on short-lived threads, because getaddrinfo blocks and cannot be cancelled."""

import os
import socket
import threading
import time

from pysbx._native.calls import new_flag, raise_flag
from pysbx.net.loop import NEVER, READ, Loop, Slots
from pysbx.net.rules import fixed_addresses
from pysbx.profile.domains import normalise_host

MAX_LOOKUPS = 16


class Resolver:
    def __init__(self, loop: Loop) -> None:
        self._loop = loop
        self._lookups = Slots(loop, MAX_LOOKUPS)

    async def resolve(self, host: str) -> tuple[str, ...]:
        """Return a host's normalised addresses, or raise OSError."""
        if addresses := fixed_addresses(host):
            return addresses
        async with self._lookups:
            if time.monotonic() >= self._loop.set_up_cutoff:
                raise TimeoutError
            lookup = _Lookup(host)
            try:
                lookup.start()
                # No deadline of ours: giving up early would let stuck threads pile up.
                await self._loop.until_ready(lookup.done_signal, READ, NEVER)
                lookup.join()
            finally:
                lookup.abandon()
        if not lookup.addresses:
            raise socket.gaierror(socket.EAI_NONAME, "the name does not resolve")
        return lookup.addresses


class _Lookup(threading.Thread):
    def __init__(self, host: str) -> None:
        super().__init__(name="pysbx-lookup", daemon=True)
        self.addresses: tuple[str, ...] = ()
        self.done_signal = new_flag()
        self._host = host
        self._signal_lock = threading.Lock()
        self._abandoned = False

    def run(self) -> None:
        try:
            # As bytes, so that the standard library does not apply its older IDNA on top.
            found = socket.getaddrinfo(self._host.encode(), None, type=socket.SOCK_STREAM)
            addresses = (normalise_host(str(entry[4][0]).partition("%")[0]) for entry in found)
            self.addresses = tuple(dict.fromkeys(addresses))
        except OSError:
            pass
        finally:
            # Once abandoned, the descriptor's number may belong to somebody else.
            with self._signal_lock:
                if not self._abandoned:
                    raise_flag(self.done_signal)

    def abandon(self) -> None:
        with self._signal_lock:
            self._abandoned = True
            os.close(self.done_signal)
