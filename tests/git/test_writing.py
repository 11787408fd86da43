"""Everyday git under --git-write: the results are in the real repository when a command ends."""

import os

import pytest
from files.test_private_views import HAS_OVERLAYS
from git.twins import has_reftable
from git.writing_rig import FIRST_COMMIT, OPTION, assert_sound, inside, shell, subjects, warm

WORK = """
git switch -qc topic; echo two >>a; git commit -qam second; git tag -am note v1
git switch -q main; echo two >c; git add c; git commit -qm third
git merge -q --no-ff -m merged topic; git branch -qd topic
echo three >>a; git stash -q; echo staged >d; git add d
"""
SUMMARY = """
git log --format=%s --topo-order
git for-each-ref --format='%(refname) %(objecttype)' | grep -v pysbx
git status --short; git stash list --format=%gd; git reflog --format=%gs; git write-tree
"""


@pytest.fixture
def repo(user_sbx):
    shell(user_sbx, FIRST_COMMIT)
    return user_sbx


@pytest.mark.kernels
def test_add_and_commit_work_under_the_agent_profile_and_not_without(sbx):
    shell(sbx, FIRST_COMMIT)
    script = "echo two >>a && git add a && git commit -qm second"
    assert sbx.sh(script, "-p", "agent", "--no-git-write").returncode != 0
    done = sbx.sh(script, "-p", "agent")
    notice = (
        "the home folder is read-only, and caches start empty in /tmp (overlays need Linux 5.11)"
    )
    assert (done.returncode, done.stderr) == (0, "" if HAS_OVERLAYS else f"pysbx: {notice}\n")
    assert subjects(sbx) == ["second", "first"]
    assert sbx.git("status", "--short").stdout == ""
    assert_sound(sbx)


@pytest.mark.parametrize(
    "setup",
    [
        FIRST_COMMIT,
        FIRST_COMMIT + "git gc -q; git update-index --index-version 4",
        FIRST_COMMIT.replace("init", "init --object-format=sha256"),
        FIRST_COMMIT + "git sparse-checkout set --sparse-index other",
        FIRST_COMMIT + "git config --global core.splitIndex true; git update-index --split-index",
    ],
    ids=["plain", "packed", "sha256", "sparse", "split"],
)
def test_the_repository_ends_as_it_does_with_no_sandbox(user_sbx, setup):
    shell(user_sbx, setup)
    direct = shell(user_sbx, f"{setup}\n{WORK}{SUMMARY}", cwd=user_sbx.outside)
    assert inside(user_sbx, WORK).stderr == ""
    assert shell(user_sbx, SUMMARY) == direct
    assert_sound(user_sbx)


@pytest.mark.skipif(not has_reftable(), reason="it needs git 2.45 or later on PATH")
def test_refs_may_be_in_tables_from_the_start(user_sbx):
    env = {"GIT_DEFAULT_REF_FORMAT": "reftable"}
    summary = SUMMARY.replace("git reflog --format=%gs", "git rev-parse --show-ref-format")
    direct = shell(user_sbx, FIRST_COMMIT + WORK + summary, cwd=user_sbx.outside, env=env)
    assert inside(user_sbx, FIRST_COMMIT, env=env).stderr == inside(user_sbx, WORK).stderr == ""
    assert shell(user_sbx, summary) == direct
    assert_sound(user_sbx)


def test_a_rebase_goes_on_across_commands_and_on_the_host(repo):
    shell(repo, """
        git switch -qc topic; echo t >a; git commit -qam t1; echo t >sub/b; git commit -qam t2
        git switch -q main; echo m >a; echo m >sub/b; git commit -qam m; git switch -q topic
    """)  # fmt: skip
    assert "pysbx" not in inside(repo, "! git rebase main").stderr
    assert repo.git("status", "--short").stdout == "UU a\n"
    step = "echo both >a; git add a; ! GIT_EDITOR=true git rebase --continue"
    assert "pysbx" not in inside(repo, step).stderr
    shell(repo, "echo both >sub/b; git add sub/b")
    assert "pysbx" not in inside(repo, "GIT_EDITOR=true git rebase --continue").stderr
    assert subjects(repo) == ["t2", "t1", "m", "first"]
    assert shell(repo, "git status -sb; ls .git | grep -c rebase- || true") == "## topic\n0\n"
    assert_sound(repo)


def test_cherry_picks_merges_and_bisections_go_on_across_commands(repo):
    shell(repo, """
        git switch -qc topic; echo t >a; git commit -qam t1; echo t >c; git add c; git commit -qm t2
        git switch -q main; echo m >a; git commit -qam m
    """)  # fmt: skip
    for script in (
        "! git merge topic",
        "git merge --abort; ! git cherry-pick -x topic~ topic",
        "git add a; GIT_EDITOR=true git cherry-pick --continue; git bisect start HEAD HEAD~3",
        "git bisect good; git bisect reset",
    ):
        assert "pysbx" not in inside(repo, script).stderr
    assert subjects(repo) == ["t2", "t1", "m", "first"]
    assert shell(repo, "git for-each-ref refs/bisect; git status -sb") == "## main\n"


def test_work_in_progress_may_name_any_branch(repo):
    shell(repo, """
        git switch -qc größe; git commit -q --allow-empty -m side; git switch -qc fix/#1 main
        git merge -q --no-ff --no-edit größe
    """)  # fmt: skip
    for script in (
        "git bisect start HEAD main",
        "git bisect reset; GIT_SEQUENCE_EDITOR='echo break >>' git rebase -qir main",
        "git rebase --continue",
    ):
        assert "pysbx" not in inside(repo, script).stderr
    assert shell(repo, "git for-each-ref refs/rewritten; git status -sb") == "## fix/#1\n"


def test_stashes_are_pushed_and_dropped(repo):
    inside(repo, "for n in 1 2 3; do echo $n >a; git stash push -qm s$n; done")
    inside(repo, "git stash drop -q stash@{1}")
    assert repo.git("stash", "list", "--format=%s").stdout == "On main: s3\nOn main: s1\n"
    inside(repo, "git stash clear")
    assert repo.git("stash", "list").stdout == ""


@pytest.mark.parametrize("depth", ["", "--depth 1"])
def test_a_fetch_brings_a_pack_with_deltas(user_sbx, depth):
    grow = "for n in $(seq 6); do seq 2000 >>a; git commit -qam $n; done"
    shell(user_sbx, FIRST_COMMIT + grow, cwd=user_sbx.outside)
    shell(user_sbx, f"git clone -q {depth} file://{user_sbx.outside} .")
    shell(user_sbx, f"{grow}; git tag -am note v2", cwd=user_sbx.outside)
    assert inside(user_sbx, f"git -c fetch.unpackLimit=1 fetch -q {depth}").stderr == ""
    assert subjects(user_sbx, "origin/main", "-1") == subjects(user_sbx, "v2", "-1") == ["6"]
    assert_sound(user_sbx)
    if depth:
        assert inside(user_sbx, "git fetch -q --unshallow").stderr == ""
        assert not (user_sbx.workspace / ".git/shallow").exists()
    assert len(subjects(user_sbx, "origin/main")) == 13
    assert_sound(user_sbx)


def test_harmless_settings_come_back_and_the_rest_of_the_file_stays(repo):
    config = repo.workspace / ".git/config"
    config.write_text(before := config.read_text() + "# mine\n[alias]\n\tst = status ; short\n")
    done = inside(repo, """
        git remote add origin https://example.org/a.git; git config user.name 'Zoë "Z" #1'
        git update-ref refs/remotes/origin/main HEAD; git branch -qu origin/main
        ! git config core.pager evil
    """)  # fmt: skip
    assert done.stderr.count("\n") == 2
    assert "added the remote origin" in done.stderr
    assert "core.pager" in done.stderr
    assert config.read_text().startswith(before)
    assert "evil" not in config.read_text()
    shown = shell(repo, "git config user.name; git rev-parse --abbrev-ref @{u}")
    assert shown == 'Zoë "Z" #1\norigin/main\n'
    assert inside(repo, "git branch --unset-upstream; ! git config core.pager").stderr == ""
    assert "branch" not in config.read_text()


def test_the_hosts_hooks_run_inside(repo):
    repo.write("check", "#!/bin/sh\necho checked $PYSBX_SANDBOX >&2\n").chmod(0o755)
    shell(repo, "ln -s ../../check .git/hooks/pre-commit")
    assert inside(repo, "git commit -q --allow-empty -m second").stderr == "checked 1\n"


def test_from_a_subfolder(repo):
    inside(repo, "echo two >>b; git commit -qam second; ! echo >../a", cwd=repo.workspace / "sub")
    assert subjects(repo) == ["second", "first"]
    assert repo.git("status", "--short").stdout == ""


@pytest.mark.parametrize("profile", ["workspace", "agent"])
def test_in_a_linked_worktree_whose_main_checkout_is_in_the_home_folder(user_sbx, profile):
    main = user_sbx.home / "main"
    shell(user_sbx, f"mkdir {main}; cd {main}; {FIRST_COMMIT}git worktree add -q ../../ws -b side")
    script = "echo two >>a; git commit -qam second; git rebase -qf HEAD~; echo x >d; git add d"
    assert inside(user_sbx, script, "-p", profile).stderr == ""
    assert subjects(user_sbx, "side", cwd=main) == ["second", "first"]
    assert shell(user_sbx, f"git status -s; git -C {main} status -sb") == "A  d\n## main\n"
    assert_sound(user_sbx)


def test_beside_a_submodule_and_inside_one(repo):
    shell(repo, FIRST_COMMIT, cwd=repo.outside)
    add = f"git -c protocol.file.allow=always submodule -q add {repo.outside} lib"
    shell(repo, f"{add}; git commit -qm lib")
    inside(repo, "echo two >>a; git commit -qam inner", cwd=repo.workspace / "lib")
    inside(
        repo, "echo three >>lib/a; git -C lib commit -qam nested; ! touch .git/modules/lib/hooks/x"
    )
    assert inside(repo, "git status -s; git commit -qam bump").stdout == " M lib\n"
    assert shell(repo, "git status -s; git -C lib log -1 --format=%s") == "nested\n"


@pytest.mark.parametrize("options", [(), ("--draft", "d")])
def test_init_makes_the_real_repository(user_sbx, options):
    inside(user_sbx, "true", *options)
    assert os.listdir(user_sbx.workspace) == []
    assert inside(user_sbx, FIRST_COMMIT, *options).stderr == ""
    inside(user_sbx, "git commit -q --allow-empty -m second", *options)
    if options:
        assert os.listdir(user_sbx.workspace) == []
        user_sbx.pysbx("draft", "apply", "d", check=True)
    assert subjects(user_sbx) == ["second", "first"]
    assert user_sbx.git("status", "-sb").stdout == "## main\n"
    assert_sound(user_sbx)


def test_a_warm_sandbox_and_the_host_see_each_others_commits(user_sbx):
    commit = "echo {0} >>a; git commit -qam {0}; git log --format=%s | xargs; git status -s".format
    steps = [("in", FIRST_COMMIT), ("host", commit("h1")), ("in", commit("s1"))]
    steps += [("host", commit("h2") + "; git gc -q"), ("in", commit("s2")), ("host", commit("h3"))]
    outcomes = warm(user_sbx, steps)
    assert outcomes[-2:] == [["s2 h2 s1 h1 first\n", []], ["h3 s2 h2 s1 h1 first\n", []]]
    assert not any(alerts for _, alerts in outcomes)
    assert_sound(user_sbx)


def test_in_a_session(repo):
    try:
        for name in ("second", "third"):
            inside(repo, f"git commit -q --allow-empty -m {name}", "--session", "s")
            assert subjects(repo, "-1") == [name]
    finally:
        repo.pysbx("session", "stop", "s")


def test_a_drafts_commits_arrive_with_apply_and_a_forks_too(repo):
    inside(repo, "echo two >>a; git commit -qam second; echo >.git/info/attributes", "--draft", "d")
    inside(repo, "git commit -q --allow-empty -m lost", "--draft", "d", "--ephemeral")
    repo.pysbx("draft", "fork", "d", "e", check=True)
    repo.pysbx("draft", "discard", "d", check=True)
    inside(repo, "git commit -q --allow-empty -m third", "--draft", "e")
    assert subjects(repo) == ["first"]
    assert "info/attributes" in repo.pysbx("draft", "apply", "e").stderr
    assert subjects(repo) == ["third", "second", "first"]
    assert shell(repo, "git status -s; test ! -e .git/info/attributes") == ""
    assert_sound(repo)


def test_a_remotes_default_branch_comes_back_with_that_branch(repo):
    script = "git update-ref refs/remotes/far/main @; git remote set-head far main"
    assert inside(repo, script).stderr == ""
    assert subjects(repo, "far") == ["first"]


def test_a_renamed_branch_keeps_its_log_and_its_settings(repo):
    shell(repo, "git config branch.main.tool x; git commit -q --allow-empty -m second")
    assert inside(repo, "git branch -m main/new").stderr == ""
    shown = shell(repo, "git branch; git config branch.main/new.tool; git reflog main/new | wc -l")
    assert shown == "* main/new\nx\n3\n"


def test_objects_that_nothing_names_come_back(repo):
    name = inside(repo, "echo loose | git hash-object -w --stdin").stdout.strip()
    assert repo.git("cat-file", "blob", name).stdout == "loose\n"


def test_the_hosts_plumbing_finds_the_index_fresh(repo):
    inside(repo, "echo two >>a; git commit -qam second; echo new >n; git add -N n")
    assert shell(repo, "git diff-files --name-status") == "A\tn\n"


def test_git_keeps_its_status_streams_and_signals(repo):
    script = """
        git rev-parse --verify -q none || echo $?; git log --format=%s | cat
        git -c 'alias.die=!kill -TERM $PPID; sleep 1' die || echo $?
        /usr/bin/git commit -q --allow-empty -m second; git -C /tmp init -q other
    """
    assert inside(repo, script).stdout == "1\nfirst\n143\n"
    assert subjects(repo) == ["second", "first"]


def test_a_secret_in_the_settings_is_hidden_and_stays_on_the_host(repo):
    url = "https://me:" + "s3cr3t" * 4 + "@example.org/a.git"
    shell(repo, f"git remote add origin {url}")
    script = "git config user.name new; grep -rs s3cr3t .git/config /dev/.pysbx-git/[!p]* || true"
    assert inside(repo, script).stdout == ""
    assert shell(repo, "git config user.name; git remote get-url origin") == f"new\n{url}\n"


@pytest.mark.parametrize("options", [(), ("--draft", "d"), ("--no-git-write",)])
def test_a_submodule_with_no_copy_shows_no_secret(repo, options):
    folders = (".git/modules/lib", ".git/modules/lib/modules/inner")
    url = "https://me:" + "s3cr3t" * 4 + "@example.org/a.git"
    for folder in folders:
        shell(repo, f"git init -q --bare {folder}; git -C {folder} remote add origin {url}")
    script = "; ".join(f"git config -f {folder}/config remote.origin.url" for folder in folders)
    assert repo.sh(script, "-p", "agent", *options).stdout == "https://example.org/a.git\n" * 2
    assert repo.sh(script, "-p", "agent", "--no-hide-secrets", *options).stdout == f"{url}\n" * 2


def test_where_it_cannot_work_the_option_is_refused_and_the_profile_says_so(repo):
    shell(repo, "mv .git/logs logs; ln -s ../logs .git/logs")
    refused = repo.run(OPTION, "--", "true")
    assert refused.returncode == 125
    assert "logs is a symlink" in refused.stderr
    lacks = repo.report("-p", "agent", "--", "true")["layers"]["view"]["lacks"]
    assert any("logs is a symlink" in each for each in lacks)
    assert repo.sh("git tag v1", "-p", "agent").returncode != 0


def test_explain_and_describe_say_that_git_can_commit(repo):
    answer, hook = repo.explain(OPTION, ".git/config", ".git/hooks/x")["paths"]
    assert hook["access"] == "read"
    assert (answer["access"], answer["rule"]) == ("private", "--git-write")
    assert "git can commit" in repo.api("print(pysbx.Sandbox('agent').describe())").stdout
    assert not (repo.home / ".local/state/pysbx/git").exists()


def test_a_denied_part_of_the_git_folder_stays_denied(repo):
    options = ("-p", "agent", "--deny", ".git/config")
    assert repo.sh("cat .git/config || cat /dev/.pysbx-git/*/config", *options).returncode != 0
    assert repo.sh("cat .git/config", "-p", "agent").returncode == 0
