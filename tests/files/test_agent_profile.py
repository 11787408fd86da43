"""The agent profile's private home, lasting /tmp and further protections."""

import socket
import subprocess

import pytest
from hosts.simulated import without_capabilities

AGENT = ("-p", "agent")


def files_in(folder):
    found = (path for path in folder.rglob("*") if path.is_file())
    return {str(path): path.read_bytes() for path in found if ".local/state" not in str(path)}


@pytest.mark.kernels("6.1", "6.12")
def test_home_and_tmp_last_for_one_workspace_and_never_reach_the_host(sbx):
    sbx.write(sbx.home / ".cache/pip/warm", "warm ")
    project = sbx.write(sbx.home / "my project/file").parent
    before = files_in(sbx.home)
    note = f"/tmp/{sbx.root.name}"
    script = f"mkdir ~/.new; echo a > ~/.new/a; echo b >> ~/.cache/pip/warm; echo c > {note}"
    assert sbx.sh(script, *AGENT, cwd=project, check=True).stderr == ""
    assert files_in(sbx.home) == before
    assert sbx.host("test", "-e", note).returncode == 1
    read = f"cat ~/.new/a ~/.cache/pip/warm {note}"
    assert sbx.sh(f"{read}; echo d > file", *AGENT, cwd=project).stdout == "a\nwarm b\nc\n"
    assert (project / "file").read_text() == "d\n"
    assert sbx.sh(read, *AGENT).stdout == "warm "
    assert sbx.sh(read, *AGENT, "--private-tmp", cwd=project).stdout == "a\nwarm b\n"
    sbx.pysbx("clean", cwd=project, check=True)
    assert sbx.sh(read, *AGENT, cwd=project).stdout == "warm "


def test_the_users_own_rules_on_the_home_folder_hold(user_sbx):
    sbx = user_sbx
    sbx.write(sbx.home / "note")
    probes = [f"open('{sbx.home}/note', '{mode}')" for mode in "ra"]
    assert sbx.attempt(probes[0], *AGENT) == "ENOENT"
    assert sbx.attempt(probes, *AGENT, "-w", "~/note") == ["ok", "ok"]
    assert sbx.attempt(probes, *AGENT, "-r", "~") == ["ok", "EROFS"]
    assert sbx.attempt(probes, *AGENT, "-d", sbx.root) == ["ENOENT", "ENOENT"]
    assert sbx.attempt(probes, *AGENT, "-r", "~", "-d", "~/note") == ["EACCES", "EACCES"]


def test_a_cache_folder_outside_the_home_folder_is_private_too(user_sbx):
    user_sbx.write(user_sbx.outside / "pip/warm", "warm ")
    user_sbx.write(user_sbx.outside / "other/key", "key")
    env = {"XDG_CACHE_HOME": user_sbx.outside}
    user_sbx.sh("echo a > $XDG_CACHE_HOME/a", *AGENT, env=env, check=True)
    assert user_sbx.sh("cd $XDG_CACHE_HOME; cat */* a", *AGENT, env=env).stdout == "warm a\n"
    assert not (user_sbx.outside / "a").exists()


def test_a_command_cannot_turn_the_lasting_tmp_against_a_workspace_in_it(in_tmp):
    sbx = in_tmp
    sbx.sh(f"mv {sbx.root} /tmp/moved; ln -s /etc {sbx.root}; chmod 0 /tmp", *AGENT)
    assert sbx.sh("echo a > file; ls /tmp", *AGENT, check=True).stdout.split() == [
        "moved",
        sbx.root.name,
    ]
    assert (sbx.workspace / "file").read_text() == "a\n"


def test_a_draft_a_session_and_a_granted_socket_work_under_the_private_home(user_sbx):
    sbx = user_sbx
    project = sbx.write(sbx.home / "project/.env", "A=1").parent
    sbx.sh("cat .env > seen; echo b > ~/.b", *AGENT, "--draft", "d", cwd=project, check=True)
    assert not (project / "seen").exists()
    sbx.pysbx("draft", "apply", "d", cwd=project, check=True)
    assert (project / "seen").read_text() == ""
    try:
        for _ in range(2):
            words = ("cat ~/.b; echo $MY_TOKEN", *AGENT, "--session", "s")
            assert sbx.sh(*words, cwd=project, env={"MY_TOKEN": "x"}).stdout == "b\n\n"
        assert "in use" in sbx.pysbx("clean", cwd=project).stderr
    finally:
        sbx.pysbx("session", "stop", "s", cwd=project)
    (sbx.home / ".ssh").mkdir()
    for path in (sbx.home / "plain.sock", sbx.home / ".ssh/agent.sock"):
        with socket.socket(socket.AF_UNIX) as server:
            server.bind(str(path))
            server.listen()
            connect = f"socket.socket(socket.AF_UNIX).connect('{path}')"
            assert sbx.attempt(connect, *AGENT, "--allow-socket", path) == "ok"
            assert sbx.attempt(connect, *AGENT) != "ok"


USE_CACHES = 'mkdir -p "$XDG_CACHE_HOME" "$npm_config_cache" && ! touch ~/file 2>/dev/null'


def test_with_a_mount_in_the_home_folder_the_caches_still_start_warm(user_sbx):
    sbx = user_sbx
    (sbx.home / "disk").mkdir()
    cache = sbx.write(sbx.home / ".cache/pip/warm", "a")
    mount = f'mount -t tmpfs none {sbx.home}/disk && exec "$@"'
    sbx.prefix = ["unshare", "--map-current-user", "--keep-caps", "--mount", "sh", "-c", mount, "-"]
    assert sbx.sh(f"echo b >> {cache}", *AGENT, check=True).stderr == ""
    assert (sbx.sh(f"cat {cache}", *AGENT).stdout, cache.read_text()) == ("ab\n", "a")


@pytest.mark.parametrize("obstacle", ["no capabilities", "no store"])
def test_it_starts_where_nothing_can_be_kept(user_sbx, obstacle):
    sbx, options = user_sbx, AGENT
    sbx.write(sbx.home / ".ssh/id_rsa", "secret")
    sbx.write(sbx.home / ".ssh/config", "a\n")
    sbx.write(sbx.home / ".npmrc", "b=1\n_auth=secret\n")
    if obstacle == "no store":
        sbx.env["XDG_STATE_HOME"] = "/usr/state"
    else:
        without_capabilities(sbx)
        options += ("--bwrap", "system")
    result = sbx.sh(f"{USE_CACHES} && cat ~/.ssh/* ~/.npmrc", *options, check=True)
    assert result.stdout == "a\nb=1\n"
    assert "/tmp starts empty" in result.stderr


def test_what_others_run_is_read_only(sbx):
    names = (".envrc", ".vscode/tasks.json", "libs/a/.claude/settings.json", "libs/a/.git/config")
    subprocess.run(["git", "init", "-q", sbx.workspace / "libs/a"], check=True)
    for name in names[:3]:
        sbx.write(name)
    writes = [f"open({name!r}, 'a')" for name in names]
    assert sbx.attempt(writes) == ["ok"] * 4
    assert sbx.attempt([*writes, "open('libs/a/file', 'w')"], *AGENT) == [*["EROFS"] * 4, "ok"]
    assert sbx.attempt(writes[0], *AGENT, "-w", ".envrc") == "ok"


def test_from_the_home_folder_there_is_a_warning_and_under_agent_a_protection(sbx):
    sbx.write(sbx.home / ".bashrc")
    sbx.write(sbx.home / ".ssh/authorized_keys")
    writes = [f"open({name!r}, 'a')" for name in (".bashrc", ".ssh/authorized_keys", "notes")]
    assert "holds your home folder" in sbx.sh("true", cwd=sbx.home).stderr
    assert sbx.sh("true").stderr == ""
    assert sbx.attempt(writes, cwd=sbx.home) == ["ok"] * 3
    assert sbx.attempt(writes, *AGENT, cwd=sbx.home) == ["EROFS", "EROFS", "ok"]
    assert ".zshrc is new" in sbx.sh("echo a > .zshrc", *AGENT, cwd=sbx.home).stderr


def test_a_repository_in_the_home_folder_is_found_and_no_commit_vanishes(user_sbx):
    sbx = user_sbx
    top = sbx.write(sbx.home / "top/sub/file").parent.parent
    script = f"git init -q; git add .; git commit -qm one; git worktree add -q {sbx.outside}/linked"
    sbx.host("sh", "-ec", script, cwd=top, check=True)
    commit = "git commit -q --allow-empty -m two"
    for folder in (top / "sub", sbx.outside / "linked"):
        assert "Read-only" in sbx.sh(commit, *AGENT, "--no-git-write", cwd=folder).stderr
        sbx.sh(commit, *AGENT, cwd=folder, check=True)
        assert sbx.git("log", "--format=%s", cwd=folder).stdout == "two\none\n"
    assert sbx.attempt("open('../other', 'w')", *AGENT, cwd=top / "sub") == "EROFS"
