"""What `pysbx run` says of how a command ended, and when it says it."""

import platform

import pytest
from support.driver import SYSTEM_PYTHON


def said(done):
    return [line[7:] for line in done.stderr.splitlines() if line.startswith("pysbx: ")]


@pytest.mark.parametrize(
    ("script", "counts"),
    [
        ("touch ../out/a", {"failure": 1, "always": 1, "never": 0}),
        ("touch ../out/a 2>&1 | tail", {"failure": 0, "always": 1, "never": 0}),
    ],
)
def test_hints_are_printed_when_asked_for(user_sbx, script, counts):
    runs = {when: user_sbx.sh(script, "--hints", when) for when in counts}
    assert {when: len(said(done)) for when, done in runs.items()} == counts
    assert len({done.stdout for done in runs.values()}) == 1


def test_hints_always_in_a_session_and_from_a_file(user_sbx):
    run = "pysbx run --hints always {} -- sh -c 'touch ../out/a 2>&1 | tail' >log"
    try:
        for options in ("", "--session s"):
            assert len(said(user_sbx.host("sh", "-c", run.format(options)))) == 1
    finally:
        user_sbx.pysbx("session", "stop", "s")


def test_hints_never_keeps_the_report_and_the_timeout(user_sbx):
    assert user_sbx.report("--hints", "never", "--", "touch", "../out/a")["hints"]
    done = user_sbx.sh("sleep 30", "--hints", "never", "--timeout", "0.05")
    assert said(done) == ["timed out after 0.05 s"]
    done = user_sbx.sh("true", "--hints", "often")
    assert (done.returncode, "failure" in done.stderr) == (125, True)


@pytest.mark.parametrize(("ending", "added"), [("x", "\n"), ("x\n", ""), ("x\n\033[0m", "")])
def test_a_hint_starts_on_a_line_of_its_own(user_sbx, ending, added):
    done = user_sbx.run("--", "sh", "-c", 'touch ../out/a; printf %s "$0" >&2; false', ending)
    assert f"{ending}{added}pysbx: " in done.stderr


def test_nothing_is_added_where_there_is_no_hint(user_sbx):
    assert user_sbx.sh("printf x >&2; false").stderr == "x"


@pytest.mark.parametrize(
    ("option", "statement"),
    [
        (["--max-process-memory", "64M"], "bytearray(2**27)"),
        (["--max-file-size", "1K"], "with open('a', 'w') as file: file.write('a' * 2000)"),
        (["--tmp-size", "4K"], "with open('/tmp/a', 'w') as file: file.write('a' * 20000)"),
        (["--max-processes", "1"], "import os; os.spawnl(os.P_WAIT, '/bin/true', 'true')"),
    ],
)
def test_a_limit_that_only_fails_a_call_is_named(user_sbx, option, statement):
    command = ("--private-tmp", "--", SYSTEM_PYTHON, "-ISc", statement)
    [hint] = said(user_sbx.run(*option, *command))
    assert hint.endswith(f"met the limit of {option[0]}")
    user_sbx.run(*command, check=True)


def test_a_limit_that_is_not_set_is_not_blamed(user_sbx):
    assert said(user_sbx.sh("echo MemoryError >&2; false", "--max-file-size", "1K")) == []


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the program is for i386")
def test_a_32_bit_program(user_sbx):
    user_sbx.write("exit.s", ".globl _start\n_start: movl $1, %eax; xorl %ebx, %ebx; int $0x80\n")
    user_sbx.host("gcc", "-nostdlib", "-static", "exit.s", "-o", "exit", check=True)
    if user_sbx.host("./exit").returncode:
        pytest.skip("this kernel has no 32-bit calls")
    for script in ("ulimit -c 0; exec ./exit", "ulimit -c 0; ./exit || exit 2"):
        [hint] = said(user_sbx.sh(script))
        assert "32-bit" in hint


def test_a_server_that_was_ended_is_mentioned_and_a_session_keeps_it(user_sbx):
    start, check = "setsid sleep 300 >/dev/null 2>&1 & echo $! >pid", "kill -0 $(cat pid)"
    [hint] = user_sbx.report("--", "sh", "-c", start)["hints"]
    assert said(user_sbx.sh(start, check=True)) == [hint["message"]]
    assert hint["options"][0] == "--session"
    assert said(user_sbx.sh(start, "--hints", "never")) == []
    try:
        assert said(user_sbx.sh(start, *hint["options"], check=True)) == []
        user_sbx.sh(check, *hint["options"], check=True)
    finally:
        user_sbx.pysbx("session", "stop", hint["options"][1])


def test_a_helper_that_ends_with_its_parent_is_not_mentioned(user_sbx):
    script = "mkfifo pipe; cat pipe & exec 3>pipe"
    assert user_sbx.sh(script, check=True).stderr == ""


def test_a_server_is_not_mentioned_after_a_timeout(user_sbx):
    done = user_sbx.sh("sleep 300 & sleep 300", "--timeout", "0.1")
    assert said(done) == ["timed out after 0.1 s"]
