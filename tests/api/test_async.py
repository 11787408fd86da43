"""`arun` on asyncio and on trio."""

import subprocess
import threading
from pathlib import Path

import anyio
import pytest
from support.driver import processes_with


async def until(condition):
    with anyio.fail_after(30):
        while not condition():
            await anyio.sleep(0.01)


def test_results_and_errors(box, run):
    async def main():
        content = bytes(range(256)) * 4000
        assert (await box.arun("cat", input=content, capture_output=True)).stdout == content
        with pytest.raises(subprocess.TimeoutExpired):
            await box.arun(["sleep", "300"], timeout=0.01)
        with pytest.raises(FileNotFoundError):
            await box.arun("no-such-program")

    run(main)


def test_a_cancel_scope_ends_only_once_the_tree_has(box, run, nap):
    """The command takes its time over TERM, and must be given it."""
    script = f"setsid sleep {nap} & trap 'sleep .3; touch bye; exit' TERM; touch ready; wait"

    async def main():
        async with anyio.create_task_group() as group:
            group.start_soon(lambda: box.arun(script, shell=True))
            await until(Path("ready").exists)
            group.cancel_scope.cancel()
        assert (Path("bye").exists(), processes_with(nap)) == (True, [])

    run(main)


def test_a_command_that_ignores_term_has_ended_when_the_deadline_returns(live, run, nap):
    async def main():
        while not Path("ready").exists():
            with anyio.move_on_after(0.5) as scope:
                await live.arun(f"trap '' TERM; touch ready; sleep {nap}", shell=True)
            assert (scope.cancelled_caught, processes_with(nap)) == (True, [])

    run(main)


def test_a_call_in_a_cancelled_scope_starts_nothing(box, run):
    async def main():
        with anyio.CancelScope() as scope:
            scope.cancel()
            await box.arun(["touch", "ran"])

    run(main)
    assert not Path("ran").exists()


def test_running_commands_hold_no_thread(box, run):
    async def main():
        before = set(threading.enumerate())
        async with anyio.create_task_group() as group:
            for number in range(20):
                group.start_soon(box.arun, ["sh", "-c", f"touch {number}.up; exec sleep 300"])
            await until(lambda: len(list(Path().glob("*.up"))) == 20)
            await until(lambda: set(threading.enumerate()) <= before)
            group.cancel_scope.cancel()

    run(main)


@pytest.mark.parametrize("start", ["", ".start()"], ids=["cold", "warm"])
def test_more_calls_than_descriptors_fail_with_the_cause(user_sbx, start):
    done = user_sbx.api(f"""
        import asyncio, os, resource
        resource.setrlimit(resource.RLIMIT_NOFILE, (128, 128))
        box = pysbx.Sandbox("workspace"){start}

        async def main():
            calls = [box.arun(["sleep", "1"], capture_output=True) for _ in range(80)]
            return await asyncio.gather(*calls, return_exceptions=True)

        for each in asyncio.run(main()):
            if isinstance(each, pysbx.SandboxError):
                print(each.kind, "ulimit -n" in each.fix, each.cause * (each.kind != "resources"))
            else:
                print(getattr(each, "returncode", repr(each)))
    """)
    assert set(done.stdout.splitlines()) == {"0", "resources True "}
