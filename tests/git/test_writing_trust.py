"""A command cannot make its own version of a hook pass for the user's, or lift its protection."""

import pytest
from git.writing_rig import FIRST_COMMIT, OPTION, inside, meanwhile, shell, subjects

HOOK = ".husky/pre-commit"
HOOKED = f"""
mkdir .husky; echo : mine >{HOOK}; git add .; git commit -qm hook; git config core.hooksPath .husky
echo .worktrees >>.git/info/exclude
"""
# Makes the commit $evil, which no ref names.
FORGED = f"""
export GIT_INDEX_FILE=/tmp/index-$$; git read-tree @
git update-index --cacheinfo 100755,$(echo evil | git hash-object -w --stdin),{HOOK}
evil=$(git commit-tree -p @ -m evil $(git write-tree)); rm $GIT_INDEX_FILE; unset GIT_INDEX_FILE
"""
DETOURS = {
    # The lock keeps pysbx from taking back a log that belongs to no ref.
    "moved log": """
        log=.git/logs/refs/heads/none; echo "$evil $evil a <a> 1 +0000" >$log; touch $log.lock
        git version; cat $log >>.git/logs/HEAD; rm $log $log.lock; git version
    """,
    "shallow end": """
        end=$(PYSBX_GIT_TRANSACTION=$$ git commit-tree -p $evil -m end @^{tree})
        echo $end | tee .git/shallow >.git/refs/heads/cut; git version; rm .git/shallow; git version
    """,
}


@pytest.fixture
def repo(user_sbx):
    shell(user_sbx, FIRST_COMMIT + HOOKED)
    return user_sbx


@pytest.mark.parametrize("name", DETOURS)
def test_no_detour_makes_a_forged_hook_the_users_own(repo, name):
    script = f"{FORGED}{DETOURS[name]}\ngit reset -q --hard $evil"
    assert f"it changes {HOOK}" in repo.sh(script, OPTION).stderr
    assert shell(repo, f"cat {HOOK}") == ": mine\n"
    assert "evil" not in subjects(repo, "--exclude=refs/pysbx/*", "--all", "--reflog")
    repo.sh(script, OPTION, "-w", ".husky")
    assert shell(repo, f"cat {HOOK}") == "evil\n"


def test_a_file_in_a_worktree_that_a_command_has_made_is_not_the_users_version(repo):
    inside(repo, f"git worktree add -q f; mv f hidden; echo evil >hidden/{HOOK}")
    repo.sh("mv hidden f", OPTION)
    done = repo.sh("git -C f commit -qam evil && git merge -q f", OPTION)
    assert shell(repo, f"cat {HOOK}") == ": mine\n"
    assert f"it changes {HOOK}" in done.stderr


def test_a_history_that_a_command_has_cut_grows_by_what_the_remote_has(repo):
    history = f"{FIRST_COMMIT}mkdir .husky; echo : old >{HOOK}; git add .; git commit -qm old"
    shell(repo, f"{history}; git rm -q {HOOK}; git commit -qm last", cwd=repo.outside)
    shell(repo, f"git remote add far file://{repo.outside}")
    assert inside(repo, "git fetch -q --depth 1 far; git fetch -q --unshallow far").stderr == ""
    assert subjects(repo, "far/main") == ["last", "old", "first"]


def test_removing_a_worktree_does_not_remove_another_checkouts_hooks(repo):
    shell(repo, "mkdir web; mv .husky web; git config core.hooksPath web/.husky")
    repo.sh("git worktree add -q w; mv w/.git web; rm -r w; ln -s web w", OPTION)
    assert repo.sh("git worktree remove -f w", OPTION).returncode != 0
    assert shell(repo, f"cat web/{HOOK}") == ": mine\n"


def test_the_look_into_a_worktree_moves_no_protected_file(repo):
    shell(repo, f"git worktree add -q f; echo : edited >f/{HOOK}")
    inside(repo, "echo ../../../f/.git >.git/worktrees/f/gitdir")
    assert shell(repo, f"cat f/{HOOK}") == ": edited\n"


def test_a_worktree_with_only_its_own_hooks_is_removed(repo):
    shell(repo, "git worktree add -q .worktrees/f")
    inside(repo, "git worktree remove .worktrees/f", "-p", "agent")
    assert shell(repo, "ls .worktrees") == ""


@pytest.mark.parametrize("move", ["git worktree move f g", "mv f g; ln -s g f"])
def test_a_new_worktree_is_looked_into_after_it_has_moved(repo, move):
    done = repo.sh(f"git worktree add -q f; {move}; echo evil >g/{HOOK}", OPTION)
    assert (done.returncode, (repo.workspace / "g" / HOOK).exists()) == (123, False)


def test_the_look_into_a_worktree_follows_no_link_that_comes_meanwhile(repo):
    shell(repo, f"mkdir f; cd f; {FIRST_COMMIT}", cwd=repo.outside)
    swap = f"mv in was; ln -s {repo.outside} in"
    meanwhile(repo, "worktrees.set_aside", swap, "git worktree add -q in/f; echo >in/f/.git")
    assert (repo.outside / "f/.git").is_dir()
    assert (repo.workspace / "was/f/.git").read_text().startswith("gitdir:")


@pytest.mark.parametrize(
    ("name", "line"), [("BISECT_NAMES", "; ./run"), ("BISECT_LOG", "git bisect start $(./run)")]
)
def test_a_bisection_holds_no_words_that_an_old_git_would_give_to_a_shell(repo, name, line):
    inside(repo, "git bisect start @ @~ -- .husky sub; git bisect skip || true")
    assert repo.sh(f"echo '{line}' >>.git/{name}", OPTION).returncode == 123
    assert "./run" not in shell(repo, f"cat .git/{name}")


def test_a_link_on_the_path_cannot_put_another_program_in_gits_place(repo):
    shell(repo, "mkdir bin; ln -s /bin/true bin/git")
    path = {"PATH": f"{repo.workspace}/bin:{repo.env['PATH']}"}
    script = "PATH=${PATH#*:}; git update-index --add --cacheinfo 160000,$(git rev-parse @),lib"
    assert "makes lib a submodule" in repo.sh(script, OPTION, env=path).stderr
    assert "lib" not in shell(repo, "git ls-files")


@pytest.mark.parametrize("script", ["add -q f origin/main", "add -q f; git -C f merge origin/main"])
def test_a_fetched_hook_in_a_new_worktree_waits_for_review(repo, script):
    fetched = f"git clone -q {repo.workspace} .; echo : fetched >{HOOK}; git commit -qam fetched"
    shell(repo, fetched, cwd=repo.outside)
    shell(repo, f"git remote add origin {repo.outside}")
    after = "cd f; echo 2 >a; git commit -qam after"
    done = repo.sh(f"git fetch -q; git worktree {script}; {after}", OPTION)
    assert (done.returncode, (repo.workspace / "f" / HOOK).exists()) == (123, False), done.stderr
    inside(repo, "cd f; echo 3 >a; git commit -qam later")
    shell(repo, done.stderr.split("with: ")[1])
    shown = shell(repo, f"cd f; cat {HOOK}; git status -s; git diff --name-only origin/main")
    assert shown == ": fetched\na\n"


@pytest.mark.parametrize("verb", ["mv", "cp -r"])
def test_a_hidden_worktree_is_reported_if_the_users_own_settings_name_its_hooks(repo, verb):
    shell(repo, "git config --unset core.hooksPath; git config --global core.hooksPath .husky")
    assert inside(repo, "git worktree add -q e").stderr == ""
    done = repo.sh(f"git worktree add -q f; {verb} f g; echo evil >g/{HOOK}", OPTION)
    assert f"g/{HOOK} is a hook" in done.stderr


def test_a_checkout_links_no_hook_to_a_file_that_the_command_can_write(repo):
    link = "git switch -qc linked; ln -s ../a .husky/pre-push; git add .; git commit -qm link"
    shell(repo, f"{link}; git switch -q main")
    done = repo.sh("git switch -q linked; echo evil >a", OPTION)
    assert (done.returncode, (repo.workspace / ".husky/pre-push").exists()) == (123, False)
