"""Find what the deny patterns match on this host, at this moment."""

import errno
import os
from collections import Counter
from collections.abc import Sequence

from pysbx._errors import ProfileError, SandboxError
from pysbx._interrupts import interruptibly
from pysbx._native import _glob
from pysbx._typing import Literal, NamedTuple
from pysbx.profile.globs import parse_pattern
from pysbx.profile.model import Glob

MAX_MATCHES = 8192

_MAX_THREADS = 8


class Match(NamedTuple):
    path: str
    # "unreadable" is a folder that may hold matches, but cannot be scanned or masked any deeper.
    kind: Literal["file", "folder", "link", "unreadable"]
    glob: Glob  # the first one that applies


def find_matches(globs: Sequence[Glob], depth: int | None, skip: Sequence[str]) -> list[Match]:
    """Return everything that the globs match, sorted by path, from one walk that follows no link.

    Each base is a real path, and `depth` counts from it. No folder in `skip` is entered, but a
    base that lies below one is scanned, as is a base below an unreadable folder.
    """
    patterns = [(_names(glob.base), parse_pattern(glob.pattern)) for glob in globs]
    threads = min(len(os.sched_getaffinity(0)), _MAX_THREADS)
    try:
        found = interruptibly(
            _glob.scan, patterns, depth, [_names(path) for path in skip], MAX_MATCHES, threads
        )
    except OSError as error:
        if error.filename is None:
            raise  # from a signal handler, such as the caller's timeout
        raise _scan_failed(error) from error
    if len(found) > MAX_MATCHES:
        [(index, _)] = Counter(index for _, _, index in found).most_common(1)
        raise _too_many(globs[index])
    found.sort()
    return [Match(path, kind, globs[index]) for path, kind, index in found]


def _names(folder: str) -> list[bytes]:
    return [name for name in os.fsencode(folder).split(b"/") if name]


def _too_many(glob: Glob) -> ProfileError:
    return ProfileError(
        f"the deny patterns match more than {MAX_MATCHES:,} paths, and "
        f"{os.path.join(glob.base, glob.pattern)} ({glob.origin}) matches the most.",
        fix="narrow the pattern, deny a whole folder instead, or limit the scan with --glob-depth",
    )


def _scan_failed(error: OSError) -> SandboxError:
    fixes: dict[int | None, str] = {
        errno.EMFILE: "close some files, or raise the limit with ulimit -n",
        errno.ELOOP: "a symlink has replaced a folder on that path; check it and try again",
        errno.ENOSYS: "patterns need openat2 (Linux 5.6); deny each path by name instead",
    }
    fix = fixes.get(error.errno, "try again, or deny each path by name instead")
    return SandboxError(
        f"cannot scan {error.filename} for deny patterns: {error.strerror}.",
        fix=fix,
        kind="resources" if error.errno == errno.EMFILE else "setup",
    )
