"""Worktrees, protected tracked files and drafts under --git-write."""

import marshal
import socket

import pytest
from git.writing_rig import (
    FIRST_COMMIT,
    OPTION,
    assert_sound,
    inside,
    paused,
    refs_below,
    resumed,
    shell,
    subjects,
    warm,
)

HOOK = ".husky/pre-commit"
# `main` changes a hook and an agent's file, and adds one. `topic` has only a change of its own.
ACROSS = f"""
mkdir .husky .claude; echo : old >{HOOK}; echo old >.claude/s.md; echo old >.envrc; git add .
git commit -qm protected; git config core.hooksPath .husky
git switch -qc topic; echo t >t; git add t; git commit -qm topic; git switch -q main
echo : new >{HOOK}; echo new >.claude/s.md; echo new >.envrc; echo new >.claude/n.md
git add .; git commit -qm changed; git switch -q topic
"""
LOOK = f"cat {HOOK} .claude/* .envrc; git status -s; git ls-files -t | grep -v ^H || true"
NEW = ": new\nnew\nnew\nnew\n"
DRAFT = ("--draft", "d")


@pytest.fixture
def repo(user_sbx):
    shell(user_sbx, FIRST_COMMIT + "echo .worktrees >>.git/info/exclude")
    return user_sbx


def test_a_commit_in_a_worktree_of_the_hosts_has_only_its_own_change(repo):
    shell(repo, "git worktree add -q .worktrees/f -b f")
    inside(repo, "cd .worktrees/f; echo n >n; git add n; git commit -qm one")
    shown = shell(repo, "git show --format=%s --name-status f; git -C .worktrees/f status -s")
    assert shown == "one\n\nA\tn\n"


def test_a_worktree_is_added_used_and_removed(repo):
    shell(repo, "echo : >.git/hooks/pre-push")
    add = "git worktree add -q .worktrees/f -b f; cd .worktrees/f; echo 2 >a; git commit -qam in"
    assert inside(repo, add).stderr == ""
    shell(repo, "cd .worktrees/f; echo 3 >a; git commit -qam out; echo 4 >a")
    assert "modified" in inside(repo, "! git worktree remove .worktrees/f").stderr
    again = "git worktree add -q .worktrees/f f; git worktree remove .worktrees/f"
    assert inside(repo, f"git worktree remove -f .worktrees/f; {again}").stderr == ""
    assert shell(repo, "git worktree list | wc -l; ls .worktrees") == "1\n"
    assert subjects(repo, "f") == ["out", "in", "first"]
    assert_sound(repo)


@pytest.mark.parametrize("where", ["in", "host"])
def test_a_worktree_with_protected_files_is_added_where_one_was(repo, where):
    for number in range(300):  # so that git is still writing when the watcher looks
        repo.write(f".claude/{number}.md", "mine")
    shell(repo, "git add .; git commit -qm mine; git worktree add -q .worktrees/f -b f")
    steps = [
        ("in", "! echo evil >.worktrees/f/.claude/0.md"),
        (where, "git worktree remove .worktrees/f"),
        ("in", "git worktree add -q .worktrees/f f; echo evil >.worktrees/f/.claude/0.md"),
        ("in", "! touch .worktrees/f/.claude/new; ls .worktrees/f/.claude | wc -l"),
    ]
    *_, added, later = warm(repo, steps, profile="agent")
    assert (set(added[1]) - {"lapse"}, later) == ({"set-aside"}, ["299\n", []])
    assert not (repo.workspace / ".worktrees/f/.claude/0.md").exists()


def test_a_worktree_that_the_host_adds_again_is_protected_and_no_plant(repo):
    repo.write(".claude/x.md", "mine")
    shell(repo, "git add .; git commit -qm mine; git worktree add -q .worktrees/f -b f")
    steps = [("host", "git worktree remove .worktrees/f"), ("in", "true")]
    steps += [("host", "git worktree add -q .worktrees/f f")]
    *_, (_, alerts) = warm(repo, [*steps, ("in", "! touch .worktrees/f/.claude/y")], "agent")
    assert set(alerts) == {"lapse"}


def test_a_folder_with_protected_files_cannot_be_passed_off_as_a_worktree(repo):
    shell(
        repo, "mkdir -p tools/hooks; echo : >tools/hooks/x; git config core.hooksPath tools/hooks"
    )
    repo.sh("git worktree add -q w; mv w/.git tools; git worktree repair tools", OPTION)
    repo.sh("git worktree remove -f tools", OPTION)
    assert shell(repo, "cat tools/hooks/x") == ":\n"


def test_a_worktree_that_the_sandbox_is_not_shown_is_not_pruned(repo):
    shell(repo, f"git worktree add -q {repo.home}/hidden")
    assert inside(repo, "git worktree prune", "--deny", repo.home / "hidden").stderr == ""
    assert shell(repo, f"git -C {repo.home}/hidden status -sb") == "## hidden\n"


def test_a_worktree_in_the_private_tmp_stays_private_and_its_commits_arrive(repo):
    script = "git worktree add -q /tmp/w -b w; cd /tmp/w; echo 2 >a; git commit -qam there"
    assert inside(repo, script, "-p", "agent").stderr == ""
    assert (subjects(repo, "w"), shell(repo, "git worktree list | wc -l")) == (
        ["there", "first"],
        "1\n",
    )


@pytest.mark.parametrize("plant", [f"echo evil >{HOOK}", "echo gitdir: /tmp/evil >.git"])
def test_what_is_planted_in_a_new_worktree_is_set_aside(repo, plant):
    shell(repo, ACROSS)
    done = repo.sh(f"git worktree add -q .worktrees/f && cd .worktrees/f && {plant}", OPTION)
    assert done.returncode == 123
    shell(repo, "cd .worktrees/f; git status; ! grep -r evil .")


@pytest.mark.parametrize("verb", ["switch -q", "merge -q --no-edit", "rebase -q"])
def test_git_goes_across_changes_to_protected_files(repo, verb):
    shell(repo, ACROSS)
    script = f"git {verb} main; echo 2 >a; git commit -qam after; ! echo >{HOOK}; {LOOK}"
    done = inside(repo, script, "-p", "agent")
    assert (done.stdout, "pysbx" in done.stderr) == (NEW, False)
    assert shell(repo, f"{LOOK}; git show --format= --name-only") == f"{NEW}a\n"
    inside(repo, "git switch -q --detach :/protected", "-p", "agent")
    assert shell(repo, LOOK) == ": old\nold\nold\n"


def test_a_protected_file_that_a_branch_lacks_is_removed_and_not_added_again(repo):
    shell(repo, "git branch bare; echo x >.envrc; git add .; git commit -qm env")
    script = "git switch -q bare; ! echo y >.envrc; git add -A; git status -s"
    assert inside(repo, script, "-p", "agent").stdout == ""
    assert shell(repo, "test ! -e .envrc; git status -s; ! grep envrc .git/info/exclude") == ""


@pytest.mark.parametrize("path", [".mcp.json", ".claude/x.md"])
def test_git_leaves_and_brings_back_a_protected_file_in_the_home_folder(repo, path):
    repo.env["HOME"] = str(repo.root)
    repo.write(path, "mine")
    shell(repo, "git branch bare; git add .; git commit -qm mine")
    script = "git switch -q bare; git status -s; git merge -q main; git status -s"
    assert inside(repo, script, "-p", "agent").stdout == ""
    assert (repo.workspace / path).read_text() == "mine"


def test_the_users_edit_of_a_protected_file_is_kept_and_can_be_committed(repo):
    shell(repo, ACROSS + f"echo : mine >{HOOK}")
    inside(repo, "! git switch main; git commit -qam mine", "-p", "agent")
    assert shell(repo, f"git show topic:{HOOK}; cat {HOOK}") == ": mine\n: mine\n"


@pytest.fixture(params=["folder", "server"])
def origin(request, user_sbx):
    """The address of the repository in `outside`."""
    if request.param == "folder":
        return user_sbx.outside
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    daemon = user_sbx.git("--exec-path").stdout.strip() + "/git-daemon"
    words = ("--verbose", "--export-all", "--reuseaddr", "--listen=127.0.0.1", f"--port={port}")
    assert "Ready" in user_sbx.spawn(daemon, *words, user_sbx.outside).stderr.readline()
    user_sbx.options += ["--allow-port", port]
    return f"git://127.0.0.1:{port}{user_sbx.outside}"


def test_a_fetched_hook_arrives_and_its_file_waits_for_review(user_sbx, origin):
    sbx = user_sbx
    shell(sbx, FIRST_COMMIT + ACROSS + "git switch -q main", cwd=sbx.outside)
    shell(sbx, f"git clone -q {origin} .; git config core.hooksPath .husky")
    shell(sbx, f"echo : fetched >{HOOK}; git commit -qam fetched", cwd=sbx.outside)
    assert inside(sbx, "git fetch -q").stderr == ""
    merged = sbx.sh("git merge -q origin/main", OPTION)
    assert (merged.returncode, shell(sbx, f"cat {HOOK}")) == (123, ": new\n")
    inside(sbx, "echo 2 >a; git commit -qam after")
    shell(sbx, merged.stderr.split("with: ")[1])
    shown = shell(sbx, f"cat {HOOK}; git status -s; git show --format= --name-only")
    assert shown == ": fetched\na\n"


FORGED = f"""
export GIT_INDEX_FILE=/tmp/index-$$; git read-tree @
git update-index --cacheinfo 100755,$(echo evil | git hash-object -w --stdin),{HOOK}
evil=$(git commit-tree -p @ -m evil $(git write-tree)); rm $GIT_INDEX_FILE; unset GIT_INDEX_FILE
"""


@pytest.mark.parametrize(
    "naming",
    [
        "git update-ref refs/remotes/origin/main $evil",
        "git branch b $evil; git branch b refs/pysbx/set-aside/$(echo $evil | cut -c-12)",
        "git stash store $evil",
        "echo $evil >.git/MERGE_HEAD",
        'printf "$evil\\t\\tx\\n" >.git/FETCH_HEAD',
        'echo "$evil $evil a <a> 1 +0000" >>.git/logs/HEAD',
        "mkdir .git/sequencer; echo pick $(echo $evil | cut -c-8) x >.git/sequencer/todo",
    ],
)
def test_a_forged_hook_gets_no_name_that_the_user_would_check_out(user_sbx, naming):
    sbx = user_sbx
    shell(sbx, FIRST_COMMIT + ACROSS, cwd=sbx.outside)
    shell(sbx, f"git clone -q {sbx.outside} .; git config core.hooksPath .husky")
    assert sbx.sh(FORGED + naming, OPTION).returncode != 0
    assert "evil" not in subjects(sbx, "--exclude=refs/pysbx/*", "--all", "--reflog")
    shell(sbx, "cd .git; test ! -e MERGE_HEAD -a ! -e FETCH_HEAD -a ! -e sequencer")
    inside(sbx, FORGED + naming.partition("; git branch")[0], "-w", ".husky")


def test_a_change_to_a_path_that_the_host_has_renamed_onto_a_hook_is_set_aside(repo):
    shell(repo, f"""
        seq 50 >script; git add script; git commit -qm script; git branch old
        mkdir .husky; git mv script {HOOK}; git commit -qm moved; git config core.hooksPath .husky
        git switch -q old; mkdir -p .husky
    """)  # fmt: skip
    script = "echo 2 >a; git commit -qam plain; echo evil >>script; ! git commit -qam evil"
    assert "it changes script" in inside(repo, script).stderr
    assert subjects(repo, "old") == ["plain", "script", "first"]
    assert subjects(repo, "-1", *refs_below(repo, "set-aside")) == ["evil"]


def _apply(sbx, *options, status=0):
    done = sbx.pysbx("draft", "apply", "d", *options)
    assert done.returncode == status, done.stderr
    return done.stderr


def test_a_draft_follows_the_host_until_it_has_changes_of_its_own(repo):
    inside(repo, "touch a; git status", *DRAFT)
    shell(repo, "echo host >sub/b; git commit -qam host")
    inside(repo, "echo draft >a; git commit -qam draft", *DRAFT)
    _apply(repo)
    assert subjects(repo) == ["draft", "host", "first"]
    assert shell(repo, "git show :sub/b; git status -s") == "host\n"


def test_a_drafts_commits_arrive_as_a_branch_if_the_host_has_committed_too(repo):
    inside(repo, "echo draft >a; git commit -qam draft", *DRAFT)
    shell(repo, "echo host >sub/b; git commit -qam host")
    assert "d-main" in repo.pysbx("draft", "diff", "d", "--stat").stdout + _apply(repo)
    assert (subjects(repo), subjects(repo, "d-main")) == (["host", "first"], ["draft", "first"])
    assert shell(repo, "git status -s") == " M a\n"


def test_a_draft_keeps_commits_that_are_refused(repo):
    script = "git update-index --add --cacheinfo 160000,$(git rev-parse @),lib; git commit -qm lib"
    inside(repo, script, *DRAFT)
    assert "submodule" in repo.pysbx("draft", "apply", "d").stderr
    assert subjects(repo) == ["first"]
    assert inside(repo, "git log --format=%s", *DRAFT).stdout == "lib\nfirst\n"


def test_discard_names_the_commits_that_applying_a_path_has_left(repo):
    inside(repo, "echo two >a; git commit -qam drafted", *DRAFT)
    _apply(repo, "a")
    assert "drafted" in repo.pysbx("draft", "discard", "d", check=True).stderr


def test_a_drafts_deletions_are_listed_and_yield_to_the_host(repo):
    shell(repo, "git branch wip; echo 2 >a; git stash -q")
    inside(repo, "git branch -qD wip; git stash clear", *DRAFT)
    shown = repo.pysbx("draft", "diff", "d", check=True).stdout
    assert all(words in shown for words in ("wip", "deleted", "a stash is dropped"))
    shell(repo, "git branch -f wip stash; echo 3 >a; git stash push -qm later")
    assert "refs/heads/wip" in _apply(repo, status=125)
    _apply(repo, "--force")
    assert shell(repo, "git branch; git stash list --format=%s") == "* main\nOn main: later\n"


def test_apply_changes_nothing_while_a_ref_is_locked(repo):
    inside(repo, "echo two >a; git commit -qam second", *DRAFT)
    lock = repo.write(".git/refs/heads/main.lock")
    assert "main.lock" in _apply(repo, status=125)
    assert shell(repo, "cat a") == "one\n"
    lock.unlink()
    _apply(repo)
    assert subjects(repo) == ["second", "first"]


def test_a_draft_goes_across_protected_files_too(repo):
    shell(repo, ACROSS)
    inside(
        repo, "git merge -q --no-edit main; echo 2 >a; git commit -qam after", *DRAFT, "-p", "agent"
    )
    _apply(repo)
    assert shell(repo, f"{LOOK}; git show --format= --name-only") == f"{NEW}a\n"


def _as_0_2_stored_it(folder):
    base = {
        str(e.relative_to(folder / "base")): e for e in (folder / "base").rglob("*") if e.is_file()
    }
    files = {path: each.read_bytes() for path, each in base.items() if not path.startswith("logs/")}
    stamps = dict.fromkeys(base, (0, 0, 0, 0, 0))
    (folder / "memory").write_bytes(marshal.dumps([files, stamps, stamps, set(), {}], 4))
    (folder / "guarded").write_bytes(b"")
    if (about := folder / "about").exists():
        about.write_bytes(about.read_bytes().rsplit(b"\0", 2)[0] + b"\0")
    return f"cd {folder}; rm -rf base stamps rules line in-use"


def test_what_0_2_has_stored_still_comes_back(repo):
    inside(repo, "echo two >a; git commit -qam drafted", *DRAFT)
    process = paused(repo, "PYSBX_GIT_TRANSACTION=$$ git tag -am killed v1")
    process.kill()
    resumed(process, -9)
    store = repo.home / ".local/state/pysbx"
    for base in [*store.glob("git/*/*/base"), *store.glob("workspaces/**/git/base")]:
        shell(repo, _as_0_2_stored_it(base.parent))
    _apply(repo)
    assert shell(repo, "git status -s; git reflog --format=%gs -1") == "commit: drafted\n"
    inside(repo, "true")
    assert "killed" in shell(repo, "git for-each-ref --format='%(subject)' refs/pysbx/set-aside")


THEIRS = """
git switch -qc theirs; mkdir d; echo theirs | tee u d/u f >/dev/null
git add .; git commit -qm theirs
git clone -q . ../out/far; git switch -q main
"""
IN_THE_WAY = ["u", "d/u", "d", "f/below"]


@pytest.mark.parametrize(
    "command", ["switch theirs", "checkout -", "merge theirs", "rebase theirs"]
)
def test_git_refuses_to_overwrite_an_untracked_file(repo, command):
    shell(repo, THEIRS)
    for path in IN_THE_WAY:
        file = repo.write(path, "mine")
        done = repo.sh(f"git {command}", OPTION)
        assert (done.returncode in (1, 2), file.read_text()) == (True, "mine"), done.stderr
        assert "pysbx:" not in done.stderr
        shell(repo, "git clean -qfd")
    repo.write("d/other", "mine")
    inside(repo, f"git {command}")
    assert shell(repo, "cat u d/u f; git status -s") == "theirs\n" * 3 + "?? d/other\n"


@pytest.mark.parametrize("path", IN_THE_WAY)
def test_a_pull_leaves_an_untracked_file_and_says_so(repo, path):
    shell(repo, THEIRS + "git branch -qD theirs")
    file = repo.write(path, "mine")
    done = repo.sh("git pull -q ../out/far theirs", OPTION)
    assert (done.returncode, file.read_text()) == (123, "mine"), done.stderr
    assert "an untracked file is in its way" in done.stderr
    assert shell(repo, "git ls-files -t | grep -v ^H || true") == ""


def test_a_forced_checkout_does_overwrite_it(repo):
    shell(repo, THEIRS + "echo mine >u")
    inside(repo, "git reset -q --hard theirs")
    assert shell(repo, "cat u; git status -s") == "theirs\n"


def test_among_many_untracked_files_a_switch_is_still_whole(repo):
    shell(repo, ACROSS + "mkdir many; cd many; seq 2001 | xargs touch")
    repo.sh("git switch -q main", OPTION)
    assert shell(repo, f"rm -r many; {LOOK}") == NEW
