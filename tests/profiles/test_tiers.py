"""Built-in profiles, `extends` and options, in that order."""

import os
import tempfile
import tomllib
from pathlib import Path

import pytest

from pysbx.plan.files.build import plan_files
from pysbx.policy.load import load_profile
from pysbx.policy.model import Environment, Limits, Network
from pysbx.policy.options import BY_KEY

EVERY_KEY = Path(__file__).with_name("every_key.toml")
LATER_KEYS = EVERY_KEY.with_name("later_keys.toml")


def access(profile, *paths):
    policy = plan_files(profile, has_view=True)
    return [policy.access(os.path.realpath(path)) for path in paths]


@pytest.mark.parametrize(
    ("name", "expected", "network"),
    [
        ("workspace", ["write", "write", "write", "read", "read"], "off"),
        ("read-only", ["read", "read", "read", "read", "read"], "off"),
        ("minimal", ["write", "private", "hidden", "read", "hidden"], "off"),
        ("full-access", ["write", "write", "write", "write", "write"], "on"),
    ],
)
def test_built_ins(monkeypatch, name, expected, network):
    monkeypatch.setenv("TMPDIR", "/var/tmp")
    profile = load_profile(name, None)
    assert access(profile, ".", "/tmp", "/var/tmp", "/etc", "/var") == expected
    assert profile.network == Network(network)


def test_the_stored_sample_still_means_the_same(workspace, home):
    keys = {key for file in (EVERY_KEY, LATER_KEYS) for key in tomllib.loads(file.read_text())}
    assert keys == {*BY_KEY, "extends"}
    assert load_profile(LATER_KEYS, workspace).limits[-3:] == (2**30, 1.5, 2**26)
    profile = load_profile(EVERY_KEY, workspace)
    assert {(os.path.normpath(rule.path), rule.access) for rule in profile.rules} >= {
        *(("/", "read"), ("/tmp", "private"), (f"{workspace}/docs", "read")),
        *((str(workspace), "write"), (f"{home}/.cache/uv", "write"), (f"{home}/.ssh", "deny")),
    }
    assert [glob.pattern for glob in profile.globs] == ["**/*.{pem,key}"]
    assert (profile.protect_metadata, profile.glob_depth, profile.private_tmp) == (False, 6, True)
    assert profile.network == Network(
        "proxy",
        ("example.org", "*.example.com"),
        ("ads.example.com",),
        (5432,),
        (8000,),
        ("/run/agent.sock",),
    )
    variables = (("CI", "1"), ("GREETING", "héllo = world"))
    assert profile.environment == Environment(variables, ("AWS_*",), clear=True)
    assert profile.limits == Limits(512 * 2**20, 60, 200, 2**20)
    assert (profile.allow_ptrace, profile.backend, profile.bwrap) == (True, "auto", "bundled")


def test_lists_append_and_the_later_value_or_grant_wins(load, workspace):
    for name in "abcd":
        (workspace / name).mkdir()
    parent = "read = ['a', 'b']\ndeny = ['c']\nglob_depth = 1\nallow_ptrace = true"
    (workspace / "parent.toml").write_text(parent)
    child = "extends = 'parent.toml'\nwrite = ['a', 'c', 'd']\nglob_depth = 2"
    profile = load(child, read=["d"], allow_ptrace=False, glob_depth=None)
    assert access(profile, *"abcd") == ["write", "read", "deny", "read"]
    assert (profile.glob_depth, profile.allow_ptrace) == (2, False)


def test_extends_is_relative_to_its_file_and_rules_to_the_workspace(workspace, home):
    (home / "team").mkdir()
    (home / "team/base.toml").write_text("extends = 'minimal'\ndeny = ['key']")
    (home / "team/dev.toml").write_text("extends = 'base.toml'")
    (home / ".config/pysbx/dev.toml").symlink_to(home / "team/dev.toml")
    assert access(load_profile("dev", None), "key", "/var") == ["deny", "hidden"]


def test_stored_profiles_follow_xdg_config_home(home, monkeypatch):
    (home / ".config/pysbx/dev.toml").write_text("glob_depth = 1")
    (home / "pysbx").mkdir()
    (home / "pysbx/dev.toml").write_text("glob_depth = 2")
    for value, depth in (("", 1), ("relative", 1), (str(home), 2)):
        monkeypatch.setenv("XDG_CONFIG_HOME", value)
        assert load_profile("dev", None).glob_depth == depth


def test_nothing_is_picked_up_from_the_workspace(workspace):
    before = load_profile("workspace", None)
    for name in ("workspace", "workspace.toml", "pysbx.toml", ".pysbx.toml"):
        (workspace / name).write_text("network = 'on'")
    assert load_profile("workspace", None) == before


def test_an_absolute_profile_needs_no_current_folder(workspace, home):
    workspace.rmdir()
    assert load_profile(EVERY_KEY, home).glob_depth == 6


def test_a_later_tier_can_unset_what_an_earlier_one_set(load):
    profile = load("set_env = ['A_1=x', 'B=y', 'C=z']", unset_env=["A_*"], set_env={"B": 2})
    assert profile.environment == Environment((("B", "2"), ("C", "z")), ("A_*",))


@pytest.mark.parametrize(
    ("content", "options", "mode"),
    [
        ("allow_ports = [8000]", {}, "loopback"),
        ("allow_ports = [8000]", {"deny_domains": ["example.org"]}, "proxy"),
        ("extends = 'full-access'", {"allow_domains": ["example.org"]}, "proxy"),
        ("allow_domains = ['example.org']", {"network": "off"}, "off"),
    ],
)
def test_the_network_mode(load, content, options, mode):
    network = load(content, **options).network
    assert network.mode == mode
    assert mode == "proxy" or not network.allow_domains


@pytest.mark.parametrize(
    ("name", "options", "expected"),
    [
        ("read-only", {}, "read"),
        ("full-access", {}, "write"),
        ("full-access", {"read": "/"}, "read"),
        ("read-only", {"deny": "/tmp"}, "deny"),
        ("minimal", {"read": "."}, "read"),
    ],
)
def test_a_private_tmp_leaves_a_workspace_in_tmp_its_access(name, options, expected):
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        profile = load_profile(name, folder, {"private_tmp": True, **options}.items())
        assert access(profile, folder) == [expected]


@pytest.mark.parametrize(
    ("size", "count"), [("1k", 1024), (" 1.5 GiB ", 3 * 2**29), ("2MB", 2**21), ("100", 100)]
)
def test_sizes(load, size, count):
    assert load(max_file_size=size).limits.max_file_size == count
