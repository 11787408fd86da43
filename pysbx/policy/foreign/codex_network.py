"""The network settings of Codex's config.toml."""

import re

from pysbx.policy.builtin import Base
from pysbx.policy.foreign.codex_tables import Layers
from pysbx.policy.foreign.translation import (
    Translation,
    cannot_enforce,
    refuse_an_upstream_proxy,
    refuse_unknown_keys,
)
from pysbx.policy.model import ALL_SOCKETS
from pysbx.policy.nodes import Node

_ALL_SOCKETS_KEY = "dangerously_allow_all_unix_sockets"
_READ = ("enabled", "domains", "unix_sockets", "mode", "allow_upstream_proxy", _ALL_SOCKETS_KEY)
_INSPECTING = ("mitm", "credential_broker")
# These say how clients talk to Codex's proxy, or widen what it allows.
_NO_RESTRICTION = (
    *("proxy_url", "socks_url", "enable_socks5", "enable_socks5_udp", "transparent_tcp"),
    *("allow_local_binding", "dangerously_allow_non_loopback_proxy"),
)


def read_network(base: Base, config: Node, own: Layers, is_open: bool, out: Translation) -> Base:
    """Return `base` with the network of a profile, whose tables are `own`.

    `is_open` says that the profile is Codex's full access, for which it starts no proxy.
    """
    feature = config.section("features")["network_proxy"]
    shared = [feature] if type(feature.value) is dict else []
    has_proxy = (feature["enabled"] if shared else feature).to(bool, False) and not is_open
    tables = Layers([*shared, *own.nodes])
    for table in tables.nodes:
        refuse_unknown_keys(table, *_READ, *_INSPECTING, *_NO_RESTRICTION)
    if not own["enabled"].is_true():
        return base
    _refuse_what_our_proxy_cannot_do(tables)
    domains = tables["domains"].members()
    for pattern, verdict in domains.items():
        key = f"{verdict.last.one_of('allow', 'deny')}_domains"
        out.add(key, re.sub(r"^([^:]*|\[.*\]):\d+$", r"\1", pattern), verdict.last)
    if domains and not has_proxy:
        words = "is enforced, though Codex obeys it only with features.network_proxy"
        out.note(tables["domains"].last, words)
    names_sockets = _read_sockets(tables, out)
    if has_proxy or domains:
        return base._replace(network="loopback", sockets_follow_network=False)
    return base._replace(network="on", sockets_follow_network=not names_sockets)


def _refuse_what_our_proxy_cannot_do(tables: Layers) -> None:
    inspection = "it needs a proxy that looks inside HTTPS, and pysbx's never does"
    if (mode := tables["mode"]).nodes and mode.last.one_of("full", "limited") == "limited":
        raise cannot_enforce(mode.last, inspection, 'use "full", which allows every HTTP method')
    for key in _INSPECTING:
        if tables[key].nodes and tables[key].last.value:
            raise cannot_enforce(tables[key].last, inspection, "remove it from a copy of the file")
    upstream = tables["allow_upstream_proxy"]
    if upstream.nodes and not upstream.is_true():
        refuse_an_upstream_proxy(upstream.last, "pysbx's proxy would connect through")


def _read_sockets(tables: Layers, out: Translation) -> bool:
    """Grant the allowed sockets, and say whether there is a list of them."""
    everything = tables[_ALL_SOCKETS_KEY]
    if everything.is_true():
        out.add("allow_sockets", ALL_SOCKETS, everything.last)
    listed = tables["unix_sockets"].members()
    for path, verdict in listed.items():
        if verdict.last.one_of("allow", "deny") == "allow":
            out.allow_socket(path, verdict.last)
        elif everything.is_true():
            why = f"{_ALL_SOCKETS_KEY} opens every socket"
            raise cannot_enforce(verdict.last, why, "list the sockets to allow instead")
    return bool(listed)
