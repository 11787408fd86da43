"""Find the bwraps that may be used, best first."""

import os
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache

from pysbx import _native
from pysbx._errors import ProfileError
from pysbx._native.calls import memory_file, read_log, reap, spawn
from pysbx.launch.setup.bundled_bwrap import FileIdentity, file_identity
from pysbx.paths.mount_table import stall_checks
from pysbx.paths.resolve import is_within, resolve
from pysbx.plan.build import Plan
from pysbx.plan.files.policy import PathTable, may_change
from pysbx.plan.host import Bwrap


def candidates(choice: str, plan: Plan, passed_over: list[str]) -> Iterator[Bwrap]:
    """Yield each bwrap to try, and note in `passed_over` why others are not worth trying."""
    system = _find_system(choice, plan, passed_over) if choice != "bundled" else None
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


def _find_system(choice: str, plan: Plan, passed_over: list[str]) -> Bwrap | None:
    """Search PATH, unless `choice` is the path that a sandbox with a wider policy has chosen."""
    on_path = [f"{each or '.'}/bwrap" for each in os.environ.get("PATH", os.defpath).split(":")]
    for named in [choice] if choice.startswith("/") else on_path:
        if stall_checks and named.startswith("/"):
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


@lru_cache(maxsize=16)
def _ask(path: str, _: FileIdentity, option: str) -> str:
    output = memory_file()
    try:
        reap(spawn(path, ["bwrap", option], [output] * 3))
        return read_log(output)
    except (PermissionError, FileNotFoundError):
        return ""
    finally:
        os.close(output)
