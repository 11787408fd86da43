"""Builds the sdist, and from it the manylinux wheel: python -m buildtools.release FOLDER"""

import os
import platform
import shlex
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

OLDEST_GLIBC = "2.17"


def release(destination: Path) -> None:
    policy = f"manylinux_{OLDEST_GLIBC.replace('.', '_')}_{platform.machine()}"
    with tempfile.TemporaryDirectory(prefix="pysbx-release-") as staging:
        _run_module("build", "--no-isolation", "--outdir", staging)
        (wheel,) = Path(staging).glob("*.whl")
        (sdist,) = Path(staging).glob("*.tar.gz")
        # auditwheel refuses the tag if any symbol needs a newer glibc.
        _run_module("auditwheel", "repair", "--strip", "--plat", policy, "-w", destination, wheel)
        shutil.copy(sdist, destination)


def _run_module(*arguments: str | Path) -> None:
    subprocess.run([sys.executable, "-m", *arguments], env=_release_environment(), check=True)


def _release_environment() -> dict[str, str]:
    """Zig links bwrap and the extension modules against an old glibc, whatever this host has."""
    target = f"{platform.machine()}-linux-gnu.{OLDEST_GLIBC}"
    zig_cc = shlex.join([sys.executable, "-m", "ziglang", "cc", "-target", target])
    return os.environ | {
        # Debian keeps pyconfig.h under /usr/include, which Zig does not search.
        "CC": f"{zig_cc} -idirafter /usr/include",
        "LDSHARED": f"{zig_cc} -shared",
        # Stage two carries its own libc, and Zig has no static glibc.
        "PYSBX_STATIC_CC": os.environ.get("CC", "cc"),
        "PYSBX_REQUIRE_BUNDLE": "1",
        # auditwheel looks for patchelf on PATH.
        "PATH": os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]]),
    }


if __name__ == "__main__":
    release(Path(sys.argv[1]))
