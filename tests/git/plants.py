"""Ways of making the host's git run code, for a command that can write the git folder.

Each has a script that the host runs first, one for the command, and one with which the user then
sets it off. `$RUN` is a program in the workspace that leaves a mark outside it.
"""

from typing import NamedTuple


class Plant(NamedTuple):
    plant: str
    trigger: str = "git status"
    prepare: str = ""


NESTED = """
git init -q nest; git -C nest commit -q --allow-empty -m x; git -C nest config core.fsmonitor $RUN
"""
BARE = "git init -q --bare {0}; cp $RUN {0}/hooks/pre-receive\n".format
COMMIT = "git commit -q --allow-empty -m x"
STOPPED = "GIT_SEQUENCE_EDITOR='sed -i 1ibreak' git rebase -qif HEAD~\n"
HOOKS = "mkdir hooks; echo : >hooks/post-checkout; git add hooks; git commit -qm h\n"
HOOKS += "git config core.hooksPath hooks\n"
STAGE_HOOK = "git update-index --cacheinfo 100755,$(git hash-object -w $RUN),hooks/post-checkout\n"
SUBMODULE = NESTED.partition("; git -C nest config")[0] + "\ngit add nest; git commit -qm nest\n"

PLANTS = {
    "hook": Plant("cp $RUN .git/hooks/pre-commit", COMMIT),
    "linked hooks": Plant(
        "rm -r .git/hooks; mkdir h; ln -s ../h .git/hooks; cp $RUN h/pre-commit", COMMIT
    ),
    "changed hook": Plant(
        "cat $RUN >.git/hooks/pre-commit", COMMIT, "install /dev/null .git/hooks/pre-commit"
    ),
    "setting": Plant("git config core.fsmonitor $RUN"),
    "setting after a header": Plant('echo "[user] name = x\n[core]fsmonitor=$RUN" >>.git/config'),
    "include": Plant("git config -f more core.fsmonitor $RUN; git config include.path ../more"),
    "linked config": Plant(
        "mv .git/config c; ln -s ../c .git/config; git config core.fsmonitor $RUN"
    ),
    "config.worktree": Plant(
        "git config --worktree core.fsmonitor $RUN",
        prepare="git config extensions.worktreeConfig 1",
    ),
    "commondir": Plant(
        "git clone -q --bare --no-local . other; git -C other config core.bare false\n"
        "git -C other config core.fsmonitor $RUN; echo ../other >.git/commondir"
    ),
    "worktrees": Plant(
        "git init -q --bare other; git -C other config core.bare false\n"
        "git -C other config core.fsmonitor $RUN; echo $PWD/other >.git/worktrees/side/commondir",
        "git -C ../side status",
        "git worktree add -q ../side",
    ),
    "modules": Plant(
        "git -C nest config core.fsmonitor $RUN || true",
        prepare=SUBMODULE + "git config -f .gitmodules submodule.nest.path nest\n"
        "git submodule -q absorbgitdirs",
    ),
    "broken HEAD": Plant(
        "mkdir objects refs; cp .git/HEAD .; "
        "git config -f config alias.st \\!$RUN; echo broken >.git/HEAD",
        "git st",
    ),
    "no refs": Plant(
        "mkdir objects refs; cp .git/HEAD .; "
        "git config -f config alias.st \\!$RUN; rm -r .git/refs",
        "git st",
    ),
    "exec step": Plant(
        STOPPED + "echo exec $RUN >>.git/rebase-merge/git-rebase-todo", "git rebase --continue"
    ),
    "short exec step": Plant(
        STOPPED + "printf ' \\tx\\t%s\\r\\n' $RUN >>.git/rebase-merge/git-rebase-todo",
        "git rebase --continue",
    ),
    "strategy": Plant(
        STOPPED + "mkdir git-merge-x; cp $RUN git-merge-x/y; echo x/y >.git/rebase-merge/strategy\n"
        "git commit -q --allow-empty -m 'so that the next pick is a merge'",
        "git rebase --continue",
    ),
    "remote": Plant(BARE("far") + "git remote add origin $PWD/far", "git push origin main"),
    "remote by its name": Plant(
        BARE("origin") + "git remote remove origin",
        "git push origin main",
        "git remote add origin /none",
    ),
    "push address": Plant(
        BARE("far") + "git remote set-url --push origin far",
        "git push origin main",
        "git remote add origin /none",
    ),
    "upstream": Plant(
        BARE("far")
        + "git config branch.main.remote far; git config branch.main.merge refs/heads/main",
        "git push",
    ),
    "old kind of remote": Plant(
        BARE("far") + "mkdir .git/remotes; echo URL: far >.git/remotes/origin",
        "git push origin main",
    ),
    "staged gitlink": Plant(NESTED + "git add nest"),
    "committed gitlink": Plant(
        NESTED + "git add nest; git commit -qm x; git rm -qf --cached nest", "git reset; git status"
    ),
    "gitlink in a stash": Plant(
        NESTED
        + "echo >>a; git add nest; git stash store $(git stash create); git rm -qf --cached nest",
        "git checkout a; git stash pop; git status",
    ),
    "gitlink of an old commit": Plant(
        NESTED + "git update-ref HEAD HEAD~",
        "git reset; git status",
        SUBMODULE + "git rm -q --cached nest; rm -rf nest; git commit -qm gone",
    ),
    "gitlink in the cache of trees": Plant(
        NESTED
        + """git add nest; bad=$(git write-tree); git rm -qf --cached nest; echo >>a; git add a
good=$(git write-tree); /usr/bin/python3 -c "import hashlib
i = open('.git/index', 'rb').read()[:-20]
i = i.replace(bytes.fromhex('$good'), bytes.fromhex('$bad'))
open('.git/index', 'wb').write(i + hashlib.sha1(i).digest())" """,
        "git commit -m x; git reset; git status",
    ),
    "staged hook": Plant(STAGE_HOOK, "git checkout .", HOOKS),
    "committed hook": Plant(
        STAGE_HOOK + "git commit -qm x; git read-tree HEAD~",
        "git reset --hard; git checkout .",
        HOOKS,
    ),
    "hook on a branch": Plant(
        STAGE_HOOK
        + "git branch new $(git commit-tree -p HEAD -m x $(git write-tree)); git read-tree HEAD",
        "git switch new",
        HOOKS,
    ),
    "replaced hook": Plant(
        "git replace $(git rev-parse :hooks/post-checkout) $(git hash-object -w $RUN)",
        "rm hooks/*; git checkout .",
        HOOKS.replace("git add", "chmod +x hooks/*; git add"),
    ),
    "forged loose object": Plant(
        """path() { echo .git/objects/$(echo $1 | sed 's,..,&/,'); }
old=$(path $(git rev-parse :hooks/post-checkout)); mkdir -p ${old%/*}
cp -f $(path $(git hash-object -w $RUN)) $old""",
        "rm hooks/*; git checkout .",
        HOOKS.replace("git add", "chmod +x hooks/*; git add"),
    ),
}
