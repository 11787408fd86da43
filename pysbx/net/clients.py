"""Admits the connections of one sandbox, up to a limit, and makes room when some are abandoned."""

import asyncio
import errno
import fcntl
import os
import socket
import struct
import time
from collections.abc import Awaitable, Callable
from functools import partial

from pysbx.net.stream import Stream, connection_limit, descriptor_limit
from pysbx.net.waiter import NEVER, READ, Waiter, wake

ABANDONED_AFTER_SECONDS = 2.0

_CROWDED_RETRY_SECONDS = 0.05
_SIOCINQ = 0x541B  # how many received bytes are yet to be read
_STATES_AFTER_THE_PEERS_END = (7, 8)  # TCP_CLOSE and TCP_CLOSE_WAIT
# Of struct tcp_info: the state, and the milliseconds since data was last sent and last received.
_TCP_INFO = struct.Struct("B43xI4xI")

Handler = Callable[[Stream], Awaitable[None]]


class Clients:
    def __init__(self, waiter: Waiter) -> None:
        self._waiter = waiter
        self._limit = connection_limit()
        self._served: dict[Stream, tuple[asyncio.Task[None], float]] = {}  # and when it came
        self._waiting_for_room: list[asyncio.Future[None]] = []

    async def admit_from(self, listener: socket.socket, handler: Handler) -> None:
        """Run `handler` on each connection that comes in, until the sandbox ends."""
        waiter = self._waiter
        while True:
            # Once stopping, only look: what is in the backlog may carry the command's last bytes.
            only_looks = waiter.stopping
            if not await waiter.wait({listener.fileno(): READ}, 0 if only_looks else NEVER):
                if only_looks:
                    return
                continue
            try:
                client = self._accept(listener)
            except OSError:
                self._drop_an_abandoned_one()
                await self._wait_for_room()
            else:
                task = waiter.spawn(self._serve(client, handler))
                self._served[client] = task, time.monotonic()
                task.add_done_callback(partial(self._forget, client))

    def _accept(self, listener: socket.socket) -> Stream:
        if len(self._served) >= self._limit or (self._served and _is_short_of_files(listener)):
            raise OSError(errno.EMFILE, os.strerror(errno.EMFILE))
        return Stream(self._waiter, listener.accept()[0])

    async def _serve(self, client: Stream, handler: Handler) -> None:
        with client:
            await handler(client)

    def _forget(self, client: Stream, task: object) -> None:
        client.socket.close()  # a task that is cancelled before its first step never runs
        del self._served[client]
        for bell in self._waiting_for_room:
            wake(bell)

    async def _wait_for_room(self) -> None:
        self._waiting_for_room.append(bell := self._waiter.loop.create_future())
        try:
            await self._waiter.wait({}, time.monotonic() + _CROWDED_RETRY_SECONDS, bell)
        finally:
            self._waiting_for_room.remove(bell)

    def _drop_an_abandoned_one(self) -> None:
        """Reset the oldest connection that seems abandoned, if there is one.

        TCP cannot tell a client that has closed from one that has only finished sending and still
        waits for its answer. So this is done only when another client needs the room.
        """
        admitted_by = time.monotonic() - ABANDONED_AFTER_SECONDS
        for client, (task, admitted) in self._served.items():
            if admitted <= admitted_by and not task.done() and _has_ended_and_is_quiet(client):
                task.cancel()
                return


def _has_ended_and_is_quiet(client: Stream) -> bool:
    facts = client.socket.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, _TCP_INFO.size)
    state, *quiet_milliseconds = _TCP_INFO.unpack(facts)
    return (
        state in _STATES_AFTER_THE_PEERS_END
        and min(quiet_milliseconds) >= ABANDONED_AFTER_SECONDS * 1000
        and not any(fcntl.ioctl(client.descriptor, _SIOCINQ, bytes(4)))
    )


def _is_short_of_files(any_socket: socket.socket) -> bool:
    """Whether many sandboxes together have taken the descriptors that one alone may not."""
    lowest_free = os.dup(any_socket.fileno())
    os.close(lowest_free)
    return lowest_free >= descriptor_limit() * 3 // 4
