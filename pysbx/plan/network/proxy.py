"""The `proxy` mode: the built-in proxy if there are domain rules, else a bridge to the caller's."""

import itertools
import os
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, NamedTuple

from pysbx._errors import ProfileError
from pysbx.plan.network import clients, host_files, trust
from pysbx.plan.network.model import (
    LOOPBACK_ADDRESSES,
    Endpoint,
    Listener,
    NetworkPlan,
    ProxyPlan,
    Redirect,
    Upstream,
)
from pysbx.policy.domains import Pattern, normalise_host, parse_pattern
from pysbx.policy.model import Network

if TYPE_CHECKING:
    from urllib.parse import SplitResult

ATTRIBUTION_VARIABLE = "CODEX_NETWORK_PROXY_ATTRIBUTION"
# Above the kernel's ephemeral range, so a command's own connections never want these.
FIRST_INSIDE_PORT = 61000

_ATTRIBUTION_MAGIC = b"\0CDXPXY1"
_DNS_PORT = 53
_MAX_TOKEN_BYTES = 128
_MAX_SOCKS_CREDENTIAL_BYTES = 255
_DEFAULT_PORTS = {"https": 443, "socks4": 1080, "socks4a": 1080, "socks5": 1080, "socks5h": 1080}
_LOOPBACK_HOSTS = {"localhost": LOOPBACK_ADDRESSES, "127.0.0.1": ("127.0.0.1",), "::1": ("::1",)}


class _ProxyUrl(NamedTuple):
    parts: "SplitResult"
    host: str
    port: int

    def moved_to(self, port: int) -> str:
        credentials, at, _ = self.parts.netloc.rpartition("@")
        moved = self.parts._replace(netloc=f"{credentials}{at}127.0.0.1:{port}")
        return moved.geturl().removeprefix("//")


def add_proxy(plan: NetworkPlan, network: Network, environ: Mapping[str, str]) -> NetworkPlan:
    if network.proxy_ports == ():
        note = "No proxy port is permitted, so nothing leads out."
        return plan._replace(unset_env=(ATTRIBUTION_VARIABLE,), notes=(note,))
    taken = {*network.allow_ports, *network.publish_ports}
    free_ports = (port for port in itertools.count(FIRST_INSIDE_PORT) if port not in taken)
    if network.has_rules:
        plan = _add_built_in(plan, network, environ, next(free_ports))
    else:
        plan = _add_bridges(plan, network, environ, free_ports)
        if network.proxy_ports is None:  # or else Codex's front end has set the clients up
            plan = _add_way_to_the_callers(plan, environ, next(free_ports))
    return plan._replace(unset_env=(*plan.unset_env, ATTRIBUTION_VARIABLE))


def _with_listeners(plan: NetworkPlan, proxy: ProxyPlan, port: int) -> NetworkPlan:
    """Add the built-in proxy, with what brings programs to it that know nothing of proxies."""
    patterns = _allowed_patterns(proxy)
    listeners = (
        Listener("127.0.0.1", port, False, None),
        Listener("127.0.0.1", _DNS_PORT, False, None, "dns"),
        Listener("127.0.0.1", port, False, None, "questions"),
    )
    ports = {each.port for each in patterns if each.host in _LOOPBACK_HOSTS and each.port}
    hosts = dict(plan.substitutes).get(os.path.realpath(host_files.HOSTS))
    files = host_files.for_the_proxys_names(hosts, lambda x: any(p.covers(x) for p in patterns))
    return plan.substituting(files)._replace(
        listeners=(*plan.listeners, *listeners),
        proxy=proxy,
        redirect=Redirect(port, tuple(sorted(ports))),
    )


def _allowed_patterns(proxy: ProxyPlan) -> list[Pattern]:
    texts = (*proxy.allow_domains, *(host for each in proxy.secrets for host in each.hosts))
    patterns = [*map(parse_pattern, texts)]
    if proxy.allow_urls:
        from pysbx.policy.urls import parse_url_rule

        patterns += [parse_url_rule(text).site for text in proxy.allow_urls]
    return patterns


def _add_way_to_the_callers(
    plan: NetworkPlan, environ: Mapping[str, str], port: int
) -> NetworkPlan:
    """Pass the connections of programs that ignore the variables to the caller's proxy too."""
    bridged = {
        name: environ[name] for name in (*plan.set_env, ATTRIBUTION_VARIABLE) if name in environ
    }
    try:
        http, tunnel = _upstream("http_proxy", bridged), _upstream("https_proxy", bridged)
    except ProfileError:  # it is of a kind that only its own clients speak
        return plan
    if not (http or tunnel):
        return plan
    proxy = ProxyPlan((), (), (), http or tunnel, tunnel or http, "", defers=True)
    return _with_listeners(plan, proxy, port)


def _add_bridges(
    plan: NetworkPlan, network: Network, environ: Mapping[str, str], free_ports: Iterator[int]
) -> NetworkPlan:
    inside_ports: dict[Endpoint, int] = {}
    rewritten = {}
    notes = ["The only way out is the caller's proxy, which decides what may be reached."]
    for name in clients.PROXY_VARIABLES:
        if not environ.get(name, "").strip():
            continue
        url = _parse_url(environ[name])
        if url is None or url.host not in _LOOPBACK_HOSTS:
            notes.append(f"{name} does not name a proxy on the loopback, so it leads nowhere.")
            continue
        if network.proxy_ports is not None and url.port not in network.proxy_ports:
            raise ProfileError(
                f"{name} names port {url.port}, which the managed network does not permit.",
                fix=f"add {url.port} to loopbackPorts, or unset {name}",
            )
        endpoint = _endpoint(url, environ)
        if endpoint not in inside_ports:
            inside_ports[endpoint] = next(free_ports)
        rewritten[name] = url.moved_to(inside_ports[endpoint])
    if not rewritten:
        raise ProfileError(
            "the proxy network has no way out: there is no domain rule, and no proxy variable "
            "names a proxy on this host's loopback.",
            fix="add --allow-domain HOST, or set HTTPS_PROXY=http://127.0.0.1:PORT",
        )
    bridges = (Listener("127.0.0.1", port, False, to) for to, port in inside_ports.items())
    return plan._replace(
        listeners=(*plan.listeners, *bridges), set_env=rewritten, notes=tuple(notes)
    )


def _add_built_in(
    plan: NetworkPlan, network: Network, environ: Mapping[str, str], port: int
) -> NetworkPlan:
    proxy = ProxyPlan(
        network.allow_domains,
        network.deny_domains,
        network.allow_ports,
        http_upstream=_upstream("http_proxy", environ),
        tunnel_upstream=_upstream("https_proxy", environ),
        no_proxy=environ.get("no_proxy") or environ.get("NO_PROXY", ""),
        on_connect=network.on_connect,
        certificate_files=tuple(filter(None, map(environ.get, trust.VARIABLES))),
        allow_urls=network.allow_urls,
    )
    if network.secrets:
        from pysbx.plan.network.secrets import plan_secrets

        proxy = proxy._replace(secrets=plan_secrets(network.secrets))
    notes = []
    if network.on_connect is not None:
        notes.append("A host that no rule covers is decided by on_connect.")
    if proxy.http_upstream or proxy.tunnel_upstream:
        notes.append(
            "The built-in proxy chains to the caller's upstream proxy. That one resolves the "
            "names, so only names and literal addresses are checked."
        )
    # A loopback name can mean the sandbox or the host, not both. Allowing it chooses the host.
    allowed = {pattern.host for pattern in _allowed_patterns(proxy)}
    notes += [
        f"For clients that use the proxy, {host} is outside the sandbox, not its own loopback."
        for host in _LOOPBACK_HOSTS
        if host in allowed
    ]
    settings = clients.variables_for(port, [x for x in _LOOPBACK_HOSTS if x not in allowed])
    settings |= {each.name: each.stand_in.decode() for each in proxy.secrets}
    plan = _with_listeners(plan, proxy, port)._replace(
        set_env=settings,
        unset_env=tuple(sorted(_revealing_variables(environ) - settings.keys())),
        notes=tuple(notes),
    )
    return trust.with_trust(plan) if proxy.inspects else plan


def _revealing_variables(environ: Mapping[str, str]) -> set[str]:
    """Return the names that could carry the caller's proxy inside."""
    known = {*clients.PROXY_VARIABLES, *clients.BYPASS_VARIABLES}
    urls = {name: _parse_url(environ[name]) for name in environ if "PROXY" in name.upper()}
    servers = {name: (url.host, url.port) for name, url in urls.items() if url}
    proxies = {servers[name] for name in servers if name.upper() in clients.PROXY_VARIABLES}
    # Tools have names of their own, such as CARGO_HTTP_PROXY, which only the value gives away.
    return known | {x for x in environ if x.upper() in known or servers.get(x) in proxies}


def _upstream(variable: str, environ: Mapping[str, str]) -> Upstream | None:
    names = (variable, variable.upper(), "all_proxy", "ALL_PROXY")
    name = next((name for name in names if environ.get(name, "").strip()), None)
    if name is None:
        return None
    # The value may hold a password, so the message never repeats it.
    unusable = ProfileError(
        f"the built-in proxy cannot chain to the proxy in {name}.",
        fix="set it to http://[USER:PASSWORD@]HOST:PORT or socks5h://[USER:PASSWORD@]HOST:PORT, "
        "or unset it to connect directly",
    )
    url = _parse_url(environ[name])
    if url is None or url.parts.scheme not in ("", "http", "socks5", "socks5h"):
        raise unusable
    try:
        endpoint = _endpoint(url._replace(host=normalise_host(url.host)), environ)
    except ValueError:
        raise unusable from None
    credentials = None
    if url.parts.username is not None:
        credentials = (_unquote(url.parts.username), _unquote(url.parts.password or ""))
    if not url.parts.scheme.startswith("socks"):
        return Upstream("http", endpoint, credentials)
    if any(len(part) > _MAX_SOCKS_CREDENTIAL_BYTES for part in credentials or ()):
        raise unusable
    return Upstream("socks5", endpoint, credentials)


def _parse_url(value: str) -> _ProxyUrl | None:
    from urllib.parse import urlsplit

    value = value.strip()
    try:
        parts = urlsplit(value if "://" in value else f"//{value}")
        port = _DEFAULT_PORTS.get(parts.scheme, 80) if parts.port is None else parts.port
    except ValueError:
        return None
    return _ProxyUrl(parts, parts.hostname, port) if parts.hostname and port else None


def _unquote(text: str) -> bytes:
    from urllib.parse import unquote_to_bytes

    return unquote_to_bytes(os.fsencode(text))


def _endpoint(url: _ProxyUrl, environ: Mapping[str, str]) -> Endpoint:
    if url.host not in _LOOPBACK_HOSTS:
        return Endpoint((url.host,), url.port)  # the token is not for other machines
    return Endpoint(_LOOPBACK_HOSTS[url.host], url.port, _attribution_frame(environ))


def _attribution_frame(environ: Mapping[str, str]) -> bytes:
    """Return the bytes that tell Codex's proxy which command a connection belongs to."""
    token = os.fsencode(environ.get(ATTRIBUTION_VARIABLE, ""))
    if len(token) > _MAX_TOKEN_BYTES:
        raise ProfileError(
            f"{ATTRIBUTION_VARIABLE} is longer than {_MAX_TOKEN_BYTES} bytes.",
            fix="set it to the token that the proxy issued, or unset it",
        )
    return _ATTRIBUTION_MAGIC + len(token).to_bytes(2, "big") + token if token else b""
