"""What is set aside is a draft like any other, for the workspace or for another folder."""

import os

import pytest

from pysbx import Draft
from pysbx.store.set_aside import set_aside


@pytest.fixture(params=["one file system", "two"])
def folders(request, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    if request.param == "two":
        rename = os.rename

        def refuse_across(source, target, **keywords):
            if keywords.get("src_dir_fd") != keywords.get("dst_dir_fd") and source == target:
                raise OSError(18, "Invalid cross-device link")
            rename(source, target, **keywords)

        monkeypatch.setattr(os, "rename", refuse_across)
    made = [tmp_path / name for name in ("ws", "home", "private")]
    for folder in made:
        folder.mkdir()
    return made


def test_files_and_folders_reach_another_root_only_by_apply(folders):
    workspace, home, private = folders
    (private / "out/deep").mkdir(parents=True)
    (private / "out/deep/a").write_text("a")
    (private / "report").write_text("r")
    paths = ["out", "report", "gone"]
    alerts = set_aside(str(workspace), str(home), str(private), paths, "is in the private home")
    assert [alert.path for alert in alerts] == [f"{home}/out", f"{home}/report"]
    assert alerts[0].message.endswith(f"pysbx draft apply -C {workspace} set-aside-1")
    assert (os.listdir(private), os.listdir(home)) == ([], [])
    assert Draft("set-aside-1", workspace=workspace).apply() == []
    assert [(home / each).read_text() for each in ("out/deep/a", "report")] == ["a", "r"]


def test_a_protected_name_is_taken_out_of_the_workspace_and_can_be_applied(folders):
    workspace = folders[0]
    (workspace / ".codex").mkdir()
    for number in (1, 2):
        (workspace / f".codex/{number}").write_text("hook")
        set_aside(*[str(workspace)] * 3, [f".codex/{number}"], "is run by an agent")
    assert os.listdir(workspace / ".codex") == []
    assert Draft("set-aside-2", workspace=workspace).apply() == []
    assert os.listdir(workspace / ".codex") == ["2"]


@pytest.mark.parametrize("ending", ["", "\n"])
def test_lines_for_a_startup_file_go_after_the_users_own(user_sbx, ending):
    real = user_sbx.write(user_sbx.home / ".bashrc", f"export MY_TOKEN=mine{ending}")
    real.chmod(0o600)
    assert user_sbx.sh("echo new >>~/.bashrc", "-p", "agent").returncode == 123
    assert user_sbx.run("--draft", "set-aside-1", "--", "true").returncode == 125
    user_sbx.pysbx("draft", "apply", "set-aside-1", check=True)
    assert (real.read_text(), real.stat().st_mode & 0o777) == ("export MY_TOKEN=mine\nnew\n", 0o600)


@pytest.mark.parametrize("hosts", ["notes", "notes/a", "link to .bashrc"])
def test_a_file_that_the_command_could_not_see_is_replaced_only_by_force(user_sbx, hosts):
    real, name = user_sbx.write(user_sbx.home / hosts, "mine"), hosts.partition("/")[0]
    if hosts.startswith("link"):
        (user_sbx.home / (name := ".bashrc")).symlink_to(real)
    assert user_sbx.sh(f"echo new >~/{name}", "-p", "agent").returncode == 123
    refused = user_sbx.pysbx("draft", "apply", "set-aside-1")
    assert (refused.returncode, "both added it" in refused.stderr) == (125, True)
    assert real.read_text() == "mine"
    if hosts == "notes":
        user_sbx.pysbx("draft", "apply", "--force", "set-aside-1", check=True)
        assert real.read_text() == "new\n"


def test_a_writer_that_keeps_its_startup_file_open_cannot_read_the_users_lines(folders):
    workspace, home, private = folders
    (home / ".bashrc").write_text("secret\n")
    (private / ".bashrc").write_text("new\n")
    with open(private / ".bashrc") as kept:
        places = (str(workspace), str(home), str(private))
        set_aside(*places, [".bashrc"], "is private", hides_root=True, appends=[".bashrc"])
        assert kept.read() == "new\n"
    assert Draft("set-aside-1", workspace=workspace).apply() == []
    assert (home / ".bashrc").read_text() == "secret\nnew\n"
