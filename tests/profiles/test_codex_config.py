"""Codex's config.toml as a profile. test_against_peers.py holds it to Codex itself."""

import os
import socket

import pytest

from pysbx import ProfileError
from pysbx.plan.environment import plan_environment
from pysbx.plan.files.build import plan_files
from pysbx.plan.network.model import NetworkPlan
from pysbx.policy.load import load_profile
from pysbx.policy.model import Network


def dev(*lines, parent=":workspace", top=""):
    head = f'default_permissions = "dev"\n{top}\n[permissions.dev]\nextends = "{parent}"\n'
    return head + "\n".join(lines)


def access(profile, *paths):
    policy = plan_files(profile, has_view=True)
    return [policy.access(os.path.realpath(path)) for path in paths]


@pytest.mark.parametrize(
    ("content", "same_as"),
    [
        ('default_permissions = ":workspace"', "workspace"),
        ('default_permissions = ":read-only"', "read-only"),
        ('default_permissions = ":danger-full-access"', "full-access"),
        ('sandbox_mode = "workspace-write"', "workspace"),
        ('sandbox_mode = "read-only"\nsandbox_workspace_write.network_access = true', "read-only"),
        ('sandbox_mode = "danger-full-access"\nfeatures.network_proxy = true', "full-access"),
        ('model = "any"\n[mcp_servers.a]\ncommand = "b"\n[tui]\nread = 1', "read-only"),
        ('projects."HERE".trust_level = "trusted"', "workspace"),
        ('projects."HERE/..".trust_level = "trusted"', "read-only"),
    ],
)
def test_the_built_in_permissions(load, workspace, content, same_as):
    ours, built_in = load(content.replace("HERE", str(workspace))), load_profile(same_as, None)
    places = (".", ".git", "/tmp", "/etc")
    assert access(ours, *places) == access(built_in, *places)
    assert (ours.network.mode, ours.full_disk) == (built_in.network.mode, built_in.full_disk)


def test_a_trusted_repository_covers_its_subfolders(load, workspace):
    for name in (".git", "sub"):
        (workspace / name).mkdir()
    load(f'projects."{workspace}".trust_level = "trusted"')
    assert access(load_profile("p.toml", "sub"), "sub") == ["write"]


def test_a_plain_word_replaces_a_parents_table(load):
    profile = load(dev('filesystem = { ":workspace_roots" = "read", ":slash_tmp" = "read" }'))
    assert access(profile, ".") == ["read"]


def test_a_root_is_never_a_pattern(load, home):
    (root := home / "app/[id]").mkdir(parents=True)
    for name in ("a.env", "key"):
        (root / name).touch()
    rules = 'filesystem.":workspace_roots" = { "*.env" = "deny", key = "deny" }'
    profile = load(dev('workspace_roots = { "~/app/[id]" = true }', rules))
    assert access(profile, root, root / "a.env", root / "key") == ["write", "deny", "deny"]


def test_it_can_be_extended_and_narrowed(load, workspace):
    (workspace / "config.toml").write_text(dev('filesystem.":workspace_roots".a = "deny"'))
    profile = load("extends = 'config.toml'\ndeny = 'b'", read="c")
    assert access(profile, *"abcd", "config.toml") == ["deny", "deny", "read", "write", "read"]


PROXY = "features.network_proxy = true"
DOMAINS = 'domains = { "**.example.org:1" = "allow", "[::1]:2" = "deny", "::2" = "deny" }'
FILTERED = Network("proxy", ("**.example.org",), ("[::1]", "[::2]"))


@pytest.mark.parametrize(
    ("top", "table", "expected"),
    [
        ("", "enabled = true", Network("on", allow_sockets=("*",))),
        ("", 'enabled = true, unix_sockets = { "/run/a" = "deny" }', Network("on")),
        (PROXY, f'enabled = false, mode = "limited", {DOMAINS}', Network("off")),
        (PROXY, "enabled = true, allow_upstream_proxy = true", Network("loopback")),
        (PROXY, f"enabled = true, {DOMAINS}", FILTERED),
        ("", f"enabled = true, {DOMAINS}", FILTERED),
        (f"features.network_proxy = {{ enabled = true, {DOMAINS} }}", "enabled = true", FILTERED),
        (f"features.network_proxy = {{ enabled = true, {DOMAINS} }}", "", Network("off")),
    ],
)
def test_the_network(load, top, table, expected):
    profile = load(dev(f"network = {{ {table} }}", top=top))
    assert profile.network == expected
    assert bool(profile.notes) == (not top and "domains" in table)


def test_what_is_absent_here_is_skipped_with_a_note(load, workspace):
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind("here")
    sockets = f'{{ "{workspace}/here" = "allow", "/run/no-such.sock" = "allow" }}'
    places = '{ "/Users/me/.ssh" = "deny", "C:\\\\a" = "write", ":new" = "write" }'
    network = f"network = {{ enabled = true, unix_sockets = {sockets} }}"
    profile = load(dev(network, f"filesystem = {places}", top=PROXY))
    assert profile.network.allow_sockets == (f"{workspace}/here",)
    endings = ("path of macOS", "path of Windows", "grants nothing", "socket at /run/no-such.sock")
    assert all(map(str.endswith, profile.notes, endings))
    assert len(profile.notes) == len(endings)


@pytest.mark.parametrize(
    ("policy", "names"),
    [
        ("", "HOME MY_KEY aws_a [A]"),
        ("ignore_default_excludes = false", "HOME aws_a [A]"),
        ('exclude = ["AWS_?", "[a]"]\nset = { AWS_B = "" }', "HOME MY_KEY AWS_B"),
        ('inherit = "core"\nset = { B = "" }', "HOME B"),
        ('inherit = "none"', ""),
        ('inherit = "core"\ninclude_only = ["my_*", "b"]\nset = { B = "", C = "" }', "B"),
        ('filters = { "*_*" = "include", "*key" = "exclude" }', "aws_a"),
    ],
)
def test_the_environment(load, monkeypatch, policy, names):
    profile = load(f"[shell_environment_policy]\n{policy}")
    plan = plan_environment(
        profile, NetworkPlan((), (), {}, (), {}), plan_files(profile, has_view=True)
    )
    for name in ("MY_KEY", "aws_a", "[A]"):
        monkeypatch.setenv(name, "set after the profile was read")
    watched = {"HOME", "MY_KEY", "aws_a", "[A]", "AWS_B", "B", "C"}
    assert watched.intersection(map(os.fsdecode, plan.apply(None, "/"))) == set(names.split())


ONLINE = "[permissions.dev.network]\nenabled = true"
# fmt: off
REFUSED = [
    (dev(ONLINE, 'mode = "limited"'), "cannot enforce permissions.dev.network.mode in FILE"),
    (dev(ONLINE, "mitm.hooks.a = {}"), "cannot enforce permissions.dev.network.mitm in FILE"),
    (dev(ONLINE, "allow_upstream_proxy = false"), "the one in $HTTPS_PROXY"),
    (dev(ONLINE, "dangerously_allow_all_unix_sockets = true", 'unix_sockets."/a" = "deny"'),
     'cannot enforce permissions.dev.network.unix_sockets."/a" in FILE'),
    (dev(ONLINE, "domain = {}"), "did you mean domains?"),
    (dev(ONLINE, 'domains."*" = "deny"'), "would refuse every host"),
    (dev("file_system = {}"), "cannot enforce permissions.dev.file_system in FILE"),
    (dev('filesystem.":secrets" = "deny"'), 'cannot enforce permissions.dev.filesystem.":secrets"'),
    (dev('filesystem.docs = "read"'), "the path is not absolute"),
    (dev('filesystem."/a/*" = "read"'), "only a deny takes patterns"),
    (dev('filesystem."/a" = { "../b" = "deny" }'), "has no . or .. in it"),
    (dev('filesystem.":tmpdir" = { a = "deny" }'), ":tmpdir takes no subpaths"),
    (dev('filesystem."/a" = "denied"'), "did you mean deny?"),
    (dev('filesystem."~/.ssh " = "deny"'), "ends with white space"),
    (dev("filesystem.glob_scan_max_depth = 0"), "1 or more"),
    (dev('filesystem = "read"'), "permissions.dev.filesystem in FILE: it takes a table."),
    (dev(parent="dev"), "it leads in a cycle"),
    (dev(parent=":workspaces"), "did you mean :workspace?"),
    (dev(parent=":danger-full-access"), "cannot be extended"),
    (dev(top='sandbox_mode = "read-only"'), "sandbox_mode in FILE: the file also has permission"),
    ("[permissions.dev]", "default_permissions in FILE: it is missing."),
    ('profile = "a"\nprofiles.a.sandbox_mode = "read-only"', "cannot enforce profile in FILE"),
    ("sandbox_workspace_write.exclude_tmp = true", "did you mean exclude_slash_tmp?"),
    ("shell_environment_policy.excludes = []", "did you mean exclude?"),
    # These are pysbx profiles with a slip, and no config of Codex's.
    ("wirte = ['a']", "FILE: unknown key 'wirte'.\ndid you mean write?"),
    ("deny = ['a']\nmodel = 'any'", "FILE: unknown key 'model'."),
    ("extends = 'minimal'\nsandbox_mode = 'read-only'", "FILE: unknown key 'sandbox_mode'."),
]
# fmt: on


@pytest.mark.parametrize(("content", "message"), REFUSED, ids=[each[:40] for _, each in REFUSED])
def test_refused_by_name(load, workspace, monkeypatch, content, message):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("HTTPS_PROXY", "http://proxy.example.org")
    with pytest.raises(ProfileError) as raised:
        load(content)
    assert message in str(raised.value).replace(f"{workspace}/p.toml", "FILE")


def test_a_relative_writable_root_starts_at_the_files_folder(workspace):
    (workspace / ".codex").mkdir()
    table = 'sandbox_workspace_write = { writable_roots = [".."], exclude_slash_tmp = true }'
    (workspace / ".codex/config.toml").write_text(f'sandbox_mode = "workspace-write"\n{table}')
    assert access(load_profile(".codex/config.toml", None), ".", "..") == ["write", "read"]
