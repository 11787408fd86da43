"""The walls of the container profile: files, and the processes beside the command."""

import json
import os

import pytest
from hosts.probes import probes_for
from hosts.simulated import KERNEL_ABI, abis, inject_abi
from kernels.test_every_wall import call
from support.driver import ATTEMPT

_ATTEMPTS = f"import signal, struct, subprocess, time{ATTEMPT}"
CHANGES = (
    "os.chmod({0}, 0o600)",
    "os.chmod(os.open({0}, os.O_RDONLY), 0o640)",
    "os.chmod('/proc/self/fd/%d' % os.open({0}, os.O_PATH), 0o604)",
    "os.chmod(os.path.basename({0}), 0o644, dir_fd=os.open(os.path.dirname({0}), os.O_PATH))",
    "os.symlink({0}, 'link'); os.rename('link', 'way'); os.chmod('way', 0o660)",
    "os.chown({0}, -1, os.getgid())",
    "os.chown({0}, -1, os.getgid(), follow_symlinks=False)",
    "os.setxattr({0}, 'user.new', b'value')",
    "os.removexattr({0}, 'user.old')",
    "os.truncate({0}, 2)",
    "os.utime({0})",
    "os.utime(os.open({0}, os.O_RDONLY), ns=(1, 1_000_000_002))",
)
both_ways = pytest.mark.parametrize("abi", abis(*{2, max(KERNEL_ABI, 2)}))


def facts(path):
    status = path.stat()
    return status.st_mode & 0o777, status.st_size, status.st_mtime_ns, os.listxattr(path)


@pytest.mark.kernels("6.1", "6.12")
@both_ways
def test_every_wall(sbx, abi):
    inject_abi(sbx, abi)
    with probes_for(sbx) as probes:
        before = probes.files_outside()
        outcomes = probes.attempt("-r", sbx.outside)
        assert {name for name, outcome in outcomes.items() if outcome == "ok"} - {"signal"} == {
            *("read", "write inside", "null", "rename", "rename across", "pair"),
            *("own signal", "own socket"),
        }
        assert (probes.reached_servers(), probes.files_outside()) == (set(), before)


def test_every_probe_works_when_granted(sbx):
    with probes_for(sbx) as probes:
        grants = ("-w", sbx.outside, "-w", "/dev/ptmx", "--network", "on", "--allow-socket", "*")
        failed = {name for name, outcome in probes.attempt(*grants).items() if outcome != "ok"}
        assert failed <= {"inspect", "signal", "ioctl"}  # those of a process and a pty outside
        assert probes.reached_servers() == set(probes.servers)


@pytest.mark.kernels("6.1")
@both_ways
def test_modes_times_and_attributes_change_only_in_the_workspace(sbx, abi):
    inject_abi(sbx, abi)
    inside, outside = sbx.write("in/file", "text"), sbx.write(f"{sbx.workspace}-2/file", "text")
    for path in (inside, outside):
        os.setxattr(path, "user.old", b"")
    before = facts(outside)
    changes = [each.format(repr(str(path))) for path in (outside, inside) for each in CHANGES]
    flags = f"fcntl.ioctl(os.open('{outside}', os.O_RDONLY), 0x40086602, bytes(8))"
    outcomes = sbx.attempt([*changes, "os.chmod('/dev/null', 0o666)", flags], "-r", outside.parent)
    assert outcomes == [*["EACCES"] * len(CHANGES), *["ok"] * len(CHANGES), "EACCES", "ENOTSUP"]
    assert (facts(outside), facts(inside)) == (before, (0o660, 2, 1_000_000_002, ["user.new"]))


def test_swapping_a_link_during_chmod_gains_nothing(user_sbx):
    inside, outside = user_sbx.write("file"), user_sbx.write("../out/file")
    race = """
        import os, threading
        def swap():
            while True:
                for target in ("file", "../out/file"):
                    os.symlink(target, "new")
                    os.rename("new", "link")
        threading.Thread(target=swap, daemon=True).start()
        seen, tries = set(), 0
        while (tries := tries + 1) < 5000 or len(seen) < 2:
            try:
                seen.add(os.chmod("link", 0o700))
            except PermissionError:
                seen.add("refused")
            except (FileNotFoundError, IsADirectoryError):
                pass
    """
    user_sbx.python(race, check=True)
    assert (facts(inside)[0], facts(outside)[0]) == (0o700, 0o644)


@pytest.mark.kernels("6.1", "6.12")
@both_ways
def test_the_agent_can_be_neither_read_nor_signalled(sbx, abi):
    inject_abi(sbx, abi)
    at_the_agent = [
        "open('/proc/AGENT/environ').read()",
        "open('/proc/AGENT/mem', 'rb')",
        "os.readlink('/proc/AGENT/fd/0')",
        "os.kill(AGENT, signal.SIGUSR1)",
        "os.killpg(AGENT, signal.SIGUSR1)",
        "signal.pidfd_send_signal(os.pidfd_open(AGENT), signal.SIGUSR1)",
        call("tgkill(AGENT, AGENT, 10)"),
        call("sigqueue(AGENT, 10, 0)"),
    ]
    by_a_pipe = "r, w = os.pipe(); {}; fcntl.fcntl(r, 4, os.O_ASYNC); os.write(w, b'x')".format
    unseen = [  # Landlock takes these, and drops the signal
        by_a_pipe("fcntl.fcntl(r, fcntl.F_SETOWN, AGENT)"),
        by_a_pipe("fcntl.fcntl(r, 15, struct.pack('ii', 1, AGENT))"),
    ]
    child = "c = subprocess.Popen(['sleep', '60'], process_group=0); {}; assert c.wait() == -15"
    own = [child.format("c.terminate()"), child.format("os.killpg(c.pid, 15)")]
    done = sbx.api(f"""
        import ctypes, json, os, signal, subprocess
        os.setsid()
        # PR_SET_PTRACER, or Yama would keep a child from its parent's memory with no sandbox too.
        ctypes.CDLL(None).prctl(0x59616D61, ctypes.c_long(-1), 0, 0, 0)
        signal.pthread_sigmask(signal.SIG_BLOCK, (signal.SIGUSR1, signal.SIGIO))
        words = ["/usr/bin/python3", "-ISc", {_ATTEMPTS!r}]
        words += [each.replace("AGENT", str(os.getpid())) for each in {at_the_agent + unseen + own}]
        for run, more in (pysbx.run, ["container"]), (subprocess.run, []):
            outcomes = run(words, *more, capture_output=True, text=True).stdout.split()
            print(json.dumps([outcomes, len(signal.sigpending())]))
    """)
    (inside, signals), (outside, twins_signals) = map(json.loads, done.stdout.splitlines())
    assert "ok" not in inside[: len(at_the_agent)]
    assert (inside[-2:], signals) == (["ok", "ok"], 0)
    assert (set(outside), twins_signals) == ({"ok"}, 2)


def test_only_the_list_can_be_read_and_a_secret_inside_a_grant_cannot(sbx):
    for name in ("home/notes", "home/.ssh/id_rsa", "home/.nvm/tool", "out/key.json", "out/open"):
        sbx.write(sbx.root / name, "text")
    sbx.write(".env", "text")
    sbx.env |= {"GOOGLE_APPLICATION_CREDENTIALS": sbx.outside / "key.json", "MY_TOKEN": "x" * 20}
    statements = {
        f"open('{sbx.home}/notes')": "EACCES",
        f"open('{sbx.home}/.ssh/id_rsa')": "EACCES",
        f"open('{sbx.home}/.nvm/tool'); open(os.path.expanduser('~/.nvm/tool'))": "ok",
        "open(os.path.expanduser('~/.nvm/new'), 'w')": "EACCES",
        "open('../out/key.json')": "EACCES",
        "open('../out/open'); open('/etc/passwd'); open('.env')": "ok",
        "open('/etc/shadow')": "EACCES",
        "os.listdir('/tmp')": "EACCES",
        "os.listdir('/dev/shm')": "EACCES",
        "assert 'MY_TOKEN' not in os.environ": "ok",
    }
    assert sbx.attempt([*statements], "-r", sbx.outside) == [*statements.values()]
    twins = [f"open('{sbx.home}/notes')", "open('../out/key.json')", "os.environ['MY_TOKEN']"]
    assert sbx.attempt(twins, "-r", "/", "--no-hide-secrets", "-r", sbx.home) == ["ok"] * 3


@pytest.mark.parametrize("options", [("-d", "secret"), ("-r", "secret"), ("-w", "..")])
def test_a_rule_that_cannot_hold_stops_the_launch(user_sbx, options):
    user_sbx.write("secret")
    done = user_sbx.sh("touch ran", *options)
    assert (done.returncode, "the container profile cannot" in done.stderr) == (125, True)
    assert not (user_sbx.workspace / "ran").exists()


def test_no_call_on_a_subvolume_reaches_the_kernel_but_cloning_does(user_sbx):
    """The kernel's own answer, for a pipe and a descriptor that is not open, is another errno."""
    ask = "import fcntl; fcntl.ioctl(os.pipe()[0], {}, 999)".format
    create, clone = ask(0x5000940E), ask(0x40049409)
    assert user_sbx.attempt([create, clone]) == ["ENOTSUP", "EBADF"]
