"""The store's own small files: lists of texts, each ended by a NUL, so that any file name fits.

They are not synced, so a power cut can leave one cut short or full of NULs. Each reader checks what
it reads, and falls back on the meaning that loses nothing.
"""

import os
import sys
from collections.abc import Iterable

# Python's own SHA-256 spares a launch hashlib's loading of OpenSSL.
try:
    sha256 = __import__("_sha2" if sys.version_info >= (3, 12) else "_sha256").sha256
except ImportError:
    from hashlib import sha256


def digest(content: bytes) -> str:
    return str(sha256(content).hexdigest()[:32])


def encode(fields: Iterable[str]) -> bytes:
    return os.fsencode("".join([f"{field}\0" for field in fields]))


def read_fields(path: str) -> list[str]:
    """Return the complete fields of a file. A missing file has none."""
    try:
        with open(path, "rb", buffering=0) as file:
            return os.fsdecode(file.read()).split("\0")[:-1]
    except FileNotFoundError:
        return []


def as_number(field: str, base: int = 10) -> int | None:
    is_number = 0 < len(field) < 20 and not field.strip("0123456789"[:base])
    return int(field, base) if is_number else None


def is_inside(path: str) -> bool:
    """Say whether a field is a plain relative path, or the empty one that means the top."""
    names = path.split("/") if path else []
    return all(name not in ("", ".", "..") and len(os.fsencode(name)) < 256 for name in names)


def write_fields(path: str, fields: Iterable[str]) -> None:
    """Replace a file in one step. The caller holds a lock that keeps other writers away."""
    with open(f"{path}.new", "wb") as file:
        file.write(encode(fields))
    os.replace(f"{path}.new", path)


def remove_file(path: str) -> None:
    try:
        os.unlink(path)
    except FileNotFoundError:
        pass
