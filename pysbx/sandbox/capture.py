"""One stream's output, kept whole or as a head and a tail."""

import codecs

_UTF8_CONTINUATIONS = bytes(range(0x80, 0xC0))


class Capture:
    def __init__(self, limit: int | None) -> None:
        self.total = 0
        self._limit = limit
        self._head = bytearray()
        self._tail = bytearray()

    @property
    def truncated(self) -> bool:
        return self._limit is not None and self.total > self._limit

    def add(self, chunk: bytes) -> None:
        self.total += len(chunk)
        if self._limit is None:
            self._head += chunk
            return
        room = self._limit - self._limit // 2 - len(self._head)
        self._head += chunk[:room]
        self._tail += chunk[room:]
        del self._tail[: max(len(self._tail) - self._limit // 2, 0)]

    def ending(self, size: int) -> bytes:
        kept = self._head[-size:] + (b"\n" if self.truncated else b"") + self._tail[-size:]
        return bytes(kept)

    def content(self, encoding: str | None = None, errors: str | None = None) -> bytes | str:
        if encoding is None:
            return b"".join((self._head, self._tail))
        if self.truncated:
            text = self._decode_around_the_cut(encoding, errors or "replace")
        else:
            text = (self._head + self._tail).decode(encoding, errors or "strict")
        return text.replace("\r\n", "\n").replace("\r", "\n")

    def _decode_around_the_cut(self, encoding: str, errors: str) -> str:
        """A character that the cut went through is dropped."""
        head = codecs.getincrementaldecoder(encoding)(errors).decode(self._head)
        is_utf8 = codecs.lookup(encoding).name == "utf-8"
        tail = self._tail.lstrip(_UTF8_CONTINUATIONS) if is_utf8 else self._tail
        return head + tail.decode(encoding, errors)
