"""A program for test_leaks.py: 2,000 runs of every kind, from 16 threads and from asyncio."""

import asyncio
import json
import os
import random
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pysbx

RUNS_EACH = 1000
TREE = "setsid sleep $NAP & exec sleep $NAP"


def plain(box, token):
    assert box.run("true").returncode == 0


def echo(box, token):
    assert box.run("cat", input=token, text=True, capture_output=True).stdout == token


def capped(box, token):
    done = box.run(["head", "-c", "200000", "/dev/zero"], capture_output=True, max_output=10)
    assert (done.stdout, done.truncated) == (bytes(10), True)


def denied(box, token):
    done = box.run(["touch", f".git/{token}"], capture_output=True)
    assert [denial.target for denial in done.denials] == [os.path.abspath(f".git/{token}")]


def missing(box, token):
    try:
        box.run("no-such-program", capture_output=True)
    except FileNotFoundError:
        return
    raise AssertionError("it started")


def timed_out(box, token):
    try:
        box.run(TREE, shell=True, capture_output=True, timeout=int(token) % 20 / 1000)
    except subprocess.TimeoutExpired:
        return
    raise AssertionError("it ended")


def killed(box, token):
    with box.popen(TREE, shell=True, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.kill()
    assert process.returncode == -9


async def echo_async(box, token):
    assert (await box.arun("cat", input=token, text=True, capture_output=True)).stdout == token


async def timed_out_async(box, token):
    call = box.arun(TREE, shell=True, timeout=int(token) % 20 / 1000)
    [error] = await asyncio.gather(call, return_exceptions=True)
    assert isinstance(error, subprocess.TimeoutExpired)


async def cancelled(box, token):
    task = asyncio.create_task(box.arun(TREE, shell=True, capture_output=True))
    await asyncio.sleep(int(token) % 50 / 1000)
    task.cancel()
    await asyncio.wait([task])
    assert task.cancelled()


def mix(kinds, boxes):
    chance = random.Random(1)
    return [(chance.choice(kinds), chance.choice(boxes), str(n)) for n in range(RUNS_EACH)]


async def from_asyncio(boxes):
    calls = iter(mix([echo_async, timed_out_async, cancelled], boxes))

    async def work():
        return [await kind(box, token) for kind, box, token in calls]

    return sum(map(len, await asyncio.gather(*(work() for _ in range(16)))))


def run_all(boxes):
    calls = mix([plain, echo, capped, denied, missing, timed_out, killed], boxes)
    with ThreadPoolExecutor(16) as threads:
        outcomes = threads.map(lambda call: call[0](*call[1:]), calls)
        return asyncio.run(from_asyncio(boxes)) + len(list(outcomes))


def has_children():
    try:
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:
        return False
    return True


def inside(live):
    """The processes in a warm sandbox, zombies too, other than stage two's own."""
    script = 'for each in /proc/[0-9]*; do read name < $each/comm && echo "$name"; done'
    names = live.run(script, shell=True, capture_output=True, text=True).stdout.split()
    return [name for name in names if name != names[0]]


def main():
    descriptors = len(os.listdir("/proc/self/fd"))
    cold = pysbx.Sandbox("workspace", deny=["missing/secret"])
    with cold.start() as live:
        runs = run_all([cold, live, live, live])
        left_inside = inside(live)
    while threading.active_count() > 1:
        time.sleep(0.01)
    left = {
        "runs": runs,
        "inside": left_inside,
        "descriptors": len(os.listdir("/proc/self/fd")) - descriptors,
        "children": has_children(),
        "files": list(map(str, Path().iterdir())),
    }
    print(json.dumps(left))


if __name__ == "__main__":
    main()
