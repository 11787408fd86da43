"""Obtains the pinned bubblewrap tarball and keeps it in vendor/."""

import http.client
import logging
import os
import urllib.request
from collections.abc import Callable
from pathlib import Path

from setuptools.errors import FileError

from buildtools import apt_mirror
from buildtools.pin import Pin

log = logging.getLogger(__name__)


def obtain_tarball(pin: Pin) -> Path | None:
    """Returns the verified tarball, or None where there is none and the build may go on."""
    if pin.tarball.exists():
        pin.verify(pin.tarball.read_bytes(), str(pin.tarball))
        return pin.tarball

    if named := os.environ.get("PYSBX_BWRAP_TARBALL"):
        return _keep(pin, _read_named_file(named), f"PYSBX_BWRAP_TARBALL ({named})")

    routes: dict[str, Callable[[], bytes]] = {
        "the apt mirror": lambda: apt_mirror.download_upstream_tarball("bubblewrap", pin.version),
        pin.url: lambda: _download_release(pin),
    }
    failures = []
    for origin, download in routes.items():
        try:
            content = download()
        except (OSError, http.client.HTTPException) as error:
            failures.append(f"  {origin}: {error}")
        else:
            return _keep(pin, content, origin)

    _report_no_source(pin, failures)
    return None


def _read_named_file(path: str) -> bytes:
    try:
        return Path(path).read_bytes()
    except OSError as error:
        raise FileError(f"cannot read PYSBX_BWRAP_TARBALL ({path}): {error.strerror}") from error


def _download_release(pin: Pin) -> bytes:
    with urllib.request.urlopen(pin.url, timeout=20) as response:
        # One byte too many is enough to fail the digest, so an endless reply cannot fill memory.
        content: bytes = response.read(pin.size + 1)
    return content


def _keep(pin: Pin, content: bytes, origin: str) -> Path:
    pin.verify(content, origin)
    log.info("obtained bubblewrap %s from %s", pin.version, origin)
    # An interrupted write must not leave a file that fails every later build.
    partial = pin.tarball.with_suffix(".partial")
    partial.write_bytes(content)
    return partial.replace(pin.tarball)


def _report_no_source(pin: Pin, failures: list[str]) -> None:
    problem = "\n".join(
        [
            f"cannot obtain the sources of bubblewrap {pin.version}:",
            *failures,
            f"To bundle bwrap, set PYSBX_BWRAP_TARBALL to a copy of {pin.tarball.name}.",
        ]
    )
    if os.environ.get("PYSBX_REQUIRE_BUNDLE") == "1":
        raise FileError(f"{problem}\nPYSBX_REQUIRE_BUNDLE=1 forbids a build without it.")
    log.warning("warning: %s\nThis build of pysbx will need a system bwrap.", problem)
