"""Whole evaluations in Inspect, with a scripted model."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import inspect_ai
import pytest
from inspect_ai import Task
from inspect_ai.dataset import Sample
from inspect_ai.model import ModelOutput, ModelUsage, get_model
from inspect_ai.solver import generate, use_tools
from inspect_ai.tool import bash, text_editor
from inspect_ai.util import (
    OutputLimitExceededError,
    SandboxTimeoutError,
    SandboxUnavailableError,
    SandboxUserUnsupportedError,
)

from pysbx.integrations.inspect_ai import PysbxEnvironment

pytestmark = pytest.mark.anyio


@pytest.fixture(autouse=True)
def _leaves_no_workspace(scratch_parent):
    yield
    assert list(scratch_parent.glob("pysbx*")) == []


def scripted(*calls):
    outputs = [ModelOutput.for_tool_call("mockllm", *call) for call in calls]
    outputs.append(ModelOutput.from_content("mockllm", "Done."))
    for output in outputs:
        output.usage = ModelUsage()  # or the model would download a tokenizer to count with
    return get_model("mockllm/model", custom_outputs=outputs, memoize=False)


def answers(logs):
    (log,) = logs
    assert log.status == "success", log.error
    results = [message for message in log.samples[0].messages if message.role == "tool"]
    assert [result.error for result in results] == [None] * len(results)
    return [result.text for result in results]


def test_the_manuals_example(examples):
    edit = {"command": "str_replace", "path": "/app/add.py", "old_str": "-", "new_str": "+"}
    typed = ["cd /app", "echo $(python3 add.py):$PYSBX_SANDBOX:$HOST_SECRET:"]
    session = [("bash_session", {"action": "type_submit", "input": line}) for line in typed]
    names = {"model": scripted(("text_editor", edit), *session)}
    exec(*examples("Inspect"), names)
    assert "42:1::" in answers(names["logs"])[-1]


@pytest.mark.timeout(200)
def test_200_samples_see_only_their_own_files_and_leave_nothing():
    done = subprocess.run([sys.executable, Path(__file__).with_name("many_samples.py")])
    assert done.returncode == 0


def evaluate(config, *calls):
    sample = Sample("Look.", files={"/app/given": "given\n"})
    solver = [use_tools(bash(), text_editor()), generate()]
    task = Task([sample], solver=solver, sandbox=("pysbx", config))
    return answers(inspect_ai.eval(task, model=scripted(*calls)))


def test_an_image_as_the_configuration(tmp_path):
    image = tmp_path / "an image"
    names = ("sh", "bash", "cat", "chmod", "grep", "gzip", "id", "mkdir", "stat", "tar", "uname")
    programs = [shutil.which(name, path="/usr/bin") for name in names]
    libraries = re.findall(r"(/\S+) \(0x", subprocess.check_output(["ldd", *programs], text=True))
    folder = Path(next(path for path in libraries if "libc.so" in path)).parent
    for_the_tools = [f"{folder}/lib{name}" for name in ("dl.so.2", "m.so.6", "pthread.so.0")]
    for_the_tools += [f"{folder}/lib{name}" for name in ("rt.so.1", "util.so.1", "z.so.1")]
    for path in {*programs, *libraries, *for_the_tools, "/etc/os-release"}:
        (image / path[1:]).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(path, image / path[1:])
    (image / "bin").symlink_to("usr/bin")
    (image / "app").mkdir()
    (image / "app/built").write_text("built\n")
    create = {"command": "create", "path": "/etc/made", "file_text": "made\n"}
    look = {"command": "cat /app/built /app/given /etc/made; id -u; echo $HOME $HOST_SECRET"}
    seen = evaluate(str(image), ("text_editor", create), ("bash", look))
    assert seen[-1].split() == ["built", "given", "made", "0", "/root"]
    assert (os.listdir(image / "app"), os.listdir(image / "etc")) == (["built"], ["os-release"])


@pytest.mark.parametrize("line", ["", 'tmpfs = ["/app", "/var/tmp"]'])
def test_a_profile_as_the_configuration(scratch_parent, line):
    Path("task.toml").write_text(f'set_env = {{ FROM = "profile" }}\n{line}\n')
    (scratch_parent / "another-sample").touch()
    look = {"command": f"echo $FROM; cat /app/given; ls {scratch_parent}"}
    origin, given, visible = evaluate("task.toml", ("bash", look))[0].split()
    assert (origin, given) == ("profile", "given")
    assert visible.startswith("pysbx-scratch-")


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
@pytest.mark.parametrize("name", ["read-only", "minimal", "workspace", "agent", "full-access"])
async def test_no_built_in_profile_shares_or_leaves_a_file(name, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    one, other = PysbxEnvironment(name), PysbxEnvironment(name)
    files = [f"{one.live.cwd}/file", "/tmp/file", "/var/tmp/file"]
    files += ["/app/file"] * (name != "full-access")
    try:
        for file in files:
            await one.write_file(file, "x")
        seen = [(await box.exec(["cat", *files])).stdout for box in (one, other)]
        assert seen == ["x" * len(files), ""]
    finally:
        await PysbxEnvironment.sample_cleanup("task", name, {"one": one, "other": other}, False)
    assert list(tmp_path.glob("state/pysbx/workspaces/*")) == []


def test_a_bad_configuration_is_named():
    (log,) = inspect_ai.eval(
        Task([Sample("Look.")], sandbox=("pysbx", "typo.toml")), model=scripted()
    )
    assert "typo.toml" in log.error.message


async def test_failures_are_inspects_own_errors():
    environments = await PysbxEnvironment.sample_init("task", None, {})
    box = environments["default"]
    try:
        assert (await box.exec(["no-such-program"])).returncode == 127
        assert "/nowhere" in (await box.exec(["true"], cwd="/nowhere")).stderr
        assert (await box.exec(["printenv", "HOME"], env={"HOME": "/x"})).stdout == "/x\n"
        assert (await box.exec(["true"], user=str(os.getuid()))).success
        with pytest.raises(SandboxUserUnsupportedError):
            await box.write_file("file", "", user="root")
        with pytest.raises(PermissionError):
            await box.write_file("/usr/file", "")
        with pytest.raises(OutputLimitExceededError):
            await box.exec(["head", "-c", "11M", "/dev/zero"])
        with pytest.raises(SandboxTimeoutError) as timed_out:
            await box.exec(["sh", "-c", "echo so far; sleep 100"], timeout=1)
        assert timed_out.value.truncated_output == "so far\n"
    finally:
        await PysbxEnvironment.sample_cleanup("task", None, environments, False)
    with pytest.raises(SandboxUnavailableError):
        await box.exec(["true"])
