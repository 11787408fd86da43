"""The secrets of a plan. A plan is shown and copied, so it has stand-ins and never a value."""

import hashlib
import os
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from pysbx._errors import ProfileError

# A shorter one would turn up in answers by chance, and those would be changed.
MIN_SECRET_BYTES = 8
MAX_SECRET_BYTES = 8192

_MARK = b"pysbx"
_MIN_MARKED_BYTES = 24
_LETTERS = (b"abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789" * 5)[:256]


class Secret(NamedTuple):
    name: str
    hosts: tuple[str, ...]  # patterns
    stand_in: bytes  # as long as the value
    salt: bytes
    fingerprint: bytes  # tells whether a later caller has the same value

    def real_value(self) -> bytes:
        """Return the value, which only the environment of the process that plans has."""
        value = os.environb.get(self.name.encode(), b"")
        if not self._is(value):
            raise ProfileError(f"${self.name} changed during the launch.", fix="start it again")
        return value

    def require_the_same(self, variables: Mapping[bytes, bytes]) -> None:
        """Raise if a later caller has another value, since the first one's would be sent."""
        value = variables.get(self.name.encode())
        if value and value != self.stand_in and not self._is(value):
            raise ProfileError(
                f"${self.name} has another value than the secret that this sandbox started with.",
                fix=f"start a new sandbox or session for the new value, or unset {self.name}",
            )

    def conceal(self, texts: list[bytes], *environments: Mapping[bytes, bytes]) -> list[bytes]:
        """Put the stand-in into a command's arguments or variables, wherever the value is.

        The value is found in the caller's `environments`, under any name.
        """
        for variables in environments:
            self.require_the_same(variables)
            for value in filter(self._is, variables.values()):
                texts = [text.replace(value, self.stand_in) for text in texts]
        return texts

    def _is(self, value: bytes) -> bool:
        is_as_long = len(value) == len(self.stand_in)
        return is_as_long and _fingerprint(self.salt, value) == self.fingerprint


def plan_secrets(rules: Iterable[str]) -> tuple[Secret, ...]:
    hosts: dict[str, list[str]] = {}
    for name, _, host in (rule.partition("@") for rule in rules):
        hosts.setdefault(name, []).append(host)
    secrets = []
    for name, patterns in hosts.items():
        value = _checked_value(name)
        stand_in, salt = stand_in_for(name, len(value)), os.urandom(16)
        secrets.append(Secret(name, tuple(patterns), stand_in, salt, _fingerprint(salt, value)))
    # The longest first, in case one contains another.
    return tuple(sorted(secrets, key=lambda each: -len(each.stand_in)))


def stand_in_for(name: str, length: int) -> bytes:
    """It is the same in every run, since programs remember a key. It owes nothing to the value."""
    mark = _MARK * (length >= _MIN_MARKED_BYTES)
    return mark + hashlib.shake_128(name.encode()).digest(length - len(mark)).translate(_LETTERS)


def _checked_value(name: str) -> bytes:
    value = os.environb.get(name.encode())
    if not value:
        raise ProfileError(
            f"--secret names ${name}, which is not set.", fix=f"export {name}, or drop that secret"
        )
    if not MIN_SECRET_BYTES <= len(value) <= MAX_SECRET_BYTES:
        problem = f"is not {MIN_SECRET_BYTES} to {MAX_SECRET_BYTES} bytes long"
    elif not (value.isascii() and value.decode().isprintable()) or value != value.strip():
        problem = "has a line break, a space at one end, or another byte that no header can carry"
    else:
        return value
    raise ProfileError(f"the secret in ${name} {problem}.", fix="check what the variable holds")


def _fingerprint(salt: bytes, value: bytes) -> bytes:
    return hashlib.sha256(salt + value).digest()
