"""Imports the code that serves the network, and never from a file that the command can write.

That code takes longer to import than a whole run, so it waits until it is needed. By then the
command has started. If the command could change one of its files, it is imported before instead.
"""

import _thread
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.machinery import BuiltinImporter, FrozenImporter, ModuleSpec, PathFinder

from pysbx import _native
from pysbx.paths.resolve import is_within, resolve
from pysbx.plan.files.policy import FilePolicy, may_change

FOR_PORTS = ("asyncio",)
FOR_THE_PROXY = (*FOR_PORTS, "dnslib", "h11", "idna", "wsproto")
FOR_INSPECTION = ("cryptography",)

# These send the dynamic linker or OpenSSL to files that no module path shows.
_LOADER_VARIABLES = ("LD_LIBRARY_PATH", "OPENSSL_CONF", "OPENSSL_CONF_INCLUDE", "OPENSSL_MODULES")


class Loader:
    """Without `files`, the command is taken to write anywhere."""

    def __init__(self, files: FilePolicy | None, libraries: Sequence[str]) -> None:
        self._files = files
        self._thread = 0
        self._folders = [each for each in sys.path if not self._is_in_reach(each)]
        # Whether the command can change none of the code, so that it may be imported at any time.
        self.is_safe = self._are_out_of_reach(libraries)

    @contextmanager
    def importing(self) -> Iterator[None]:
        """Decide each import of this thread, also under the command line's ban on imports."""
        if not self.is_safe:
            yield
            return
        self._thread = _thread.get_ident()
        sys.meta_path.insert(0, self)
        try:
            yield
        finally:
            sys.meta_path.remove(self)

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: object = None
    ) -> ModuleSpec | None:
        if _thread.get_ident() != self._thread:
            return None
        if spec := BuiltinImporter.find_spec(name) or FrozenImporter.find_spec(name):
            return spec
        if not (spec := PathFinder.find_spec(name, path or self._folders)):
            raise ModuleNotFoundError(f"No module named {name!r}", name=name)
        if any(file and self._is_in_reach(file) for file in (spec.origin, spec.cached)):
            raise ImportError(f"{name} is a link to a file that the command can write")
        return spec

    def _are_out_of_reach(self, libraries: Sequence[str]) -> bool:
        places = [sys.base_prefix, _native.PACKAGE, *filter(None, [sys.pycache_prefix])]
        for value in filter(None, map(os.environ.get, _LOADER_VARIABLES)):
            places += value.split(":")
        for name in libraries:
            spec = PathFinder.find_spec(name, self._folders)
            if not (spec and spec.origin):
                return False
            # uv and conda hard-link their files, so a workspace's environment may hold these too.
            if os.stat(spec.origin).st_nlink > 1 and may_change(spec.origin):
                return False
            places.append(os.path.dirname(spec.origin))
        return not any(map(self._is_in_reach, places))

    def _is_in_reach(self, path: str) -> bool:
        """Say whether the command may write at or below a path, or a symlink on the way to it."""
        files = self._files
        if files is None or not path.startswith("/"):
            return True
        place = resolve(path)
        steps = (place.path, *(link for link, _ in place.links))
        if any(files.host.access(step) == "write" for step in steps):
            return True
        for table in {files, files.host}:
            for inside, entry in table.entries.items():
                if entry.access == "write":
                    root = table.host_path(inside)
                    is_second_path = root != inside and any(is_within(x, root) for x in steps)
                    if is_second_path or is_within(root, place.path):
                        return True
        return False
