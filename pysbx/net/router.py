"""Turns a host and a port into a connection, if the rules allow one."""

from collections.abc import Callable, Sequence

from pysbx._records import Denial
from pysbx.net.approver import Approver
from pysbx.net.loop import Loop
from pysbx.net.resolver import Resolver
from pysbx.net.rules import RefusedError, Rules, fixed_addresses, network_denial, skips_upstream
from pysbx.net.stream import Stream, dial, handshake_deadline
from pysbx.net.tls import Tls
from pysbx.net.upstream import open_tunnel
from pysbx.plan.network.model import LOOPBACK_ADDRESSES, ProxyPlan, Upstream


class Router:
    """The methods that connect raise RefusedError, having reported it, or OSError."""

    def __init__(self, loop: Loop, plan: ProxyPlan, on_denial: Callable[[Denial], None]) -> None:
        self._loop = loop
        self._plan = plan
        self._on_denial = on_denial
        self.rules = Rules(plan)
        self._approver = None if plan.on_connect is None else Approver(loop, plan.on_connect)
        self._resolver = Resolver(loop)
        self._tls = Tls(loop, plan.certificate_files)

    def report_bad_request(self, why: str, target: str | None = None) -> None:
        """Report a request that is refused for its form, which no option would allow."""
        self._on_denial(network_denial("request", target or "the proxy", why))

    async def tunnel(self, host: str, port: int) -> Stream:
        """Return a connection that reaches the host."""
        stream, upstream = await self._open(host, port, self._plan.tunnel_upstream)
        return await _through(stream, upstream, host, port) if upstream else stream

    async def for_http(self, host: str, port: int) -> tuple[Stream, Upstream | None]:
        """Return a connection for one request, and the HTTP proxy at its other end, if any."""
        stream, upstream = await self._open(host, port, self._plan.http_upstream)
        if upstream and upstream.protocol != "http":
            return await _through(stream, upstream, host, port), None
        return stream, upstream

    async def for_https(self, host: str, port: int) -> Stream:
        """Return a TLS connection to the host, or raise UntrustedError."""
        return await self._tls.secure(await self.tunnel(host, port), host)

    async def _open(
        self, host: str, port: int, upstream: Upstream | None
    ) -> tuple[Stream, Upstream | None]:
        if self.rules.is_granted_port(host, port):
            return await self._dial(LOOPBACK_ADDRESSES, port), None
        try:
            await self._accept(host, port)
            if upstream and not skips_upstream(self._plan.no_proxy, host, port):
                self.rules.check_addresses(host, port, fixed_addresses(host) or ())
                return await self._dial_upstream(upstream), upstream
            # One lookup, and its checked answer is what gets dialled: no second chance to rebind.
            addresses = self.rules.check_addresses(host, port, await self._resolver.resolve(host))
        except RefusedError as refusal:
            self._on_denial(refusal.as_denial())
            raise
        return await self._dial(addresses, port), None

    async def _accept(self, host: str, port: int) -> None:
        try:
            self.rules.check_host(host, port)
        except RefusedError as refusal:
            is_denied_by_rule = refusal.host_to_allow is None
            if is_denied_by_rule or self._approver is None:
                raise
            await self._approver.ask(host, port)

    async def _dial(self, addresses: Sequence[str], port: int) -> Stream:
        return await dial(self._loop, addresses, port, handshake_deadline())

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


async def _through(stream: Stream, upstream: Upstream, host: str, port: int) -> Stream:
    try:
        await open_tunnel(stream, upstream, host, port)
    except BaseException:
        stream.socket.close()
        raise
    return stream
