"""`astart`, `apopen` and ptys."""

import asyncio
import os
import signal
import sys
from pathlib import Path
from subprocess import PIPE

import anyio
import pytest
from support.driver import processes_with

import pysbx


async def read_until(process, wanted):
    seen = b""
    with anyio.fail_after(30):
        while wanted not in seen:
            piece = await process.stdout.read(4096)
            assert piece, seen
            seen += piece
    return seen


def test_output_comes_as_it_is_written(box, run):
    async def main():
        async with box.apopen("cat", stdin=PIPE, stdout=PIPE, text=True) as process:
            await process.stdin.write("é\nb\nc")
            assert await process.stdout.readline() == "é\n"
            assert process.poll() is None
            process.stdin.close()
            assert [line async for line in process.stdout] == ["b\n", "c"]
        assert (process.returncode, process.usage.wall_seconds > 0) == (0, True)

        content = bytes(range(256)) * 4000
        process = await box.apopen("cat", stdin=PIPE, stdout=PIPE, stderr=PIPE)
        assert await process.communicate(content) == (content, b"")
        with pytest.raises(FileNotFoundError):
            await box.apopen("no-such-program")

    run(main)


def test_several_tasks_wait_and_a_cancelled_one_leaves_it_running(live, run, nap):
    async def main():
        process = await live.apopen(["sleep", nap])
        with anyio.move_on_after(0.01):
            await process.wait()
        assert processes_with(nap) == [process.pid]
        async with anyio.create_task_group() as group:
            for _ in range(3):
                group.start_soon(process.wait)
            await anyio.sleep(0.01)
            process.terminate()
        assert process.returncode == -signal.SIGTERM

    run(main)


def test_a_cancelled_block_ends_the_command(box, run, nap):
    async def main():
        with anyio.CancelScope() as scope:
            async with box.apopen(f"setsid sleep {nap} & sleep {nap}", shell=True):
                scope.cancel()
                await anyio.sleep(60)
        assert processes_with(nap) == []

    run(main)


def test_vim(box):
    async def main():
        async with box.apopen(["vim", "-u", "NONE", "note"], pty=(24, 80), env=terminal) as vim:
            await read_until(vim, b"note")
            await vim.stdin.write(b"i\x12=&lines . 'x' . &columns\r\x1b:wq\r")
            await vim.communicate()
        assert (vim.returncode, Path("note").read_text()) == (0, "24x80\n")

    terminal = {"TERM": "xterm", "PATH": os.environ["PATH"]}
    asyncio.run(main())


def test_a_python_repl_with_ctrl_c_and_a_resize(live, run):
    async def main():
        repl = await live.apopen([sys.executable, "-ISq"], pty=(24, 80), extra_env={"TERM": "dumb"})
        await read_until(repl, b">>> ")
        await repl.stdin.write(b"import os, time; print(os.ttyname(0)); time.sleep(300)\r")
        await read_until(repl, b"/dev/pts/")
        with anyio.fail_after(30):
            while True:  # Python misses one that comes just before it sleeps
                await repl.stdin.write(b"\x03")
                with anyio.move_on_after(1):
                    await read_until(repl, b"KeyboardInterrupt")
                    break
        repl.resize(30, 100)
        await repl.stdin.write(b"os.get_terminal_size(os.open('/dev/tty', 0)); os._exit(7)\r")
        assert b"columns=100, lines=30" in await repl.stdout.read()
        assert await repl.communicate() == (b"", None)
        assert repl.returncode == 7

    run(main)


@pytest.mark.parametrize("backend", ["bwrap", "landlock"])
def test_popen_has_a_pty_too(sbx, backend):
    done = sbx.api(f"""
        import subprocess
        box = pysbx.Sandbox("workspace", backend="{backend}", protect_metadata=False)
        for runner in (box, box.start()):
            script = "stty size </dev/tty; echo apart >&2; read line; cat"
            process = runner.popen(script, shell=True, pty=(5, 7), stderr=subprocess.PIPE)
            print(process.stdout.readline(), process.communicate(b"a\\nb"))
            with runner.popen("tty", pty=(5, 7), text=True) as process:
                print(process.stdout.read().startswith("/dev/pts/"))
    """)
    assert done.stdout == "b'5 7\\r\\n' (b'a\\r\\nbb', b'apart\\n')\nTrue\n" * 2


def test_a_bad_size_is_refused(live):
    for size in (True, (0, 80), (24,), (24, 2**16)):
        with pytest.raises(ValueError, match="rows, columns"):
            live.popen("true", pty=size)
    with live.popen("true") as process, pytest.raises(ValueError, match="no terminal"):
        process.resize(1, 1)


def test_a_cancelled_start_leaves_nothing_behind(workspace, run):
    def state():
        return sorted(os.listdir("/proc/self/fd")), os.listdir()

    async def main():
        before, started = state(), 0
        for seconds in (0, 0.001, 0.002, 0.004, 0.008, 0.016, 0.032, 60):
            with anyio.move_on_after(seconds):
                async with pysbx.Sandbox("workspace").astart() as live:
                    started += 1
                    await live.arun("true")
            assert state() == before
        assert 0 < started < 8

    run(main)


def test_a_start_can_be_a_task(workspace):
    async def main():
        task = asyncio.create_task(pysbx.Sandbox("workspace").astart())
        await asyncio.sleep(0.001)
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task
        assert os.listdir() == []
        await (await asyncio.wait_for(pysbx.Sandbox("workspace").astart(), 60)).aclose()

    asyncio.run(main())


def test_a_thousand_commands_at_once(user_sbx):
    done = user_sbx.api(
        """
        import asyncio, os, resource, threading
        resource.setrlimit(resource.RLIMIT_NOFILE, (4096, 4096))

        async def main():
            before = os.listdir("/proc/self/fd")
            async with pysbx.Sandbox("workspace").astart() as live:
                os.mkfifo("gate")
                gate = os.open("gate", os.O_RDWR)
                script = "exec <gate; echo >>up; read line; echo $0"
                calls = [live.arun([script, str(n)], shell=True, capture_output=True)
                         for n in range(1000)]
                together, threads = asyncio.gather(*calls), 0
                while not together.done() and not (os.path.exists("up") and
                                                   os.path.getsize("up") == 1000):
                    threads = max(threads, threading.active_count())
                    await asyncio.sleep(0.05)
                os.write(gate, b"\\n" * 1000)
                print([int(each.stdout) for each in await together] == [*range(1000)], threads <= 9)
                os.close(gate)
                while len([n for n in await live.afiles.listdir("/proc") if n.isdigit()]) > 20:
                    await asyncio.sleep(0.05)
            print(os.listdir("/proc/self/fd") == before)

        asyncio.run(main())
        """,
        timeout=300,
    )
    assert done.stdout == "True True\nTrue\n"
