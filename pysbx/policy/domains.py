"""Host names and domain patterns: one spelling for each, and which pattern covers which host.

A launch with a domain rule reads it here, and most rules are plain names. So what the other cases
need is imported late. The proxy has loaded all of that before any client can reach it.
"""

from typing import TYPE_CHECKING, NamedTuple

from pysbx._errors import ProfileError

if TYPE_CHECKING:
    from ipaddress import IPv4Address, IPv6Address

MAX_NAME_LENGTH = 253

_DIGITS = frozenset("0123456789")
_HEX_DIGITS = _DIGITS | set("abcdef")
_OF_A_LABEL = _DIGITS | set("abcdefghijklmnopqrstuvwxyz_-")
_WILDCARDS = frozenset("*?")
_MAX_LABEL_LENGTH = 63
_MAX_PORT_DIGITS = 5


class Pattern(NamedTuple):
    host: str  # a normalised host, or a name with wildcards
    port: int | None  # None is every port

    @property
    def has_wildcard(self) -> bool:
        return not _WILDCARDS.isdisjoint(self.host)

    def matches(self, host: str, port: int) -> bool:
        return self.port in (None, port) and self.covers(host)

    def covers(self, host: str) -> bool:
        """Whether the pattern matches a host on some port."""
        if not self.has_wildcard:
            return self.host == host
        from fnmatch import fnmatchcase

        # 192.0.2.* means addresses, and anybody can own the name 192.0.2.example.org.
        if self.host.translate(dict.fromkeys(b".*?")).isdecimal() and address_of(host) is None:
            return False
        if self.host.startswith("**."):
            apex = self.host.removeprefix("**.")
            return fnmatchcase(host, apex) or fnmatchcase(host, f"*.{apex}")
        return fnmatchcase(host, self.host)

    def spells_out(self, host: str, port: int) -> bool:
        """Whether the pattern matches without the help of a wildcard."""
        return self.host == host and self.port in (None, port)


def check_pattern(text: str, *, deny: bool) -> str:
    """Return the normalised form of an --allow-domain or --deny-domain value."""
    option = "--deny-domain" if deny else "--allow-domain"
    try:
        pattern = parse_pattern(text)
    except ValueError as error:
        raise ProfileError(
            f"{option} {text!r} is not a domain pattern: {error}.",
            fix="give a host with no scheme or path, such as example.org, '*.example.org', "
            "'**.example.org' or example.org:443",
        ) from None
    if deny and pattern == ("*", None):
        raise ProfileError(
            "--deny-domain '*' would refuse every host, the allowed ones too.",
            fix="leave it out: whatever --allow-domain does not name is refused already",
        )
    return join_authority(*pattern)


def parse_pattern(text: str) -> Pattern:
    text = text.strip()
    is_bare_ipv6 = text.count(":") > 1 and "[" not in text
    host, port = (text, None) if is_bare_ipv6 else split_authority(text)
    if not _wildcards_in(host):
        return Pattern(normalise_host(host), port)
    name = _to_ascii(host)
    if _wildcards_in(name) != _wildcards_in(host):
        raise ValueError("it has a character that only looks like a wildcard")
    if any(label.startswith("xn--") and _wildcards_in(label) for label in name.split(".")):
        raise ValueError("a wildcard cannot stand for part of an international label")
    _check_name(name.replace("*", "w").replace("?", "w"))
    return Pattern(name if name.strip("*") else "*", port)


def normalise_host(text: str) -> str:
    """Return the one spelling that is matched, reported and resolved, or raise ValueError.

    Names come back as lower-case ASCII with no trailing dot, and addresses in their shortest
    form with no brackets.
    """
    if ":" in text:
        return _normalise_ipv6(text)
    name = _to_ascii(text)
    # Only IPv4: IDNA turns full-width colons into real ones, which would be a second spelling.
    if ":" in name or address_of(name) is None:
        _check_name(name)
    return name


def address_of(host: str) -> "IPv4Address | IPv6Address | None":
    """Return the address that a host spells, or None for a name."""
    if ":" not in host and host[-1:] not in _DIGITS:
        return None
    import ipaddress

    try:
        return ipaddress.ip_address(host)
    except ValueError:
        return None


def split_authority(text: str) -> tuple[str, int | None]:
    """Split `host[:port]` or `[ipv6][:port]`. The host is not checked."""
    has_port = ":" in text and not text.endswith("]")
    host, _, digits = text.rpartition(":") if has_port else (text, "", "")
    is_bracketed = host.startswith("[") and host.endswith("]")
    host = host[1:-1] if is_bracketed else host
    is_port = 0 < len(digits) <= _MAX_PORT_DIGITS and _DIGITS.issuperset(digits)
    if "[" in host or "]" in host or (":" in host) != is_bracketed or (has_port and not is_port):
        raise ValueError("it is not of the form HOST or HOST:PORT")
    port = int(digits) if has_port else None
    if port is not None and not 0 < port < 65536:
        raise ValueError("the port is not between 1 and 65535")
    return host, port


def join_authority(host: str, port: int | None) -> str:
    bracketed = f"[{host}]" if ":" in host else host
    return bracketed if port is None else f"{bracketed}:{port}"


def _normalise_ipv6(text: str) -> str:
    address = address_of(text)
    if address is None or address.version != 6 or address.scope_id:
        raise ValueError("it is neither a host name nor an IP address")
    return str(address.ipv4_mapped or address)


def _to_ascii(name: str) -> str:
    if len(name) > MAX_NAME_LENGTH + 1:
        raise ValueError("the name is too long")
    if not name.isascii():
        import idna

        # Label by label, because IDNA would refuse the underscores and wildcards in the others.
        try:
            labels = idna.uts46_remap(name, std3_rules=False).split(".")
            name = ".".join(x if x.isascii() else idna.alabel(x).decode() for x in labels)
        except ValueError:
            raise ValueError("it is not a valid international name") from None
    return name.lower().removesuffix(".")


def _check_name(name: str) -> None:
    labels = name.split(".")
    if len(name) > MAX_NAME_LENGTH:
        raise ValueError("the name is too long")
    if name.startswith("-") or not all(map(_is_label, labels)):
        raise ValueError("each label must be 1 to 63 letters, digits, hyphens or underscores")
    # Resolvers read 127.1, 0x7f.1 and 2130706433 as addresses, so they must not pass for names.
    last = labels[-1]
    if _DIGITS.issuperset(last) or (last.startswith("0x") and _HEX_DIGITS.issuperset(last[2:])):
        raise ValueError("it ends in a number but is not a plain IPv4 address")


def _is_label(text: str) -> bool:
    return 0 < len(text) <= _MAX_LABEL_LENGTH and _OF_A_LABEL.issuperset(text)


def _wildcards_in(text: str) -> list[str]:
    return [each for each in text if each in _WILDCARDS]
