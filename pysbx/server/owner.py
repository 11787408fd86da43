"""The owner's side of a session.

A client is given the sandbox's plan and its channel, and then talks to supervisors of its own.
It comes back here only for what the owner holds: the proxy, the alerts and the cgroup.
The `pysbx` executable is a simpler client: it hands its whole call over, to a thread of the owner.
"""

import _socket
import hmac
import os
import select
import signal
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import ExitStack, suppress

from pysbx._errors import SandboxError
from pysbx._native._core import lib
from pysbx._native.calls import memory_file, new_flag, raise_flag
from pysbx._records import Denial
from pysbx._version import __version__
from pysbx.launch.command.blocking import poll
from pysbx.launch.command.job import MAX_DENIALS
from pysbx.launch.command.pool import Pool
from pysbx.launch.setup.bundled_bwrap import file_identity
from pysbx.relay.threads import try_thread
from pysbx.server import wire
from pysbx.server.calls import Call
from pysbx.server.pickling import freeze
from pysbx.server.registry import Claim

_CHUNK = 2**16
_MAX_ACCEPTED = 256


class _Client:
    def __init__(self, connection: _socket.socket) -> None:
        self.connection = connection
        self.knows_secret = self.is_attached = False
        self.denials: deque[Denial] = deque(maxlen=MAX_DENIALS)  # that it has not been told of


class Server:
    """It claims the name and then starts the sandbox, which ends when the serving does."""

    # Makes a call of the executable's, and returns its exit status, or None to leave it to Python.
    make_call: Callable[[Call], int | None] | None = None

    def __init__(self, name: str, open_pool: Callable[[], Pool]) -> None:
        self._clients: dict[int, _Client] = {}
        self._pipes: set[int] = set()  # that background processes still write to
        self._calls: set[Call] = set()  # that are running
        self._accepted: dict[str, dict[str, object]] = {}  # policies, with the state of their files
        self._started_at = time.time()
        self._last_used = time.monotonic()
        self._proof, self._secret = (
            os.urandom(lib.SBX_SECRET_BYTES),
            os.urandom(lib.SBX_SECRET_BYTES),
        )
        self._thread: threading.Thread | None = None
        self._is_stopping = False
        self._lock = threading.Lock()
        with ExitStack() as owned:
            owned.callback(self._drop_clients)  # last, since that is how `stop` learns of the end
            self._claim = Claim(name)
            owned.callback(self._claim.release)
            self.pool = open_pool()
            owned.callback(self.pool.close)
            instance = self._instance = self.pool.instance

            def kept(fd: int) -> int:
                owned.callback(os.close, fd)
                return fd

            self._secret_fd = kept(memory_file(self._proof + self._secret))
            self._spec_fd = kept(memory_file(freeze(instance.spec)))
            self._channel = kept(os.dup(instance.channel.fileno()))
            self._wake_flag = kept(new_flag())
            self._owned = owned.pop_all()
        instance.denial_watchers.add(self._note_denial)

    def serve(self, idle_seconds: float | None = None) -> None:
        """Serve until it is stopped, the sandbox ends, or nobody has been attached for so long."""
        listener = self._claim.listener.fileno()
        try:
            while not self._is_stopping:
                users = self._clients.values()
                is_used = self._calls or any(client.is_attached for client in users)
                moment = None if is_used or idle_seconds is None else self._last_used + idle_seconds
                watched = (listener, self._channel, self._wake_flag, *self._clients, *self._pipes)
                ready = poll(dict.fromkeys(watched, select.POLLIN), moment)
                # A client that is still saying hello has come just in time.
                is_idle = moment and time.monotonic() > moment and listener not in ready
                if self._channel in ready or (is_idle and not users):
                    break
                self._last_used += 0.1 if is_idle else 0
                if self._wake_flag in ready:
                    os.read(self._wake_flag, 8)
                for fd in self._pipes.intersection(ready):
                    self._discard_output(fd)
                for fd in ready.keys() & self._clients:
                    self._serve_client(fd)
                if listener in ready:
                    self._accept()
        finally:
            with self._lock:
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
        if self._instance.owner != os.getpid():
            return
        with self._lock:
            if not self._is_stopping:
                self._is_stopping = True
                raise_flag(self._wake_flag)
        if self._thread:
            self._thread.join()

    def has_accepted(self, key: str) -> bool:
        """Say whether a client has found the policy with this key to be the session's own."""
        files = self._accepted.get(key)
        return files is not None and files == _states_of(files)

    def adopt_pipe(self, reader: int) -> None:
        """Read a copy of a pipe to its end, so that a server can go on writing to it."""
        with self._lock:
            if not self._is_stopping:
                self._pipes.add(os.dup(reader))
                raise_flag(self._wake_flag)

    def _accept(self) -> None:
        try:
            fd = self._claim.listener._accept()[0]  # type: ignore[attr-defined]
        except OSError:
            time.sleep(0.01)  # descriptors may have run out
            return
        connection = _socket.socket(fileno=fd)
        connection.setblocking(False)
        with suppress(OSError):
            is_welcome = lib.sbx_equal_peer(fd) > 0
            hello = (self._secret_fd, self._proof) if is_welcome else (-1, b"")
            connection.send(wire.HELLO.pack(lib.SBX_SESSION_FORMAT, *hello), _socket.MSG_NOSIGNAL)
            if is_welcome:
                self._clients[fd] = _Client(connection)
                return
        connection.close()

    def _serve_client(self, fd: int) -> None:
        client = self._clients[fd]
        try:
            if client.knows_secret:
                request, fds = wire.receive(client.connection)
                if request == wire.CALL:
                    del self._clients[fd]
                    self._start_call(Call(client.connection, fds))
                    return
                self._pipes.update(fds)
                self._answer(client, request)
            elif hmac.compare_digest(client.connection.recv(_CHUNK), self._secret):
                client.knows_secret = True
            else:
                raise PermissionError
        except OSError:
            del self._clients[fd]
            client.connection.close()
        if client.is_attached:
            self._last_used = time.monotonic()

    def _start_call(self, call: Call) -> None:
        self._calls.add(call)
        # A seccomp filter to help a thread start would make this process no client's equal.
        if not (self.make_call and try_thread(lambda: self._finish_call(call))):
            self._calls.remove(call)
            call.close()

    def _finish_call(self, call: Call) -> None:
        assert self.make_call
        status = None
        try:
            status = self.make_call(call) if call.read() else None
        finally:
            call.close(status)
            with self._lock:
                self._last_used = time.monotonic()
                self._calls.remove(call)
                if not self._is_stopping:
                    raise_flag(self._wake_flag)

    def _answer(self, client: _Client, request: object) -> None:
        fds = []
        if request == ("attach",):
            client.is_attached, fds = True, [self._spec_fd, self._channel]
        try:
            answer = None, self._perform(client, request)
        except SandboxError as error:
            answer = wire.pack_error(error), None  # type: ignore[assignment]
        wire.send(client.connection, answer, fds)

    def _perform(self, client: _Client, request: object) -> object:
        """Return the answer to a request. One of another name or form gets None."""
        instance, gateway = self._instance, self._instance.gateway
        match request:
            case ["attach"]:
                return __version__, bool(gateway), bool(instance.cgroup)
            case ["accept", str(key), tuple(files)] if {*map(type, files)} <= {str}:
                if len(self._accepted) >= _MAX_ACCEPTED:
                    self._accepted.clear()
                self._accepted[key] = _states_of(files)
            case ["describe"]:
                workspace = instance.plan.profile.workspace
                return {"pid": instance.owner, "workspace": workspace, "started": self._started_at}
            case ["stop"]:
                instance.signal_stage_two(signal.SIGCONT)
                self._is_stopping = True
            case ["denials"]:
                found = [client.denials.popleft() for _ in range(len(client.denials))]
                return [(tuple(denial), vars(denial)) for denial in found]
            case ["connections"] if gateway:
                return gateway.connections()
            case ["alerts"]:
                return [tuple(alert) for alert in instance.new_alerts()]
            case ["require_rules"]:
                instance.require_rules()
            case ["signal", int(number)] if 0 < number < signal.NSIG:
                instance.signal_stage_two(number)
            case ["breaches"] if instance.cgroup:
                return instance.cgroup.breaches()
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


def _states_of(files: Iterable[str]) -> dict[str, object]:
    states: dict[str, object] = dict.fromkeys(files)
    for path in states:
        with suppress(OSError, ValueError):
            states[path] = file_identity(os.stat(path))
    return states
