"""Callers with unusual credentials, limits or surroundings: pysbx runs, or names the true cause."""

import errno
import json
import os
import resource

import pytest
from hosts.simulated import LANDLOCK, needs_abi, put_on_path, refusing, with_masked_proc

needs_root = pytest.mark.skipif(os.getuid() != 0, reason="only root can set this caller up")
AS_ROOT = {"user": 0, "group": 0}
UNUSED_UID = 54321
CHROOT = """
mount -t tmpfs empty /mnt
mkdir /mnt/root
for name in /*; do
    if [ -L $name ]; then cp -P $name /mnt/root; fi
done
for name in dev etc proc tmp usr var; do mount --mkdir --rbind /$name /mnt/root/$name; done
exec chroot /mnt/root env -C "$PWD" "$@"
"""

WALLS = {
    "open('secret')": "EACCES",
    "open('../out/file', 'w')": "EROFS",
    "open('file', 'w')": "ok",
    "assert 'CapPrm:\\t0000000000000000' in open('/proc/self/status').read()": "ok",
}


def assert_walls_hold(sbx, *options, **keywords):
    sbx.write("secret")
    assert sbx.attempt([*WALLS], "-d", "secret", *options, **keywords) == [*WALLS.values()]


def switching(sbx, *options):
    return ["setpriv", "--reuid", sbx.uid, "--regid", sbx.gid, "--clear-groups", *options]


@needs_root
def test_root_with_another_group(user_sbx):
    user_sbx.workspace.chmod(0o775)  # root has no capabilities inside
    assert_walls_hold(user_sbx, user=0, group=user_sbx.gid)


@needs_root
@pytest.mark.parametrize("bwrap", ["bundled", "system"])
def test_an_ambient_capability(user_sbx, bwrap):
    put_on_path(user_sbx)
    held = ("--inh-caps", "+net_bind_service", "--ambient-caps", "+net_bind_service")
    user_sbx.prefix = switching(user_sbx, *held)
    assert_walls_hold(user_sbx, "--bwrap", bwrap, **AS_ROOT)
    unconfined = user_sbx.sh("grep CapAmb /proc/self/status", "-p", "full-access", **AS_ROOT)
    assert unconfined.stdout.endswith("400\n")


@pytest.mark.parametrize(
    "options", [("-d", "**/.env"), ("--allow-domain", "example.org")], ids=["scan", "proxy"]
)
def test_a_filter_that_answers_clone3_with_eperm(user_sbx, options):
    refusing(user_sbx, clone3=errno.EPERM)
    done = user_sbx.sh("echo out; echo err >&2", *options)
    assert (done.returncode, done.stdout, done.stderr) == (0, "out\n", "err\n")


def test_python_runs_under_that_filter_and_names_it_where_it_needs_a_thread(user_sbx):
    refusing(user_sbx, clone3=errno.EPERM)
    done = user_sbx.api("""
        print(pysbx.run(["true"], "workspace").returncode)
        try:
            pysbx.run(["true"], "workspace", allow_domains=["example.org"])
        except pysbx.SandboxError as error:
            print(error.cause)
    """)
    assert done.stdout.startswith("0\nno thread can start")


@needs_root
@pytest.mark.parametrize(
    ("prefix", "cause"),
    [
        (["setpriv", "--bounding-set", "-all", "--inh-caps", "-all"], "root lacks CAP_SETFCAP"),
        (["setpriv", "--ruid", "1"], "effective user"),
        (["unshare", "--mount", "sh", "-ec", CHROOT, "-"], "in a chroot"),
    ],
    ids=["root without capabilities", "two users", "chroot"],
)
def test_a_caller_that_bwrap_cannot_serve_is_told_why(user_sbx, prefix, cause):
    user_sbx.prefix = prefix
    done = user_sbx.sh("true", "--no-protect-metadata", **AS_ROOT)
    assert done.returncode == 125
    assert cause in done.stderr.splitlines()[0]


@needs_root
def test_every_process_limit_either_runs_or_is_named(user_sbx):
    def outcome(limit):
        user_sbx.prefix = ["prlimit", f"--nproc={limit}"]
        done = user_sbx.run("-p", "read-only", "true", user=UNUSED_UID, group=UNUSED_UID)
        assert done.returncode == 0 or "too many processes" in done.stderr, done.stderr
        return done.returncode

    assert [outcome(limit) for limit in (1, 2, 3, 4, 8)][::4] == [125, 0]


@needs_root
def test_a_proc_that_shows_only_processes(user_sbx):
    put_on_path(user_sbx)
    mount = 'mount -t proc -o subset=pid proc /proc && exec "$@"'
    user_sbx.prefix = ["unshare", "--mount", "sh", "-c", mount, "-", *switching(user_sbx)]
    assert user_sbx.sh("touch file && ! touch ../out/file", **AS_ROOT).returncode == 0
    assert "subset=pid" in user_sbx.sh("true", "--bwrap", "system", **AS_ROOT).stderr


def test_an_empty_proc_is_explained_when_the_command_fails(user_sbx):
    assert "systempaths" not in user_sbx.sh("false").stderr
    with_masked_proc(user_sbx)
    assert "systempaths=unconfined" in user_sbx.sh("readlink /proc/self/exe").stderr
    assert user_sbx.sh("true").stderr == ""


def many_folders(sbx, count, soft):
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    sbx.prefix = ["prlimit", f"--nofile={soft}:{hard}"]
    folders = [sbx.outside / str(number) for number in range(count)]
    for folder in folders:
        folder.mkdir()
    return folders


@pytest.mark.parametrize("options", [(), pytest.param(LANDLOCK, marks=needs_abi(1))], ids=str)
def test_300_writable_folders_start_at_the_usual_soft_limit(user_sbx, options):
    folders = many_folders(user_sbx, 300, 1024)
    grants = [word for folder in folders for word in ("-w", folder)]
    done = user_sbx.sh(f"touch {folders[-1]}/file && ulimit -n", *grants, *options)
    assert (done.stdout, done.stderr) == ("1024\n", "")


def test_the_host_program_keeps_its_limit_and_the_room_below_it(user_sbx):
    folders = many_folders(user_sbx, 80, 64)
    done = user_sbx.api(f"""
        import os, resource
        def limit():
            return resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        before = len(os.listdir("/proc/self/fd"))
        box = pysbx.Sandbox("workspace", write={json.dumps(list(map(str, folders)))})
        with box.start() as live:
            inside = live.run("ulimit -n", shell=True, capture_output=True).stdout
            print(limit(), int(inside), os.dup(0) < 10)
        print(limit(), len(os.listdir("/proc/self/fd")) - before)
    """)
    assert done.stdout == "64 64 True\n64 1\n"
