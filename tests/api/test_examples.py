"""The programs in examples/."""

import asyncio
import runpy
import subprocess
import sys
from pathlib import Path

from support.install import REPOSITORY

import pysbx

EXAMPLES = REPOSITORY / "examples"


def run_example(name, *commands):
    done = subprocess.run([sys.executable, EXAMPLES / name, *commands], capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
    return done.stdout.decode()


def test_the_shell_tool(workspace):
    Path(".env").write_text("hunter2")
    commands = ("echo kept > /tmp/note", "cat /tmp/note", "cat .env", "seq 99999")
    output = run_example("shell_tool.py", *commands)
    assert output.startswith("Runs a shell command. Commands run in a sandbox.")
    assert "$ cat /tmp/note\nkept\n[exit status 0]\n" in output
    assert f"[exit status 1]\n[the sandbox blocked read: {workspace}/.env]\n" in output
    assert output.endswith("99999\n[exit status 0]\n[the middle of the output was cut]\n")
    assert "hunter2" not in output


def test_the_shell_tool_replies_to_a_timeout_and_to_nonsense(live):
    tool = runpy.run_path(EXAMPLES / "shell_tool.py")["ShellTool"](live)
    assert tool("sleep 300", timeout=0.05) == "[timed out after 0.05 s]"
    assert tool("a\0b") == "[not started: embedded null byte]"


def test_the_executor_for_the_agents_sdk(workspace, monkeypatch, capsys):
    import agents

    Path(".env").write_text("hunter2")
    monkeypatch.setenv("OPENAI_API_KEY", "hunter2")
    monkeypatch.setattr(sys, "argv", ["example", "echo key=$OPENAI_API_KEY", "cat .env"])
    example = runpy.run_path(str(EXAMPLES / "openai_agents_shell.py"), run_name="__main__")
    assert capsys.readouterr().out == (
        "$ echo key=$OPENAI_API_KEY\nkey=\n[0]\n$ cat .env\ncat: .env: Permission denied\n"
        f"the sandbox blocked read: {workspace}/.env\n[1]\n"
    )

    tool = agents.ShellTool(executor=example["SandboxExecutor"](pysbx.Sandbox()))

    def call(*commands, **limits):
        data = agents.ShellCallData("id", agents.ShellActionRequest(list(commands), **limits))
        request = agents.ShellCommandRequest(agents.RunContextWrapper(None), data)
        return asyncio.run(tool.executor(request)).output

    assert [output.stdout for output in call("seq 99", max_output_length=6)] == ["1\n299\n"]
    assert [output.status for output in call("sleep 300", "true", timeout_ms=50)] == ["timeout"]


def test_the_dask_batch(workspace):
    assert run_example("dask_batch.py", "echo $PYSBX_SANDBOX", "exit 3", "touch a") == (
        "echo $PYSBX_SANDBOX -> passed: 1\n"
        "exit 3 -> failed: 3\n"
        f"touch a -> blocked: write {workspace}/a\n"
    )
