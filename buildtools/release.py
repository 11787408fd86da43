"""Builds the sdist, and from it manylinux wheels: python -m buildtools.release FOLDER [MACHINE...]

The default is one wheel, for this machine. Another machine's takes Debian's cross compiler.
"""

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


def release(destination: Path, machine: str) -> None:
    policy = f"manylinux_{OLDEST_GLIBC.replace('.', '_')}_{machine}"
    with tempfile.TemporaryDirectory(prefix="pysbx-release-") as name:
        staging = Path(name)
        environment = _release_environment(machine, staging)

        def run_module(*arguments: str | Path) -> None:
            subprocess.run([sys.executable, "-m", *arguments], env=environment, check=True)

        run_module("build", "--no-isolation", "--outdir", staging)
        (wheel,) = staging.glob("*.whl")
        (sdist,) = staging.glob("*.tar.gz")
        # It finds the oldest glibc that has every symbol, and tags the wheel with that.
        run_module("auditwheel", "repair", "--strip", "-w", staging / "repaired", wheel)
        (repaired,) = staging.glob("repaired/*.whl")
        if policy not in repaired.name:
            sys.exit(f"{repaired.name} needs a newer glibc than {OLDEST_GLIBC}")
        destination.mkdir(parents=True, exist_ok=True)
        shutil.copy(repaired, destination)
        shutil.copy(sdist, destination)


def _release_environment(machine: str, staging: Path) -> dict[str, str]:
    """Zig links bwrap and the extension modules against an old glibc, whatever this host has."""
    target = f"{machine}-linux-gnu.{OLDEST_GLIBC}"
    zig_cc = shlex.join([sys.executable, "-m", "ziglang", "cc", "-target", target])
    environment = os.environ | {
        # Debian keeps pyconfig.h under /usr/include, which Zig does not search.
        "CC": f"{zig_cc} -idirafter /usr/include",
        "LDSHARED": f"{zig_cc} -shared",
        # Stage two carries its own libc, and Zig has no static glibc.
        "PYSBX_STATIC_CC": os.environ.get("CC", "cc"),
        "PYSBX_REQUIRE_BUNDLE": "1",
        # auditwheel looks for patchelf on PATH.
        "PATH": os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]]),
    }
    if machine != platform.machine():
        _add_cross_tools(environment, machine, staging / "cross")
    return environment


def _add_cross_tools(environment: dict[str, str], machine: str, folder: Path) -> None:
    triplet = f"{machine}-linux-gnu"
    strip = shutil.which(f"{triplet}-strip")
    if strip is None:
        sys.exit(f"a wheel for {machine} needs the package gcc-{triplet.replace('_', '-')}")
    folder.mkdir()
    (folder / "strip").symlink_to(strip)  # auditwheel calls it by this name
    # Debian has a pyconfig.h for each machine. Both of ours have the same sizes, alignments and
    # byte order, which is all that the stable ABI takes from it, so the host's serves.
    (folder / triplet).mkdir()
    for headers in Path("/usr/include", sysconfig.get_config_var("MULTIARCH")).glob("python3*"):
        (folder / triplet / headers.name).symlink_to(headers)
    environment["CC"] += f" -idirafter {shlex.quote(str(folder))}"
    environment["PYSBX_STATIC_CC"] = f"{triplet}-gcc"
    environment["STRIP"] = strip
    environment["PATH"] = f"{folder}{os.pathsep}{environment['PATH']}"
    environment["_PYTHON_HOST_PLATFORM"] = f"linux-{machine}"


if __name__ == "__main__":
    for each in sys.argv[2:] or [platform.machine()]:
        release(Path(sys.argv[1]), each)
