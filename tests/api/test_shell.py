"""`live.shell()`, with bash and with a plain sh."""

import os
import shutil
import subprocess
import sys
import threading
from pathlib import Path

import anyio
import pytest
from support.driver import processes_with, wait_for

import pysbx


@pytest.fixture(params=["bash", "sh"])
def shell(request, live, workspace):
    if request.param == "bash":
        return live.shell()
    shell = live.shell(extra_env={"PATH": "/nowhere"})
    shell.run(f"PATH={os.environ['PATH']}")
    return shell


def outcome(shell, command):
    done = shell.run(command, timeout=60)
    return done.returncode, done.stdout, done.stderr


def test_it_remembers(shell, workspace):
    shell.run("mkdir a; cd a; export K=1; L=2; f() { echo $K$L $PWD; }; false")
    assert outcome(shell, "echo $?; f; sh -c 'echo $K >&2'") == (0, f"1\n12 {workspace}/a\n", "1\n")


def test_awkward_commands(shell):
    shell.run("K=kept")
    assert outcome(shell, "printf a; printf b >&2; (exit 7)") == (7, "a", "b")
    assert outcome(shell, "cat; read line") == (1, "", "")
    assert outcome(shell, "") == outcome(shell, "# it's a comment") == (0, "", "")
    assert outcome(shell, "true & wait") == (0, "", "")
    assert outcome(shell, "cat <<'E'\n'!$K\\\nE\necho é") == (0, "'!$K\\\né\n", "")
    assert outcome(shell, f"echo {'a' * 200_000} | wc -c") == (0, "200001\n", "")
    assert shell.run(r"printf '\377\0'", text=False).stdout == b"\xff\0"
    for broken in ("echo 'a", "if true", "echo $(", "fi", "echo ${unset?}"):
        returncode, stdout, stderr = outcome(shell, broken)
        assert (returncode > 0, stdout, bool(stderr)) == (True, "", True), broken
    shell.run("exec >/dev/null 2>&1 <&-; echo() { :; }; printf() { :; }; PS1=prompt; set -x")
    assert shell.run("set +x; command echo $K").stdout == "kept\n"


def test_output_that_imitates_an_answer_is_only_output(shell, monkeypatch):
    monkeypatch.setattr("pysbx.api.shell_script.new_token", lambda: b"token")
    command = r"printf 'token:0:/\0' | tee /dev/stderr; sleep .05; (exit 3)"
    assert outcome(shell, command) == (3, "token:0:/\0", "token:0:/\0")


def test_after_exit_the_next_command_has_a_new_shell(live):
    shell = live.shell(extra_env={"K": "first"})
    assert outcome(shell, "K=second; echo bye; exit 3") == (3, "bye\n", "")
    assert outcome(shell, "echo $K; kill -9 $$") == (-9, "first\n", "")
    assert outcome(shell, "exec echo $K") == (0, "first\n", "")
    with pytest.raises(subprocess.CalledProcessError):
        shell.run("false", check=True)


def test_a_timeout_ends_the_command_and_spares_earlier_jobs(shell, nap):
    shell.run(f"K=kept; mkfifo fifo; sleep {nap}1 &")
    for endless in (
        f"setsid sleep {nap}2 & (sleep {nap}2 &); while :; do sleep {nap}2; done",
        "f() { while :; do :; done; }; f",
        "read line <fifo",
        f"x=$(sleep {nap}2 | cat)",
        "kill -STOP $$; wait",
    ):
        with pytest.raises(subprocess.TimeoutExpired) as caught:
            shell.run(f"echo before; {endless}; touch after", timeout=0.1)
        assert caught.value.result.stdout in ("before\n", "")
        assert processes_with(f"{nap}2") == []
        assert outcome(shell, "echo $K") == (0, "kept\n", ""), endless
    assert (Path("after").exists(), len(processes_with(f"{nap}1"))) == (False, 1)
    shell.close()
    assert processes_with(nap) == []
    with pytest.raises(pysbx.SandboxClosedError):
        shell.run("true")


def test_a_timeout_at_any_moment_runs_no_part_of_a_quotation(live):
    shell = live.shell()
    shell.run("K=kept; set -e")
    for seconds in (0, 0.001, 0.01):
        with pytest.raises(subprocess.TimeoutExpired):
            shell.run(': "' + "touch ran\n" * 9000 + '"; sleep 300', timeout=seconds)
    assert (outcome(shell, "echo $K"), Path("ran").exists()) == ((0, "kept\n", ""), False)


def test_interrupt_ends_a_command_that_ignores_it(live, nap):
    shell = live.shell()
    shell.run("K=kept")
    shell.interrupt()  # nothing is running, so this does nothing

    def interrupt():
        wait_for(Path("ready").exists)
        shell.interrupt()

    threading.Thread(target=interrupt).start()
    done = shell.run(f"sh -c \"trap '' INT TERM; touch ready; sleep {nap}\"; echo after")
    assert (done.returncode, done.stdout, processes_with(nap)) == (130, "", [])
    assert shell.run("echo $K").stdout == "kept\n"


def test_each_command_has_its_own_denials(workspace):
    Path("sub").mkdir()
    socket = f"{sys.executable} -ISc 'import socket; socket.socket()'"
    with pysbx.Sandbox("read-only").start() as live:
        shell = live.shell()
        found = [shell.run(each).denials for each in (socket, "true", socket, "cd sub; touch new")]
        done = shell.run("seq 1000", max_output=10)
    targets = [[denial.target for denial in denials] for denials in found]
    assert targets == [["AF_INET"], [], ["AF_INET"], [f"{workspace}/sub/new"]]
    assert (done.dropped_bytes, done.layers) == (3883, live.layers)


def test_a_denied_file_that_the_host_replaces_is_not_read(workspace):
    Path("key").write_text("old")
    with pysbx.Sandbox("workspace", deny=["key"]).start() as live:
        shell = live.shell()
        shell.run("true")
        shutil.move(shutil.copy("key", "new"), "key")
        done = shell.run("cat key")
        assert (done.stdout, [alert.kind for alert in done.alerts]) == ("", ["lapse"])
        assert shell.run("true").alerts == []


def test_tasks_take_turns_and_a_cancellation_keeps_the_shell(live, run, nap):
    async def main():
        before = os.listdir("/proc/self/fd")
        async with live.shell() as shell:
            async with anyio.create_task_group() as group:
                for _ in range(10):
                    group.start_soon(shell.arun, "N=$((N + 1))")
            with anyio.move_on_after(0.1):
                await shell.arun(f"sleep {nap}")
            assert ((await shell.arun("echo $N")).stdout, processes_with(nap)) == ("10\n", [])
        assert len(os.listdir("/proc/self/fd")) <= len(before) + 2  # the file server's

    run(main)


def test_closing_the_sandbox_ends_a_running_command(live):
    def close():
        wait_for(Path("ready").exists)
        live.close()

    threading.Thread(target=close).start()
    assert live.shell().run("touch ready; sleep 300").returncode == -9
