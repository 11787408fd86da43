"""Run a batch of untrusted commands on a local Dask cluster. It needs dask[distributed].

A Sandbox holds only its policy, so Dask pickles it, and each worker sets the walls up itself.

usage: python dask_batch.py COMMAND...
"""

import subprocess
import sys
from typing import Any

import distributed

import pysbx


def judge(command: str, box: pysbx.Sandbox) -> str:
    try:
        done = box.run(
            command, shell=True, capture_output=True, errors="replace", timeout=30, max_output=1000
        )
    except subprocess.TimeoutExpired:
        return "timed out"
    if done.returncode == 0:
        return f"passed: {done.stdout.strip()}"
    blocked = [f"{denial.operation} {denial.target}" for denial in done.denials]
    return f"blocked: {', '.join(blocked)}" if blocked else f"failed: {done.returncode}"


def main(commands: list[str]) -> None:
    box = pysbx.Sandbox("read-only", private_tmp=True, max_process_memory="1G", max_cpu_seconds=10)
    dask: Any = distributed  # which is only partly annotated
    with (
        dask.LocalCluster(n_workers=2, host="127.0.0.1", dashboard_address=None) as cluster,
        dask.Client(cluster) as client,
    ):
        verdicts = client.gather(client.map(judge, commands, box=box, pure=False))
    for command, verdict in zip(commands, verdicts, strict=True):
        print(f"{command} -> {verdict}")


if __name__ == "__main__":
    main(sys.argv[1:])
