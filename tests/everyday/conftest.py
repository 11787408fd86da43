import dataclasses
import functools
import json
import subprocess
import tempfile
from pathlib import Path

import pytest
from everyday.catalogue import JOBS, RESULTS
from everyday.machine import Machine
from everyday.running import run_again, run_job
from everyday.sandboxes import SANDBOXES


@dataclasses.dataclass
class Column:
    """All the jobs in one sandbox, run one after another with one home folder."""

    first: dict
    again: dict
    changed_in_home: list


def pytest_addoption(parser):
    parser.addoption("--jobs", type=str.split, default=list(JOBS), help="the names of jobs to run")


def pytest_generate_tests(metafunc):
    """Repeat a test for each chosen job, or for each that has a cache."""
    chosen = [JOBS[name] for name in metafunc.config.getoption("jobs")]
    for argument, jobs in ("job", chosen), ("cached_job", [job for job in chosen if job.again]):
        if argument in metafunc.fixturenames:
            metafunc.parametrize(argument, jobs, ids=lambda job: job.name)


@pytest.fixture(scope="session")
def machine(install):
    root = Path(tempfile.mkdtemp(prefix="pysbx-test-", dir=install.folder.parent))
    root.chmod(0o755)
    machine = Machine(install, root)
    yield machine
    machine.close()
    subprocess.run(["rm", "-rf", "--one-file-system", root], check=True)


@pytest.fixture(scope="session")
def record():
    """A function that keeps one result for the table, in a file for each column and job."""

    def record(column, job, **fields):
        (RESULTS / column).mkdir(parents=True, exist_ok=True)
        (RESULTS / column / f"{job.name}.json").write_text(json.dumps(fields))

    return record


@pytest.fixture(scope="session")
def column(machine, record, pytestconfig):
    """A function that returns the `Column` of a sandbox, which it runs on first use."""

    started = set()

    @functools.cache
    def column(name):
        assert name not in started, "running this column raised an exception in an earlier test"
        started.add(name)
        machine.start_afresh(tools_at_home=name == "agent_at_home")
        before = machine.home_contents()
        first, again = {}, {}
        for job in map(JOBS.get, pytestconfig.getoption("jobs")):
            sandbox = SANDBOXES[name](machine, job)
            first[job.name] = run_job(machine, job, sandbox)
            record(name, job, **dataclasses.asdict(first[job.name]))
            if job.again and first[job.name].passed and sandbox:
                again[job.name] = run_again(machine, job, sandbox)
        changed = before.items() ^ machine.home_contents().items()
        return Column(first, again, sorted({path for path, _ in changed}))

    return column
