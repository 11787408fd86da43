"""`pysbx run --session`, `pysbx session` and `pysbx.attach`."""

import json
import os
import secrets
import signal
import subprocess
from pathlib import Path

import pytest
from support.driver import SYSTEM_PYTHON, processes_with, wait_for
from support.imports import watch_imports

from pysbx.launch.setup.instance import Instance
from pysbx.server.attached import AttachedInstance

DEV = ("--session", "dev")


def running(sbx):
    listed = json.loads(sbx.pysbx("session", "list", "--json", check=True).stdout)
    return {each["name"]: each for each in listed["sessions"]}


def stop_all(sbx):
    yield sbx
    for name in running(sbx):
        sbx.pysbx("session", "stop", name, check=True)


@pytest.fixture
def user(user_sbx):
    yield from stop_all(user_sbx)


@pytest.fixture
def anyone(sbx):
    yield from stop_all(sbx)


@pytest.fixture
def nap():
    return f"300.{secrets.randbelow(10**12):012}"


def test_a_database_that_one_call_starts_answers_the_next(user):
    programs = max(Path("/usr/lib/postgresql").glob("*/bin"))
    user.options = [*DEV, "--network", "loopback", "--private-tmp"]
    start = "initdb -N -A trust /tmp/db && pg_ctl -D /tmp/db -o '-k \"\" -F' -w start"
    user.sh(f"PATH={programs}:$PATH; {start}", check=True, timeout=300)
    query = ("psql", "-h", "127.0.0.1", "-Atc", "select 6 * 7", "postgres")
    assert user.run(*query, check=True).stdout == "42\n"
    assert running(user)["dev"]["workspace"] == str(user.workspace)
    assert str(user.workspace) in user.pysbx("session", "list").stdout


def test_a_server_outlives_its_call_may_go_on_writing_and_ends_with_the_session(anyone, nap):
    server = f"until [ -e go ]; do sleep .01; done; seq 99999; seq 99999 >&2 && >done; sleep {nap}"
    assert anyone.sh(f"echo one; ({server}) &", *DEV).stdout == "one\n"
    anyone.sh("touch go; until [ -e done ]; do sleep .01; done", *DEV, check=True)
    anyone.pysbx("session", "stop", "dev", check=True)
    assert (processes_with(nap), running(anyone)) == ([], {})
    assert sorted(os.listdir(anyone.workspace)) == ["done", "go"]
    assert anyone.pysbx("session", "stop", "dev").returncode == 125


def test_streams_hints_and_statuses_are_those_of_a_plain_run(user):
    def outcomes(*options):
        user.options = [*options, "--allow-domain", "example.org", "--max-file-size", "1K"]
        script = f"cat; echo $K >&2; touch {user.outside}/x; curl -s no.example.org; exit 3"
        return [
            (done.returncode, done.stdout, done.stderr)
            for done in (
                user.sh(script, input="in", env={"K": "first"}),
                user.sh("echo $K; echo b >&2; echo c", env={"K": "a"}, stderr=subprocess.STDOUT),
                user.run("no-such-program"),
                user.run("--timeout", "0.05", "sleep", "300"),
                user.run("truncate", "-s", "2K", "big"),
                user.host("sh", "-c", 'pysbx run "$@" yes | head -n 1', "sh", *user.options),
            )
        ]

    plain = outcomes()
    assert [each[0] for each in plain] == [3, 0, 127, 124, 128 + signal.SIGXFSZ, 0]
    assert plain[0][2].count("allow it with") == 2
    assert outcomes(*DEV) == plain


def test_signals_and_a_terminal(user, nap):
    script = f"trap 'exit 9' TERM; echo up; sleep {nap} & wait"
    for number, status in ((signal.SIGKILL, -9), (signal.SIGTERM, 9)):
        call = user.popen(*DEV, "sh", "-c", script)
        assert call.stdout.readline() == "up\n"
        call.send_signal(number)
        assert call.wait(60) == status
        wait_for(lambda: status == 9 or not processes_with(nap))  # noqa: B023
    master, terminal = os.openpty()
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), terminal)
    user.sh("tty >name; test -t 2 </dev/tty", *DEV, **streams, check=True)
    assert (user.workspace / "name").read_text().startswith("/dev/pts/")
    for fd in (master, terminal):
        os.close(fd)


def test_another_policy_is_refused_and_a_report_is_no_policy(user):
    user.sh("true", *DEV, "-d", "key", check=True)
    for options in (
        ["-p", "workspace"],
        ["-d", "key", "--network", "on"],
        ["-d", "key", "-C", user.outside],
    ):
        done = user.sh("echo ran", *DEV, *options)
        assert (done.returncode, done.stdout, "session stop dev" in done.stderr) == (125, "", True)
    user.sh("rm r; echo forged >r; exit 3", *DEV, "--deny", "key", "--report", "r")
    assert json.loads((user.workspace / "r").read_text())["exit_status"] == 3
    for name in ("", "../x", "a b", "x" * 65):
        assert user.sh("true", "--session", name).returncode == 125
    done = user.sh("true", "--session", "bad", "--backend", "landlock", "--private-tmp")
    assert (done.returncode, "private /tmp" in done.stderr, list(running(user))) == (
        125,
        True,
        ["dev"],
    )


def test_first_calls_at_once_share_one_and_a_killed_one_is_replaced(user, nap):
    user.options = [*DEV, "--private-tmp"]
    calls = [user.popen("sh", "-c", f"echo >>/tmp/n; sleep {nap} &") for _ in range(3)]
    assert [call.wait(120) for call in calls] == [0, 0, 0]
    assert user.sh("wc -l </tmp/n").stdout == "3\n"
    os.kill(running(user)["dev"]["pid"], signal.SIGKILL)
    wait_for(lambda: not processes_with(nap))
    assert user.sh("ls /tmp", check=True).stdout == ""
    user.pysbx("session", "stop", "dev", check=True)
    assert os.listdir(user.workspace) == []


def test_an_idle_one_ends_itself_and_a_busy_one_does_not(user, nap):
    done = user.sh(f"sleep {nap} & sleep 1.5", *DEV, env={"PYSBX_SESSION_IDLE_SECONDS": "1"})
    assert done.returncode == 0
    wait_for(lambda: not processes_with(nap) and not os.listdir(user.workspace))
    assert running(user) == {}


JOINER = """
import pysbx
with pysbx.attach("dev") as live:
    print(live.files.read_text("/tmp/note"), live.access("/tmp"))
    print(live.shell().run("printf hi").stdout)
    live.allow_domain("example.org")
    done = live.run(["curl", "-s", "http://other.example.org"], capture_output=True)
    print(live.publish(8000), done.denials[-1].hint)
    left = live.popen(["sleep", "300"])
print(left.wait())
"""


def test_attach_from_another_process(user):
    done = user.api(f"""
        import subprocess, sys
        box = pysbx.Sandbox("workspace", private_tmp=True, on_connect=lambda host, port: False)
        with box.start(session="dev") as live:
            live.files.write_text("/tmp/note", "shared")
            joined = subprocess.check_output([sys.executable, "-Ic", {JOINER!r}], text=True)
            print(joined.replace(str(live.publish(8000)), "PORT"), end="")
            try:
                box.start(session="dev")
            except pysbx.SandboxError as error:
                print(error.cause)
            other = pysbx.attach("dev")
            subprocess.run(["pysbx", "session", "stop", "dev"], check=True)
            for call in (live.run, other.run, other.files.stat, pysbx.attach):
                try:
                    call("dev")
                except pysbx.SandboxClosedError:
                    print("closed")
    """)
    assert done.stdout.splitlines() == [
        *("shared private", "hi", "PORT --allow-domain other.example.org", "-9"),
        *("the session dev is already running.", *["closed"] * 4),
    ]


# The client's own checks are left out, as a hostile one would leave them.
INTRUDER = """
import marshal, os, socket, struct, sys
try:
    line = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    line.connect(sys.argv[1])
    number = struct.unpack_from("2i", line.recv(999))[1]
    line.send(open(f"/proc/{sys.argv[2]}/fd/{number}", "rb").read()[32:])
    line.send(marshal.dumps(("describe",)))
    print("served" if line.recv(999) else "refused")
except OSError:
    print("refused")
"""


def test_no_sandbox_and_no_other_user_is_served(anyone):
    anyone.sh("true", *DEV, check=True)
    path, pid = anyone.home / ".local/state/pysbx/sessions/dev.sock", running(anyone)["dev"]["pid"]
    intruder = (SYSTEM_PYTHON, "-ISc", INTRUDER, path, str(pid))
    assert anyone.host(*intruder).stdout == "served\n"
    for options in (
        DEV,
        ("--allow-socket", "*", "--network", "on"),
        ("--allow-socket", "*", "--backend", "landlock", "--no-protect-metadata"),
        ("--allow-socket", "*", "-p", "full-access", "--network", "off"),
        ("--allow-socket", "*", "-p", "full-access"),
    ):
        assert anyone.run(*options, "--", *intruder).stdout == "refused\n", options
    if os.getuid() == 0 and not anyone.is_root:  # root passes every check of a file's mode
        assert subprocess.run(intruder, capture_output=True).stdout == b"refused\n"


def test_an_impostor_is_sent_nothing(user):
    done = user.api("""
        import os, socket, struct, threading
        os.makedirs(folder := os.path.expanduser("~/.local/state/pysbx/sessions"), 0o700)
        listener = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        listener.bind(f"{folder}/dev.sock")
        listener.listen()

        def serve(fd):
            os.write(fd, bytes(range(64)))
            line = listener.accept()[0]
            line.send(struct.pack("2i32s", 1, fd, guess))
            print(line.recv(99))

        private = os.open("private", os.O_RDWR | os.O_CREAT)
        for fd, guess in ((private, bytes(range(32))), (os.memfd_create("pysbx"), b"wrong")):
            (thread := threading.Thread(target=serve, args=[fd])).start()
            try:
                pysbx.attach("dev")
            except pysbx.SandboxError:
                thread.join()
    """)
    assert done.stdout == "b''\nb''\n"


def test_alerts_of_any_size_reach_a_client(user):
    done = user.api("""
        alerts = [pysbx.Alert("planted", f"{n}" * 4000, "why") for n in range(100)]
        with pysbx.Sandbox("workspace").start(session="dev") as live, pysbx.attach("dev") as other:
            live._pool.instance.new_alerts = lambda: alerts
            print(other.run("true").alerts == alerts)
    """)
    assert done.stdout == "True\n"


def test_a_call_that_makes_itself_imports_little_and_nothing_once_it_has_started(user):
    user.sh("true", *DEV, check=True)
    _, imported, after = watch_imports(user, *DEV, "--report", "report")
    assert "pysbx.server.attached" in imported
    assert not imported & {"subprocess", "socket", "threading", "typing", "pickle"}
    assert after == set()


def test_an_attached_session_has_every_method_of_an_owned_one():
    """It inherits from Instance only for type checkers, so they would not notice one missing."""
    methods = {name for name, each in vars(Instance).items() if callable(each) and name[0] != "_"}
    assert methods <= set(vars(AttachedInstance))
