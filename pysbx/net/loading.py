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

_FOR_PORTS = ("asyncio",)
_FOR_THE_PROXY = (*_FOR_PORTS, "dnslib", "h11", "idna", "wsproto")
# These send the dynamic linker or OpenSSL to files that no module path shows.
_LOADER_VARIABLES = ("LD_", "OPENSSL_")


class Loader:
    """Without `files`, the command is taken to write anywhere."""

    def __init__(self, files: FilePolicy | None) -> None:
        self._files = files
        self._thread = 0

    def can_wait(self, for_the_proxy: bool) -> bool:
        """Say whether the imports may come after the command has started."""
        if sys.pycache_prefix or any(name.startswith(_LOADER_VARIABLES) for name in os.environ):
            return False
        if any(map(self._is_in_reach, (sys.base_prefix, _native.PACKAGE))):
            return False
        for name in _FOR_THE_PROXY if for_the_proxy else _FOR_PORTS:
            spec = PathFinder.find_spec(name)
            if not (spec and spec.origin):
                return False
            if self._is_in_reach(os.path.dirname(os.path.dirname(spec.origin))):
                return False
            if self._is_in_reach(os.path.dirname(spec.origin)):
                return False
            # uv and conda hard-link their files, so a workspace's environment may hold these too.
            if os.stat(spec.origin).st_nlink > 1 and may_change(spec.origin):
                return False
        return True

    @contextmanager
    def late_imports(self) -> Iterator[None]:
        """Decide each import of this thread, also under the command line's ban on imports."""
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
        folders = path or [each for each in sys.path if not self._is_in_reach(each)]
        if not (spec := PathFinder.find_spec(name, folders)):
            raise ModuleNotFoundError(f"No module named {name!r}", name=name)
        if any(file and self._is_in_reach(file) for file in (spec.origin, spec.cached)):
            raise ImportError(f"{name} is a link to a file that the command can write")
        return spec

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
