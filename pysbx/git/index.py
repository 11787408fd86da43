"""Find the gitlinks in an index, whose layout is in gitformat-index(5).

A gitlink is an entry that stands for another repository, such as a submodule. `git status` runs
git in each, whatever `.gitmodules` says. A sparse index needs no care: git keeps gitlinks out of
the folders that it collapses.
"""

import os
from collections.abc import Iterator
from itertools import islice

from pysbx.git.reading import MAX_PATH, MAX_PLACES, Allowance, file_clock, is_since

_HEADER = 12
_MODE_AT = 24  # from an entry's start
_HASH_AT = 40
_GITLINK_MODE = (0o160000).to_bytes(4, "big")
# bytes.find skips ahead by a needle's last byte, and an index is full of zeros.
_NEEDLE = _GITLINK_MODE[:3]
_EXTENDED = 0x40  # in the first byte of the flags
_LONG_NAME = 0xFFF

_BYTES_PER_CANDIDATE = 1024  # checking one takes about as long as reading this much
_LEAST_CACHED = 2**16  # bytes
_MOST_CACHED = 64  # files
_cache: dict[tuple[int, ...], list[str]] = {}


def read_gitlinks(file: str, halves: list[str], hash_size: int, allowance: Allowance) -> list[str]:
    """Return the gitlinks in an index file. `halves` are the shared indexes in its git folder.

    A large index is read only once in a process, unless it changes.
    """
    now = file_clock()
    try:
        status = os.stat(file)
    except OSError:
        return []
    key = (status.st_dev, status.st_ino, status.st_size, status.st_ctime_ns, hash_size)
    if (links := _cache.get(key)) is not None:
        return links
    index = allowance.read(file)
    half = next((each for each in halves if shares_with(index, os.path.basename(each))), None)
    shared = allowance.read(half) if half else b""
    candidates = index.count(_NEEDLE) + shared.count(_NEEDLE)
    allowance.spend(file, candidates * _BYTES_PER_CANDIDATE)
    links = list(islice(gitlinks(index, hash_size, shared), MAX_PLACES + 1)) if candidates else []
    if len(index) >= _LEAST_CACHED and not (half or is_since(status.st_ctime_ns, now)):
        if len(_cache) >= _MOST_CACHED:
            _cache.clear()
        _cache[key] = links
    return links


def gitlinks(index: bytes, hash_size: int, shared: bytes = b"") -> Iterator[str]:
    """Yield the path of each gitlink. `shared` is the other file of a split index."""
    names = _in_split(index, shared, hash_size) if shared else _in_whole(index, hash_size)
    return (os.fsdecode(bytes(name)) for name in names if 0 < len(name) < MAX_PATH)


def entry_of(index: bytes, name: bytes) -> tuple[bytes, int] | None:
    """Return 32 bytes that end with a path's hash, and its flags with the extended ones after."""
    if _is_compressed(index):
        for hash_size in (20, 32):
            for start, each, _ in _entries(index, hash_size):
                if each == name:
                    at = start + _HASH_AT + hash_size
                    unused = 0 if index[at] & _EXTENDED else 0xFFFF
                    return index[at - 32 : at], _number(index, at, 4) & ~unused
        return None
    at = _HEADER
    while (at := index.find(name + b"\0", at + 1)) >= 0:
        for size in (2, 4):
            flags = _number(index, at - size, 2)
            if flags & _LONG_NAME == len(name) and bool(flags >> 8 & _EXTENDED) == (size == 4):
                extended = _number(index, at - 2, 2) if size == 4 else 0
                return index[at - size - 32 : at - size], flags << 16 | extended
    return None


def shares_with(index: bytes, file_name: str) -> bool:
    """Say whether a file in the git folder is the other half of this index."""
    try:
        checksum = bytes.fromhex(file_name.removeprefix("sharedindex."))
    except ValueError:
        return False
    at = index.rfind(checksum)
    return len(checksum) >= 20 and at >= 8 and index.startswith(b"link", at - 8)


def _in_whole(index: bytes, hash_size: int) -> Iterator[bytes | bytearray]:
    """Go straight to each place that has a gitlink's mode, since most entries are files."""
    if not index.startswith(b"DIRC"):
        return
    starts = set()  # in a compressed index, whose names can only be read in order
    at = _HEADER
    while (at := index.find(_NEEDLE, at + 1)) >= 0:
        start = at - _MODE_AT
        if not index.startswith(_GITLINK_MODE, at):
            continue
        if _is_compressed(index):
            starts.add(start)
        elif start >= _HEADER and (start - _HEADER) % 8 == 0:
            name_at, length = _name_field(index, start, hash_size)
            end = index.find(b"\0", name_at, name_at + MAX_PATH)
            if min(end - name_at, _LONG_NAME) == length:
                yield index[name_at:end]
    last = max(starts, default=-1)
    for start, name, _ in _entries(index, hash_size):
        if start > last:
            break
        if start in starts:
            yield name


def _in_split(index: bytes, shared: bytes, hash_size: int) -> Iterator[bytes | bytearray]:
    """An entry that replaces one in the shared file has no name. A bitmap says which it is."""
    own = [(start, name[:MAX_PATH], end) for start, name, end in _entries(index, hash_size)]
    link = _extension(index, own[-1][2] if own else _HEADER, b"link")
    deleted, at = _bitmap(link, hash_size, len(shared) // _HASH_AT)
    replaced, _ = _bitmap(link, at, len(shared) // _HASH_AT)
    replacements = iter(own)
    for number, (start, name, _) in enumerate(_entries(shared, hash_size)):
        is_gitlink = _is_gitlink(shared, start)
        if number in replaced and (replacement := next(replacements, None)):
            is_gitlink = _is_gitlink(index, replacement[0])
        if is_gitlink and number not in deleted:
            yield name
    yield from (name for start, name, _ in own if _is_gitlink(index, start))


def _entries(index: bytes, hash_size: int) -> Iterator[tuple[int, bytearray, int]]:
    """Yield each entry's start, name and end. The name is overwritten by the next one's."""
    is_compressed = _is_compressed(index)
    name = bytearray()
    start, flags_at, size = _HEADER, _HASH_AT + hash_size, len(index)
    for _ in range(_number(index, 8, 4)):
        if (at := start + flags_at) + 4 >= size:
            return
        at += 4 if index[at] & _EXTENDED else 2
        kept = 0
        if is_compressed:  # the name is the previous one, less its last bytes, and then some more
            dropped, at = (index[at], at + 1) if index[at] < 0x80 else _varint(index, at)
            kept = len(name) - dropped
        if (end := index.find(0, at)) < 0 or kept < 0:
            return
        name[kept:] = index[at:end]
        end = end + 1 if is_compressed else start + (end - start + 8 & ~7)
        yield start, name, end
        start = end


def _is_compressed(index: bytes) -> bool:
    return index.startswith(b"\0\0\0\4", 4)


def _is_gitlink(index: bytes, start: int) -> bool:
    return index.startswith(_GITLINK_MODE, start + _MODE_AT)


def _name_field(index: bytes, start: int, hash_size: int) -> tuple[int, int]:
    """Return where an entry's name starts, and the length that its flags give."""
    at = start + _HASH_AT + hash_size
    flags = int.from_bytes(index[at : at + 2])
    return at + (4 if flags >> 8 & _EXTENDED else 2), flags & _LONG_NAME


def _number(data: bytes, at: int, size: int) -> int:
    return int.from_bytes(data[at : at + size])


def _varint(data: bytes, at: int) -> tuple[int, int]:
    value = -1
    for byte in data[at : at + 8]:
        at += 1
        value = (value + 1) << 7 | byte & 0x7F
        if byte < 0x80:
            break
    return value, at


def _extension(index: bytes, at: int, signature: bytes) -> bytes:
    for _ in range(64):
        end = at + 8 + _number(index, at + 4, 4)
        if index.startswith(signature, at):
            return index[at + 8 : end]
        at = end
    return b""


def _bitmap(data: bytes, at: int, most: int) -> tuple[set[int], int]:
    """Return the set bits below `most` of an EWAH bitmap, and where the bitmap ends.

    Each marker word gives a run of equal words, and the number of literal words that follow it.
    """
    end = at + 8 + 8 * _number(data, at + 4, 4)
    bits: set[int] = set()
    position = literals = 0
    for word_at in range(at + 8, min(end, len(data)), 8):
        word = _number(data, word_at, 8)
        if position >= most:
            break
        if literals:
            bits.update(position + bit for bit in range(64) if word >> bit & 1)
            position, literals = position + 64, literals - 1
        else:
            run, literals = 64 * (word >> 1 & 0xFFFFFFFF), word >> 33
            if word & 1:
                bits.update(range(position, min(position + run, most)))
            position += run
    return bits, end + 4
