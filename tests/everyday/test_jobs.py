"""A day's real work, with no sandbox, under the agent profile, and under two other sandboxes."""

import pytest
from everyday.running import run_again, run_job
from everyday.sandboxes import agent

pytestmark = pytest.mark.timeout(0)  # the first test of a column runs it, and each step has a limit
under_agent = pytest.mark.parametrize("sandbox", ["agent", "agent_abi6", "agent_at_home"])


def test_the_job_passes_as_a_control(column, job):
    outcome = column("control").first[job.name]
    assert outcome.passed, outcome.log


def test_the_control_changes_the_home_folder(column):
    assert column("control").changed_in_home


@under_agent
def test_95_percent_of_the_jobs_pass(column, sandbox):
    outcomes = column(sandbox).first
    failures = [f"{name}:\n{each.log}" for name, each in outcomes.items() if not each.passed]
    assert len(failures) <= 0.05 * len(outcomes), "\n\n".join(failures)


def test_in_a_container_only_the_known_jobs_fail(column):
    known = ("scratch-file", "postgresql", "pytest", "chromium", "playwright")
    known += ("git-subfolder", "git-worktree")
    outcomes = {name: each for name, each in column("container").first.items() if name not in known}
    failures = [f"{name}:\n{each.log}" for name, each in outcomes.items() if not each.passed]
    assert not failures, "\n\n".join(failures)
    assert column("container").changed_in_home == []


@under_agent
def test_the_home_folder_is_unchanged(column, sandbox):
    assert column(sandbox).changed_in_home == []


@under_agent
def test_a_tool_that_writes_to_the_home_folder_works_and_then_starts_warm(
    column, sandbox, cached_job
):
    first = column(sandbox).first[cached_job.name]
    assert first.passed, first.log
    assert first.downloads or not cached_job.hosts
    again = column(sandbox).again[cached_job.name]
    assert again.passed, again.log
    assert again.downloads == 0


def test_the_agent_profile_starts_warm_from_the_hosts_cache(machine, cached_job):
    machine.start_afresh()
    assert run_job(machine, cached_job, []).passed
    before = machine.home_contents()
    again = run_again(machine, cached_job, agent(machine, cached_job))
    assert again.passed, again.log
    assert again.downloads == 0
    assert machine.home_contents() == before


@under_agent
def test_a_hidden_env_file_crashes_neither_vite_nor_git(column, sandbox):
    outcomes = column(sandbox).first
    for name in ("vite-build", "vitest", "git-status"):
        assert outcomes[name].passed, outcomes[name].log
    assert "tangerine" not in outcomes["vite-build"].stdout


def test_the_control_builds_the_secret_into_the_page(column):
    assert "tangerine" in column("control").first["vite-build"].stdout


@pytest.mark.parametrize("sandbox", ["codex", "sandbox_runtime"])
def test_the_peer_is_set_up_fairly(machine, column, sandbox):
    """It lets a job write its workspace and /tmp, use loopback, and reach the hosts."""
    outcomes = column(sandbox).first
    for name in ("pip-venv", "scratch-file", "vite-serve"):
        assert outcomes[name].passed, outcomes[name].log
