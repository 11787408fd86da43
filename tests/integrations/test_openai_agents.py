"""The client and the executor for the OpenAI Agents SDK. Each model is scripted."""

import asyncio
import gc
import io
import json
import os
import re
import subprocess
import urllib.request
import uuid
from contextlib import asynccontextmanager
from pathlib import Path

import pytest
from agents import Agent, RunConfig, Runner, RunState, ShellTool, function_tool
from agents.sandbox import Manifest, SandboxAgent, SandboxPathGrant, SandboxRunConfig, User, errors
from agents.sandbox.entries import File
from agents.sandbox.manifest import Environment
from agents.sandbox.snapshot import LocalSnapshot, LocalSnapshotSpec
from agents.testing import ModelStep, ScriptedModel, assistant_message, function_call
from openai.types.responses import ResponseCustomToolCall, ResponseFunctionShellToolCall

import pysbx
from pysbx.integrations.openai_agents import (
    PysbxSandboxClient,
    PysbxSandboxClientOptions,
    PysbxShellExecutor,
)

pytestmark = pytest.mark.anyio
DONE = [assistant_message("done")]


@pytest.fixture
def anyio_backend():
    return "asyncio"


def call(tool, **arguments):
    return [function_call(tool, arguments, call_id=uuid.uuid4().hex)]


def command(line, **more):
    return call("exec_command", cmd=line, **more)


def patch(text):
    whole = f"*** Begin Patch\n{text}\n*** End Patch\n"
    names = {"type": "custom_tool_call", "name": "apply_patch", "call_id": uuid.uuid4().hex}
    return [ResponseCustomToolCall(input=whole, **names)]


def shell_call(*commands, **limits):
    action = {"commands": commands, "max_output_length": None, "timeout_ms": None, **limits}
    key = uuid.uuid4().hex
    names = {"type": "shell_call", "id": key, "call_id": key, "status": "completed"}
    return [ResponseFunctionShellToolCall(action=action, **names)]


def typing(chars, **more):
    """A step that types into the latest command that is still running."""

    def respond(asked):
        number = re.findall(r"session ID (\d+)", json.dumps(asked.input))[-1]
        return call("write_stdin", session_id=int(number), chars=chars, **more)

    return ModelStep.respond(respond)


def outputs(result):
    return [item.output for item in result.new_items if item.type == "tool_call_output_item"]


def config(client=None, **more):
    sandbox = SandboxRunConfig(client=client or PysbxSandboxClient(), **more)
    return RunConfig(sandbox=sandbox, tracing_disabled=True)


async def run(steps, client=None, **more):
    agent = SandboxAgent(name="test", model=ScriptedModel([*steps, DONE]))
    return outputs(await Runner.run(agent, "go", run_config=config(client, **more), max_turns=30))


@asynccontextmanager
async def opened(client=None, state=None, **keywords):
    client = client or PysbxSandboxClient()
    session = await (client.resume(state) if state else client.create(**keywords))
    try:
        async with session:
            yield session
    finally:
        await client.delete(session)


def is_running(marker):
    return subprocess.run(["pgrep", "-f", marker], capture_output=True).returncode == 0


async def test_an_agent_edits_and_tests_in_a_workspace_of_its_own(scratch_parent):
    Path("host-file").write_text("the host's secret")
    manifest = Manifest(
        entries={"src/add.py": File(content=b"def add(a, b):\n    return a - b\n")},
        environment=Environment(value={"TASK": "seven"}),
    )
    check = command("python3 -Bc 'import add; assert add.add(2, 2) == 4'", workdir="src")
    where, failed, _, passed, secrets, network, missing = await run(
        [
            command("echo $PWD $TASK"),
            check,
            patch("*** Update File: src/add.py\n@@\n-    return a - b\n+    return a + b"),
            command("python3 -Bc 'import add; assert add.add(2, 2) == 4'", workdir="src"),
            command(f"env; cat {os.getcwd()}/host-file"),
            command("tail -n +3 /proc/net/dev | cut -d: -f1 | xargs; unshare --user true"),
            command("true", shell="no-such-shell"),
        ],
        manifest=manifest,
    )
    assert where.endswith("Output:\n/workspace seven\n")
    assert "exited with code 1" in failed
    assert "exited with code 0" in passed
    assert "TASK=seven" in secrets
    assert "the host's secret" not in secrets
    assert "Output:\nlo\n" in network
    assert "the sandbox blocked unshare: " in network
    assert "exited with code 127" in missing
    assert os.listdir(scratch_parent) == []


async def test_an_agent_talks_to_a_terminal():
    sleep = f"sleep 300.{uuid.uuid4().int % 10**12}"
    started, answered, interrupted, gone, piped, refused = await run(
        [
            command("stty size; while read n; do echo $((n * 6)); done", tty=True, yield_time_ms=0),
            typing("7\n", yield_time_ms=1000),
            typing("\x03", yield_time_ms=9000),
            typing("more\n"),
            command(sleep, yield_time_ms=0),
            typing("anyone?\n"),
        ]
    )
    assert "Process running" in started
    assert "24 80\r\n" in started + answered
    assert "42\r\n" in answered + interrupted
    assert "exited with code 130" in interrupted
    assert "write_stdin failed" in gone
    assert "Process running" in piped
    assert "stdin is not available" in refused
    assert not is_running(sleep)


async def test_a_paused_run_resumes_from_its_snapshot_with_another_client(scratch_parent, tmp_path):
    @function_tool(needs_approval=True)
    def go_on() -> str:
        return "yes"

    manifest = Manifest(
        entries={"given": File(content=b"1"), "token": File(content=b"ephemeral", ephemeral=True)}
    )
    first = "echo 2 >given; echo changed >token; ln -s /usr/bin/env link; install -m 750 given run"
    second = "cat given; readlink link; stat -c %a run; cat token"
    model = ScriptedModel([command(first), call("go_on"), command(second), DONE])
    agent = SandboxAgent(name="test", model=model, tools=[go_on], default_manifest=manifest)
    snapshots = LocalSnapshotSpec(base_path=tmp_path / "snapshots")
    paused = await Runner.run(agent, "go", run_config=config(snapshot=snapshots))
    assert os.listdir(scratch_parent) == []
    (archive,) = (tmp_path / "snapshots").iterdir()
    assert b"changed" not in archive.read_bytes()

    state = await RunState.from_json(agent, json.loads(json.dumps(paused.to_state().to_json())))
    state.approve(*state.get_interruptions())
    result = await Runner.run(agent, state, run_config=config())
    assert outputs(result)[-1].endswith("Output:\n2\n/usr/bin/env\n750\nephemeral")
    assert os.listdir(scratch_parent) == []


async def test_an_agent_s_server_is_reached_through_an_exposed_port():
    options = PysbxSandboxClientOptions(exposed_ports=(8000,))
    serve = "python3 -m http.server -b 127.0.0.1 8000 &\n"
    serve += "until grep -q ':1F40 .* 0A ' /proc/net/tcp; do sleep 0.02; done"
    async with opened(options=options) as one, opened(options=options) as other:
        for name, session in (("one", one), ("other", other)):
            agent = SandboxAgent(
                name=name, model=ScriptedModel([command(f"touch {name}; {serve}"), DONE])
            )
            sandbox = SandboxRunConfig(session=session)
            await Runner.run(agent, "go", run_config=RunConfig(sandbox=sandbox))
        for name, session in (("one", one), ("other", other)):
            endpoint = await session.resolve_exposed_port(8000)
            assert endpoint == await session.resolve_exposed_port(8000)
            # The server logs each request to the stream of a command that has ended.
            with urllib.request.urlopen(endpoint.url_for("http"), timeout=20) as page:
                assert re.findall('href="(.*?)"', page.read().decode()) == [name]
        with pytest.raises(errors.ExposedPortUnavailableError):
            await one.resolve_exposed_port(8001)


async def test_a_session_s_files_commands_and_errors(tmp_path):
    (tmp_path / "data").mkdir()
    (tmp_path / "data/table").write_text("rows")
    (tmp_path / "private").write_text("the host's secret")
    grant = SandboxPathGrant(path="/data", host_path=str(tmp_path / "data"), read_only=True)
    async with opened(manifest=Manifest(root="/app", extra_path_grants=(grant,))) as session:
        await session.write(Path("a/b é"), io.BytesIO(b"\0\xff"))
        assert (await session.read(Path("/app/a/b é"))).read() == b"\0\xff"
        assert [each.path for each in await session.ls(".")] == ["/app/a"]
        assert (await session.read(Path("/data/table"))).read() == b"rows"
        assert b"Read-only" in (await session.exec("touch /data/new")).stderr
        assert (await session.exec("kill -9 $$")).exit_code == 137
        assert (await session.exec("no-such-program", shell=False)).exit_code == 127
        await session.exec(f"ln -s {tmp_path}/private link")

        for attempt, error in [
            (lambda: session.read(Path("missing")), errors.WorkspaceReadNotFoundError),
            (lambda: session.read(Path("link")), errors.WorkspaceReadNotFoundError),
            (lambda: session.read(Path("a")), errors.WorkspaceArchiveReadError),
            (lambda: session.read(Path("../etc/passwd")), errors.InvalidManifestPathError),
            (lambda: session.write(Path("a"), io.BytesIO()), errors.WorkspaceArchiveWriteError),
            (lambda: session.write(Path("c"), io.StringIO("c")), errors.WorkspaceWriteTypeError),
            (
                lambda: session.hydrate_workspace(io.BytesIO(b"no")),
                errors.WorkspaceArchiveWriteError,
            ),
            (lambda: session.exec("sleep 99", timeout=0.1), errors.ExecTimeoutError),
            (lambda: session.exec("id", user="nobody"), ValueError),
            (lambda: session.read(Path("link"), user="nobody"), ValueError),
        ]:
            with pytest.raises(error):
                await attempt()

        flood = await session.pty_exec_start("seq 999999", yield_time_s=30)
        assert (flood.exit_code, flood.output[:4], flood.output[-7:]) == (0, b"1\n2\n", b"999999\n")
        assert b"\n[%d bytes were cut]\n" % (6888888 - 2**20) in flood.output
        deaf = await session.pty_exec_start("stty raw -echo; sleep 99", tty=True, yield_time_s=0)
        update = await session.pty_write_stdin(session_id=deaf.process_id, chars="x" * 2**20)
        assert b"did not read all" in update.output

        sleep = f"sleep 300.{uuid.uuid4().int % 10**12}"
        starting = asyncio.create_task(session.pty_exec_start(sleep))
        while not is_running(sleep):
            await asyncio.sleep(0.01)
        starting.cancel()
        await asyncio.wait([starting])
        assert not is_running(sleep)
    assert not await session.running()
    with pytest.raises(errors.ExecTransportError, match="not running"):
        await session.exec("true")


async def test_resume_finds_a_workspace_that_was_not_deleted(scratch_parent):
    client = PysbxSandboxClient()
    manifest = Manifest(entries={"note": File(content=b"given")})
    async with await client.create(manifest=manifest) as first:
        await first.exec("printf changed >note")
    for expected in (b"changed", b"given"):  # The first of these deletes it.
        async with opened(client, first.state) as session:
            assert (await session.read(Path("note"))).read() == expected
    with pytest.raises(pysbx.ProfileError):
        await client.create(manifest=Manifest(root="/proc"))
    with pytest.raises(ValueError, match="one user"):
        await client.create(manifest=Manifest(users=[User(name="builder")]))
    assert os.listdir(scratch_parent) == []


async def test_a_given_sandbox_is_worked_in_and_never_replaced(tmp_path):
    Path("notes").write_text("one\n")
    client = PysbxSandboxClient(pysbx.Sandbox("workspace", draft="try"))
    model = ScriptedModel([command("pwd; echo two >>notes"), patch("*** Add File: new\n+1"), DONE])
    agent = SandboxAgent(name="test", model=model)
    result = await Runner.run(agent, "go", run_config=config(client))
    assert outputs(result)[0].endswith(f"Output:\n{os.getcwd()}\n")
    assert os.getcwd() in model.calls[0].system_instructions
    assert [each.path for each in pysbx.Draft("try").changes()] == ["new", "notes"]
    assert Path("notes").read_text() == "one\n"

    manifest = Manifest(entries={"given": File(content=b"1")})
    options = PysbxSandboxClientOptions(exposed_ports=(8000,))
    async with opened(client, manifest=manifest, options=options) as first:
        await first.exec("echo 2 >>given")
        with pytest.raises(errors.ExposedPortUnavailableError):  # It has no loopback.
            await first.resolve_exposed_port(8000)
    stored = client.deserialize_session_state(client.serialize_session_state(first.state))
    async with opened(client, stored) as session:
        assert (await session.exec("cat notes given")).stdout == b"one\ntwo\n12\n"

    snapshot = LocalSnapshot(id="old", base_path=tmp_path)
    with pytest.raises(ValueError, match="would replace"):
        await client.resume(stored.model_copy(update={"snapshot": snapshot}))
    grant = SandboxPathGrant(path="/data", host_path=str(tmp_path))
    with pytest.raises(ValueError, match="cannot widen"):
        await client.create(manifest=Manifest(extra_path_grants=(grant,)))
    with pytest.raises(TypeError, match=r"pysbx\.Sandbox"):
        PysbxSandboxClient("agent")


async def shell_outputs(executor, *steps):
    model = ScriptedModel([*steps, DONE])
    await Runner.run(Agent(name="test", model=model, tools=[ShellTool(executor=executor)]), "go")
    items = model.calls[-1].input
    return [
        each for item in items if item.get("type") == "shell_call_output" for each in item["output"]
    ]


async def test_the_executor_s_default_workspace_is_its_own(scratch_parent):
    first, second, late = await shell_outputs(
        PysbxShellExecutor(),
        shell_call("echo kept >note; env"),
        shell_call("cat note; exit 3"),
        shell_call("echo so far; sleep 99", "echo never", timeout_ms=300),
    )
    assert "PATH=" in first["stdout"]
    assert "secret" not in first["stdout"]
    assert (second["stdout"], second["outcome"]) == ("kept\n", {"type": "exit", "exit_code": 3})
    assert (late["stdout"], late["outcome"]) == ("so far\n", {"type": "timeout"})
    (other,) = await shell_outputs(PysbxShellExecutor(), shell_call("ls -A"))
    assert other["stdout"] == ""
    await asyncio.sleep(0)
    gc.collect()
    assert os.listdir(scratch_parent) == []


async def test_the_executor_tells_of_denials_and_cuts():
    Path(".env").write_text("hunter2")
    with pysbx.Sandbox("workspace", deny=["**/.env"]).start() as live:
        denied, long = await shell_outputs(
            PysbxShellExecutor(live), shell_call("cat .env", "seq 99999")
        )
    assert denied["stderr"].endswith(f"the sandbox blocked read: '{os.getcwd()}/.env'\n")
    assert (len(long["stdout"]), long["stdout"][-6:]) == (100_000, "99999\n")
    assert long["stderr"] == "488888 bytes were cut from the middle of the output\n"


@pytest.mark.parametrize(("index", "step"), [(0, command), (1, shell_call)])
def test_the_manuals_examples(examples, index, step):
    names = {"model": ScriptedModel([step("echo $PYSBX_SANDBOX $HOST_SECRET."), DONE])}
    exec(examples("OpenAI Agents SDK")[index], names)
    assert "\n1 ." in outputs(names["result"])[0]


async def test_a_workspace_that_has_drifted_from_its_snapshot_is_restored(tmp_path):
    client = PysbxSandboxClient()
    first = await client.create(snapshot=LocalSnapshotSpec(base_path=tmp_path / "snapshots"))
    await first.start()
    await first.exec("touch saved")
    await first.stop()
    await first.exec("touch later")
    await first.shutdown()
    async with opened(client, first.state) as session:
        assert (await session.exec("ls")).stdout == b"saved\n"


async def test_the_least_used_command_makes_room_for_a_new_one(monkeypatch):
    for name, value in (("PROCESSES_MAX", 2), ("PROCESSES_PROTECTED_RECENT", 1)):
        monkeypatch.setattr(f"agents.sandbox.session.pty_types.PTY_{name}", value)
    async with opened() as session:
        for seconds in (91, 92, 93):
            await session.pty_exec_start("sleep", str(seconds), shell=False, yield_time_s=0)
        assert (await session.exec("pgrep -ax sleep | cut -d' ' -f3")).stdout == b"92\n93\n"
