"""Each operation on one of the sandbox's files, as steps. A file server inside carries them out."""

import errno
import os
import stat
import struct
from collections.abc import Callable
from contextlib import suppress

from pysbx._native._core import lib
from pysbx.launch.command.file_server import Answer, FileServer, FileServers
from pysbx.launch.command.steps import Call, Steps

Path = str | os.PathLike[str]
# Takes an offset, and returns some of the bytes from there on, or none at the end.
Source = Callable[[int], Steps[bytes | memoryview]]

DEFAULT_MAX_SIZE = 2**30
PIECE_BYTES = 2**22  # how much is written before asking how it went

_PATH_MAX = 4096
_MAX_LINKS = 40
_MAX_LISTING_BYTES = 2**26
_QUICK_READ_BYTES = 2**18  # a larger read is kept off the event loop
_STATUS = struct.Struct("7Q6q")


def read_bytes(
    servers: FileServers, path: Path, *, max_size: int | None = DEFAULT_MAX_SIZE
) -> Steps[bytes]:
    """Return a file's content. One of more than `max_size` bytes raises an OSError with EFBIG."""
    fd, status = yield from open_file(servers, path, max_size)
    try:
        if status.st_size <= _QUICK_READ_BYTES:
            return _read_all(fd, status.st_size)
        content: bytes = yield Call(_read_all, fd, status.st_size)
        return content
    finally:
        os.close(fd)


def read_text(
    servers: FileServers,
    path: Path,
    encoding: str = "utf-8",
    errors: str = "strict",
    *,
    max_size: int | None = DEFAULT_MAX_SIZE,
) -> Steps[str]:
    """Return a file's text, with its line endings as they are."""
    return (yield from read_bytes(servers, path, max_size=max_size)).decode(encoding, errors)


def write_bytes(
    servers: FileServers,
    path: Path,
    data: bytes | bytearray | memoryview,
    *,
    parents: bool = False,
) -> Steps[None]:
    """Replace a file's content, or make the file. With `parents`, make its folders too."""
    content = memoryview(data).cast("B")

    def piece_at(offset: int) -> Steps[memoryview]:
        yield from ()
        return content[offset : offset + PIECE_BYTES]

    yield from write_from(servers, path, piece_at, parents)


def write_text(
    servers: FileServers,
    path: Path,
    data: str,
    encoding: str = "utf-8",
    errors: str = "strict",
    *,
    parents: bool = False,
) -> Steps[None]:
    """Replace a file's text, or make the file. With `parents`, make its folders too."""
    return write_bytes(servers, path, str.encode(data, encoding, errors), parents=parents)


def status_of(
    servers: FileServers, path: Path, *, follow_symlinks: bool = True
) -> Steps[os.stat_result]:
    """Return a path's mode, size, owner and times, as a command sees them."""
    return (yield from describe(servers, path, follow_symlinks))[0]


def realpath(servers: FileServers, path: Path) -> Steps[str]:
    """Return an absolute path with no symlink in it. What is missing is kept as it is written."""
    found, links = "/", 0
    pending = os.fsdecode(_encoded(servers, os.fspath(path) or ".")).split("/")[::-1]
    while pending:
        found = os.path.normpath(os.path.join(found, name := pending.pop()))
        if name in ("", ".", ".."):
            continue
        with suppress(FileNotFoundError, NotADirectoryError, PermissionError):
            if text := (yield from describe(servers, found, False))[1]:
                if (links := links + 1) > _MAX_LINKS:
                    raise error_for(errno.ELOOP, path)
                found = "/" if text.startswith("/") else os.path.dirname(found)
                pending += text.split("/")[::-1]
    return found


def listdir(servers: FileServers, path: Path = ".") -> Steps[list[str]]:
    """Return the names in a folder, sorted."""
    encoded = _encoded(servers, path)

    def read_names(server: FileServer) -> Steps[bytes]:
        listing = bytearray()
        while len(listing) < _MAX_LISTING_BYTES:
            answer = _checked((yield from server.ask(lib.SBX_FILE_LIST, encoded)), path)
            listing += answer.text
            if not (answer.has_more and answer.text):
                return bytes(listing)
        raise error_for(errno.EFBIG, path)

    names = os.fsdecode((yield from servers.use(read_names, may_write=False))).split("\0")
    return sorted({name for name in names if "/" not in name} - {"", ".", ".."})


def mkdir(
    servers: FileServers, path: Path, *, parents: bool = False, exist_ok: bool = False
) -> Steps[None]:
    """Make a folder, as `pathlib.Path.mkdir` does."""
    try:
        try:
            yield from _ask(servers, lib.SBX_FILE_MKDIR, path)
        except FileNotFoundError:
            if not parents:
                raise
            yield from _make_parents(servers, path)
            yield from _ask(servers, lib.SBX_FILE_MKDIR, path)
    except FileExistsError:
        if not (exist_ok and stat.S_ISDIR((yield from status_of(servers, path)).st_mode)):
            raise


def remove(servers: FileServers, path: Path, *, recursive: bool = False) -> Steps[None]:
    """Remove a file, a link or an empty folder. With `recursive`, empty the folder first."""
    pending = [(os.fspath(path), recursive)]
    while pending:
        here, may_descend = pending.pop()
        try:
            yield from _ask(servers, lib.SBX_FILE_REMOVE, here)
        except OSError as error:
            if not (may_descend and error.errno == errno.ENOTEMPTY):
                raise
            if os.path.basename(here.rstrip("/")) == "..":  # which the kernel never removes
                raise
            names = yield from listdir(servers, here)
            pending += [(here, False), *((os.path.join(here, name), True) for name in names)]


def rename(servers: FileServers, path: Path, target: Path) -> Steps[None]:
    """Give a file or a folder another path, as `os.replace` does."""
    paths = _encoded(servers, path) + b"\0" + _encoded(servers, target)
    if number := (yield from servers.ask(lib.SBX_FILE_RENAME, paths)).error:
        raise OSError(number, os.strerror(number), os.fspath(path), None, os.fspath(target))


def symlink(servers: FileServers, path: Path, text: str) -> Steps[None]:
    paths = _encoded(servers, path) + b"\0" + os.fsencode(text)
    _checked((yield from servers.ask(lib.SBX_FILE_SYMLINK, paths)), path)


def describe(servers: FileServers, path: Path, follow: bool) -> Steps[tuple[os.stat_result, str]]:
    """Return a path's status and, for a link, its text."""
    text = (yield from _ask(servers, lib.SBX_FILE_STAT, path, follow)).text
    if len(text) < _STATUS.size:
        raise error_for(errno.EPROTO, path)
    numbers = _STATUS.unpack_from(text)
    times: dict[str, float] = {}
    for letter, seconds, nanoseconds in zip("amc", numbers[7::2], numbers[8::2], strict=True):
        times[f"st_{letter}time"] = seconds + nanoseconds * 1e-9
        times[f"st_{letter}time_ns"] = seconds * 10**9 + nanoseconds
    status = os.stat_result((*numbers[:7], *numbers[7::2]), times)
    return status, os.fsdecode(text[_STATUS.size :])


def open_file(
    servers: FileServers, path: Path, max_size: int | None
) -> Steps[tuple[int, os.stat_result]]:
    """Return a descriptor of a regular file, which the caller must close, and its status."""
    if max_size is not None and max_size < 0:
        raise ValueError("max_size is a number of bytes, or None")
    opened: list[int] = []

    def open_it(server: FileServer) -> Steps[None]:
        answer = _checked((yield from server.ask(lib.SBX_FILE_OPEN, encoded)), path)
        if answer.fd is None:
            raise error_for(errno.EMFILE, path)
        opened.append(answer.fd)

    encoded = _encoded(servers, path)
    try:
        yield from servers.use(open_it, may_write=False)
        status = os.fstat(opened[0])
        if not stat.S_ISREG(status.st_mode):
            raise error_for(errno.ENXIO, path)
        if max_size is not None and status.st_size > max_size:
            message = f"File has {status.st_size} bytes, and max_size leaves room for {max_size}"
            raise OSError(errno.EFBIG, message, os.fspath(path))
        return opened.pop(), status
    finally:
        for fd in opened:
            os.close(fd)


def write_from(
    servers: FileServers, path: Path, source: Source, parents: bool, mode: int = -1
) -> Steps[None]:
    """Write a file from inside, so that the sandbox's limits count it."""
    encoded = _encoded(servers, path)

    def write(server: FileServer) -> Steps[None]:
        _checked((yield from server.ask(lib.SBX_FILE_CREATE, encoded, mode)), path)
        offset, server.is_in_step = 0, False  # until the end, or a failed source would leave a file
        while piece := memoryview((yield from source(offset))):
            if offset:
                _checked((yield from server.ask(lib.SBX_FILE_CHECK)), path)
            for start in range(0, len(piece), lib.SBX_MAX_FILE_TEXT):
                chunk = piece[start : start + lib.SBX_MAX_FILE_TEXT]
                yield from server.tell(lib.SBX_FILE_WRITE, chunk)
            offset += len(piece)
        _checked((yield from server.ask(lib.SBX_FILE_CHECK, number=True)), path)

    try:
        return (yield from servers.use(write, may_write=True))
    except FileNotFoundError:
        if not parents:
            raise
    yield from _make_parents(servers, path)
    yield from servers.use(write, may_write=True)


def error_for(number: int, path: Path) -> OSError:
    reason = "Not a regular file" if number == errno.ENXIO else os.strerror(number)
    return OSError(number, reason, os.fspath(path))


def _make_parents(servers: FileServers, path: Path) -> Steps[None]:
    names = os.fspath(path).rstrip("/").split("/")
    for count in range(1, len(names)):
        with suppress(FileExistsError):
            yield from _ask(servers, lib.SBX_FILE_MKDIR, "/".join(names[:count]) or "/")


def _read_all(fd: int, size: int) -> bytes:
    """Read no further than `size`, since a command can go on adding to the file for ever."""
    pieces, offset = [], 0
    while offset < size and (piece := os.pread(fd, size - offset, offset)):
        pieces.append(piece)
        offset += len(piece)
    return b"".join(pieces)


def _ask(servers: FileServers, kind: int, path: Path, number: int = 0) -> Steps[Answer]:
    return _checked((yield from servers.ask(kind, _encoded(servers, path), number)), path)


def _checked(answer: Answer, path: Path) -> Answer:
    if answer.error:
        raise error_for(answer.error, path)
    return answer


def _encoded(servers: FileServers, path: Path) -> bytes:
    encoded = os.fsencode(path)
    if b"\0" in encoded:
        raise ValueError("embedded null byte")
    if encoded and not encoded.startswith(b"/"):
        encoded = os.fsencode(servers.plan.directory) + b"/" + encoded
    if len(encoded) >= _PATH_MAX:
        raise error_for(errno.ENAMETOOLONG, path)
    return encoded
