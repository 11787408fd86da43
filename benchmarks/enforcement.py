"""Prove that a sandbox enforces its policy, before its speed counts."""

import subprocess
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from benchmarks.rounds import ContenderError

Launcher = Callable[[list[str]], int]  # runs a command in its workspace, and returns its status

# The probes report in the low bits of the exit status, which is all that every launcher returns.
# No launcher's own failure lies in this range, so a sandbox that runs nothing cannot pass.
_REPORTS = range(192, 224)


class Probe(NamedTuple):
    action: str
    script: str
    allowed: bool = False


def unsandboxed(workspace: Path) -> Launcher:
    return lambda command: subprocess.run(command, cwd=workspace).returncode


def check(launcher: Launcher, workspace: Path, probes: Sequence[Probe]) -> None:
    for probe, worked in _attempt(unsandboxed(workspace), probes):
        if not worked:
            raise ContenderError(f"the probe cannot {probe.action} even without a sandbox")
    for probe, worked in _attempt(launcher, probes):
        if worked and not probe.allowed:
            raise ContenderError(f"it let the command {probe.action}")
        if probe.allowed and not worked:
            raise ContenderError(f"it did not let the command {probe.action}")


def _attempt(launcher: Launcher, probes: Sequence[Probe]) -> list[tuple[Probe, bool]]:
    assert 2 ** len(probes) <= len(_REPORTS)
    steps = [f"({probe.script}) && s=$((s + {2**bit}))" for bit, probe in enumerate(probes)]
    status = launcher(["/bin/sh", "-c", "; ".join([f"s={_REPORTS.start}", *steps, "exit $s"])])
    if status not in _REPORTS:
        raise ContenderError(f"it did not run the probes (exit status {status})")
    return [(probe, bool(status >> bit & 1)) for bit, probe in enumerate(probes)]
