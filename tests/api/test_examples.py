"""examples/shell_tool.py. The batch on Dask is tested with the integrations."""

import runpy
import subprocess
import sys
from pathlib import Path

from support.install import REPOSITORY

EXAMPLES = REPOSITORY / "examples"


def run_example(name, *commands):
    done = subprocess.run([sys.executable, EXAMPLES / name, *commands], capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
    return done.stdout.decode()


def test_the_shell_tool(workspace, tmp_path_factory, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))
    Path(".env").write_text("hunter2")
    commands = ("echo kept > /tmp/note", "cat /tmp/note", "cat .env", "touch /usr/x", "seq 99999")
    output = run_example("shell_tool.py", *commands)
    assert output.startswith("Runs a shell command. Commands run in a sandbox.")
    assert "$ cat /tmp/note\nkept\n[exit status 0]\n" in output
    assert "$ cat .env\n[exit status 0]\n" in output
    assert "[exit status 1]\n[the sandbox blocked write: /usr/x" in output
    assert output.endswith("99999\n[exit status 0]\n[the middle of the output was cut]\n")
    assert "hunter2" not in output


def test_the_shell_tool_replies_to_a_timeout_and_to_nonsense(live):
    tool = runpy.run_path(EXAMPLES / "shell_tool.py")["ShellTool"](live)
    assert tool("sleep 300", timeout=0.05) == "[timed out after 0.05 s]"
    assert tool("a\0b") == "[not started: embedded null byte]"
