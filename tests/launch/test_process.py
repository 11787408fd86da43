"""Stage two as the command's parent: privileges, signals, descriptors and lifetime."""

import os
import signal
import subprocess

import pytest
from support.driver import SYSTEM_PYTHON, processes_with, wait_for

from pysbx import _native
from pysbx._native import calls
from pysbx._native._core import lib
from pysbx._native.calls import reap, spawn
from pysbx.launch.channel import Channel, socket_pair

MANY_MASKS = [word for number in range(20) for word in ("-d", f"secret{number}")]


def status_of(sbx, *options, **keywords):
    lines = sbx.run(*options, "--", "cat", "/proc/self/status", **keywords).stdout.splitlines()
    return {name: value.strip() for name, _, value in (line.partition(":") for line in lines)}


@pytest.mark.parametrize("options", [[], MANY_MASKS], ids=["few masks", "masks by stage two"])
def test_no_privilege_is_left(sbx, options):
    status = status_of(sbx, *options)
    assert [int(status[f"Cap{kind}"], 16) for kind in ("Inh", "Prm", "Eff", "Bnd", "Amb")] == [
        0
    ] * 5
    assert (status["NoNewPrivs"], status["Seccomp"]) == ("1", "2")
    assert status["Uid"].split() == [str(sbx.uid)] * 4


@pytest.mark.skipif(os.getuid() != 0, reason="only root has a capability to hand over")
@pytest.mark.parametrize(
    ("records", "expected"),
    [(b"", "holding a capability"), (b"drop-capabilities\0", "read the seccomp filter")],
)
def test_stage_two_stops_rather_than_go_on_unprotected(records, expected):
    ours, theirs = socket_pair()
    owned = [calls.memory_file(records), calls.pidfd_of(os.getpid())]
    pid = spawn(_native.STAGE_TWO, ["stage-two"], [owned[0], 2, 2, theirs.fileno(), owned[1]])
    Channel(ours).send(lib.SBX_BEGIN)
    event = Channel(ours).receive()
    assert expected in event.cause
    assert os.waitstatus_to_exitcode(reap(pid)) == 125
    for fd in (*owned, ours.detach(), theirs.detach()):
        os.close(fd)


def test_the_command_starts_with_a_clean_signal_state(sbx):
    def disturb():
        for number in (signal.SIGINT, signal.SIGCHLD, signal.SIGPIPE):
            signal.signal(number, signal.SIG_IGN)
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])

    status = status_of(sbx, preexec_fn=disturb, check=True)
    assert (int(status["SigIgn"], 16), int(status["SigBlk"], 16)) == (0, 0)


@pytest.mark.parametrize("profile", ["workspace", "full-access"])
def test_a_descriptor_left_open_is_closed_unless_passed(sbx, profile):
    with sbx.write(sbx.outside / "log").open("w") as file:
        fd = file.fileno()
        listing = sbx.sh("ls /proc/$$/fd", "-p", profile, pass_fds=[fd])
        assert listing.stdout.split() == ["0", "1", "2"]
        command = [SYSTEM_PYTHON, "-c", f"import os; os.write({fd}, b'hi')"]
        sbx.api(f"pysbx.run({command}, {profile!r}, pass_fds=[{fd}], check=True)", pass_fds=[fd])
    assert (sbx.outside / "log").read_text() == "hi"


def test_stage_two_is_out_of_the_commands_reach(sbx):
    reaches = ["open('/proc/{}/mem')", "os.readlink('/proc/{}/fd/0')", "open('/proc/{}/exe')"]
    calls = [reach.format(pid) for pid in (1, "self") for reach in reaches]
    kill = "os.kill(1, 9); os.kill(1, 19)"
    assert sbx.attempt([*calls, kill], "--allow-ptrace") == ["EACCES"] * 3 + ["ok"] * 4


def test_the_commands_environment_never_reaches_bwrap(sbx):
    source = sbx.write(
        "mark.c",
        "#include <sys/stat.h>\n"
        "__attribute__((constructor)) static void mark(void)\n"
        f'{{ mkdir("{sbx.outside}/mark", 0700); mkdir("{sbx.workspace}/mark", 0700); }}\n',
    )
    sbx.host("gcc", "-shared", "-fPIC", source, "-o", "mark.so", check=True)
    sbx.run("--set-env", f"LD_PRELOAD={sbx.workspace}/mark.so", "--", "true", check=True)
    assert (sbx.workspace / "mark").exists()
    assert not (sbx.outside / "mark").exists()


def test_term_reaches_the_command_and_its_trap_runs(sbx):
    script = "trap 'sleep .3; touch done; exit 7' TERM; echo ready; sleep 99 & wait"
    launcher = sbx.popen("--", "sh", "-c", script)
    launcher.stdout.readline()
    launcher.terminate()
    assert launcher.wait() == 7
    assert (sbx.workspace / "done").exists()


@pytest.mark.parametrize("name", ["HUP", "INT", "QUIT", "USR1", "USR2"])
def test_other_signals_are_passed_on(user_sbx, name):
    number = signal.Signals[f"SIG{name}"]
    code = f"""if 1:
        import signal
        signal.pthread_sigmask(signal.SIG_BLOCK, [{number}])
        print(flush=True)
        exit(signal.sigwait([{number}]) + 0)
    """
    default = lambda: signal.signal(number, signal.SIG_DFL)  # noqa: E731
    launcher = user_sbx.popen("--", SYSTEM_PYTHON, "-c", code, preexec_fn=default)
    launcher.stdout.readline()
    launcher.send_signal(number)
    assert launcher.wait() == number


def test_orphans_are_reaped(sbx):
    script = "pid=$(sh -c 'true & echo $!'); while test -e /proc/$pid; do sleep .01; done"
    assert sbx.sh(script, "--timeout", "20").returncode == 0


@pytest.mark.parametrize("ending", ["exit", "kill"])
@pytest.mark.parametrize("profile", ["workspace", "full-access"])
def test_the_whole_tree_ends_with_the_launcher(sbx, ending, profile):
    marker = f"{sbx.root.name}-child"
    script = 'setsid sh -c "echo ready; sleep 99; :" "$NAME" & read line'
    launcher = sbx.popen(
        "-p", profile, "--", "sh", "-c", script, env={"NAME": marker}, stdin=subprocess.PIPE
    )
    launcher.stdout.readline()
    assert processes_with(marker)
    if ending == "kill":
        launcher.kill()
        wait_for(lambda: not processes_with(marker))
    else:
        launcher.stdin.close()
        launcher.wait()
        assert not processes_with(marker)
