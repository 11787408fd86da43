"""Obtains the recorded bubblewrap tarball and keeps it in vendor/."""

import http.client
import logging
import os
import urllib.request
from collections.abc import Callable
from pathlib import Path

from setuptools.errors import FileError

from buildtools import apt_mirror
from buildtools.upstream import Upstream

log = logging.getLogger(__name__)


def obtain_tarball(upstream: Upstream) -> Path | None:
    """Returns the verified tarball, or None where there is none and the build may go on."""
    if upstream.tarball.exists():
        upstream.verify(upstream.tarball.read_bytes(), str(upstream.tarball))
        return upstream.tarball

    if named := os.environ.get("PYSBX_BWRAP_TARBALL"):
        return _keep(upstream, _read_named_file(named), f"PYSBX_BWRAP_TARBALL ({named})")

    routes: dict[str, Callable[[], bytes]] = {
        "the apt mirror": lambda: apt_mirror.download_upstream_tarball(
            "bubblewrap", upstream.version
        ),
        upstream.url: lambda: _download_release(upstream),
    }
    failures = []
    for origin, download in routes.items():
        try:
            content = download()
        except (OSError, http.client.HTTPException) as error:
            failures.append(f"  {origin}: {error}")
        else:
            return _keep(upstream, content, origin)

    _report_no_source(upstream, failures)
    return None


def _read_named_file(path: str) -> bytes:
    try:
        return Path(path).read_bytes()
    except OSError as error:
        raise FileError(f"cannot read PYSBX_BWRAP_TARBALL ({path}): {error.strerror}") from error


def _download_release(upstream: Upstream) -> bytes:
    with urllib.request.urlopen(upstream.url, timeout=20) as response:
        # One byte too many is enough to fail the digest, so an endless reply cannot fill memory.
        content: bytes = response.read(upstream.size + 1)
    return content


def _keep(upstream: Upstream, content: bytes, origin: str) -> Path:
    upstream.verify(content, origin)
    log.info("obtained bubblewrap %s from %s", upstream.version, origin)
    # An interrupted write must not leave a file that fails every later build.
    partial = upstream.tarball.with_suffix(".partial")
    partial.write_bytes(content)
    return partial.replace(upstream.tarball)


def _report_no_source(upstream: Upstream, failures: list[str]) -> None:
    problem = "\n".join(
        [
            f"cannot obtain the sources of bubblewrap {upstream.version}:",
            *failures,
            f"To bundle bwrap, set PYSBX_BWRAP_TARBALL to a copy of {upstream.tarball.name}.",
        ]
    )
    if os.environ.get("PYSBX_REQUIRE_BUNDLE") == "1":
        raise FileError(f"{problem}\nPYSBX_REQUIRE_BUNDLE=1 forbids a build without it.")
    log.warning("warning: %s\nThis build of pysbx will need a system bwrap.", problem)
