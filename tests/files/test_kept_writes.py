"""Under the default profile, a write happens, fails at once, or is set aside."""

import os
import re
import shlex
import shutil
import socket

import pytest
from support.driver import wait_for

SET_ASIDE = 123


@pytest.fixture(autouse=True)
def _with_no_profile(request):
    for name in {"sbx", "user_sbx"}.intersection(request.fixturenames):
        del request.getfixturevalue(name).env["PYSBX_PROFILE"]


def apply_all(sbx, stderr, **keywords):
    for command in dict.fromkeys(re.findall(r"pysbx (draft apply .*)", stderr)):
        sbx.pysbx(*shlex.split(command), check=True, **keywords)


def offered(done):
    return shlex.split(re.findall(r" (--[a-z-]+\b.*)", done.stderr)[-1])


@pytest.mark.kernels("5.10", "6.1")
@pytest.mark.parametrize("place", ["code/mine", ".tool/worktrees/mine", "../out/mine"])
def test_a_write_beside_the_workspace_fails_at_once(sbx, place):
    report = sbx.write(sbx.home / place / "report", "work")
    project = report.parent.resolve()
    (project.parent / "other").mkdir()
    (sbx.home / "Documents").mkdir()
    scripts = ("mv report ../other/", "mv report ..", "mkdir ../new", "echo > ~/Documents/r")
    done = sbx.sh("\n".join(f"({each}) || echo failed" for each in scripts), cwd=project)
    assert (done.stdout, report.read_text()) == ("failed\n" * 4, "work")
    if place[:2] != ".t":
        options = offered(sbx.sh(scripts[0], cwd=project))
        sbx.sh(scripts[0], *options, cwd=project, check=True)
        assert (project.parent / "other/report").read_text() == "work"


def test_what_is_left_at_the_top_of_the_home_folder_is_set_aside(sbx):
    sbx.write(sbx.home / "Documents/old", "old")
    script = "cd; mkdir Documents go .tool; echo a | tee report.md Documents/r .zshrc go/a .tool/a"
    done = sbx.sh(script)
    assert (done.returncode, done.stderr.count("is set aside")) == (SET_ASIDE, 3)
    assert sbx.sh("cd; ls; cat go/a .tool/a", check=True).stdout == "go\na\na\n"
    assert not (sbx.home / "report.md").exists()
    sbx.pysbx("clean", check=True)
    apply_all(sbx, done.stderr)
    found = [(sbx.home / name).read_text() for name in ("report.md", "Documents/r", ".zshrc")]
    assert (found, (sbx.home / "Documents/old").read_text()) == (["a\n"] * 3, "old")


def test_a_tool_can_rename_its_folders_and_lock_them_between_runs(sbx):
    sbx.write(sbx.home / ".cache/pip/warm", "warm")
    sbx.write(sbx.home / ".config/git/ignore", "a")
    sbx.sh("mkdir -p ~/.tool/a; rm -r ~/.config; ln -s /usr ~/.config; chmod 0 ~/.cache ~")
    probes = ["os.rename(os.environ['HOME'] + '/.tool/a', os.environ['HOME'] + '/.tool/b')"]
    assert sbx.attempt(probes) == ["ok"]
    assert sbx.sh("chmod 700 ~/.cache; cat ~/.cache/pip/warm ~/.config/git/*").stdout == "warma"


def test_a_grant_of_one_run_leaves_nothing_in_the_next(user_sbx):
    sbx = user_sbx
    sbx.write(sbx.home / ".netrc", "a")
    sbx.write(sbx.home / "data/deep/file", "b")
    script = "cat ~/.netrc ~/data/deep/file"
    assert sbx.sh(script, "-r", "~/.netrc", "-r", "~/data/deep", check=True).stdout == "ab"
    assert sbx.sh("ls -A ~", check=True).stdout == ""


def test_explain_says_where_the_host_has_a_file_of_tmp(user_sbx):
    user_sbx.sh("echo picture > /tmp/shot.png", check=True)
    (answer,) = user_sbx.explain("/tmp/shot.png")["paths"]
    assert user_sbx.host("cat", answer["kept_at"]).stdout == "picture\n"
    assert answer["kept_at"] in user_sbx.pysbx("explain", "/tmp/shot.png").stdout


OBEYED = (
    *(".claude/settings.json", ".mcp.json", ".mise.local.toml", ".config/mise/conf.d/a.toml"),
    *("opencode.jsonc", ".github/hooks/a.json"),
)


def test_a_new_file_that_another_program_would_run_is_set_aside(sbx):
    names = (*OBEYED, ".github/workflows/ci.yml", ".config/other")
    script = "; ".join(f"mkdir -p $(dirname {name}); echo a > {name}" for name in names)
    done = sbx.sh(script)
    assert done.returncode == SET_ASIDE
    assert [name for name in names if (sbx.workspace / name).exists()] == [*names[-2:]]
    apply_all(sbx, done.stderr)
    assert [(sbx.workspace / name).read_text() for name in names] == ["a\n"] * len(names)
    assert sbx.attempt([f"open({name!r}, 'a')" for name in names]) == ["EROFS"] * 6 + ["ok"] * 2


def test_no_link_or_mode_keeps_such_a_file_in_place(user_sbx):
    sbx = user_sbx
    script = "mkdir -p x/hooks; echo a | tee x/hooks/a .envrc; ln -s x .github; ln -s no .mcp.json"
    assert sbx.sh(f"{script}; chmod 300 .").returncode == SET_ASIDE
    sbx.workspace.chmod(0o700)
    names = (".envrc", ".mcp.json", ".github/hooks", ".github")
    assert [name for name in names if os.path.lexists(sbx.workspace / name)] == [".github"]


@pytest.mark.parametrize("mode", ["1754", "1700"])
def test_a_placeholders_mode_does_not_keep_such_a_folder_in_place(sbx, mode):
    script = f"mkdir -m {mode} .claude .claude/hooks .cursor; echo a > .claude/hooks/start"
    assert sbx.sh(script).returncode == SET_ASIDE
    assert os.listdir(sbx.workspace) == [".cursor"]


def test_what_the_users_editor_makes_during_a_command_stays(sbx):
    (sbx.home / ".vscode-server").mkdir()
    script = "touch started; until test -e .vscode/settings.json; do sleep 0.02; done"
    with sbx.popen("sh", "-c", f"{script}; ! touch .vscode/tasks.json") as command:
        wait_for((sbx.workspace / "started").exists)
        settings = sbx.write(".vscode/settings.json", "mine")
        assert command.wait(20) == 0
    assert (os.listdir(settings.parent), settings.read_text()) == (["settings.json"], "mine")
    shutil.rmtree(settings.parent)
    sbx.sh("true", check=True)
    assert os.listdir(sbx.workspace) == ["started"]


def test_in_a_session_the_users_own_new_file_stays_and_is_protected(user_sbx):
    sbx = user_sbx
    try:
        for _ in range(2):
            assert sbx.sh("echo a > .envrc", "--session", "s").returncode == SET_ASIDE
        sbx.write(".envrc", "mine")
        assert "Read-only" in sbx.sh("echo a > .envrc", "--session", "s").stderr
        assert (sbx.workspace / ".envrc").read_text() == "mine"
    finally:
        sbx.pysbx("session", "stop", "s")


def test_a_file_of_the_users_stays_after_a_read_and_one_that_is_written_does_not(user_sbx):
    user_sbx.write("a")
    program = """
        with pysbx.Sandbox().start() as live:
            live.files.read_bytes("a"), live.files.listdir(), live.files.stat("a")
            open(".envrc", "w").close()
            print(live.run(["true"]).returncode)
            live.files.write_text(".mcp.json", "{}")
            print(live.run(["true"]).returncode)
    """
    assert user_sbx.api(program).stdout.split() == ["0", str(SET_ASIDE)]
    assert sorted(os.listdir(user_sbx.workspace)) == [".envrc", "a"]


def test_a_layer_over_the_whole_home_as_0_2_0_stored_it_is_taken_over(sbx):
    for name in (".cache/pip/a", ".cache/uv/a", ".gone", "code/other/a"):
        sbx.write(sbx.home / name, "host")
    script = "cd; mkdir .tool; echo a | tee .tool/a .cache/pip/b report.md code/other/b"
    script += "; rm -r .gone .cache/uv"
    sbx.sh(script, "-p", "workspace", "--overlay", "~", check=True)
    done = sbx.sh("cat ~/.tool/a ~/.cache/pip/b; ls -A ~ ~/.cache/uv | grep -c 'gone\\|^a'; true")
    assert (done.returncode, done.stdout) == (SET_ASIDE, "a\na\n0\n")
    apply_all(sbx, done.stderr)
    assert (sbx.home / "report.md").read_text() == (sbx.home / "code/other/b").read_text() == "a\n"
    assert sbx.sh("true").returncode == 0


def test_husky_can_write_its_stubs_again_and_the_hosts_stay(user_sbx):
    sbx = user_sbx
    sbx.git("init", "-q")
    sbx.git("config", "core.hooksPath", ".husky/_")
    sbx.write(".husky/pre-commit", "echo linted")
    sbx.write(".husky/_/h", "host")
    sbx.write(".husky/_/pre-commit", "#!/bin/sh\nsh .husky/pre-commit").chmod(0o755)
    install = "git config core.hooksPath .husky/_; rm -f .husky/_/husky.sh; echo new > .husky/_/h"
    done = sbx.run("sh", "-ec", f"{install}; git commit -q --allow-empty -m one", check=True)
    assert (done.stderr, (sbx.workspace / ".husky/_/h").read_text()) == ("linted\n", "host")


def test_the_hints_for_a_move_a_signature_and_a_port_work_when_pasted(user_sbx):
    sbx = user_sbx
    sbx.write("svc/code")
    sbx.host(
        "sh", "-ec", "git init -q; git add .; git commit -qm one; echo a >svc/.env", check=True
    )
    sbx.git("config", "--global", "commit.gpgsign", "true")
    with socket.create_server(("127.0.0.1", 0)) as server:
        fetch = f"curl -sS -m 0.3 http://127.0.0.1:{server.getsockname()[1]}/ || test $? = 28"
        for script in ("git mv svc api", "git commit -qm two", fetch):
            failed = sbx.sh(script)
            assert failed.returncode != 0
            sbx.sh(script, *offered(failed), check=True)
    assert sbx.git("ls-tree", "-r", "--name-only", "HEAD").stdout == "api/code\n"
