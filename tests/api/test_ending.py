"""Timeouts, cancellation and kill end the whole tree."""

import asyncio
import signal
import subprocess
import threading
from pathlib import Path

import pytest
from support.driver import processes_with, wait_for

import pysbx

# A child in a session of its own, which notes its TERM, and a grandchild that has been orphaned.
TREE = """
setsid sh -c 'trap "touch termed; exit" TERM; (sleep {nap} &); echo so far; touch ready
              while :; do sleep .05; done' &
exec sleep {nap}
"""
STUBBORN = "trap '' TERM; setsid sleep {nap} & touch ready; wait"


def time_out(box, script, **keywords):
    """A timeout that falls after the script is ready, however slow the machine."""
    for timeout in (0.3, 2, 20):
        with pytest.raises(subprocess.TimeoutExpired) as caught:
            box.run(script, shell=True, timeout=timeout, capture_output=True, **keywords)
        if Path("ready").exists():
            break
    assert caught.value.timeout == timeout
    return caught.value


async def started(box, script, **keywords):
    task = asyncio.create_task(box.arun(script, shell=True, **keywords))
    await asyncio.to_thread(wait_for, Path("ready").exists)
    return task


def test_a_timeout_sends_term_to_the_whole_tree_and_keeps_the_output(box, nap):
    error = time_out(box, TREE.format(nap=nap), text=True)
    assert processes_with(nap) == []
    assert Path("termed").exists()
    assert error.stdout == b"so far\n"
    assert (error.result.stdout, error.result.returncode) == ("so far\n", -signal.SIGTERM)


def test_kill_follows_an_ignored_term(box, nap):
    assert time_out(box, STUBBORN.format(nap=nap)).result.returncode == -signal.SIGKILL
    assert processes_with(nap) == []


def test_a_clean_exit_on_term_is_still_a_timeout(box):
    script = "trap 'echo bye; exit 0' TERM; touch ready; while :; do sleep .05; done"
    assert time_out(box, script).stdout == b"bye\n"


def test_a_timeout_in_the_middle_of_a_character(box):
    script = r"printf 'a\303'; touch ready; exec sleep 300"
    assert time_out(box, script, encoding="utf-8", errors="strict").result.stdout == "a\ufffd"


def test_endless_output_does_not_put_a_timeout_off(box):
    error = time_out(box, "echo y; touch ready; exec yes", max_output=2)
    assert error.stdout.startswith(b"y")


@pytest.mark.parametrize("timeout", [float("inf"), 10**30])
def test_a_huge_timeout(box, timeout):
    assert box.run("true", timeout=timeout).returncode == 0


def test_cancelling_ends_the_tree_and_keeps_the_output(box, nap):
    async def main():
        task = await started(box, TREE.format(nap=nap), capture_output=True)
        task.cancel()
        with pytest.raises(asyncio.CancelledError) as caught:
            await task
        assert processes_with(nap) == []
        return caught.value.result

    assert asyncio.run(main()).stdout == b"so far\n"
    assert Path("termed").exists()


def test_a_second_cancellation_kills_the_tree_and_still_waits_for_it(live, nap, caplog):
    async def main():
        task = await started(live, STUBBORN.format(nap=nap))
        while not task.done():
            task.cancel()
            await asyncio.sleep(0)
        assert processes_with(nap) == []

    asyncio.run(main())
    assert caplog.records == []


def test_a_task_cancelled_during_the_set_up_never_starts_its_command(workspace):
    cancelled, setting_up = threading.Event(), threading.Event()

    def slow_descriptors():
        setting_up.set()
        cancelled.wait()
        yield from ()

    async def main():
        call = pysbx.Sandbox("workspace").arun(["touch", "ran"], pass_fds=slow_descriptors())
        task = asyncio.create_task(call)
        await asyncio.to_thread(setting_up.wait)  # for ever, if the set-up blocked the loop
        task.cancel()
        await asyncio.sleep(0)
        cancelled.set()
        with pytest.raises(asyncio.CancelledError) as caught:
            await task
        assert not hasattr(caught.value, "result")

    asyncio.run(main())
    assert list(workspace.iterdir()) == []


def test_arun_gives_what_run_gives(box):
    async def main():
        done = await box.arun("cat", input="hi", text=True, capture_output=True)
        assert (done.returncode, done.stdout) == (0, "hi")
        with pytest.raises(subprocess.CalledProcessError):
            await box.arun("false", check=True)
        with pytest.raises(subprocess.TimeoutExpired):
            await box.arun(["sleep", "300"], timeout=0.01)
        with pytest.raises(FileNotFoundError):
            await box.arun("no-such-program")

    asyncio.run(main())


def test_more_commands_at_once_than_the_loops_executor_has_threads(live):
    async def main():
        script = "touch $$.up; exec sleep 300"
        tasks = [asyncio.create_task(live.arun(script, shell=True)) for _ in range(40)]
        await asyncio.to_thread(wait_for, lambda: len(list(Path().glob("*.up"))) == 40)
        return tasks

    assert all(task.cancelled() for task in asyncio.run(main()))


def test_kill_ends_the_whole_tree(box, nap):
    process = box.popen(STUBBORN.format(nap=nap), shell=True)
    wait_for(Path("ready").exists)
    assert processes_with(nap)
    process.kill()
    assert process.wait() == -signal.SIGKILL
    assert processes_with(nap) == []


def test_a_cold_command_takes_its_background_processes_with_it(workspace, nap):
    done = pysbx.run(f"setsid sleep {nap} & echo hi", "workspace", shell=True, capture_output=True)
    assert done.stdout == b"hi\n"
    assert processes_with(nap) == []


@pytest.mark.parametrize("options", [[], ["--backend", "landlock", "--no-protect-metadata"]])
def test_the_command_lines_timeout(sbx, nap, options):
    done = sbx.sh(f"setsid sleep {nap} & sleep {nap}", "--timeout", "0.3", *options)
    assert (done.returncode, done.stderr) == (124, "pysbx: timed out after 0.3 s\n")
    assert processes_with(nap) == []
    assert sbx.sh("exit 3", "--timeout", "60", *options).returncode == 3
