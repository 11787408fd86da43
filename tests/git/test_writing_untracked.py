"""No git command loses an untracked file, though the copy is a sparse checkout."""

import pytest
from git.writing_rig import FIRST_COMMIT, OPTION, inside, meanwhile, shell

THEIRS = """
git switch -qc theirs; echo theirs >u; git add u; git commit -qm theirs
echo theirs >a; git commit -qam conflicting; git switch -q main
"""
FAR = "git clone -qb theirs . ../out/far; git branch -qD theirs;"
PULL = "git pull -q ../out/far theirs"
UNTRACK = "echo 1 >u; git add u; git commit -qm add; git rm -q u; git commit -qm remove"
CHANGED_AND_REMOVED = """
git merge -q theirs~; git switch -q theirs; echo 2 >u; git commit -qam change
git switch -q main; git rm -q u; git commit -qm remove
"""
# What the host does first, and a command that plain git refuses because of the file `u`.
REFUSED = {
    "upstream": ("git branch -qu theirs", "git merge"),
    "option": ("", "git rebase --onto=theirs main"),
    "range": ("", "git cherry-pick main..theirs"),
    "search": ("", "git checkout :/conflicting"),
    "revert": (UNTRACK, "git revert --no-edit HEAD"),
    "stash": ("touch u; git add u; git stash -q; echo 2 >a; git stash -q", "git stash pop 1"),
    "alias": ("git config alias.up '!git reset --hard && git merge theirs'", "git up"),
    "ignored": ("echo u >>.git/info/exclude", "git switch --no-overwrite-ignore theirs"),
}
# The same, where pysbx cannot know beforehand what git will do.
UNFORESEEN = {
    "conflict": (CHANGED_AND_REMOVED + FAR, f"{PULL} --no-rebase"),
    "abort": (f"{FAR} echo 2 >a; git commit -qam ours", f"{PULL} --rebase; git rebase --abort"),
    "replay": (f"git branch -f theirs main; {UNTRACK}", "git rebase -qf theirs"),
}


@pytest.fixture
def repo(user_sbx):
    shell(user_sbx, FIRST_COMMIT + THEIRS)
    return user_sbx


@pytest.mark.parametrize("name", REFUSED)
def test_git_refuses_however_the_commit_is_named(repo, name):
    before, command = REFUSED[name]
    shell(repo, f"{before}\necho mine >u")
    done = repo.sh(command, OPTION)
    assert (done.returncode in (1, 2, 128), "pysbx:" in done.stderr) == (True, False), done.stderr
    assert shell(repo, "cat u; git ls-files u") == "mine\n"


@pytest.mark.parametrize("name", UNFORESEEN)
def test_a_file_that_git_has_replaced_can_be_brought_back(repo, name):
    before, command = UNFORESEEN[name]
    shell(repo, f"{before}\necho mine >u")
    done = repo.sh(command, OPTION)
    assert done.returncode != 0
    assert shell(repo, "! grep -s mine u") == ""
    shell(repo, done.stderr.split("with: ")[-1].splitlines()[0])
    assert shell(repo, "cat u*; stat -c %h u*") == "mine\n1\n"


def test_untracked_files_that_others_change_meanwhile_are_not_set_aside(repo):
    shell(repo, "echo 1 | tee swap saved")
    host = "rm swap; echo 2 >new; mv new saved"
    assert meanwhile(repo, "repository.Publication", host, "git merge theirs >log") == 0
    assert inside(repo, "stat -c %h log").stdout == "1\n"
