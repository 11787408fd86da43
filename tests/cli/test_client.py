"""The `pysbx` executable. Most tests in test_sessions.py go through its client too."""

import json
import os
import shutil
import signal
import subprocess

import pytest
from support.driver import processes_with, wait_for
from terminal.console import is_stopped

DEV = ("--session", "dev")
NO_PYTHON = "reinstall pysbx"


@pytest.fixture
def sbx(user_sbx):
    yield user_sbx
    user_sbx.pysbx("session", "stop", "dev")


@pytest.fixture
def lone(sbx):
    """A copy of the executable that has no Python to start, so that only a session can serve it."""
    copy = shutil.copy(sbx.install.pysbx, sbx.outside)
    return lambda *words, **keywords: sbx.host(copy, "run", *words, **keywords)


def owner_of(sbx):
    (session,) = json.loads(sbx.pysbx("session", "list", "--json").stdout)["sessions"]
    return session["pid"]


def test_a_rich_policy_is_served_with_no_python_and_each_callers_variables(sbx, lone):
    profile = sbx.write(sbx.outside / "rich.toml", 'extends = "agent"\nmax_file_size = "1M"')
    options = ("--session=dev", "-p", profile, "--allow-domain", "example.org", "--timeout", "60")
    sbx.git("init", "-q")
    assert NO_PYTHON in lone(*options, "true").stderr
    sbx.sh("true", *options, env={"FIRST": "1"}, check=True)
    script = 'echo "$FIRST$K$MY_TOKEN" ${#LONG} $(umask); touch /etc/x'
    variables = {"K": "é", "LONG": "x" * 100_000, "MY_TOKEN": "secret"}
    done = lone(*options, "sh", "-c", script, env=variables, umask=0o027)
    assert (done.returncode, done.stdout) == (1, "é 100000 0027\n")
    assert "pysbx: " in done.stderr
    assert NO_PYTHON not in done.stderr


def test_a_profile_that_has_changed_is_compared_again(sbx, lone):
    profile = sbx.write(sbx.outside / "own.toml", 'deny = ["a"]')
    sbx.sh("true", *DEV, "-p", profile, check=True)
    lone(*DEV, "-p", profile, "true", check=True)
    profile.write_text('deny = ["a", "b"]')
    assert "another policy" in sbx.run(*DEV, "-p", profile, "true").stderr


def test_the_same_options_with_another_home_are_compared_again(sbx):
    sbx.env["XDG_STATE_HOME"] = str(sbx.home / "state")
    sbx.run(*DEV, "-d", "~/key", "true", check=True)
    done = sbx.run(*DEV, "-d", "~/key", "true", env={"HOME": sbx.outside})
    assert "another policy" in done.stderr


def test_a_call_with_no_policy_joins_the_session_of_its_workspace_as_it_is(sbx, lone):
    del sbx.env["PYSBX_PROFILE"]  # which would give every call a policy
    sbx.write("key", "secret")
    sbx.env["PYSBX_SESSION"] = "dev"
    sbx.sh("echo kept >/tmp/note", "-d", "key", "--private-tmp", check=True)
    for done in (lone("cat", "/tmp/note", "key"), sbx.sh("cat /tmp/note key", "--report", "r")):
        assert (done.returncode, done.stdout) == (1, "kept\n")
    assert "differs in workspace" in sbx.run("true", cwd=sbx.outside).stderr
    assert "another policy" in sbx.run("true", env={"PYSBX_PROFILE": "read-only"}).stderr
    assert sbx.run("cat", "key", env={"PYSBX_SESSION": ""}).stdout == "secret"


def test_a_link_to_the_workspace_is_followed_afresh(sbx):
    del sbx.env["PYSBX_PROFILE"]  # which would give every call a policy
    (link := sbx.home / "current").symlink_to(sbx.workspace)
    for options in ((), ("-d", "key")):
        sbx.run(*DEV, "-C", sbx.workspace, "-d", "key", "true", check=True)
        link.unlink()
        link.symlink_to(sbx.workspace)
        sbx.run(*DEV, "-C", link, *options, "true", check=True)
        link.unlink()
        link.symlink_to(sbx.outside)
        assert "differs in workspace" in sbx.run(*DEV, "-C", link, *options, "true").stderr


def test_the_next_call_is_told_what_a_killed_one_was_not(sbx):
    del sbx.env["PYSBX_PROFILE"]  # which would give every call a policy
    secret, marker = sbx.write("secret"), f"sleep 300 # {sbx.root}"
    sbx.sh("true", *DEV, "-d", "secret", check=True)
    call = sbx.popen(*DEV, "sh", "-c", f"echo up; {marker}")
    assert call.stdout.readline() == "up\n"
    sbx.write("new").replace(secret)
    call.kill()
    wait_for(lambda: not processes_with(marker))
    assert "was replaced" in sbx.run(*DEV, "true").stderr


def test_a_thread_that_cannot_start_does_not_lock_the_session(sbx):
    sbx.sh("true", *DEV, check=True)
    limit = ("prlimit", f"--pid={owner_of(sbx)}")
    sbx.host(*limit, "--nproc=1:", check=True)
    assert sbx.run(*DEV, "echo", "ran", check=True).stdout == "ran\n"
    assert sbx.run(*DEV, "echo", "again", check=True).stdout == "again\n"


def test_what_the_owner_declines_runs_once_all_the_same(sbx):
    sbx.options = DEV
    sbx.sh("true", "-p", "workspace", check=True)
    twice = sbx.sh("echo a >>log", "-p", "minimal", "-p", "workspace", check=True)
    assert twice.stderr.count("are dropped") == 1
    sbx.host("sh", "-c", 'pysbx run --session dev sh -c "echo b >>log" <&-', check=True)
    assert (sbx.workspace / "log").read_text().split() == ["a", "b"]
    assert sbx.run("--help", check=True).stdout.count("usage:") == 1
    assert sbx.run("--netwrk", "true").stderr.count("unknown option") == 1


def test_an_option_of_the_commands_own_names_no_session(sbx):
    sbx.sh("touch /tmp/mark", *DEV, "--private-tmp", check=True)
    sbx.options = ["--private-tmp"]
    assert sbx.run("sh", "-c", "ls /tmp", "sh", *DEV, check=True).stdout == ""


def test_a_client_in_a_sandbox_is_not_served(sbx, lone):
    sbx.sh("true", *DEV, check=True)
    lone(*DEV, "true", check=True)
    for options in (["--network", "off"], []):
        open_files = ("--allow-socket", "*", "-p", "full-access", *options)
        done = sbx.run(*open_files, "--", sbx.outside / "pysbx", "run", *DEV, "echo", "served")
        assert (done.stdout, NO_PYTHON in done.stderr) == ("", True)


def test_the_caller_stops_and_continues_with_its_command(sbx):
    sbx.host("sh", "-c", "trap '' TSTP TERM; pysbx run --session dev true", check=True)
    marker = f"while :; do sleep .01; done # {sbx.root}"
    call = sbx.popen(*DEV, "sh", "-c", f"echo up; {marker}", process_group=0)
    assert call.stdout.readline() == "up\n"
    command = next(pid for pid in processes_with(marker) if pid != call.pid)
    call.send_signal(signal.SIGTSTP)
    wait_for(lambda: is_stopped(call.pid) and is_stopped(command))
    call.send_signal(signal.SIGCONT)
    wait_for(lambda: not is_stopped(command))
    call.send_signal(signal.SIGTERM)
    assert call.wait(60) == 128 + signal.SIGTERM


@pytest.mark.parametrize("victim", ["client", "owner"])
def test_killing_either_end_ends_the_command(sbx, victim):
    marker = f"sleep 300 # {sbx.root}"
    sbx.sh("true", *DEV, check=True)
    call = sbx.popen(*DEV, "sh", "-c", f"echo up; {marker}")
    assert call.stdout.readline() == "up\n"
    os.kill(call.pid if victim == "client" else owner_of(sbx), signal.SIGKILL)
    assert (call.wait(60), call.stdout.read()) == (-9 if victim == "client" else 137, "")
    wait_for(lambda: not processes_with(marker))


def test_a_signal_ends_a_client_whose_reader_has_stalled(sbx):
    sbx.sh("true", *DEV, check=True)
    call = sbx.popen(*DEV, "sh", "-c", "head -c 100000 /dev/zero; touch done")
    wait_for((sbx.workspace / "done").exists)
    wait_for(lambda: call.terminate() or call.poll() is not None)


def test_calls_leave_the_owner_no_descriptor_and_no_thread(sbx, lone):
    def held():
        return [len(os.listdir(f"/proc/{owner}/{kind}")) for kind in ("fd", "task")]

    sbx.sh("true", *DEV, check=True)
    owner = owner_of(sbx)
    lone(*DEV, "true", check=True)
    before = held()
    folder = os.open(sbx.workspace, os.O_RDONLY)
    assert "is a folder" in lone(*DEV, "true", stdin=folder).stderr
    os.close(folder)
    assert lone(*DEV, "no-such-program").returncode == 127
    assert lone(*DEV, "sh", "-c", "echo a; echo b >&2", stderr=subprocess.STDOUT).stdout == "a\nb\n"
    wait_for(lambda: all(now <= then for now, then in zip(held(), before, strict=True)))


def test_python_takes_nothing_from_the_folder_pythonpath_or_a_pth_file(sbx):
    venv = shutil.copytree(sbx.install.folder, sbx.outside / "my venv é", symlinks=True)
    (packages,) = venv.glob("lib/*/site-packages")
    planted = "import sys; sys.stdout.write('planted\\n')"
    sbx.write(packages / "a.pth", planted)
    for name in ("sitecustomize.py", "select.py", "rich/__init__.py", "pysbx/__init__.py"):
        sbx.write(name, planted)
    variables = {"PYTHONPATH": sbx.workspace}
    (link := sbx.home / "link").symlink_to(venv / "bin/pysbx")
    for words in (("run", "echo", "hi"), ("run", *DEV, "echo", "hi")):
        assert sbx.host(link, *words, env=variables, check=True).stdout == "hi\n"
    assert "planted" not in sbx.host(link, "explain", env=variables, check=True).stdout
    assert sbx.host(venv / "bin/python", "-c", "", env=variables).stdout.count("planted") >= 2
