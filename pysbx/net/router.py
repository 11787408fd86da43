"""Turns a host and a port into a connection, if the rules allow one."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from http import HTTPStatus
from typing import TYPE_CHECKING

import h11

from pysbx._records import Denial
from pysbx.net import url_rules
from pysbx.net.approver import Approver
from pysbx.net.http_target import RequestError, Url
from pysbx.net.resolver import Resolver
from pysbx.net.rules import (
    RefusedError,
    RefusedRequestError,
    Rules,
    fixed_addresses,
    is_local,
    is_loopback,
    network_denial,
    skips_upstream,
)
from pysbx.net.stream import Stream, dial, handshake_deadline
from pysbx.net.tls import Tls
from pysbx.net.upstream import open_tunnel
from pysbx.net.waiter import Waiter
from pysbx.plan.network.model import LOOPBACK_ADDRESSES, ProxyPlan, Upstream

if TYPE_CHECKING:
    from pysbx.net.inspection import Inspection


class Router:
    """A method that raises RefusedError has reported it. Those that connect also raise OSError."""

    def __init__(
        self,
        waiter: Waiter,
        plan: ProxyPlan,
        on_denial: Callable[[Denial], None],
        on_reached: Callable[[str, int], None],
        inspection: "Inspection | None",
    ) -> None:
        self._waiter = waiter
        self._plan = plan
        self._on_denial = on_denial
        self._on_reached = on_reached
        self._values = inspection.values if inspection else {}
        self.rules = Rules(plan)
        self.tls = Tls(waiter, plan.certificate_files, inspection)
        self._approver = None if plan.on_connect is None else Approver(waiter, plan.on_connect)
        self._resolver = Resolver(waiter)

    def report_bad_request(self, why: str, target: str | None = None) -> None:
        """Report a request that is refused for its form, which no option would allow."""
        self._on_denial(network_denial("request", target or "the proxy", why))

    def resolves(self, name: str) -> bool:
        """Say whether a name gets an address inside."""
        return self._could_pass(lambda: self.rules.check_name(name))

    def may_try(self, host: str, port: int) -> bool:
        """Say whether a connection passes the rules that need no lookup and no question."""
        return self._could_pass(lambda: self.rules.check_host(host, port))

    def secrets_for(self, host: str, port: int) -> dict[bytes, bytes]:
        """Return the real values that this host may get, by their stand-ins."""
        return {x.stand_in: self._values[x.name] for x in self.rules.secrets_for(host, port)}

    async def check_hello(self, name: str, port: int) -> None:
        """Decide a name that a client gives in a tunnel to another host."""
        with self._reporting():
            await self._accept(name, port)
            if self.rules.is_restricted(name, port):
                raise RefusedError(name, port, "has URL rules, and must be reached by name", None)

    def check_request(self, url: Url, request: h11.Request) -> None:
        if not self.rules.is_restricted(url.host, url.port):
            return
        scheme, method = "https" if url.scheme == "https" else "http", request.method.decode()
        rules = [x for x in self.rules.urls_for(url.host, url.port) if x.scheme == scheme]
        try:
            if url_rules.allows(rules, method, url.path, (name for name, _ in request.headers)):
                return
        except url_rules.AmbiguousError as error:
            why = f"URL rules cannot decide the request: {error}"
            raise RequestError(HTTPStatus.FORBIDDEN, why, url.target) from None
        with self._reporting():
            path = url.path.partition("?")[0]
            raise RefusedRequestError(f"{method} {scheme}://{url.authority}{path}")

    async def tunnel(self, host: str, port: int) -> Stream:
        """Return a connection that reaches the host."""
        stream, upstream = await self._open(host, port, self._plan.tunnel_upstream)
        if upstream:
            await _through(stream, upstream, host, port)
        self._on_reached(host, port)
        return stream

    async def for_http(self, host: str, port: int) -> tuple[Stream, Upstream | None]:
        """Return a connection for one request, and the HTTP proxy at its other end, if any."""
        stream, upstream = await self._open(host, port, self._plan.http_upstream)
        if upstream and upstream.protocol != "http":
            await _through(stream, upstream, host, port)
            upstream = None
        self._on_reached(host, port)
        return stream, upstream

    async def _open(
        self, host: str, port: int, upstream: Upstream | None
    ) -> tuple[Stream, Upstream | None]:
        if self.rules.is_granted_port(host, port):
            return await self._dial(LOOPBACK_ADDRESSES, port), None
        if is_loopback(host) and self.rules.secrets_for(host, port):
            upstream = None  # which would see the secret in plain HTTP
        with self._reporting():
            await self._accept(host, port)
            if upstream and not skips_upstream(self._plan.no_proxy, host, port):
                self.rules.check_addresses(host, port, fixed_addresses(host) or ())
                return await self._dial_upstream(upstream), upstream
            # One lookup, and its checked answer is what gets dialled: no second chance to rebind.
            addresses = self.rules.check_addresses(host, port, await self._resolver.resolve(host))
            await self._refuse_a_second_name(host, port, addresses)
        return await self._dial(addresses, port), None

    async def _refuse_a_second_name(self, host: str, port: int, addresses: Sequence[str]) -> None:
        """Refuse a local server that has URL rules under another name.

        Its name needs a rule for its address too, and that rule must not undo the URL rules.
        """
        if not any(map(is_local, addresses)) or self.rules.is_restricted(host, port):
            return
        if not fixed_addresses(host):
            return  # another site on the same server, whose own rule allows it
        for site in self.rules.restricted_sites(port):
            # Where the host's addresses cannot be known, any may be one of them.
            try:
                theirs = None if site.has_wildcard else await self._resolver.resolve(site.host)
            except OSError:
                theirs = None
            if theirs is None or set(addresses) & set(theirs):
                verb = "may be" if theirs is None else "is"
                raise RefusedError(host, port, f"{verb} {site.host}, which has URL rules", None)

    async def _accept(self, host: str, port: int) -> None:
        try:
            self.rules.check_host(host, port)
        except RefusedError as refusal:
            if not self._may_be_approved(refusal):
                raise
            assert self._approver
            await self._approver.ask(host, port)

    def _could_pass(self, check: Callable[[], None]) -> bool:
        try:
            check()
        except RefusedError as refusal:
            if not self._may_be_approved(refusal):
                self._on_denial(refusal.as_denial())
                return False
        return True

    def _may_be_approved(self, refusal: RefusedError) -> bool:
        is_denied_by_rule = refusal.host_to_allow is None
        return self._approver is not None and not is_denied_by_rule

    @contextmanager
    def _reporting(self) -> Iterator[None]:
        try:
            yield
        except RefusedError as refusal:
            self._on_denial(refusal.as_denial())
            raise

    async def _dial(self, addresses: Sequence[str], port: int) -> Stream:
        return await dial(self._waiter, addresses, port, handshake_deadline())

    async def _dial_upstream(self, upstream: Upstream) -> Stream:
        endpoint = upstream.endpoint
        try:
            addresses = [x for host in endpoint.hosts for x in await self._resolver.resolve(host)]
            stream = await self._dial(addresses, endpoint.port)
        except OSError:
            raise OSError(0, "the upstream proxy cannot be reached") from None
        try:
            await stream.send(endpoint.preamble)
        except BaseException:
            stream.socket.close()
            raise
        return stream


async def _through(stream: Stream, upstream: Upstream, host: str, port: int) -> None:
    try:
        await open_tunnel(stream, upstream, host, port)
    except BaseException:
        stream.socket.close()
        raise
