"""The shortcut of `pysbx run --session`. Most tests in test_sessions.py take it too."""

import json
import os
import signal
from pathlib import Path

import pytest
from support.driver import children_of, processes_with, wait_for
from support.imports import watch_imports
from terminal.console import is_stopped

DEV = ("--session", "dev")


@pytest.fixture
def sbx(user_sbx):
    yield user_sbx
    user_sbx.pysbx("session", "stop", "dev")


def maker_of_deputies(sbx):
    (session,) = json.loads(sbx.pysbx("session", "list", "--json").stdout)["sessions"]
    own = Path(f"/proc/{session['pid']}/cmdline").read_bytes()
    children = children_of(session["pid"])
    (maker,) = [pid for pid in children if Path(f"/proc/{pid}/cmdline").read_bytes() == own]
    return maker


def test_a_deputy_serves_a_rich_policy_with_each_callers_variables_and_folder(sbx):
    profile = sbx.write(sbx.outside / "rich.toml", 'extends = "agent"\nmax_file_size = "1M"')
    options = ("--session=dev", "-p", profile, "--allow-domain", "example.org", "--timeout", "60")
    sbx.git("init", "-q")
    sbx.sh("true", *options, env={"FIRST": "1"}, check=True)
    script = f'echo "$FIRST$K" ${{#LONG}}; touch {sbx.outside}/x'
    variables = {"K": "é", "LONG": "x" * 100_000}
    done, before, after = watch_imports(
        sbx, *options, "-C", "../ws", script=script, env=variables, cwd=sbx.outside
    )
    assert (done.returncode, done.stdout) == (1, "é 100000\n")
    assert "allow it with" in done.stderr
    assert "pysbx.sessions.shortcut" in before
    assert not (before | after) & {"pysbx.cli.run", "re", "contextlib", "_pickle"}


def test_what_a_deputy_declines_runs_once_all_the_same(sbx):
    sbx.options = DEV
    sbx.sh("true", check=True)
    twice = sbx.sh("echo a >>log", "-p", "minimal", "-p", "workspace", check=True)
    assert twice.stderr.count("are dropped") == 1
    sbx.host("sh", "-c", 'pysbx run --session dev sh -c "echo b >>log" <&-', check=True)
    os.kill(wait_for(lambda: children_of(maker_of_deputies(sbx)))[-1], signal.SIGKILL)
    sbx.sh("echo c >>log", check=True)
    assert (sbx.workspace / "log").read_text().split() == ["a", "b", "c"]
    assert sbx.run("--help", check=True).stdout.count("usage:") == 1
    assert sbx.run("--netwrk", "true").stderr.count("unknown option") == 1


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


def test_a_killed_deputy_takes_its_command_along_and_none_outlives_the_session(sbx):
    marker = f"sleep 300 # {sbx.root}"
    sbx.sh("true", *DEV, check=True)
    maker = maker_of_deputies(sbx)
    (deputy,) = wait_for(lambda: len(pids := children_of(maker)) == 1 and pids)
    call = sbx.popen(*DEV, "sh", "-c", f"echo up; {marker}")
    assert call.stdout.readline() == "up\n"
    os.kill(deputy, signal.SIGKILL)
    assert (call.wait(60), call.stdout.read()) == (128 + signal.SIGKILL, "")
    wait_for(lambda: not processes_with(marker))
    left = {maker, *wait_for(lambda: children_of(maker))}
    sbx.pysbx("session", "stop", "dev", check=True)
    wait_for(lambda: not left & set(processes_with("pysbx.cli.deputy")))
