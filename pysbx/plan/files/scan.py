"""Find what the deny patterns match on this host, at this moment."""

import errno
import os
import time
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache
from typing import Literal, NamedTuple

from pysbx._errors import ProfileError, SandboxError
from pysbx._interrupts import interruptibly
from pysbx._native import _glob
from pysbx.paths.resolve import is_within, parent_of
from pysbx.plan.files.policy import rebase
from pysbx.policy.globs import Step, parse_pattern
from pysbx.policy.model import Glob

MAX_MATCHES = 8192

_MAX_THREADS = 8
_ATTEMPTS = 3
_CLOCK_TICK_SECONDS = 0.02  # the times of files come from a coarse clock


_Steps = Sequence[Sequence[Step]]  # the alternatives of one pattern
_parsed = lru_cache(maxsize=256)(parse_pattern)  # a warm sandbox scans before each command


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
    patterns = [(_names(glob.base), _parsed(glob.pattern)) for glob in globs]
    return _scan(globs, patterns, depth, skip)


def find_matches_below(
    globs: Sequence[Glob], depth: int | None, top: str, layer: str
) -> list[Match]:
    """Return what the globs match in the folder `layer`, by the paths that it has at `top`."""
    kept, patterns = [], []
    for glob in globs:
        base = layer
        steps: _Steps = parse_pattern(glob.pattern)
        if is_within(glob.base, top):
            base = rebase(glob.base, top, layer)
        elif is_within(top, glob.base):
            steps = _after_walking(steps, glob.base, top)
        else:
            continue
        if steps and os.path.realpath(base) == base and os.path.isdir(base):
            kept.append(glob)
            patterns.append((_names(base), steps))
    found = _scan(kept, patterns, depth, []) if kept else []
    return [match._replace(path=rebase(match.path, layer, top)) for match in found]


def _after_walking(alternatives: _Steps, start: str, end: str) -> _Steps:
    """Return what is left of a pattern once it has come down the real folders to `end`."""
    if start == end:
        return alternatives
    alternatives, folder = _after_walking(alternatives, start, parent_of(end)), parent_of(end)
    left = [steps for steps in alternatives if steps[0].any_depth]
    for first, *rest in alternatives:
        pattern = (_names(folder), [[first._replace(any_depth=False)]])
        if rest and any(path == end for path, _, _ in _glob.scan([pattern], 1, [], 2**30, 1)):
            left.append(tuple(rest))
    return left


def _scan(
    globs: Sequence[Glob],
    patterns: Sequence[tuple[list[bytes], _Steps]],
    depth: int | None,
    skip: Sequence[str],
) -> list[Match]:
    threads = min(len(os.sched_getaffinity(0)), _MAX_THREADS)
    for _ in range(_ATTEMPTS):
        started = time.time() - _CLOCK_TICK_SECONDS
        try:
            found = interruptibly(
                _glob.scan, patterns, depth, [_names(path) for path in skip], MAX_MATCHES, threads
            )
        except OSError as error:
            if error.filename is None:
                raise  # from a signal handler, such as the caller's timeout
            raise _scan_failed(error) from error
        gone = [path for path, kind, _ in found if kind == "gone"]
        moved = next((path for path in gone if _may_have_moved(path, started)), None)
        if moved is None:
            break
    else:
        raise changed_during_scan(moved or "/")
    if len(found) > MAX_MATCHES:
        [(index, _)] = Counter(index for _, _, index in found).most_common(1)
        raise _too_many(globs[index])
    found.sort()
    return [Match(path, kind, globs[index]) for path, kind, index in found if kind != "gone"]


def _may_have_moved(folder: str, since: float) -> bool:
    """Say whether a folder that went between being listed and being opened may have a new name."""
    while folder != "/":
        folder = parent_of(folder)
        try:
            with os.scandir(folder) as entries:
                folders = [each for each in entries if each.is_dir(follow_symlinks=False)]
        except OSError:
            continue
        try:
            return any(each.stat(follow_symlinks=False).st_ctime >= since for each in folders)
        except OSError:
            return True
    return False


def changed_during_scan(path: str) -> SandboxError:
    return SandboxError(
        f"{path} was moved or removed while the deny patterns were being matched.",
        fix="try again",
        kind="changed",
    )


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
