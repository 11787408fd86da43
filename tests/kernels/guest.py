"""Boots one kernel under QEMU, with no network, and runs a command in a copy of the checkout.

The guest has a fresh ext4 disk as its root. It sees the host's /usr and virtual environment
read-only, so it has the host's tools. The aarch64 guest has its own /usr, and runs the wheel.
"""

import compileall
import lzma
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

from . import packages
from .packages import REPOSITORY

HERE = Path(__file__).parent
VENV = Path(sys.prefix).resolve()
PYTHON = VENV / "bin/python"
# The last is what ext4 asks for by an alias, which no dependency shows.
BOOT_MODULES = ("virtio_pci", "virtio_blk", "9pnet_virtio", "9p", "ext4", "crc32c_generic")
MACHINES = {
    "amd64": (["qemu-system-x86_64", "-machine", "q35", "-cpu", "Westmere"], "ttyS0"),
    "arm64": (["qemu-system-aarch64", "-machine", "virt", "-cpu", "cortex-a57"], "ttyAMA0"),
}
HOST_SETTINGS = (
    *("alternatives", "group", "ld.so.cache", "nsswitch.conf", "os-release", "passwd"),
    *("java*", "protocols", "python3*", "services", "ssl/openssl.cnf"),
)
CHECKOUT = ("benchmarks", "buildtools", "csrc", "docs", "examples", "tests", "pyproject.toml")
OLD_BWRAP = ".tools/old-bwrap/usr/bin/bwrap"
LONGEST_RUN_SECONDS = 3600


def run_in_guest(kernel, command):
    """Return the command's exit status, or 125 if the guest died before it ended."""
    is_arm = kernel.architecture == "arm64"
    userland = packages.arm_userland() if is_arm else Path("/")
    kernel_folder = packages.kernel_folder(kernel)
    with tempfile.TemporaryDirectory(prefix="pysbx-guest-", dir="/var/tmp") as name:
        scratch = Path(name)
        results = scratch / "results"
        results.mkdir()
        shares = {
            "/usr": userland / "usr",
            VENV: VENV,
            "/guest/kernel": kernel_folder,
            "/guest/apparmor": packages.apparmor_folder(),
            "/guest/results": results,
        }
        qemu, console = MACHINES[kernel.architecture]
        # With a thread for each processor, a kernel that patches its own code sometimes panics.
        qemu = [*qemu, "-accel", "tcg,thread=single", "-smp", "2", "-m", "2G"]
        qemu += ["-nodefaults", "-nic", "none"]
        qemu += ["-display", "none", "-serial", "stdio", "-no-reboot"]
        qemu += ["-kernel", *kernel_folder.glob("boot/vmlinuz-*")]
        qemu += ["-append", f"console={console} quiet loglevel=1 panic=-1 mitigations=off"]
        mounts = ""
        for number, (inside, outside) in enumerate(shares.items()):
            mode, switch = ("rw", "off") if outside == results else ("ro", "on")
            mounts += f"share{number} {mode} {inside}\n"
            options = f"mount_tag=share{number},security_model=none,multidevs=remap"
            qemu += ["-virtfs", f"local,path={outside},{options},readonly={switch}"]
        qemu += ["-initrd", _initramfs(scratch, kernel_folder, userland, mounts)]
        disk = _disk(scratch, kernel, command)
        qemu += ["-drive", f"file={disk},format=raw,if=virtio,cache=unsafe"]
        subprocess.run(qemu, stdin=subprocess.DEVNULL, check=True, timeout=LONGEST_RUN_SECONDS)
        status = results / "status"
        return int(status.read_text()) if status.exists() else 125


def _initramfs(scratch, kernel_folder, userland, mounts):
    tree = scratch / "initramfs"
    (tree / "modules").mkdir(parents=True)
    shutil.copy(userland / "bin/busybox", tree)
    shutil.copy(HERE / "initramfs.sh", tree / "init")
    (tree / "init").chmod(0o755)
    (tree / "shares").write_text(mounts)
    for number, module in enumerate(_boot_modules(kernel_folder)):
        content = Path(module).read_bytes()
        plain = lzma.decompress(content) if module.endswith(".xz") else content
        (tree / f"modules/{number:02}.ko").write_bytes(plain)
    archive = scratch / "initramfs.cpio"
    script = f"find . | cpio --quiet --create --format newc >{shlex.quote(str(archive))}"
    subprocess.run(script, shell=True, cwd=tree, check=True)
    return archive


def _boot_modules(kernel_folder):
    """Return the modules' files, each after those that it depends on."""
    (version,) = os.listdir(kernel_folder / "lib/modules")
    query = ["/sbin/modprobe", "--dirname", kernel_folder, "--set-version", version]
    query += ["--show-depends", "--all", *BOOT_MODULES]
    steps = map(str.split, subprocess.check_output(query, text=True).splitlines())
    return list(dict.fromkeys(words[1] for words in steps if words[0] == "insmod"))


def _disk(scratch, kernel, command):
    tree = scratch / "root"
    for name in ("dev", "etc", "guest", "home", "mnt", "proc", "root", "run", "sys", "var"):
        (tree / name).mkdir(parents=True)
    for name in ("tmp", "var/tmp"):
        (tree / name).mkdir()
        (tree / name).chmod(0o1777)
    for name in ("bin", "sbin", "lib", "lib64"):
        (tree / name).symlink_to(f"usr/{name}")
    settings = [str(path)[1:] for each in HOST_SETTINGS for path in Path("/etc").glob(each)]
    subprocess.run(["cp", "--archive", "--parents", *settings, tree], cwd="/", check=True)
    (tree / "etc/hosts").write_text("127.0.0.1 localhost guest\n::1 localhost\n")
    _copy_checkout(tree / "checkout", from_wheel=kernel.architecture == "arm64")
    shutil.copy(HERE / "init.sh", tree / "guest")
    (tree / "guest/job.sh").write_text(
        f"export PYSBX_GUEST={kernel.name} PYTHONPATH=/checkout:/usr/local/wheels\n"
        f"{shlex.join(map(str, command))}\n"
    )
    disk = scratch / "disk"
    make = ["/sbin/mke2fs", "-q", "-t", "ext4", "-O", "^has_journal", "-d", tree, disk, "4G"]
    subprocess.run(make, check=True, stdout=subprocess.DEVNULL)
    return disk


def _copy_checkout(folder, from_wheel):
    folder.mkdir()
    subprocess.run(["cp", "--archive", *CHECKOUT, folder], cwd=REPOSITORY, check=True)
    if from_wheel:
        wheels = sorted(REPOSITORY.glob("dist/*_aarch64.whl"), key=os.path.getmtime)
        if not wheels:
            sys.exit("The aarch64 guest runs the aarch64 wheel. Build it with `make wheel`.")
        with zipfile.ZipFile(wheels[-1]) as wheel:
            for member in wheel.infolist():
                os.chmod(wheel.extract(member, folder), member.external_attr >> 16 & 0o777)
        (folder / ".venv").mkdir()
        next(folder.glob("pysbx-*.data/scripts")).rename(folder / ".venv/bin")
    else:
        programs = (".venv/bin/pysbx", ".venv/bin/pysbx-linux-sandbox")
        copy = ["cp", "--recursive", "--preserve", "--parents", "pysbx", *programs, OLD_BWRAP]
        subprocess.run([*copy, folder], cwd=REPOSITORY, check=True)
    # Compiling is some twenty times slower under emulation.
    compileall.compile_dir(folder / "pysbx", quiet=1)
