"""The built-in proxy's decisions, as pure functions of hosts, ports and addresses."""

from collections.abc import Sequence
from contextlib import suppress
from ipaddress import IPv4Address, IPv6Address, ip_network

from pysbx._records import Denial, Remedy
from pysbx.plan.network.model import LOOPBACK_ADDRESSES, ProxyPlan
from pysbx.plan.network.secrets import Secret
from pysbx.policy.domains import Pattern, address_of, join_authority, parse_pattern
from pysbx.policy.urls import UrlRule, parse_url_rule
from pysbx.report.remedies import remedy

# What IANA's special-purpose registries do not call globally reachable, and multicast. Their few
# exceptions inside these blocks stay local: they are anycast, so the nearest router may answer, or
# they name no server. Spelled out, because what ipaddress calls private changes between releases.
_LOCAL_IPV4 = tuple(
    ip_network(block)
    for block in (
        "0.0.0.0/8",
        "10.0.0.0/8",
        "100.64.0.0/10",
        "127.0.0.0/8",
        "168.63.129.16/32",  # Azure's metadata service, which only looks public
        "169.254.0.0/16",
        "172.16.0.0/12",
        "192.0.0.0/24",
        "192.0.2.0/24",
        "192.88.99.0/24",
        "192.168.0.0/16",
        "198.18.0.0/15",
        "198.51.100.0/24",
        "203.0.113.0/24",
        "224.0.0.0/3",
    )
)
_GLOBAL_IPV6 = ip_network("2000::/3")
_LOCAL_WITHIN_GLOBAL_IPV6 = tuple(map(ip_network, ("2001::/23", "2001:db8::/32", "3fff::/20")))
_NAT64 = ip_network("64:ff9b::/96")


class RefusedError(Exception):
    """The rules refuse a connection. The message is one line of ASCII, meant for the command."""

    def __init__(self, host: str, port: int | None, why: str, host_to_allow: str | None) -> None:
        self.target = join_authority(host, port)
        self._operation = "resolve" if port is None else "connect"
        self.why = why
        self.host_to_allow = host_to_allow
        self.remedy = None
        fix = ""
        if host_to_allow:
            # Without the port, the hint would open every service of a local machine.
            pattern = join_authority(host_to_allow, port if _is_nearby(host_to_allow) else None)
            self.remedy = remedy("allow_domains", pattern)
            fix = f"; allow it with {self.remedy.hint}"
        super().__init__(f"pysbx: {self.target} {why}{fix}")

    def as_denial(self) -> Denial:
        return network_denial(self._operation, self.target, self.why, self.remedy)


class RefusedRequestError(RefusedError):
    """The URL rules refuse a request. `request` is its method and its URL without the query."""

    def __init__(self, request: str) -> None:
        self.target, self.why, self.host_to_allow = request, "matches no --allow-url rule", None
        self.remedy = remedy("allow_urls", request.replace("*", "%2A"))
        Exception.__init__(self, f"pysbx: {request} {self.why}; allow it with {self.remedy.hint}")

    def as_denial(self) -> Denial:
        return network_denial("request", self.target, self.why, self.remedy)


def network_denial(operation: str, target: str, reason: str, fix: Remedy | None = None) -> Denial:
    return Denial._of("network", operation, target, fix, reason=reason)


class Rules:
    """Every host given to these methods has been normalised."""

    def __init__(self, plan: ProxyPlan) -> None:
        self._allowed = [parse_pattern(text) for text in plan.allow_domains]
        self._denied = [parse_pattern(text) for text in plan.deny_domains]
        self._granted_ports = plan.allow_ports
        self._defers = plan.defers
        self._urls = [parse_url_rule(text) for text in plan.allow_urls]
        self._secrets = [(parse_pattern(host), x) for x in plan.secrets for host in x.hosts]

    def allow(self, pattern: str) -> None:
        """Add an allow rule. Any thread may do so while another decides."""
        if (parsed := parse_pattern(pattern)) not in self._allowed:
            self._allowed.append(parsed)

    def is_granted_port(self, host: str, port: int) -> bool:
        """Whether this is an --allow-port, which a client may ask the proxy for as well."""
        return port in self._granted_ports and host in ("localhost", *LOOPBACK_ADDRESSES)

    def check_name(self, name: str) -> None:
        """Decide whether a name resolves inside, which it does if any port of it may be allowed."""
        if any(rule.port is None and rule.covers(name) for rule in self._denied):
            raise RefusedError(name, None, "matches a --deny-domain rule", None)
        patterns = (*self._wholly_allowed(name), *(rule.site for rule in self._urls))
        if not (self._defers or any(pattern.covers(name) for pattern in patterns)):
            raise RefusedError(name, None, "is not on the allow-list", name)

    def check_host(self, host: str, port: int) -> None:
        """Decide before any lookup, since a lookup alone can carry data out."""
        if self._is_denied(host, port):
            raise RefusedError(host, port, "matches a --deny-domain rule", None)
        patterns = (*self._wholly_allowed(host), *(rule.site for rule in self._urls))
        if self._defers or _permit(patterns, host, port):
            return
        if any(pattern.matches(host, port) for pattern in patterns):
            raise RefusedError(host, port, "is local, which a wildcard does not cover", host)
        raise RefusedError(host, port, "is not on the allow-list", host)

    def is_restricted(self, host: str, port: int) -> bool:
        """Whether only URL rules allow this, so that each request must be checked."""
        return bool(self.urls_for(host, port)) and not (
            _permit(self._wholly_allowed(host), host, port) or self.is_granted_port(host, port)
        )

    def urls_for(self, host: str, port: int) -> list[UrlRule]:
        return [rule for rule in self._urls if rule.site.matches(host, port)]

    def restricted_sites(self, port: int) -> list[Pattern]:
        """Return the patterns of the hosts that only URL rules allow on this port."""
        return [
            rule.site
            for rule in self._urls
            if rule.site.port == port and not self._covers_all_of(rule.site, port)
        ]

    def _covers_all_of(self, site: Pattern, port: int) -> bool:
        if not site.has_wildcard:
            return not self.is_restricted(site.host, port)
        # A domain rule that matches the wildcard itself matches whatever that stands for.
        texts = (site.host, site.host.removeprefix("**."))
        return all(_permit(self._allowed, text, port) for text in texts)

    def secrets_for(self, host: str, port: int) -> list[Secret]:
        return [secret for pattern, secret in self._secrets if _permit([pattern], host, port)]

    def loopback_name(self, address: str, port: int) -> str:
        """Return what a program probably called the loopback, given only its address."""
        names = (address, "localhost")
        inspected = [x for x in names if self.secrets_for(x, port) or self.urls_for(x, port)]
        return [*inspected, *(x for x in names if self._is_spelled_out(x, port)), address][0]

    def _wholly_allowed(self, host: str) -> list[Pattern]:
        if any(rule.site.covers(host) for rule in self._urls):
            return self._allowed
        return [*self._allowed, *(pattern for pattern, _ in self._secrets)]

    def check_addresses(self, host: str, port: int, addresses: Sequence[str]) -> list[str]:
        """Return those addresses of an accepted host that may be dialled."""
        if any(self._is_denied(address, port) for address in addresses):
            why = "resolves to an address that matches a --deny-domain rule"
            raise RefusedError(host, port, why, None)
        if host == "localhost" or address_of(host):  # accepted as what it is, not by a name
            return list(addresses)
        local = [address for address in addresses if is_local(address)]
        barred = [address for address in local if not self._is_spelled_out(address, port)]
        if local and barred == local:
            raise RefusedError(host, port, f"resolves to the local address {local[0]}", local[0])
        return [address for address in addresses if address not in barred]

    def _is_denied(self, host: str, port: int) -> bool:
        spellings = [host]
        if embedded := _embedded_ipv4(address_of(host)):
            spellings.append(str(embedded))
        return any(rule.matches(text, port) for rule in self._denied for text in spellings)

    def _is_spelled_out(self, host: str, port: int) -> bool:
        return any(pattern.spells_out(host, port) for pattern in self._wholly_allowed(host))


def _permit(patterns: Sequence[Pattern], host: str, port: int) -> bool:
    test = Pattern.spells_out if _is_nearby(host) else Pattern.matches
    return any(test(pattern, host, port) for pattern in patterns)


def is_loopback(host: str) -> bool:
    """Whether a host is this machine, whatever a resolver might say."""
    address = address_of(host)
    return address.is_loopback if address else fixed_addresses(host) is not None


def is_local(host: str) -> bool:
    """Whether a host is a literal address that is not on the public internet."""
    address = address_of(host)
    address = _embedded_ipv4(address) or address
    if isinstance(address, IPv6Address):
        is_special = any(address in block for block in _LOCAL_WITHIN_GLOBAL_IPV6)
        return is_special or address not in _GLOBAL_IPV6
    return address is not None and any(address in block for block in _LOCAL_IPV4)


def fixed_addresses(host: str) -> tuple[str, ...] | None:
    """Return the addresses of a host that needs no resolver, or None."""
    if host == "localhost" or host.endswith(".localhost"):
        return LOOPBACK_ADDRESSES
    return (host,) if address_of(host) else None


def skips_upstream(no_proxy: str, host: str, port: int) -> bool:
    """Whether NO_PROXY names this host: by `*`, a domain, an address or a CIDR block."""
    address = address_of(host)
    for entry in no_proxy.replace(",", " ").split():
        with suppress(ValueError):
            if address and "/" in entry:
                if address in ip_network(entry, strict=False):
                    return True
                continue
            pattern = parse_pattern(entry.removeprefix("*.").removeprefix("."))
            with_subdomains = pattern if address else pattern._replace(host=f"**.{pattern.host}")
            if with_subdomains.matches(host, port):
                return True
    return False


def _is_nearby(host: str) -> bool:
    return host == "localhost" or is_local(host)


def _embedded_ipv4(address: IPv4Address | IPv6Address | None) -> IPv4Address | None:
    if not isinstance(address, IPv6Address):
        return None
    if address in _NAT64:
        return IPv4Address(address.packed[-4:])
    if address.teredo:
        return address.teredo[1]
    return address.ipv4_mapped or address.sixtofour
