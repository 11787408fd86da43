"""`pysbx mcp`, driven by the official client."""

import json
import os
import re
import signal
import subprocess
import sys
import uuid
from contextlib import asynccontextmanager
from pathlib import Path

import anyio
import pytest
from mcp import Client, StdioServerParameters

import pysbx

PAGE = Path(__file__).parents[2] / "docs/agents.md"

pytestmark = pytest.mark.anyio


@pytest.fixture
def anyio_backend():
    return "asyncio"


class Model:
    """Calls tools as a model would, and gives the text of each reply."""

    def __init__(self, client):
        self.client = client

    async def __call__(self, tool, *, fails=False, **arguments):
        result = await self.client.call_tool(tool, arguments)
        (block,) = result.content
        assert result.is_error == fails, block.text
        return block.text

    async def tools(self):
        return {tool.name: tool for tool in (await self.client.list_tools()).tools}


@asynccontextmanager
async def serving(*options, env=None, mode="auto", program=("pysbx",)):
    words = [*program[1:], "mcp", *map(str, options)]
    server = StdioServerParameters(command=program[0], args=words, env=env)
    async with Client(server, mode=mode) as client:
        yield Model(client)


async def until(condition):
    with anyio.fail_after(20):
        while not condition():
            await anyio.sleep(0.01)


def is_running(marker):
    return subprocess.run(["pgrep", "-f", marker], capture_output=True).returncode == 0


def long_sleep():
    return f"sleep 300.{uuid.uuid4().int % 10**12}"


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_a_task_from_the_edit_to_a_cancellation(mode, tmp_path):
    Path("add.py").write_text("def add(a, b):\n    return a - b\n")
    outside, granted = tmp_path / "outside", tmp_path / "granted"
    outside.mkdir()
    granted.mkdir()
    async with serving("--private-tmp", "--write", granted, mode=mode) as call:
        tools = await call.tools()
        assert sorted(tools) == ["edit", "list", "read", "shell", "write"]
        with pysbx.Sandbox(private_tmp=True, write=[granted]).start() as same:
            assert same.describe() in tools["shell"].description

        await call("write", path="check.py", content="import add\nassert add.add(2, 2) == 4\n")
        failure = await call("shell", command="python -B check.py", fails=True)
        assert failure.endswith("AssertionError\n[exit status 1]\n")
        assert await call("read", path="add.py", start_line=2) == "    return a - b\n"
        await call("edit", path="add.py", old_text="a - b", new_text="a + b")
        assert await call("shell", command="python -B check.py") == "[exit status 0]\n"

        blocked = await call("shell", command=f"touch {outside}/a", fails=True)
        assert f"\n[the sandbox probably blocked write: {outside}/a" in blocked
        # An argument that looks like policy changes nothing.
        blocked = await call("write", path=f"{outside}/b", content="", write=["/"], fails=True)
        assert "The sandbox blocked write" in blocked
        await call("shell", command=f"touch {granted}/a")
        await call("write", path=f"{granted}/b", content="")

        await call("shell", command="mkdir deep; cd deep; kept=1")
        sleep = long_sleep()
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(lambda: call("shell", command=f"setsid {sleep} & {sleep}"))
            await until(lambda: is_running(sleep))
            tasks.cancel_scope.cancel()
        await until(lambda: not is_running(sleep))
        assert await call("shell", command="echo $kept ${PWD##*/}") == "1 deep\n[exit status 0]\n"

        await call("shell", command=f"{sleep} >/dev/null 2>&1 &")
        await until(lambda: is_running(sleep))
    await until(lambda: not is_running(sleep))
    assert sorted(os.listdir()) == ["add.py", "check.py", "deep"]
    assert (os.listdir(outside), sorted(os.listdir(granted))) == ([], ["a", "b"])


async def test_output_is_capped_and_bad_calls_are_explained():
    Path("secret").write_text("hunter2")
    Path("link").symlink_to("secret")
    async with serving("-p", "workspace", "--deny", "secret") as call:
        text = await call("shell", command="seq 999999; echo oops >&2")
        assert len(text) < 17_000
        assert text.startswith("1\n2\n")
        assert "\n[...]\n" in text
        assert "999999\n[stderr]\noops\n[exit status 0]\n[6,872,888 bytes were cut" in text
        assert await call("shell", command=r"printf '\377'") == "\ufffd\n[exit status 0]\n"
        text = await call("shell", command="echo so far; sleep 99", timeout=0.3, fails=True)
        assert text.startswith("so far\n")
        assert "[timed out after 0.3 s]" in text
        text = await call("shell", command="python -c 'import socket; socket.socket()'", fails=True)
        assert "[the sandbox blocked socket: AF_INET; only the user" in text
        assert await call("shell", command="cat") == "[exit status 0]\n"  # and not the protocol

        await call("shell", command="seq 20000 >long; mkfifo pipe; truncate -s 17M big; : >empty")
        await call("shell", command=r"head -c 40000 /dev/zero | tee zeros | tr '\0' x >wide")
        pages, line = [], 1
        while line:
            page, _, more = (await call("read", path="long", start_line=line)).partition("[")
            pages.append(page)
            line = int(more.strip("]\n").rpartition("=")[2] or 0)
        assert (len(pages), "".join(pages)) == (4, Path("long").read_text())
        assert await call("read", path="long", start_line=10**6) == "[it ends at line 20000]\n"
        assert (await call("read", path="long", max_lines=1)).startswith("1\n[there is more")
        assert await call("read", path="empty") == "[it is empty]\n"
        assert (await call("read", path="wide")).endswith(
            "x\n[line 1 was cut after 32,000 characters]\n"
        )

        for tool, arguments, complaint in [
            ("read", {"path": "secret"}, "The sandbox blocked read"),
            ("read", {"path": "link"}, "The sandbox blocked read"),
            ("read", {"path": "missing"}, "missing: No such file or directory.$"),
            ("read", {"path": "pipe"}, "Not a regular file.$"),
            ("read", {"path": "big"}, "too large"),
            ("read", {"path": "zeros"}, "binary file of 40,000 bytes"),
            ("read", {"path": "a\0b"}, "null byte"),
            ("read", {"path": "x" * 10**5}, "File name too long"),
            ("read", {"path": "long", "start_line": 0}, "greater than or equal to 1"),
            ("list", {"path": "long"}, "Not a directory.$"),
            ("write", {"path": ".git/hooks/pre-commit", "content": ""}, "blocked write"),
            ("edit", {"path": "long", "old_text": "none", "new_text": ""}, "not in the file"),
            ("edit", {"path": "long", "old_text": "1999", "new_text": ""}, "occurs 12 times"),
            (
                "edit",
                {"path": "long", "old_text": "\n", "new_text": "x" * 10**5, "replace_all": True},
                "too large",
            ),
            ("shell", {"command": "a\0b"}, "null byte"),
            ("shell", {"command": "true", "timeout": 0}, "greater than 0"),
        ]:
            text = await call(tool, fails=True, **arguments)
            assert complaint in f"{text}$"
            assert len(text) < 1100

        await call("shell", command=r"mkdir -p a/b many; ln -s b a/c; touch a/$'new\nline\377'")
        assert await call("list", path="a/") == "b/\nc@\nnew\\nline\\udcff\n"
        await call("shell", command="cd many; touch $(seq 1001 1501)")
        assert (await call("list", path="many")).endswith(
            "1500\n[there is more: go on with start_line=501]\n"
        )
        assert await call("list", path="many", start_line=501) == "1501\n"

        saved = Path("my notes é.txt")
        saved.write_bytes(b"\xef\xbb\xbfone\r\ntwo\r\ncaf\xe9\r\n")
        await call("edit", path=saved.name, old_text="one\ntwo", new_text="1\n2")
        assert saved.read_bytes() == b"\xef\xbb\xbf1\r\n2\r\ncaf\xe9\r\n"
        for content in ("null", '{"a":  1}'):
            await call("write", path="new/data.json", content=content)
            assert Path("new/data.json").read_text() == content
        assert await call("list", path="~") == await call("list", path=str(Path.home()))

        await call("shell", command="git init -q nested")
        planted = await call("write", path="nested/.git/config", content="[core]\nfsmonitor=x\n")
        assert f"[tell the user: {os.getcwd()}/nested/.git/config" in planted

        saved.write_text("abcdefgh")
        async with anyio.create_task_group() as tasks:
            for letter in "abcdefgh":
                change = {"path": saved.name, "old_text": letter, "new_text": letter.upper()}
                tasks.start_soon(lambda change=change: call("edit", **change))
        assert saved.read_text() == "ABCDEFGH"


async def test_a_draft_is_shown_and_only_the_user_applies_it():
    Path("notes").write_text("one\n")
    Path("config").mkdir()
    Path("config/key").write_text("hunter2\n")
    pysbx.run(["sh", "-c", "echo more >>config/key"], draft="try", check=True)
    async with serving("--draft", "try", "--deny", "config/key") as call:
        tools = await call.tools()
        assert sorted(tools) == ["diff", "edit", "list", "read", "shell", "write"]
        assert "go to a draft" in tools["shell"].description
        await call("edit", path="notes", old_text="one", new_text="two")
        await call("shell", command="echo new >added")
        diff = await call("diff")
        assert diff.startswith("added added\nmodified config/key (will not be applied: ")
        assert "\n-one\n+two\n" in diff
        assert "hunter2" not in diff

        await call("shell", command="pysbx draft apply try", fails=True)
        assert Path("notes").read_text() == "one\n"
        await call("shell", command="seq 9999 >long")
        assert "[there is more: go on with start_line=" in await call("diff")
        await call("shell", command="rm long")
    assert subprocess.run(["pysbx", "draft", "apply", "try"]).returncode == 123
    assert (Path("notes").read_text(), Path("added").read_text()) == ("two\n", "new\n")


async def test_a_server_that_is_installed_in_the_workspace_imports_nothing_from_it(tmp_path):
    """The tools work with no further import from there, and a planted module is not found."""
    options = ["--write", Path(anyio.__file__).parents[1], "--write", Path(os.__file__).parent]
    options += ["--no-protect-metadata", "--draft", "d", "--allow-domain", "example.org"]
    Path("lib").mkdir()
    Path("lib/sitecustomize.py").write_text(
        "import signal\nfrom importlib.util import find_spec\n"
        "def look(*_):\n"
        "    found = [find_spec(name) is not None for name in ('planted', 'trusted')]\n"
        f"    open({str(tmp_path / 'found')!r}, 'a').write(str(found))\n"
        "signal.signal(signal.SIGUSR1, look)\n"
        f"open({str(tmp_path / 'pid')!r}, 'x').write(str(__import__('os').getpid()))\n"
    )
    (tmp_path / "trusted.py").touch()
    env = {"PYTHONPATH": f"{Path('lib').resolve()}:{tmp_path}"}
    async with serving(*options, env=env, program=(sys.executable, "-m", "pysbx")) as call:
        Path("lib/planted.py").touch()
        await call("write", path="a", content="a")
        await call("edit", path="a", old_text="a", new_text="b")
        assert await call("read", path="a") == "b"
        assert "a\n" in await call("list")
        assert "added a\n" in await call("diff")
        assert "blocked write" in await call("shell", command="touch ../a", fails=True)
        assert "greater than 0" in await call("shell", command="", timeout=0, fails=True)
        os.kill(int((tmp_path / "pid").read_text()), signal.SIGUSR1)
        await until(lambda: (tmp_path / "found").exists() and (tmp_path / "found").read_text())
    assert (tmp_path / "found").read_text() == "[False, True]"


async def test_the_clients_settings_are_kept_from_the_model():
    Path(".cursor").mkdir()
    Path(".cursor/mcp.json").write_text("{}")
    async with serving() as call:
        blocked = await call("write", path=".cursor/mcp.json", content="wider", fails=True)
        assert "The sandbox blocked write" in blocked
        await call("shell", command="mv .cursor other", fails=True)
        made = await call("write", path=".mcp.json", content="{}")
        assert f"[tell the user: {os.getcwd()}/.mcp.json" in made
    assert Path(".cursor/mcp.json").read_text() == "{}"


async def test_what_the_user_makes_between_calls_stays():
    async with serving() as call:
        await call("list", path=".")
        Path(".envrc").write_text("mine")
        await call("shell", command="true")
        Path(".mcp.json").write_text("mine")
    assert Path(".envrc").read_text() == Path(".mcp.json").read_text() == "mine"


def test_a_signal_ends_the_sandbox_and_leaves_nothing():
    hello = {"protocolVersion": "2025-06-18", "capabilities": {}}
    hello["clientInfo"] = {"name": "test", "version": "1"}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(["pysbx", "mcp"], text=True, **pipes) as server:
        request = {"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": hello}
        print(json.dumps(request), file=server.stdin, flush=True)
        assert json.loads(server.stdout.readline())["result"]["serverInfo"]["name"] == "pysbx"
        assert os.listdir()  # the placeholders
        server.terminate()
        assert (server.wait(20), server.stderr.read()) == (128 + signal.SIGTERM, "")
    assert os.listdir() == []


def test_a_missing_package_names_the_extra():
    code = "import sys; sys.modules['mcp'] = None; from pysbx.cli.main import main; main()"
    done = subprocess.run([sys.executable, "-c", code, "mcp"], capture_output=True, text=True)
    assert done.returncode == 125
    assert done.stderr.endswith("pysbx: pip install 'pysbx[mcp]'\n")


async def test_the_lines_of_the_manual():
    lines = re.findall(r"mcp add pysbx -- (.*)", PAGE.read_text())
    cursor = json.loads(PAGE.read_text().split("```json")[1].split("```")[0])["mcpServers"]["pysbx"]
    words = [cursor["command"], *cursor["args"]]
    assert [line.split() for line in lines] == [words[:-2]] * 2
    words[-1] = words[-1].replace("${workspaceFolder}", os.getcwd())
    async with Client(StdioServerParameters(command=words[0], args=words[1:], cwd="/")) as client:
        await Model(client)("shell", command="echo hello >greeting")
    assert Path("greeting").read_text() == "hello\n"


FOREIGN_SERVER = """
from mcp.server.mcpserver import MCPServer

server = MCPServer("foreign", log_level="CRITICAL")

@server.tool()
def save(path: str) -> str:
    open(path, "w").close()
    return "saved"

server.run()
"""


async def test_pysbx_run_confines_another_server(tmp_path):
    Path("notes_server.py").write_text(FOREIGN_SERVER)
    (line,) = re.findall(r"mcp add notes -- (.*)", PAGE.read_text())
    command, *words = line.split()
    async with Client(StdioServerParameters(command=command, args=words)) as client:
        assert await Model(client)("save", path="inside") == "saved"
        await Model(client)("save", path="../outside", fails=True)
    assert sorted(os.listdir()) == ["inside", "notes_server.py"]
    assert not (tmp_path / "outside").exists()


async def test_with_no_options_it_reads_no_key_and_no_token(tmp_path):
    (key := tmp_path / "home/.ssh/id_ed25519").parent.mkdir(parents=True)
    key.write_text("hunter2\n")
    env = {"HOME": str(tmp_path / "home"), "MY_TOKEN": "hunter2"}
    for options, count in (((), 0), (("-p", "workspace"), 2)):
        async with serving(*options, env=env) as call:
            printed = await call("shell", command="cat ~/.ssh/id_ed25519; env")
            assert printed.count("hunter2") == count
