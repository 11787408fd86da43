"""Stands for the gateway of a cold sandbox until the command first connects."""

import _thread
import errno
import os
import select
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from pysbx._errors import shortage
from pysbx._native.calls import new_flag, raise_flag
from pysbx._records import Denial
from pysbx.net import late_imports
from pysbx.plan.network.model import NetworkPlan

if TYPE_CHECKING:
    from pysbx.net.gateway import Gateway


def gateway_for(plan: NetworkPlan, on_denial: Callable[[Denial], None], warm: bool) -> "Gateway":
    """Return a gateway, or one that sleeps if the proxy's imports can wait."""
    if plan.proxy and not (warm or plan.publish_ports) and late_imports.can_wait(plan.writable):
        return _Dormant(plan, on_denial)  # type: ignore[return-value]  # cold needs no more of it
    from pysbx.net.gateway import Gateway

    return Gateway(plan, on_denial)


class _Dormant:
    def __init__(self, plan: NetworkPlan, on_denial: Callable[[Denial], None]) -> None:
        self._plan = plan
        self._on_denial = on_denial
        self._listeners: Sequence[int | None] = ()
        self._gateway: Gateway | None = None
        self._stop_flag = new_flag()
        self._watching = _thread.allocate_lock()

    def start(self, listeners: Sequence[int | None], dialer: None) -> None:
        self._listeners = listeners
        self._watching.acquire()
        try:
            _thread.start_new_thread(self._watch, ())
        except RuntimeError:
            self._watching.release()
            raise shortage(errno.EAGAIN, "serve the network") from None

    def close(self) -> None:
        raise_flag(self._stop_flag)
        with self._watching:
            os.close(self._stop_flag)
            self._close_listeners()
            if self._gateway:
                self._gateway.close()

    def _watch(self) -> None:
        try:
            poller = select.poll()
            for fd in (*self._listeners, self._stop_flag):
                if fd is not None:
                    poller.register(fd, select.POLLIN)
            # A connection is served even at the end: it may carry the command's last bytes.
            if dict(poller.poll()).keys() - {self._stop_flag}:
                self._wake()
        except ImportError as error:
            os.write(2, os.fsencode(f"pysbx: the proxy cannot start: {error}.\n"))
        finally:
            self._close_listeners()  # after a failure, so that clients do not wait for ever
            self._watching.release()

    def _wake(self) -> None:
        with late_imports.permitted(self._plan.writable):
            from pysbx.net.gateway import Gateway

            self._gateway = Gateway(self._plan, self._on_denial)
        listeners, self._listeners = self._listeners, ()
        self._gateway.start(listeners, None)

    def _close_listeners(self) -> None:
        listeners, self._listeners = self._listeners, ()
        for fd in listeners:
            if fd is not None:
                os.close(fd)
