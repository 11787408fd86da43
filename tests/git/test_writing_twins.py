"""Whoever runs which git command, the repository ends as plain git would have left it."""

import os
import tempfile

import pytest
from git.twins import Twins
from hypothesis import HealthCheck, Phase, seed, settings
from hypothesis.stateful import run_state_machine_as_test

STEPS = int(os.environ.get("PYSBX_GIT_STEPS", "100"))
SEED = int(os.environ.get("PYSBX_GIT_SEED", "1"))


@pytest.mark.timeout(120 + 2 * STEPS)
def test_random_commands_leave_the_repository_as_its_twin(install, monkeypatch):
    with tempfile.TemporaryDirectory(dir="/var/tmp", prefix="pysbx-test-") as scratch:
        os.mkdir(home := f"{scratch}/home")
        for name in [name for name in os.environ if name.startswith(("GIT_", "XDG_"))]:
            monkeypatch.delenv(name)
        monkeypatch.setenv("HOME", home)
        for who in ("AUTHOR", "COMMITTER"):
            monkeypatch.setenv(f"GIT_{who}_NAME", "test")
            monkeypatch.setenv(f"GIT_{who}_EMAIL", "test@example.org")
        Twins.program, Twins.scratch, Twins.steps = install.pysbx, home, 0
        chosen = settings(
            max_examples=3,
            stateful_step_count=40,
            deadline=None,
            database=None,
            phases=[Phase.generate],
            suppress_health_check=list(HealthCheck),
        )
        for number in range(STEPS):
            if Twins.steps >= STEPS:
                break
            run_state_machine_as_test(seed(SEED * 10**6 + number)(Twins), settings=chosen)
            print(f"{Twins.steps} steps", flush=True)
    assert Twins.steps >= STEPS
