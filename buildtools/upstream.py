"""The recorded bubblewrap release, and the check that holds every source to it."""

import hashlib
import tomllib
from dataclasses import dataclass
from pathlib import Path

from setuptools.errors import FileError

UPSTREAM_FILE = Path("vendor/bubblewrap.toml")


@dataclass(frozen=True)
class Upstream:
    version: str
    sha256: str
    size: int
    url: str

    @property
    def tarball(self) -> Path:
        """Where the release is kept once it has been obtained."""
        return UPSTREAM_FILE.with_name(f"bubblewrap-{self.version}.tar.xz")

    def verify(self, content: bytes, origin: str) -> None:
        digest = hashlib.sha256(content).hexdigest()
        if digest != self.sha256:
            raise FileError(
                f"the tarball from {origin} is not the recorded bubblewrap {self.version}: "
                f"its SHA-256 is {digest}, and {UPSTREAM_FILE} expects {self.sha256}"
            )


def read_upstream() -> Upstream:
    return Upstream(**tomllib.loads(UPSTREAM_FILE.read_text()))
