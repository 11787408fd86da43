"""The MCP server and each adapter, with the container profile under a container's filter."""

import subprocess
import sys
from pathlib import Path

import pytest

STOCK = Path(__file__).parents[1] / "container/stock.py"
START = """
import asyncio, os, pysbx
SCRIPT = f"echo hello >made; cat made; echo out >{os.path.abspath('../outside')}; exit 0"
box = pysbx.Sandbox("container")
async def main():
"""
PROGRAMS = {
    "mcp": """
    from mcp import Client, StdioServerParameters
    async with Client(StdioServerParameters(command="pysbx", args=["mcp", "-p", "container"])) as c:
        return (await c.call_tool("shell", {"command": SCRIPT})).content[0].text""",
    "deepagents": """
    from pysbx.integrations.deepagents import PysbxSandbox
    with PysbxSandbox(box) as backend:
        return backend.execute(SCRIPT).output""",
    "pydantic-ai": """
    from pysbx.integrations.pydantic_ai import PysbxBackend
    async with PysbxBackend(box) as backend:
        return (await backend.run(SCRIPT, shell=True)).stdout""",
    "inspect": """
    from pysbx.integrations.inspect_ai import PysbxEnvironment
    made = await PysbxEnvironment.sample_init("task", "container", {})
    done = await made["default"].exec(["sh", "-c", SCRIPT])
    await PysbxEnvironment.sample_cleanup("task", "container", made, False)
    return done.stdout""",
    "openai-agents": """
    from pysbx.integrations.openai_agents import PysbxSandboxClient
    async with await PysbxSandboxClient(box).create() as session:
        return (await session.exec(SCRIPT)).stdout.decode()""",
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_command_runs_and_is_confined(name):
    program = f"{START}{PROGRAMS[name]}\nprint(asyncio.run(main()))"
    words = [sys.executable, STOCK, *"----", sys.executable, "-c", program]
    done = subprocess.run(words, capture_output=True, text=True)
    assert "hello" in done.stdout, done.stderr
    assert not Path("../outside").exists()
