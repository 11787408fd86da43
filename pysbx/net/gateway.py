"""The host side of one sandbox's network, as the rest of pysbx sees it.

It holds the sockets, and starts the service behind them when the first is used. Connections queue
in the kernel meanwhile, so a launch never waits for asyncio.
"""

import _socket
import _thread
import errno
import os
import select
import signal
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from typing import TYPE_CHECKING

from pysbx._errors import ProfileError, SandboxError, shortage
from pysbx._native.calls import new_flag, raise_flag
from pysbx._records import Denial
from pysbx.net.loading import FOR_INSPECTION, FOR_PORTS, FOR_THE_PROXY, Loader
from pysbx.plan.files.policy import FilePolicy
from pysbx.plan.network.model import Listener, NetworkPlan

if TYPE_CHECKING:
    from pysbx.net.inspection import Inspection
    from pysbx.net.service import Service

_PORTS = range(1, 2**16)
_FAULTS = {signal.SIGSEGV, signal.SIGBUS, signal.SIGFPE, signal.SIGILL}


class Gateway:
    """Create it before the command starts. Any thread may call its methods.

    `on_denial` is called on the service's thread, before the refused client gets its answer.
    `files` says where the command can write. `inspection` is for a plan with secrets or URL rules.
    """

    def __init__(
        self,
        plan: NetworkPlan,
        on_denial: Callable[[Denial], None],
        files: FilePolicy | None = None,
        inspection: "Inspection | None" = None,
    ) -> None:
        self._plan = plan
        self._on_denial = on_denial
        self._inspection = inspection
        self._lock = _thread.allocate_lock()
        self._watching = _thread.allocate_lock()
        self._closed = False
        self._service: Service | None = None
        self._inside: list[tuple[Listener, int]] = []
        self._outside: list[tuple[int, int]] = []  # the port inside, and a listener of the host's
        self._dialer: int | None = None
        self._host_ports = {port: port for port in plan.publish_ports}
        self._loader = Loader(files, FOR_THE_PROXY if plan.proxy else FOR_PORTS)
        with ExitStack() as self._owned:
            self._stop_flag = self._keep(new_flag())
            for port in plan.publish_ports:
                from pysbx.net.published import listen_on_port

                self._outside += [(port, self._keep(x.detach())) for x in listen_on_port(port)]
            if inspection:
                for name, path in plan.trust_files:
                    self._write(path, inspection.files[name])
            if not self._loader.is_safe:
                self._import()
            owned = self._owned.pop_all()
        self._owned = owned

    def start(self, listeners: Sequence[int | None], dialer: int | None) -> None:
        """Serve the sockets that stage two handed out, and take ownership of them.

        `listeners` is parallel to the plan's. `dialer` asks stage two for sockets that live in
        the sandbox's namespace.
        """
        with self._lock:
            for fd in (*listeners, dialer):
                if fd is not None:
                    self._keep(fd)
            if self._closed:
                self._owned.close()
                return
            self._dialer = dialer
            for planned, fd in zip(self._plan.listeners, listeners, strict=True):
                if fd is not None:
                    self._inside.append((planned, fd))
                    if planned.kind != "tcp" and not self._plan.key:  # or stage two has bound it
                        _bind(fd, planned)
            if self._inside or self._outside:
                self._watching.acquire()
                try:
                    _thread.start_new_thread(self._watch, ())
                except RuntimeError:
                    self._watching.release()
                    raise shortage(errno.EAGAIN, "serve the network") from None

    def connections(self) -> dict[str, int]:
        """Return how many connections have reached each HOST:PORT since the start."""
        return self._service.connections.copy() if self._service else {}

    def allow_domain(self, pattern: str) -> None:
        """Add an allow rule for every connection from now on."""
        with self._lock:
            self._require_open()
            if not self._plan.proxy or self._plan.proxy.defers:
                raise ProfileError(
                    f"cannot allow {pattern!r}: this sandbox was started without the built-in "
                    "proxy.",
                    fix="start it with allow_domains=[...] or on_connect=...",
                )
            self._running().allow_domain(pattern)

    def publish(self, port: int) -> int:
        """Return a port of the host's loopback that leads to this one."""
        if type(port) is not int or port not in _PORTS:
            raise ProfileError(
                f"cannot publish {port!r}: it is not a port.", fix="give a number from 1 to 65535"
            )
        ways_out = {each.port for each in self._plan.listeners if each.kind == "tcp"}
        if port in ways_out:
            raise ProfileError(
                f"cannot publish port {port}: it leads out of the sandbox.",
                fix="serve on another port, and publish that",
            )
        self._plan.refuse_a_secret_for(None)
        avoid = ways_out.union(filter(None, self._plan.loopback_secrets()))
        with self._lock:
            self._require_open()
            if self._plan.key:  # the loopback is the host's
                return port
            if port not in self._host_ports:
                if self._dialer is None:
                    raise ProfileError(
                        f"cannot publish port {port}: this sandbox takes no connections from "
                        "outside.",
                        fix='start it with network="loopback"',
                    )
                self._host_ports[port] = self._running().publish(port, avoid)
            return self._host_ports[port]

    def close(self) -> None:
        """Deliver what the command has sent, for a second at most, and release everything."""
        with self._lock:
            if self._closed:
                return
            self._closed = True
            raise_flag(self._stop_flag)
        with self._watching, self._lock, self._owned:
            if self._service:
                self._service.close()

    def _keep(self, fd: int) -> int:
        self._owned.callback(os.close, fd)
        return fd

    def _write(self, path: str, content: bytes) -> None:
        """Make a file that lasts as long as the gateway, in a folder that commands can write."""
        with open(path, "xb") as file:
            self._owned.callback(_remove, path)
            file.write(content)

    def _require_open(self) -> None:
        if self._closed:
            raise SandboxError("the sandbox is closed.", fix="start another", kind="closed")

    def _watch(self) -> None:
        watched = [fd for _, fd in (*self._inside, *self._outside)]
        try:
            block_signals()
            poller = select.poll()
            for fd in (*watched, self._stop_flag):
                poller.register(fd, select.POLLIN)
            # A connection is served even at the end: it may carry the command's last bytes.
            if dict(poller.poll()).keys() - {self._stop_flag}:
                with self._lock:
                    self._running()
        except (ImportError, SandboxError) as error:
            os.write(2, os.fsencode(f"pysbx: the proxy cannot start: {error}\n"))
            for fd in watched:  # this closes each, so that clients do not wait for ever
                os.dup2(self._stop_flag, fd, inheritable=False)
        finally:
            self._watching.release()

    def _running(self) -> "Service":
        if self._service is None:
            with self._loader.importing():
                make = self._import()
            try:
                service = make(self._plan, self._on_denial, self._inspection)
                service.start(self._inside, self._outside, self._dialer, block_signals)
            except OSError as error:
                raise shortage(error.errno, "serve the network") from None
            self._service = service
        return self._service

    def _import(self) -> "type[Service]":
        from pysbx.net.service import Service

        if self._plan.proxy:
            from pysbx.net import proxy  # noqa: F401
        return Service


def new_inspection(plan: NetworkPlan, files: FilePolicy) -> "Inspection":
    with Loader(files, FOR_INSPECTION).importing():  # an earlier command may have left a module
        from pysbx.net.inspection import Inspection

        return Inspection(plan)


def block_signals() -> None:
    """Keep this thread from taking a signal that its program has blocked in order to wait for."""
    signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals() - _FAULTS)


def _remove(path: str) -> None:
    with suppress(OSError):
        os.unlink(path)


def _bind(fd: int, listener: Listener) -> None:
    """Bind a UDP socket. Stage two may not take port 53, but the owner of its namespace may."""
    borrowed = _socket.socket(fileno=fd)
    try:
        borrowed.bind((listener.host, listener.port))
    except OSError as error:
        raise SandboxError(
            f"cannot serve UDP port {listener.port} inside the sandbox: {error.strerror}.",
            fix="see `pysbx doctor`",
        ) from None
    finally:
        borrowed.detach()
