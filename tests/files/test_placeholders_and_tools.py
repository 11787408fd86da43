"""The tools that matter do not notice placeholders."""

import shutil
import sys
from pathlib import Path

import pytest
from files.probes import Waiting, tree


@pytest.fixture
def checkout(sbx):
    sbx.write("tracked", "old")
    sbx.host("sh", "-ec", "git init -q; git add .; git commit -qm first", check=True)
    return sbx


@pytest.mark.parametrize("command", ["git stash -u", "git clean -fdx", "git add -A"])
def test_git_inside_does_what_it_does_outside(checkout, command):
    script = f"echo new > tracked; touch untracked; {command} && git status --short; git stash list"
    inside = checkout.sh(script, "-w", ".git", "-d", ".env", check=True)
    checkout.host("sh", "-c", "git stash clear; git reset -q --hard; git clean -fdq", check=True)
    outside = checkout.host("sh", "-c", script, check=True)
    assert (inside.stdout, inside.stderr) == (outside.stdout, outside.stderr)


def test_a_tree_can_be_copied_inside(sbx):
    sbx.write("file")
    sbx.sh("tar c . | tar t; cp -a . /dev/shm/copy", check=True)
    assert sbx.sh("tar c . >/dev/shm/all", check=True).stderr == ""


def test_ruff_finds_the_top_of_a_monorepo(checkout):
    ruff = shutil.copy(Path(sys.executable).with_name("ruff"), checkout.outside)
    checkout.write(".gitignore", "generated.py\n")
    checkout.write("apps/web/generated.py", "import os\n")
    checkout.write("apps/web/main.py")
    checkout.run("-C", "apps/web", ruff, "check", "--no-cache", check=True)
    checkout.write(".gitignore")
    assert checkout.run("-C", "apps/web", ruff, "check", "--no-cache").returncode == 1


def test_black_finds_the_top_of_a_monorepo(checkout):
    from black.files import find_project_root

    checkout.write("apps/web/main.py")
    run = Waiting(checkout, "-C", "apps/web").ready()
    assert find_project_root((str(checkout.workspace / "apps/web"),))[0] == checkout.workspace
    run.end()


def test_copying_onto_a_placeholder_fails_loudly(sbx):
    sbx.write(".env.example", "A=1")
    run = Waiting(sbx, "-d", ".env").ready()
    assert sbx.host("cp", ".env.example", ".env").returncode == 1
    run.end()
    assert tree(sbx.workspace) == [".env.example"]


def test_a_workspace_that_does_not_look_empty_is_explained(user_sbx):
    user_sbx.git("init", "-q", "--bare", user_sbx.outside)
    assert "use a new folder inside it" in user_sbx.sh("git clone -q ../out .").stderr
    user_sbx.sh("git clone -q ../out new", check=True)
    user_sbx.git("init", "-q")
    assert "placeholders" not in user_sbx.sh("echo not empty >&2; false").stderr
