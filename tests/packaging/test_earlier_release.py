"""What release 0.2.0 has stored opens whole. That release is built from the history, and run."""

import shutil
import subprocess
import sys

import pytest
from support.driver import wait_for
from support.install import REPOSITORY

RELEASE = "738a599"
pytestmark = [pytest.mark.xdist_group("earlier release"), pytest.mark.timeout(600)]

PROFILE = """
extends = "workspace"
deny = ["**/*.key"]
overlays = ["{overlay}"]
set_env = {{ GREETING = "hello" }}
max_file_size = "1G"
"""


@pytest.fixture(scope="module")
def release(install):
    archive = subprocess.run(["git", "archive", RELEASE], cwd=REPOSITORY, capture_output=True)
    if archive.returncode:
        pytest.skip("this copy of the sources has no history")
    (folder := install.folder / "earlier").mkdir()
    subprocess.run(["tar", "x"], input=archive.stdout, cwd=folder, check=True)
    for sources in (REPOSITORY / "vendor").glob("*.xz"):
        shutil.copy(sources, folder / "vendor")
    build = [sys.executable, "setup.py", "build_ext", "--inplace"]
    subprocess.run(build, cwd=folder, check=True, capture_output=True)
    return folder


@pytest.fixture
def old(sbx, release):
    """Start the earlier pysbx, in a repository with one commit."""
    del sbx.env["PYSBX_PROFILE"]
    for name in ("changed", "removed", "mine", "folder/file"):
        sbx.write(name, "first\n")
    sbx.host("sh", "-ec", "git init -qb main; git add .; git commit -qm first", check=True)

    def start(*words):
        return sbx.spawn(sbx.install.python, "-m", "pysbx", *words, env={"PYTHONPATH": release})

    assert "0.2.0" in start("--version").communicate()[0]
    return start


def finish(process):
    errors = process.communicate(timeout=60)[1]
    assert process.returncode == 0, errors


def test_a_draft_with_a_commit(sbx, old):
    script = """
        echo second > changed; rm removed; mv folder moved; git add -A; git commit -qm drafted
        ln -s changed link; echo 'echo run' > tool; chmod +x tool
    """
    finish(old("run", "-p", "agent", "--draft", "work", "--", "sh", "-ec", script))
    sbx.write("mine", "edited meanwhile\n")
    assert "+second" in sbx.pysbx("draft", "diff", "work", check=True).stdout
    more = "git log -1 --format=%s; echo third >> changed"
    assert sbx.sh(more, "--draft", "work", check=True).stdout == "drafted\n"
    sbx.pysbx("draft", "apply", "work", check=True)
    found = sbx.host("sh", "-ec", "ls; cat link mine moved/file; ./tool; git log --format=%s")
    assert found.stdout.split() == [
        *("changed", "link", "mine", "moved", "tool"),
        *("second", "third", "edited", "meanwhile", "first", "run", "drafted", "first"),
    ]


def test_a_profile_and_its_private_layer(sbx, old):
    sbx.write(sbx.outside / "gone", "")
    sbx.write("a.key", "secret")
    sbx.write(sbx.home / ".config/pysbx/mine.toml", PROFILE.format(overlay=sbx.outside))
    finish(old("run", "-p", "mine", "--", "sh", "-ec", f"cd {sbx.outside}; rm gone; echo a > kept"))
    done = sbx.sh(f"echo $GREETING; ls {sbx.outside}; cat {sbx.outside}/kept a.key", "-p", "mine")
    assert (done.stdout.split(), done.returncode) == (["hello", "kept", "a"], 1)
    assert [each.name for each in sbx.outside.iterdir()] == ["gone"]


def test_the_private_home_and_tmp(sbx, old):
    sbx.write(sbx.home / ".cache/pip/hosts", "host\n")
    script = "cd; mkdir .tool; echo state | tee .tool/a .cache/pip/b /tmp/c; echo work > report"
    finish(old("run", "-p", "agent", "--", "sh", "-ec", script))
    done = sbx.sh("cd; cat .tool/a .cache/pip/b /tmp/c .cache/pip/hosts")
    assert done.stdout.split() == ["state", "state", "state", "host"]
    assert "pysbx draft apply set-aside-1" in done.stderr
    sbx.pysbx("draft", "apply", "set-aside-1", check=True)
    assert (sbx.home / "report").read_text() == "work\n"


def test_the_commit_of_a_killed_run(sbx, old):
    script = "git commit -q --allow-empty -m rescued; touch ready; sleep 60"
    process = old("run", "-p", "agent", "--", "sh", "-ec", script)
    wait_for((sbx.workspace / "ready").exists)
    process.kill()
    process.communicate()

    def is_back():
        sbx.sh("true")  # the killed sandbox holds its copy until its last process has gone
        return "rescued" in sbx.git("log", "--all", "--format=%s").stdout

    wait_for(is_back)
