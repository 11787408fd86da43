"""Run-time stand-ins for `typing`, for the modules that `pysbx run` imports.

Importing `typing`, and compiling a constructor for each NamedTuple, would be a seventh of that
command's time. Type checkers see the real names.
"""

TYPE_CHECKING = False

if TYPE_CHECKING:
    from typing import Any, Literal, NamedTuple, NoReturn, Self
else:
    from operator import itemgetter

    Any = NoReturn = Self = object
    Literal = tuple  # for its indifference to what is between the brackets

    class NamedTuple(tuple):
        def __init_subclass__(cls):
            cls._fields = cls.__match_args__ = tuple(cls.__annotations__)
            cls._field_defaults = {name: vars(cls)[name] for name in vars(cls).keys() & cls._fields}
            for index, name in enumerate(cls._fields):
                setattr(cls, name, property(itemgetter(index)))

        def __new__(cls, *values, **named):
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

        def __getnewargs__(self):
            return tuple(self)

        def __repr__(self):
            fields = ", ".join(f"{name}={value!r}" for name, value in self._asdict().items())
            return f"{type(self).__name__}({fields})"

        def _asdict(self):
            return dict(zip(self._fields, self, strict=True))

        def _replace(self, **changes):
            return type(self)(**self._asdict() | changes)


__all__ = ["TYPE_CHECKING", "Any", "Literal", "NamedTuple", "NoReturn", "Self"]
