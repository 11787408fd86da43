"""Redirected streams stay separate and byte-exact, and the terminal's lose nothing."""

import os
import random
import subprocess
import tty

import pytest
from support.driver import SYSTEM_PYTHON, wait_for
from terminal.console import CTRL_D, OUTER

OUT, ERR = (random.Random(seed).randbytes(300_000) for seed in (1, 2))
WHICH_ARE_TERMINALS = "import os; open('which', 'w').write(str([*filter(os.isatty, range(3))]))"


@pytest.mark.parametrize(
    ("redirection", "terminals"),
    [
        ("", [0, 1, 2]),
        ("</dev/null", [1, 2]),
        (">out", [0, 2]),
        ("2>err", [0, 1]),
        (">out 2>err", [0]),
        ("</dev/null >out", [2]),
        ("</dev/null >out 2>err", []),
    ],
)
def test_only_what_was_a_terminal_is_one(shell, redirection, terminals):
    shell.ask(f'run -- {SYSTEM_PYTHON} -ISc "{WHICH_ARE_TERMINALS}" {redirection}')
    assert (shell.sbx.workspace / "which").read_text() == str(terminals)


def test_redirected_outputs_are_exact_while_the_terminal_is_in_use(any_console):
    sbx = any_console.sbx
    sbx.write("a", OUT)
    sbx.write("b", ERR)
    script = "cat a; echo shown >/dev/tty; cat b >&2"
    with open(sbx.outside / "out", "wb") as out, open(sbx.outside / "err", "wb") as err:
        any_console.run("--", "sh", "-c", script, stdout=out, stderr=err)
    assert any_console.status() == 0
    assert any_console.unread == b"shown\r\n"
    assert (sbx.outside / "out").read_bytes() == OUT
    assert (sbx.outside / "err").read_bytes() == ERR


def test_piped_input_is_exact(shell):
    shell.sbx.write("a", OUT)
    assert shell.ask("cat a | run -- cat | cmp - a; echo $?") == "0"


def test_streams_are_exact_with_no_terminal(user_sbx):
    user_sbx.write("b", ERR)
    done = user_sbx.sh("cat; cat b >&2", input=OUT, text=False)
    assert (done.stdout, done.stderr) == (OUT, ERR)


def test_merged_streams_keep_their_order(user_sbx):
    script = "for n in $(seq 500); do echo $n; echo $n >&2; done"
    done = user_sbx.sh(script, stderr=subprocess.STDOUT)
    assert done.stdout.split() == [str(n // 2) for n in range(2, 1002)]


def test_a_slow_reader_of_a_non_blocking_stderr_gets_everything(user_sbx):
    user_sbx.write("b", ERR)
    reader, writer = os.pipe()
    os.set_blocking(writer, False)
    process = user_sbx.popen("--", "sh", "-c", "touch up; cat b >&2", stderr=writer)
    os.close(writer)
    wait_for((user_sbx.workspace / "up").exists)
    with open(reader, "rb") as file:
        assert file.read() == ERR
    assert process.wait(30) == 0


@pytest.mark.parametrize("redirection", ["", "</dev/null"])
def test_all_output_is_shown_before_the_exit(console, redirection):
    console.start("sh", "-c", f"exec pysbx run -- seq 30000 {redirection}")
    assert console.status() == 0
    # A line's end may be split between two reads, which shows the same.
    shown = console.unread.replace(b"\r\r\n", b"\r\n")
    assert shown == b"".join(b"%d\r\n" % n for n in range(1, 30001))


def test_a_raw_program_gets_and_shows_every_byte(console):
    everything = bytes(range(256)) * 200
    console.sbx.write("a", everything + b"\n\r\n\n")
    script = f"stty raw -echo -iexten; printf ready; head -c {len(everything)} >typed; cat a"
    console.run("--", "sh", "-c", script)
    console.expect("ready")
    with open(console.master, "wb", closefd=False) as keyboard:
        keyboard.write(everything)
    assert console.status() == 0
    assert (console.sbx.workspace / "typed").read_bytes() == everything
    assert console.unread == everything + b"\n\r\n\n"


def test_a_terminal_that_is_raw_already_stays_so(console):
    tty.setraw(console.slave)
    before = console.settings()
    console.run("--", "seq", "2")
    assert console.status() == 0
    assert (console.unread, console.settings()) == (b"1\n2\n", before)


def test_lines_and_ctrl_d_typed_ahead_arrive(console):
    console.type("one\rtwo\r" + CTRL_D)
    console.expect("two\r\n")
    console.run("--", "sh", "-c", "cat >typed")
    assert console.status() == 0
    assert (console.sbx.workspace / "typed").read_text() == "one\ntwo\n"


@pytest.mark.parametrize(
    "line",
    [
        "run -- sh -c 'head -1' </dev/tty >out 2>&1",
        "run -- sh -c 'head -1 </dev/tty >out' </dev/null >/dev/tty 2>&1",
    ],
)
def test_a_terminal_opened_in_one_direction_only(shell, line):
    shell.type(line + "\r")
    wait_for(shell.is_raw)
    shell.type("word\r")
    shell.expect("word\r\n" + OUTER)
    assert (shell.sbx.workspace / "out").read_text() == "word\n"


def test_a_terminal_that_is_not_the_controlling_one(console):
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), console.slave)
    before = console.settings()
    words = ("--", "sh", "-c", "echo ready; head -1 </dev/tty | tr a-z A-Z")
    console.process = console.sbx.popen(*words, start_new_session=True, **streams)
    console.expect("ready")
    console.type("word\r")
    assert console.status() == 0
    assert b"WORD" in console.unread
    assert console.settings() == before


def test_a_size_limit_holds_for_a_stderr_that_is_a_file(user_sbx):
    log = user_sbx.write("log")
    with open(log, "wb") as stderr:
        user_sbx.run("--max-file-size", "4K", "--", "sh", "-c", "seq 9999 >&2", stderr=stderr)
    written, _, said = log.read_bytes().partition(b"pysbx: ")
    assert (len(written.removesuffix(b"\n")), b"--max-file-size" in said) == (4096, True)
    assert "allow it with" in user_sbx.sh("touch ../out/file", "--max-file-size", "4K").stderr
