"""Random git commands, inside and outside sandboxes, beside a twin repository under plain git.

PYSBX_GIT_STEPS sets the number of steps, PYSBX_GIT_SEED the seed, and PATH the git.
"""

import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule

import pysbx

START = """
git init -q -b main {options} .; mkdir d .claude; echo .worktrees >.gitignore
for f in a b d/c .claude/s.md; do echo 0 >$f; done; git add .; git commit -qm first
git branch x; git switch -qc y; echo y >b; git commit -qam y; git switch -q main; {then}
"""
STATE = """
git for-each-ref refs/heads refs/tags refs/remotes refs/stash; git stash list --format='%H %gs'
git config --local --get-regexp ^branch | sort
for top in . .worktrees/*; do
    [ -e $top/.git ] || continue
    echo $top; git -C $top rev-parse HEAD --symbolic-full-name HEAD; git -C $top ls-files -sv
    ls $(git -C $top rev-parse --absolute-git-dir) | grep -E '^(MERGE_HEAD|rebase-|sequencer)'
done
ls .git/worktrees 2>/dev/null; find .git -name '*.lock'
"""
NAMES = st.sampled_from(["main", "x", "y", "x/z"])
FILES = st.sampled_from(["a", "b", "d/c", "d/new", "né w"])
COMMANDS = [
    *["echo {n} >'{file}'; git add -A; git commit -qm {n}", "echo {n} >>a; git commit -qam {n}"]
    * 2,
    *["git switch -q {name}", "git switch -qc {name}", "git merge -q --no-edit {name}"] * 2,
    *("echo {n} >'{file}'", "echo {n} >'{file}'; git add '{file}'", "git rm -qf '{file}'"),
    *("git commit -qm {n}", "git commit -q --amend --allow-empty -m {n}", "git status -s"),
    *("git switch -q --detach {name}", "git reset -q --hard {name}", "git reset -q --hard @~"),
    *(
        "git reset -q --hard",
        "git reset -q -- a b d",
        "git merge --abort",
        "git cherry-pick {name}",
    ),
    *("git stash -q", "git stash -qu", "git stash pop -q", "git stash drop -q stash@{{1}}"),
    *("git branch {name}", "git branch -qD {name}", "git branch -M {name}", "git stash clear"),
    *("git tag t{few}", "git tag -fam {n} t{few}", "git tag -d t{few}", "git clean -qfd"),
    *("git rebase -q {name}", "git rebase --abort", "git add -A; git rebase --continue"),
    *("git fetch -qp origin", "git merge -q --no-edit origin/main", "git branch -qu origin/main"),
    *("git worktree add -q .worktrees/w{few} -b w{n}", "git worktree remove -f .worktrees/w{few}"),
    "cd .worktrees/w{few} && echo {n} >b && git commit -qam {n}",
    *("git worktree prune", "git gc -q", "git pack-refs --all", "git cherry-pick --abort"),
]


def has_reftable():
    version = subprocess.check_output(["git", "--version"], text=True)
    return tuple(map(int, re.findall(r"\d+", version)[:2])) >= (2, 45)


class Twins(RuleBasedStateMachine):
    program = None  # the pysbx executable
    scratch = None
    steps = 0

    def __init__(self):
        super().__init__()
        self.root = Path(tempfile.mkdtemp(dir=self.scratch))
        self.ours, self.twin, self.far = (self.root / name for name in ("ws", "twin", "far"))
        self.shell = self.live = None
        self.number, self.history = 0, []

    @initialize(
        options=st.sampled_from(
            ["", "", "--object-format=sha256", *["--ref-format=reftable"] * has_reftable()]
        ),
        then=st.sampled_from(["", "", "git config core.splitIndex true", "git gc -q"]),
    )
    def start(self, options, then):
        for folder in (self.ours, self.twin, self.far):
            folder.mkdir()
            script = START.format(options=options, then=then) + "git remote add origin ../far"
            assert self._on_the_host(script, folder)[0] == 0
        self.history.append(options + then)
        self.box = pysbx.Sandbox("agent", workspace=self.ours, read=[self.far])

    @rule(
        where=st.sampled_from(["host", "host", "cold", "warm", "long", "long"]),
        command=st.sampled_from(COMMANDS),
        name=NAMES,
        file=FILES,
        few=st.integers(0, 1),
        event=st.sampled_from([*[None] * 12, "kill", "upstream", "protected"]),
    )
    def step(self, where, command, name, file, few, event):
        self.number += 1
        Twins.steps += 1
        if event == "kill":
            self._end_shell()
        elif event == "upstream":
            self._on_the_host(f"echo {self.number} >far; git add .; git commit -qm far", self.far)
        elif event == "protected":
            path = f".claude/{self.number}.md"
            self._both(
                "host", f"git status -s | grep . || (echo >{path}; git add .; git commit -qm p)"
            )
        script = command.format(n=self.number, name=name, file=file, few=few)
        self._both(where, f"mkdir -p d; {script}")

    def teardown(self):
        self._end_shell()
        if self.live:
            self.live.close()
        if self.ours.exists():
            assert self._on_the_host("git fsck --no-dangling", self.ours)[0] == 0
        shutil.rmtree(self.root)

    def _both(self, where, script):
        self.history.append(f"{where}: {script}")
        script = f"export GIT_EDITOR=true; {self._dates()}; {script}"
        expected, _ = self._on_the_host(script, self.twin)
        status, output = getattr(self, f"_{where}")(script)
        story = "\n".join([*self.history, output])
        assert (status == 0) == (expected == 0), story
        assert "pysbx:" not in output, story
        assert self._state(self.ours) == self._state(self.twin), story

    def _dates(self):
        date = f"'{1_900_000_000 + self.number} +0000'"
        return f"export GIT_AUTHOR_DATE={date} GIT_COMMITTER_DATE={date}"

    def _on_the_host(self, script, folder):
        words = ["sh", "-c", f"{self._dates()}; {script}"]
        done = subprocess.run(words, cwd=folder, stdout=-1, stderr=-2, text=True)
        return done.returncode, done.stdout

    def _host(self, script):
        return self._on_the_host(script, self.ours)

    def _cold(self, script, runner=None):
        done = (runner or self.box).run(["sh", "-c", script], stdout=-1, stderr=-2, text=True)
        alerts = [f"pysbx: {each.message}" for each in done.alerts if each.kind != "lapse"]
        return done.returncode, "\n".join([done.stdout, *alerts])

    def _warm(self, script):
        self.live = self.live or self.box.start()
        return self._cold(script, self.live)

    def _long(self, script):
        """Run a script in one command that goes on and on, as an agent does."""
        if not self.shell:
            words = [self.program, "run", "-p", "agent", "-r", self.far, "--", "sh"]
            self.shell = subprocess.Popen(
                words, cwd=self.ours, stdin=-1, stdout=-1, stderr=subprocess.DEVNULL, text=True
            )
        self.shell.stdin.write(f"({script}) </dev/null 2>&1; printf '\\nended %s\\n' $?\n")
        self.shell.stdin.flush()
        output = ""
        while not (line := self.shell.stdout.readline()).startswith("ended "):
            assert line, "the sandbox has ended"
            output += line
        return int(line.split()[1]), output

    def _end_shell(self):
        if self.shell:
            self.history.append("kill")
            self.shell.kill()
            self.shell.communicate()
            self.shell = None

    def _state(self, top):
        files = {}
        for folder, folders, names in os.walk(top):
            folders[:] = [each for each in folders if each != ".git"]
            for path in (Path(folder, name) for name in names if name != ".git"):
                if path.is_file():  # and no placeholder
                    files[str(path.relative_to(top))] = path.read_bytes()
        return self._on_the_host(STATE, top)[1].splitlines(), files
