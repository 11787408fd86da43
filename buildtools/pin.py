"""The pinned bubblewrap release, and the check that holds every source to it."""

import hashlib
import tomllib
from dataclasses import dataclass
from pathlib import Path

from setuptools.errors import FileError

PIN_FILE = Path("vendor/bubblewrap.toml")


@dataclass(frozen=True)
class Pin:
    version: str
    sha256: str
    size: int
    url: str

    @property
    def tarball(self) -> Path:
        """Where the release is kept once it has been obtained."""
        return PIN_FILE.with_name(f"bubblewrap-{self.version}.tar.xz")

    def verify(self, content: bytes, origin: str) -> None:
        digest = hashlib.sha256(content).hexdigest()
        if digest != self.sha256:
            raise FileError(
                f"the tarball from {origin} is not the pinned bubblewrap {self.version}: "
                f"its SHA-256 is {digest}, and {PIN_FILE} expects {self.sha256}"
            )


def read_pin() -> Pin:
    return Pin(**tomllib.loads(PIN_FILE.read_text()))
