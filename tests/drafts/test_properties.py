"""Seeded trials. PYSBX_DRAFT_SEEDS=200 runs that many of each."""

import os

import pytest

pytestmark = pytest.mark.timeout(3000)


def trial(run, name, seeds):
    count = int(os.environ.get("PYSBX_DRAFT_SEEDS", seeds))
    run(f"""
        import draft_trials
        for seed in range({count}):
            print("seed", seed, flush=True)
            draft_trials.{name}(seed)
    """)


@pytest.mark.kernels("6.1")
def test_an_applied_draft_is_what_a_direct_run_leaves(as_each_user):
    trial(as_each_user, "apply_equals_a_direct_run", 2)


@pytest.mark.kernels("6.1")
def test_an_apply_that_is_killed_at_any_step_is_finished_by_the_next(as_user):
    trial(as_user, "killed_apply_loses_nothing", 1)


def test_git_applies_the_patch_with_the_same_result(as_user):
    trial(as_user, "patch_equals_a_direct_run", 2)


@pytest.mark.kernels("6.1")
def test_a_private_layer_shows_what_direct_runs_leave(as_user):
    trial(as_user, "private_layer_equals_direct_runs", 1)


def test_a_killed_merge_of_private_layers_is_finished_by_the_next(as_user):
    trial(as_user, "killed_merge_loses_nothing", 1)


def test_a_hostile_draft_changes_nothing_that_is_outside_denied_or_protected(as_each_user):
    trial(as_each_user, "hostile_draft_stays_inside", 6)
