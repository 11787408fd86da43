"""The `proxy` mode: the built-in proxy if there are domain rules, else a bridge to the caller's."""

import itertools
import os
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, NamedTuple

from pysbx._errors import ProfileError
from pysbx.plan.network import clients
from pysbx.plan.network.model import (
    LOOPBACK_ADDRESSES,
    Endpoint,
    Listener,
    NetworkPlan,
    ProxyPlan,
    Upstream,
)
from pysbx.policy.model import Network

if TYPE_CHECKING:
    from urllib.parse import SplitResult

ATTRIBUTION_VARIABLE = "CODEX_NETWORK_PROXY_ATTRIBUTION"
# Above the kernel's ephemeral range, so a command's own connections never want these.
FIRST_INSIDE_PORT = 61000

_ATTRIBUTION_MAGIC = b"\0CDXPXY1"
_CERTIFICATE_VARIABLES = ("SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS")
_MAX_TOKEN_BYTES = 128
_MAX_SOCKS_CREDENTIAL_BYTES = 255
_DEFAULT_PORTS = {"https": 443, "socks4": 1080, "socks4a": 1080, "socks5": 1080, "socks5h": 1080}
_LOOPBACK_HOSTS = {"localhost": LOOPBACK_ADDRESSES, "127.0.0.1": ("127.0.0.1",), "::1": ("::1",)}


class _ProxyUrl(NamedTuple):
    parts: "SplitResult"
    host: str
    port: int

    @property
    def http_port(self) -> int | None:
        return self.port if self.parts.scheme in ("", "http") else None

    def moved_to(self, port: int) -> str:
        credentials, at, _ = self.parts.netloc.rpartition("@")
        moved = self.parts._replace(netloc=f"{credentials}{at}127.0.0.1:{port}")
        return moved.geturl().removeprefix("//")


def add_proxy(
    plan: NetworkPlan,
    network: Network,
    environ: Mapping[str, str],
    is_readable: Callable[[str], bool],
) -> NetworkPlan:
    if network.proxy_ports == ():
        note = "No proxy port is permitted, so nothing leads out."
        return plan._replace(unset_env=(ATTRIBUTION_VARIABLE,), notes=(note,))
    taken = {*network.allow_ports, *network.publish_ports}
    free_ports = (port for port in itertools.count(FIRST_INSIDE_PORT) if port not in taken)
    if network.allow_domains or network.deny_domains or network.on_connect is not None:
        port = next(free_ports)
        plan = _add_built_in(plan, network, environ, port)
        http_ports: dict[str, int | None] = {"all_proxy": port}
    else:
        plan = _add_bridges(plan, network, environ, free_ports)
        urls = {name: _parse_url(value) for name, value in plan.set_env.items()}
        http_ports = {name: url.http_port for name, url in urls.items() if url}
    plan = plan._replace(unset_env=(*plan.unset_env, ATTRIBUTION_VARIABLE))
    if network.proxy_ports is not None:
        return plan  # Codex's front end has set up the clients as it wants them
    return clients.add_runtime_settings(plan, http_ports, environ, is_readable)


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
    from pysbx.policy.domains import parse_pattern

    proxy = ProxyPlan(
        network.allow_domains,
        network.deny_domains,
        network.allow_ports,
        http_upstream=_upstream("http_proxy", environ),
        tunnel_upstream=_upstream("https_proxy", environ),
        no_proxy=environ.get("no_proxy") or environ.get("NO_PROXY", ""),
        on_connect=network.on_connect,
        certificate_files=tuple(filter(None, map(environ.get, _CERTIFICATE_VARIABLES))),
    )
    notes = []
    if network.on_connect is not None:
        notes.append("A host that no rule covers is decided by on_connect.")
    if proxy.http_upstream or proxy.tunnel_upstream:
        notes.append(
            "The built-in proxy chains to the caller's upstream proxy. That one resolves the "
            "names, so only names and literal addresses are checked."
        )
    # A loopback name can mean the sandbox or the host, not both. Allowing it chooses the host.
    allowed = {parse_pattern(text).host for text in network.allow_domains}
    notes += [
        f"For clients that use the proxy, {host} is outside the sandbox, not its own loopback."
        for host in _LOOPBACK_HOSTS
        if host in allowed
    ]
    settings = clients.variables_for(port, [x for x in _LOOPBACK_HOSTS if x not in allowed])
    return plan._replace(
        listeners=(*plan.listeners, Listener("127.0.0.1", port, False, None)),
        set_env=settings,
        unset_env=tuple(sorted(_revealing_variables(environ) - settings.keys())),
        notes=tuple(notes),
        proxy=proxy,
    )


def _revealing_variables(environ: Mapping[str, str]) -> set[str]:
    """Return the names that could carry the caller's proxy inside."""
    known = {*clients.PROXY_VARIABLES, *clients.BYPASS_VARIABLES}
    urls = {name: _parse_url(environ[name]) for name in environ if "PROXY" in name.upper()}
    servers = {name: (url.host, url.port) for name, url in urls.items() if url}
    proxies = {servers[name] for name in servers if name.upper() in clients.PROXY_VARIABLES}
    # Tools have names of their own, such as CARGO_HTTP_PROXY, which only the value gives away.
    return known | {x for x in environ if x.upper() in known or servers.get(x) in proxies}


def _upstream(variable: str, environ: Mapping[str, str]) -> Upstream | None:
    from pysbx.policy.domains import normalise_host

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
