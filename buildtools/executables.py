"""Builds the two executables: the bundled bwrap, and init, the sandbox's second stage."""

import dataclasses
import hashlib
import tarfile
import tempfile
from collections.abc import Iterable
from pathlib import Path

from setuptools.modified import newer_group

from buildtools.bubblewrap_source import obtain_tarball
from buildtools.pin import PIN_FILE, Pin, read_pin
from buildtools.toolchain import OWN_CODE_CFLAGS, Toolchain

BUNDLE_FILES = ("bwrap", "bwrap.sha256", "bwrap.COPYING")
ALL_FILES = ("init", *BUNDLE_FILES)

BWRAP_GLUE = Path("csrc/bwrap")


def build_init(folder: Path, toolchain: Toolchain, *, force: bool) -> None:
    inputs = sorted([*Path("csrc/init").glob("*.[ch]"), *Path("csrc/core").glob("*.[ch]")])
    if force or _is_stale(folder / "init", inputs):
        toolchain.build_executable(folder / "init", _c_files(inputs), OWN_CODE_CFLAGS)


def build_bundle(folder: Path, toolchain: Toolchain, *, force: bool) -> None:
    """Leaves bwrap, its digest and its licence in `folder`, or none of them."""
    pin = read_pin()
    if obtain_tarball(pin) is None:
        for name in BUNDLE_FILES:
            (folder / name).unlink(missing_ok=True)
        return
    digest_file = folder / "bwrap.sha256"
    if force or _is_stale(digest_file, [PIN_FILE, *BWRAP_GLUE.rglob("*.[ch]")]):
        # The sanitizers are for our own code.
        _compile_bubblewrap(pin, folder, dataclasses.replace(toolchain, sanitize=False))
        digest_file.write_text(hashlib.sha256((folder / "bwrap").read_bytes()).hexdigest() + "\n")


def _compile_bubblewrap(pin: Pin, folder: Path, toolchain: Toolchain) -> None:
    with tempfile.TemporaryDirectory(prefix="pysbx-bubblewrap-") as name:
        upstream = Path(name)
        _unpack_top_level(pin.tarball, upstream)
        flags = [
            "-Dmain=bwrap_main",
            f'-DBUBBLEWRAP_VERSION="{pin.version}"',
            f"-I{BWRAP_GLUE}",
            # Keeps the temporary folder's name out of the executable, and so out of its digest.
            f"-ffile-prefix-map={upstream}=bubblewrap",
        ]
        sources = _c_files(upstream.iterdir()) + _c_files(BWRAP_GLUE.iterdir())
        # Each `pysbx run` hashes it, and a static libc would make it ten times the size.
        toolchain.build_executable(folder / "bwrap", sources, flags, static=False)
        (folder / "bwrap.COPYING").write_bytes((upstream / "COPYING").read_bytes())


def _unpack_top_level(tarball: Path, destination: Path) -> None:
    with tarfile.open(tarball) as archive:
        for member in archive:
            path = Path(member.name)
            if len(path.parts) == 2 and (content := archive.extractfile(member)):
                (destination / path.name).write_bytes(content.read())


def _c_files(paths: Iterable[Path]) -> list[Path]:
    return sorted(path for path in paths if path.suffix == ".c")


def _is_stale(target: Path, inputs: Iterable[Path]) -> bool:
    return newer_group([str(path) for path in inputs], str(target))
