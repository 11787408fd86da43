"""Errors, gaps and remedies are data."""

import collections
import pickle
import sys

import pytest

import pysbx
from pysbx.report.walls import SENTENCES


def test_an_error_has_a_cause_a_fix_and_a_kind(tmp_path):
    with pytest.raises(pysbx.ProfileError) as caught:
        pysbx.Sandbox(workspace=tmp_path, deny=["a\nb "])
    for error in (caught.value, pickle.loads(pickle.dumps(caught.value))):
        assert (error.kind, error.fix) == ("profile", "write 'a\\nb'")
        assert str(error) == f"{error.cause}\n{error.fix}"


def test_an_error_can_still_be_made_like_any_other():
    assert pysbx.SandboxError("a", 2).args == ("a", 2)
    assert (str(pysbx.SandboxError()), pysbx.SandboxError("a").cause) == ("", "a")


def test_a_closed_sandbox_is_its_own_kind(live):
    live.close()
    with pytest.raises(pysbx.SandboxError) as caught:
        live.run("true")
    assert caught.value.kind == "closed"


@pytest.mark.parametrize("record", [pysbx.Layer(True, ()), pysbx.Denial("a", "b", "c", None)])
def test_the_records_are_real_named_tuples(record):
    real = collections.namedtuple("real", record._fields)
    assert set(dir(record)) >= set(dir(real))
    assert type(record._make(record)) is type(record._replace()) is type(record)


def test_each_gap_has_a_code(workspace, monkeypatch):
    monkeypatch.setenv("PYSBX_TEST_LANDLOCK_ABI", "0")
    layer = pickle.loads(pickle.dumps(pysbx.run("true").layers["view"]))
    assert layer.codes == ("view-without-landlock",)
    assert layer == (False, (SENTENCES["view-without-landlock"],))


@pytest.mark.parametrize(
    ("statement", "remedy"),
    [
        ("open('new', 'w')", "write"),
        ("import socket; socket.socket()", "network"),
        ("import ctypes; assert ctypes.CDLL(None).ptrace(0, 0, 0, 0) == 0", "allow_ptrace"),
    ],
)
def test_a_remedy_is_what_sandbox_takes(workspace, statement, remedy):
    command = [sys.executable, "-ISc", statement]
    failed = pysbx.run(command, "read-only", capture_output=True)
    denial = pickle.loads(pickle.dumps(failed.denials[-1]))
    assert (failed.returncode, list(denial.remedy), type(denial.hint)) == (1, [remedy], str)
    pysbx.Sandbox("read-only", **denial.remedy).run(command, check=True)


def test_no_hint_is_no_remedy(workspace):
    (workspace / "key").touch()
    done = pysbx.run(["cat", "key"], deny=["key"], capture_output=True)
    assert (done.denials[-1].hint, done.denials[-1].remedy) == (None, {})
