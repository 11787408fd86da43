"""A timeout also bounds the set-up, where a mount that has stopped answering would hold it."""

import os
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.skipif(
    not (os.getuid() == 0 and os.path.exists("/dev/fuse")), reason="needs FUSE, and root to mount"
)
AS_ROOT = {"user": 0, "group": 0, "timeout": 30}


def with_mount(sbx, state, folder):
    folder.mkdir(parents=True)
    server = Path(__file__).with_name("fuse_host.py")
    sbx.prefix = ["unshare", "--mount", sys.executable, "-IS", server, state, folder]
    sbx.prefix += [sbx.uid, sbx.gid]


@pytest.mark.parametrize(
    "option",
    [("-d", "net/a share/secret"), ("-w", "link/folder"), ("-d", "**/.env")],
    ids=["deny", "grant through a link", "pattern"],
)
def test_a_hung_mount_is_named_when_the_timeout_runs_out(user_sbx, option):
    mount = user_sbx.workspace / "net/a share"
    with_mount(user_sbx, "hung", mount)
    (user_sbx.workspace / "link").symlink_to(mount)
    done = user_sbx.sh("touch ran", "--timeout", "0.5", *option, **AS_ROOT)
    assert done.returncode == 125
    assert f"{mount} does not answer" in done.stderr
    assert not (user_sbx.workspace / "ran").exists()


@pytest.mark.parametrize(
    ("state", "mount", "options"),
    [
        ("hung", "net/a", ("-d", "*.env", "-d", "other")),
        ("healthy", "net/a", ("-r", "net/a", "-d", "**/.env")),
    ],
    ids=["hung, and not named", "healthy"],
)
def test_other_mounts_stop_nothing(user_sbx, state, mount, options):
    with_mount(user_sbx, state, user_sbx.workspace / mount)
    assert user_sbx.sh("echo ran", "--timeout", "20", *options, **AS_ROOT).stdout == "ran\n"


def test_python_raises_in_time_too(user_sbx):
    with_mount(user_sbx, "hung", user_sbx.workspace / "net")
    program = """
        for run in (
            lambda: pysbx.run(["true"], "workspace", deny=["net/secret"], timeout=0.5),
            lambda: pysbx.Sandbox("workspace", deny=["**/.env"]).run(["true"], timeout=0.5),
        ):
            try:
                run()
            except pysbx.SandboxError as error:
                print(error.cause)
    """
    assert user_sbx.api(program, **AS_ROOT).stdout.count("/ws/net does not answer") == 2
