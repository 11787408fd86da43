"""What the sdist and the wheel contain."""

import hashlib
import platform
import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path

import pytest

from pysbx import __version__

# One worker, so that the release is built once.
pytestmark = [pytest.mark.xdist_group("release"), pytest.mark.timeout(300)]


@pytest.fixture
def wheel(release):
    with zipfile.ZipFile(release.wheel) as archive:
        yield archive


def test_the_wheel_is_abi3_and_auditwheel_agrees_with_its_tag(release):
    tag = f"manylinux_2_17_{platform.machine()}"
    assert "-cp311-abi3-" in release.wheel.name
    assert tag in release.wheel.name
    command = [sys.executable, "-m", "auditwheel", "show", release.wheel]
    verdict = " ".join(subprocess.check_output(command, text=True).split())
    assert f'is consistent with the following platform tag: "{tag}"' in verdict


def test_the_wheel_holds_the_package_its_data_and_nothing_else(release, wheel):
    sources = [
        path
        for path in release.sources.glob("pysbx/**/*")
        if path.is_file() and path.suffix not in {".pyx", ".pxi", ".pxd", ".h", ".pyc"}
    ]
    built = [
        "_core.abi3.so",
        "_glob.abi3.so",
        "stage-two",
        "git-front",
        "bwrap",
        "bwrap.sha256",
        "bwrap.COPYING",
    ]
    files = {name for name in wheel.namelist() if ".dist-info/" not in name and name[-1] != "/"}
    assert files == {
        *("pysbx/py.typed", "pysbx/_native/_core.pyi", "pysbx/_native/_glob.pyi"),
        *(str(path.relative_to(release.sources)) for path in sources),
        *(f"pysbx/_native/{name}" for name in built),
        *(
            f"pysbx-{__version__}.data/scripts/pysbx{end}"
            for end in ("", "-linux-sandbox", "-python")
        ),
    }


def test_the_wheel_carries_both_licences(wheel):
    assert b"GNU LESSER GENERAL PUBLIC LICENSE" in wheel.read("pysbx/_native/bwrap.COPYING")
    (ours,) = (name for name in wheel.namelist() if name.endswith("licenses/LICENSE"))
    assert wheel.read(ours).startswith(b"MIT License")


def test_the_digest_survives_auditwheels_repair(wheel):
    digest = hashlib.sha256(wheel.read("pysbx/_native/bwrap")).hexdigest()
    assert wheel.read("pysbx/_native/bwrap.sha256").decode() == f"{digest}\n"


@pytest.mark.parametrize("options", [[], ["--strip-unneeded"], ["--strip-debug"]], ids=str)
def test_a_packagers_strip_does_not_change_bwrap(wheel, tmp_path, options):
    bwrap = Path(wheel.extract("pysbx/_native/bwrap", tmp_path))
    subprocess.run(["strip", *options, bwrap], check=True)
    assert bwrap.read_bytes() == wheel.read("pysbx/_native/bwrap")


def test_the_sdist_carries_bubblewraps_tarball_and_no_built_file(release, bubblewrap_tarball):
    with tarfile.open(release.sdist) as archive:
        files = {
            member.name.partition("/")[2]: archive.extractfile(member).read()
            for member in archive
            if member.isfile()
        }
    assert files[f"vendor/{bubblewrap_tarball.name}"] == bubblewrap_tarball.read_bytes()
    assert [name for name, content in files.items() if content.startswith(b"\x7fELF")] == []
