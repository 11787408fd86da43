"""Keeps the server from importing what a command has written.

The server runs outside the walls for hours, and libraries import some modules on first use. If its
Python environment or a folder of PYTHONPATH lies in the workspace, a command could supply them.
"""

import os
import sys
from collections.abc import Sequence
from importlib.machinery import BuiltinImporter, FrozenImporter, ModuleSpec, PathFinder

from pysbx import _native
from pysbx.paths.resolve import is_within, resolve
from pysbx.plan.files.policy import FilePolicy, PathTable


def import_only_from_outside(policy: FilePolicy) -> None:
    """From now on, find no module in a place that a command can write."""
    if not policy.unrestricted:
        sys.meta_path[:] = [BuiltinImporter, FrozenImporter, _Finder(policy.host.worst_case)]


class _Finder:
    def __init__(self, host: PathTable) -> None:
        self._host = host

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: object = None
    ) -> ModuleSpec | None:
        folders = sys.path if path is None else path
        spec = PathFinder.find_spec(name, [*filter(self._is_safe, folders)])
        files = filter(None, (spec.origin, spec.cached) if spec else ())
        return spec if all(map(self._is_safe, files)) else None

    def _is_safe(self, path: str) -> bool:
        place = resolve(os.path.abspath(path))
        if any(self._host.can_replace(link) for link, _ in place.links):
            return False
        # pysbx's own package is read-only under every policy.
        return is_within(place.path, _native.PACKAGE) or self._host.access(place.path) != "write"
