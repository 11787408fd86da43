"""One stream's output, kept whole or as a head and a tail."""

import codecs

_UTF8_CONTINUATIONS = bytes(range(0x80, 0xC0))
_SAMPLE_BYTES = 2**15


class Capture:
    def __init__(self, limit: int | None) -> None:
        self.total = 0
        self._limit = limit
        self._head = bytearray()
        self._tail = bytearray()

    @property
    def truncated(self) -> bool:
        return self._limit is not None and self.total > self._limit

    @property
    def dropped(self) -> int:
        return 0 if self._limit is None else max(self.total - self._limit, 0)

    def add(self, chunk: bytes) -> None:
        self.total += len(chunk)
        if self._limit is None:
            self._head += chunk
            return
        room = self._limit - self._limit // 2 - len(self._head)
        self._head += chunk[:room]
        self._tail += chunk[room:]
        # However small the limit, enough is kept to infer denials from.
        del self._tail[: -max(self._limit // 2, _SAMPLE_BYTES)]

    def sample(self) -> bytes:
        """The first and the last lines. Half a line would hold half a path, so none is given."""
        head, tail = self._head, self._tail
        if self.total == len(head) + len(tail) <= 2 * _SAMPLE_BYTES:
            return bytes(head + tail)
        first = head[:_SAMPLE_BYTES]
        last = (head[-_SAMPLE_BYTES:] + tail[-_SAMPLE_BYTES:])[-_SAMPLE_BYTES:]
        return bytes(first[: first.rfind(b"\n") + 1] + last.partition(b"\n")[2])

    def as_bytes(self) -> bytes:
        return b"".join((self._head, self._shown_tail()))

    def as_text(self, encoding: str, errors: str | None, cut_short: bool) -> str:
        """Output that was cut may stop in the middle of a character, so it never fails."""
        errors = errors or "strict"
        if errors == "strict" and (cut_short or self.truncated):
            errors = "replace"
        if self.truncated:
            text = self._decode_around_the_cut(encoding, errors)
        else:
            text = self.as_bytes().decode(encoding, errors)
        return text.replace("\r\n", "\n").replace("\r", "\n")

    def _shown_tail(self) -> bytearray:
        return self._tail[max(len(self._tail) - (self._limit or 0) // 2, 0) :]

    def _decode_around_the_cut(self, encoding: str, errors: str) -> str:
        """A character that the cut went through is dropped."""
        head = codecs.getincrementaldecoder(encoding)(errors).decode(self._head)
        tail = self._shown_tail()
        if codecs.lookup(encoding).name == "utf-8":
            tail = tail.lstrip(_UTF8_CONTINUATIONS)
        return head + tail.decode(encoding, errors)
