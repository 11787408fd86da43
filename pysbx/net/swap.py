"""Puts secrets into a request's authentication headers, and takes them out of what comes back."""

import base64
import binascii
import re
import string
import zlib
from collections.abc import Iterator, Mapping
from functools import lru_cache

from pysbx.net.http_peer import BadResponseError, Headers

PIECE_BYTES = 256 * 1024
# Servers quote the start of a bad header. Padding would move that cut into the secret.
MAX_BYTES_BESIDE = 96

_AUTHENTICATION = re.compile(
    # Not an author, and not an object's metadata, which a server would store for others to read.
    rb"(?!.*-meta-).*(auth(?!or(?!iz))|token|secret|(api|access|subscription)[-_]?key)",
    re.IGNORECASE,
)
_OF_TOKENS = (string.ascii_letters + string.digits + "+/=_.~%\\&#;-").encode()
# By compressing or recoding it, or by fetching it a few bytes at a time.
_WOULD_HIDE_AN_ECHO = re.compile(
    rb"(.*[-_])?(accept[-_](encoding|charset)|range)|sec-websocket-extensions", re.IGNORECASE
)
_UNLIKE_ASCII = re.compile(
    rb"charset\s*=[\s\"']*(x-)?(utf.?(7|16|32)|ucs|unicode|ibm|ebcdic|cp.?(0|37|500|1[01]))",
    re.IGNORECASE,
)
_ENTITIES = dict(zip(b"&<>\"'", (b"amp", b"lt", b"gt", b"quot", b"apos"), strict=True))
_LONGEST_ESCAPE = len("&#x002F;")
_SIGN = re.compile(rb"[^A-Za-z0-9_.-]")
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
        # The longest first, in case one secret contains another.
        pairs = sorted(values.items(), key=lambda pair: -len(pair[1]))
        self._quotations = [_Quotations(*pair) for pair in pairs]
        self._logins: dict[bytes, bytes] = {}  # as they were sent, and as the command gave them
        self._longest = max(each.longest for each in self._quotations)
        self._alphabet = _OF_TOKENS + b"".join(values.values())
        self.held = b""

    def request_headers(self, headers: Headers) -> Headers:
        """Return the headers with the real values, asking for an answer that can be searched."""
        swapped = [(name, self._revealed(name, value)) for name, value in headers]
        if swapped != headers and not self._may_send:
            swapped, self.was_withheld = headers, True
        kept = [header for header in swapped if not _WOULD_HIDE_AN_ECHO.fullmatch(header[0])]
        return [*kept, (b"Accept-Encoding", b"identity")]

    def hide(self, data: bytes) -> bytes:
        for sent, given in self._logins.items():
            data = data.replace(sent, given)
        for each in self._quotations:
            data = each.hide(data)
        return data

    def is_in_name(self, name: bytes) -> bool:
        in_any_case = any(real.lower() in name.lower() for real in self._values.values())
        return in_any_case or self.hide(name) != name

    def hide_in_stream(self, data: bytes) -> bytes:
        """Return what can be passed on of a stream's next bytes.

        The last word is held back, whatever it is. Holding back only the start of a secret would
        let the command guess it byte by byte, by watching what is delayed.
        """
        data = self.hide(self.held + data)
        tail = data[1 - self._longest :]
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
        self._logins[sent] = base64.b64encode(login)
        self._longest = max(self._longest, len(sent))
        return scheme + b" " + sent

    def _with_real_values(self, text: bytes) -> bytes:
        present = [stand_in for stand_in in self._values if stand_in in text]
        if len(text) - sum(map(len, present)) <= MAX_BYTES_BESIDE:
            for stand_in in present:
                text = text.replace(stand_in, self._values[stand_in])
        return text


def _decoded(token: bytes) -> bytes:
    try:
        return base64.b64decode(token, validate=True)
    except binascii.Error:
        return b""


class _Quotations:
    """The ways in which a server may quote one value. Each gets a substitute of the same length."""

    def __init__(self, stand_in: bytes, real: bytes) -> None:
        self._stand_in = stand_in
        self._word = max(_SIGN.split(real), key=len)  # no escaping changes it, and it is found fast
        self._escaped = _pattern_for(real)
        self._in_base64 = list(_in_base64(stand_in, real))
        escaped = len(real) + len(_SIGN.findall(real)) * _LONGEST_ESCAPE
        self.longest = max(escaped, *(len(text) for text, _ in self._in_base64))

    def hide(self, data: bytes) -> bytes:
        if self._word in data:
            data = self._escaped.sub(lambda x: self._stand_in.ljust(len(x[0]), b"_"), data)
        for real, ours in self._in_base64:
            data = data.replace(real, ours)
        return data


@lru_cache(maxsize=64)
def _pattern_for(real: bytes) -> re.Pattern[bytes]:
    """Match a value as it is, or as URLs, JSON or HTML have it. Servers escape different signs."""

    def ways(sign: re.Match[bytes]) -> bytes:
        code, plain = sign[0][0], re.escape(sign[0])
        entity = b"&(?:#0{0,3}%d|#x0{0,2}%x|%s);" % (code, code, _ENTITIES.get(code, b"(?!)"))
        for_a_space = rb"|\+" * (sign[0] == b" ")
        return rb"(?i:(?:%%|\\u00|\\x)%x|%s|\\?%s%s)" % (code, entity, plain, for_a_space)

    return re.compile(_SIGN.sub(ways, real).replace(b".", rb"\."))


def _in_base64(stand_in: bytes, real: bytes) -> Iterator[tuple[bytes, bytes]]:
    """Yield how both look at each of three offsets. Their neighbours affect only the ends."""
    for offset in range(3):
        middle = slice((offset * 4 + 2) // 3, (offset + len(real)) * 4 // 3)
        real_text, our_text = (base64.b64encode(bytes(offset) + x) for x in (real, stand_in))
        yield real_text[middle], our_text[middle]


def require_searchable_text(headers: Headers) -> None:
    if any(name.lower() == b"content-type" and _UNLIKE_ASCII.search(x) for name, x in headers):
        raise BadResponseError("the answer is in a character set that could hide a secret")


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
