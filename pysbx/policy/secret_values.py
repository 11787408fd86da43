"""Tell a secret from a setting, by its name or by the shape of its value.

This runs at every launch of the agent profile, so it does without `re`, which is slow to import.
"""

import os
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

# These count anywhere in a name, as in PGPASSWORD. The words count only as whole words.
_PARTS = (
    *("PASSWORD", "PASSWD", "PASSPHRASE", "SECRET", "APIKEY", "CREDENTIAL", "EXTRAHEADER"),
    *("SSHPASS", "ACCESSKEY", "PRIVATEKEY", "AUTHKEY", "AUTHIDENT"),
)
_WORDS = frozenset(
    (
        *("KEY", "KEYS", "PASS", "PWD", "PAT", "AUTH", "AUTHORIZATION", "BEARER", "JWT"),
        *("COOKIE", "CREDS", "DSN", "WEBHOOK", "MNEMONIC"),
    )
)
_SECRET_PREFIXES = ("OP_SESSION", "BW_SESSION")
_HARMLESS_PREFIXES = ("GIT_CONFIG_KEY_", "SSH_AUTH_SOCK", "PYSBX_")
_HARMLESS_NAMES = (
    *("PWD", "CACHE-KEYS", "AUTH-TYPE", "CREDENTIAL-PROVIDER", "GLOBAL-CREDENTIAL-PROVIDERS"),
)
_SHORTEST_TOKEN = 20  # a URL's user name of this length is a token
_SWITCHES = ("true", "false", "")
_NAME_LETTERS = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-."

# These stand before a secret in a connection string, a header, an option or a URL.
_LEADS = (
    *("password=", "passwd=", ";pwd=", "; pwd=", "token=", "secret=", "accountkey=", "accesskey="),
    *("apikey=", "api_key=", "api-key=", "?key=", "&key=", "?sig=", "&sig=", "signature="),
    *("authorization:", "authorization=", "bearer ", "private key-----", "private key block"),
    *('"password":', '"private_key":', '"token":', '"auth":', '_secret":', '_token":'),
)
# With one of these in a URL, knowing the URL is all the proof that its server asks for.
_SECRET_URLS = ("://hooks.", "/webhook", ".webhook.", "/hooks/", "telegram.org/bot")
# How the tokens of well-known services start.
_TOKEN_STARTS = (
    *("ghp_", "gho_", "ghu_", "ghs_", "ghr_", "github_pat_", "glpat-", "glrt-", "gldt-", "npm_"),
    *("pypi-", "hf_", "sk-", "sk_live_", "sk_test_", "rk_live_", "whsec_", "xox", "xapp-", "AKIA"),
    *("ASIA", "AIza", "eyJ", "dop_v1_", "dckr_pat_", "shpat_", "gsk_", "xai-", "tskey-", "AGE-SEC"),
)
_SHORTEST_RANDOM = 24
_SHORTEST_HEX = 32
# A long number under one of these names identifies something, and opens nothing.
_DIGEST_WORDS = frozenset(
    (
        *("SHA", "SHA1", "SHA256", "SHA512", "MD5", "HASH", "DIGEST", "CHECKSUM", "SUM", "COMMIT"),
        *("REV", "REVISION", "REF", "HEAD", "BASE", "TAG", "VERSION", "ID", "UUID", "FINGERPRINT"),
    )
)
_WORD_BREAKS = str.maketrans(dict.fromkeys("\"'=:;,./\\@?&()[]{}<>|", " "))
_CLASSES = str.maketrans(_NAME_LETTERS[:62], "a" * 26 + "A" * 26 + "0" * 10)


def is_secret_name(name: str) -> bool:
    upper = name.upper()
    if upper in _HARMLESS_NAMES or upper.startswith(_HARMLESS_PREFIXES):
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
        host, _, path = tails[index].partition("/")
        if path.startswith("t/") and " " not in host:  # conda's https://host/t/TOKEN/channel
            tails[index] = f"{host}/{path[2:].partition('/')[2]}"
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


def may_hold_a_secret(text: str) -> bool:
    """Say whether any line of a settings file looks like a secret, whatever the file's format."""
    for line in text.splitlines():
        if holds_a_secret(line) or "sshpass" in line:
            return True
        if line.lstrip().startswith("[") and is_secret_name(line.strip(" \t[]")):
            return True
        for name, value in _assignments(line):
            is_switch = value.lower() in ("true", "false")
            if (is_secret_name(name) and not is_switch) or _is_a_bare_key(name, value):
                return True
    return False


def holds_a_secret(text: str) -> bool:
    """Say whether any part of a text has the shape of a credential."""
    lowered = f";{text.lower()}"
    if any(lead in lowered for lead in _LEADS):
        return True
    is_url = "://" in text
    if is_url and (without_passwords(text) != text or any(x in lowered for x in _SECRET_URLS)):
        return True
    # Temporary folders and package stores have random names.
    is_path = "/" in text and not is_url
    for word in text.translate(_WORD_BREAKS).split() if len(text) >= _SHORTEST_TOKEN else ():
        if len(word) < _SHORTEST_TOKEN:
            continue
        is_token = word.startswith(_TOKEN_STARTS) and _changes_of_class(word) > 3
        if is_token or (not is_path and _is_random(word)):
            return True
    return False


def _changes_of_class(word: str) -> int:
    """Count the steps to a capital or a digit, and from a digit. Words and names have few."""
    classes = word.translate(_CLASSES)
    return sum(map(classes.count, ("aA", "a0", "A0", "0a", "0A")))


def _is_random(word: str) -> bool:
    is_mixed = set(word.translate(_CLASSES)).issuperset("aA0")
    return len(word) >= _SHORTEST_RANDOM and is_mixed and _changes_of_class(word) * 4 > len(word)


def _is_a_bare_key(name: str, value: str) -> bool:
    """Say whether a whole value is a long number in base 16 or 64, and its name gives no reason."""
    if len(value) < _SHORTEST_HEX:
        return False
    if not value.strip("0123456789abcdefABCDEF"):
        return _DIGEST_WORDS.isdisjoint(_words(name))
    is_base64 = not value.strip(f"{_NAME_LETTERS[:62]}+/=") and value[0] != "/"
    return is_base64 and _is_random(value)


def shown_value(name: str, value: str) -> str | None:
    """Return a setting's value without the passwords in its URLs, or None if it is a secret."""
    if value.lower() in _SWITCHES:
        return value
    shown = without_passwords(value)
    is_secret = is_secret_name(name) or holds_a_secret(shown) or _is_a_bare_key(name, shown)
    return None if is_secret else shown


def is_secret_variable(name: str, value: str) -> bool:
    return is_secret_name(name) or holds_a_secret(value) or _is_a_bare_key(name, value)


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
                variables[name] = b""  # git stops if one of these, or its key, is missing
            elif name.startswith(b"GIT_CONFIG_KEY_"):
                variables[name] = os.fsencode(shown_value("", os.fsdecode(value)) or "pysbx.hidden")
            else:
                del variables[name]

    def _secrets(self, own: dict[bytes, bytes] | None) -> list[tuple[bytes, bytes]]:
        if own is None:
            own = os.environb._data.copy()  # type: ignore[attr-defined]
        found = [pair for pair in own.items() if _is_hidden(*pair, self.keep)]
        if b"GIT_CONFIG_COUNT" in own:  # each of these values has its name in another variable
            for name, value in own.items():
                key = own.get(name.replace(b"_VALUE_", b"_KEY_"), b"").rpartition(b".")[2]
                is_secret = key.lower() != b"signingkey" and is_secret_name(os.fsdecode(key))
                is_value = name.startswith(b"GIT_CONFIG_VALUE_") and (name, value) not in found
                if is_value and is_secret and not _is_kept(os.fsdecode(name), self.keep):
                    found.append((name, value))
        return found


@lru_cache(maxsize=4096)
def _is_hidden(name: bytes, value: bytes, keep: tuple[str, ...]) -> bool:
    text = os.fsdecode(name)
    return is_secret_variable(text, os.fsdecode(value)) and not _is_kept(text, keep)


def _is_kept(name: str, keep: tuple[str, ...]) -> bool:
    if not keep:
        return False
    from fnmatch import fnmatchcase  # which loading the profile has imported

    return any(fnmatchcase(name, pattern) for pattern in keep)
