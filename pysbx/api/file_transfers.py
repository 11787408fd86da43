"""Copy files and trees between the host and the sandbox.

A command may be able to write the host's side too, so no link is followed there unless the caller
named it and no command could have made it.
"""

import errno
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from pysbx._native.calls import O_PATH, open_exact
from pysbx.api import file_operations as inside
from pysbx.api.file_operations import PIECE_BYTES, Path
from pysbx.launch.command.file_server import FileServers
from pysbx.launch.command.steps import LAST_CHANCE, Call, Steps
from pysbx.paths.resolve import is_within, resolve
from pysbx.plan.build import Plan

# A path from the top of the tree, its mode, and a link's text. Folders come before their content.
_Entry = tuple[str, int, str]


def upload(servers: FileServers, source: Path, destination: Path) -> Steps[list[str]]:
    """Copy a file or a tree of the host's to `destination` inside, and make the folders above it.

    Return the relative paths that were left out: FIFOs, sockets and devices.
    """
    top, left_out = _host_path(servers.plan, source), []
    for name, mode, link in (yield Call(_list_host_tree, top)):
        target = _joined(destination, name)
        if stat.S_ISDIR(mode):
            yield from inside.mkdir(servers, target, parents=True, exist_ok=True)
        elif stat.S_ISLNK(mode):
            with suppress(FileNotFoundError):
                yield from inside.remove(servers, target)
            yield from inside.symlink(servers, target, link)
        elif stat.S_ISREG(mode) or not name:
            yield from _upload_file(servers, _joined(top, name), target)
        else:
            left_out.append(name)
    return left_out


def download(
    servers: FileServers, source: Path, destination: Path, *, max_size: int | None = None
) -> Steps[list[str]]:
    """Copy a file or a tree from inside to `destination`, and make the folders above it.

    Return the relative paths that were left out: what the policy keeps from being read inside or
    protects on the host, links that lead out of the tree, FIFOs, sockets and devices. `max_size`
    bounds all the files together.
    """
    top, left_out = _host_path(servers.plan, destination), list[str]()
    entries = yield from _list_tree(servers, source, left_out)
    _make_host_folders(os.path.dirname(top))
    for name, mode, link in entries:
        target = _joined(top, name)
        if _is_protected(servers.plan, top, name):
            left_out.append(name)
        elif stat.S_ISDIR(mode):
            _make_host_folders(target)
        elif stat.S_ISLNK(mode) and _stays_inside(name, link):
            with _replacing(target) as (folder, temporary):
                os.symlink(link, temporary, dir_fd=folder)
        elif stat.S_ISREG(mode) or not name:
            try:
                fd, status = yield from inside.open_file(servers, _joined(source, name), max_size)
            except (PermissionError, FileNotFoundError):
                if not name:
                    raise
                left_out.append(name)
                continue
            yield from _download_file(fd, status, target)
            max_size = max_size and max_size - status.st_size
        else:
            left_out.append(name)
    return sorted(left_out)


def _upload_file(servers: FileServers, source: str, target: str) -> Steps[None]:
    def piece_at(offset: int) -> Steps[bytes]:
        length = min(status.st_size - offset, PIECE_BYTES)
        return (yield Call(os.pread, fd, length, offset)) if length else b""

    fd = open_exact(source, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY)
    try:
        status = os.fstat(fd)
        if not stat.S_ISREG(status.st_mode):
            raise inside.error_for(errno.ENXIO, source)
        with suppress(FileNotFoundError):
            if os.path.samestat(status, (yield from inside.status_of(servers, target))):
                return  # writing it would empty the source
        yield from inside.write_from(servers, target, piece_at, True, status.st_mode & 0o777)
    finally:
        os.close(fd)


def _download_file(fd: int, status: os.stat_result, target: str) -> Steps[None]:
    with open(fd, "rb", 0), _replacing(target) as (folder, temporary):
        flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
        with open(os.open(temporary, flags, status.st_mode & 0o777, dir_fd=folder), "wb") as copy:

            def copy_piece(offset: int) -> int:
                return copy.write(os.pread(fd, min(status.st_size - offset, PIECE_BYTES), offset))

            offset = 0
            while offset < status.st_size and (copied := (yield Call(copy_piece, offset))):
                offset += copied
                yield LAST_CHANCE


def _list_host_tree(top: str) -> list[_Entry]:
    """List a tree before any of it is copied, since the copy may go into it."""
    entries, pending = [], [""]
    while pending:
        path = _joined(top, name := pending.pop())
        with _folder_of(path) as (folder, last):
            mode = os.lstat(last, dir_fd=folder).st_mode
            link = os.readlink(last, dir_fd=folder) if stat.S_ISLNK(mode) else ""
        entries.append((name, mode, link))
        if stat.S_ISDIR(mode):
            fd = open_exact(path, os.O_RDONLY | os.O_DIRECTORY)
            try:
                pending += [os.path.join(name, each) for each in os.listdir(fd)]
            finally:
                os.close(fd)
    return entries


def _list_tree(servers: FileServers, top: Path, left_out: list[str]) -> Steps[list[_Entry]]:
    entries, pending = [], [""]
    while pending:
        path = _joined(top, name := pending.pop())
        try:
            status, link = yield from inside.describe(servers, path, follow=not name)
            if stat.S_ISDIR(status.st_mode):
                names = yield from inside.listdir(servers, path)
                pending += [os.path.join(name, each) for each in names]
            entries.append((name, status.st_mode, link))
        except (PermissionError, FileNotFoundError):
            if not name:
                raise
            left_out.append(name)
    return entries


def _is_protected(plan: Plan, top: str, name: str) -> bool:
    """Say whether a name that a command chose would land where the policy keeps it from writing.

    The caller chose `top`, so a rule on that or above it does not count.
    """
    rule_path, entry = plan.files.host.deciding(_joined(top, name))
    if entry.access != "write" and not is_within(top, rule_path):
        return True
    return plan.profile.protect_metadata and ".git" in name.casefold().split("/")


def _stays_inside(name: str, link: str) -> bool:
    """Say whether a link leads to a place in its tree, whatever the tree's other links do.

    A `..` after a name could climb out of another link's target, so it counts only at the start.
    """
    parts = [part for part in link.split("/") if part not in ("", ".")]
    climbs = parts.count("..")
    is_relative = bool(link) and not link.startswith("/")
    return is_relative and climbs <= name.count("/") and ".." not in parts[climbs:]


def _host_path(plan: Plan, named: Path) -> str:
    """Return the real path, unless a command could have planted a link on the way to it."""
    path = os.fsdecode(named)
    if not path:
        raise inside.error_for(errno.ENOENT, path)
    place = resolve(path if path.startswith("/") else os.path.join(os.getcwd(), path))
    policy = plan.files.host.worst_case
    for link in place.links:
        if link not in plan.profile.trusted_links and policy.can_replace(link[0]):
            message = "A command could have planted this symlink, so name its target instead"
            raise OSError(errno.ELOOP, message, link[0])
    return place.path


def _make_host_folders(path: str) -> None:
    try:
        os.close(open_exact(path, O_PATH | os.O_DIRECTORY))
    except FileNotFoundError:
        _make_host_folders(os.path.dirname(path))
        with _folder_of(path) as (folder, name):
            os.mkdir(name, dir_fd=folder)


@contextmanager
def _folder_of(path: str) -> Iterator[tuple[int, str]]:
    """Yield a descriptor of the folder that holds a path, and the path's name in it."""
    parent, name = os.path.split(path)
    folder = open_exact(parent)
    try:
        yield folder, name or "."
    except OSError as error:
        error.filename = path
        del error.filename2
        raise
    finally:
        os.close(folder)


@contextmanager
def _replacing(path: str) -> Iterator[tuple[int, str]]:
    """Yield a folder and a new name in it. What is made there then takes the place of `path`."""
    temporary = f".pysbx-{os.urandom(8).hex()}"
    with _folder_of(path) as (folder, name):
        try:
            yield folder, temporary
            os.replace(temporary, name, src_dir_fd=folder, dst_dir_fd=folder)
        except BaseException:
            with suppress(OSError):
                os.unlink(temporary, dir_fd=folder)
            raise


def _joined(top: Path, name: str) -> str:
    return os.path.join(top, name) if name else os.fspath(top)
