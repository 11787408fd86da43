"""pysbx installed outside the checkout, as a user gets it, with no system bwrap on PATH."""

import os
import platform
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

pytestmark = pytest.mark.timeout(300)
# One worker, so that the release is built once.
needs_release = pytest.mark.xdist_group("release")

SYSTEM_PYTHON = "/usr/bin/python3"
NOBODY = {"user": 65534, "group": 65534, "extra_groups": []}
USERS = [{}, NOBODY] if os.geteuid() == 0 else [{}]
ORDINARY_USER = USERS[-1]


@pytest.fixture
def install(public_folder, checkout, apt_etc):
    """Installs into a new environment, offline and with pip's usual build isolation."""
    wheelhouse = checkout / ".tools/wheels"
    assert wheelhouse.is_dir(), "run `make tools` first"

    def install(*requirement, python=SYSTEM_PYTHON, **variables):
        venv = public_folder / "venv"
        subprocess.run([python, "-m", "venv", "--without-pip", venv], check=True)
        pip = [sys.executable, "-m", "pip", "--python", venv / "bin/python"]
        environment = {
            "PATH": os.defpath,
            "APT_CONFIG": os.environ["APT_CONFIG"],
            "PIP_CONFIG_FILE": os.devnull,
            "PIP_NO_CACHE_DIR": "1",
            "PIP_NO_INDEX": "1",
            "PIP_FIND_LINKS": str(wheelhouse),
            # The release fixture builds at full optimisation; these builds only have to work.
            "CFLAGS": "-O0 -w",
        }
        command = [*pip, "install", "--no-compile", *requirement]
        subprocess.run(command, env=environment | variables, umask=0o022, check=True)
        return venv

    return install


@pytest.fixture
def run(public_folder):
    programs = public_folder / "programs"
    programs.mkdir()
    for name in ("true", "touch"):
        (programs / name).symlink_to(shutil.which(name, path=os.defpath))

    def run(command, workspace=public_folder, **user):
        environment = {"PATH": str(programs), "XDG_STATE_HOME": f"{workspace}-state"}
        return subprocess.run(
            command, cwd=workspace, env=environment, capture_output=True, text=True, **user
        )

    return run


@pytest.fixture
def check_sandbox(public_folder, run):
    def check(*pysbx, users=USERS):
        for user in users:
            workspace = Path(tempfile.mkdtemp(dir=public_folder))
            os.mkdir(store := f"{workspace}-state")
            for folder in (workspace, store):
                os.chown(folder, user.get("user", -1), user.get("group", -1))

            done = run([*pysbx, "run", "-p", "read-only", "--", "touch", "new"], workspace, **user)
            assert done.returncode == 1
            assert "Read-only file system" in done.stderr
            assert not (workspace / "new").exists()

            # The pattern brings in the scanner, which is the other extension module.
            done = run([*pysbx, "run", "-d", "*.key", "--", "touch", "new"], workspace, **user)
            assert (done.returncode, done.stdout, done.stderr) == (0, "", "")
            assert (workspace / "new").exists()

    return check


@pytest.fixture
def sources(copy_sources, server):
    """A copy of the sources that takes bubblewrap from the loopback server."""
    tree = copy_sources()
    record = tree / "vendor/bubblewrap.toml"
    text, count = re.subn(r"(?m)^url = .*", f'url = "{server.url}/release"', record.read_text())
    assert count == 1
    record.write_text(text)
    return tree


@pytest.fixture
def conda_python(checkout):
    """conda-forge builds against an old libc, so its Pythons lack some of the os module."""
    return lambda version: checkout / f".tools/pythons/{version}/bin/python"


@needs_release
def test_the_wheel_as_installed_then_moved_then_read_only(release, install, check_sandbox, run):
    venv = install(release.wheel)
    check_sandbox(venv / "bin/pysbx")
    assert "--sandbox-policy-cwd" in run([venv / "bin/pysbx-linux-sandbox", "--help"]).stdout

    moved = venv.rename(venv.with_name("moved elsewhere"))
    check_sandbox(moved / "bin/python", "-m", "pysbx")
    check_sandbox(moved / "bin/pysbx")

    subprocess.run(["chmod", "-R", "a-w", moved], check=True)
    check_sandbox(moved / "bin/python", "-m", "pysbx", users=[ORDINARY_USER])


@needs_release
@pytest.mark.parametrize("version", ["3.11", "3.12", "3.13", "3.14"])
def test_the_same_wheel_on_each_python(release, install, check_sandbox, conda_python, version):
    venv = install(release.wheel, python=conda_python(version))
    # These interpreters may live in a home folder that other users cannot enter.
    check_sandbox(venv / "bin/pysbx", users=[{}])


@needs_release
def test_the_sdist_does_not_ask_for_bubblewrap_again(release, install, check_sandbox):
    # A build that looked any further than vendor/ would stop at this missing file.
    venv = install(release.sdist, PYSBX_BWRAP_TARBALL="/nonexistent")
    check_sandbox(venv / "bin/pysbx")


@needs_release
def test_the_sdist_on_a_free_threaded_python(release, install, check_sandbox, conda_python):
    venv = install(release.sdist, python=conda_python("3.14t"), CC="gcc", LDSHARED="gcc -shared")
    check_sandbox(venv / "bin/pysbx", users=[{}])


@needs_release
def test_the_executables_build_with_musl(release, install, check_sandbox, tmp_path):
    # musl-gcc searches only musl's headers. Alpine has the kernel's beside them, in linux-headers.
    for folder in ("linux", "asm-generic", f"{platform.machine()}-linux-gnu/asm"):
        (tmp_path / Path(folder).name).symlink_to(f"/usr/include/{folder}")
    venv = install(release.wheel)
    (native,) = venv.glob("lib/*/site-packages/pysbx/_native")
    build = f"""if 1:
        from pathlib import Path
        from buildtools import executables, toolchain
        for build in (executables.build_bundle, executables.build_stage_two):
            build(Path("{native}"), toolchain.Toolchain.from_environment(), force=True)
    """
    compilers = {"CC": f"musl-gcc -idirafter {tmp_path}", "CFLAGS": "-O0"}
    subprocess.run(
        [sys.executable, "-c", build], cwd=release.sources, env=os.environ | compilers, check=True
    )
    assert b"ld-musl" in (native / "bwrap").read_bytes()
    check_sandbox(venv / "bin/pysbx")


@needs_release
@pytest.mark.parametrize("installer", ["pipx", "uv tool", "uv symlinks", "pip --user"])
def test_other_installers(release, checkout, public_folder, check_sandbox, run, installer):
    home, wheels = public_folder / "a home", checkout / ".tools/wheels"
    offline = ("--no-index", "--find-links", wheels)
    uv = ("uv", "tool", "install", "--python", SYSTEM_PYTHON, *offline)
    words = {
        "pipx": ("pipx", "install", "--backend", "uv", "--python", SYSTEM_PYTHON),
        "uv tool": uv,
        "uv symlinks": (*uv, "--link-mode=symlink"),
        "pip --user": ("pip", "--python", SYSTEM_PYTHON, "install", "--user", "-I", *offline),
    }[installer]
    environment = {"HOME": str(home), "PATH": os.defpath, "PIP_BREAK_SYSTEM_PACKAGES": "1"}
    environment |= {"PIP_CONFIG_FILE": os.devnull, "PIP_NO_INDEX": "1"}
    environment |= {"UV_OFFLINE": "1", "UV_FIND_LINKS": str(wheels)}
    subprocess.run([sys.executable, "-m", *words, release.wheel], env=environment, check=True)
    check_sandbox(home / ".local/bin/pysbx", users=[{}])
    assert run([home / ".local/bin/pysbx", "explain"]).returncode == 0  # which loads rich


def test_an_editable_install(sources, bubblewrap_tarball, install, check_sandbox):
    venv = install("--editable", sources, PYSBX_BWRAP_TARBALL=str(bubblewrap_tarball))
    check_sandbox(venv / "bin/pysbx", users=[{}])


def test_a_git_url(sources, server, bubblewrap_tarball, install, check_sandbox):
    shutil.copy(bubblewrap_tarball, server.folder / "release")
    git = ["git", "-c", "user.name=Test", "-c", "user.email=test@example.org"]
    for step in (["init"], ["add", "."], ["commit", "-m", "Import"]):
        subprocess.run([*git, *step], cwd=sources, check=True)

    venv = install(f"git+{sources.as_uri()}")

    assert server.requested == ["/release"]
    check_sandbox(venv / "bin/pysbx")


def test_a_build_with_no_source_has_no_bundle_and_says_so(sources, install, run):
    (sources / "pysbx/_native/bwrap").write_text("left by an earlier build")

    venv = install(sources)

    (native,) = venv.glob("lib/*/site-packages/pysbx/_native")
    assert (native / "stage-two").exists()
    assert list(native.glob("bwrap*")) == []
    done = run([venv / "bin/pysbx", "run", "--", "true"])
    assert done.returncode == 125
    assert "bundled" in done.stderr
