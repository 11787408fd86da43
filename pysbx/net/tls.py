"""TLS to a site, for a client that asks for an https:// URL instead of a tunnel."""

import errno
import ssl
from collections.abc import Sequence
from contextlib import suppress

from pysbx.net.loop import READ, WRITE, Loop
from pysbx.net.stream import CHUNK_BYTES, Stream, handshake_deadline
from pysbx.net.threads import Threads


class UntrustedError(Exception):
    """The site's certificate does not hold. The message is OpenSSL's reason."""


class TlsStream(Stream):
    is_plain = False

    def receive_some(self, limit: int = CHUNK_BYTES) -> bytes | None:
        try:
            return self.socket.recv(limit)
        except (ssl.SSLWantReadError, ssl.SSLWantWriteError):
            return None

    def send_some(self, data: bytes | bytearray | memoryview) -> int:
        try:
            return self.socket.send(data)
        except (ssl.SSLWantReadError, ssl.SSLWantWriteError):
            return 0


class Tls:
    def __init__(self, loop: Loop, certificate_files: Sequence[str]) -> None:
        self._certificate_files = certificate_files
        self._loader = Threads(loop, "pysbx-certificates", 1)
        self._context: ssl.SSLContext | None = None

    async def secure(self, stream: Stream, host: str) -> TlsStream:
        """Shake hands over a connection that is ours from here on, whatever happens."""
        with stream.socket:
            if self._context is None:
                await self._loader.run(self._load)
            assert self._context
            # As bytes, so that the standard library does not apply its older IDNA on top.
            connection = self._context.wrap_socket(
                stream.socket, server_hostname=host.encode(), do_handshake_on_connect=False
            )
        try:
            await _shake_hands(stream.loop, connection)
            return TlsStream(stream.loop, connection)
        except BaseException:
            connection.close()
            raise

    def _load(self) -> None:
        if self._context:
            return
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.set_default_verify_paths()
        for path in self._certificate_files:
            with suppress(OSError):  # as Node goes on without a file that it cannot use
                context.load_verify_locations(path)
        self._context = context


async def _shake_hands(loop: Loop, connection: ssl.SSLSocket) -> None:
    deadline = handshake_deadline()
    while True:
        try:
            connection.do_handshake()
        except ssl.SSLWantReadError:
            await loop.until_ready(connection.fileno(), READ, deadline)
        except ssl.SSLWantWriteError:
            await loop.until_ready(connection.fileno(), WRITE, deadline)
        except ssl.SSLCertVerificationError as error:
            raise UntrustedError(error.verify_message) from None
        except ssl.SSLError:
            raise OSError(errno.EPROTO, "the TLS handshake failed") from None
        else:
            return
