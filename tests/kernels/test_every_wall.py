"""Every wall, in few launches, against whatever this kernel really has. Nothing is simulated."""

import json
import os
import socket

import pytest
from hosts.simulated import KERNEL_ABI, LANDLOCK, needs_abi
from support.driver import SYSTEM_PYTHON, processes_with

from pysbx.plan.limits import counts_processes_by_namespace

pytestmark = pytest.mark.kernels

GUESTS = {
    "5.10": ("5.10.", "x86_64", 0),
    "6.1": ("6.1.", "x86_64", 2),
    "6.12": ("6.12.", "x86_64", 6),
    "aarch64": ("6.1.", "aarch64", 2),
}
_OUTSIDE = "import fcntl, os, socket, sys\nfor statement in sys.argv[1:]: exec(statement)"
_CALL = "import ctypes; c = ctypes.CDLL(None, use_errno=True)\nif c.{} < 0: raise OSError({})"


def call(expression):
    return _CALL.format(expression, "ctypes.get_errno(), ''")


@pytest.fixture
def servers(sbx):
    """A TCP port, a named socket and an abstract one, all outside the sandbox."""
    with (
        socket.create_server(("127.0.0.1", 0)) as tcp,
        socket.create_server(str(sbx.outside / "socket"), family=socket.AF_UNIX) as named,
        socket.create_server(f"\0{sbx.root}", family=socket.AF_UNIX),
    ):
        yield {
            "tcp": f"socket.socket().connect({tcp.getsockname()})",
            "named": f"socket.socket(socket.AF_UNIX).connect({named.getsockname()!r})",
            "abstract": f"socket.socket(socket.AF_UNIX).connect('\\0{sbx.root}')",
        }


def assert_blocked_only_inside(sbx, blocked, allowed, *options):
    """`blocked` maps each statement to the errnos with which a kernel may refuse it."""
    statements = [*blocked, *allowed]
    outcomes = dict(zip(statements, sbx.attempt(statements, *options), strict=True))
    expected = blocked | dict.fromkeys(allowed, "ok")
    assert {each: got for each, got in outcomes.items() if got not in expected[each].split()} == {}
    sbx.host(SYSTEM_PYTHON, "-ISc", _OUTSIDE, *blocked, check=True)


def test_the_default_backend(sbx, servers):
    sbx.git("init", "-q")
    for name in ("secret", "keys/a.key", "keys/open", "docs/page", "../out/file"):
        sbx.write(name)
    neighbour = sbx.spawn("sleep", "600").pid
    blocked = {
        "open('../out/file', 'w')": "EROFS",
        "os.chmod('../out/file', 0o600)": "EROFS",
        "open('docs/page', 'w')": "EROFS",
        "open('.git/hooks/pre-commit', 'w')": "EROFS",
        "os.makedirs('.codex/x')": "EROFS ENOTDIR",
        "open('secret')": "EACCES",
        "open('keys/a.key')": "EACCES",
        "os.rename('keys', 'moved')": "EBUSY",
        f"os.kill({neighbour}, 0)": "ESRCH",
        servers["tcp"]: "EPERM",
        servers["named"]: "EPERM EACCES",
        servers["abstract"]: "EPERM EACCES ECONNREFUSED",
        call("syscall(425, 1, ctypes.create_string_buffer(120))"): "EPERM ENOSYS",  # io_uring
        call("unshare(0x10000000)"): "EPERM",
    }
    if sbx.is_root:
        blocked = {"os.chmod('/dev/null', 0o666)": "EROFS", **blocked}
    allowed = [
        "own = socket.create_server('own', family=1); socket.socket(1).connect('own')",  # AF_UNIX
        "open('file', 'w'); os.rename('file', 'keys/file'); open('keys/open'); open('docs/page')",
        "open('/dev/null', 'w'); socket.socketpair()",
        "assert 'CapPrm:\\t0000000000000000' in open('/proc/self/status').read()",
        "assert not os.access('/proc/sys/kernel/core_pattern', os.W_OK)",
    ]
    assert_blocked_only_inside(
        sbx, blocked, allowed, "-d", "secret", "-d", "**/*.key", "-r", "docs"
    )


@needs_abi(1)
def test_the_landlock_backend(user_sbx):
    user_sbx.write("../out/file")
    neighbour = user_sbx.spawn("sleep", "600").pid
    blocked = {"open('../out/file', 'a')": "EACCES", "socket.socket()": "EPERM"}
    allowed = ["open('file', 'w')"]
    # Below these ABIs the gaps are real, and reported.
    for abi, statement, error in (
        (3, "os.truncate('../out/file', 0)", "EACCES"),
        (6, f"os.kill({neighbour}, 0)", "EPERM"),
    ):
        if abi <= KERNEL_ABI:
            blocked[statement] = error
        else:
            allowed.append(statement)
    assert_blocked_only_inside(user_sbx, blocked, allowed, *LANDLOCK)


def test_the_proxy_a_warm_sandbox_and_a_timeout(user_sbx):
    done = user_sbx.api(
        """
        import os, socket, subprocess, threading
        allowed, other = (socket.create_server(("127.0.0.1", 0)) for _ in range(2))
        ports = [each.getsockname()[1] for each in (allowed, other)]
        threading.Thread(target=lambda: allowed.accept()[0].send(b"hello\\n"), daemon=True).start()
        script = rf'''
            head -n1 </dev/tcp/127.0.0.1/{ports[0]}
            true </dev/tcp/127.0.0.1/{ports[1]} || echo closed
            exec 3<>/dev/tcp/127.0.0.1/${{http_proxy##*:}}
            printf 'CONNECT example.net:443 HTTP/1.1\\r\\nHost: example.net\\r\\n\\r\\n' >&3
            head -c12 <&3
        '''
        box = pysbx.Sandbox("workspace", allow_domains=["example.org"], allow_ports=ports[:1])
        with box.start() as live:
            result = live.run(["bash", "-c", script], capture_output=True, text=True)
            print(result.stdout, [each.target for each in result.denials if "net" in each.target])
            try:
                live.run("setsid sh -c 'sleep 600; :' $PWD/left & wait", shell=True, timeout=1)
            except subprocess.TimeoutExpired:
                print("timed out")
        """,
        timeout=300,
    )
    assert done.stdout == "hello\nclosed\nHTTP/1.1 403 ['example.net:443']\ntimed out\n"
    assert not processes_with(f"{user_sbx.workspace}/left")


def test_a_process_limit_counts_the_sandbox_alone_or_is_refused(user_sbx):
    for _ in range(25):
        user_sbx.spawn("sleep", "600")
    script = "for i in $(seq 20); do sleep 600 & echo; done"
    done = user_sbx.sh(script, "--max-processes", "15")
    if counts_processes_by_namespace():
        assert 12 <= len(done.stdout) <= 14  # the shell counts, and so may pysbx's own helpers
    else:
        assert (done.returncode, done.stdout) == (125, "")


def test_doctor_is_content_and_knows_the_kernel(user_sbx):
    found = json.loads(user_sbx.pysbx("doctor", "--json", check=True, timeout=300).stdout)
    assert {trial["outcome"] for trial in found["backends"]["bwrap"]["trials"]} == {"blocked"}
    assert (found["backends"]["landlock"]["error"] is None) == (KERNEL_ABI > 0)
    if guest := os.environ.get("PYSBX_GUEST"):
        release, machine, abi = GUESTS[guest]
        assert found["kernel"].startswith(release)
        assert (found["machine"], found["landlock_abi"]) == (machine, abi)
