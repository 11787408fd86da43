"""Lists in `extends`, a stored profile named `agent`, and PYSBX_PROFILE."""

import os

import pytest

import pysbx
from pysbx.policy.load import load_default_profile, load_profile


@pytest.fixture
def store(home):
    def store(**contents):
        for name, content in contents.items():
            (home / f".config/pysbx/{name}.toml").write_text(content)

    return store


def denied(profile):
    return [os.path.basename(rule.path) for rule in profile.rules if "deny in" in rule.origin]


def test_parents_apply_in_order_and_a_shared_ancestor_once(load, store):
    store(
        shared="deny = 'shared'\nglob_depth = 1",
        left="extends = 'shared'\ndeny = 'left'\nglob_depth = 2\nmax_processes = 2",
        right="extends = 'shared'\ndeny = 'right'\nmax_processes = 3",
    )
    profile = load("extends = ['left', 'right', 'left']\ndeny = 'own'")
    assert denied(profile) == ["shared", "left", "right", "own"]
    assert (profile.glob_depth, profile.limits.max_processes) == (2, 3)
    protected = [os.path.basename(path) for path in profile.control_files[1:]]
    assert protected == ["p.toml", "left.toml", "shared.toml", "right.toml"]


@pytest.mark.parametrize(
    ("parents", "base"),
    [
        (["agent", "plain"], "agent"),
        (["plain", "agent"], "agent"),
        (["minimal", "addition", "small"], "minimal"),
        (["addition"], "agent"),
        ([], "agent"),
        (["workspace", "addition"], "workspace"),
    ],
)
def test_bases_that_agree(load, store, parents, base):
    store(plain="", addition="extends = []", small="extends = 'minimal'")
    profile = load(f"extends = {parents}")
    assert profile._replace(control_files=()) == load_profile(base, None)._replace(control_files=())


@pytest.mark.parametrize("first", ["read-only", "full-access", "codex.json"])
def test_bases_that_do_not_agree(load, store, workspace, first):
    store(plain="")
    (workspace / "codex.json").write_text('{"type": "disabled"}')
    with pytest.raises(pysbx.ProfileError, match=f"two bases, .*{first} and agent"):
        load(f"extends = ['{first}', 'plain']")


def test_a_cycle_through_a_list(load, store):
    store(fine="", first="extends = ['fine', 'second']", second="extends = ['fine', 'first']")
    with pytest.raises(pysbx.ProfileError, match=r"first.toml -> \S+second.toml -> \S+first.toml"):
        load("extends = 'first'")


def test_a_long_ladder_of_shared_ancestors_is_read_once(load, store):
    store(**{f"p{n}": f"extends = ['p{n + 1}', 'p{n + 1}']" for n in range(1100)}, p1100="")
    assert len(load("extends = 'p0'").control_files) == 1103


def test_a_stored_agent_wins(load, store):
    assert load_profile("agent", None).git_write
    store(agent="extends = 'workspace'\ndeny = 'mine'")
    for profile in (load_profile("agent", None), load("extends = 'agent'")):
        assert (denied(profile), profile.git_write, profile.network.mode) == (
            ["mine"],
            False,
            "off",
        )


@pytest.mark.parametrize("parent", ["agent", "between"])
def test_a_stored_agent_can_extend_the_built_in_one(store, home, parent):
    store(agent=f"extends = '{parent}'\ndeny = 'mine'", between="extends = 'agent'")
    for name in ("agent", home / ".config/pysbx/agent.toml"):
        profile = load_profile(name, None)
        assert (denied(profile), profile.git_write) == (["mine"], True)


def test_no_other_built_in_name_can_be_replaced(store):
    store(workspace="network = 'on'")
    assert load_profile("workspace", None).network.mode == "off"


@pytest.mark.parametrize("value", ["mine", " mine\r", "~/.config/pysbx/mine.toml"])
def test_the_variable_names_the_default(store, monkeypatch, value):
    store(mine="deny = 'mine'")
    monkeypatch.setenv("PYSBX_PROFILE", value)
    assert denied(load_default_profile(None)) == ["mine"]


def test_an_empty_variable_is_no_variable(monkeypatch):
    monkeypatch.setenv("PYSBX_PROFILE", "")
    assert load_default_profile(None) == load_profile("agent", None)


@pytest.mark.parametrize(
    ("value", "message"),
    [
        *((name, "is a relative path") for name in ("p.toml", "./p.toml", "~x/p.toml", "../ws/p")),
        ("p", "'p' is neither a built-in profile nor a file"),
        ("/no/such.toml", "cannot read the profile /no/such.toml"),
        ("broken", "unknown key 'wirte'"),
    ],
)
def test_errors_name_the_variable(store, workspace, monkeypatch, value, message):
    store(broken="wirte = 'a'")
    for name in ("p", "p.toml"):
        (workspace / name).write_text("network = 'on'")
    monkeypatch.setenv("PYSBX_PROFILE", value)
    with pytest.raises(pysbx.ProfileError, match=f"^PYSBX_PROFILE: .*{message}") as raised:
        load_default_profile(None)
    assert raised.value.cause.count("PYSBX_PROFILE") == 1


def test_only_the_command_line_reads_the_variable(user_sbx):
    env, touch = {"PYSBX_PROFILE": "read-only"}, ("--", "touch", "file")
    assert user_sbx.run(*touch, env=env).returncode == 1
    assert user_sbx.run("-p", "workspace", *touch, env=env).returncode == 0
    user_sbx.api("pysbx.Sandbox().run(['touch', 'file'], check=True)", env=env)
    policy = ("--sandbox-policy-cwd", ".", "--permission-profile", '{"type": "disabled"}')
    user_sbx.host(user_sbx.install.launcher, *policy, *touch, env=env, check=True)
