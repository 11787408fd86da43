"""The settings of sandbox-runtime and of Claude Code as profiles."""

import json
import os
import socket
import tempfile
from pathlib import Path

import pytest

from pysbx import ProfileError
from pysbx.plan.files.build import plan_files
from pysbx.policy.load import load_profile
from pysbx.policy.model import Network


@pytest.fixture
def tmp_path():
    """Not in /tmp, which these settings make private."""
    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder:
        yield Path(folder).resolve()


def make(*names):
    for name in names:
        path = Path(name).expanduser()
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()


def read(settings, path="settings.json", **options):
    make(path)
    Path(path).expanduser().write_text(json.dumps(settings))
    return load_profile(path, None, options.items())


def runtime(network=None, options=None, **lists):
    settings = {"filesystem": {"denyRead": [], **lists}, "network": network or {}}
    return read(settings, **options or {})


def access(profile, *paths):
    policy = plan_files(profile, has_view=True)
    return " ".join(policy.access(os.path.realpath(os.path.expanduser(each))) for each in paths)


def test_only_what_is_listed_is_writable_and_tmp_is_private():
    assert access(runtime(), ".", "/tmp", "/etc") == "read private read"
    assert access(runtime(allowWrite=["/tmp", "./"]), ".", "/tmp", ".git") == "write write read"


def test_a_write_deny_beats_every_grant_and_shows_nothing():
    make("a/b/file", "c.lock/d/file", "vault/key", "other/key")
    lists = {"allowWrite": [".", "a/b", "c.lock/d"], "denyRead": ["vault"]}
    denied = ["a", "*.lock", "vault/key", "vault/*", "other/key"]
    profile = runtime(**lists, denyWrite=denied, options={"deny": "other"})
    assert access(profile, "a/b", "c.lock/d", "vault/key", "other/key") == "read read deny deny"


def test_a_read_grant_lifts_a_deny_by_name_and_takes_no_write_away():
    make("a/key", "b/key", "c/file", "~/key")
    os.symlink("b", "link")
    settings = {
        "filesystem": {"allowWrite": ["."], "denyRead": ["a/", "b"]},
        "credentials": {"files": [{"path": "~/key", "mode": "deny"}]},
    }
    settings["filesystem"]["allowRead"] = ["./a", "c", "~/key", ".git"]
    assert access(read(settings), "a", "c", "~/key", ".git") == "write write deny read"
    settings["filesystem"]["allowRead"] = ["link"]
    with pytest.raises(ProfileError, match="is a symlink that the command could replace"):
        access(read(settings), "b")


def test_patterns():
    make("a/b/c.pem", "d.pem", "a/build/file", "app/[id]/key", "plain")
    profile = runtime(denyRead=["**.pem", "**/build/**", "app/[id]"])
    assert access(profile, "a/b/c.pem", "d.pem", "a/build", "app/[id]") == "deny deny deny deny"
    assert access(profile, "plain") == "read"


def test_the_names_that_are_always_protected():
    near = ["a/.mcp.json", "a/b/.bashrc", "a/.idea/file", "node/.zshrc", "a/.git/config"]
    far = ["a/b/c/.bashrc", "a/b/.idea/file", "node_modules/a/.gitmodules", ".git/index"]
    make(*near, *far, ".git/config", "elsewhere/file")
    os.symlink("elsewhere", ".vscode")
    profile = runtime(allowWrite=[".", ".git"])
    top = [".profile", ".claude/agents", ".vscode", ".git/config", ".git/hooks"]
    assert set(access(profile, *near, *top).split()) == {"read"}
    assert set(access(profile, *far).split()) == {"write"}
    profile = runtime(allowWrite=[".", ".git"], allowGitConfig=True)
    assert access(profile, ".git/config", ".git/hooks") == "write read"
    deeper = {"filesystem": {"allowWrite": ["."]}, "mandatoryDenySearchDepth": 4}
    assert access(read(deeper), *far[:3]) == "read read write"


def test_without_file_rules_credentials_stay_denied():
    make("~/key", "a")
    credentials = {"files": [{"path": "~/key", "mode": "mask"}]}
    settings = {"filesystem": {"disabled": True, "denyRead": ["a"]}, "credentials": credentials}
    assert access(read(settings), "~/key", "a", "/etc") == "deny write write"


@pytest.mark.parametrize(
    ("table", "expected"),
    [
        ({"allowedDomains": []}, Network("loopback")),
        ({"allowedDomains": ["example.org"], "deniedDomains": ["*"]}, Network("loopback")),
        (
            {
                "allowedDomains": ["*.example.org:443"],
                "deniedDomains": ["*:22"],
                "deniedResolvedAddresses": ["10.1.0.0/16", "fd00::/8", "192.0.2.1"],
            },
            Network("proxy", ("*.example.org:443",), ("*:22", "192.0.2.1")),
        ),
        ({"allowAllUnixSockets": True}, Network("loopback", allow_sockets=("*",))),
    ],
)
def test_the_network(table, expected, monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    assert runtime(table).network == expected


def test_denied_addresses_are_refused_where_another_proxy_resolves_the_names(monkeypatch):
    monkeypatch.setenv("ALL_PROXY", "http://proxy.example.org")
    table = {"allowedDomains": ["example.org"]}
    assert runtime(table).network.mode == "proxy"
    with pytest.raises(ProfileError, match=r"cannot enforce network\.deniedResolvedAddresses"):
        runtime({**table, "deniedResolvedAddresses": ["10.0.0.0/8"]})


def test_explain_says_what_is_skipped(user_sbx):
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(str(user_sbx.outside / "here"))
    settings = {
        "$schema": "any",
        "theme": "dark",
        "filesystem": {"allowWrite": ["/private/tmp", "src/*.ts", "$TMPDIR"], "//": "a comment"},
        "network": {"allowUnixSockets": ["/run/no-such.sock", str(user_sbx.outside / "here")]},
        "credentials": {"envVars": [{"name": "TOKEN", "mode": "mask"}]},
        "allowAppleEvents": True,
    }
    file = user_sbx.write("srt.json", "\ufeff" + json.dumps(settings))
    explained = user_sbx.explain("-p", file)
    notes = [note.replace(f" in {file}", "") for note in explained["notes"] if str(file) in note]
    assert notes == [
        "theme is no setting of sandbox-runtime, so it is ignored",
        "credentials.envVars[0] is hidden and not masked: no allowed host may get it",
        "filesystem.allowWrite[0] is skipped: /private/tmp is a path of macOS",
        "filesystem.allowWrite[1] is skipped: src/*.ts is a pattern, and a grant takes none",
        "filesystem.allowWrite[2] is skipped: $TMPDIR does not exist",
        "network.allowUnixSockets[0] is skipped: there is no socket at /run/no-such.sock",
    ]
    assert explained["plan"]["environment"]["unset"] == ["TOKEN"]
    connect = f"socket.socket(socket.AF_UNIX).connect('{user_sbx.outside}/here')"
    assert user_sbx.attempt(connect, "-p", file) == "ECONNREFUSED"  # reached, but nobody listens


def test_git_works_beside_the_placeholders(user_sbx):
    user_sbx.git("init", "-q")
    user_sbx.write("file")
    file = user_sbx.write(user_sbx.outside / "srt.json", '{"filesystem": {"allowWrite": ["."]}}')
    done = user_sbx.sh(
        "git add -A && git commit -qm one && git status -s", "-p", file, "--git-write"
    )
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")
    assert user_sbx.git("ls-files").stdout == "file\n"
    assert sorted(os.listdir(user_sbx.workspace)) == [".git", "file"]


@pytest.mark.parametrize("denied", [".git"])
def test_git_write_does_not_lift_a_write_deny(user_sbx, denied):
    user_sbx.git("init", "-q")
    lists = {"allowWrite": ["."], "denyWrite": [denied]}
    file = user_sbx.write(user_sbx.outside / "srt.json", json.dumps({"filesystem": lists}))
    done = user_sbx.sh("git commit --allow-empty -qm one", "-p", file, "--git-write")
    assert "--git-write cannot work here" in done.stderr
    assert not os.listdir(user_sbx.workspace / ".git/refs/heads")


def claude(path=".claude/settings.json", sandbox=None, **permissions):
    settings = {"model": "any", "hooks": {}, "sandbox": sandbox or {}, "permissions": permissions}
    return read(settings, path)


@pytest.mark.parametrize(
    ("path", "start"),
    [
        (".claude/settings.local.json", "."),
        ("~/.claude/settings.json", "~/.claude"),
        ("~/a.json", "~"),
    ],
)
def test_claude_codes_relative_paths_start_by_the_file(path, start):
    make(*(f"{folder}/{name}" for folder in (".", "~", "~/.claude") for name in "abc"))
    profile = claude(path, {"filesystem": {"denyRead": ["./a"]}}, deny=["Read(/b)", "Read(./c)"])
    assert access(profile, f"{start}/a", f"{start}/b", "c") == "deny deny deny"
    assert (access(profile, "a", "b") == "write write") == (start != ".")


def test_claude_codes_permission_rules(home):
    make("a/.env", "a/secrets/key", "a/src/lock", "src/x", "~/key", "~/cache/file", "~/more/file")
    profile = claude(
        allow=["Edit(~/cache/**)", "Read(~/key)", "WebFetch(domain:example.org)", "WebFetch"],
        deny=[
            *("Read(.env)", "Read(secrets/**)", f"Read(/{home}/key)", "Edit(lock)", "Edit(/src/)"),
            *("WebFetch(domain:a.example.org)", "Bash(curl *)", "Read(!a/.env)"),
        ],
        ask=["Read(a)"],
        additionalDirectories=["../home/more/"],
    )
    assert access(profile, "a/.env", "a/secrets", "~/key") == "deny deny deny"
    assert access(profile, "a/src/lock", "lock", "src") == "read read read"
    assert access(profile, "a/src", "~/cache", "~/more") == "write write write"
    assert profile.network == Network("proxy", ("example.org",), ("a.example.org",))
    assert [note.rpartition(": ")[2] for note in profile.notes] == ["Bash(curl *)", "Read(!a/.env)"]


def test_claude_codes_own_files_stay_read_only():
    make("~/.claude/hooks/a", "~/b")
    profile = claude(sandbox={"filesystem": {"allowWrite": ["..", "~/.claude/hooks"]}})
    own = ("~/.claude/hooks", "~/.claude.json", ".claude/skills", "../.mcp.json")
    assert access(profile, *own, "~/b") == "read read read read write"


def test_a_project_cannot_turn_the_file_rules_off():
    block = {"enabled": False, "excludedCommands": ["docker *"], "filesystem": {"disabled": True}}
    profile = claude(sandbox=block)
    assert (access(profile, "/etc"), len(profile.notes)) == ("read", 3)
    assert access(claude("~/.claude/settings.json", block), "/etc") == "write"


def test_reads_outside_the_working_directories_can_be_blocked():
    make("~/key", "~/.gitconfig", "~/a/file", "~/b/file", "~/c/file")
    block = {"filesystem": {"allowRead": ["~/a"]}}
    more = {"additionalDirectories": ["~/b"], "allow": ["Edit(~/c)"]}
    places = ("~/key", "~/.gitconfig", ".", "~/a", "~/b", "~/c")
    for path, expected in (
        ("~/mine.json", "read write write"),
        (".claude/settings.json", "deny " * 3),
    ):
        profile = claude(path, block, blockReadsOutsideWorkingDirectories=True, **more)
        assert access(profile, *places) == f"deny read write {expected}".strip()


def with_network(**table):
    return {"network": {"allowedDomains": [], **table}}


# fmt: off
REFUSED = [
    *((with_network(**{key: 1}), f"cannot enforce network.{key} in FILE")
      for key in ("httpProxyPort", "socksProxyPort", "mitmProxy", "parentProxy")),
    (with_network(deniedResolvedAddresses=["192.0.2.0/23"]),
     "cannot enforce network.deniedResolvedAddresses[0] in FILE"),
    (with_network(deniedResolvedAddresses=["example.org"]), "neither an address nor a range"),
    (with_network(deniedDomains=["https://example.org"]), "network.deniedDomains[0] in FILE"),
    (with_network(denyDomains=[]), "did you mean deniedDomains?"),
    ({**with_network(), "denyRead": []}, "move it into filesystem"),
    ({**with_network(), "fileSystem": {}}, "did you mean filesystem?"),
    ({**with_network(), "credentials": {"files": [{"path": "a"}]}}, "mode in FILE: it is missing"),
    ({**with_network(), "mandatoryDenySearchDepth": 11}, "1 to 10"),
    ({"filesystem": {"allowWrite": [], "denyread": []}}, "cannot enforce filesystem.denyread in"),
    ({"filesystem": {"denyRead": "~/.ssh"}}, "filesystem.denyRead in FILE: it takes a list."),
    ({"filesystem": {"denyRead": ["$HOME/.ssh"]}}, "variables are not expanded"),
    ({"filesystem": {"denyWrite": [""]}}, "filesystem.denyWrite[0] in FILE: it is empty."),
    ({"filesystem": {"denyRead": ["/"], "denyWrite": ["/etc/*"]}}, "denyRead hides /etc"),
    ({"sandbox": {"denySyscalls": []}}, "cannot enforce sandbox.denySyscalls in FILE"),
    ({"sandbox": with_network(httpProxyPort=1)}, "cannot enforce sandbox.network.httpProxyPort"),
    ({"sandbox": {}, "filesystem": {"denyRead": ["a"]}}, "move it into sandbox"),
    ({"sandbox": {}, "permissions": {"denyRead": ["a"]}}, "move it into sandbox.filesystem"),
    ({"sandbox": True}, "sandbox in FILE: it takes an object."),
    ({"permissions": {}}, "FILE: these settings of Claude Code have no sandbox block."),
    # A slip in a profile for Codex's launcher.
    ({"filesystem": {"read": ["/"]}}, "unknown key 'filesystem'.\ndid you mean file_system?"),
]
# fmt: on


@pytest.mark.parametrize(("settings", "message"), REFUSED, ids=[each[:40] for _, each in REFUSED])
def test_refused_by_name(workspace, settings, message):
    with pytest.raises(ProfileError) as raised:
        read(settings)
    assert message in str(raised.value).replace(f"{workspace}/settings.json", "FILE")


def test_a_profile_for_codexs_launcher_may_have_any_other_key():
    assert read({"type": "disabled", "sandbox": {}, "filesystem": {"denyRead": ["a"]}}).full_disk


def test_claude_codes_other_restrictions_are_applied_or_named():
    settings = {"sandbox": {"network": {"allowLocalPorts": [5432]}}}
    profile = read(settings | {"env": {"CLAUDE_CODE_SUBPROCESS_ENV_SCRUB": "1", "A": "b"}})
    assert (profile.hide_secrets, profile.network.allow_ports) == (True, (5432,))
    assert any(note.startswith("env.A ") for note in profile.notes)
    assert not read(settings | {"env": {"CLAUDE_CODE_SUBPROCESS_ENV_SCRUB": "0"}}).hide_secrets
    with pytest.raises(ProfileError, match=r"(?s)permissions\.Deny.*did you mean deny"):
        read(settings | {"permissions": {"Deny": ["Read(./.env)"]}})


@pytest.mark.parametrize(
    ("entry", "hosts"),
    [
        ({}, ["*.example.org:443", "example.org"]),
        ({"injectHosts": ["api.example.org"]}, ["api.example.org:443"]),
        ({"injectHosts": ["api.example.com"]}, []),
        ({"extract": "(.*)"}, []),
        ({"mode": "deny"}, []),
        ({"name": "NOT_SET"}, []),
    ],
)
def test_a_masked_variable_is_a_secret_for_allowed_hosts_only(monkeypatch, entry, hosts):
    monkeypatch.setenv("TOKEN", "hunter2hunter2")
    entry = {"name": "TOKEN", "mode": "mask", **entry}
    allowed = {"allowedDomains": ["*.example.org:443", "example.org"]}
    profile = read({"network": allowed, "credentials": {"envVars": [entry]}})
    assert profile.network.secrets == tuple(f"TOKEN@{host}" for host in hosts)
    assert entry["name"] in profile.environment.unset
