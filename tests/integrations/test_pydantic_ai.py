"""pydantic-ai's own suite, and what it leaves out."""

import contextlib
import multiprocessing
import os
import sys

import anyio
import pytest
from pydantic_ai.models.test import TestModel as ScriptedModel
from pydantic_ai.workspaces import (
    WorkspaceOutputLimitError,
    WorkspaceRef,
    WorkspaceTimeoutError,
    conformance,
)

import pysbx
from pysbx.integrations.pydantic_ai import PysbxBackend

pytestmark = pytest.mark.anyio


@pytest.fixture
async def make_backend(scratch_parent):
    async with contextlib.AsyncExitStack() as stack:
        yield lambda *arguments: stack.push_async_exit(PysbxBackend(*arguments))
    assert list(scratch_parent.iterdir()) == []


@pytest.fixture
def backend(make_backend):
    return make_backend()


class TestItsOwnSuite(conformance.WorkspaceBackendSuite):
    @pytest.fixture
    def backend(self, make_backend):
        return make_backend()

    @pytest.fixture
    def fresh_backend(self, make_backend):
        return make_backend

    @pytest.fixture
    def attach_backend(self):
        return lambda ref: PysbxBackend(ref=ref)

    @pytest.fixture
    def destroy_environment(self):
        return PysbxBackend.destroy


def test_the_manuals_example(examples, scratch_parent, monkeypatch, capsys):
    model = ScriptedModel()
    monkeypatch.setattr(model, "gen_tool_args", lambda _: {"command": "echo $PYSBX_SANDBOX"})
    names = {"model": model}
    for code in examples("pydantic-ai"):
        exec(code, names)
    assert capsys.readouterr().out == '{"shell":"1\\n"}\n' * 2
    anyio.run(PysbxBackend(ref=names["result"].response.workspace_ref).destroy)
    assert list(scratch_parent.iterdir()) == []


ELSEWHERE = """
import anyio, pytest, sys
from pydantic_ai.workspaces import WorkspaceError, WorkspaceRef, WorkspaceUnavailableError
from pysbx.integrations.pydantic_ai import PysbxBackend

async def main():
    async with PysbxBackend(ref=WorkspaceRef(provider="pysbx", id=sys.argv[1])) as backend:
        with pytest.raises(WorkspaceError, match="pysbx session stop"):
            await backend.destroy()
        with pytest.raises(WorkspaceUnavailableError):
            await backend.run("cp /tmp/note /tmp/copy; exec sleep 100", shell=True)
    with pytest.raises(WorkspaceUnavailableError):
        await PysbxBackend(ref=backend.ref).working_dir()

anyio.run(main)
"""


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_another_process_joins_by_reference(backend):
    await backend.write_bytes("/tmp/note", b"")
    command = [sys.executable, "-c", ELSEWHERE, backend.ref.id]
    async with await anyio.open_process(command, stderr=None) as other:
        while other.returncode is None and not await backend.exists("/tmp/copy"):
            await anyio.sleep(0.1)
        await backend.destroy()
    assert other.returncode == 0


async def test_a_reference_names_no_other_session():
    with pytest.raises(ValueError, match="not the reference"):
        PysbxBackend(ref=WorkspaceRef(provider="pysbx", id="dev"))


async def test_it_takes_a_policy(make_backend):
    backend = make_backend(pysbx.Sandbox("workspace", deny=["secret"]))
    await backend.write_bytes(f"{await backend.working_dir()}/made", b"")
    assert os.path.exists("made")
    with pytest.raises(PermissionError):
        await backend.read_bytes(os.path.abspath("secret"))
    with pytest.raises(TypeError, match=r"pysbx\.Sandbox"):
        PysbxBackend("minimal")


async def test_output_at_a_timeout_and_past_the_limit(backend):
    with pytest.raises(WorkspaceTimeoutError) as timed_out:
        await backend.run("echo so far; sleep 100", shell=True, timeout=1)
    assert timed_out.value.stdout == "so far\n"
    with pytest.raises(WorkspaceOutputLimitError) as too_long:
        await backend.run("echo first; head -c 11M /dev/zero", shell=True)
    assert too_long.value.stdout.startswith("first\n")
    assert (await backend.run("kill -9 $$", shell=True)).exit_code == 137


async def test_a_move_between_file_systems_keeps_the_mode(backend):
    await backend.run("echo 'echo moved' >/tmp/tool; chmod +x /tmp/tool", shell=True)
    await backend.move("/tmp/tool", f"{await backend.working_dir()}/bin/tool")
    assert (await backend.run("bin/tool", shell=True)).stdout == "moved\n"
    assert not await backend.exists("/tmp/tool")


async def test_a_cancelled_start_keeps_its_reference(backend, monkeypatch):
    start = pysbx.Sandbox.start

    def cancel_and_start(*arguments, **keywords):
        anyio.from_thread.run_sync(scope.cancel)
        return start(*arguments, **keywords)

    monkeypatch.setattr(pysbx.Sandbox, "start", cancel_and_start)
    with anyio.CancelScope() as scope:
        await backend.run(["sleep", "100"])
    assert scope.cancelled_caught
    assert (await PysbxBackend(ref=backend.ref).run(["true"])).exit_code == 0
    assert backend.ref is not None


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_fork_joins_by_reference(scratch_parent):
    backend = PysbxBackend()
    anyio.run(backend.write_bytes, "/tmp/note", b"shared")
    read = PysbxBackend(ref=backend.ref).read_bytes
    fork = multiprocessing.get_context("fork").Process(target=anyio.run, args=(read, "/tmp/note"))
    fork.start()
    fork.join()
    anyio.run(backend.destroy)
    assert fork.exitcode == 0
