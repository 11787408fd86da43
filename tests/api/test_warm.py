"""One sandbox for many commands."""

import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from support.driver import SYSTEM_PYTHON, processes_with, wait_for

import pysbx

SERVER = """
import socket
server = socket.create_server(("127.0.0.1", 8000))
open("/tmp/up", "w").close()
while True:
    client = server.accept()[0]
    print("log line " * 50_000, flush=True)
    client.sendall(b"served")
    client.close()
"""
CLIENT = "import socket; print(socket.create_connection(('127.0.0.1', 8000)).recv(9).decode())"

# Every way that a process has to another's descriptors, tried on PID 1 and on the supervisor.
REACH = """
import ctypes, os, sys
libc = ctypes.CDLL(None)
def works(attempt):
    try:
        return attempt() != -1
    except OSError:
        return False
for pid in map(int, sys.argv[1:] or [1, os.getppid()]):
    print(
        works(lambda: os.readlink(f"/proc/{pid}/fd/0")),
        works(lambda: os.open(f"/proc/{pid}/mem", os.O_RDONLY)),
        works(lambda: libc.syscall(438, os.pidfd_open(pid), 0, 0)),  # pidfd_getfd
    )
"""


def test_a_server_stays_for_later_commands_and_can_go_on_logging(sbx):
    done = sbx.api(f"""
        box = pysbx.Sandbox("workspace", network="loopback", private_tmp=True)
        client = ["{SYSTEM_PYTHON}", "-c", {CLIENT!r}]
        with box.start() as live, box.start() as other:
            script = '{SYSTEM_PYTHON} -c "$0" & until [ -e /tmp/up ]; do sleep .01; done'
            live.run([script, {SERVER!r}], shell=True, capture_output=True, check=True)
            for _ in range(2):
                live.run(client, check=True)
            assert b"Connection refused" in other.run(client, capture_output=True).stderr
            assert other.run(["test", "-e", "/tmp/up"]).returncode == 1
    """)
    assert done.stdout == "served\n" * 2


def test_commands_run_at_once(live):
    live.run(["mkfifo", "fifo"], check=True)
    with live.popen(["cat", "fifo"], stdout=subprocess.PIPE) as reader:
        live.run("echo met > fifo", shell=True)
        assert reader.stdout.read() == b"met\n"


def test_a_timeout_ends_only_that_commands_tree(live, nap):
    live.run(f"setsid sleep {nap}1 &", shell=True)
    neighbour = live.popen(["sleep", f"{nap}2"])
    with pytest.raises(subprocess.TimeoutExpired):
        live.run(f"(setsid sleep {nap}3 &); sleep {nap}3", shell=True, timeout=0.2)
    assert processes_with(f"{nap}3") == []
    wait_for(lambda: processes_with(f"{nap}1"))
    assert neighbour.poll() is None


def test_commands_cannot_reach_the_control_channel(sbx):
    done = sbx.api(f"""
        with pysbx.Sandbox("workspace", allow_ptrace=True).start() as live:
            live.run(["ls", "/proc/self/fd"])
            live.run(["{SYSTEM_PYTHON}", "-c", {REACH!r}])
            live.run(['exec {SYSTEM_PYTHON} -c "$0" $$', {REACH!r}], shell=True)
    """)
    # The fourth descriptor is the listing's own. The last probe is of the command itself.
    assert done.stdout == "0\n1\n2\n3\n" + "False False False\n" * 2 + "True True True\n"


@pytest.mark.parametrize(
    ("deny", "name", "change"),
    [
        ([".env"], ".env", "os.remove('.env'); open('.env', 'w').close()"),
        ([".env"], ".env", "os.rename('other', '.env')"),
        (["*.key"], "7.key", "os.rename('other', '7.key')"),
        ([], ".git", "os.rename('.git', 'moved'); os.mkdir('.git')"),
        ([], ".agents", "os.remove('.agents'); os.mkdir('.agents')"),
    ],
)
def test_a_fallen_mount_is_back_before_the_next_command(sbx, deny, name, change):
    for path in (".env", "other", ".git/config", *(f"{n}.key" for n in range(20))):
        sbx.write(path)
    done = sbx.api(f"""
        import os
        with pysbx.Sandbox("workspace", deny={deny}).start() as live:
            open(".env", "w").write("edited in place")
            live.run("true", check=True)
            {change}
            done = live.run("echo >{name} || echo >{name}/new", shell=True, capture_output=True)
            lapses = {{each.path for each in done.alerts if each.kind == "lapse"}}
            print(done.returncode != 0, *lapses)
    """)
    assert done.stdout == f"True {sbx.workspace / name}\n"


def test_closing_ends_everything(live, workspace, nap):
    live.run(f"setsid sleep {nap} &", shell=True)
    process = live.popen(["sleep", nap])
    with ThreadPoolExecutor() as threads:
        running = threads.submit(
            live.run, f"echo hi; touch up; sleep {nap}", shell=True, stdout=subprocess.PIPE
        )
        wait_for(Path("up").exists)
        live.close()
        assert processes_with(nap) == []
    assert (running.result().returncode, running.result().stdout) == (-signal.SIGKILL, b"hi\n")
    assert process.wait() == -signal.SIGKILL
    assert [path.name for path in workspace.iterdir()] == ["up"]
    with pytest.raises(pysbx.SandboxError, match="has been closed"):
        live.run("true")


def test_closing_while_threads_start_commands(workspace):
    def hammer(live, codes):
        try:
            while True:
                codes.append(live.run("true").returncode)
                codes.append(live.popen("true").wait())
        except pysbx.SandboxError:
            pass

    for _ in range(10):
        codes = []
        with ThreadPoolExecutor(4) as threads, pysbx.Sandbox("workspace").start() as live:
            hammers = [threads.submit(hammer, live, codes) for _ in range(4)]
            wait_for(codes.copy)
        assert [each.exception() for each in hammers] == [None] * 4
        assert set(codes) <= {0, -signal.SIGKILL}


@pytest.mark.parametrize("policy", ["", "backend='landlock', protect_metadata=False"])
def test_the_owners_death_ends_everything(sbx, nap, policy):
    program = f"""import os, pysbx, sys
live = pysbx.Sandbox("workspace", {policy}).start()
live.run("setsid sleep $NAP &", shell=True)
process = live.popen("exec sleep $NAP", shell=True)
os.fork()  # which keeps every descriptor open
print("up", flush=True)
sys.stdin.read()
"""
    owner = sbx.spawn(sbx.install.python, "-Ic", program, env={"NAP": nap}, stdin=subprocess.PIPE)
    assert owner.stdout.readline().startswith("up")
    wait_for(lambda: len(processes_with(nap)) == 2)
    owner.kill()
    wait_for(lambda: not processes_with(nap))


@pytest.mark.parametrize("mishap", ["kill -KILL $PPID", "kill -STOP $PPID"])
def test_losing_its_supervisor_ends_a_commands_tree_but_not_the_sandbox(live, nap, mishap):
    neighbour = live.popen(["sleep", "300"])
    done = live.run(f"setsid sleep {nap} & {mishap}; sleep {nap}", shell=True, capture_output=True)
    assert done.returncode == -signal.SIGKILL
    wait_for(lambda: not processes_with(nap))
    assert live.run("true").returncode == 0
    assert neighbour.poll() is None


def test_the_sandbox_serves_on_after_a_command_has_killed_idle_supervisors_too(live):
    for _ in range(10):
        processes = [live.popen("echo $PPID", shell=True, stdout=subprocess.PIPE) for _ in range(4)]
        supervisors = [process.communicate()[0].strip() for process in processes]
        # The supervisor that was freed last runs this command, so it is the last to go.
        done = live.run(['kill -KILL "$@"; sleep 300', "sh", *supervisors], shell=True)
        assert done.returncode == -signal.SIGKILL
        assert live.run("true").returncode == 0


def test_it_knows_its_folder_and_whether_it_has_ended(workspace, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(workspace / "state"))
    with pysbx.Sandbox("workspace").start(session="one") as live, pysbx.attach("one") as other:
        assert live.cwd == other.cwd == str(workspace)
        assert other.run("kill -9 $$", shell=True).returncode == -9
        assert (live.closed, other.closed) == (False, False)
        live.close()
        assert (live.closed, other.closed) == (True, True)
