"""An agent's shell tool: a description for the prompt, and a reply for each command.

usage: python shell_tool.py COMMAND...
"""

import subprocess
import sys

import pysbx


class ShellTool:
    def __init__(self, sandbox: pysbx.LiveSandbox) -> None:
        self._sandbox = sandbox
        self.description = f"Runs a shell command. {sandbox.describe()}"

    def __call__(self, command: str, timeout: float = 60) -> str:
        try:
            done = self._sandbox.run(
                command,
                shell=True,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                errors="replace",
                timeout=timeout,
                max_output=10_000,
            )
            notes = [f"exit status {done.returncode}"]
        except subprocess.TimeoutExpired as error:
            done = error.result  # type: ignore[attr-defined]
            notes = [f"timed out after {timeout:g} s"]
        except (OSError, ValueError) as error:  # too long a command, or one with a NUL in it
            return f"[not started: {error}]"
        if done.truncated:
            notes.append("the middle of the output was cut")
        if done.returncode:
            notes += map(_explain, done.denials)
        output = done.stdout + done.stderr
        return "\n".join([*output.splitlines(), *(f"[{note}]" for note in notes)])


def _explain(denial: pysbx.Denial) -> str:
    # The command has a say in its denials, so only a person should act on a hint.
    remedy = f"; the user can allow it with {denial.hint}" if denial.hint else ""
    return f"the sandbox blocked {denial.operation}: {denial.target}{remedy}"


def main() -> None:
    box = pysbx.Sandbox("agent")
    with box.start() as sandbox:
        tool = ShellTool(sandbox)
        print(tool.description)
        for command in sys.argv[1:]:
            print(f"$ {command}\n{tool(command)}")


if __name__ == "__main__":
    main()
