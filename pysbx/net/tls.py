"""TLS to a site, and to a client whose requests the proxy must read."""

import errno
import os
import ssl
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import TYPE_CHECKING

from pysbx._native.calls import memory_file
from pysbx.net.stream import Stream, handshake_deadline
from pysbx.net.threads import Threads
from pysbx.net.waiter import READ, WRITE, Waiter

if TYPE_CHECKING:
    from pysbx.net.inspection import Inspection

_KEPT_IDENTITIES = 64


class UntrustedError(Exception):
    """The site's certificate does not hold. The message is OpenSSL's reason."""


class Tls:
    """Both methods turn a stream into a TLS stream, in place."""

    def __init__(
        self, waiter: Waiter, certificate_files: Sequence[str], inspection: "Inspection | None"
    ) -> None:
        self._certificate_files = certificate_files
        self._inspection = inspection
        self._loader = Threads(waiter, "pysbx-certificates", 1)
        self._context: ssl.SSLContext | None = None
        self._context_for = lru_cache(_KEPT_IDENTITIES)(self._new_context_for)
        self._name_checks: dict[object, Callable[[str], bool]] = {}  # for each handshake under way

    async def connect(self, server: Stream, host: str) -> None:
        if self._context is None:
            await self._loader.run(self._load)
        assert self._context
        # As bytes, so that the standard library does not apply its older IDNA on top.
        server.socket = self._context.wrap_socket(
            server.socket, server_hostname=host.encode(), do_handshake_on_connect=False
        )
        await _shake_hands(server, server.socket)

    async def accept(self, client: Stream, host: str, is_name_right: Callable[[str], bool]) -> None:
        """Answer as `host`, unless `is_name_right` objects to the name in the client's hello."""
        client.socket = secure = self._context_for(host).wrap_socket(
            client.socket, server_side=True, do_handshake_on_connect=False
        )
        self._name_checks[secure] = is_name_right
        try:
            await _shake_hands(client, secure)
        finally:
            del self._name_checks[secure]

    def _check_name(self, secure: object, name: str | None, _: object) -> int | None:
        check = self._name_checks.get(secure)
        return None if check and (not name or check(name)) else ssl.ALERT_DESCRIPTION_ACCESS_DENIED

    def _new_context_for(self, host: str) -> ssl.SSLContext:
        assert self._inspection
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.set_alpn_protocols(["http/1.1"])
        context.sni_callback = self._check_name
        fd = memory_file(self._inspection.authority.identity_for(host))  # ssl takes only a path
        try:
            context.load_cert_chain(f"/proc/self/fd/{fd}")
        finally:
            os.close(fd)
        return context

    def _load(self) -> None:
        if self._context:
            return
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        if self._inspection is None:
            context.set_default_verify_paths()
            for path in self._certificate_files:
                with suppress(OSError):  # as Node goes on without a file that it cannot use
                    context.load_verify_locations(path)
        elif self._inspection.roots:
            context.load_verify_locations(cadata=self._inspection.roots)
        self._context = context


async def _shake_hands(stream: Stream, connection: ssl.SSLSocket) -> None:
    deadline = handshake_deadline()
    while True:
        try:
            connection.do_handshake()
        except ssl.SSLWantReadError:
            await stream.waiter.until_ready(stream.descriptor, READ, deadline)
        except ssl.SSLWantWriteError:
            await stream.waiter.until_ready(stream.descriptor, WRITE, deadline)
        except ssl.SSLCertVerificationError as error:
            raise UntrustedError(error.verify_message) from None
        except ssl.SSLError:
            raise OSError(errno.EPROTO, "the TLS handshake failed") from None
        else:
            return
