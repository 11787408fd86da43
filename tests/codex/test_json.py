"""Codex's permission-profile JSON, as data."""

import json

import pytest
from codex.profiles import (
    READ_ONLY,
    READ_ROOT,
    UNRESTRICTED,
    WORKSPACE_WRITE,
    WRITE_PROJECT,
    literal,
    managed,
    pattern,
    special,
)

from pysbx import ProfileError
from pysbx.plan.files.build import plan_files
from pysbx.policy.codex import managed_network
from pysbx.policy.load import load_codex_profile, load_profile


@pytest.fixture
def load(tmp_path):
    return lambda text: load_codex_profile(text, tmp_path)


def rules_of(profile):
    return [(rule.path, rule.access) for rule in profile.rules]


@pytest.mark.parametrize(
    ("text", "unrestricted", "network"),
    [
        ('{"type": "disabled"}', True, "on"),
        ('{"type": "external", "network": "enabled"}', True, "on"),
        ('{"type": "external", "network": "restricted", "later": 1}', True, "off"),
        (UNRESTRICTED, True, "off"),
        (managed(special("write", "root"), READ_ROOT), True, "off"),
        (managed(special("write", "root"), special("read", "minimal")), True, "off"),
        (managed(special("write", "root"), literal("deny", "/etc")), False, "off"),
        (managed(special("write", "root"), pattern("*.env")), False, "off"),
        (managed(literal("write", "/")), False, "off"),
        (managed(READ_ROOT, network="enabled"), False, "on"),
        (managed(), False, "off"),
        ("{}", False, "off"),
        ('{"network": {"enabled": true}}', False, "on"),
        ('{"network": null, "file_system": null}', False, "off"),
    ],
)
def test_forms(load, text, unrestricted, network):
    profile = load(text)
    assert plan_files(profile, has_view=True).unrestricted == unrestricted
    assert profile.network.mode == network
    assert profile.network.allow_sockets == (("*",) if network == "on" else ())


def test_each_kind_of_path(load, tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", "/var/tmp")
    entries = [
        READ_ROOT,
        {**literal("read", "/a/./b//../c/"), "missing_path_behavior": "skip"},
        special("read", "project_roots", subpath="docs/../src"),
        special("read", "project_roots", subpath="/absolute"),
        special("write", "current_working_directory", subpath=None),
        special("write", "tmpdir"),
        special("write", "slash_tmp"),
        literal("none", "/secret"),
    ]
    assert rules_of(load(managed(*entries))) == [
        *(("/", "read"), ("/a/c", "read"), (f"{tmp_path}/src", "read"), ("/absolute", "read")),
        *((str(tmp_path), "write"), ("/var/tmp", "write"), ("/tmp", "write"), ("/secret", "deny")),
    ]


@pytest.mark.parametrize("tmpdir", ["", "/no/such/folder", "relative"])
def test_an_unusable_tmpdir_grants_nothing(load, monkeypatch, tmpdir):
    monkeypatch.setenv("TMPDIR", tmpdir)
    assert load(managed(special("write", "tmpdir"))).rules == ()


def test_minimal_is_never_writable(load):
    rules = rules_of(load(managed(special("write", "minimal"))))
    assert ("/usr", "read") in rules
    assert {access for _, access in rules} == {"read"}


@pytest.mark.parametrize(("weaker", "stronger"), [("read", "write"), ("write", "deny")])
def test_precedence_on_one_path_ignores_the_order(load, tmp_path, weaker, stronger):
    entries = [literal(weaker, tmp_path), literal(stronger, tmp_path)]
    for ordered in (entries, entries[::-1]):
        policy = plan_files(load(managed(READ_ROOT, *ordered)), has_view=True)
        assert policy.access(str(tmp_path)) == stronger


def test_patterns(load, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", "/home/me")
    entries = [pattern("src/**/*.env"), pattern("~/*.pem"), pattern("/data/*/key")]
    profile = load(managed(*entries, glob_scan_max_depth=3))
    assert [(glob.base, glob.pattern) for glob in profile.globs] == [
        *((f"{tmp_path}/src", "**/*.env"), ("/home/me", "*.pem"), ("/data", "*/key"))
    ]
    assert profile.glob_depth == 3
    assert load(managed(glob_scan_max_depth=None)).glob_depth is None


@pytest.mark.parametrize(
    "entry",
    [pattern("*.txt", "write"), literal("read", "C:\\x"), special("read", "unknown", path=":x")],
)
def test_an_entry_without_effect_gets_a_note(load, entry):
    profile = load(managed(entry))
    assert (profile.rules, profile.globs) == ((), ())
    assert [note.split()[0] for note in profile.notes] == ["file_system.entries[0]"]


def test_the_untagged_form(load):
    lists = {"file_system": {"write": ["/a"], "read": ["/"]}}
    assert rules_of(load(json.dumps(lists))) == [("/", "read"), ("/a", "write")]
    entries = {"file_system": {"entries": [READ_ROOT], "glob_scan_max_depth": 2}}
    profile = load(json.dumps(entries))
    assert (rules_of(profile), profile.glob_depth) == ([("/", "read")], 2)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "--permission-profile is not valid JSON: Expecting value"),
        pytest.param("[" * 100_000, "is not valid JSON", id="deep"),
        ('{"type": "disabled", "type": "external"}', "the key 'type' appears twice"),
        ("[]", "--permission-profile: it takes an object."),
        ('{"type": "workspace-write"}', "use one of: managed, external, disabled"),
        ('{"type": "external"}', "network in --permission-profile: it is missing."),
        ('{"type": "external", "network": "Enabled"}', "did you mean enabled?"),
        ('{"type": "managed", "network": "enabled"}', "file_system in --permission-profile: it is"),
        (READ_ONLY.replace('"entries"', '"entrys"'), "file_system.entries in"),
        ('{"filesystem": {}}', "unknown key 'filesystem'.\ndid you mean file_system?"),
        ('{"file_system": {"deny": ["/a"]}}', "unknown key 'deny'"),
        (
            '{"network": {"enabled": "no"}}',
            "network.enabled in --permission-profile: it takes true",
        ),
        (managed(READ_ROOT, literal("writ", "/a")), "file_system.entries[1].access in"),
        (managed(None), "file_system.entries[0] in --permission-profile: it is missing"),
        (managed(literal("read", "~/x")), "'~/x' is not an absolute path"),
        (managed(literal("read", "")), "'' is not an absolute path"),
        (managed(literal("read", "/a\0b")), "it holds a NUL character"),
        (managed(literal("read", "/\ud800")), "the locale's encoding"),
        (managed(special("read", "workspace_roots")), "entries[0].path.value.kind in"),
        (managed(special("deny", "unknown", path=":x")), "cannot deny the unknown place ':x'"),
        (managed(pattern("codex-project-roots://**/.env")), "names no path"),
        (managed(pattern("[z-a]")), "entries[0] in --permission-profile: cannot use the pattern"),
        (managed({**READ_ROOT, "missing_path_behavior": "fail"}), "missing_path_behavior in"),
        (managed(glob_scan_max_depth=0), "a whole number, 1 or more"),
        (managed(glob_scan_max_depth=True), "it takes a number"),
    ],
)
def test_errors_name_the_field(load, text, message):
    with pytest.raises(ProfileError) as error:
        load(text)
    assert message in str(error.value)


def test_a_json_file_is_a_profile_and_a_parent(tmp_path):
    (tmp_path / "codex.json").write_text("\ufeff" + WORKSPACE_WRITE + "\r\n")
    (tmp_path / "child.toml").write_text("extends = 'codex.json'\ndeny = ['key']")
    assert rules_of(load_profile(tmp_path / "child.toml", tmp_path, [("read", ".")])) == [
        *(("/", "read"), (str(tmp_path), "write")),
        *((f"{tmp_path}/key", "deny"), (f"{tmp_path}/.", "read")),
    ]


def test_closing_the_network_closes_the_hosts_sockets_too(tmp_path):
    text = managed(READ_ROOT, WRITE_PROJECT, network="enabled")
    assert load_codex_profile(text, tmp_path, [("network", "off")]).network.allow_sockets == ()


def test_managed_network():
    network = managed_network('{"loopbackPorts": [3128], "allowLocalBinding": true, "later": 1}')
    assert (network.mode, network.proxy_ports, network.allow_sockets) == ("proxy", (3128,), ())
    assert managed_network('{"dangerouslyAllowAllUnixSockets": true}').allow_sockets == ("*",)
    with pytest.raises(ProfileError, match=r"loopbackPorts\[0\] in --managed-network"):
        managed_network('{"loopbackPorts": ["3128"]}')
