"""Builds the executables: the bundled bwrap and stage two."""

import dataclasses
import hashlib
import tarfile
import tempfile
from collections.abc import Iterable
from pathlib import Path

from setuptools.modified import newer_group

from buildtools.bubblewrap_source import obtain_tarball
from buildtools.toolchain import OWN_CODE_CFLAGS, Toolchain
from buildtools.upstream import UPSTREAM_FILE, Upstream, read_upstream

BUNDLE_FILES = ("bwrap", "bwrap.sha256", "bwrap.COPYING")
ALL_FILES = ("stage-two", "git-front", *BUNDLE_FILES)

BWRAP_GLUE = Path("csrc/bwrap")


def build_stage_two(folder: Path, toolchain: Toolchain, *, force: bool) -> None:
    inputs = sorted([*Path("csrc/stage_two").glob("*.[ch]"), *Path("csrc/core").glob("*.[ch]")])
    if force or _is_stale(folder / "stage-two", inputs):
        toolchain.build_executable(folder / "stage-two", _c_files(inputs), OWN_CODE_CFLAGS)


def build_git_front(folder: Path, toolchain: Toolchain, *, force: bool) -> None:
    inputs = sorted(Path("csrc/git_front").glob("*.c"))
    if force or _is_stale(folder / "git-front", inputs):
        toolchain.build_executable(folder / "git-front", inputs, OWN_CODE_CFLAGS)


def build_bundle(folder: Path, toolchain: Toolchain, *, force: bool) -> None:
    """Leaves bwrap, its digest and its licence in `folder`, or none of them."""
    upstream = read_upstream()
    if obtain_tarball(upstream) is None:
        for name in BUNDLE_FILES:
            (folder / name).unlink(missing_ok=True)
        return
    digest_file = folder / "bwrap.sha256"
    if force or _is_stale(digest_file, [UPSTREAM_FILE, *BWRAP_GLUE.rglob("*.[ch]")]):
        # The sanitizers are for our own code.
        _compile_bubblewrap(upstream, folder, dataclasses.replace(toolchain, sanitize=False))
        digest_file.write_text(hashlib.sha256((folder / "bwrap").read_bytes()).hexdigest() + "\n")


def _compile_bubblewrap(upstream: Upstream, folder: Path, toolchain: Toolchain) -> None:
    with tempfile.TemporaryDirectory(prefix="pysbx-bubblewrap-") as name:
        tree = Path(name)
        _unpack_top_level(upstream.tarball, tree)
        flags = [
            "-Dmain=bwrap_main",
            f'-DBUBBLEWRAP_VERSION="{upstream.version}"',
            f"-I{BWRAP_GLUE}",
            # Keeps the temporary folder's name out of the executable, and so out of its digest.
            f"-ffile-prefix-map={tree}=bubblewrap",
        ]
        sources = _c_files(tree.iterdir()) + _c_files(BWRAP_GLUE.iterdir())
        # Each `pysbx run` hashes it, and a static libc would make it ten times the size.
        toolchain.build_executable(folder / "bwrap", sources, flags, static=False)
        (folder / "bwrap.COPYING").write_bytes((tree / "COPYING").read_bytes())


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
