"""Import pysbx's own modules straight from their compiled files, for the command line.

`pysbx run` needs some seventy small modules, and Python's general search costs more for each than
running it does. This finder knows where they are. It applies Python's own test of whether a
compiled file is current, and leaves any other case to the usual finders.
"""

import marshal
import os
import sys
from _frozen_importlib import ModuleSpec
from _frozen_importlib_external import MAGIC_NUMBER, SourceFileLoader
from types import CodeType, ModuleType

_PARENT = os.path.dirname(os.path.dirname(__file__))
_SUFFIX = f".{sys.implementation.cache_tag}.pyc"
_HEADER_BYTES = 16
_LARGEST_FILE = 2**16


class _Loader(SourceFileLoader):
    code: CodeType

    def exec_module(self, module: ModuleType) -> None:
        exec(self.code, vars(module))


class _Finder:
    @staticmethod
    def find_spec(name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if not name.startswith("pysbx."):
            return None
        stem = f"{_PARENT}/{name.replace('.', '/')}"
        for source in (stem, f"{stem}/__init__"):
            if code := _compiled(source):
                loader = _Loader(name, f"{source}.py")
                loader.code = code
                spec = ModuleSpec(name, loader, origin=loader.path)
                spec.has_location, spec.cached = True, ""
                spec.submodule_search_locations = None if source == stem else [stem]
                return spec
        return None


def _compiled(stem: str) -> CodeType | None:
    folder, _, name = stem.rpartition("/")
    try:
        source = os.stat(f"{stem}.py")
        fd = os.open(f"{folder}/__pycache__/{name}{_SUFFIX}", os.O_RDONLY)
    except OSError:
        return None
    try:
        content = os.read(fd, _LARGEST_FILE)
    finally:
        os.close(fd)
    stamp = (source.st_size << 32 | int(source.st_mtime) & 0xFFFFFFFF).to_bytes(8, "little")
    if content[:_HEADER_BYTES] != MAGIC_NUMBER + bytes(4) + stamp or len(content) == _LARGEST_FILE:
        return None
    code: CodeType = marshal.loads(content[_HEADER_BYTES:])
    return code


def install() -> None:
    if not (sys.flags.optimize or sys.pycache_prefix):  # which give the compiled files other names
        sys.meta_path.insert(0, _Finder)
