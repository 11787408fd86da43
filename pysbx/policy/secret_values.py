"""Tell a secret from a setting, by its name or by the password in a URL.

This runs at every launch of the agent profile, so it does without `re`, which is slow to import.
"""

import os
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

# These count anywhere in a name, as in PGPASSWORD. The words count only as whole words.
_PARTS = ("PASSWORD", "PASSWD", "PASSPHRASE", "SECRET", "APIKEY", "CREDENTIAL", "EXTRAHEADER")
_WORDS = frozenset(
    (
        *("KEY", "KEYS", "PASS", "PWD", "PAT", "AUTH", "AUTHORIZATION", "BEARER", "JWT"),
        *("COOKIE", "CREDS", "DSN", "WEBHOOK", "MNEMONIC"),
    )
)
_SECRET_PREFIXES = ("OP_SESSION", "BW_SESSION")
_HARMLESS_PREFIXES = ("GIT_CONFIG_KEY_", "SSH_AUTH_SOCK", "PYSBX_")
_SHORTEST_TOKEN = 20  # a URL's user name of this length is a token
_SWITCHES = ("true", "false", "")
_NAME_LETTERS = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-."


def is_secret_name(name: str) -> bool:
    upper = name.upper()
    if upper == "PWD" or upper.startswith(_HARMLESS_PREFIXES):
        return False
    if upper.startswith(_SECRET_PREFIXES) or any(part in upper for part in _PARTS):
        return True
    return any(word in _WORDS or word.endswith("TOKEN") for word in _words(name))


def _words(name: str) -> list[str]:
    """Split snake_case, kebab-case, dotted.names and camelCase."""
    if not (name.isupper() or name.islower()):
        pairs = zip(f"_{name}", name, strict=False)
        name = "".join(f"_{b}" if a.islower() and b.isupper() else b for a, b in pairs)
    return name.upper().replace("-", "_").replace(".", "_").split("_")


def without_passwords(text: str) -> str:
    """Return a text whose URLs have no password or token before their host."""
    first, *tails = text.split("://")
    for index, tail in enumerate(tails):
        authority = tail.partition("/")[0].partition(" ")[0].partition("\n")[0]
        user = authority.rpartition("@")[0]
        if ":" in user or len(user) >= _SHORTEST_TOKEN:
            tails[index] = tail[len(user) + 1 :]
    return "://".join([first, *tails])


def _assignments(line: str) -> Iterator[tuple[str, str]]:
    """Yield the name and the rest of the line for each `name = value` or `name: value` in it."""
    if "=" not in line and "://" not in line:
        line = line.replace(":", "=")
    pieces = line.replace(": ", "=").split("=")
    for index, piece in enumerate(pieces[:-1]):
        before = piece.rstrip(" \t\"'")
        name = before[len(before.rstrip(_NAME_LETTERS)) :]
        yield name, pieces[index + 1].strip(" \t\r\n\"',")


def _sets_a_secret(line: str, harmless: tuple[str, ...] = ()) -> bool:
    continues = line.rstrip().endswith(('"""', "'''", '="'))
    return any(
        (continues or value.lower() not in _SWITCHES)
        and name.lower() not in harmless
        and is_secret_name(name)
        for name, value in _assignments(line)
    )


def without_secrets(text: str, harmless: tuple[str, ...] = ()) -> str:
    """Return a settings file without the lines that set a secret, and without URLs' passwords.

    It serves INI, TOML, YAML, properties and .env files. A value may go on after a backslash, in
    quotes, or on lines that are indented further. `harmless` names never count as secrets.
    """
    kept = []
    lines = text.splitlines(keepends=True)[::-1]
    while lines:
        line = lines.pop()
        goes_on = bool(lines) and _indent(lines[-1]) > _indent(line)
        if not _sets_a_secret(f"{line.rstrip()} ." if goes_on else line, harmless):
            kept.append(line)
            continue
        quote = next((each for each in ('"""', "'''", '"') if line.count(each) % 2), None)
        while quote and lines and quote not in lines.pop():
            pass
        last = line
        while lines and (last.rstrip().endswith("\\") or _indent(lines[-1]) > _indent(line)):
            last = lines.pop()
    return without_passwords("".join(kept))


def _indent(line: str) -> int:
    return len(line) - len(line.lstrip()) if line.strip() else 0


def xml_without_secrets(text: str) -> str:
    """Return Maven's or NuGet's settings without the elements that hold a secret."""
    import re

    endings = "password|passphrase|master|token|secret|keys?|httpHeaders|credentials"
    element = rf"(?is)<([\w.-]{{0,40}}(?:{endings}))(?:\s*/>|[\s>].*?(?:</\1\s*>|\Z))"
    return without_passwords(re.sub(element, "", text))


def is_secret_variable(name: str, value: str) -> bool:
    if is_secret_name(name) or ("@" in value and without_passwords(value) != value):
        return True
    # A connection string, or options such as -Dhttp.proxyPassword=...
    lowered = value.lower()
    return any(f"{word}=" in lowered for word in ("password", "token", "secret")) or (
        "authorization:" in lowered
    )


class SecretVariables(NamedTuple):
    """Removes the launcher's own secrets. A value that a caller passes on purpose is not one."""

    keep: tuple[str, ...]  # patterns of names

    def names(self) -> list[str]:
        return sorted(os.fsdecode(name) for name, _ in self._secrets(None))

    def remove_from(
        self, variables: dict[bytes, bytes], own: dict[bytes, bytes] | None = None
    ) -> None:
        """`own` is the environment of the process that asks, if that is not this one."""
        for name, value in self._secrets(own):
            if variables.get(name) != value:
                continue
            if name.startswith(b"GIT_CONFIG_VALUE_"):
                variables[name] = b""  # git stops if one of these is missing
            else:
                del variables[name]

    def _secrets(self, own: dict[bytes, bytes] | None) -> list[tuple[bytes, bytes]]:
        if own is None:
            own = os.environb._data.copy()  # type: ignore[attr-defined]
        return [pair for pair in own.items() if _is_hidden(*pair, self.keep)]


@lru_cache(maxsize=4096)
def _is_hidden(name: bytes, value: bytes, keep: tuple[str, ...]) -> bool:
    if not is_secret_variable(text := os.fsdecode(name), os.fsdecode(value)):
        return False
    if not keep:
        return True
    from fnmatch import fnmatchcase  # which loading the profile has imported

    return not any(fnmatchcase(text, pattern) for pattern in keep)
