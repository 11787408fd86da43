"""Remember a workspace's files. Of a repository, only what git cannot give back is copied."""

import errno
import os
import re
import stat
import time
from collections.abc import Iterable

from pysbx._errors import SandboxError
from pysbx.git.program import finish
from pysbx.history.git_state import Repository, by_path, save_state
from pysbx.history.listing import Listing
from pysbx.paths.resolve import is_within
from pysbx.store.baseline import CLOCK_TICK, MAX_MERGED
from pysbx.store.copying import copy_entry
from pysbx.store.fields import digest, write_fields
from pysbx.store.tree import CHANGE, Tree

MAX_COPIED_FILES = 50_000
MAX_COPIED_BYTES = 1 << 30
MAX_ENTRIES = 2_000_000

_STATUS = ("status", "--porcelain", "-z", "--no-renames", "--ignore-submodules=all")
_STATUS_OF_ALL = (*_STATUS, "--untracked-files=all", "--ignored=matching")
# git does not look at a file that is marked assume-unchanged or skip-worktree.
_UNWATCHED = re.compile(rb"\0[a-zS] ([^\0]*)")
_CONVERTING = r"^core\.(autocrlf|attributesfile)$"


def take_snapshot(workspace: str, store: str, repository: Repository | None, record: str) -> None:
    since = time.time_ns() - CLOCK_TICK
    skipped = [store[len(workspace) :].lstrip("/")] if is_within(store, workspace) else []
    found = _ask_git(repository, record) if repository else None
    skipped += found[0] if found else []
    try:
        most = MAX_ENTRIES if found else MAX_COPIED_FILES
        listing = Listing.take(workspace, skipped, since, most, f"{record}/listing")
    except OSError as error:
        if error.errno != errno.E2BIG:
            raise
        raise _too_large(f"more than {most:,} files") from None
    if repository and found:
        wanted = {*found[1], *listing.recent(), *_converted(repository, listing)}
    else:
        wanted = set(listing.entries())
    unreadable = _copy(workspace, wanted, f"{record}/saved")
    write_fields(f"{record}/skipped", [*skipped, *listing.unopened(), *unreadable])


def saved_name(path: str) -> str:
    return digest(os.fsencode(path))


def _ask_git(repository: Repository, record: str) -> tuple[list[str], list[str]] | None:
    """Return the ignored paths and those that differ from the index, or None if all is ignored."""
    git, inside = repository.git, ("--", f":(literal){repository.prefix or '.'}")
    with git.start([*_STATUS_OF_ALL, *inside]) as status:
        save_state(repository, record)
        unwatched = _UNWATCHED.findall(b"\0" + git.run("ls-files", "-z", "-v", *inside))
        lines = os.fsdecode(finish(status)).split("\0")[:-1]
    start = len(repository.prefix)
    ignored = [line[3:][start:].rstrip("/") for line in lines if line.startswith("!!")]
    differing = [line[3:][start:] for line in lines if line[1] not in " !"]
    differing += [os.fsdecode(path)[start:] for path in unwatched]
    return None if "" in ignored else (ignored, differing)


def _converted(repository: Repository, listing: Listing) -> list[str]:
    """Return the files whose bytes may not be those that git has, as with CRLF or a filter."""
    git, start = repository.git, len(repository.prefix)
    if not (start or listing.has_name(b".gitattributes") or _may_convert(repository)):
        return []
    inside = ("--", f":(literal){repository.prefix or '.'}")
    index = by_path(set(git.run("ls-files", "-z", "--stage", *inside).split(b"\0")[:-1]))
    names = "".join(f"{entries[0].split(' ')[1]}\n" for entries in index.values())
    sizes = git.run("cat-file", "--batch-check=%(objectsize)", "--buffer", input=names.encode())
    filtered = git.run("ls-files", "-z", *inside, ":(exclude,attr:!filter)")
    has_filter, entries = set(os.fsdecode(filtered).split("\0")), listing.entries()
    return [
        path[start:]
        for path, size in zip(index, sizes.splitlines(), strict=True)
        if (entry := entries.get(path[start:])) and entry.size <= MAX_MERGED
        if path in has_filter or size != b"%d" % entry.size
    ]


def _may_convert(repository: Repository) -> bool:
    """Say whether anything outside the working tree asks git to convert files."""
    settings = os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config")
    own = os.fsdecode(repository.git.run("rev-parse", "--git-path", "info/attributes")[:-1])
    files = (os.path.join(repository.git.folder, own), f"{settings}/git/attributes")
    asked = repository.git.run("config", "--get-regexp", _CONVERTING, may_fail=True)
    return bool(asked) or any(map(os.path.exists, (*files, "/etc/gitattributes")))


def _copy(workspace: str, paths: Iterable[str], folder: str) -> list[str]:
    """Copy files and links, and return the paths of those that cannot be read."""
    paths, unreadable = sorted(path for path in paths if not path.endswith("/")), []
    if len(paths) > MAX_COPIED_FILES:
        raise _too_large(f"more than {MAX_COPIED_FILES:,} files that git does not have")
    os.mkdir(folder, CHANGE)
    with Tree(workspace, widens=True) as real, Tree(folder) as saved:
        nodes = {path: node for path in paths if (node := real.node(path)) and not node.is_folder}
        if sum(node.size for node in nodes.values()) > MAX_COPIED_BYTES:
            raise _too_large(f"more than {MAX_COPIED_BYTES >> 30} GiB that git does not have")
        for path, node in nodes.items():
            try:
                readable = node._replace(mode=stat.S_IFMT(node.mode) | 0o600)
                copy_entry(real, path, readable, saved.folder(""), saved_name(path))
            except (PermissionError, FileNotFoundError):
                unreadable.append(path)
    return unreadable


def _too_large(what: str) -> SandboxError:
    return SandboxError(
        f"the workspace is too large for a checkpoint, with {what}.",
        fix="commit or ignore the large parts, or pass --no-checkpoint",
        kind="resources",
    )
