"""Decides a request by the URL rules. What two servers could read differently is refused."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from urllib.parse import unquote_plus, unquote_to_bytes

from pysbx.policy.urls import UrlRule

MAX_PATH_BYTES = 8192
MAX_SEGMENTS = 128

# Frameworks let these replace the method, the path or the host that was checked.
_OVERRIDING = re.compile(
    rb"forwarded|x-host|.*method-override|x-(http-)?method|x-(original|rewrite|override)-.*"
    rb"|x-forwarded-(?!for$|proto$).*|x-http-.*-override"
)
_BAD_ESCAPE = re.compile(r"%(?![0-9A-Fa-f]{2})")
# After one decoding: what a second would change, or what some servers take for a separator.
_AMBIGUOUS = re.compile(r"%[0-9A-Fa-f]{2}|[\x00-\x1f\x7f\\;?#]")
_SEPARATORS = "/.%\\;?#"


class AmbiguousError(Exception):
    """The message says what is ambiguous, and quotes none of the request."""


def allows(rules: Sequence[UrlRule], method: str, target: str, names: Iterable[bytes]) -> bool:
    """Say whether one of a site's rules covers a request. `names` are those of its headers."""
    path, _, query = target.partition("?")
    if any(_OVERRIDING.fullmatch(name.lower().replace(b"_", b"-")) for name in names):
        raise AmbiguousError("it has a header that overrides the method, the path or the host")
    keys = (unquote_plus(field.partition("=")[0]) for field in re.split("[&;]", query))
    if any(re.fullmatch(r"(?i)\s*([_.]method|.*method[-_]override)(\[.*)?", key) for key in keys):
        raise AmbiguousError("its query overrides the method")
    readings = readings_of(path)
    return any(
        all(_matches(rule.path.split("/")[1:], segments) for segments in readings)
        for rule in rules
        if not rule.methods or method in rule.methods
    )


def readings_of(path: str) -> tuple[list[str], list[str]]:
    """Return a path's decoded segments, with %2F as part of a name and with it as a slash."""
    if len(path) > MAX_PATH_BYTES:
        raise AmbiguousError(f"its path is longer than {MAX_PATH_BYTES} bytes")
    if not path.startswith("/") or _BAD_ESCAPE.search(path):
        raise AmbiguousError("its path is not valid")
    try:
        segments = [unquote_to_bytes(each).decode() for each in path.split("/")[1:]]
    except UnicodeError:
        raise AmbiguousError("its path is not UTF-8") from None
    text = "/".join(segments)
    folded = unicodedata.normalize("NFKC", text)
    if _AMBIGUOUS.search(text) or any(folded.count(x) != text.count(x) for x in _SEPARATORS):
        raise AmbiguousError("its path has a character that servers read in different ways")
    split = text.split("/")
    if len(split) > MAX_SEGMENTS:
        raise AmbiguousError(f"its path has more than {MAX_SEGMENTS} segments")
    if not all(each.strip(". ") for each in (split if split[-1] else split[:-1])):
        raise AmbiguousError("its path has an empty segment or one of dots")
    return segments, split


def _matches(patterns: Sequence[str], segments: Sequence[str]) -> bool:
    places = {0}  # how many segments the patterns so far can have taken
    for pattern in patterns:
        if pattern == "**":
            places = set(range(min(places, default=len(segments) + 1), len(segments) + 1))
            continue
        glob = unquote_to_bytes(pattern.replace("*", "\0")).decode(errors="replace")
        glob = re.sub(r"[*?[]", r"[\g<0>]", glob).replace("\0", "*")
        # `*` stands for a name, so /users/* does not cover the listing at /users/.
        places = {
            at + 1
            for at in places
            if at < len(segments)
            and bool(segments[at]) == bool(glob)
            and fnmatchcase(segments[at], glob)
        }
    return len(segments) in places
