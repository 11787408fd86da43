"""Open the bundled bwrap, and verify it."""

import os
import sys

from pysbx import _native
from pysbx._errors import DigestError

FileIdentity = tuple[int, ...]
_verified: FileIdentity | None = None


def file_identity(status: os.stat_result) -> FileIdentity:
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def open_bundled() -> int:
    """Open the bundled bwrap and check that descriptor, so that what was hashed is what runs."""
    global _verified  # noqa: PLW0603
    fd = os.open(_native.BWRAP, os.O_RDONLY)
    try:
        # Any write moves the change time, which no user can set back.
        identity = file_identity(os.fstat(fd))
        if identity != _verified:
            _check_digest(fd)
            _verified = identity
    except BaseException:
        os.close(fd)
        raise
    return fd


def recorded_digest() -> str:
    try:
        with open(_native.BWRAP_DIGEST, "rb") as file:
            return file.read(100).decode(errors="replace").strip()
    except FileNotFoundError:
        return "missing"


def _check_digest(fd: int) -> None:
    # Python's own SHA-256 spares hashlib's loading of OpenSSL, which is half of a launch.
    try:
        sha256 = __import__("_sha2" if sys.version_info >= (3, 12) else "_sha256").sha256
    except ImportError:
        from hashlib import sha256

    with open(fd, "rb", closefd=False) as file:
        found = sha256(file.read()).hexdigest()
    if found != recorded_digest():
        raise DigestError(
            f"{_native.BWRAP} has the SHA-256 {found}, but the build recorded {recorded_digest()}.",
            fix="reinstall pysbx",
        )
