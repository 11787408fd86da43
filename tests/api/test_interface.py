"""The public names, results, pickling and describe()."""

import os
import pickle
import subprocess
from pathlib import Path

import pytest

import pysbx
from pysbx.api.keywords import PolicyKeywords
from pysbx.api.request import MAX_PASSED_FDS, Request, SpawnKeywords
from pysbx.policy.options import BY_KEY


def test_the_public_names():
    assert pysbx.__all__ == [
        "Alert",
        "AsyncFiles",
        "AsyncProcess",
        "Change",
        "Denial",
        "Draft",
        "Files",
        "Layer",
        "LiveSandbox",
        "Process",
        "ProfileError",
        "Result",
        "Sandbox",
        "SandboxClosedError",
        "SandboxError",
        "Shell",
        "Usage",
        "__version__",
        "attach",
        "confine",
        "run",
        "undo",
    ]
    assert all(getattr(pysbx, name) for name in pysbx.__all__)
    assert not hasattr(pysbx, "Job")
    assert issubclass(pysbx.ProfileError, pysbx.SandboxError)
    assert pysbx.Denial._fields == ("layer", "operation", "target", "hint", "inferred")
    assert pysbx.Layer._fields == ("complete", "lacks")


def test_the_typed_keywords_are_the_real_ones():
    assert set(PolicyKeywords.__annotations__) == set(BY_KEY)
    assert set(SpawnKeywords.__annotations__) == set(Request._fields[1:])


def test_run_takes_the_keywords_of_both(workspace):
    done = pysbx.run(
        "echo $A; touch f", "read-only", set_env={"A": "b"}, shell=True, stdout=subprocess.PIPE
    )
    assert (done.returncode, done.stdout) == (1, b"b\n")


def test_layers_name_what_was_applied(box):
    done = box.run("true")
    assert {"view", "seccomp", "network"} <= set(done.layers)
    assert all(layer.complete == (not layer.lacks) for layer in done.layers.values())
    assert (done.truncated, done.denials) == (False, [])
    with box.popen("true") as process:
        assert process.layers == done.layers
    assert pysbx.run("true", "full-access").layers == {}


def test_a_relative_cwd_starts_at_the_workspace_and_does_not_move_it(sbx):
    (sbx.workspace / "sub").mkdir()
    done = sbx.api(f"""
        import os
        box = pysbx.Sandbox("workspace")
        os.chdir("/")
        box.run(["pwd"], cwd="sub")
        print(box.run(["touch", "f"], cwd="{sbx.outside}").returncode)
    """)
    assert done.stdout == f"{sbx.workspace}/sub\n1\n"


def test_unset_env_filters_a_commands_own_variables(workspace):
    box = pysbx.Sandbox("workspace", unset_env=["*_TOKEN"])
    done = box.run("env", env={"A_TOKEN": "secret", "B": "kept"}, capture_output=True, text=True)
    assert sorted(done.stdout.split()) == ["B=kept", "PYSBX_SANDBOX=1"]


@pytest.mark.parametrize(
    ("keywords", "kind", "message"),
    [
        ({"preexec_fn": print}, TypeError, "no keyword argument 'preexec_fn'"),
        ({"timeout": float("nan")}, ValueError, "timeout is a number"),
        ({"timeout": "5"}, TypeError, "number"),
        ({"text": True, "errors": "no-such"}, LookupError, "no-such"),
        ({"input": b"a", "text": True}, TypeError, "str in text mode"),
        ({"executable": "sh"}, ValueError, "needs shell=True"),
        ({"stdout": subprocess.STDOUT}, ValueError, "only be used for stderr"),
    ],
)
def test_a_bad_argument_is_refused_before_the_command_runs(box, keywords, kind, message):
    with pytest.raises(kind, match=message):
        box.run(["touch", "ran"], **keywords)
    assert not Path("ran").exists()


def test_a_folder_is_no_stream(box):
    folder = os.open("/", os.O_RDONLY)
    for keywords in ({"stdin": folder}, {"pass_fds": [folder]}):
        with pytest.raises(pysbx.SandboxError, match="is a folder"):
            box.run("true", **keywords)
    os.close(folder)


def test_a_closed_descriptor_is_not_passed(box):
    closed = os.open(os.devnull, os.O_RDONLY)
    os.close(closed)
    with pytest.raises(OSError, match="Bad file descriptor"):
        box.run("true", pass_fds=[closed], capture_output=True)


def test_the_most_descriptors(box):
    pipes = [os.pipe() for _ in range(MAX_PASSED_FDS // 2 + 1)]
    fds = [fd for pipe in pipes for fd in pipe]
    try:
        done = box.run(
            ["ls", "/proc/self/fd"], pass_fds=fds[:MAX_PASSED_FDS], input=b"", capture_output=True
        )
        assert set(map(int, done.stdout.split())) > set(fds[:MAX_PASSED_FDS])
        with pytest.raises(ValueError, match="at most"):
            box.run("true", pass_fds=fds)
    finally:
        for fd in fds:
            os.close(fd)


def test_a_pickled_sandbox_keeps_its_policy_in_another_process(sbx):
    sbx.write("a/.env", "secret")
    sbx.write("a/open", "open")
    sbx.api("""
        import pickle
        box = pysbx.Sandbox("workspace", deny=["**/.env"])
        box.run("true")
        open("box", "wb").write(pickle.dumps(box))
    """)
    program = f"""
        import pickle
        pickle.load(open("{sbx.workspace}/box", "rb")).run(["cat", "a/open", "a/.env"])
    """
    done = sbx.api(program, cwd="/")
    assert (done.stdout, done.stderr) == ("open", "cat: a/.env: Permission denied\n")


def test_results_and_errors_can_be_pickled(workspace):
    box = pysbx.Sandbox("read-only")
    with pytest.raises(subprocess.CalledProcessError) as failed:
        box.run(["touch", "f"], capture_output=True, check=True)
    with pytest.raises(subprocess.TimeoutExpired) as late:
        box.run(["sleep", "300"], timeout=0.01)
    assert failed.value.result.denials
    for error in (failed.value, late.value):
        copy = pickle.loads(pickle.dumps(error))
        assert (str(copy), vars(copy.result)) == (str(error), vars(error.result))


def test_a_running_sandbox_cannot_be_pickled(live):
    with pytest.raises(TypeError, match="send the Sandbox"):
        pickle.dumps(live)


@pytest.mark.parametrize(
    ("profile", "keywords", "sentence"),
    [
        ("workspace", {}, "There is no network, not even localhost."),
        ("workspace", {}, "these stay read-only: {0}/.agents, {0}/.aws, {0}/.codex, {0}/.git"),
        ("workspace", {}, "Background processes end when the command does."),
        ("read-only", {}, "Files can be read anywhere. No file of the host can be written."),
        ("minimal", {}, "Only these paths can be written: {0}."),
        ("minimal", {}, "/tmp is private"),
        ("full-access", {}, "Files and the network are unrestricted."),
        ("workspace", {"deny": ["**/.env"]}, "neither read nor written: {0}/**/.env."),
        ("workspace", {"deny": ["a"], "read": ["a/docs"]}, "written: {0}/a, except {0}/a/docs."),
        ("workspace", {"allow_domains": ["example.org"]}, "through a proxy: example.org."),
        ("workspace", {"max_cpu_seconds": 5}, "Each process may use 5 seconds of CPU time."),
    ],
)
def test_describe(workspace, profile, keywords, sentence):
    Path("a/docs").mkdir(parents=True)
    assert sentence.format(workspace) in pysbx.Sandbox(profile, **keywords).describe()
    assert os.listdir() == ["a"]


def test_describe_holds_no_name_that_a_command_chose_and_no_variable(workspace):
    Path("obey me.key").touch()
    words = pysbx.Sandbox("workspace", deny=["*.key"], set_env={"TOKEN": "secret"}).describe()
    assert "*.key" in words
    assert "obey me" not in words
    assert "secret" not in words


def test_describe_tells_what_this_host_lacks(workspace, monkeypatch):
    monkeypatch.setenv("PYSBX_TEST_LANDLOCK_ABI", "0")
    box = pysbx.Sandbox("workspace")
    with box.start() as live:
        assert "keep running between commands" in live.describe()
        for words in (box.describe(), live.describe()):
            assert "Unix datagram sockets do not work." in words
            assert live.layers["view"].lacks[-1] in words
