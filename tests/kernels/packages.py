"""Fetches what the guests are made of from apt's mirror, and unpacks it without installing it."""

import compileall
import contextlib
import fcntl
import platform
import shutil
import subprocess
import sys
import tempfile
import tomllib
from dataclasses import dataclass
from pathlib import Path

REPOSITORY = Path(__file__).resolve().parents[2]
CACHE = (REPOSITORY / ".tools/kernels").resolve()


@dataclass(frozen=True)
class Kernel:
    name: str
    suite: str  # the release of Debian that has it
    architecture: str = "amd64"


KERNELS = {
    kernel.name: kernel
    for kernel in (
        Kernel("5.10", "bullseye"),
        Kernel("6.1", "bookworm"),
        Kernel("6.12", "trixie"),
        Kernel("aarch64", "bookworm", "arm64"),
    )
}

ARM_PROGRAMS = (
    *("bash", "busybox-static", "coreutils", "dash", "findutils", "git", "grep", "iproute2"),
    *("kmod", "libc-bin", "mount", "openssh-client", "procps", "python3", "sed", "util-linux"),
)
# The first release with the profile that Ubuntu has for bwrap.
APPARMOR_SUITE = "trixie"

_APT_SETTINGS = """\
APT::Architecture "{architecture}";
#clear APT::Architectures;
APT::Architectures {{ "{architecture}"; }};
APT::Install-Recommends "false";
APT::Sandbox::User "root";
Dir::Etc::sourcelist "{folder}/sources.list";
Dir::Etc::sourceparts "/dev/null";
Dir::State::lists "{folder}/lists";
Dir::State::status "/dev/null";
Dir::Cache "{folder}/cache";
#clear APT::Update::Pre-Invoke;
#clear APT::Update::Post-Invoke;
#clear APT::Update::Post-Invoke-Success;
"""


def kernel_folder(kernel):
    """Return a folder with the kernel's image in boot/ and its modules in lib/modules/."""

    def fill(folder):
        with _apt(kernel.suite, kernel.architecture) as apt:
            relations = apt("apt-cache", "depends", f"linux-image-{kernel.architecture}").split()
            _unpack(apt, folder, "download", relations[relations.index("Depends:") + 1])
        (modules,) = (folder / "lib/modules").iterdir()
        for drivers in (modules / "kernel/drivers").iterdir():
            if drivers.is_dir() and drivers.name not in ("virtio", "block"):
                shutil.rmtree(drivers)
        subprocess.run(["/sbin/depmod", "--basedir", folder, modules.name], check=True)

    return _cached(kernel.name, fill)


def arm_userland():
    """Return an arm64 root of the host's own release, so that both have the same Python."""

    def fill(folder):
        with _apt(platform.freedesktop_os_release()["VERSION_CODENAME"], "arm64") as apt:
            _unpack(apt, folder, "install", "--download-only", "--yes", *ARM_PROGRAMS)
        for library in folder.glob("usr/lib/python3.*"):
            compileall.compile_dir(library, quiet=2, stripdir=folder, prependdir="/")
        project = tomllib.loads((REPOSITORY / "pyproject.toml").read_text())["project"]
        install = [sys.executable, "-m", "pip", "install", "--quiet", "--only-binary", ":all:"]
        install += ["--platform", "manylinux2014_aarch64", "--target", folder / "usr/local/wheels"]
        subprocess.run([*install, *project["dependencies"]], check=True)

    return _cached("arm64-userland", fill)


def apparmor_folder():
    """Return a root with AppArmor's parser and profiles, and the C library that they need."""

    def fill(folder):
        with _apt(APPARMOR_SUITE, "amd64") as apt:
            _unpack(apt, folder, "download", "apparmor", "apparmor-profiles", "libc6")

    return _cached("apparmor", fill)


def _cached(name, fill):
    """Return the cache's folder `name`, which `fill` makes once. Only a whole one gets the name."""
    folder, unfinished = CACHE / name, CACHE / f"{name}.unfinished"
    CACHE.mkdir(parents=True, exist_ok=True)
    with open(CACHE / f"{name}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not folder.exists():
            print(f"Fetching {name} into {CACHE}", flush=True)
            shutil.rmtree(unfinished, ignore_errors=True)
            unfinished.mkdir()
            fill(unfinished)
            unfinished.rename(folder)
    return folder


@contextlib.contextmanager
def _apt(suite, architecture):
    """Yield a function that runs apt's programs on a private list of one release's packages."""
    query = ["apt-get", "indextargets", "--format", "$(REPO_URI)", "Label: Debian"]
    mirrors = subprocess.check_output(query, text=True).split()
    if not mirrors:
        sys.exit("apt knows no Debian mirror. Run apt-get update.")
    with tempfile.TemporaryDirectory(prefix="pysbx-apt-") as name:
        folder = Path(name)
        for part in ("lists/partial", "cache/archives/partial"):
            (folder / part).mkdir(parents=True)
        (folder / "sources.list").write_text(f"deb {mirrors[0]} {suite} main\n")
        settings = folder / "apt.conf"
        settings.write_text(_APT_SETTINGS.format(folder=folder, architecture=architecture))

        def apt(program, *words):
            command = [program, "--config-file", settings, *words]
            return subprocess.check_output(command, cwd=apt.downloads, text=True)

        apt.downloads = folder / "cache/archives"
        apt("apt-get", "update")
        yield apt


def _unpack(apt, folder, *request):
    """Download packages and unpack them in `folder`, with a merged /usr."""
    for name in ("bin", "sbin", "lib", "lib64"):
        (folder / "usr" / name).mkdir(parents=True)
        (folder / name).symlink_to(f"usr/{name}")
    apt("apt-get", *request)
    script = 'dpkg-deb --fsys-tarfile "$1" | tar --extract --keep-directory-symlink'
    for package in apt.downloads.glob("*.deb"):
        subprocess.run(
            ["bash", "-o", "pipefail", "-c", script, "-", package], cwd=folder, check=True
        )
