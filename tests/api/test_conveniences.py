"""The small things that every caller would otherwise write."""

import logging
import pickle
import sys

import pytest

import pysbx


def test_extra_env_adds_to_what_the_command_would_have_had(box, monkeypatch):
    monkeypatch.setenv("INHERITED", "1")
    script = {"args": "echo $INHERITED-$GIVEN-$EXTRA", "shell": True, "capture_output": True}
    assert box.run(**script, extra_env={"EXTRA": "3"}).stdout == b"1--3\n"
    assert box.run(**script, env={"GIVEN": "2"}, extra_env={"EXTRA": "3"}).stdout == b"-2-3\n"
    assert box.run(**script).stdout == b"1--\n"


def test_extra_env_brings_back_nothing_that_the_policy_removes(workspace, monkeypatch):
    monkeypatch.setenv("INHERITED", "1")
    box = pysbx.Sandbox("workspace", clear_env=True, unset_env=["NO"])
    done = box.run("env", extra_env={"NO": "1", "YES": "1"}, capture_output=True, text=True)
    assert sorted(done.stdout.split()) == ["PYSBX_SANDBOX=1", "YES=1"]


def test_extra_env_wins_over_set_env(workspace):
    box = pysbx.Sandbox("workspace", set_env={"A": "policy", "B": "policy"})
    done = box.run("echo $A $B", shell=True, extra_env={"A": "call"}, capture_output=True)
    assert done.stdout == b"call policy\n"


def test_the_dropped_bytes_of_both_streams_are_counted(live):
    script = "head -c 1000 /dev/zero; head -c 17 /dev/zero >&2"
    assert live.run(script, shell=True, capture_output=True, max_output=10).dropped_bytes == 997
    assert live.run(script, shell=True, capture_output=True).dropped_bytes == 0


def test_usage(box):
    code = "import time; kept = b'x' * 2**26; time.sleep(.1)\nwhile time.process_time() < .1: pass"
    usage = pickle.loads(pickle.dumps(box.run([sys.executable, "-ISc", code]))).usage
    assert usage.wall_seconds >= 0.19
    assert 0.09 <= usage.cpu_seconds < usage.wall_seconds
    assert usage.peak_memory > 2**26 > box.run("true").usage.peak_memory


def test_a_closed_sandbox_raises_its_own_error(live):
    live.close()
    with pytest.raises(pysbx.SandboxClosedError):
        live.run("true")


def test_the_log_names_launches_commands_and_denials_and_no_value(workspace, caplog):
    caplog.set_level(logging.DEBUG, "pysbx")
    box = pysbx.Sandbox("read-only", set_env={"A": "hunter2"})
    box.run(["touch", "new"], extra_env={"B": "hunter2"}, capture_output=True)
    box.run("C=hunter2 true", shell=True)
    box.popen("true hunter2", shell=True).wait()
    assert caplog.messages[0].startswith(f"launched a cold sandbox for {workspace}, ")
    assert caplog.messages[1:4] == [
        "started touch",
        f"touch was denied write: {workspace}/new",
        "touch ended with the return code 1",
    ]
    assert caplog.messages[-1] == "true ended with the return code 0"
    assert "hunter2" not in caplog.text


def test_access_answers_as_explain_does(workspace):
    box = pysbx.Sandbox("workspace", deny=["key"])
    assert [box.access(path) for path in ("new", workspace / "key", "/etc")] == [
        "write",
        "deny",
        "read",
    ]
