"""A signal handler that raises, at any moment, leaves nothing behind."""

import pytest

PROGRAM = """
import os, random, signal, subprocess, threading, time
threading.Thread(target=time.sleep, args=[600], daemon=True).start()  # it can take the signal too
box = pysbx.Sandbox("workspace", deny=["**/*.key"])
live = pysbx.Sandbox("read-only").start()

def state():
    live.run("true")
    with open(f"/proc/self/task/{{os.getpid()}}/children") as children:
        return len(os.listdir("/proc/self/fd")), children.read(), sorted(os.listdir())

def interrupt(*_):
    raise KeyboardInterrupt

signal.signal(signal.SIGALRM, interrupt)
{call}
before, started = state(), time.monotonic()
{call}
length, interrupted = time.monotonic() - started, 0
random.seed(1)
for _ in range(300):
    try:
        signal.setitimer(signal.ITIMER_REAL, random.uniform(1e-5, length))
        {call}
        signal.setitimer(signal.ITIMER_REAL, 0)
    except KeyboardInterrupt:
        interrupted += 1
assert state() == before, (state(), before)
assert interrupted > 10
assert signal.getsignal(signal.SIGALRM) is interrupt
"""


@pytest.mark.parametrize(
    "call",
    [
        "box.run('cat', input=b'a', capture_output=True)",
        "live.run('cat', input=b'a', capture_output=True)",
        "box.describe(), box.run('true')",
    ],
    ids=["cold", "warm", "describe"],
)
def test_at_random_moments(user_sbx, call):
    user_sbx.git("init", "-q")
    assert user_sbx.api(PROGRAM.format(call=call)).stderr == ""


def test_a_handler_runs_while_the_command_does_and_the_kernel_sees_no_change(user_sbx):
    done = user_sbx.api("""
        import ctypes, os, signal

        def action():
            saved = ctypes.create_string_buffer(256)
            ctypes.CDLL(None).sigaction(signal.SIGALRM, None, saved)
            return saved[:8], saved[136:140]  # the handler and the flags

        def handler(*_):
            print(action() == before)
            signal.signal(signal.SIGUSR1, signal.SIG_IGN)
            open("go", "w").close()

        signal.signal(signal.SIGALRM, handler)
        signal.signal(signal.SIGUSR1, handler)
        signal.siginterrupt(signal.SIGALRM, False)
        before = action()
        signal.setitimer(signal.ITIMER_REAL, 0.2)
        pysbx.run("until [ -e go ]; do sleep .01; done", "workspace", shell=True, timeout=30)
        print(action() == before, signal.getsignal(signal.SIGUSR1).name)
    """)
    assert done.stdout == "True\nTrue SIG_IGN\n"


def test_one_thread_waits_while_another_communicates(user_sbx):
    user_sbx.api("""
        import subprocess, threading
        for _ in range(50):
            cold = pysbx.Sandbox("workspace")
            process = cold.popen("cat", stdin=subprocess.PIPE, stdout=subprocess.PIPE)
            waiters = [threading.Thread(target=process.wait) for _ in range(3)]
            for waiter in waiters:
                waiter.start()
            assert process.communicate(b"a" * 200_000)[0] == b"a" * 200_000
            for waiter in waiters:
                waiter.join()
    """)


def test_a_python_that_lacks_the_newer_parts_of_os(user_sbx):
    user_sbx.api("""
        import os
        for name in "O_PATH eventfd eventfd_write memfd_create pidfd_open posix_spawn".split():
            delattr(os, name)
        pysbx.run("true", "workspace", deny=["*.key"], allow_domains=["example.org"], check=True)
        assert pysbx.Sandbox("workspace").start().popen("true").wait() == 0
    """)
