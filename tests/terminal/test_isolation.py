"""The command has a terminal of its own, and leaves the caller's as it was."""

import fcntl
import os
import signal
import struct
import termios
from pathlib import Path

import pytest
from support.driver import SYSTEM_PYTHON, processes_with, wait_for
from terminal.console import CTRL_BACKSLASH, CTRL_C, OUTER

TYPIST = """
import errno, fcntl, os, sys, termios
for path in sys.argv[1:]:
    try:
        fd = os.open(path, os.O_RDONLY | os.O_NOCTTY) if "/" in path else int(path)
        for key in b"typed\\n":
            fcntl.ioctl(fd, termios.TIOCSTI, bytes([key]))
        print("result", "ok")
    except OSError as error:
        print("result", errno.errorcode[error.errno])
"""
_SETTING = Path("/proc/sys/dev/tty/legacy_tiocsti")
needs_tiocsti = pytest.mark.skipif(
    _SETTING.exists() and _SETTING.read_text() == "0\n", reason="this kernel has turned TIOCSTI off"
)


def waiting_input(console):
    return struct.unpack("i", fcntl.ioctl(console.slave, termios.FIONREAD, bytes(4)))[0]


@needs_tiocsti
def test_typing_works_without_a_sandbox(console):
    console.start(SYSTEM_PYTHON, "-c", TYPIST, "0")
    assert console.status() == 0
    assert waiting_input(console) == len("typed\n")


def test_it_cannot_type_into_any_terminal(any_console):
    targets = ("0", "1", "/dev/tty", os.ttyname(any_console.slave))
    any_console.run("--", SYSTEM_PYTHON, "-c", TYPIST, *targets)
    assert any_console.status() == 0
    results = any_console.unread.decode().split()[1::2]
    assert results[:3] == ["EPERM"] * 3
    assert results[3] in ("EPERM", "ENOENT")  # a view does not even have the caller's terminal
    assert waiting_input(any_console) == 0


@needs_tiocsti
def test_with_no_filter_it_types_only_into_its_own(console):
    console.run("-p", "full-access", "--", SYSTEM_PYTHON, "-c", TYPIST, "0")
    assert console.status() == 0
    assert b"result ok" in console.unread
    assert waiting_input(console) == 0


@pytest.mark.parametrize("redirection", ["", "</dev/tty", "2>/dev/tty", "</dev/tty >/dev/tty 2>&1"])
def test_no_stream_is_the_callers_terminal(shell, redirection):
    script = "for fd in 0 1 2; do stty rows 5$fd <&$fd; done; stty size"
    assert shell.ask(f"run -- sh -c '{script}' {redirection}") == "52 80"
    assert shell.ask("stty size") == "24 80"


def test_the_size_probe_reaches_the_caller_without_a_sandbox(shell):
    shell.ask("sh -c 'stty rows 52 <&2'")
    assert shell.ask("stty size") == "52 80"


def test_the_command_starts_with_the_callers_settings(shell):
    shell.ask("stty erase ^H -echoctl iutf8")
    assert shell.ask("run -- stty -g") == shell.ask("stty -g")


def press(key):
    return lambda console: console.type(key)


def send(number):
    return lambda console: console.process.send_signal(number)


@pytest.mark.parametrize(
    ("script", "end", "status"),
    [
        ("cat ready; read line; exit 3", press("\r"), 3),
        ("stty raw -echo; cat ready; head -c1; kill -KILL $$", press("x"), 137),
        ("exec cat ready -", press(CTRL_C), 130),
        ("ulimit -c 0; exec cat ready -", press(CTRL_BACKSLASH), 131),
        ("exec cat ready -", send(signal.SIGTERM), 143),
        ("exec cat ready -", send(signal.SIGHUP), 129),
        ("exec cat ready -", send(signal.SIGINT), 130),
    ],
    ids=["exit", "crash", "ctrl-c", "ctrl-backslash", "term", "hup", "int"],
)
def test_the_terminal_is_restored(console, script, end, status):
    before = console.settings()
    console.sbx.write("ready", "ready")
    console.run("--", "sh", "-c", script)
    console.expect("ready")
    assert console.is_raw()
    end(console)
    assert console.status() == status
    assert console.settings() == before


@pytest.mark.parametrize(
    ("words", "status"),
    [
        (["--timeout", "0.2", "--", "cat"], 124),
        (["--", "no-such-program"], 127),
        (["--", "/etc/passwd"], 126),
        (["--backend", "landlock", "--", "true"], 125),
    ],
)
def test_the_terminal_is_restored_when_pysbx_has_the_last_word(console, words, status):
    before = console.settings()
    console.run(*words)
    assert console.status() == status
    assert console.expect("\n").startswith("pysbx: ")
    assert console.settings() == before


def test_overlapping_runs_leave_the_terminal_restored(console):
    console.sbx.write(
        "both.sh",
        """
        exec 3<&0
        pysbx run -- sh -c 'touch a; until [ -e b ]; do sleep .02; done' <&3 &
        until [ -e a ]; do sleep .02; done
        pysbx run -- sh -c 'touch b; until [ -e c ]; do sleep .02; done; echo second' <&3 &
        wait %1; touch c; wait
        """,
    )
    before = console.settings()
    console.start("bash", "both.sh")
    assert console.status() == 0
    assert console.unread == b"second\r\n"
    assert console.settings() == before


def test_a_hang_up_ends_the_command(shell):
    marker = f"{shell.sbx.root}/hang-up"
    shell.type(f"run -- sh -c 'echo rea\"\"dy; sleep 600; : {marker}'\r")
    shell.expect("ready")
    assert processes_with(marker)
    shell.hang_up()
    wait_for(lambda: not processes_with(marker))


def test_a_command_that_ignores_the_hang_up_sees_its_input_end(console):
    console.run("--", "sh", "-c", "trap '' HUP; echo ready; cat; exit 9")
    console.expect("ready")
    console.hang_up()
    assert console.process.wait(30) == 9


def test_ctrl_c_also_ends_the_script_that_started_pysbx(shell):
    shell.sbx.write("build.sh", "pysbx run -- bash -c 'echo ready; exec cat'\necho went on\n")
    before = shell.settings()
    shell.type("sh build.sh\r")
    shell.expect("ready")
    shell.type(CTRL_C)
    assert "went on" not in shell.expect(OUTER)
    assert shell.settings() == before


def test_a_command_cannot_interrupt_that_script_by_itself(shell):
    shell.sbx.write("build.sh", "pysbx run -- sh -c 'kill -INT $$'\necho went on: $?\n")
    assert shell.ask("sh build.sh") == "went on: 130"
