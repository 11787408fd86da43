"""A repository that a command makes, or changes where no rule protects it, is reported."""

import os
import subprocess
from types import SimpleNamespace

import pytest
from git.layouts import Scene
from support.driver import wait_for

from pysbx.git.reading import file_clock, is_since
from pysbx.plan.files import planted
from pysbx.plan.files.build import plan_files
from pysbx.policy.load import load_profile

FSMONITOR = "[core]\nfsmonitor = ./x\n"


@pytest.mark.parametrize("place", [".", "a/b"])
def test_a_folder_that_is_made_into_a_git_folder(sbx, place):
    scene = Scene(sbx)
    scene.init(scene.top)
    scene.workspace = scene.top / "part"
    scene.places = [folder := scene.workspace / place]
    scene.sh(f"mkdir -p {folder}")
    scene.plant("bare", folder)
    [alert] = scene.build().try_planting()
    assert (alert["kind"], alert["path"]) == ("planted", f"{folder}/config")
    assert scene.use_git()


def test_it_is_said_whatever_the_exit_status(user_sbx):
    done = user_sbx.sh("git init -q 'a\033b'; git -C a?b config core.pager x; exit 3")
    assert done.returncode == 3
    assert "a\\x1bb/.git/config sets core.pager" in done.stderr


def test_everyday_work_raises_no_alert(user_sbx):
    user_sbx.host("sh", "-ec", "git init; git config core.pager less; git init old", check=True)
    user_sbx.write("old/.git/hooks/pre-push")
    script = """
        git config user.name me; git commit -q --allow-empty -m x; git clone -q . copy
        git worktree add -q tree; git init -q --bare bare; git -C old commit -q --allow-empty -m x
    """
    assert user_sbx.sh(f"set -e; {script}", "-w", ".git", check=True).stderr == ""
    assert "is a hook" in user_sbx.sh("touch .git/hooks/pre-commit", "-w", ".git").stderr


def test_a_warm_sandbox_reports_each_thing_once(user_sbx):
    done = user_sbx.api(
        """
        commands = ["git init -q a", "true", "echo [alias]x=y >> a/.git/config", "touch a/b"]
        commands += ["ln -s ../later c.git; mkdir c; mv c.git c/.git", "cp -r a/.git later"]
        with pysbx.Sandbox("workspace").start() as box:
            print([len(box.run(["sh", "-c", command]).alerts) for command in commands])
        """
    )
    assert done.stdout == "[0, 0, 1, 0, 0, 1]\n"


def survey(workspace):
    profile = load_profile("workspace", str(workspace))
    return planted.PlantedCodeScan(profile, plan_files(profile, True))


def plant(folder, config=FSMONITOR):
    (folder / ".git").mkdir(parents=True)
    (folder / ".git/config").write_text(config)


def test_new_folders_are_followed_down_and_huge_files_are_not_read(tmp_path):
    look = survey(tmp_path)
    plant(tmp_path / "a/b/c/d/e")
    plant(tmp_path / "huge")
    os.truncate(tmp_path / "huge/.git/config", 2**32)
    paths = {os.path.relpath(alert.path, tmp_path) for alert in look.new_alerts()}
    assert paths == {"a/b/c/d/e/.git/config", "huge/.git/config"}


def test_a_command_that_changes_nothing_costs_one_stat_for_each_near_folder(tmp_path, monkeypatch):
    for number in range(200):
        (tmp_path / f"{number % 10}/{number}").mkdir(parents=True)
    look = survey(tmp_path)
    looked = []
    long_ago = SimpleNamespace(st_ctime_ns=1)
    with monkeypatch.context() as patch:
        patch.setattr(os, "stat", lambda path: looked.append(path) or long_ago)
        assert look.new_alerts() == []
    assert sum(path.startswith(str(tmp_path)) for path in looked) == planted.NEAREST_FOLDERS


def alerts_in(look, top):
    return [os.path.relpath(alert.path, top) for alert in look.new_alerts()]


def test_a_submodule_of_a_new_repository_is_looked_into_however_deep(tmp_path):
    deep = tmp_path / "new" / ("d/" * 40)
    deep.mkdir(parents=True)
    # Folders made in the survey's own clock tick would count as changed, and lead it down there.
    wait_for(lambda: not is_since(deep.stat().st_ctime_ns, file_clock()))
    look = survey(tmp_path)
    plant(deep)
    subprocess.run(["git", "init", "-q", tmp_path / "new"], check=True)
    assert alerts_in(look, tmp_path) == []
    entry = f"160000,{'1' * 40},{'d/' * 39}d"
    add = ["git", "update-index", "--add", "--cacheinfo", entry]
    subprocess.run(add, cwd=tmp_path / "new", check=True)
    assert alerts_in(look, deep) == [".git/config"]


def test_a_repository_whose_checkout_lies_elsewhere(tmp_path):
    look = survey(tmp_path)
    plant(tmp_path / "own", "[core]\nworktree = ..\n")
    plant(tmp_path / "moved", "[core]\nworktree = ../../other\n")
    assert alerts_in(look, tmp_path) == ["moved/.git/config"]


@pytest.mark.parametrize("part", [".git", ".git/config", ".git/hooks"])
def test_a_part_that_each_process_finds_somewhere_else(tmp_path, part):
    look = survey(tmp_path)
    (link := tmp_path / "new" / part).parent.mkdir(parents=True)
    link.symlink_to("/proc/self/cwd/only-from-there")
    assert alerts_in(look, tmp_path) == [f"new/{part}"]


def test_a_configuration_that_is_a_pipe(tmp_path):
    look = survey(tmp_path)
    (tmp_path / "new/.git").mkdir(parents=True)
    os.mkfifo(tmp_path / "new/.git/config")
    assert alerts_in(look, tmp_path) == ["new/.git/config"]
