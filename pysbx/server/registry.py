"""Each session listens on a socket that has its name, in a folder of the store."""

import _socket
import fcntl
import os
import struct
from contextlib import suppress

from pysbx._errors import ProfileError, SandboxError
from pysbx.paths.state import store_folder

_SUFFIX = ".sock"
_LONGEST_NAME = 64
_PEER = struct.Struct("iII")
_BACKLOG = 1024
_PATIENCE_SECONDS = 120


class NameTakenError(SandboxError):
    """A session of this name is running."""


def check_name(name: str) -> str:
    is_plain = isinstance(name, str) and name.isascii() and name[:1].isalnum()
    if not (is_plain and name.translate(dict.fromkeys(b"._-")).isalnum()):
        raise ProfileError(
            f"{name!r:.100} is not a session's name.",
            fix="start with a letter or a digit, and go on with those, '.', '_' and '-'",
        )
    if len(name) > _LONGEST_NAME:
        raise ProfileError(f"a session's name has at most {_LONGEST_NAME} characters.")
    return name


def names() -> list[str]:
    """Return the names that have a socket. Those of killed sessions are among them."""
    try:
        files = os.listdir(_folder())
    except (FileNotFoundError, NotADirectoryError):
        return []
    return sorted(file.removesuffix(_SUFFIX) for file in files if file.endswith(_SUFFIX))


def connect(name: str) -> _socket.socket | None:
    """Return a connection to a session, or None if it is not running."""
    try:
        with _Folder() as folder:
            return folder.connect(name)
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError as error:
        raise _unusable(error) from None


class Claim:
    """The hold on a name. Callers that connect wait until `listener` is served."""

    def __init__(self, name: str) -> None:
        self.name = check_name(name)
        self._path = _folder()
        try:
            for path in (os.path.dirname(self._path), self._path):
                os.makedirs(path, 0o700, exist_ok=True)
            with _Folder() as folder:
                self._listen(folder)
        except OSError as error:
            raise _unusable(error) from None

    def release(self) -> None:
        # While we listen nobody else can take the name, unless the folder was removed meanwhile.
        with suppress(OSError):
            path = f"{self._path}/{self.name}{_SUFFIX}"
            if os.path.samestat(os.lstat(path), self._identity):
                os.unlink(path)
        self.listener.close()

    def _listen(self, folder: "_Folder") -> None:
        if connection := folder.connect(self.name):
            connection.close()
            raise NameTakenError(
                f"the session {self.name} is already running.",
                fix=f"join it with pysbx.attach({self.name!r}), or stop it first",
            )
        self.listener = _socket.socket(_socket.AF_UNIX, _socket.SOCK_SEQPACKET)
        try:
            self.listener.setblocking(False)
            self.listener.bind(folder.address(self.name))
            self.listener.listen(_BACKLOG)
            self._identity = os.lstat(folder.address(self.name))
        except BaseException:
            self.listener.close()
            raise


class _Folder:
    """The folder of the sockets, locked, so that a new socket is never taken for a dead one."""

    def __enter__(self) -> "_Folder":
        self._fd = os.open(_folder(), os.O_RDONLY | os.O_DIRECTORY)
        try:
            status = os.fstat(self._fd)
            if status.st_uid != os.geteuid() or status.st_mode & 0o022:
                raise SandboxError(
                    f"{_folder()} can be changed by another user.",
                    fix="remove it, or set XDG_STATE_HOME to a folder of your own",
                )
            fcntl.flock(self._fd, fcntl.LOCK_EX)
        except BaseException:
            os.close(self._fd)
            raise
        return self

    def __exit__(self, *_: object) -> None:
        fcntl.flock(self._fd, fcntl.LOCK_UN)  # a fork may hold the descriptor too
        os.close(self._fd)

    def address(self, name: str) -> str:
        """Return a path that fits into a socket's address, however long the folder's own is."""
        return f"/proc/self/fd/{self._fd}/{name}{_SUFFIX}"

    def connect(self, name: str) -> _socket.socket | None:
        """Return a connection, or None after removing whatever a killed session has left."""
        connection = _socket.socket(_socket.AF_UNIX, _socket.SOCK_SEQPACKET)
        try:
            connection.settimeout(_PATIENCE_SECONDS)
            with suppress(FileNotFoundError, ConnectionRefusedError):
                connection.connect(self.address(name))
                peer = connection.getsockopt(_socket.SOL_SOCKET, _socket.SO_PEERCRED, _PEER.size)
                pid = _PEER.unpack(peer)[0]  # 0 if it is outside our PID namespace
                # A fork of a killed owner may still hold the socket.
                if not pid or os.path.exists(f"/proc/{pid}"):
                    return connection
            with suppress(FileNotFoundError):
                os.unlink(self.address(name))
        except BaseException:
            connection.close()
            raise
        connection.close()
        return None


def _folder() -> str:
    return f"{store_folder()}/sessions"


def _unusable(error: OSError) -> SandboxError:
    return SandboxError(
        f"cannot use {_folder()} for sessions: {error.strerror or error}.",
        fix="outside any sandbox, set XDG_STATE_HOME to a folder that you can write",
    )
