"""Puts secrets into a request's authentication headers, and takes them out of what comes back."""

import base64
import binascii
import json
import re
import string
import zlib
from collections.abc import Iterator, Mapping
from urllib.parse import quote, quote_plus

from pysbx.net.http_peer import BadResponseError, Headers

PIECE_BYTES = 256 * 1024

_AUTHENTICATION = re.compile(
    # Not an author, and not an object's metadata, which a server would store for others to read.
    rb"(?!.*-meta-).*(auth(?!or(?!iz))|token|secret|(api|access|subscription)[-_]?key)",
    re.IGNORECASE,
)
_OF_TOKENS = (string.ascii_letters + string.digits + "+/=_.~%\\-").encode()
# By compressing it, or by fetching it a few bytes at a time.
_WOULD_HIDE_AN_ECHO = {b"accept-encoding", b"sec-websocket-extensions", b"range", b"request-range"}
_COMPRESSED = {b"gzip", b"x-gzip", b"deflate"}
_GZIP_OR_ZLIB = zlib.MAX_WBITS | 32


class Swap:
    """The secrets of one host, for one request and its answer.

    A stand-in is as long as its secret, so swapping changes no length that a header gives.
    """

    def __init__(self, values: Mapping[bytes, bytes], may_send: bool) -> None:
        """`values` leads from each stand-in to the real value."""
        self._values = values
        self._may_send = may_send
        self.was_withheld = False  # the request had a stand-in, and it stayed one
        found = dict(x for pair in values.items() for x in _spellings(*pair))
        # The longest first, in case one secret contains another.
        self._spellings = {real: found[real] for real in sorted(found, key=len, reverse=True)}
        self._alphabet = _OF_TOKENS + b"".join(self._spellings)
        self.held = b""

    def request_headers(self, headers: Headers) -> Headers:
        """Return the headers with the real values, asking for an answer that can be searched."""
        swapped = [(name, self._revealed(name, value)) for name, value in headers]
        if swapped != headers and not self._may_send:
            swapped, self.was_withheld = headers, True
        kept = [header for header in swapped if header[0].lower() not in _WOULD_HIDE_AN_ECHO]
        return [*kept, (b"Accept-Encoding", b"identity")]

    def hide(self, data: bytes) -> bytes:
        for real, stand_in in self._spellings.items():
            data = data.replace(real, stand_in)
        return data

    def is_in_name(self, name: bytes) -> bool:
        return any(real.lower() in name.lower() for real in self._spellings)

    def hide_in_stream(self, data: bytes) -> bytes:
        """Return what can be passed on of a stream's next bytes.

        The last word is held back, whatever it is. Holding back only the start of a secret would
        let the command guess it byte by byte, by watching what is delayed.
        """
        data = self.hide(self.held + data)
        tail = data[1 - max(map(len, self._spellings)) :]
        passed = len(data) - len(tail) + len(tail.rstrip(self._alphabet))
        self.held = data[passed:]
        return data[:passed]

    def end_stream(self) -> bytes:
        held, self.held = self.held, b""
        return held

    def _revealed(self, name: bytes, value: bytes) -> bytes:
        if not _AUTHENTICATION.match(name):
            return value
        scheme, token = (*value.split(None, 1), b"", b"")[:2]
        if scheme.lower() != b"basic":
            return self._with_real_values(value)
        # The server decodes this, so a value stands here unencoded only if it is a whole login.
        if b":" in _decoded(self._values.get(token, b"")):
            return scheme + b" " + self._values[token]
        login = _decoded(token)
        if (real := self._with_real_values(login)) == login:
            return value
        sent = base64.b64encode(real)
        self._spellings = {sent: base64.b64encode(login), **self._spellings}
        return scheme + b" " + sent

    def _with_real_values(self, text: bytes) -> bytes:
        for stand_in, real in self._values.items():
            text = text.replace(stand_in, real)
        return text


def _decoded(token: bytes) -> bytes:
    try:
        return base64.b64decode(token, validate=True)
    except binascii.Error:
        return b""


def _spellings(stand_in: bytes, real: bytes) -> Iterator[tuple[bytes, bytes]]:
    """Yield each way in which a server may quote a value, with a substitute of the same length."""
    text = real.decode()
    escaped = json.dumps(text)[1:-1]
    for spelling in (text, quote(text), quote_plus(text), escaped, escaped.replace("/", "\\/")):
        yield spelling.encode(), stand_in.ljust(len(spelling), b"_")
    # In base64 it looks different at each of three offsets. Its neighbours affect only the ends.
    for offset in range(3):
        middle = slice((offset * 4 + 2) // 3, (offset + len(real)) * 4 // 3)
        real_text, our_text = (base64.b64encode(bytes(offset) + x) for x in (real, stand_in))
        yield real_text[middle], our_text[middle]


class Inflater:
    """Unpacks a body that came compressed though it was not asked to, a bounded piece at a time."""

    def __init__(self, encodings: list[bytes]) -> None:
        if len(encodings) > 1 or encodings[0] not in _COMPRESSED:
            raise BadResponseError("the answer is in an encoding that could hide a secret")
        self._stream = zlib.decompressobj(_GZIP_OR_ZLIB)
        self._input = b""
        self._is_unfinished = self.has_more = False

    def add(self, data: bytes) -> None:
        self._input += data
        self._is_unfinished = self.has_more = True

    def take(self) -> bytes:
        if self._stream.eof:  # gzip may have several members
            self._stream = zlib.decompressobj(_GZIP_OR_ZLIB)
        try:
            piece = self._stream.decompress(self._input, PIECE_BYTES)
        except zlib.error:
            raise BadResponseError("the answer is not validly compressed") from None
        has_ended = self._stream.eof
        self._input = self._stream.unused_data if has_ended else self._stream.unconsumed_tail
        self.has_more = bool(self._input) or (len(piece) == PIECE_BYTES and not has_ended)
        self._is_unfinished = not has_ended
        return piece

    def require_end(self) -> None:
        if self._is_unfinished:
            raise BadResponseError("the compressed answer ends early")
