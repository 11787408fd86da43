"""Profiles and specs as bytes, for the other processes of a session."""

import _pickle  # `pickle` adds only a slower copy, and imports
import io
from types import MappingProxyType
from typing import Any

from pysbx.plan import backends
from pysbx.plan.network.model import ProxyPlan
from pysbx.policy.model import Network
from pysbx.server.wire import unreadable

_PICKLE_PROTOCOL = 5
_PLAIN_DATA = ("pysbx.paths.", "pysbx.policy.", "pysbx.plan.", __name__)
_BACKENDS = {
    each.name: each for each in vars(backends).values() if isinstance(each, backends.Backend)
}


def freeze(value: object) -> bytes:
    """Return a profile or a launch's spec as bytes, without its `on_connect`."""
    file = io.BytesIO()
    _Pickler(file, _PICKLE_PROTOCOL).dump(value)
    return file.getvalue()


def thaw(frozen: bytes) -> Any:
    try:
        return _Unpickler(io.BytesIO(frozen)).load()
    except Exception as error:  # as when pysbx was upgraded in place, and a class has changed
        raise unreadable() from error


class _Pickler(_pickle.Pickler):
    def reducer_override(self, value: object) -> Any:
        if isinstance(value, MappingProxyType):
            return _read_only, (dict(value),)
        if isinstance(value, backends.Backend):
            return _backend, (value.name,)
        if isinstance(value, Network | ProxyPlan) and value.on_connect:
            return type(value), tuple(value._replace(on_connect=_asks_the_owner))
        return NotImplemented


class _Unpickler(_pickle.Unpickler):
    def find_class(self, module: str, name: str) -> object:
        found = super().find_class(module, name) if module.startswith(_PLAIN_DATA) else None
        is_data = isinstance(found, type) and found.__module__ == module != __name__
        if not (is_data or found in (_read_only, _backend, _asks_the_owner)):
            raise _pickle.UnpicklingError(f"{module}.{name} is no part of a plan")
        return found


def _read_only(mapping: dict[object, object]) -> object:
    return MappingProxyType(mapping)


def _backend(name: str) -> backends.Backend:
    return _BACKENDS[name]


def _asks_the_owner(host: str, port: int) -> bool:
    """Stands for `on_connect` in a copy of a profile. Only the owner's proxy calls the real one."""
    return False
