"""A program that confines itself."""

import json
import textwrap

import pytest
from hosts.simulated import (
    abis,
    inject_abi,
    needs_abi,
    with_masked_proc,
    without_user_namespaces,
)

pytestmark = needs_abi(1)

PRELUDE = """
import errno, json, os, socket, subprocess, sys, threading
from concurrent.futures import ThreadPoolExecutor
import pysbx

def attempt(statement):
    try:
        exec(statement)
    except OSError as error:
        return errno.errorcode[error.errno]
    return "ok"

def walls():
    statements = ["open('file', 'w')", "open('../out/file', 'w')", "socket.socket()"]
    return [attempt(each) for each in statements]

def refusal(*arguments, **keywords):
    try:
        pysbx.confine(*arguments, **keywords)
    except pysbx.SandboxError as error:
        return str(error)

def show(*values):
    print(json.dumps(values), flush=True)
"""
OPEN = ["ok", "ok", "ok"]
IN_PLACE = ["ok", "EACCES", "EPERM"]
IN_A_VIEW = ["ok", "EROFS", "EPERM"]


def start(sbx, code, *arguments, **keywords):
    program = sbx.write("main.py", PRELUDE + textwrap.dedent(code))
    return sbx.host(*sbx.prefix, sbx.install.python, "-I", program, *arguments, **keywords)


def shown(sbx, code, *arguments, **keywords):
    """The values of the one call of `show`."""
    return json.loads(start(sbx, code, *arguments, check=True, **keywords).stdout)


@pytest.mark.parametrize("abi", abis(1, 5, 9))
def test_in_place(sbx, abi):
    inject_abi(sbx, abi)
    code = """
        before, pid = walls(), os.getpid()
        layers = pysbx.confine("workspace", protect_metadata=False)
        child = subprocess.run(["touch", "../out/child"], capture_output=True)
        status = open("/proc/self/status").read()
        show(before, walls(), child.returncode, os.getpid() == pid, layers, status)
    """
    before, after, child, same_process, layers, status = shown(sbx, code)
    assert (before, after, child, same_process) == (OPEN, IN_PLACE, 1, True)
    assert "NoNewPrivs:\t1" in status
    assert "CapPrm:\t0000000000000000" in status
    assert set(layers) == {"landlock", "seccomp", "network"}
    complete, lacks = layers["landlock"]
    assert not complete
    assert any("truncating" in lack for lack in lacks) == (abi < 3)


def test_in_place_needs_no_namespaces_and_can_only_tighten(user_sbx):
    without_user_namespaces(user_sbx)
    code = """
        pysbx.confine("read-only")
        first = walls()
        pysbx.confine("workspace", protect_metadata=False, write=["../out"], network="on")
        show(first, walls())
    """
    assert shown(user_sbx, code) == [["EACCES", "EACCES", "EPERM"]] * 2


def test_in_place_applies_the_environment_and_limits(user_sbx):
    code = """
        import resource
        pysbx.confine("read-only", unset_env=["*_TOKEN"], set_env={"A": "b"}, max_file_size=4096)
        names = subprocess.check_output(["env"], text=True).split()
        show(names, resource.getrlimit(resource.RLIMIT_FSIZE))
    """
    variables, limit = shown(user_sbx, code, env={"MY_TOKEN": "x", "KEPT": "y"})
    assert {"A=b", "KEPT=y", "PYSBX_SANDBOX=1"} <= set(variables)
    assert "MY_TOKEN=x" not in variables
    assert limit == [4096, 4096]


def test_in_place_keeps_a_redirected_stdout_open_by_name(user_sbx):
    log = user_sbx.write(user_sbx.outside / "log")
    code = "pysbx.confine('read-only'); subprocess.run('echo hi >/dev/stdout', shell=True)"
    with open(log, "w") as stdout:
        start(user_sbx, code, stdout=stdout, check=True)
    assert log.read_text() == "hi\n"


def test_a_folder_as_stdin_grants_nothing(user_sbx):
    user_sbx.write(user_sbx.outside / "secret")
    code = """
        os.dup2(os.open("../out", os.O_RDONLY), 0)
        pysbx.confine("minimal", private_tmp=False, protect_metadata=False)
        show(attempt("open('../out/secret')"), attempt("open('main.py')"))
    """
    assert shown(user_sbx, code) == ["EACCES", "ok"]


def test_rules_from_a_generator_are_not_lost(user_sbx):
    code = "pysbx.confine('workspace', protect_metadata=False, read=(each for each in '.'))"
    code += "; show(walls()[0])"
    assert shown(user_sbx, code) == ["EACCES"]


WITH_A_THREAD = """
    pool = ThreadPoolExecutor(1)
    before = pool.submit(walls).result()
"""


@needs_abi(8)
def test_threads_that_already_run_are_confined_too(sbx):
    inject_abi(sbx, 8)
    code = """
    layers = pysbx.confine("workspace", protect_metadata=False)
    show(before, pool.submit(walls).result(), walls(), layers["seccomp"].lacks)
    """
    before, in_thread, in_main, lacks = shown(sbx, WITH_A_THREAD + code)
    assert (before, in_thread, in_main) == (OPEN, IN_PLACE, IN_PLACE)
    assert any("capabilities" in lack for lack in lacks) == sbx.is_root


def test_threads_on_an_old_abi_are_an_error_that_changes_nothing(user_sbx):
    inject_abi(user_sbx, 7)
    message, after = shown(user_sbx, WITH_A_THREAD + "    show(refusal('read-only'), walls())")
    for words in ("other threads are running", "reexec=True", "before any thread starts"):
        assert words in message
    assert after == OPEN


def test_threads_on_an_old_abi_can_restart(user_sbx):
    inject_abi(user_sbx, 7)
    code = """
    pysbx.confine("workspace", protect_metadata=False, reexec=True)
    show(pool.submit(walls).result())
    """
    assert shown(user_sbx, WITH_A_THREAD + code) == [IN_A_VIEW]


def test_what_needs_a_view_raises_and_names_both_ways(user_sbx):
    user_sbx.write(user_sbx.outside / "view.toml", 'extends = "read-only"\nbackend = "bwrap"\n')
    code = """
        show(
            refusal("workspace"),
            refusal("read-only", deny=["main.py"]),
            refusal("read-only", network="loopback"),
            refusal("read-only", backend="bwrap"),
            refusal("../out/view.toml"),
            refusal("workspace", backend="landlock", reexec=True),
            walls(),
        )
    """
    *messages, after = shown(user_sbx, code)
    causes = ("is protected", "main.py", "private network", "a view", "a view", "is protected")
    for message, cause in zip(messages, causes, strict=True):
        assert cause in message.splitlines()[0]
        assert "reexec=True" in message
        assert "a policy that Landlock can enforce" in message
    assert after == OPEN


def test_with_no_landlock_it_raises_or_restarts(user_sbx):
    inject_abi(user_sbx, 0)
    code = """
        message = refusal("read-only")
        pysbx.confine("read-only", reexec=True)
        show(message, walls())
    """
    message, after = shown(user_sbx, code)
    assert "no Landlock" in message
    assert after == ["EROFS", "EROFS", "EPERM"]


@pytest.mark.parametrize("masked", [False, True], ids=["fresh proc", "masked proc"])
def test_reexec(sbx, masked):
    if masked:
        with_masked_proc(sbx)
    sbx.write("secret")
    code = """
        import atexit
        atexit.register(print, "bye", file=sys.stderr)
        layers = pysbx.confine("workspace", deny=["secret"], reexec=True)
        denied = attempt("open('secret')"), attempt("os.mkdir('.git')")
        left = [name for name in os.environ if name.startswith("PYSBX")]
        show(walls(), denied, sys.argv[1:], input(), layers["view"].complete, left)
        sys.exit(7)
    """
    done = start(sbx, code, "a b", "-c", input="typed\n")
    assert (done.returncode, done.stderr) == (7, "bye\n")
    expected = [IN_A_VIEW, ["EACCES", "EEXIST"], ["a b", "-c"], "typed", not masked]
    assert json.loads(done.stdout) == [*expected, ["PYSBX_PROFILE", "PYSBX_SANDBOX"]]
    assert sorted(path.name for path in sbx.workspace.iterdir()) == ["file", "main.py", "secret"]


def test_reexec_of_a_module_and_of_a_string(user_sbx):
    code = PRELUDE + "pysbx.confine('workspace', reexec=True); show(*walls())"
    user_sbx.write("tool.py", code)
    for words in (["-m", "tool"], ["-c", code]):
        done = user_sbx.host(user_sbx.install.python, *words, check=True)
        assert json.loads(done.stdout) == IN_A_VIEW
    assert "run it from a file" in user_sbx.host(user_sbx.install.python, input=code).stderr


@pytest.mark.parametrize("policy", ["'read-only'", "'full-access', network='off', backend='bwrap'"])
def test_reexec_restarts_only_for_a_view(user_sbx, policy):
    code = f"""
        print("started", file=sys.stderr)
        pysbx.confine({policy}, reexec=True)
        show(walls()[2])
    """
    done = start(user_sbx, code, check=True)
    assert (done.stdout, done.stderr) == ('["EPERM"]\n', "started\n")


def test_a_restart_that_cannot_work_says_why(user_sbx):
    code = """
        in_thread = ThreadPoolExecutor(1).submit(refusal, reexec=True).result()
        show(refusal("minimal", reexec=True), in_thread)
    """
    hidden, in_thread = shown(user_sbx, code)
    assert f"read=['{user_sbx.install.folder}']" in hidden
    assert "another thread" in in_thread

    code = "show(refusal(reexec=True, set_env={'PID': os.getpid()}))"
    assert "other arguments" in shown(user_sbx, code)[0]

    without_user_namespaces(user_sbx)
    assert "user namespaces" in shown(user_sbx, "show(refusal(reexec=True))")[0]


def test_the_named_grant_lets_a_narrow_policy_restart(user_sbx):
    code = """
        pysbx.confine("minimal", read=[sys.prefix, sys.base_prefix], reexec=True)
        show(attempt("os.listdir('../out')"))
    """
    assert shown(user_sbx, code) == ["ENOENT"]


@pytest.mark.parametrize("value", ["1", "0", "99", "-1", "x", "", "9" * 30])
def test_a_forged_variable_is_no_proof(user_sbx, value):
    env = {"PYSBX_SANDBOX": "1", "PYSBX_CONFINED_FD": value}
    code = "pysbx.confine('workspace', reexec=True); show(*walls())"
    assert shown(user_sbx, code, env=env) == IN_A_VIEW


def test_a_socket_from_the_same_namespace_is_no_proof(user_sbx):
    code = """
        if "PYSBX_SANDBOX" not in os.environ:
            ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
            ours.send(b'["fingerprint", {}]')
            os.environ["PYSBX_CONFINED_FD"] = str(theirs.fileno())
        pysbx.confine("workspace", reexec=True)
        show(*walls())
    """
    assert shown(user_sbx, code) == IN_A_VIEW


def test_a_signal_reaches_the_restarted_program(user_sbx):
    code = """
        import signal
        pysbx.confine("workspace", reexec=True)
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
        show("ready")
        sys.exit(signal.sigwait([signal.SIGTERM]))
    """
    program = user_sbx.write("main.py", PRELUDE + textwrap.dedent(code))
    process = user_sbx.spawn(user_sbx.install.python, program)
    process.stdout.readline()
    process.terminate()
    assert process.wait(30) == 15
