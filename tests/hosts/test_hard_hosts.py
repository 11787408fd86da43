"""On each hard host pysbx works, or refuses before the command with the cause and the fix."""

import json
import os

import pytest
from hosts.broken import BROKEN
from hosts.simulated import (
    KERNEL_ABI,
    LANDLOCK,
    inject_abi,
    needs_abi,
    put_on_path,
    showing_settings,
    under_bwrap,
    with_masked_proc,
    with_setuid_bwrap,
    without_capabilities,
    without_user_namespaces,
)
from support.driver import processes_with, wait_for


@pytest.mark.parametrize("name", BROKEN)
def test_the_refusal_has_the_cause_and_the_fix(user_sbx, name):
    host = BROKEN[name]
    host.simulate(user_sbx)
    done = user_sbx.sh("touch ran")
    assert done.returncode == 125
    cause, fix, *rest = done.stderr.splitlines()
    assert host.cause in cause
    assert host.fix in (rest[0] if "-p container" in fix else fix)
    assert all(line.startswith("pysbx: ") for line in (cause, fix, *rest))
    assert os.listdir(user_sbx.workspace) == []

    works = host.landlock_works and KERNEL_ABI > 0
    assert "-p container" in done.stderr or not works
    assert user_sbx.sh("touch ran", *LANDLOCK).returncode == (0 if works else 125)
    assert (user_sbx.workspace / "ran").exists() == works


@needs_abi(1)
def test_without_user_namespaces_the_named_way_out_works(sbx):
    sbx.git("init", "-q")
    without_user_namespaces(sbx)
    assert "-p container" in sbx.sh("true").stderr
    attempts = ["open('file', 'w')", "open('../out/file', 'w')", "socket.socket()"]
    assert sbx.attempt(attempts, *LANDLOCK) == ["ok", "EACCES", "EPERM"]
    assert sbx.attempt(attempts, "-p", "container") == ["ok", "EACCES", "ok"]


def test_landlock_is_not_offered_where_there_is_none(user_sbx):
    without_user_namespaces(user_sbx)
    inject_abi(user_sbx, 0)
    done = user_sbx.sh("true")
    assert "user namespaces" in done.stderr
    assert "--backend landlock" not in done.stderr


def test_unrestricted_files_need_no_namespaces(sbx):
    without_user_namespaces(sbx)
    attempts = ["open('../out/file', 'w')", "socket.socket()"]
    assert sbx.attempt(attempts, "-p", "full-access", "--network", "off") == ["ok", "EPERM"]


def test_the_api_raises_the_same_refusal(user_sbx):
    BROKEN["wsl1"].simulate(user_sbx)
    done = user_sbx.api("""
        box = pysbx.Sandbox("workspace")
        for use in (lambda: box.run(["true"]), box.start, box.describe):
            try:
                use()
            except pysbx.SandboxError as error:
                print(str(error)[:5])
    """)
    assert done.stdout == "WSL 1\n" * 3


@pytest.mark.parametrize(
    "settings",
    [
        {"osrelease": "5.15.153.1-microsoft-standard-WSL2"},
        {"osrelease": "4.18.0-553.el8_10.x86_64"},
        {"apparmor_restrict_unprivileged_userns": 1},
    ],
    ids=["wsl2", "backports", "apparmor with a profile"],
)
def test_a_setting_alone_refuses_nothing(user_sbx, settings):
    under_bwrap(user_sbx, *showing_settings(user_sbx, **settings))
    assert user_sbx.sh("echo ran").stdout == "ran\n"


@pytest.mark.parametrize("bwrap", ["bundled", "system"])
def test_a_masked_proc_gives_an_empty_one_and_says_so(sbx, bwrap):
    put_on_path(sbx)
    neighbour = sbx.spawn("sleep", "600").pid
    sbx.write("secret")
    with_masked_proc(sbx)
    look = f"open('/proc/{neighbour}/cmdline')"
    assert sbx.attempt(look, "-p", "full-access") == "ok"

    report = sbx.root / "report.json"
    attempts = {
        look: "ENOENT",
        "assert os.listdir('/proc') == []": "ok",
        f"os.kill({neighbour}, 0)": "ESRCH",
        "os.mkdir('/proc/self')": "EROFS",
        "open('file', 'w')": "ok",
        "open('secret')": "EACCES",
        "open('../out/file', 'w')": "EROFS",
        "socket.socket()": "EPERM",
    }
    options = ("--bwrap", bwrap, "-d", "secret", "--report", report)
    assert sbx.attempt([*attempts], *options) == [*attempts.values()]
    view = json.loads(report.read_text())["layers"]["view"]
    assert not view["complete"]
    assert any("no fresh /proc" in lack for lack in view["lacks"])


def test_with_no_fresh_proc_explain_warm_runs_and_timeouts_work(user_sbx):
    with_masked_proc(user_sbx)
    assert "no fresh /proc" in user_sbx.explain()["layers"]["view"]["lacks"][0]
    done = user_sbx.api("""
        import os, subprocess
        with pysbx.Sandbox("workspace").start() as live:
            try:
                live.run(["sh", "-c", "setsid sh -c 'sleep 600; :' $PWD/left & wait"], timeout=0.3)
            except subprocess.TimeoutExpired:
                print(live.run(["ls", "/proc"], capture_output=True).stdout)
    """)
    assert done.stdout == "b''\n"
    assert not processes_with(f"{user_sbx.workspace}/left")


def test_bwraps_wording_decides_nothing(user_sbx):
    put_on_path(user_sbx, f'exec {user_sbx.install.bwrap} "$@" 2>/dev/null')
    with_masked_proc(user_sbx)
    assert user_sbx.sh("ls /proc; echo ran", "--bwrap", "system").stdout == "ran\n"


def test_a_bwrap_that_dies_and_leaves_a_child_is_a_refusal(user_sbx):
    """A setuid one does so when it cannot write the uid map."""
    marker = f"{user_sbx.root}/waiting"
    script = f"""
        case $1 in --version | --help) exec {user_sbx.install.bwrap} "$1";; esac
        sh -c 'sleep 40; :' {marker} &
        echo "no uid map" >&2
    """
    put_on_path(user_sbx, script)
    done = user_sbx.sh("true", "--bwrap", "system", timeout=30)
    assert done.returncode == 125
    assert "no uid map" in done.stderr
    wait_for(lambda: not processes_with(marker))


MASK_ATTEMPTS = {
    "open('keys/7.key')": "EACCES",
    "os.rename('keys', 'k')": "EBUSY",
    "os.mkdir('.git/x')": "EROFS",
    "open('../out/file', 'w')": "EROFS",
    "open('file', 'w')": "ok",
}


def write_keys(sbx):
    for number in range(30):
        sbx.write(f"keys/{number}.key")


@pytest.mark.parametrize(
    "treatment",
    ['echo "no --cap-add when setuid" >&2; exit 1', "word=--cap-drop"],
    ids=["refused", "stripped"],
)
def test_masks_hold_where_stage_two_gets_no_capabilities(user_sbx, treatment):
    script = f"""
        for word; do
            shift
            if [ "$word" = --cap-add ]; then : >{user_sbx.root}/asked; {treatment}; fi
            set -- "$@" "$word"
        done
        exec {user_sbx.install.bwrap} "$@"
    """
    put_on_path(user_sbx, script)
    write_keys(user_sbx)
    outcomes = user_sbx.attempt([*MASK_ATTEMPTS], "--bwrap", "system", "-d", "**/*.key")
    assert outcomes == [*MASK_ATTEMPTS.values()]
    assert (user_sbx.root / "asked").exists()

    (user_sbx.workspace / ".env").symlink_to(user_sbx.write("real"))
    for bwrap, lacks in (("system", 1), ("bundled", 0)):
        view = user_sbx.report("--bwrap", bwrap, "-d", "**/.env", "true")["layers"]["view"]
        assert sum(".env can be replaced" in lack for lack in view["lacks"]) == lacks


def test_too_many_masks_for_a_bwrap_without_capabilities(user_sbx):
    without_capabilities(user_sbx)
    for number in range(2000):
        user_sbx.write(f"{number}.key")
    done = user_sbx.sh("echo ran", "--bwrap", "system", "-d", "*.key")
    assert (done.returncode, done.stdout) == (125, "")
    assert "deny folders instead of many files" in done.stderr


@pytest.mark.skipif(os.getuid() != 0, reason="the kernel lets only root map several ids")
@pytest.mark.parametrize("deny", ["keys/7.key", "**/*.key"])
def test_a_real_setuid_bwrap(user_sbx, deny):
    user_sbx.prefix = with_setuid_bwrap(user_sbx)
    write_keys(user_sbx)
    as_root = {"user": 0, "group": 0}
    asking = ("bwrap", "--cap-add", "CAP_CHOWN", "--bind", "/", "/", "true")
    assert "setuid" in user_sbx.host(*user_sbx.prefix, "/usr/bin/env", *asking, **as_root).stderr
    outcomes = user_sbx.attempt([*MASK_ATTEMPTS], "--bwrap", "system", "-d", deny, **as_root)
    assert outcomes == [*MASK_ATTEMPTS.values()]
