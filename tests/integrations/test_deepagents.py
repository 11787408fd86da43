"""langchain-tests' suite for deepagents, and what it leaves out."""

import os
import subprocess
from pathlib import Path

import anyio
import pytest
from deepagents.backends.protocol import ExecuteResponse, FileUploadResponse
from deepagents.backends.sandbox import BaseSandbox
from langchain_core.language_models.fake_chat_models import GenericFakeChatModel
from langchain_core.messages import AIMessage
from langchain_tests.integration_tests import sandboxes

import pysbx
from pysbx.integrations.deepagents import PysbxSandbox

pytestmark = [pytest.mark.anyio, pytest.mark.filterwarnings("ignore:Class-scoped fixtures")]

# These want relative paths from `glob` and a `write` that keeps a file, and deepagents has changed.
OUTDATED = {
    "test_glob",
    "test_glob_basic_pattern",
    "test_glob_hidden_files_explicitly",
    "test_glob_with_character_class",
    "test_glob_with_directories",
    "test_glob_with_question_mark",
    "test_write_existing_file_fails",
}


@pytest.fixture
def anyio_backend():
    return "asyncio"  # deepagents runs on no other


class TestItsOwnSuite(sandboxes.SandboxIntegrationTests):
    @pytest.fixture(scope="class")
    def sandbox(self):
        with PysbxSandbox() as sandbox:
            yield sandbox

    @pytest.fixture(autouse=True)
    def _expect_what_subprocess_fails(self, request):
        if request.node.originalname in OUTDATED:
            reason = "plain subprocess fails it too"
            request.applymarker(
                pytest.mark.xfail(reason=reason, raises=AssertionError, strict=True)
            )


class PlainSubprocess(BaseSandbox):
    id = "plain"
    download_files = None

    def execute(self, command, *, timeout=None):
        done = subprocess.run(command, shell=True, capture_output=True, text=True)
        return ExecuteResponse(done.stdout + done.stderr, done.returncode)

    def upload_files(self, files):
        for path, content in files:
            Path(path).write_bytes(content)
        return [FileUploadResponse(path) for path, _ in files]


def test_plain_subprocess_fails_the_same_tests(tmp_path):
    def passes(name):
        try:
            getattr(TestItsOwnSuite(), name)(PlainSubprocess(), str(tmp_path / name))
        except AssertionError:
            return False
        return True

    controls = {"test_glob_no_matches", "test_write_new_file"}
    assert set(filter(passes, OUTDATED | controls)) == controls


class ScriptedModel(GenericFakeChatModel):
    def bind_tools(self, *_, **__):
        return self


def test_the_manuals_example(examples, scratch_parent):
    calls = [
        ("write_file", {"file_path": "/tmp/note", "content": "inside"}),
        ("execute", {"command": "echo $(cat /tmp/note) $PYSBX_SANDBOX $HOST_SECRET."}),
    ]
    turns = [
        AIMessage("", tool_calls=[{"name": name, "args": args, "id": name}]) for name, args in calls
    ]
    names = {"model": ScriptedModel(messages=iter([*turns, AIMessage("Done.")]))}
    exec(*examples("deepagents"), names)
    assert names["result"]["messages"][-2].content.startswith("inside 1 .\n")
    assert list(scratch_parent.iterdir()) == []


def test_it_takes_a_policy():
    here = os.getcwd()
    with PysbxSandbox(pysbx.Sandbox("workspace", read=["kept"])) as sandbox:
        uploads = sandbox.upload_files([(f"{here}/{name}", b"") for name in ("made", "kept", "\0")])
    assert [each.error for each in uploads] == [None, "permission_denied", "invalid_path"]
    assert os.listdir() == ["made"]


def test_what_goes_wrong_is_told_to_the_model():
    with PysbxSandbox(timeout=1) as sandbox:
        timed_out = sandbox.execute("echo so far; sleep 100")
        assert timed_out.output == "so far\n\nThe command timed out after 1 seconds."
        assert timed_out.exit_code == 124
        assert sandbox.execute("sleep 1.2", timeout=0).exit_code == 0
        assert sandbox.execute("head -c 11M /dev/zero").truncated
        assert "too long" in sandbox.execute("true " + "x" * 200_000).output
        assert "null" in sandbox.execute("true \0").output


async def test_a_cancellation_ends_the_command():
    with PysbxSandbox() as sandbox:
        async with anyio.create_task_group() as group:
            group.start_soon(sandbox.aexecute, "echo $$ >pid; exec sleep 100")
            while (await sandbox.aexecute("kill -0 $(cat pid)")).exit_code:
                await anyio.sleep(0.05)
            group.cancel_scope.cancel()
        assert "No such process" in sandbox.execute("kill -0 $(cat pid)").output


def test_a_long_result_is_offloaded_and_can_be_read():
    from deepagents import create_deep_agent

    class Model(GenericFakeChatModel):
        def bind_tools(self, *_, **__):
            return self

    call = {"name": "execute", "args": {"command": "seq 1 400000"}, "id": "long"}
    model = Model(messages=iter([AIMessage("", tool_calls=[call]), AIMessage("done")]))
    with PysbxSandbox() as backend:
        result = create_deep_agent(model, backend=backend).invoke({"messages": "Count."})
        assert len(result["messages"][-2].content) < 10_000
        assert "400000" in backend.execute("tail -n 3 /large_tool_results/long").output
