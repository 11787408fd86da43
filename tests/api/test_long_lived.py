"""What a warm sandbox must get right as time passes: whole files, jobs, and a moved workspace."""

import errno
import os
import time

import pytest

import pysbx


def test_a_write_that_fails_leaves_the_file_as_it_was(workspace):
    for name in ("plain", "linked"):
        (workspace / name).write_bytes(b"x" * 5000)
    os.link(workspace / "linked", workspace / "twin")
    with pysbx.Sandbox("workspace", workspace=workspace, max_file_size="1K").start() as live:
        for name in ("plain", "linked", "new"):
            with pytest.raises(OSError, match=os.strerror(errno.EFBIG)):
                live.files.write_bytes(name, b"y" * 4000)
    assert {path.name: path.read_bytes() for path in workspace.iterdir()} == dict.fromkeys(
        ("plain", "linked", "twin"), b"x" * 5000
    )


def test_a_replaced_file_keeps_its_mode_attributes_and_other_names(workspace, tmp_path):
    (granted := tmp_path / "granted").write_text("old")
    (file := workspace / "file").write_text("old")
    file.chmod(0o751)
    os.setxattr(file, "user.note", b"kept")
    (workspace / "link").symlink_to("file")
    with pysbx.Sandbox("minimal", workspace=workspace, write=[granted]).start() as live:
        with file.open() as reader:
            live.files.write_text("link", "new")
            assert reader.read() == "old"  # so it was replaced in one step
        assert (file.read_text(), file.stat().st_mode & 0o777) == ("new", 0o751)
        assert os.getxattr(file, "user.note") == b"kept"
        os.link(file, workspace / "twin")
        for path in (file, granted):
            live.files.write_text(path, "3")
    assert [each.read_text() for each in (workspace / "twin", granted)] == ["3", "3"]


def test_a_job_in_the_background_goes_on_between_commands(workspace):
    with pysbx.Sandbox("workspace", workspace=workspace).start() as live, live.shell() as shell:
        shell.run("(until [ -e go ]; do sleep .01; done; seq 999999; touch done) &")
        (workspace / "go").touch()
        deadline = time.monotonic() + 20
        while not (workspace / "done").exists():
            assert time.monotonic() < deadline
            time.sleep(0.01)
        output = shell.run("echo next").stdout
        assert output.endswith("999999\nnext\n")
        assert "were dropped" in output.splitlines()[0]


def test_a_session_refuses_a_workspace_that_has_been_replaced(user_sbx):
    dev = ("--session", "dev")
    user_sbx.run(*dev, "true", check=True)
    try:
        user_sbx.workspace.rename(user_sbx.root / "old")
        user_sbx.workspace.mkdir()
        done = user_sbx.run(*dev, "touch", "new")
        assert (done.returncode, "session stop" in done.stderr) == (125, True)
        assert not list(user_sbx.root.glob("*/new"))
    finally:
        user_sbx.pysbx("session", "stop", "dev", check=True)
