"""The values of --allow-url and --secret: one spelling for each."""

from itertools import pairwise
from typing import NamedTuple

from pysbx._errors import ProfileError
from pysbx.policy.domains import Pattern, join_authority, parse_pattern

MAX_RULE_LENGTH = 2048

_DEFAULT_PORTS = {"http": 80, "https": 443}
_OF_A_VARIABLE = frozenset("ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_")


class UrlRule(NamedTuple):
    methods: tuple[str, ...]  # none is all
    scheme: str
    site: Pattern  # always with a port
    path: str

    def __str__(self) -> str:
        port = None if self.site.port == _DEFAULT_PORTS[self.scheme] else self.site.port
        url = f"{self.scheme}://{join_authority(self.site.host, port)}{self.path}"
        return f"{','.join(self.methods)} {url}".lstrip()


def check_url_rule(text: str) -> str:
    try:
        return str(parse_url_rule(text))
    except ValueError as error:
        raise ProfileError(
            f"--allow-url {text!r:.100} is not a URL rule: {error}.",
            fix="write one such as 'GET,HEAD https://api.example.org/repos/me/**'",
        ) from None


def parse_url_rule(text: str) -> UrlRule:
    if len(text) > MAX_RULE_LENGTH:
        raise ValueError(f"it is longer than {MAX_RULE_LENGTH} characters")
    *words, url = text.split() or [""]
    methods = tuple("".join(words).upper().split(",")) if words else ()
    if not all(each.isascii() and each.replace("-", "").isalpha() for each in methods):
        raise ValueError("only methods, with commas between them, may come before the URL")
    if any(not (a.endswith(",") or b.startswith(",")) for a, b in pairwise(words)):
        raise ValueError("methods need commas between them")
    scheme, _, rest = url.partition("://")
    if (scheme := scheme.lower()) not in _DEFAULT_PORTS:
        raise ValueError("it must start with http:// or https://")
    if "?" in rest or "#" in rest:
        raise ValueError("a rule cannot depend on a query or a fragment")
    authority, _, path = rest.partition("/")
    site = parse_pattern(authority)
    segments = path.split("/")
    if not all(each.strip(".") for each in (segments if segments[-1] else segments[:-1])):
        raise ValueError("its path has an empty segment or one of dots")
    if any("**" in each and each != "**" for each in segments):
        raise ValueError("** must be a whole segment")
    if not path.isprintable() or "%00" in path or "%2f" in path.lower():
        raise ValueError("its path has a control character or an encoded slash")
    return UrlRule(
        methods, scheme, Pattern(site.host, site.port or _DEFAULT_PORTS[scheme]), f"/{path}"
    )


def check_secret(text: str) -> str:
    """Return NAME@HOST, normalised. An error never quotes it: it may hold a value by mistake."""
    name, at, host = text.strip().partition("@")
    try:
        if not (at and name and _OF_A_VARIABLE.issuperset(name)):
            raise ValueError("it is not of the form NAME@HOST")
        pattern = parse_pattern(host)
        if not pattern.host.strip("*?."):
            raise ValueError("it would go to every host")
    except ValueError as error:
        raise ProfileError(
            f"this is not a secret's rule: {error}.",
            fix="give the variable's name and its host, such as API_TOKEN@api.example.org",
        ) from None
    return f"{name}@{join_authority(*pattern)}"
