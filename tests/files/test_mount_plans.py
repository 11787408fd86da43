"""The mounts for a policy, as data."""

import pytest

from pysbx.plan.files.policy import Entry, FilePolicy, OpenPolicy
from pysbx.plan.files.view import plan_view
from pysbx.plan.host import Traits


def policy(**paths):
    """Each keyword is an access, with its paths. A name with a dot is a file."""
    built = OpenPolicy()
    for access, listed in {"private": "/dev /proc", **paths}.items():
        for path in listed.split():
            built.entries[path] = Entry(access, "a test", is_folder="." not in path)
    return FilePolicy(built)


def shown(mounts):
    return [f"{each.kind} {each.target}" for each in mounts if each.kind not in ("dev", "proc")]


def test_bwrap_mounts_nothing_inside_a_writable_folder():
    view = plan_view(policy(read="/ /w/docs /usr", write="/w /w/a /w/docs/open"), Traits())
    assert (shown(view.by_bwrap), view.read_only_root) == (["read /", "write /w"], False)
    assert shown(view.by_stage_two) == ["protect /w/docs", "reopen /w/docs/open"]


def test_the_way_through_a_denied_folder_to_a_grant():
    rules = policy(read="/ /d/a/b", deny="/d")
    way = ["mask-passage /d", "passage /d/a"]
    assert shown(plan_view(rules, Traits()).by_stage_two) == [
        *way,
        "passage /d/a/b",
        "reopen /d/a/b",
    ]
    alone = plan_view(rules, Traits(capabilities=False))
    assert shown(alone.by_bwrap) == ["read /", *way, "read /d/a/b"]


def test_bwraps_pins_lie_beneath_the_grant_deepest_first():
    view = plan_view(policy(write="/w", deny="/w/a/b/x.key"), Traits(capabilities=False))
    expected = ["beneath /w", "pin /w/a/b", "pin /w/a", "write /w", "mask-file /w/a/b/x.key"]
    assert (shown(view.by_bwrap), view.read_only_root) == (expected, True)


@pytest.mark.parametrize("capabilities", [True, False])
def test_masks_are_left_to_stage_two_if_it_can_mount(capabilities):
    keys = [f"/w/a/{number}.key" for number in range(20)]
    view = plan_view(policy(read="/", write="/w", deny=" ".join(keys)), Traits(True, capabilities))
    made = shown(view.by_stage_two if capabilities else view.by_bwrap)
    assert set(made) >= {"pin /w/a", *(f"mask-file {key}" for key in keys)}
    assert bool(view.by_stage_two) == capabilities


@pytest.mark.parametrize(
    ("traits", "processes", "last"),
    [
        (Traits(), False, "seal-entries /proc"),
        (Traits(), True, "seal /proc"),
        (Traits(fresh_proc=False), True, "seal /dev/tty"),
    ],
)
def test_roots_seals(traits, processes, last):
    view = plan_view(policy(read="/"), traits, seal=True, seal_processes=processes)
    assert shown(view.by_stage_two)[-1] == last
    assert ("empty /proc" in shown(view.by_bwrap)) != traits.fresh_proc


def test_a_finished_policy_cannot_be_changed():
    with pytest.raises(TypeError):
        policy().entries["/"] = Entry("write", "later")
