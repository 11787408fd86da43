"""pysbx as a job of the caller's shell: suspended, in the background, and in pipelines."""

import os
import signal

import pytest
from support.driver import processes_with, wait_for
from terminal.console import CTRL_C, CTRL_D, CTRL_Z, INNER, INNER_BASH, OUTER, is_stopped

READER = """bash -c 'echo rea""dy >&2; exec cat -n'"""
UNTIL_GO = "until [ -e go ]; do sleep .02; done"


def start_in_background(shell, line):
    shell.ask(line + " &")
    return int(shell.ask("echo $!"))


def test_ctrl_z_and_fg(any_console):
    shell = any_console.start_shell()
    before = shell.settings()
    shell.type(f"run -- {READER}\r")
    shell.expect("ready")
    for number in (1, 2):
        shell.type(CTRL_Z)
        assert "Stopped" in shell.expect(OUTER)
        assert shell.settings() == before
        shell.type("fg\r")
        wait_for(shell.is_raw)
        shell.type("line\r")
        shell.expect(f"{number}\tline")
    shell.type(CTRL_D)
    shell.expect(OUTER)
    assert shell.ask("echo $?") == "0"


def test_ctrl_z_and_bg_leave_the_keyboard_to_the_shell(shell):
    shell.sbx.write("job.sh", "echo ready; read line <go; echo finished\n")
    os.mkfifo(shell.sbx.workspace / "go")
    os.chmod(shell.sbx.workspace / "go", 0o666)
    shell.sbx.host("true")  # hands the files over
    shell.type("run -- sh job.sh\r")
    shell.expect("ready")
    shell.type(CTRL_Z)
    shell.expect(OUTER)
    shell.ask("bg")
    assert shell.ask("echo $((6 * 7))") == "42"
    assert not shell.is_raw()
    assert shell.ask("echo >go; wait %1; echo $?").splitlines()[0] == "finished"


def test_ctrl_z_stops_the_script_that_started_pysbx_too(shell):
    shell.sbx.write("build.sh", f"pysbx run -- {READER}\necho went on\n")
    shell.type("sh build.sh\r")
    shell.expect("ready")
    launcher = shell.foreground()
    shell.type(CTRL_Z)
    assert "Stopped" in shell.expect(OUTER)
    assert is_stopped(launcher)
    shell.type("fg\r")
    wait_for(shell.is_raw)
    shell.type(CTRL_D)
    shell.expect("went on")


def test_suspending_the_shell_inside(shell):
    shell.type(f"run -- {INNER_BASH}\r")
    shell.expect("\n" + INNER)
    shell.type("suspend\r")
    assert "Stopped" in shell.expect(OUTER)
    shell.type("fg\r")
    shell.expect("\n" + INNER)
    assert shell.ask("echo $PYSBX_SANDBOX", INNER) == "1"


def test_ctrl_z_with_no_shell_to_return_to_does_not_hang(console):
    console.run("--", "bash", "-c", "echo ready; exec cat -n")
    console.expect("ready")
    console.type(CTRL_Z)
    console.expect(r"\^Z")
    console.type("still here\r")
    console.expect("1\tstill here")


def test_raw_mode_returns_after_a_sigstop(shell):
    shell.type(f"run -- {READER}\r")
    shell.expect("ready")
    os.kill(shell.foreground(), signal.SIGSTOP)
    shell.expect(OUTER)
    assert not shell.is_raw()
    shell.type("fg\r")
    wait_for(shell.is_raw)
    shell.type("line\r")
    shell.expect("1\tline")


def test_a_background_job_prints_and_leaves_the_terminal_alone(shell):
    before = shell.settings()
    start_in_background(shell, f"run -- sh -c 'touch up; {UNTIL_GO}; seq 2; exit 5'")
    wait_for((shell.sbx.workspace / "up").exists)
    assert shell.settings() == before
    shell.type("touch go; wait $!; echo status $?\r")
    assert "\r\n1\r\n2\r\n" in shell.expect("status 5")


@pytest.mark.parametrize("command", ["cat -n", "sh -c 'stty -echo; cat -n'"])
def test_a_background_job_stops_for_the_terminal_until_fg(shell, command):
    launcher = start_in_background(shell, f"run -- {command}")
    wait_for(lambda: is_stopped(launcher))
    assert "Stopped" in shell.ask("jobs")
    shell.type("fg\r")
    wait_for(shell.is_raw)
    shell.type("line\r")
    shell.expect("1\tline")
    shell.type(CTRL_D)
    shell.expect(OUTER)
    assert not shell.is_raw()


def test_fg_of_a_running_job_gives_it_ctrl_c(shell):
    launcher = start_in_background(shell, "run -- bash -c ': >up; exec sleep 600'")
    wait_for((shell.sbx.workspace / "up").exists)
    shell.type("fg\r")
    wait_for(lambda: shell.foreground() == launcher)
    shell.type(CTRL_C)
    shell.expect(OUTER)
    assert shell.ask("echo $?") == "130"


def test_kill_ends_a_suspended_job(shell):
    marker = f"{shell.sbx.root}/suspended"
    shell.type(f"run -- {READER} {marker}\r")
    shell.expect("ready")
    shell.type(CTRL_Z)
    shell.expect(OUTER)
    assert processes_with(marker)
    shell.ask("kill %1")
    wait_for(lambda: not processes_with(marker))


def test_a_neighbour_in_a_pipeline_keeps_the_keyboard(shell):
    pager = "{ read first; echo got $first; read key </dev/tty; echo pager $key; touch go; cat; }"
    shell.type(f"run -- sh -c 'echo one; {UNTIL_GO}; echo two' | {pager}\r")
    shell.expect("got one")
    assert not shell.is_raw()
    shell.type("q\r")
    shell.expect("pager q\r\ntwo\r\n" + OUTER)


def test_the_head_of_a_pipeline_gets_the_keyboard_when_it_reads(shell):
    shell.type(f"run -- {READER} | tr a-z A-Z\r")
    shell.expect("ready")
    wait_for(shell.is_raw)
    shell.type("shout\r" + CTRL_D)
    assert "1\tSHOUT\r\n" in shell.expect(OUTER)  # the echo may come before or after it
    assert not shell.is_raw()


def test_a_password_prompt_in_the_middle_of_a_pipeline(shell):
    prompt = 'read -rsp "pass""word: " word </dev/tty; cat; echo ${#word}'
    shell.type(f"echo data | run -- bash -c '{prompt}' | cat\r")
    shell.expect("password: ")
    wait_for(shell.is_raw)
    shell.type("hunter2\r")
    assert shell.expect(OUTER) == "data\r\n7\r\n" + OUTER


def test_ctrl_z_fg_and_ctrl_c_reach_a_whole_pipeline(shell):
    shell.type("""run -- bash -c 'echo rea""dy; exec sleep 600' | cat\r""")
    shell.expect("ready")
    launcher = shell.foreground()
    shell.type(CTRL_Z)
    assert "Stopped" in shell.expect(OUTER)
    shell.type("fg\r")
    wait_for(lambda: shell.foreground() == launcher and not is_stopped(launcher))
    shell.type(CTRL_C)
    shell.expect(OUTER)
    assert shell.ask("echo ${PIPESTATUS[0]}") == "130"


def test_ctrl_z_with_every_stream_redirected(shell):
    marker = f"{shell.sbx.root}/redirected"
    shell.type(f"run -- bash -c ': >up; exec -a {marker} sleep 600' </dev/null >log 2>&1\r")
    (command,) = wait_for(lambda: processes_with(f"{marker}\0" + "600"))
    shell.type(CTRL_Z)
    assert "Stopped" in shell.expect(OUTER)
    wait_for(lambda: is_stopped(command))
    shell.type("fg\r")
    wait_for(lambda: not is_stopped(command))
    shell.type(CTRL_C)
    shell.expect(OUTER)
    assert shell.ask("echo $?") == "130"


def test_a_reader_that_leaves_ends_the_command(shell):
    assert shell.ask("run -- yes | head -1; echo ${PIPESTATUS[0]}") == "y\n141"
    assert shell.ask("run -- sh -c 'yes >&2' 2>&1 | head -1").splitlines()[0] == "y"
