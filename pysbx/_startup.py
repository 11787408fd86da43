"""The command line's entry points, and the importer that makes it start quickly.

Imports are most of the time of `pysbx run`. So that the rest of the package can be written with
ordinary imports, the command line gives pysbx's own modules another `__import__`, which

- loads a module of pysbx's straight from its compiled file, without Python's general search;
- answers an import of a slow standard module with a stand-in. That has the few names in
  `_STAND_INS` at once, and imports the real module when it is asked for any other.

No other package's imports change, and a program that uses pysbx as a library gets none of this.
"""

import _collections_abc
import _signal  # type: ignore[import-not-found]
import builtins
import gc
import marshal
import os
import sys
from _frozen_importlib_external import MAGIC_NUMBER, SourceFileLoader
from _operator import itemgetter
from _thread import RLock

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from types import CodeType, ModuleType
    from typing import Any


def main() -> None:
    load("pysbx.cli.main").main()


def launcher_main() -> None:
    load("pysbx.cli.main").launcher_main()


def load(name: str) -> "ModuleType":
    """Import a module of pysbx's, and all that it ever imports, with this file's importer."""
    gc.disable()  # it would only walk over fresh imports; `ban_imports` turns it on again
    _BUILTINS.update(vars(builtins), __import__=_import)
    return _own_module(name)


def is_in_use() -> bool:
    return bool(_BUILTINS)


def finish_imports() -> None:
    """Import what was put off. The best moment is one when the process would only be waiting."""
    while _put_off:
        builtins.__import__(_put_off.pop())


def ban_imports() -> None:
    """Refuse every new module from now on, since it could be one that a command has written."""
    finish_imports()
    if is_in_use():
        _BUILTINS["__import__"] = _import_after_the_ban
    sys.meta_path.clear()
    gc.freeze()
    gc.enable()


class _NamedTuple(tuple["Any", ...]):
    """`typing.NamedTuple`, without the constructor that it compiles for each class."""

    _fields: tuple[str, ...]
    _field_defaults: dict[str, object]

    def __init_subclass__(cls) -> None:
        if _NamedTuple in cls.__bases__:
            cls._fields = cls.__match_args__ = tuple(cls.__annotations__)  # type: ignore[attr-defined,misc]
            cls._field_defaults = {name: vars(cls)[name] for name in vars(cls).keys() & cls._fields}
            for index, name in enumerate(cls._fields):
                setattr(cls, name, property(itemgetter(index)))

    def __new__(cls, *values: object, **named: object) -> "_NamedTuple":
        if not named and len(values) == len(cls._fields):
            return tuple.__new__(cls, values)
        defaults = cls._field_defaults
        try:
            for name in cls._fields[len(values) :]:
                values += (named.pop(name) if name in named else defaults[name],)
        except KeyError as missing:
            raise TypeError(f"{cls.__name__} needs the field {missing}") from None
        if named or len(values) != len(cls._fields):
            raise TypeError(f"{cls.__name__} takes each of {cls._fields} once")
        return tuple.__new__(cls, values)

    def __getnewargs__(self) -> tuple[object, ...]:
        return tuple(self)

    def __repr__(self) -> str:
        fields = ", ".join(f"{name}={value!r}" for name, value in self._asdict().items())
        return f"{type(self).__name__}({fields})"

    def _asdict(self) -> dict[str, object]:
        return dict(zip(self._fields, self, strict=True))

    def _replace(self, **changes: object) -> "_NamedTuple":
        return type(self)(**self._asdict() | changes)


class _Suppress:
    """`contextlib.suppress`."""

    def __init__(self, *kinds: type[BaseException]) -> None:
        self._kinds = kinds

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: object, traceback: object) -> bool:
        return isinstance(error, self._kinds)


class _StandIn:
    def __init__(self, module: str, names: dict[str, object]) -> None:
        vars(self).update(names, __name__=module)

    def __getattr__(self, name: str) -> object:
        real = builtins.__import__(self.__name__, fromlist=["__name__"])  # type: ignore[arg-type]
        return vars(self).setdefault(name, getattr(real, name))


# A module with no names here is only put off: `finish_imports` imports it at the latest.
_STAND_INS: dict[str, dict[str, object]] = {
    "__future__": {"annotations": None},  # only the compiler looks at it
    "collections.abc": vars(_collections_abc),
    "contextlib": {"suppress": _Suppress},
    "re": {},
    "shlex": {},
    "signal": vars(_signal),  # the same, with numbers in place of enums
    "typing": {
        "TYPE_CHECKING": False,
        "NamedTuple": _NamedTuple,
        "Literal": tuple,  # for its indifference to what is between the brackets
        **dict.fromkeys(("Any", "NoReturn", "Self"), object),
    },
}
_stand_ins = {module: _StandIn(module, names) for module, names in _STAND_INS.items()}
_put_off: set[str] = set()

_BUILTINS: dict[str, object] = {}  # those of every module that `load` leads to
_finished: dict[str, object] = {}
_PARENT = os.path.dirname(os.path.dirname(__file__))
_SUFFIX = f".{sys.implementation.cache_tag}.pyc"
_HEADER_BYTES = 16
_LARGEST_FILE = 2**16
_lock = RLock()  # so that no thread sees a module that another is still running


def _import(
    name: str, scope: "Any" = None, _: object = None, names: "Sequence[str]" = (), level: int = 0
) -> object:
    if names and name in _finished:
        return _finished[name]
    if name in _stand_ins and (names or "." not in name):
        if not _STAND_INS[name]:
            _put_off.add(name)
        return _stand_ins[name]
    if not names or name.partition(".")[0] != "pysbx":
        return builtins.__import__(name, scope, None, names, level)
    module = _own_module(name)
    for each in names:
        if not hasattr(module, each) and hasattr(module, "__path__"):
            _own_module(f"{name}.{each}")
    return module


def _import_after_the_ban(name: str, *arguments: "Any") -> object:
    return _stand_ins.get(name) or builtins.__import__(name, *arguments)


def _own_module(name: str) -> "ModuleType":
    with _lock:
        if name in sys.modules:
            return sys.modules[name]
        package, _, leaf = name.rpartition(".")
        parent, module = _own_module(package), type(sys)(name)
        stem = f"{_PARENT}/{name.replace('.', '/')}"
        if code := _code(name, stem):
            module.__file__ = f"{stem}.py"
        elif code := _code(name, f"{stem}/__init__"):
            module.__file__, module.__path__ = f"{stem}/__init__.py", [stem]
        else:  # an extension module
            builtins.__import__(name)
            return sys.modules[name]
        vars(module)["__builtins__"] = _BUILTINS
        sys.modules[name] = module
        try:
            exec(code, vars(module))
        except BaseException:
            del sys.modules[name]
            raise
        setattr(parent, leaf, module)
        if "__path__" not in vars(module):  # a package may be asked for further modules
            _finished[name] = module
        return module


def _code(name: str, stem: str) -> "CodeType | None":
    """Return the code of a source file, or None if there is no such file.

    Its compiled file is used if that passes Python's own test. Any other case is left to Python.
    """
    try:
        source = os.stat(f"{stem}.py")
    except OSError:
        return None
    folder, _, leaf = stem.rpartition("/")
    content = b"" if sys.flags.optimize or sys.pycache_prefix else _read(folder, leaf)
    stamp = (source.st_size << 32 | int(source.st_mtime) & 0xFFFFFFFF).to_bytes(8, "little")
    if content[:_HEADER_BYTES] != MAGIC_NUMBER + bytes(4) + stamp or len(content) == _LARGEST_FILE:
        return SourceFileLoader(name, f"{stem}.py").get_code(name)
    code: CodeType = marshal.loads(content[_HEADER_BYTES:])
    return code


def _read(folder: str, leaf: str) -> bytes:
    try:
        fd = os.open(f"{folder}/__pycache__/{leaf}{_SUFFIX}", os.O_RDONLY)
    except OSError:
        return b""
    try:
        return os.read(fd, _LARGEST_FILE)
    finally:
        os.close(fd)
