"""Write a draft's changes as a patch that `git apply` takes.

The patch is always UTF-8 that a terminal would not act on: odd names are quoted, and a file with
control characters travels as binary.
"""

import hashlib
import os
import zlib
from base64 import b85encode
from collections.abc import Iterable, Iterator
from string import ascii_lowercase, ascii_uppercase
from typing import IO, BinaryIO

from pysbx._errors import SandboxError
from pysbx._text import printable
from pysbx.store.changes import Difference
from pysbx.store.hunks import hunks, is_text
from pysbx.store.review import Review
from pysbx.store.tree import Node

_BLOCK = 1 << 16
_LINE = 52  # bytes in a line of a binary patch, which starts with a letter for their number
_LENGTHS = f" {ascii_uppercase}{ascii_lowercase}".encode()
_MAX_FILE = 1 << 31  # a sparse file of any size costs a command nothing


def patch(review: Review) -> Iterator[bytes]:
    """Yield the patch in pieces. It lacks what `apply` leaves out, and what git cannot hold.

    A conflict has the draft's own change, so `git apply` refuses it as `apply` does.
    """
    applied = [each for each in review.differences if each.path not in review.left_out]
    changes = [*filter(None, map(review.own_change, applied))]
    for change in changes:
        if any(node and node.size > _MAX_FILE for node in (change.old, change.new)):
            raise SandboxError(
                f"{printable(change.path)} is too large for a patch, at more than 2 GiB.",
                fix="list the changes with --stat or --json, or apply that path first",
            )
    for change in changes:
        old, new = _blob(change.old), _blob(change.new)
        is_retyped = old and new and old.is_link != new.is_link
        for pair in [(old, None), (None, new)] if is_retyped else [(old, new)]:
            if any(pair):
                yield from _file_patch(review, Difference(change.path, *pair))


def _blob(node: Node | None) -> Node | None:
    return node if node and (node.is_file or node.is_link) else None


def _git_mode(node: Node | None) -> str | None:
    return node and ("120000" if node.is_link else "100755" if node.mode & 0o100 else "100644")


def _file_patch(review: Review, change: Difference) -> Iterator[bytes]:
    old_name, new_name = _quoted(f"a/{change.path}"), _quoted(f"b/{change.path}")
    old_mode, new_mode = _git_mode(change.old), _git_mode(change.new)
    head = f"diff --git {old_name} {new_name}\n"
    if not (old_mode and new_mode):
        head += f"new file mode {new_mode}\n" if new_mode else f"deleted file mode {old_mode}\n"
    elif old_mode != new_mode:
        head += f"old mode {old_mode}\nnew mode {new_mode}\n"
    with review.contents(change) as (old, new):
        if is_same_content(old, new):
            yield head.encode() if old_mode != new_mode else b""
        elif is_text(old, inert=True) and is_text(new, inert=True):
            end = "\t\n" if " " in change.path else "\n"
            head += f"--- {old_name}{end}" if old_mode else "--- /dev/null\n"
            head += f"+++ {new_name}{end}" if new_mode else "+++ /dev/null\n"
            yield head.encode()
            for hunk in hunks(old, new):
                yield f"{hunk.header}\n".encode()
                yield from _blocks(hunk.body)
        else:
            ids = f"{_object_id(old, change.old)}..{_object_id(new, change.new)}"
            yield f"{head}index {ids}\nGIT binary patch\n".encode()
            yield from _binary(old, new)


def _quoted(path: str) -> str:
    raw = os.fsencode(path)
    text = "".join(
        f"\\{chr(byte)}" if byte in b'"\\' else chr(byte) if 32 <= byte < 127 else f"\\{byte:03o}"
        for byte in raw
    )
    return text if len(text) == len(raw) else f'"{text}"'


def _size(file: BinaryIO) -> int:
    return file.seek(0, os.SEEK_END)


def _blocks(file: IO[bytes]) -> Iterator[bytes]:
    file.seek(0)
    while block := file.read(_BLOCK):
        yield block


def is_same_content(old: BinaryIO, new: BinaryIO) -> bool:
    is_same = _size(old) == _size(new) and all(map(bytes.__eq__, _blocks(old), _blocks(new)))
    old.seek(0)
    new.seek(0)
    return is_same


def _object_id(file: BinaryIO, node: Node | None) -> str:
    if node is None:
        return "0" * 40
    digest = hashlib.sha1(b"blob %d\0" % _size(file), usedforsecurity=False)
    for block in _blocks(file):
        digest.update(block)
    return digest.hexdigest()


def _binary(old: BinaryIO, new: BinaryIO) -> Iterator[bytes]:
    if min(_size(old), _size(new)) > _BLOCK:
        yield b"delta %d\n" % sum(map(len, _delta(old, new)))
        yield from _encoded(_delta(old, new))
    else:
        yield b"literal %d\n" % _size(new)
        yield from _encoded(_blocks(new))
    yield b"\n"


def _delta(old: BinaryIO, new: BinaryIO) -> Iterator[bytes]:
    """Yield git's instructions for the new content: copy each block that is still in its place."""
    yield _varint(_size(old)) + _varint(_size(new))
    old.seek(0)
    for number, block in enumerate(_blocks(new)):
        if block == old.read(_BLOCK):
            offset = number * _BLOCK
            yield b"\xff" + offset.to_bytes(4, "little") + len(block).to_bytes(3, "little")
        else:
            pieces = [block[at : at + 127] for at in range(0, len(block), 127)]
            yield b"".join([bytes([len(piece)]) + piece for piece in pieces])


def _varint(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _varint(number >> 7)


def _encoded(pieces: Iterable[bytes]) -> Iterator[bytes]:
    compressor, waiting = zlib.compressobj(1), b""
    for piece in pieces:
        waiting += compressor.compress(piece)
        whole = len(waiting) - len(waiting) % _LINE
        yield _lines(waiting[:whole])
        waiting = waiting[whole:]
    yield _lines(waiting + compressor.flush())


def _lines(data: bytes) -> bytes:
    text, width = b85encode(data, pad=True), _LINE // 4 * 5
    return b"".join(
        b"%c%s\n" % (_LENGTHS[min(len(data) - at, _LINE)], text[start : start + width])
        for at, start in zip(range(0, len(data), _LINE), range(0, len(text), width), strict=True)
    )
