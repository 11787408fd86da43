"""The executor for the OpenAI Agents SDK's ShellTool. It needs the openai-agents package.

An agent takes it as `Agent(..., tools=[ShellTool(executor=SandboxExecutor(box))])`. This program
calls it as the SDK would, with no model.

usage: python openai_agents_shell.py COMMAND...
"""

import asyncio
import subprocess
import sys

from agents import (
    RunContextWrapper,
    ShellActionRequest,
    ShellCallData,
    ShellCallOutcome,
    ShellCommandOutput,
    ShellCommandRequest,
    ShellResult,
)

import pysbx

DEFAULT_TIMEOUT_MS = 60_000
MAX_OUTPUT = 100_000


class SandboxExecutor:
    def __init__(self, sandbox: pysbx.Sandbox | pysbx.LiveSandbox) -> None:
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
                errors="replace",
                timeout=(action.timeout_ms or DEFAULT_TIMEOUT_MS) / 1000,
                max_output=min(action.max_output_length or MAX_OUTPUT, MAX_OUTPUT),
            )
            outcome = ShellCallOutcome("exit", done.returncode)
        except subprocess.TimeoutExpired as error:
            done = error.result  # type: ignore[attr-defined]
            outcome = ShellCallOutcome("timeout")
        denials = done.denials if done.returncode else []
        notes = [f"the sandbox blocked {each.operation}: {each.target}\n" for each in denials]
        return ShellCommandOutput(done.stdout, done.stderr + "".join(notes), outcome, command)


async def main(commands: list[str]) -> None:
    executor = SandboxExecutor(pysbx.Sandbox(deny=["**/.env"], unset_env=["OPENAI_*"]))
    call = ShellCallData("call-1", ShellActionRequest(commands))
    result = await executor(ShellCommandRequest(RunContextWrapper(None), call))
    for output in result.output:
        print(f"$ {output.command}\n{output.stdout}{output.stderr}[{output.exit_code}]")


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1:]))
