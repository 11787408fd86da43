"""Asks the caller's own proxy for a tunnel.

The errors here reach the command, so they repeat nothing that names that proxy.
"""

import base64
import errno
from functools import partial

import h11

from pysbx.net import socks
from pysbx.net.http_peer import Headers, Peer
from pysbx.net.stream import Stream, handshake_deadline
from pysbx.plan.network.model import Upstream
from pysbx.policy.domains import join_authority

_PASSWORD_EXCHANGE_VERSION = 1


def authorization(upstream: Upstream) -> Headers:
    if upstream.credentials is None:
        return []
    return [(b"Proxy-Authorization", b"Basic " + base64.b64encode(b":".join(upstream.credentials)))]


async def open_tunnel(stream: Stream, upstream: Upstream, host: str, port: int) -> None:
    ask = _ask_http if upstream.protocol == "http" else _ask_socks
    try:
        await ask(stream, upstream, host, port)
    except (h11.RemoteProtocolError, socks.SocksError):
        raise _failure("gave no valid answer") from None


async def _ask_http(stream: Stream, upstream: Upstream, host: str, port: int) -> None:
    deadline = handshake_deadline()
    authority = join_authority(host, port).encode()
    peer = Peer(stream, h11.CLIENT)
    headers = [(b"Host", authority), *authorization(upstream)]
    peer.queue(h11.Request(method=b"CONNECT", target=authority, headers=headers))
    peer.queue(h11.EndOfMessage())
    await peer.send_queued(deadline)
    answer = await peer.read_head(deadline)
    if not isinstance(answer, h11.Response):
        raise _failure("gave no valid answer")
    if answer.status_code // 100 != 2:
        raise _failure(f"answered {answer.status_code}")
    peer.give_back_unread()


async def _ask_socks(stream: Stream, upstream: Upstream, host: str, port: int) -> None:
    deadline = handshake_deadline()
    read = partial(stream.receive_exactly, deadline=deadline)
    methods = [socks.NO_AUTHENTICATION, *([socks.PASSWORD] if upstream.credentials else [])]
    await stream.send(bytes([socks.VERSION, len(methods), *methods]), deadline)
    _, method = await read(2)
    if method not in methods:
        raise _failure("wants credentials that it was not given")
    if method == socks.PASSWORD:
        fields = b"".join(bytes([len(field)]) + field for field in upstream.credentials or ())
        await stream.send(bytes([_PASSWORD_EXCHANGE_VERSION]) + fields, deadline)
        _, status = await read(2)
        if status != socks.Reply.SUCCEEDED:
            raise _failure("refused the credentials")
    await stream.send(socks.message(socks.CONNECT, host, port), deadline)
    reply, _, _ = await socks.read_message(read)
    if reply != socks.Reply.SUCCEEDED:
        raise _failure(f"answered with SOCKS code {reply}")


def _failure(what: str) -> OSError:
    return OSError(errno.EPROTO, f"the upstream proxy {what}")
