"""Find the bwraps that may be used, best first, and verify the bundled one."""

import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache

from pysbx import _native
from pysbx._errors import DigestError, ProfileError
from pysbx._native.calls import memory_file, read_log, reap, spawn
from pysbx.paths.lookout import lookouts
from pysbx.paths.resolve import is_within, resolve
from pysbx.plan.build import Plan
from pysbx.plan.files.policy import PathTable, may_change
from pysbx.plan.host import Bwrap

_Identity = tuple[int, ...]
_verified: _Identity | None = None


def candidates(choice: str, plan: Plan, passed_over: list[str]) -> Iterator[Bwrap]:
    """Yield each bwrap to try, and note in `passed_over` why others are not worth trying."""
    system = _find_system(plan, passed_over) if choice != "bundled" else None
    waits = system is not None and system.is_old and choice == "auto"
    if waits and system:
        passed_over.append(f"{system.path} is version {system.version}, older than 0.12")
    elif system:
        yield from _if_capable(system, passed_over)
    if choice != "system":
        if os.path.exists(_native.BWRAP):
            yield Bwrap(_native.BWRAP, bundled=True)
        else:
            passed_over.append("this build of pysbx has no bundled bwrap")
    if waits and system:
        yield from _if_capable(system, passed_over)


def _find_system(plan: Plan, passed_over: list[str]) -> Bwrap | None:
    for folder in os.environ.get("PATH", os.defpath).split(":"):
        named = f"{folder or '.'}/bwrap"
        if lookouts and named.startswith("/"):
            with suppress(ProfileError):
                resolve(named)  # it raises where the next line would hang
        if not os.access(named, os.X_OK) or not os.path.isfile(named):
            continue
        path = os.path.realpath(named)
        if not named.startswith("/") or _is_under_current_folder(path):
            passed_over.append(f"{named} is under the current folder")
        elif plan.profile.workspace != "/" and is_within(path, plan.profile.workspace):
            passed_over.append(f"{named} is in the workspace")
        elif _could_be_planted(named, path, plan.files.worst_case):
            passed_over.append(f"{named} is where the command can write")
        else:
            words = _ask(path, file_identity(os.stat(path)), "--version").split()
            return Bwrap(path, bundled=False, version=words[-1][:20] if words else "unknown")
    passed_over.append("no usable bwrap is on PATH")
    return None


def _is_under_current_folder(path: str) -> bool:
    try:
        current = os.getcwd()
    except FileNotFoundError:
        return False
    return current != "/" and is_within(path, current)


def _could_be_planted(named: str, path: str, policy: PathTable) -> bool:
    """Say whether a command could have written this bwrap, or a link on the way to it.

    Either would let it choose a program to run outside the walls.
    """
    places = [path, *(link for link, _ in resolve(named).links)]
    is_writable = policy.access(path) == "write" and may_change(path)
    return is_writable or any(map(policy.can_replace, places))


def _if_capable(system: Bwrap, passed_over: list[str]) -> Iterator[Bwrap]:
    options = _ask(system.path, file_identity(os.stat(system.path)), "--help").split()
    if missing := [option for option in ("--as-pid-1", "--perms") if option not in options]:
        passed_over.append(f"{system.path} lacks {' and '.join(missing)}")
    else:
        yield system._replace(binds_descriptors="--ro-bind-fd" in options)


def file_identity(status: os.stat_result) -> _Identity:
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


@lru_cache(maxsize=16)
def _ask(path: str, _: _Identity, option: str) -> str:
    output = memory_file()
    try:
        reap(spawn(path, ["bwrap", option], [output] * 3))
        return read_log(output)
    except (PermissionError, FileNotFoundError):
        return ""
    finally:
        os.close(output)


def open_bundled() -> int:
    """Open the bundled bwrap and check that descriptor, so that what was hashed is what runs."""
    global _verified  # noqa: PLW0603
    fd = os.open(_native.BWRAP, os.O_RDONLY)
    try:
        # Any write moves the change time, which no user can set back.
        identity = file_identity(os.fstat(fd))
        if identity != _verified:
            _check_digest(fd)
            _verified = identity
    except BaseException:
        os.close(fd)
        raise
    return fd


def recorded_digest() -> str:
    try:
        with open(_native.BWRAP_DIGEST, "rb") as file:
            return file.read(100).decode(errors="replace").strip()
    except FileNotFoundError:
        return "missing"


def _check_digest(fd: int) -> None:
    # Python's own SHA-256 spares hashlib's loading of OpenSSL, which is half of a launch.
    try:
        sha256 = __import__("_sha2" if sys.version_info >= (3, 12) else "_sha256").sha256
    except ImportError:
        from hashlib import sha256

    with open(fd, "rb", closefd=False) as file:
        found = sha256(file.read()).hexdigest()
    if found != recorded_digest():
        raise DigestError(
            f"{_native.BWRAP} has the SHA-256 {found}, but the build recorded {recorded_digest()}.",
            fix="reinstall pysbx",
        )
