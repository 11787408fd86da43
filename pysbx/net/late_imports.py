"""Lets the command line load the proxy at the first connection, where that is safe.

The proxy's imports take about as long as the rest of a run, and many commands never connect. But
by then the command has run, so this is done only if it can change nothing that Python would load.
"""

import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.machinery import BuiltinImporter, FrozenImporter, ModuleSpec, PathFinder

from pysbx import _native, _startup
from pysbx.paths.resolve import is_within, resolve
from pysbx.plan.files.policy import may_change

_LIBRARIES = ("h11", "idna", "ssl")
# These send the dynamic linker or OpenSSL to files that no module path shows.
_LOADER_VARIABLES = ("LD_", "OPENSSL_")


def can_wait(writable: Sequence[str]) -> bool:
    """Whether the proxy may be imported after a command that can write these paths has started."""
    if not _startup.is_in_use():
        return False  # a library pays only once, and must leave its program's importers alone
    if sys.pycache_prefix or any(name.startswith(_LOADER_VARIABLES) for name in os.environ):
        return False
    places = (*sys.path, sys.base_prefix, _native.PACKAGE)
    if any(_is_in_reach(place, writable) for place in places):
        return False
    for spec in map(PathFinder.find_spec, _LIBRARIES):
        if not (spec and spec.origin) or _is_in_reach(spec.origin, writable):
            return False
        # uv and conda hard-link their files, so a workspace's environment may hold these too.
        if os.stat(spec.origin).st_nlink > 1 and may_change(spec.origin):
            return False
    return True


@contextmanager
def permitted(writable: Sequence[str]) -> Iterator[None]:
    """Lift the command line's ban on imports for a moment, but not for the command's files."""

    class CheckedFinder:
        @staticmethod
        def find_spec(
            name: str, path: Sequence[str] | None = None, target: object = None
        ) -> ModuleSpec | None:
            spec = PathFinder.find_spec(name, path)
            files = (spec.origin, spec.cached) if spec else ()
            if any(file and _is_in_reach(file, writable) for file in files):
                raise ImportError(f"{name} is a link to a file that the command can write")
            return spec

    is_banned = not sys.meta_path
    if is_banned:
        sys.meta_path[:] = [BuiltinImporter, FrozenImporter, CheckedFinder]
    try:
        yield
    finally:
        if is_banned:
            sys.meta_path.clear()


def _is_in_reach(path: str, writable: Sequence[str]) -> bool:
    """Whether the command may write at, above or below a path, or a symlink on the way to it."""
    if not path.startswith("/"):
        return True
    place = resolve(path)
    return any(
        is_within(step, root) or is_within(root, step)
        for step in (place.path, *(link for link, _ in place.links))
        for root in writable
    )
