"""A command that works against its supervisor is still timed, ended and reported."""

import pytest
from support.driver import SYSTEM_PYTHON, processes_with

from pysbx.plan.host import ABI_VARIABLE


@pytest.mark.parametrize(
    "box",
    [
        "Sandbox('workspace')",
        "Sandbox('workspace').start()",
        "Sandbox('read-only', backend='landlock')",
    ],
)
def test_it_cannot_lower_its_supervisors_limits(sbx, box):
    code = f"""
        box = pysbx.{box}
        for whose in ("--pid $PPID", "true"):
            done = box.run(f"prlimit --nofile=9:9 {{whose}}", shell=True, capture_output=True)
            print(b"not permitted" in done.stderr, done.returncode)
    """
    assert sbx.api(code).stdout.splitlines() == ["True 1", "False 0"]


@pytest.mark.parametrize("abi", [2, 99])
def test_it_can_name_itself_to_prlimit_in_a_warm_sandbox(user_sbx, abi):
    user_sbx.env[ABI_VARIABLE] = abi
    program = """if 1:
        import os, resource, threading
        lower = lambda pid: resource.prlimit(pid, resource.RLIMIT_NOFILE, (50, 50))
        thread = threading.Thread(target=lower, args=[os.getpid()])
        thread.start(), thread.join()
        print(resource.getrlimit(resource.RLIMIT_NOFILE))
        lower(os.getppid())
    """
    code = f"""
        with pysbx.Sandbox("workspace").start() as live:
            print(*[each.operation for each in live.run({[SYSTEM_PYTHON, "-c", program]}).denials])
    """
    assert user_sbx.api(code).stdout == "(50, 50)\nprlimit64\n"


def test_it_cannot_crowd_other_denials_out(user_sbx):
    code = """if 1:
        import ctypes
        libc = ctypes.CDLL(None)
        for number in range(200):
            libc.socket(2, 1, number), libc.socket(1000 + number, 1, 0)
        libc.unshare(0x10000000)
    """
    denials = user_sbx.report("--", SYSTEM_PYTHON, "-c", code)["denials"]
    assert [denial["operation"] for denial in denials] == ["socket", "socket", "unshare"]


def test_reading_its_own_output_back_does_not_stall_the_caller(user_sbx):
    user_sbx.write(
        "take_back.py",
        """if 1:
        import os, time
        reader = os.open("/proc/self/fd/1", os.O_RDONLY | os.O_NONBLOCK)
        for _ in range(20000):
            os.write(1, b"x")
            try:
                os.read(reader, 1)
            except BlockingIOError:
                pass
        if os.fork() == 0:
            time.sleep(999)
        """,
    )
    code = f"""
        with pysbx.Sandbox("workspace").start() as live:
            for _ in range(8):
                print(live.run(["{SYSTEM_PYTHON}", "take_back.py"], capture_output=True).returncode)
    """
    assert user_sbx.api(code).stdout.split() == ["0"] * 8


def test_a_warm_timeout_works_without_proc_after_many_pids(user_sbx):
    marker = f"{user_sbx.root.name}-child"
    user_sbx.write(
        "burn.c",
        "#include <pthread.h>\nstatic void *run(void *it) { return it; }\n"
        "int main(void) { pthread_t thread; for (int i = 0; i < 34000; i++)\n"
        "{ pthread_create(&thread, 0, run, 0); pthread_join(thread, 0); } }\n",
    )
    user_sbx.host("gcc", "-pthread", "burn.c", "-o", "burn", check=True)
    code = """
        import subprocess
        with pysbx.Sandbox("workspace", deny=["/proc"]).start() as live:
            live.run("./burn", check=True)
            try:
                live.run('sh -c "sleep 99; :" "$NAME"; :', shell=True, timeout=0.2)
            except subprocess.TimeoutExpired as error:
                print(error.result.returncode, live.run("true").returncode)
    """
    assert user_sbx.api(code, env={"NAME": marker}).stdout == "-15 0\n"
    assert not processes_with(marker)


def test_stopping_stage_two_does_not_stall_the_launcher(user_sbx):
    options = ("-p", "read-only", "--backend", "landlock")
    assert user_sbx.sh("kill -STOP $PPID; exit 3", *options).returncode == 3


@pytest.mark.parametrize("abi", [0, 2])
def test_unrestricted_files_leave_the_hosts_memory_closed_or_say_so(user_sbx, abi):
    neighbour = user_sbx.spawn("sleep", "99")
    look = f"open('/proc/{neighbour.pid}/environ')"
    user_sbx.options = ["-p", "full-access", "--network", "off"]
    user_sbx.env[ABI_VARIABLE] = abi
    lacks = user_sbx.report("true")["layers"]["seccomp"]["lacks"]
    assert (user_sbx.attempt(look), "memory" in str(lacks)) == (
        ("EACCES", False) if abi else ("ok", True)
    )
