"""bash and vim behave inside as they do without a sandbox."""

import shlex

import pytest
from support.driver import wait_for
from terminal.console import CTRL_C, CTRL_D, CTRL_Z, ESCAPE, INNER, INNER_BASH, OUTER

VIM = "vim -u NONE -i NONE -n -N"
# The quotes keep the echo of the line from passing for its output.
READER = """sh -c 'echo rea""dy; exec cat -n'"""


def use_bash(console):
    assert "job control" not in console.expect(INNER)

    console.type(READER + "\r")
    console.expect("ready")
    console.type(CTRL_C)
    console.expect(INNER)
    assert console.ask("echo $?", INNER) == "130"

    console.type(READER + "\r")
    console.expect("ready")
    console.type(CTRL_Z)
    assert "Stopped" in console.expect(INNER)
    console.type("fg\rback\r")
    console.expect("1\tback")
    console.type(CTRL_D)
    console.expect(INNER)

    assert console.ask("stty size", INNER) == "24 80"
    console.resize(33, 111)
    wait_for(lambda: console.ask("stty size", INNER) == "33 111")

    console.type("head -1 </dev/tty | tr a-z A-Z >/dev/tty\rsecret\r")
    console.expect("SECRET\r\n" + INNER)
    assert console.ask("echo again >/dev/stderr", INNER) == "again"
    assert console.ask("tty", INNER).startswith("/dev/pts/")
    console.type("exit 7\r")
    assert console.status() == 7


def test_bash_without_a_sandbox(console):
    console.start(*shlex.split(INNER_BASH))
    use_bash(console)


def test_bash(any_console):
    before = any_console.settings()
    any_console.run("--", *shlex.split(INNER_BASH))
    use_bash(any_console)
    assert any_console.settings() == before


@pytest.mark.parametrize(
    "options", ["-p minimal", "-p read-only", "-p full-access", "-p full-access --network off"]
)
def test_bash_under_each_profile(console, options):
    console.run(*options.split(), "--", *shlex.split(INNER_BASH))
    use_bash(console)


def test_bash_with_its_line_editor(console):
    console.run("--", "env", f"PS1={INNER}", "bash", "--norc", "-i")
    console.expect(INNER)
    console.type("cho $((6 * 7))\x01e\r")  # Ctrl-A goes to the start of the line
    console.expect("42\r\n")
    console.type("exit 3\r")
    assert console.status() == 3


def test_vim_edits_resizes_and_suspends(any_console):
    shell = any_console.start_shell()
    before = shell.settings()
    shell.type(f"run -- {VIM} notes.txt\r")
    shell.expect(r"\[New\]")
    shell.type(f"ifirst{ESCAPE}:try | echo 6 * 7000 | sleep 600 | catch | echo 7 * 8000 | endtry\r")
    shell.expect("42000")
    shell.type(CTRL_C)
    shell.expect("56000")
    shell.type("\r")

    shell.resize(30, 100)
    shell.expect(r"\x1b\[29;1H~")  # it draws the rows that are new
    shell.type(CTRL_Z)
    assert "Stopped" in shell.expect(OUTER)
    assert shell.settings() == before

    shell.resize(40, 120)
    shell.type("fg\r")
    shell.expect("first")
    shell.type(f":put =&lines . 'x' . &columns\roend{ESCAPE}:wq\r")
    shell.expect(OUTER)
    assert shell.ask("echo $?") == "0"
    assert (shell.sbx.workspace / "notes.txt").read_text() == "first\n40x120\nend\n"
    assert shell.settings() == before


def test_vim_as_a_job_of_the_bash_inside(console):
    console.run("--", *shlex.split(INNER_BASH))
    console.expect(INNER)
    console.type(f"{VIM} notes.txt\r")
    console.expect(r"\[New\]")
    console.type(f"ikept{ESCAPE}{CTRL_Z}")
    assert "Stopped" in console.expect(INNER)
    console.type("fg\r")
    console.expect("kept")
    console.type(":wq\r")
    console.expect(INNER)
    assert (console.sbx.workspace / "notes.txt").read_text() == "kept\n"


def test_vim_at_the_end_of_a_pipeline(shell):
    shell.type(f"echo piped | tr a-z A-Z | run -- {VIM} -\r")
    shell.expect("PIPED")
    shell.type(":wq notes.txt\r")
    shell.expect(OUTER)
    assert (shell.sbx.workspace / "notes.txt").read_text() == "PIPED\n"
