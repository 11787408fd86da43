"""The owner's side of a session.

A client is given the sandbox's plan and its channel, and from then on talks to keepers of its own.
It comes back here only for what the owner holds: the proxy, the alerts and the cgroup.
"""

import _socket
import hmac
import os
import select
import signal
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import ExitStack, suppress

from pysbx._errors import SandboxError
from pysbx._native.calls import memory_file, new_flag, raise_flag
from pysbx._records import Denial
from pysbx._version import __version__
from pysbx.launch.blocking import poll
from pysbx.launch.job import MAX_DENIALS
from pysbx.launch.pool import Pool
from pysbx.sessions import wire
from pysbx.sessions.frozen import freeze
from pysbx.sessions.peers import is_our_equal
from pysbx.sessions.registry import Claim

_CHUNK = 2**16


class _Client:
    def __init__(self, connection: _socket.socket) -> None:
        self.connection = connection
        self.knows_secret = self.is_attached = False
        self.is_deputy = False  # which attaches ahead of time: only its caller uses the session
        self.denials: deque[Denial] = deque(maxlen=MAX_DENIALS)  # that it has not been told of


class Server:
    """It claims the name and then starts the sandbox, which ends when the serving does."""

    deputies: _socket.socket | None = None  # where they wait for calls

    def __init__(self, name: str, open_pool: Callable[[], Pool]) -> None:
        self._clients: dict[int, _Client] = {}
        self._pipes: set[int] = set()  # that background processes still write to
        self._started_at = time.time()
        self._last_used = time.monotonic()
        self._proof, self._secret = os.urandom(wire.SECRET_BYTES), os.urandom(wire.SECRET_BYTES)
        self._thread: threading.Thread | None = None
        self._is_stopping = False
        self._stop_lock = threading.Lock()
        with ExitStack() as owned:
            owned.callback(self._drop_clients)  # last, since that is how `stop` learns of the end
            self._claim = Claim(name)
            owned.callback(self._claim.release)
            self.pool = open_pool()
            owned.callback(self.pool.close)
            session = self._session = self.pool.session

            def kept(fd: int) -> int:
                owned.callback(os.close, fd)
                return fd

            self._secret_fd = kept(memory_file(self._proof + self._secret))
            self._spec_fd = kept(memory_file(freeze(session.spec)))
            self._channel = kept(os.dup(session.channel.fileno()))
            self._stop_flag = kept(new_flag())
            self._owned = owned.pop_all()
        session.denial_watchers.add(self._note_denial)

    def serve(self, idle_seconds: float | None = None) -> None:
        """Serve until it is stopped, the sandbox ends, or nobody has been attached for so long."""
        listener = self._claim.listener.fileno()
        try:
            while not self._is_stopping:
                users = [client for client in self._clients.values() if not client.is_deputy]
                is_used = any(client.is_attached for client in users)
                moment = None if is_used or idle_seconds is None else self._last_used + idle_seconds
                watched = (listener, self._channel, self._stop_flag, *self._clients, *self._pipes)
                ready = poll(dict.fromkeys(watched, select.POLLIN), moment)
                # A client that is still saying hello has come just in time.
                is_idle = moment and time.monotonic() > moment and listener not in ready
                if self._channel in ready or (is_idle and not users):
                    break
                self._last_used += 0.1 if is_idle else 0
                for fd in ready.keys() & self._pipes:
                    self._discard_output(fd)
                for fd in ready.keys() & self._clients:
                    self._serve_client(fd)
                if listener in ready:
                    self._accept()
        finally:
            with self._stop_lock:
                self._is_stopping = True
            self._owned.close()

    def serve_on_a_thread(self) -> None:
        def serve() -> None:
            signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
            self.serve()

        try:
            self._thread = threading.Thread(target=serve, name="pysbx-session", daemon=True)
            self._thread.start()
        except RuntimeError:
            self._owned.close()
            raise SandboxError("cannot start the session's thread.", kind="resources") from None

    def stop(self) -> None:
        """Stop serving, and wait until the sandbox has ended."""
        if self._session.owner != os.getpid():
            return
        with self._stop_lock:
            if not self._is_stopping:
                raise_flag(self._stop_flag)
                self._is_stopping = True
        if self._thread:
            self._thread.join()

    def _accept(self) -> None:
        try:
            fd = self._claim.listener._accept()[0]  # type: ignore[attr-defined]
        except OSError:
            time.sleep(0.01)  # descriptors may have run out
            return
        connection = _socket.socket(fileno=fd)
        connection.setblocking(False)
        with suppress(OSError):
            is_welcome = is_our_equal(connection)
            hello = (self._secret_fd, self._proof) if is_welcome else (-1, b"")
            connection.send(wire.HELLO.pack(wire.FORMAT, *hello), _socket.MSG_NOSIGNAL)
            if is_welcome:
                self._clients[fd] = _Client(connection)
                return
        connection.close()

    def _serve_client(self, fd: int) -> None:
        client = self._clients[fd]
        try:
            if client.knows_secret:
                request, fds = wire.receive(client.connection)
                if request == ("delegate",):
                    client.is_attached = True
                    self._delegate(fds)
                else:
                    self._pipes.update(fds)
                self._answer(client, request)
            elif hmac.compare_digest(client.connection.recv(_CHUNK), self._secret):
                client.knows_secret = True
            else:
                raise PermissionError
        except OSError:
            del self._clients[fd]
            client.connection.close()
        if client.is_attached and not client.is_deputy:
            self._last_used = time.monotonic()

    def _delegate(self, fds: list[int]) -> None:
        """Pass a caller's line on to a deputy. If there is none, the caller finds it closed."""
        with suppress(OSError):
            if self.deputies and len(fds) == 1:
                wire.send(self.deputies, None, fds)
        for fd in fds:
            os.close(fd)

    def _answer(self, client: _Client, request: object) -> None:
        fds = []
        if request == ("attach",):
            client.is_attached, fds = True, [self._spec_fd, self._channel]
        try:
            answer = None, self._carry_out(client, request)
        except SandboxError as error:
            answer = wire.pack_error(error), None  # type: ignore[assignment]
        wire.send(client.connection, answer, fds)

    def _carry_out(self, client: _Client, request: object) -> object:
        """Return the answer to a request. One of another name or form gets None."""
        session, gateway = self._session, self._session.gateway
        match request:
            case ["attach"]:
                return __version__, bool(gateway), bool(session.cgroup)
            case ["deputy"]:
                client.is_deputy = True
            case ["describe"]:
                workspace = session.plan.profile.workspace
                return {"pid": session.owner, "workspace": workspace, "started": self._started_at}
            case ["stop"]:
                session.signal_stage_two(signal.SIGCONT)
                self._is_stopping = True
            case ["denials"]:
                found = [client.denials.popleft() for _ in range(len(client.denials))]
                return [(tuple(denial), vars(denial)) for denial in found]
            case ["alerts"]:
                return [tuple(alert) for alert in session.new_alerts()]
            case ["require_rules"]:
                session.require_rules()
            case ["signal", int(number)] if 0 < number < signal.NSIG:
                session.signal_stage_two(number)
            case ["breaches"] if session.cgroup:
                return session.cgroup.breaches()
            case ["allow_domain", str(pattern)] if gateway:
                gateway.allow_domain(pattern)
            case ["publish", int(port)] if gateway:
                return gateway.publish(port)
        return None

    def _note_denial(self, denial: Denial) -> None:
        for client in tuple(self._clients.values()):
            if denial not in tuple(client.denials):
                client.denials.append(denial)

    def _discard_output(self, fd: int) -> None:
        with suppress(BlockingIOError):
            if not os.read(fd, _CHUNK):
                self._pipes.remove(fd)
                os.close(fd)

    def _drop_clients(self) -> None:
        while self._clients:
            connection = self._clients.popitem()[1].connection
            with suppress(OSError):
                connection.shutdown(_socket.SHUT_RDWR)  # a fork may hold it too
            connection.close()
        while self._pipes:
            os.close(self._pipes.pop())
