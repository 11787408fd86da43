"""A network plan as data: the listeners inside the sandbox, and where each one leads."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Literal, NamedTuple

from pysbx._errors import ProfileError

if TYPE_CHECKING:
    from pysbx.plan.network.secrets import Secret

LOOPBACK_ADDRESSES = ("127.0.0.1", "::1")


class Endpoint(NamedTuple):
    """A server that the launcher dials."""

    hosts: tuple[str, ...]  # tried in order
    port: int
    preamble: bytes = b""  # sent first on each connection; a secret


class Listener(NamedTuple):
    """A socket that stage two makes in the sandbox's namespace and hands out."""

    host: str
    port: int
    optional: bool  # skipped if the namespace has no such address
    leads_to: Endpoint | None  # None is the built-in proxy
    # The last two are UDP, and follow all others: for lookups, and for stage two's questions.
    kind: Literal["tcp", "dns", "questions"] = "tcp"


class Upstream(NamedTuple):
    """The caller's own proxy, which the built-in one chains to."""

    protocol: Literal["http", "socks5"]
    endpoint: Endpoint
    credentials: tuple[bytes, bytes] | None


class ProxyPlan(NamedTuple):
    """The settings of the built-in proxy."""

    allow_domains: tuple[str, ...]
    deny_domains: tuple[str, ...]
    allow_ports: tuple[int, ...]
    http_upstream: Upstream | None  # for plain HTTP
    tunnel_upstream: Upstream | None  # for all else
    no_proxy: str  # the hosts that skip the upstream
    on_connect: Callable[[str, int], object] | None = None  # decides what no rule covers
    certificate_files: tuple[str, ...] = ()  # trusted besides the system's, when it speaks TLS
    allow_urls: tuple[str, ...] = ()
    secrets: "tuple[Secret, ...]" = ()
    defers: bool = False  # it has no rules, and leaves every decision to the upstream

    @property
    def inspects(self) -> bool:
        return bool(self.allow_urls or self.secrets)


class Redirect(NamedTuple):
    """Stage two sends each TCP connection to the proxy, unless it is for the loopback."""

    port: int  # the proxy's
    loopback_ports: tuple[int, ...]  # these are redirected too, while nothing inside listens there


class NetworkPlan(NamedTuple):
    listeners: tuple[Listener, ...]
    publish_ports: tuple[int, ...]
    set_env: Mapping[str, str]
    unset_env: tuple[str, ...]  # never names one of set_env
    append_env: Mapping[str, str]  # joined with a space to the command's own value
    notes: tuple[str, ...] = ()
    proxy: ProxyPlan | None = None
    # Real paths of the host's files that show other content inside, read-only and the user's own.
    substitutes: tuple[tuple[str, bytes], ...] = ()
    redirect: Redirect | None = None
    # On a loopback that others share, each connection to a listener must start with this secret.
    key: str = ""
    trust_files: tuple[tuple[str, str], ...] = ()  # the substitutes to write instead, and where

    @property
    def secrets(self) -> "tuple[Secret, ...]":
        return self.proxy.secrets if self.proxy else ()

    def loopback_secrets(self) -> dict[int | None, str]:
        """Return each port of the loopback that gets a secret, with its name. None is all ports."""
        if not self.secrets:
            return {}
        from pysbx.policy.domains import address_of, parse_pattern

        return {
            port: secret.name
            for secret in self.secrets
            for host, port in map(parse_pattern, secret.hosts)
            if f".{host}".endswith(".localhost") or getattr(address_of(host), "is_loopback", False)
        }

    def refuse_a_secret_for(self, published: int | None) -> None:
        """Raise if a secret would be sent to a published port, where the command itself serves."""
        secrets = self.loopback_secrets()
        if name := secrets.get(None) or secrets.get(published):
            raise ProfileError(
                f"the command would receive the secret ${name} itself, on a published port.",
                fix=f"give the port of the real server, as in --secret {name}@localhost:PORT",
            )

    def substituting(self, more: Mapping[str, bytes]) -> "NetworkPlan":
        if not more:
            return self
        return self._replace(substitutes=tuple({**dict(self.substitutes), **more}.items()))

    def summary(self) -> dict[str, object]:
        """Return the plan as JSON data, without credentials or the values of variables."""
        return {
            "listeners": [
                {
                    "host": listener.host,
                    "port": listener.port,
                    "kind": listener.kind,
                    "optional": listener.optional,
                    "leads_to": f"port {listener.leads_to.port} of the host's loopback"
                    if listener.leads_to
                    else "the built-in proxy",
                }
                for listener in self.listeners
            ],
            "publish_ports": list(self.publish_ports),
            "set_env": sorted(self.set_env),
            "unset_env": sorted(self.unset_env),
            "append_env": sorted(self.append_env),
            "notes": list(self.notes),
        }
