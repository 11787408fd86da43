"""`pysbx doctor` on a healthy host, and on each broken one."""

import errno
import hashlib
import json
import os

import pytest
from hosts.broken import BROKEN
from hosts.simulated import (
    KERNEL_ABI,
    abis,
    inject_abi,
    put_on_path,
    refusing,
    under_bwrap,
    with_masked_proc,
    with_package_file,
)


def examine(sbx, **keywords):
    done = sbx.pysbx("doctor", "--json", **keywords)
    assert "Traceback" not in done.stderr
    found = json.loads(done.stdout)
    assert done.returncode == (0 if found["ok"] else 1)
    return found


def trials(found, backend, outcome):
    listed = found["backends"][backend]["trials"]
    return {trial["name"] for trial in listed if trial["outcome"] == outcome}


def test_a_healthy_host_with_no_tools(sbx):
    scratch = sbx.outside / ("long" * 40)
    scratch.mkdir()
    found = examine(sbx, env={"PATH": "/nowhere", "TMPDIR": scratch})
    default = found.pop("backends")["bwrap"]
    digest = hashlib.sha256(sbx.install.bwrap.read_bytes()).hexdigest()
    assert found == {
        "version": 1,
        "ok": True,
        "kernel": os.uname().release,
        "machine": os.uname().machine,
        "user_namespaces": True,
        "seccomp": True,
        "landlock_abi": KERNEL_ABI,
        "bundle": {"state": "verified", "sha256": digest},
        "bwrap": {
            "path": str(sbx.install.bwrap),
            "bundled": True,
            "passed_over": ["no usable bwrap is on PATH"],
        },
    }
    assert default["error"] is None
    assert [trial["outcome"] for trial in default["trials"]] == ["blocked"] * 10
    assert default["trials"][0]["error"] == "EROFS"
    assert os.listdir(scratch) == os.listdir(sbx.workspace) == []


def test_the_drawing_keeps_paths_as_text(user_sbx):
    odd = user_sbx.write("[red]\x1b[2J/bwrap")
    odd.chmod(0o755)
    done = user_sbx.pysbx("doctor", env={"PATH": odd.parent}, check=True)
    for text in (os.uname().release, "verified", "blocked (EROFS)", "the default backend works"):
        assert text in done.stdout
    assert "[red]\\x1b[2J/bwrap is under the current folder" in done.stdout


def test_the_drawing_ends_with_the_remedy(user_sbx):
    with_package_file(user_sbx, "bwrap")
    done = user_sbx.pysbx("doctor")
    assert done.returncode == 1
    facts, _, verdict = done.stdout.partition("the default backend does not work")
    assert "this build has no bundled bwrap" in facts
    assert "install bubblewrap" in verdict


@pytest.mark.parametrize("name", BROKEN)
def test_a_broken_host(user_sbx, name):
    host = BROKEN[name]
    host.simulate(user_sbx)
    found = examine(user_sbx)
    assert not found["ok"]
    cause, fix, *rest = found["backends"]["bwrap"]["error"].splitlines()
    assert host.cause in cause
    assert host.fix in (rest[0] if "-p container" in fix else fix)
    assert found["bwrap"]["path"] is None
    assert (found["backends"]["landlock"]["error"] is None) == (
        host.landlock_works and KERNEL_ABI > 0
    )
    if name in ("no user namespaces", "no bwrap", "no seccomp"):
        assert found["user_namespaces"] == (name != "no user namespaces")
        assert found["seccomp"] == (name != "no seccomp")
        assert found["bundle"]["state"] == ("absent" if name == "no bwrap" else "verified")


def test_a_bundle_that_was_changed(user_sbx):
    with_package_file(user_sbx, "bwrap", user_sbx.install.bwrap.read_bytes() + b"\0")
    found = examine(user_sbx)
    assert (found["ok"], found["bundle"]["state"]) == (False, "mismatch")
    assert "reinstall" in found["backends"]["bwrap"]["error"]


def test_an_old_bwrap_is_passed_over_or_used_with_the_reason(user_sbx):
    old = put_on_path(user_sbx)
    chosen = examine(user_sbx)["bwrap"]
    assert chosen["bundled"]
    assert "older than 0.12" in chosen["passed_over"][0]

    with_package_file(user_sbx, "bwrap")
    found = examine(user_sbx)
    assert (found["ok"], found["bwrap"]["path"]) == (True, str(old))
    assert "this build of pysbx has no bundled bwrap" in found["bwrap"]["passed_over"]
    assert "older than 0.12" in found["backends"]["bwrap"]["layers"]["view"]["lacks"][0]


def test_a_masked_proc_is_healthy_but_partial(user_sbx):
    with_masked_proc(user_sbx)
    found = examine(user_sbx)
    assert found["ok"]
    assert "no fresh /proc" in found["backends"]["bwrap"]["layers"]["view"]["lacks"][0]


@pytest.mark.parametrize("abi", abis(0, 1, 3, 6))
def test_old_kernels_show_what_landlock_leaves_open(user_sbx, abi):
    inject_abi(user_sbx, abi)
    found = examine(user_sbx)
    assert (found["ok"], found["landlock_abi"]) == (True, abi)
    assert (found["backends"]["landlock"]["error"] is None) == (abi > 0)
    gaps = {0: [], 1: ["chmod", "signal", "truncate"], 3: ["chmod", "signal"], 6: ["chmod"]}
    assert sorted(name.split()[0] for name in trials(found, "landlock", "open")) == gaps[abi]


def test_a_wall_that_fails_open_is_caught(user_sbx):
    script = f"""
        for word; do shift; [ "$word" = --unshare-pid ] || set -- "$@" "$word"; done
        for word; do shift; [ "$word" = --as-pid-1 ] || set -- "$@" "$word"; done
        exec {user_sbx.install.bwrap} "$@"
    """
    put_on_path(user_sbx, script)
    found = examine(user_sbx)
    assert not found["ok"]
    assert "signal another process" in trials(found, "bwrap", "open")
    assert "could signal another process" in found["backends"]["bwrap"]["error"]


def test_a_probe_that_fails_anyway_is_untried_not_blocked(user_sbx):
    refusing(user_sbx, listen=errno.EPERM)
    found = examine(user_sbx)
    assert found["ok"]
    assert {name.split()[0] for name in trials(found, "bwrap", "untried")} == {"connect"}
    assert not any(name.startswith("connect") for name in trials(found, "bwrap", "blocked"))


def test_nowhere_to_put_scratch_files(user_sbx):
    read_only = [("--ro-bind", path, path) for path in ("/tmp", "/var/tmp")]
    under_bwrap(user_sbx, *(word for words in read_only for word in words))
    assert "TMPDIR" in examine(user_sbx)["backends"]["bwrap"]["error"]
