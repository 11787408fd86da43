"""A Sandbox plans each launch afresh, whatever its earlier ones found."""

TWO_RUNS = """
import os
box = pysbx.Sandbox("workspace", **{policy!r})
box.run(["true"], capture_output=True, check=True)
os.system({between!r})
descriptors = os.listdir("/proc/self/fd")
try:
    print(box.run({script!r}, shell=True, capture_output=True, text=True).stdout, end="")
except pysbx.SandboxError as error:
    print(error.cause)
assert os.listdir("/proc/self/fd") == descriptors
assert not open(f"/proc/self/task/{{os.getpid()}}/children").read()
"""


def second_run(sbx, script, between, **policy):
    return sbx.api(TWO_RUNS.format(script=script, between=between, policy=policy)).stdout


def test_a_pattern_covers_a_file_that_is_new(sbx):
    planting = "echo secret >new.key; echo plain >new.txt"
    assert second_run(sbx, "cat new.key new.txt", planting, deny="*.key") == "plain\n"


def test_a_grant_that_has_been_replaced_shows_the_new_folder(sbx):
    sbx.write(sbx.outside / "granted/old")
    swap = "cd ../out && mv granted moved && mkdir granted"
    second_run(sbx, "touch ../out/granted/new", swap, write="../out/granted")
    assert [path.parent.name for path in sbx.outside.glob("*/new")] == ["granted"]


def test_a_grant_that_has_appeared_is_mounted(user_sbx):
    script = "touch ../out/late/new && echo wrote"
    assert second_run(user_sbx, script, "mkdir ../out/late", write="../out/late") == "wrote\n"


def test_a_grant_that_has_gone_is_not_made_again(user_sbx):
    user_sbx.write(user_sbx.outside / "early/file")
    assert second_run(user_sbx, "echo ran", "rm -r ../out/early", write="../out/early") == "ran\n"
    assert not (user_sbx.outside / "early").exists()


def test_a_rule_that_can_no_longer_hold_refuses_the_launch(user_sbx):
    user_sbx.write("sub/file")
    said = second_run(user_sbx, "touch ran", "mv sub moved && ln -s moved sub", deny="sub/file")
    assert "is a symlink that the command could replace" in said
    assert not (user_sbx.workspace / "ran").exists()
