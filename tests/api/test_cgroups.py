"""Limits on the whole sandbox. They are enforced in a guest, whose cgroups are the test's own."""

import contextlib
import os
from pathlib import Path

import pytest
from api.test_limits import COUNT_FORKS
from support.driver import SYSTEM_PYTHON, wait_for

import pysbx
from pysbx.launch.setup import cgroup_homes

TOP = Path("/sys/fs/cgroup")
in_a_guest = pytest.mark.skipif(
    "PYSBX_GUEST" not in os.environ, reason="needs a cgroup v2 tree of its own, as in tests.kernels"
)


@pytest.fixture
def delegated(sbx):
    """Start pysbx in a cgroup that its user may manage, and that has no cgroup below it."""
    folder = TOP / sbx.root.name
    (TOP / "cgroup.subtree_control").write_text("+memory +cpu +pids")
    folder.mkdir()
    for name in ("", "cgroup.procs", "cgroup.subtree_control", "cgroup.threads"):
        os.chown(folder / name, sbx.uid, sbx.gid)
    (folder / "cgroup.procs").write_text("0")
    yield folder
    (TOP / "cgroup.procs").write_text("0")
    sbx.end_processes()
    with contextlib.suppress(OSError):
        folder.rmdir()


@in_a_guest
@pytest.mark.kernels("6.12")
def test_the_limits_count_everything_and_cannot_be_lifted(sbx, delegated):
    done = sbx.api(
        f"""
        hog = "dd if=/dev/zero bs=24M count=1 status=none | sleep $0"
        four = [f"for each in 1 2 3 4; do {{hog}} & done; wait"]
        limits = dict(max_memory="64M", max_cpus=0.5, max_processes=15)
        box = pysbx.Sandbox("workspace", private_tmp=True, **limits)
        done = box.run([*four, "300"], shell=True, timeout=200)
        print(done.returncode, done.limit)
        with box.start() as live:
            def sh(script):
                return live.run(script, shell=True, capture_output=True, text=True)

            print(live.run([hog, "1"], shell=True).returncode)
            own = "cd /sys/fs/cgroup$(cut -d: -f3 /proc/self/cgroup) && "
            print(sh(own + "cat cpu.max memory.max").stdout.split())
            lift = "echo max >memory.max || echo 0 >../cgroup.procs || echo 0 >../*/cgroup.procs"
            print(sh(own + lift).returncode != 0)
            forks = live.run(["{SYSTEM_PYTHON}", "-ISc", {COUNT_FORKS!r}], capture_output=True)
            print(5 < int(forks.stdout) < 15)
            print(sh("for each in $(seq 30); do sleep 2 & done").limit)
        print(box.run("head -c 100M /dev/zero >/tmp/big", shell=True).limit)
        """,
        timeout=600,
    )
    at_the_fork = "max_processes" if sbx.is_root else "None"  # an rlimit keeps no count
    assert done.stdout.splitlines() == [
        *("-9 max_memory", "0", "['50000', '100000', '67108864']", "True", "True"),
        *(at_the_fork, "max_memory"),
    ]
    wait_for(lambda: not [each for each in delegated.iterdir() if each.is_dir()])
    assert (delegated / "cgroup.subtree_control").read_text().strip() == ""


@in_a_guest
@pytest.mark.kernels("6.12")
def test_under_systemd_a_scope_is_asked_for(user_sbx):
    """The user's manager is real. The caller's own cgroup is not theirs, as after an SSH login."""
    top, runtime = TOP / user_sbx.root.name, user_sbx.root / "run"
    for folder in (top / "manager", top / "login", runtime, Path("/run/systemd/system")):
        folder.mkdir(0o755, parents=True)
    for folder in (TOP, top):
        (folder / "cgroup.subtree_control").write_text("+memory +cpu +pids")
    for path in (top / "cgroup.procs", top / "manager", *(top / "manager").iterdir()):
        os.chown(path, user_sbx.uid, user_sbx.gid)
    user_sbx.env["XDG_RUNTIME_DIR"] = str(runtime)
    try:
        (top / "manager/cgroup.procs").write_text("0")
        user_sbx.spawn("/lib/systemd/systemd", "--user", "--unit=dbus.socket")
        (top / "login/cgroup.procs").write_text("0")
        wait_for((runtime / "bus").exists, 200)
        user_sbx.host("busctl", "--user", "status", "org.freedesktop.systemd1", timeout=200)
        script = "cat /proc/self/cgroup; dd if=/dev/zero of=/dev/null bs=99M count=1"
        done = user_sbx.sh(script, "--max-memory", "32M", timeout=300)
    finally:
        (TOP / "cgroup.procs").write_text("0")
        os.rmdir("/run/systemd/system")
    assert (done.returncode, ".scope/pysbx-" in done.stdout) == (137, True), done.stderr
    assert "the limit of --max-memory" in done.stderr


@in_a_guest
@pytest.mark.kernels("5.10")
def test_processes_outside_do_not_count(sbx, delegated):
    for _ in range(25):
        sbx.spawn("sleep", "300")
    done = sbx.python(COUNT_FORKS, "--max-processes", "15", timeout=300)
    assert done.stdout == "14\n", done.stderr


@in_a_guest
@pytest.mark.kernels("5.10")
def test_an_ordinary_user_with_no_cgroup_is_refused(user_sbx):
    done = user_sbx.sh("echo ran", "--max-processes", "15", timeout=300)
    assert (done.returncode, done.stdout, "Delegate=yes" in done.stderr) == (125, "", True)


def test_without_a_cgroup_each_limit_is_refused_with_the_fix(sbx):
    done = sbx.api("""
        import functools
        from pysbx.launch.setup import cgroup_homes
        cgroup_homes.folder_of = lambda pid: None
        landlock = dict(backend="landlock", protect_metadata=False, max_processes=9)
        for limit in (dict(max_memory="1G"), dict(max_cpus=1), landlock):
            for start in (functools.partial(pysbx.run, ["touch", "ran"]), pysbx.confine):
                try:
                    start(profile="workspace", **limit)
                except pysbx.SandboxError as error:
                    print(error.kind, "drop th" in error.fix)
    """)
    assert done.stdout == "host True\nprofile True\n" * 3
    assert not (sbx.workspace / "ran").exists()


def test_a_policy_that_can_write_any_cgroup_is_refused(workspace, monkeypatch):
    (workspace / "tree/other").mkdir(parents=True)
    monkeypatch.setattr("pysbx.launch.setup.cgroups.mounts", lambda: [("/", f"{workspace}/tree")])
    monkeypatch.setattr(cgroup_homes, "folder_of", lambda _: None)
    for rules, kind in (
        ({}, "profile"),
        ({"read": ["tree"], "write": ["tree/other"]}, "profile"),
        ({"read": ["tree"]}, "host"),
    ):
        with pytest.raises(pysbx.SandboxError) as caught:
            pysbx.run("true", "workspace", max_memory="1G", **rules)
        assert caught.value.kind == kind


@pytest.mark.parametrize(
    ("cgroup", "root", "folder"),
    [
        ("/a/b", "/", "/sys/c g/a/b"),
        ("/a/pysbx-launcher", "/", "/sys/c g/a"),
        ("/a/b", "/a", "/sys/c g/b"),
        ("/", "/", "/sys/c g"),
        ("/other", "/a", None),
        ("/../outside", "/", None),
    ],
)
def test_finding_a_process_s_cgroup(monkeypatch, cgroup, root, folder):
    files = {
        "cgroup": f"1:cpu:/\n0::{cgroup}\n",
        "mountinfo": f"1 0 0:1 {root} /sys/c\\040g rw shared:4 - cgroup2 cgroup2 rw\n",
    }
    monkeypatch.setattr(cgroup_homes, "read", lambda _, name: files[name])
    assert cgroup_homes.folder_of("self") == folder
