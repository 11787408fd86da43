"""Each git command inside is one transaction, beside a user who works in the same repository."""

import json
import signal

import pytest
from git.writing_rig import (
    FIRST_COMMIT,
    OPTION,
    assert_sound,
    inside,
    meanwhile,
    paused,
    refs_below,
    resumed,
    shell,
    subjects,
)
from support.driver import wait_for

COMMIT = "git commit -q --allow-empty -m {}".format
# A git that takes itself for a nested one stands for a library that writes the files by itself.
LIBRARY_COMMIT = "PYSBX_GIT_TRANSACTION=$$ git commit -q --allow-empty -m {}".format
# The commit waits in its hook, after it has read HEAD and the index.
SLOW_HOOK = """
echo '[ -z "$SLOW" ] || { touch in-hook; until [ -e go ]; do sleep .01; done; }' >hook
chmod +x hook; mv hook .git/hooks/pre-commit
"""


@pytest.fixture
def repo(user_sbx):
    shell(user_sbx, FIRST_COMMIT)
    return user_sbx


@pytest.mark.kernels
def test_a_long_run_and_the_host_see_each_others_commits_at_once(sbx):
    shell(sbx, FIRST_COMMIT)
    process = paused(sbx, COMMIT("ours"), f"{COMMIT('last')}; git log --format=%s | xargs")
    assert subjects(sbx) == ["ours", "first"]
    shell(sbx, COMMIT("theirs"))
    assert resumed(process) == ("last theirs ours first\n", "")
    assert subjects(sbx) == ["last", "theirs", "ours", "first"]


def test_a_commit_goes_to_the_branch_that_the_host_has_switched_to(repo):
    shell(repo, "git switch -qc other; echo o >o; git add o; git commit -qm o; git switch -q main")
    process = paused(repo, "git status >&2", "echo n >n; git add -A; git commit -qm new")
    shell(repo, "git switch -q other")
    resumed(process)
    assert (subjects(repo, "main"), subjects(repo)) == (["first"], ["new", "o", "first"])
    assert shell(repo, "git show --format= --name-only") == "n\n"


def test_clean_spares_a_file_that_the_host_has_committed_meanwhile(repo):
    process = paused(repo, "git status >&2", "git clean -qfd")
    shell(repo, "echo 1 >notes; git add notes; git commit -qm notes; echo 2 >>notes; echo >junk")
    resumed(process)
    assert shell(repo, "cat notes; ls") == "1\n2\na\nnotes\nsub\n"


def test_clean_spares_it_beside_a_git_command_that_stays_open(repo):
    stay = "git -c alias.stay='!touch open; exec sleep 60' stay >/dev/null 2>&1 &"
    refresh = "until [ -e open ]; do sleep .01; done; touch -d yesterday a; git status >&2"
    process = paused(repo, f"{stay} {refresh}", "git clean -qfd")
    shell(repo, "echo 1 >notes; git add notes; git commit -qm notes; echo 2 >>notes")
    resumed(process)
    assert shell(repo, "cat notes; ls") == "1\n2\na\nnotes\nsub\n"


def test_a_commit_that_the_host_has_dropped_stays_dropped(repo):
    shell(repo, "echo two >a; git commit -qam mistake")
    process = paused(repo, "git status >&2", COMMIT("new"))
    shell(repo, "git reset -q --hard @~")
    resumed(process)
    assert (subjects(repo), shell(repo, "git show :a")) == (["new", "first"], "one\n")


@pytest.mark.parametrize("host", [COMMIT("theirs"), "git switch -qc other", "git rm -q sub/b"])
def test_a_command_that_the_host_overtakes_fails_and_its_commit_is_set_aside(repo, host):
    shell(repo, SLOW_HOOK)
    script = "echo two >a; ! SLOW=1 git commit -qam ours; git log --format=%s"
    process = repo.popen(OPTION, "--", "sh", "-ec", script)
    wait_for((repo.workspace / "in-hook").exists)
    state = "git for-each-ref refs/heads; git ls-files -s; git symbolic-ref HEAD"
    before = shell(repo, f"{host}; {state}; touch go")
    stdout, stderr = resumed(process)
    (kept,) = refs_below(repo, "set-aside")
    assert f"git merge {kept}" in stderr
    assert (shell(repo, state), stdout.split()) == (before, subjects(repo))
    assert subjects(repo, kept) == ["ours", "first"]


def test_a_lock_of_the_hosts_fails_the_command_before_it_touches_a_file(repo):
    shell(repo, "echo two >a; touch .git/index.lock")
    assert "index.lock" in inside(repo, "git status -s; ! git reset --hard").stderr
    assert shell(repo, "cat a; rm .git/index.lock") == "two\n"
    inside(repo, "git commit -qam second")


def test_simultaneous_commits_from_eight_sandboxes_and_the_host_lose_nothing(repo):
    program = """
        import json, subprocess, threading
        from concurrent.futures import ThreadPoolExecutor
        start = threading.Barrier(9)
        def work(number):
            with pysbx.Sandbox(git_write=True).start() as live:
                run, made = live.run if number else subprocess.run, []
                start.wait()
                for turn in range(3):
                    name = f"c{number}-{turn}"
                    script = f"echo >{name}; git add {name} && git commit -qm {name} {name}"
                    done = run(["sh", "-c", script], capture_output=True)
                    assert done.returncode == 0 or done.stderr
                    made += [name] * (done.returncode == 0)
                return made
        with ThreadPoolExecutor(9) as threads:
            print(json.dumps([name for made in threads.map(work, range(9)) for name in made]))
    """
    made = json.loads(repo.api(program).stdout)
    assert made
    assert sorted(subjects(repo)) == sorted([*made, "first"])
    assert sorted(shell(repo, "git ls-tree --name-only @").split()) == sorted([*made, "a", "sub"])
    assert shell(repo, "git diff --cached --diff-filter=D; find .git -name '*.lock'") == ""
    assert_sound(repo)


def test_a_commit_arrives_though_the_hosts_repack_removes_its_objects_folder(repo):
    script = "echo two >a; git commit -qam second"
    host = "find .git/objects -type d -empty -name '??' -delete"
    assert meanwhile(repo, "real.new_name", host, script) == 0
    assert subjects(repo) == ["second", "first"]


def test_a_commit_is_checked_while_only_half_of_its_split_index_is_there(repo):
    shell(repo, "git config core.splitIndex true; git update-index --split-index")
    program = """
        import threading
        from pysbx.gitwrite.checks import Check
        from pysbx.gitwrite.confined import Gits
        is_half, is_checked = threading.Event(), threading.Event()
        put, check = Gits.put, Check._check_commits
        def late_put(self, path, *words):
            if "sharedindex" in path:
                is_half.set()
                assert is_checked.wait(60)
            put(self, path, *words)
        def early_check(*words):
            assert is_half.wait(60)
            try:
                check(*words)
            finally:
                is_checked.set()
        Gits.put, Check._check_commits = late_put, early_check
        pysbx.run(["sh", "-c", "echo two >a; git commit -qam second"], git_write=True, check=True)
    """
    repo.api(program)
    assert subjects(repo) == ["second", "first"]


def test_a_librarys_commit_arrives_at_the_next_git_command_or_at_the_end(repo):
    process = paused(repo, f"{LIBRARY_COMMIT('one')}; git version >&2", LIBRARY_COMMIT("two"))
    assert subjects(repo) == ["one", "first"]
    resumed(process)
    assert subjects(repo) == ["two", "one", "first"]


def test_a_librarys_commit_that_is_refused_makes_the_run_fail(repo):
    process = paused(repo, LIBRARY_COMMIT("ours"))
    shell(repo, COMMIT("theirs"))
    shell(repo, resumed(process, 123)[1].split("with: ")[1])
    assert {"ours", "theirs"} < set(subjects(repo))


@pytest.mark.parametrize("options", [(), ("--draft", "d")])
def test_a_ref_that_a_library_writes_in_place_arrives_among_many(repo, options):
    shell(repo, f"{COMMIT('second')}; seq -f 'create refs/tags/%g @' 80 | git update-ref --stdin")
    script = "sleep .05; old=$(git rev-parse @~); echo $old >.git/refs/tags/7"
    inside(repo, script, *options)
    if options:
        repo.pysbx("draft", "apply", "d", check=True)
    assert subjects(repo, "refs/tags/7") == ["first"]


def test_the_changes_that_a_refused_rebase_has_stashed_are_set_aside(repo):
    shell(repo, f"git branch base; {COMMIT('second')}; echo unsaved >a")
    step = "touch waiting; until [ -e go ]; do sleep .01; done; false"
    process = repo.popen(OPTION, "--", "git", "rebase", "--autostash", "-x", step, "base")
    wait_for((repo.workspace / "waiting").exists)
    shell(repo, f"{COMMIT('theirs')}; touch go")
    stderr = resumed(process, 1)[1]
    assert "git stash apply" in stderr
    shell(repo, stderr.split("with: ")[1].split("\n")[0])
    assert shell(repo, "cat a") == "unsaved\n"


def test_a_detached_head_that_the_host_moves_at_the_last_moment_stays(repo):
    shell(repo, "git switch -q --detach")
    host = "git update-ref HEAD $(git commit-tree -p @ -m theirs @^{tree})"
    assert meanwhile(repo, "publish.Publication._move_refs", host, COMMIT("ours")) == 1
    assert subjects(repo) == ["theirs", "first"]


def test_a_ref_that_moves_just_after_it_was_handed_in_arrives(repo):
    program = """
        import subprocess
        from pysbx.gitwrite import copy_files
        replace = copy_files.replace
        def then_moved(tree, path, *rest):
            done = replace(tree, path, *rest)
            if path == "refs/heads/new":
                copy_files.replace = replace
                subprocess.run(f"git rev-parse @~ >{tree.root}/{path}", shell=True, check=True)
            return done
        with pysbx.Sandbox("workspace", git_write=True).start() as live:
            subprocess.run(["git", "branch", "new"], check=True)
            copy_files.replace = then_moved
            live.run(["true"], check=True)
    """
    shell(repo, COMMIT("second"))
    repo.api(program)
    assert subjects(repo, "new") == ["first"]


def test_a_shell_alias_that_begins_by_reading_is_told_of_a_refusal(repo):
    shell(repo, "git config alias.x '!git status && git config core.pager x'")
    assert "not known to be harmless" in inside(repo, "! git x").stderr


def test_a_file_that_another_writer_has_half_written_refuses_nothing(repo):
    half = "git rev-parse @ >name; touch .git/refs/heads/new; git version >/dev/null"
    rest = "cat name | tee ~/.local/state/pysbx/git/*/*/copy/refs/heads/new >/dev/null"
    assert meanwhile(repo, "repository.Change", rest, half) == 0
    assert subjects(repo, "new") == ["first"]


def test_what_is_rewound_or_deleted_stays_reachable_for_thirty_days(repo):
    shell(repo, f"""
        git update-ref refs/pysbx/former/2001-01-01/x @; git switch -qc wip; {COMMIT("wip")}
        git switch -q main; {COMMIT("undone")}; echo two >a; git stash push -qm stashed
    """)  # fmt: skip
    script = f"git branch -qD wip; git reset -q --hard @~; git stash clear; {COMMIT('new')}"
    assert inside(repo, f"{script}; git log --all --format=%s").stdout == "new\nfirst\n"
    shell(repo, "git reflog expire --expire=now --all; git gc -q --prune=now")
    assert {"wip", "undone", "stashed"} < set(subjects(repo, "--all"))
    assert [name[:19] for name in refs_below(repo, "former")] == ["refs/pysbx/former/2"] * 3


def test_a_commit_with_a_nested_repository_fails_and_loses_nothing(repo):
    done = inside(repo, f"""
        git switch -qc feat; echo work >w; git init -q nest; (cd nest; {COMMIT("x")})
        git add w; ! git add -A; git commit -qm work; git switch -q main
    """)  # fmt: skip
    assert "makes nest a submodule" in done.stderr
    assert shell(repo, "git show feat:w; git ls-tree --name-only feat") == "work\na\nsub\nw\n"


def test_a_change_of_the_format_of_refs_deletes_nothing(repo):
    shell(repo, "git branch other; git tag v1; echo two >a; git stash -q")
    before = shell(repo, "git for-each-ref")
    by_hand = "rm -r .git/refs/* .git/logs; printf '[extensions]refStorage=reftable' >>.git/config"
    for script in (by_hand, "git refs migrate --ref-format=reftable"):
        assert repo.sh(script, OPTION).returncode != 0
        assert shell(repo, "git for-each-ref") == inside(repo, "git for-each-ref").stdout == before


def test_a_sparse_checkout_is_sparse_on_both_sides(repo):
    shell(repo, "mkdir d; echo >d/f; git add d; git commit -qm d")
    look = "git sparse-checkout list; git ls-files -t; git status -s"
    shown = inside(repo, f"git sparse-checkout set d; {look}").stdout
    assert shown == shell(repo, look)
    assert "S sub/b" in shown
    inside(repo, "git sparse-checkout disable")
    assert shell(repo, "echo two >sub/b; git status -s") == " M sub/b\n"


def test_hooks_and_settings_that_cannot_come_back_fail_at_once(repo):
    inside(repo, "echo x >hook; ! mv hook .git/hooks/pre-push; ! git config alias.x '!x'")
    assert shell(repo, "cat hook; ! git config alias.x") == "x\n"


def test_a_setting_that_is_written_without_git_is_set_aside(repo):
    done = repo.sh("printf '[alias]\\nx = status\\n' >>.git/config", OPTION)
    assert done.returncode == 123
    shell(repo, f"! git config alias.x; {done.stderr.split('with: ')[1]}git x")


def test_other_tools_files_last_privately(repo):
    assert inside(repo, "echo id >.git/opencode; mkdir .git/tool; echo 1 >.git/tool/f").stderr == ""
    shell(repo, f"test ! -e .git/opencode; test ! -e .git/tool; {COMMIT('second')}")
    assert inside(repo, "cat .git/opencode .git/tool/f").stdout == "id\n1\n"


def _kill(process):
    process.send_signal(signal.SIGKILL)
    process.communicate()


def test_a_killed_run_has_lost_nothing_and_later_moves_nothing(repo):
    library = f"export PYSBX_GIT_TRANSACTION=$$; git switch -qc late; {COMMIT('late')}"
    _kill(paused(repo, f"git switch -qc feat; {COMMIT('feat')}; {library}; git branch -qD main"))
    shell(repo, f"git switch -q main; {COMMIT('host')}")
    wait_for(lambda: inside(repo, "true") and refs_below(repo, "set-aside"))
    assert shell(repo, "git branch") == "  feat\n* main\n"
    assert subjects(repo, *refs_below(repo, "set-aside")) == ["late", "feat", "first"]


def test_a_killed_runs_commits_outlast_a_rename_and_a_clean(repo):
    _kill(paused(repo, f"{COMMIT('done')}; {LIBRARY_COMMIT('late')}"))
    moved, old = repo.root / "moved", repo.workspace
    old.rename(moved)
    wait_for(lambda: "are kept" in repo.pysbx("clean", "-C", old, cwd=moved).stderr)
    assert subjects(repo, cwd=moved) == ["done", "first"]
    moved.rename(old)
    repo.pysbx("clean", check=True)
    assert subjects(repo, *refs_below(repo, "set-aside")) == ["late", "done", "first"]


def test_a_kill_at_any_step_leaves_a_commit_whole_or_set_aside(repo):
    program = """
        import os, signal, subprocess, time
        from pysbx.gitwrite import confined
        box = pysbx.Sandbox(git_write=True)
        def look(command):
            return subprocess.check_output(command, shell=True, text=True).split()
        outcomes = set()
        for step in range(1, 100):
            if not (pid := os.fork()):
                calls = iter(range(step, -999, -1))
                def dying(function, counts):
                    def call(*words, **named):
                        if counts(*words) and next(calls) == 1:
                            os.kill(os.getpid(), signal.SIGKILL)
                        return function(*words, **named)
                    return call
                os.rename = dying(os.rename, lambda a, b: "/ws/.git/" in os.path.realpath(a))
                run = confined.ConfinedGit.run
                confined.ConfinedGit.run = dying(run, lambda _, __, verb, *r: verb == "update-ref")
                box.run(["sh", "-ec", f"echo {step} >a; git commit -qam {step}"], check=True)
                os._exit(0)
            status = os.waitpid(pid, 0)[1]
            locks = "find .git -name '*.lock'"
            while str(step) not in look("git log --all --format=%s") or look(locks):
                box.run(["true"], check=True)
            arrived = look("git log -1 --format=%s") == [str(step)]
            assert look("git status -s") == ([] if arrived else ["M", "a"])
            assert look("git diff --cached") == []
            outcomes.add((bool(status), arrived))
            if not status:
                break
        print(len(outcomes))
    """
    assert repo.api(program).stdout == "3\n"
    assert_sound(repo)


def test_recovery_leaves_a_lock_that_only_the_users_git_can_have_taken(repo):
    repo.api("""
        import os
        from pysbx.gitwrite import recovery
        open(recovery.JOURNAL, "w").write("config\\0refs/heads/main\\0")
        os.system("touch .git/config.lock .git/refs/heads/main.lock")
        recovery.release_locks(".", ".git")
    """)
    assert shell(repo, "find .git -name '*.lock'") == ".git/config.lock\n"


def test_a_refusal_after_a_sessions_last_command_is_named_when_it_stops(repo):
    late = f"until [ -e go ]; do sleep .01; done; {LIBRARY_COMMIT('late')}; touch done"
    try:
        inside(repo, f"sh -c '{late}' >/dev/null 2>&1 &", "--session", "s")
        shell(repo, f"{COMMIT('theirs')}; touch go")
        wait_for((repo.workspace / "done").exists)
    finally:
        stopped = repo.pysbx("session", "stop", "s")
    (kept,) = refs_below(repo, "set-aside")
    assert (stopped.returncode, kept in stopped.stderr) == (123, True)
    assert subjects(repo, kept) == ["late", "first"]


@pytest.mark.parametrize("clone", ["git clone -q . copy", "git -C . -c a.b=c clone -q -- . copy"])
def test_a_clone_of_the_workspace_works_outside(repo, clone):
    repo.sh(clone, OPTION, check=True)
    assert repo.git("-C", "copy", "log", "--format=%s").stdout == "first\n"


@pytest.mark.parametrize("options", [[], ["--draft", "d"]])
def test_a_backup_of_the_workspace_is_whole_outside_and_in_a_sandbox(repo, options):
    script = "git commit -q --allow-empty -m {}; tar -cf {}/backup.tar ."
    for name in ("second", "third"):
        inside(repo, script.format(name, repo.outside), "-w", repo.outside, *options)
        (restored := repo.outside / name).mkdir()
        shell(repo, "tar -xf ../backup.tar", cwd=restored)
        assert subjects(repo, cwd=restored)[0] == name
        assert_sound(repo, cwd=restored)
    inside(repo, "git commit -q --allow-empty -m last; git fsck --no-dangling", cwd=restored)
    assert subjects(repo, cwd=restored) == ["last", "third", "second", "first"]


def test_a_clone_that_asks_to_borrow_objects_still_does(repo):
    repo.sh("git clone -q --shared . copy", OPTION, check=True)
    assert (repo.workspace / "copy/.git/objects/info/alternates").exists()
    assert repo.git("-C", "copy", "log", "--format=%s").stdout == "first\n"
