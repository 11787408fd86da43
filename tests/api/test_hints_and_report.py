"""What `pysbx run` says about a failure, on stderr and in --report."""

import json

import pytest
from hosts.simulated import with_masked_proc
from support.driver import SYSTEM_PYTHON


def hints(done):
    return [line for line in done.stderr.splitlines() if line.startswith("pysbx: ")]


def test_a_failure_gets_one_hint_for_each_remedy(user_sbx):
    out = user_sbx.outside
    done = user_sbx.sh(f"touch {out}/a {out}/b")
    assert done.returncode == 1
    assert hints(done) == [f"pysbx: probably blocked write: {out}/a; allow it with --write {out}"]


@pytest.mark.parametrize("script", ["touch ../out/a; true", "cat missing", "exit 3"])
def test_no_hint_for_a_success_or_an_ordinary_failure(user_sbx, script):
    assert hints(user_sbx.sh(script)) == []


def test_hints_stay_short(user_sbx):
    for number in range(9):
        user_sbx.write(user_sbx.outside / str(number))
    shown = hints(user_sbx.sh("touch ../out/*"))
    assert shown[5:] == ["pysbx: and 4 more; --report FILE lists them"]


def test_a_hint_cannot_drive_the_terminal(user_sbx):
    [hint] = hints(user_sbx.sh(r"""echo > "$(printf '../out/\033]0;title\007$(id)')" """))
    assert hint.isprintable()
    assert "title" in hint


def test_a_user_lookup_on_an_older_kernel_gets_no_hint(user_sbx):
    older = {"env": {"PYSBX_TEST_LANDLOCK_ABI": "6"}}
    with_masked_proc(user_sbx)  # where no Unix socket can be made
    report = user_sbx.report("--", "id", "no-such-user", **older)
    assert [denial["target"] for denial in report["denials"]] == ["AF_UNIX"]
    assert "blocked" not in user_sbx.run("--", "id", "no-such-user", **older).stderr
    hint = hints(user_sbx.python("import socket; socket.socket(socket.AF_UNIX)", **older))[0]
    assert hint.endswith("allow it with --allow-socket '*'")


def test_the_report(sbx):
    code = "import ctypes; ctypes.CDLL(None).socket(2, 1, 0); open('../out/a', 'w')"
    report = sbx.report("--set-env", "TOKEN=hunter2", "--", SYSTEM_PYTHON, "-ISc", code)
    assert "hunter2" not in json.dumps(report)
    assert set(report.pop("layers")["view"]) == {"complete", "lacks"}
    assert set(report.pop("usage")) == {"wall_seconds", "cpu_seconds", "peak_memory"}
    assert [hint["options"] for hint in report.pop("hints")] == [["--write", str(sbx.outside)]]
    remedies = [denial.pop("remedy") for denial in report["denials"]]
    assert remedies == [{"network": "loopback"}, {"write": [str(sbx.outside)]}]
    fields = ("layer", "operation", "target", "hint", "inferred")
    denials = [
        ("seccomp", "socket", "AF_INET", "--network loopback", False),
        ("view", "write", f"{sbx.outside}/a", f"--write {sbx.outside}", True),
    ]
    assert report == {
        "version": 1,
        "alerts": [],
        "connections": {},
        "limit": None,
        "exit_status": 1,
        "returncode": 1,
        "timed_out": False,
        "error": None,
        "backend": "bwrap",
        "denials": [dict(zip(fields, denial, strict=True)) for denial in denials],
    }


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        (["--", "true"], (0, 0, False, None)),
        (["--", "sh", "-c", "kill $$"], (143, -15, False, None)),
        (["--timeout", "0.05", "--", "sleep", "300"], (124, -15, True, None)),
        (["--", "no-such"], (127, None, False, "no-such: command not found")),
    ],
)
def test_each_ending_is_reported(user_sbx, words, expected):
    user_sbx.write(user_sbx.root / "report.json", "an older and longer file " * 1000)
    report = user_sbx.report(*words)
    fields = ("exit_status", "returncode", "timed_out", "error")
    assert tuple(report[field] for field in fields) == expected


def test_the_command_cannot_touch_a_report_in_its_workspace(sbx):
    (sbx.workspace / "logs").mkdir()
    script = "echo forged > logs/r.json || rm -f logs/r.json || mv logs moved || exit 9"
    assert sbx.sh(script, "--report", "logs/r.json").returncode == 9
    assert json.loads((sbx.workspace / "logs/r.json").read_text())["returncode"] == 9
    assert sbx.sh(script).returncode == 0


def test_a_report_is_not_written_through_a_link(sbx):
    precious = sbx.write(sbx.outside / "precious", "kept")
    (sbx.workspace / "link").symlink_to(precious)
    (sbx.workspace / "folder").symlink_to(sbx.outside)
    for path in ("link", "folder/precious"):
        done = sbx.sh("touch ran", "--report", path)
        assert (done.returncode, "is a symlink" in done.stderr) == (125, True)
    assert precious.read_text() == "kept"
    assert not (sbx.workspace / "ran").exists()


@pytest.mark.parametrize("path", ["missing/r.json", ".", "fifo", "", "profile.toml"])
def test_a_report_that_cannot_be_written_stops_the_launch(user_sbx, path):
    profile = user_sbx.write("profile.toml", 'extends = "workspace"\n')
    user_sbx.host("mkfifo", "fifo", check=True)
    done = user_sbx.sh("touch ran", "-p", profile, "--report", path)
    assert done.returncode == 125
    assert hints(done) == done.stderr.splitlines() != []
    assert not (user_sbx.workspace / "ran").exists()
    assert profile.read_text()
