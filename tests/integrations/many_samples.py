"""An evaluation of 200 samples, 20 at a time, in which each looks for the others' files.

It does not import pysbx, so Inspect must find the sandbox by its entry point.
"""

import collections
import gc
import os
import sys

import anyio
import inspect_ai
import psutil
from inspect_ai import Task
from inspect_ai.dataset import Sample
from inspect_ai.scorer import exact
from inspect_ai.solver import solver
from inspect_ai.util import sandbox

SAMPLES, AT_ONCE = 200, 20
MARK = 'for at in . ~ /tmp /var/tmp /dev/shm; do echo "$0" >$at/mark-$0; done'
FIND = "find / ( -path /usr -o -path /etc -o -path /proc ) -prune -o -name mark-* -exec cat {} +"

arrivals, gates = collections.Counter(), collections.defaultdict(anyio.Event)


async def wait_for_the_others(step):
    gate = gates[step, arrivals[step] // AT_ONCE]
    arrivals[step] += 1
    if arrivals[step] % AT_ONCE == 0:
        gate.set()
    with anyio.fail_after(60):
        await gate.wait()


@solver
def look_around():
    async def solve(state, generate):
        await sandbox().exec(["sh", "-c", f"{MARK}; setsid sleep 300 &", state.input_text])
        await wait_for_the_others("marked")
        state.output.completion = " ".join((await sandbox().exec(FIND.split())).stdout.split())
        await wait_for_the_others("looked")
        return state

    return solve


def held():
    gc.collect()
    return psutil.Process().children(recursive=True), os.listdir(os.environ["TMPDIR"])


assert "pysbx" not in sys.modules
samples = [
    Sample(name, target=" ".join([name] * 6), files={f"/app/mark-{name}": f"{name}\n"})
    for name in (f"s{number}" for number in range(SAMPLES))
]
task = Task(samples, solver=look_around(), scorer=exact(), sandbox="pysbx")
(log,) = inspect_ai.eval(task, model="mockllm/model", max_samples=AT_ONCE)
assert log.status == "success", log.error
assert [each.output.completion for each in log.samples] == [each.target for each in samples]
assert held() == ([], []), held()
assert psutil.Process().num_fds() < 30, psutil.Process().num_fds()
