"""The executor for `ShellTool`."""

import subprocess
import weakref

from agents import (
    ShellActionRequest,
    ShellCallOutcome,
    ShellCommandOutput,
    ShellCommandRequest,
    ShellResult,
)

import pysbx
from pysbx.integrations._support import Scratch, check_sandbox, exit_status
from pysbx.integrations.openai_agents._notes import denial_notes

_DEFAULT_TIMEOUT_MS = 60_000
_MAX_OUTPUT = 100_000


class PysbxShellExecutor:
    """Runs the commands of `ShellTool(executor=...)`.

    A `Sandbox` gives each command a fresh sandbox, and a `LiveSandbox` serves them all. With
    neither, they share a throw-away workspace, which goes when the executor does.
    """

    def __init__(self, sandbox: pysbx.Sandbox | pysbx.LiveSandbox | None = None) -> None:
        if not isinstance(sandbox, pysbx.LiveSandbox):
            check_sandbox(sandbox)
        if sandbox is None:
            scratch = Scratch()
            weakref.finalize(self, scratch.remove)
            sandbox = scratch.sandbox()
        self._sandbox = sandbox

    async def __call__(self, request: ShellCommandRequest) -> ShellResult:
        action = request.data.action
        outputs = []
        for command in action.commands:
            outputs.append(await self._run(command, action))
            if outputs[-1].status == "timeout":
                break
        return ShellResult(outputs, action.max_output_length)

    async def _run(self, command: str, action: ShellActionRequest) -> ShellCommandOutput:
        try:
            done = await self._sandbox.arun(
                command,
                shell=True,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                encoding="utf-8",
                errors="replace",
                timeout=(action.timeout_ms or _DEFAULT_TIMEOUT_MS) / 1000,
                max_output=min(action.max_output_length or _MAX_OUTPUT, _MAX_OUTPUT),
            )
            outcome = ShellCallOutcome("exit", exit_status(done.returncode))
        except subprocess.TimeoutExpired as error:
            done = error.result  # type: ignore[attr-defined]
            outcome = ShellCallOutcome("timeout")
        notes = denial_notes(done.denials) if done.returncode else ""
        if done.truncated:
            notes += f"{done.dropped_bytes} bytes were cut from the middle of the output\n"
        return ShellCommandOutput(done.stdout, done.stderr + notes, outcome, command)
