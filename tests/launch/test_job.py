"""A command's state, from events alone."""

import errno

import pytest

from pysbx._native._core import lib
from pysbx.launch import events
from pysbx.launch.command.job import BACKSTOP_SECONDS, Job
from pysbx.plan.backends import BWRAP
from pysbx.plan.build import plan_launch
from pysbx.plan.host import Host
from pysbx.policy.load import load_profile


@pytest.fixture
def job(tmp_path):
    return Job(plan_launch(load_profile("read-only", tmp_path), Host("x86_64", 9, False), BWRAP))


def test_an_ordinary_life(job):
    for event in (events.Forked(7), events.Started(), *[events.Denied(41, 2, 0)] * 2):
        job.handle(event)
    assert (job.pid, job.started, job.finished) == (7, True, False)
    job.handle(events.Exited(3 << 8, False, False))
    job.lose()
    assert (job.returncode, job.emptied) == (3, True)
    assert [denial.target for denial in job.denials] == ["AF_INET"]


@pytest.mark.parametrize("event", [events.Exited(0, False, True), events.Ended()])
def test_a_supervisor_that_may_hold_processes_is_not_emptied(job, event):
    job.handle(event)
    assert (job.finished, job.emptied) == (True, False)


def test_a_missing_program_is_a_refusal_and_leaves_the_supervisor_usable(job):
    job.handle(events.NotStarted(errno.ENOENT, lib.SBX_AT_EXEC))
    assert (type(job.refusal), job.emptied) == (FileNotFoundError, True)


def test_the_earliest_backstop_holds(job):
    job.expect_end_by(100)
    job.expect_end_by(200)
    job.check_backstop(99 + BACKSTOP_SECONDS)
    assert not job.finished
    job.check_backstop(100 + BACKSTOP_SECONDS)
    assert (job.timed_out, job.overdue, job.returncode) == (True, True, -9)
