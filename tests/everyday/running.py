"""Runs jobs on the machine, and judges their results."""

import shutil
import time
from dataclasses import dataclass

from everyday.catalogue import FILES

_FIRST_COMMIT = "git init; git add -A; git commit -m first"
_SOUND_REPOSITORY = "git fsck --full"


@dataclass
class Outcome:
    passed: bool
    stdout: str  # of the last command that ran in the sandbox
    log: str  # all that ran, for whoever reads a failure
    downloads: int
    seconds: float


def run_job(machine, job, sandbox):
    """Run a job in a new workspace, with the words `sandbox` before each of its steps."""
    project = machine.home / "code" / job.name
    shutil.rmtree((project / job.folder).resolve(), ignore_errors=True)
    machine.write(project, FILES[job.project])
    prepared = machine.run(["sh", "-ec", f"{_FIRST_COMMIT}\n{job.prepare}"], project)
    assert prepared.returncode == 0, prepared.stderr
    return _run_steps(machine, job, sandbox, job.steps)


def run_again(machine, job, sandbox):
    """Run a job's second part, in the workspace that its first part left."""
    return _run_steps(machine, job, sandbox, [job.again])


def _run_steps(machine, job, sandbox, steps):
    folder = (machine.home / "code" / job.name / job.folder).resolve()
    started, downloads_before = time.monotonic(), len(machine.servers.downloads)
    log = []

    def run(script, *before):
        done = machine.run([*before, "sh", "-ec", script], folder)
        log.append(f"$ {script}\n{done.stdout}{done.stderr}[exit status {done.returncode}]")
        return done

    for step in steps:
        last = run(step, *sandbox)
        if last.returncode:
            break
    downloads = len(machine.servers.downloads) - downloads_before
    passed = (
        last.returncode == 0
        and job.prints in last.stdout
        and run(f"{_SOUND_REPOSITORY}\n{job.verify}").returncode == 0
    )
    return Outcome(passed, last.stdout, "\n".join(log), downloads, time.monotonic() - started)
