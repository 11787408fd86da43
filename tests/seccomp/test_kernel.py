"""The filters in the real kernel."""

import json
import subprocess
from pathlib import Path

import pytest

DEBUGGING = ("ptrace", "process_vm_readv", "process_vm_writev", "pidfd_getfd")
ALWAYS_REFUSED = {
    **dict.fromkeys(("io_uring", "add_key", "request_key", "keyctl", "tiocsti"), "EPERM"),
    **dict.fromkeys(
        ("tioclinux", "unshare", "clone", "setns", "listener", "vsock", "x32"), "EPERM"
    ),
    **dict.fromkeys(("bpf", "userfaultfd", "fanotify_init", "open_tree"), "EPERM"),
    "clone3": "ENOSYS",
    "i386": "SIGSYS",
}


@pytest.fixture(scope="module")
def probe(install):
    program = install.folder / "seccomp-probe"
    subprocess.run(["gcc", Path(__file__).with_name("probe.c"), "-o", program], check=True)
    return program


def outcomes(done):
    return dict(line.split() for line in done.stdout.splitlines())


@pytest.mark.parametrize(
    ("options", "also_refused"),
    [
        ([], (*DEBUGGING, "inet")),
        (["--allow-ptrace"], ("inet",)),
        (["--network", "loopback"], DEBUGGING),
        (["--allow-domain", "example.org"], DEBUGGING),
        (["--network", "on"], ()),
        (["-p", "full-access", "--network", "off"], (*DEBUGGING, "inet")),
        (["-p", "read-only", "--backend", "landlock"], (*DEBUGGING, "inet")),
    ],
)
def test_the_filter_changes_these_calls_and_no_others(sbx, probe, options, also_refused):
    outside = outcomes(sbx.host(probe, check=True))
    inside = outcomes(sbx.run(*options, "--", probe, check=True))
    refused = ALWAYS_REFUSED | dict.fromkeys(also_refused, "EPERM")
    changed = {name: outcome for name, outcome in inside.items() if outcome != outside[name]}
    assert changed == {
        name: refused[name] for name in refused if outside.get(name, refused[name]) != refused[name]
    }


def test_full_access_installs_nothing(sbx, probe):
    assert outcomes(sbx.run("-p", "full-access", probe)) == outcomes(sbx.host(probe))
    status = ("grep", "-E", "NoNewPrivs|Seccomp|CapEff", "/proc/self/status")
    assert sbx.run("-p", "full-access", *status).stdout == sbx.host(*status).stdout


def test_without_a_listener_calls_are_still_refused_and_the_result_says_so(sbx, probe):
    assert sbx.report("true")["layers"]["seccomp"]["complete"]
    sbx.prefix = [probe]
    inside = outcomes(sbx.run("--report", sbx.outside / "report", "--", probe))
    assert (inside["inet"], inside["unshare"], inside["listener"]) == ("EPERM",) * 3
    report = json.loads((sbx.outside / "report").read_text())
    assert report["layers"]["seccomp"]["lacks"] == ["denied calls are not reported"]
