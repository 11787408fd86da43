"""A Sandbox starts bwrap before it plans its next launch. The fresh plan alone decides."""

import json
import shutil

import pytest

from pysbx import _native

# Runs `true`, makes a change, and runs a script. It prints what the second launch did, in order.
TWO_RUNS = """
import json, os, pickle
from pysbx.launch import choice, stage_one

steps, spawn, plan_launch = [], stage_one.spawn, choice.plan_launch
def noted_spawn(*arguments):
    steps.append("bwrap")
    return spawn(*arguments)
def noted_plan(*arguments):
    steps.append("plan")
    os.system({while_planning!r})
    return plan_launch(*arguments)

box = pysbx.Sandbox(**{policy!r})
box.run(["true"], capture_output=True, check=True)
os.system({between!r})
box = {second}
descriptors = os.listdir("/proc/self/fd")
stage_one.spawn, choice.plan_launch = noted_spawn, noted_plan
try:
    said = box.run({script!r}, shell=True, capture_output=True, text=True).stdout
except pysbx.SandboxError as error:
    said = error.cause
assert os.listdir("/proc/self/fd") == descriptors
assert not open(f"/proc/self/task/{{os.getpid()}}/children").read()
print(json.dumps([" ".join(steps), said]))
"""


def second_run(sbx, script, between=":", while_planning=":", second="box", **policy):
    changes = {"between": between, "while_planning": while_planning, "second": second}
    done = sbx.api(TWO_RUNS.format(script=script, policy=policy, **changes))
    assert done.returncode == 0, done.stderr
    return tuple(json.loads(done.stdout))


def test_a_rule_that_is_newer_than_bwrap_holds(sbx):
    planting = "echo secret >new.key; echo plain >new.txt"
    found = second_run(sbx, "cat new.key new.txt", while_planning=planting, deny="*.key")
    assert found == ("bwrap plan", "plain\n")


def test_a_grant_that_is_replaced_while_planning_shows_the_new_folder(sbx):
    sbx.write(sbx.outside / "granted/old")
    swap = "cd ../out && mv granted moved && mkdir granted"
    found = second_run(sbx, "touch ../out/granted/new", while_planning=swap, write="../out/granted")
    assert found[0] == "bwrap plan bwrap"
    assert [path.parent.name for path in sbx.outside.glob("*/new")] == ["granted"]


def test_a_grant_that_has_appeared_is_mounted(user_sbx):
    script = "touch ../out/late/new && echo wrote"
    found = second_run(user_sbx, script, between="mkdir ../out/late", write="../out/late")
    assert found == ("bwrap plan bwrap", "wrote\n")


def test_a_grant_that_has_gone_is_not_made_again(user_sbx):
    user_sbx.write(user_sbx.outside / "early/file")
    found = second_run(user_sbx, "echo ran", between="rm -r ../out/early", write="../out/early")
    assert found == ("plan bwrap", "ran\n")
    assert not (user_sbx.outside / "early").exists()


def test_a_plan_that_is_refused_ends_the_waiting_sandbox(user_sbx):
    user_sbx.write("sub/file")
    link = "mv sub moved && ln -s moved sub"
    steps, said = second_run(user_sbx, "touch ran", between=link, deny="sub/file")
    assert steps == "bwrap plan"
    assert "is a symlink that the command could replace" in said
    assert not (user_sbx.workspace / "ran").exists()


@pytest.mark.parametrize(("between", "steps"), [(":", "bwrap plan"), ("touch", "plan bwrap")])
def test_a_system_bwrap_starts_early_only_if_it_is_unchanged(user_sbx, between, steps):
    bwrap = user_sbx.write(user_sbx.outside / "bin/bwrap")
    shutil.copyfile(_native.BWRAP, bwrap)
    bwrap.chmod(0o755)
    user_sbx.env["PATH"] = f"{bwrap.parent}:/usr/bin:/bin"
    found = second_run(user_sbx, "echo ran", between=f"{between} {bwrap}", bwrap="system")
    assert found == (steps, "ran\n")


def test_a_pickle_takes_no_guess_along(user_sbx):
    found = second_run(user_sbx, "echo ran", second="pickle.loads(pickle.dumps(box))")
    assert found == ("plan bwrap", "ran\n")


@pytest.mark.parametrize(("runs", "steps"), [(1, "plan bwrap"), (2, "bwrap plan")])
def test_after_a_wrong_guess_there_is_none_until_two_launches_agree(user_sbx, runs, steps):
    later = f"[box.run(['true'], capture_output=True) for _ in range({runs})] and box"
    found = second_run(user_sbx, "echo ran", "mkdir ../out/new", second=later, write="../out/new")
    assert found == (steps, "ran\n")
