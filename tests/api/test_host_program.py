"""pysbx is a guest in somebody else's process."""

import textwrap

import pytest
from support.driver import processes_with

PRELUDE = """
import asyncio, os, resource, signal, socket, subprocess, sys, threading, time

def descriptors():
    return sorted(os.listdir("/proc/self/fd"))

def children():
    def parent(pid):
        try:
            return int(open(f"/proc/{pid}/stat").read().rpartition(")")[2].split()[1])
        except OSError:
            return None
    return [pid for pid in os.listdir("/proc") if pid.isdigit() and parent(pid) == os.getpid()]

def new_box():
    cold = pysbx.Sandbox("workspace")
    return cold.start() if os.environ["KIND"] == "warm" else cold
"""


@pytest.fixture(params=["cold", "warm"])
def program(request, user_sbx, nap):
    def run(code):
        env = {"KIND": request.param, "NAP": nap}
        done = user_sbx.api(PRELUDE + textwrap.dedent(code), env=env)
        assert done.stderr == ""
        assert list(user_sbx.workspace.glob(".*")) == []
        assert processes_with(nap) == []
        return done.stdout

    return run


def test_signal_handling_is_left_alone(program):
    program("""
        def state():
            lines = open("/proc/self/status").readlines()
            masks = [line for line in lines if line.startswith(("SigBlk", "SigIgn", "SigCgt"))]
            return masks, [signal.getsignal(n) for n in range(1, 32)], signal.set_wakeup_fd(-1)

        threading.Thread().start()  # glibc takes a signal of its own with the first thread
        before = state()
        box = new_box()
        box.run("true")
        asyncio.run(box.arun("true"))
        with box.popen("cat", stdin=subprocess.PIPE):
            assert state() == before
    """)


def test_a_sandbox_outlives_the_thread_that_started_it(program):
    program("""
        started = []
        def start():
            started.append(new_box().popen("cat", stdin=subprocess.PIPE, stdout=subprocess.PIPE))
        thread = threading.Thread(target=start)
        thread.start()
        thread.join()
        while os.path.exists(f"/proc/self/task/{thread.native_id}"):
            time.sleep(0.01)
        assert started[0].communicate(b"alive") == (b"alive", None)
    """)


def test_ignored_and_blocked_signals_and_a_default_socket_timeout(program):
    output = program("""
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
        socket.setdefaulttimeout(0.000001)
        box = new_box()
        assert box.run("exit 3", shell=True).returncode == 3
        assert box.popen("exit 4", shell=True).wait() == 4
        box.run(["grep", "-E", "^Sig(Blk|Ign)", "/proc/self/status"])
    """)
    assert output.split()[1::2] == ["0" * 16] * 2


def test_closed_standard_streams(program):
    program("""
        for fd in (0, 1, 2):
            os.close(fd)
        box = new_box()
        assert box.run("cat", input=b"hi", capture_output=True).stdout == b"hi"
        script = "readlink /proc/self/fd/0 /proc/self/fd/2"
        assert box.run(script, shell=True, stdout=subprocess.PIPE).stdout == b"/dev/null\\n" * 2
    """)


@pytest.mark.parametrize("call", ["box.run(*ARGS)", "with box.popen(*ARGS) as it: it.wait()"])
def test_an_interrupt_ends_the_tree_and_leaves_nothing(program, call):
    program(f"""
        ARGS = [["sh", "-c", "setsid sleep $NAP & touch ready; wait"]]
        def interrupt():
            main = threading.main_thread()
            while not (
                os.path.exists("ready")
                and sys._current_frames()[main.ident].f_code.co_name == "interruptibly"
                and ") S " in open(f"/proc/self/task/{{main.native_id}}/stat").read()
            ):
                time.sleep(0.01)
            signal.pthread_kill(main.ident, signal.SIGINT)

        signal.signal(signal.SIGINT, signal.default_int_handler)
        box = new_box()
        before = len(descriptors()), children()
        (interrupter := threading.Thread(target=interrupt)).start()
        try:
            {call}
        except KeyboardInterrupt:
            interrupter.join()
        assert b"sleep" not in box.run("cat /proc/*/comm", shell=True, capture_output=True).stdout
        assert (len(descriptors()), children()) == before
    """)


def test_a_fork_disturbs_nothing_of_its_parents(program):
    program("""
        box = new_box()
        process = box.popen("read line; exit 5", shell=True, stdin=subprocess.PIPE)
        if os.fork() == 0:
            with process:
                try:
                    process.poll()
                    raise SystemExit("the fork may wait")
                except pysbx.SandboxError:
                    pass
            del process
            assert pysbx.run("true", "workspace").returncode == 0
            if os.environ["KIND"] == "warm":
                with box:
                    try:
                        box.run("true")
                        raise SystemExit("the fork may use the sandbox")
                    except pysbx.SandboxError as error:
                        assert "call start() again" in str(error)
            raise SystemExit  # with the exit handlers
        assert os.wait()[1] == 0
        assert os.path.lexists(".git"), "the placeholder has gone"
        process.communicate(b"\\n")
        assert process.returncode == 5
        assert box.run("true").returncode == 0
    """)


def test_a_fork_that_lingers_holds_nothing_up(program):
    program("""
        box = new_box()
        process = box.popen("sleep $NAP", shell=True)
        reader, writer = os.pipe()
        if os.fork() == 0:
            os.close(writer)
            os._exit(len(os.read(reader, 1)))
        box.close() if os.environ["KIND"] == "warm" else process.kill()
        assert process.wait() == -9
        assert not os.path.exists(".git")
    """)


def test_a_dropped_process_runs_on_and_is_seen_out_later(program):
    program("""
        box = new_box()
        before = children()
        pid = box.popen("until [ -e go ]; do sleep .01; done; touch done", shell=True).pid
        open("go", "w").close()
        while os.path.exists(f"/proc/{pid}") or children() != before:
            box.run("true")
        assert os.path.exists("done")
    """)


def test_exiting_ends_what_still_runs(program):
    program("process = new_box().popen('sleep $NAP', shell=True)")


def test_running_out_of_descriptors_at_any_point_leaks_none(program):
    program("""
        def use():
            box = new_box()
            try:
                done = box.run("cat", input=b"hi", capture_output=True)
            finally:
                getattr(box, "close", int)()
            assert done.stdout == b"hi"
            return done.layers

        layers = use()
        before = descriptors()
        limits = resource.getrlimit(resource.RLIMIT_NOFILE)
        for limit in range(len(before) - 1, 200):
            resource.setrlimit(resource.RLIMIT_NOFILE, (limit, limits[1]))
            try:
                assert use() == layers
                break
            except (OSError, pysbx.SandboxError) as error:
                assert "Too many open files" in str(error), (limit, error)
            finally:
                resource.setrlimit(resource.RLIMIT_NOFILE, limits)
                assert (descriptors(), children()) == (before, []), limit
        assert len(before) < limit < 199
        assert use() == layers
    """)
