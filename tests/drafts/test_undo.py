"""--checkpoint, and `pysbx undo`."""

import pytest

REPOSITORY = """
        host('''git init -qb main; mkdir src; seq 50 >src/a; echo b >b; ln -s b link
                echo '*.log' >.gitignore; git add -A; git commit -qm one
                echo 2 >>b; git commit -qam two
                git switch -qc wip; touch w; git add w; git commit -qm wip; git switch -q main
                echo stashed >>b; git stash -q; git tag -am tag v1
                echo staged >s; git add s; echo unstaged >>s; echo dirty >>src/a
                echo new >untracked; mkdir empty; chmod 640 .gitignore; echo old >kept.log
                sleep 0.03''')
        def state():
            files = {k: v for k, v in snapshot().items() if not k.startswith(".git/")}
            asked = "git for-each-ref refs/heads refs/tags; git stash list; git ls-files -sv"
            return files, host(f"{asked}; git symbolic-ref HEAD; git status --short")
        def checkpointed(script, *options):
            done = cli("run", "--checkpoint", *options, "--", "sh", "-ec", script)
            assert done.returncode == 0, done.stderr
            return done
        OPEN = ("-p", "workspace", "--no-protect-metadata")
"""
WRECK = "git reset --hard HEAD~; git clean -fd; git branch -D wip; rm -r src"


@pytest.mark.kernels("6.1")
@pytest.mark.parametrize("options", ['("-p", "agent")', "OPEN"])
def test_all_of_a_wrecked_repository_comes_back_and_goes_again(as_each_user, options):
    as_each_user(f"""{REPOSITORY}
        before = state()
        done = checkpointed({WRECK!r} + "; git stash clear; git tag -d v1", *{options})
        assert "and the index. `pysbx undo` takes that back" in done.stderr, done.stderr
        after = state()
        host("git reflog expire --expire=now --all; git gc -q --prune=now")
        done = cli("undo")
        assert done.returncode == 0 and "ignored files" in done.stderr, done
        same(state(), before)
        host("git fsck --no-dangling")
        same(pysbx.undo(), [])
        same(state(), after)
    """)


def test_what_the_user_has_done_since_is_kept(as_user):
    as_user(f"""{REPOSITORY}
        checkpointed("sed -i 2s/.*/run/ src/a; mkdir made; touch made/run; git commit -qm r", *OPEN)
        host("sed -i 49s/.*/user/ src/a; touch made/user; git commit -qm user --allow-empty")
        done = cli("undo")
        assert done.returncode == 123 and "refs/heads/main: it has moved" in done.stderr, done
        found = host("sed -n '2p;49p' src/a; ls made; git log -1 --format=%s")
        same(found.split(), ["2", "user", "user", "user"])
        host(done.stderr.rpartition("too: ")[2])
        same(host("git log -1 --format=%s"), "two\\n")
    """)


def test_a_conflict_changes_nothing_and_the_advice_works(as_user):
    as_user(f"""{REPOSITORY}
        checkpointed("echo run >b; git branch new", *OPEN)
        host("echo user >b")
        before = state()
        with refused("b: both changed it", "apply undo@1 --force", kind="changed"):
            pysbx.undo()
        same(state(), before)
        assert "refs/heads/new: deleted" in Draft("undo@1").diff()
        Draft("undo@1").apply(force=True)
        same(host("cat b; git branch --list new").split(), ["b", "2"])
        pysbx.undo()
        same(state(), before)
    """)


def test_ignored_files_are_left_alone_even_if_the_run_changes_the_rules(as_user):
    as_user(f"""{REPOSITORY}
        assert checkpointed("echo new >kept.log; touch new.log", *OPEN).stderr == ""
        assert "nothing to undo" in cli("undo").stderr
        checkpointed("echo untracked >.gitignore; echo newer >kept.log; echo x >untracked", *OPEN)
        pysbx.undo()
        same(host("cat .gitignore kept.log untracked").split(), ["*.log", "newer", "new"])
    """)


def test_bytes_that_git_converts_or_does_not_watch_come_back_exactly(as_user):
    as_user(r"""
        host('''git init -q; git config filter.rot.clean 'tr a-z n-za-m'
            git config filter.rot.smudge 'tr a-z n-za-m'
            printf '* text=auto\\nrot filter=rot\\n' >.gitattributes; printf 'a\\r\\nb\\n' >mixed
            echo text >rot; echo 1 >assumed; mkdir sub; echo 1 >'sub/é:x'; mkfifo fifo
            git add -A; git commit -qm one; git update-index --assume-unchanged assumed
            echo 2 >assumed; sleep 0.03''')
        files = lambda: {k: v for k, v in snapshot().items() if not k.startswith(".git/")}
        before = files()
        for workspace in (".", "sub"):
            sh("rm -r *; touch new", draft=None, checkpoint=True, workspace=workspace)
            same(pysbx.undo(workspace=workspace), [])
            same(files(), before)
    """)


def test_no_filter_runs_a_commands_code_on_the_host(as_user):
    as_user(r"""
        host('''git init -q; echo a >a; git add a; git commit -qm one
            git config filter.strip.clean 'make -s'; git config filter.strip.required true''')
        plant = r"echo 'a filter=strip' >.gitattributes; printf 'x:;@touch ran; cat\n' >Makefile"
        sh(f"{plant}; touch -d yesterday a", draft=None, checkpoint=True)
        sh("rm a", draft=None, checkpoint=True)
        pysbx.undo()
        same((host("cat a"), os.path.exists("ran")), ("a\n", False))
        host("git status")
        assert os.path.exists("ran")
    """)


def test_a_merge_that_the_run_left_unfinished_is_forgotten(as_user):
    as_user(f"""{REPOSITORY}
        host("git commit -qam three")
        before = state()
        checkpointed("git merge --no-commit wip", *OPEN)
        pysbx.undo()
        same((state(), os.path.exists(".git/MERGE_HEAD")), (before, False))
    """)


def test_after_a_kill_the_run_is_taken_back_and_later_work_is_not(as_user):
    as_user("""
        import time
        from draft_trials import waiting_run
        host("echo 1 >run; echo 1 >user")
        with waiting_run("echo 2 >run; touch made", draft=None, checkpoint=True) as process:
            with refused("has not ended"):
                pysbx.undo()
            process.kill()
        [ended] = STORE.glob("workspaces/*/undo/*/ended")
        while not ended.stat().st_mtime:
            time.sleep(0.01)
        host("sleep 0.05; echo 2 >user; touch own")
        same([each.path for each in pysbx.undo()], ["user"])
        same(host("cat run user; ls").split(), ["1", "2", "own", "run", "user"])
    """)


def test_a_file_that_comes_back_is_newer_than_what_was_built_from_its_successor(as_user):
    as_user("""
        host("echo 1 >source; touch -d yesterday source")
        sh("echo 2 >source")
        Draft("d").apply()
        host("touch built")
        pysbx.undo()
        assert os.stat("source").st_mtime_ns >= os.stat("built").st_mtime_ns
    """)


def test_a_workspace_that_is_too_large_is_refused_before_the_command_runs(as_user):
    as_user("""
        host("truncate -s 2G large")
        with refused("too large for a checkpoint", "--no-checkpoint"):
            sh("touch ran", draft=None, checkpoint=True)
        same((os.listdir(), list(STORE.glob("runs/*"))), (["large"], []))
        os.unlink("large")
    """)


def test_old_and_excess_records_go_and_the_newest_stays(as_user):
    as_user("""
        from pysbx.history import records
        def kept_after(number):
            sh(f"echo {number} >f")
            Draft("d").apply()
            return [line.split()[0] for line in cli("undo", "--list").stdout.splitlines()[1:]]
        same([kept_after(1), kept_after(2)][1], ["undo@2", "undo@1"])
        records.MAX_DAYS = 0
        same(kept_after(3), ["undo@3"])
        records.MAX_DAYS, records.MAX_BYTES = 30, 1
        same(kept_after(4), ["undo@4"])
        with refused("pysbx's own drafts"):
            sh("true", draft="undo@4")
    """)
