"""The built-in proxy: HTTP and SOCKS5 on one port, told apart by the first byte."""

# Serving must import nothing, as the command runs by then, and these three load on first use.
import encodings.punycode  # noqa: F401
import fnmatch  # noqa: F401
from collections.abc import Callable
from functools import partial

import idna.uts46data  # noqa: F401

from pysbx._records import Denial
from pysbx.net import socks
from pysbx.net.http_proxy import serve_http
from pysbx.net.loop import Loop
from pysbx.net.relay import relay
from pysbx.net.router import Router
from pysbx.net.rules import RefusedError
from pysbx.net.stream import Stream, handshake_deadline
from pysbx.plan.network.model import ProxyPlan


class Proxy:
    def __init__(self, loop: Loop, plan: ProxyPlan, on_denial: Callable[[Denial], None]) -> None:
        self._router = Router(loop, plan, on_denial)

    def allow(self, pattern: str) -> None:
        self._router.rules.allow(pattern)

    async def serve(self, client: Stream) -> None:
        deadline = handshake_deadline()
        client.unread = await client.receive(deadline, 1)
        if client.unread == bytes([socks.VERSION]):
            await self._serve_socks(client, deadline)
        else:
            await serve_http(client, self._router, deadline)

    async def _serve_socks(self, client: Stream, deadline: float) -> None:
        read = partial(client.receive_exactly, deadline=deadline)
        if socks.NO_AUTHENTICATION not in await socks.read_methods(read):
            self._router.report_bad_request("the SOCKS client insists on logging in")
            await client.send(bytes([socks.VERSION, socks.NO_ACCEPTABLE_METHOD]), deadline)
            await client.hang_up()
            return
        await client.send(bytes([socks.VERSION, socks.NO_AUTHENTICATION]), deadline)
        try:
            server = await self._router.tunnel(*await socks.read_request(read))
        except socks.SocksError as error:
            self._router.report_bad_request(error.why)
            reply = error.reply
        except RefusedError:
            reply = socks.Reply.NOT_ALLOWED
        except ConnectionRefusedError:
            reply = socks.Reply.CONNECTION_REFUSED
        except OSError:
            reply = socks.Reply.HOST_UNREACHABLE
        else:
            with server:
                await client.send(socks.message(socks.Reply.SUCCEEDED))
                await relay(client, server)
            return
        await client.send(socks.message(reply))
        await client.hang_up()
