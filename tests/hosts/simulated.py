"""Hard hosts, as programs to start pysbx under. All of it stays in namespaces of the test's own."""

import shutil
import sys
from pathlib import Path

import pytest
from support.install import OLD_BWRAP

from pysbx.plan.host import ABI_VARIABLE, current_host
from pysbx.plan.seccomp.numbers import AUDIT_ARCHITECTURES

LANDLOCK = ("--backend", "landlock", "--no-protect-metadata")
KERNEL_ABI = current_host().landlock_abi

# Installs a filter that fails the given calls, as an old kernel or a container does.
_REFUSING = """
import json, os, sys
from pysbx._native._core import lib
from pysbx.plan.seccomp.bpf import assemble
architecture, refusals = json.loads(sys.argv[1])
operations = [(lib.SBX_LOAD_NUMBER, 0, 0)]
for label, (number, error) in enumerate(refusals):
    operations += [(lib.SBX_IF_NOT_EQUAL, number, label), (lib.SBX_RETURN, 0x50000 | error, 0)]
    operations += [(lib.SBX_LABEL, 0, label)]
program = assemble(architecture, [*operations, (lib.SBX_RETURN, 0x7FFF0000, 0)])
assert lib.sbx_no_new_privs() == lib.sbx_seccomp_install(program, len(program) // 8, 0) == 0
os.execv(sys.argv[2], sys.argv[2:])
"""
_NUMBERS = {
    "pidfd_open": 434,
    "clone3": 435,
    "close_range": 436,
    "openat2": 437,
    "landlock_create_ruleset": 444,
    "landlock_restrict_self": 446,
    "seccomp": {"x86_64": 317, "aarch64": 277}[current_host().machine],
    "mount": {"x86_64": 165, "aarch64": 40}[current_host().machine],
    "listen": {"x86_64": 50, "aarch64": 201}[current_host().machine],
}


def needs_abi(abi):
    return pytest.mark.skipif(abi > KERNEL_ABI, reason=f"this kernel lacks Landlock ABI {abi}")


def abis(*numbers):
    return [pytest.param(abi, marks=needs_abi(abi), id=f"abi{abi}") for abi in numbers]


def inject_abi(sbx, abi):
    sbx.env[ABI_VARIABLE] = str(abi)


def under_bwrap(sbx, *options):
    sbx.prefix += [sbx.install.bwrap, "--dev-bind", "/", "/", "--unshare-user", *options, "--"]


def without_user_namespaces(sbx, *options):
    under_bwrap(sbx, "--disable-userns", *options)


def with_masked_proc(sbx):
    under_bwrap(sbx, "--ro-bind", "/dev/null", "/proc/cmdline")


def refusing(sbx, **errors):
    refusals = [[_NUMBERS[name], int(error)] for name, error in errors.items()]
    plan = str([AUDIT_ARCHITECTURES[current_host().machine], refusals])
    sbx.prefix += [sbx.install.python, "-Ic", _REFUSING, plan]


def showing_settings(sbx, **settings):
    """bwrap's options for a stand-in /proc/sys/kernel. The real one is never written."""
    folder = sbx.root / "kernel"
    for name in ("overflowuid", "overflowgid", "osrelease"):
        sbx.write(folder / name, Path("/proc/sys/kernel", name).read_text())
    for name, value in settings.items():
        sbx.write(folder / name, f"{value}\n")
    return "--ro-bind", folder, "/proc/sys/kernel"


def with_package_file(sbx, name, content=None, mode=0o755):
    """One file of pysbx._native replaced, or with no content, removed."""
    sbx.hide_system_bwrap()
    folder = sbx.install.package / "_native"
    copy = shutil.copytree(folder, sbx.root / "native")
    if content is None:
        (copy / name).unlink()
    else:
        (copy / name).write_bytes(content)
        (copy / name).chmod(mode)
    under_bwrap(sbx, "--ro-bind", copy, folder)


def put_on_path(sbx, script=None):
    """Debian's old bwrap, or a shell script, as the system's."""
    path = sbx.root / "bin/bwrap"
    sbx.write(path, f"#!/bin/sh\n{script}\n" if script else OLD_BWRAP.read_bytes()).chmod(0o755)
    sbx.env["PATH"] = f"{path.parent}:{sbx.env['PATH']}"
    return path


def with_setuid_bwrap(sbx):
    """The old bwrap, setuid to the root of a user namespace who is nobody on the host."""
    path = put_on_path(sbx)
    script = Path(__file__).with_name("setuid_host.py")
    return [sys.executable, script, path, sbx.uid, sbx.gid]


def without_capabilities(sbx):
    """A system bwrap that refuses to leave stage two any, as a setuid one does."""
    refuse = 'case "$*" in *--cap-add*) echo "not when setuid" >&2; exit 1;; esac'
    put_on_path(sbx, f'{refuse}; exec {sbx.install.bwrap} "$@"')
