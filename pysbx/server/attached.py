"""A session that another process owns, in the shape of one that this process started."""

from __future__ import annotations

import _socket
import os
import signal
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from pysbx._errors import SandboxClosedError, SandboxError
from pysbx._interrupts import interruptibly
from pysbx._records import Alert, Denial
from pysbx._version import __version__
from pysbx.launch.channel import Channel
from pysbx.launch.command.pool import Pool
from pysbx.report.walls import describe_walls
from pysbx.server.client import Client, connect
from pysbx.server.pickling import thaw

if TYPE_CHECKING:
    from collections.abc import Callable

    from pysbx.launch.events import Ready
    from pysbx.launch.setup.instance import Instance
else:
    Instance = object  # none of its code is needed, and its imports take time


class _Held:
    """Stands for the owner's gateway and its cgroup."""

    def __init__(self, client: Client) -> None:
        self._client = client

    def allow_domain(self, pattern: str) -> None:
        self._client.ask("allow_domain", pattern)

    def publish(self, port: int) -> int:
        return int(self._client.ask("publish", port)[0])

    def breaches(self) -> dict[str, int]:
        return dict(_news(self._client, "breaches"))


class _Watchers(set["Callable[[Denial], None]"]):
    """Before the watchers change, those so far are told what the owner's proxy has refused."""

    def __init__(self, client: Client) -> None:
        self._client = client

    def add(self, watcher: Callable[[Denial], None]) -> None:
        self._catch_up()
        super().add(watcher)

    def discard(self, watcher: Any) -> None:
        self._catch_up()
        super().discard(watcher)

    def _catch_up(self) -> None:
        for fields, attributes in _news(self._client, "denials"):
            denial = Denial(*fields)
            vars(denial).update(attributes)
            for watcher in tuple(self):
                watcher(denial)


class AttachedInstance(Instance):
    def __init__(self, client: Client) -> None:
        (version, has_gateway, has_cgroup), (spec_fd, channel_fd) = client.ask("attach")
        connection = _socket.socket(fileno=channel_fd)
        connection.setblocking(True)  # which a default timeout has undone, for the owner too
        self.channel = Channel(connection)
        try:
            if version != __version__:
                raise SandboxError(
                    f"the session {client.name} was started by pysbx {version}.",
                    fix=f"end it with `pysbx session stop {client.name}`",
                )
            self.spec = thaw(os.pread(spec_fd, os.fstat(spec_fd).st_size, 0))
        except BaseException:
            self.channel.close()
            raise
        finally:
            os.close(spec_fd)
        held: Any = _Held(client)
        self.client = client
        self.plan = self.spec.plan
        self.walls = describe_walls(self.spec.walls, self.spec.gaps)
        self.owner = os.getpid()
        self.can_be_stopped = not self.spec.view
        self.mount_watcher = self.checkpoint = None
        self.gateway = held if has_gateway else None
        self.cgroup = held if has_cgroup else None
        self.denial_watchers = _Watchers(client) if has_gateway else set()

    def note_ready(self, ready: Ready) -> None:
        """The owner's first supervisor has already corrected the spec."""

    def new_alerts(self) -> list[Alert]:
        return [Alert(*fields) for fields in _news(self.client, "alerts")]

    def connections(self) -> dict[str, int]:
        return dict(_news(self.client, "connections")) if self.plan.network.listeners else {}

    def ask_about_rules(self) -> None:
        """The owner is asked in one step, by `require_rules`."""

    def require_rules(self, has_asked: bool = False, may_write: bool = True) -> None:
        if self.spec.has_mount_watcher:
            self.client.ask("require_rules")

    def take_host_pty(self) -> tuple[int, int] | None:
        return None if self.spec.view else os.openpty()

    def signal_stage_two(self, number: int) -> None:
        if self.can_be_stopped:
            _news(self.client, "signal", int(number))
        if number == signal.SIGKILL:
            self.client.stop()

    def adopt_pipe(self, reader: int) -> None:
        """Have the owner read a pipe to its end, so that a server can go on writing to it."""
        with suppress(SandboxClosedError):
            self.client.ask("discard", fds=[reader])

    def close(self, emptied: bool = False) -> None:
        """Leave the session running."""
        self.channel.close()
        self.client.close()


class AttachedPool(Pool):
    """Closing it ends the commands that this process is still running, and nothing else."""

    instance: AttachedInstance

    def __init__(self, instance: AttachedInstance) -> None:
        self._channels: list[Channel] = []
        super().__init__(instance)

    def close(self) -> None:
        super().close()
        for channel in self._channels if self.instance.owner == os.getpid() else ():
            with suppress(OSError, ValueError):  # its command has ended, and it has been closed
                channel.hang_up(1000)

    def _new_supervisor(self) -> Channel:
        channel = super()._new_supervisor()
        with self._lock:
            self._channels = [*(each for each in self._channels if each.fileno() >= 0), channel]
        return channel


def join(name: str) -> AttachedPool | None:
    """Return the supervisors of a session, or None if that is not running."""
    if not (client := connect(name, interruptibly)):
        return None
    try:
        return AttachedPool(AttachedInstance(client))
    except BaseException as error:
        client.close()
        if isinstance(error, SandboxClosedError):
            return None
        raise


def _news(client: Client, *request: object) -> Any:
    """Return the owner's answer, or nothing if it has gone. A command's result does not wait."""
    try:
        return client.ask(*request)[0] or ()
    except SandboxClosedError:
        return ()
