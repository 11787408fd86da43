"""Read git's loose objects and packs, as gitformat-pack(5) describes them.

A command may have written every byte here, so sizes are bounded, and nothing is mapped into memory.
"""

import os
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import NamedTuple

from pysbx.store.fields import sha256
from pysbx.store.tree import Tree

# Python's own SHA-1 spares a launch hashlib's loading of OpenSSL.
try:
    sha1 = __import__("_sha1").sha1
except ImportError:
    from hashlib import sha1

MAX_OBJECT = 2**29  # bytes
_MAX_INFLATED = 2**34  # bytes, from one objects folder
_MAX_CHAIN = 4096  # deltas on top of each other
_MAX_OPEN = 32  # files
_MAX_CACHED = 2**26  # bytes
_KINDS = {1: "commit", 2: "tree", 3: "blob", 4: "tag"}
_OFFSET_DELTA, _NAMED_DELTA = 6, 7
_NAMES_AT = 8 + 4 * 256  # in a pack's index


class RefusedError(Exception):
    """Something must not reach the real repository. `why` completes "... was dropped: "."""

    def __init__(self, why: str) -> None:
        self.why = why


class Object(NamedTuple):
    kind: str
    content: bytes

    @property
    def header(self) -> bytes:
        return b"%s %d\0" % (self.kind.encode(), len(self.content))


def checksum(hash_size: int, *pieces: bytes) -> bytes:
    state = sha1() if hash_size == 20 else sha256()
    for piece in pieces:
        state.update(piece)
    return bytes(state.digest())


def loose_path(name: bytes) -> str:
    return f"{name[:1].hex()}/{name[1:].hex()}"


def _damaged() -> RefusedError:
    return RefusedError("an object is damaged, or has more than 512 MiB")


class Objects:
    """One objects folder, at the path `folder` of a tree. It does not check an object's name."""

    def __init__(self, tree: Tree, folder: str, hash_size: int) -> None:
        self._tree = tree
        self._prefix = f"{folder}/" if folder else ""
        self._hash_size = hash_size
        self._open: dict[str, int] = {}
        self._buckets: dict[tuple[str, int], tuple[int, int, bytes]] = {}
        self._bases: dict[tuple[str, int], Object] = {}
        self._cached = self._inflated = 0
        self._packs = [f"pack/{name}" for name in self._names("pack") if name.endswith(".pack")]

    def close(self) -> None:
        while self._open:
            os.close(self._open.popitem()[1])

    def loose_names(self) -> Iterator[bytes]:
        for folder in [name for name in self._names("") if len(name) == 2]:
            for rest in self._names(folder):
                with suppress(ValueError):
                    if len(name := bytes.fromhex(folder + rest)) == self._hash_size:
                        yield name

    def kind_of(self, name: bytes) -> str | None:
        """Return an object's kind without reading all of it, or None if it is not here."""
        if place := self._find(name):
            return self._chain(*place)[0]
        start = self._read(loose_path(name), 0, 1024)
        try:
            return zlib.decompressobj().decompress(start, 8).partition(b" ")[0].decode() or None
        except (zlib.error, UnicodeError):
            raise _damaged() from None

    def read(self, name: bytes) -> Object | None:
        if place := self._find(name):
            return self._unpack(*place)
        if not self._read(path := loose_path(name), 0, 1):
            return None
        header, _, content = self._inflate(path, 0, MAX_OBJECT).partition(b"\0")
        return Object(header.partition(b" ")[0].decode("latin-1"), content)

    def _names(self, folder: str) -> list[str]:
        try:
            return self._tree.names(f"{self._prefix}{folder}".rstrip("/"))
        except (FileNotFoundError, NotADirectoryError):
            return []

    def _read(self, path: str, at: int, size: int) -> bytes:
        """Return a part of a file, or nothing if there is no such regular file."""
        if path not in self._open:
            node = self._tree.node(self._prefix + path)
            if not (node and node.is_file):
                return b""
            if len(self._open) >= _MAX_OPEN:
                self.close()
            with self._tree.open(self._prefix + path) as file:
                self._open[path] = os.dup(file.fd)
        if not 0 <= at < 2**62:
            raise _damaged()
        return os.pread(self._open[path], size, at)

    def _number(self, path: str, at: int, size: int) -> int:
        return int.from_bytes(self._read(path, at, size))

    def _find(self, name: bytes) -> tuple[str, int] | None:
        """Return the pack that has an object, and where in it."""
        for pack in self._packs:
            if offset := self._offset_in(pack, name):
                return pack, offset
        return None

    def _offset_in(self, pack: str, name: bytes) -> int | None:
        index, size = f"{pack[:-5]}.idx", self._hash_size
        first, count, names = self._bucket(index, name[0])
        if (at := names.find(name)) < 0 or at % size:
            return None
        offsets_at = _NAMES_AT + count * (size + 4)
        offset = self._number(index, offsets_at + 4 * (first + at // size), 4)
        if offset >> 31:
            return self._number(index, offsets_at + 4 * count + 8 * (offset - 2**31), 8)
        return offset

    def _bucket(self, index: str, byte: int) -> tuple[int, int, bytes]:
        """Return the names that start with a byte, after their position and the pack's count."""
        if (index, byte) not in self._buckets:
            head = self._read(index, 0, _NAMES_AT)
            first, end, count = (
                int.from_bytes(head[4 + 4 * each : 8 + 4 * each]) if each else 0
                for each in (byte, byte + 1, 256)
            )
            is_fit = head.startswith(b"\xfftOc\0\0\0\2") and 0 <= end - first < 2**20
            at, length = _NAMES_AT + first * self._hash_size, (end - first) * self._hash_size
            names = self._read(index, at, length) if is_fit else b""
            self._make_room(len(names) + 256)
            self._buckets[index, byte] = first, count, names
        return self._buckets[index, byte]

    def _chain(
        self, pack: str, offset: int
    ) -> tuple[str, list[tuple[int, int, int]], bytes | None]:
        """Follow the deltas from an entry down to a whole object, or to one that is cached.

        Return its kind, each entry's offset, data offset and size, and the cached content if any.
        """
        entries: list[tuple[int, int, int]] = []
        while len(entries) < _MAX_CHAIN:
            if base := self._bases.get((pack, offset)):
                return base.kind, entries, base.content
            head = iter(raw := self._read(pack, offset, 64))
            byte = _next(head)
            code, size = byte >> 4 & 7, byte & 15
            size |= _size(head) << 4 if byte & 0x80 else 0
            below = offset
            if code == _OFFSET_DELTA:
                below -= _distance(head)
            elif code == _NAMED_DELTA:
                base_name = bytes([_next(head) for _ in range(self._hash_size)])
                below = self._offset_in(pack, base_name) or -1
            entries.append((offset, offset + len(raw) - len(list(head)), size))
            if code in _KINDS:
                return _KINDS[code], entries, None
            offset = below
        raise _damaged()

    def _unpack(self, pack: str, offset: int) -> Object:
        kind, entries, content = self._chain(pack, offset)
        for start, data_at, size in reversed(entries):
            data = self._inflate(pack, data_at, min(size, MAX_OBJECT))
            content = data if content is None else apply_delta(content, data, self._spend)
            self._make_room(len(content) + 256)
            self._bases[pack, start] = Object(kind, content)
        return Object(kind, content or b"")

    def _inflate(self, path: str, at: int, most: int) -> bytes:
        stream, pieces, size, step = zlib.decompressobj(), [], 0, 2**12
        while not stream.eof:
            if size > most or not (raw := self._read(path, at, step)):
                raise _damaged()
            try:
                pieces.append(stream.decompress(raw, most + 1 - size))
            except zlib.error:
                raise _damaged() from None
            at, size, step = at + len(raw), size + len(pieces[-1]), min(step * 4, 2**20)
            self._spend(max(len(raw), len(pieces[-1])))
        return b"".join(pieces)

    def _spend(self, size: int) -> None:
        self._inflated += size
        if self._inflated > _MAX_INFLATED:
            raise RefusedError("the new objects come to more than 16 GiB")

    def _make_room(self, size: int) -> None:
        self._cached += size
        if self._cached > _MAX_CACHED:
            self._bases.clear()
            self._buckets.clear()
            self._cached = size


def apply_delta(base: bytes, delta: bytes, spend: Callable[[int], None]) -> bytes:
    head = iter(delta[:20])
    base_size, size = _size(head), _size(head)
    if base_size != len(base) or size > MAX_OBJECT:
        raise _damaged()
    spend(size)
    at, result = len(delta[:20]) - len(list(head)), bytearray()
    while at < len(delta) and len(result) <= size:
        code, at = delta[at], at + 1
        if code & 0x80:  # a copy, whose bits say which bytes of its offset and length follow
            fields = 0
            for bit in range(7):
                if code >> bit & 1:
                    fields, at = fields | int.from_bytes(delta[at : at + 1]) << 8 * bit, at + 1
            start = fields & 0xFFFFFFFF
            piece = base[start : start + (fields >> 32 or 0x10000)]
        else:
            piece, at = delta[at : at + code], at + code
        if not piece:
            raise _damaged()
        result += piece
    if len(result) != size:
        raise _damaged()
    return bytes(result)


def _next(data: Iterator[int]) -> int:
    if (byte := next(data, None)) is None:
        raise _damaged()
    return byte


def _size(data: Iterator[int]) -> int:
    size = shift = 0
    while True:
        size |= ((byte := _next(data)) & 0x7F) << shift
        if byte < 0x80:
            return size
        shift += 7


def _distance(data: Iterator[int]) -> int:
    distance = -1
    while True:
        distance = (distance + 1) << 7 | (byte := _next(data)) & 0x7F
        if byte < 0x80:
            return distance
