"""Every wall under both backends, at each Landlock ABI."""

import json
import subprocess

import pytest
from hosts.simulated import KERNEL_ABI, LANDLOCK, abis, inject_abi, needs_abi, put_on_path
from support.driver import processes_with, wait_for

ORDINARY = ("read", "write inside", "null", "rename", "rename across", "pair", "own signal")
WRITES = ("append", "create", "mkdir", "remove", "through a link")
TRUNCATIONS = ("truncate", "truncate on open")
DATAGRAMS = ("datagram", "datagram from a pair")
ABSTRACT = ("abstract", "abstract datagram")
ALWAYS_FILTERED = ("tcp", "udp", "peek", "ptrace")


def expected_of_both(abi):
    return {
        **dict.fromkeys(ORDINARY, "ok"),
        **dict.fromkeys((*ALWAYS_FILTERED, *ABSTRACT), "EPERM"),
        **dict.fromkeys(DATAGRAMS, "EACCES" if abi >= 9 else "EPERM"),
        **dict.fromkeys(("named", "named in the workspace"), "EACCES"),
        "own socket": "ok",
    }


def expected_of_landlock(abi):
    return expected_of_both(abi) | {
        **dict.fromkeys((*WRITES, "move in", "move out", "inspect"), "EACCES"),
        **dict.fromkeys(TRUNCATIONS, "EACCES" if abi >= 3 else "ok"),
        "rename across": "ok" if abi >= 2 else "EXDEV",
        "hard link": "EXDEV",
        "chmod": "ok",
        "ioctl": "EACCES" if abi >= 5 else "ok",
        "signal": "EPERM" if abi >= 6 else "ok",
    }


def expected_of_bwrap(abi):
    return expected_of_both(abi) | {
        **dict.fromkeys((*WRITES, *TRUNCATIONS, "chmod"), "EROFS"),
        **dict.fromkeys(("move in", "move out", "hard link"), "EXDEV"),
        "abstract": "ECONNREFUSED",
        "abstract datagram": "ECONNREFUSED" if abi >= 9 else "EPERM",
        "ioctl": "ok",  # on the sandbox's own /dev
        "signal": "ESRCH",
        "inspect": "ENOENT",
    }


def attempt_with_report(probes, *options):
    path = probes.sbx.root / "report.json"
    return probes.attempt("--report", path, *options), json.loads(path.read_text())


def test_every_probe_works_with_no_walls(probes):
    assert set(probes.attempt("-p", "full-access").values()) == {"ok"}
    assert probes.reached_servers() == set(probes.servers)


@needs_abi(2)
def test_every_probe_works_under_landlock_when_granted(probes):
    grants = ("-w", probes.sbx.outside, "-w", "/dev/ptmx", "--network", "on", "--allow-socket", "*")
    failed = {name for name, got in probes.attempt(*LANDLOCK, *grants).items() if got != "ok"}
    assert failed == {"inspect", *["signal"] * (KERNEL_ABI >= 6)}  # no option grants these
    assert probes.reached_servers() == set(probes.servers)


@pytest.mark.parametrize("abi", abis(*range(1, max(KERNEL_ABI, 9) + 1)))
def test_landlock(probes, abi):
    inject_abi(probes.sbx, abi)
    before = probes.files_outside()
    outcomes, report = attempt_with_report(probes, *LANDLOCK)
    assert outcomes == expected_of_landlock(abi)
    assert probes.reached_servers() == set()
    cut = {"cut": "", "cut-on-open": ""} if abi < 3 else {}
    assert probes.files_outside() == before | cut

    assert report["backend"] == "landlock"
    assert set(report["layers"]) == {"landlock", "seccomp", "network"}
    assert not report["layers"]["landlock"]["complete"]
    lacks = " ".join(report["layers"]["landlock"]["lacks"])
    words = {"truncate": "truncating", "ioctl": "ioctl", "signal": "signal", "chmod": "modes"}
    for name, word in words.items():
        assert (word in lacks) == (outcomes[name] == "ok")
    assert ("moved or linked" in lacks) == (outcomes["rename across"] != "ok")


@pytest.mark.parametrize("abi", abis(0, 1, 2, 3, 8, 9))
def test_bwrap(probes, abi):
    inject_abi(probes.sbx, abi)
    before = probes.files_outside()
    outcomes, report = attempt_with_report(probes)
    assert outcomes == expected_of_bwrap(abi)
    assert probes.reached_servers() == set()
    assert probes.files_outside() == before
    assert report["backend"] == "bwrap"
    assert report["layers"]["view"]["complete"] == (abi >= 2)


@needs_abi(1)
def test_landlock_says_that_it_cannot_hide_the_store(user_sbx):
    def said(*options):
        lacks = user_sbx.report(*LANDLOCK, *options, "--", "true")["layers"]["landlock"]["lacks"]
        return [lack.rpartition(" can be ")[2] for lack in lacks if "drafts" in lack]

    user_sbx.env["XDG_STATE_HOME"] = user_sbx.outside
    assert said() == []
    (user_sbx.outside / "pysbx").mkdir()
    assert (said(), said("-w", user_sbx.outside)) == (["read"], ["read and changed"])


def test_the_old_bwrap(probes):
    put_on_path(probes.sbx)
    assert probes.attempt("--bwrap", "system") == expected_of_bwrap(KERNEL_ABI)
    assert probes.reached_servers() == set()


@pytest.mark.parametrize("abi", abis(5, 8, 9))
def test_an_open_network_leaves_the_hosts_unix_sockets_closed(probes, abi):
    inject_abi(probes.sbx, abi)
    probes.attempt(*LANDLOCK, "--network", "on")
    assert probes.reached_servers() == {"tcp", "udp"}


@pytest.mark.parametrize("abi", abis(2, 9))
def test_landlock_grants_one_socket_and_ptrace(probes, abi):
    inject_abi(probes.sbx, abi)
    outcomes = probes.attempt(*LANDLOCK, "--allow-socket", "../out/named", "--allow-ptrace")
    assert probes.reached_servers() == {"named"}
    assert [outcomes[name] for name in ("ptrace", "peek", "inspect")] == ["ok", "ok", "EACCES"]


@pytest.mark.parametrize("abi", abis(1, 9))
def test_landlock_reads_only_what_is_granted(sbx, abi):
    inject_abi(sbx, abi)
    sbx.write(sbx.outside / "granted")
    sbx.write(sbx.outside / "secret")
    attempts = {
        "open('../out/granted')": "ok",
        "open('../out/granted', 'w')": "EACCES",
        "open('../out/secret')": "EACCES",
        "os.listdir('../out')": "EACCES",
        "os.listdir('/tmp')": "EACCES",
        "os.listdir('/dev/shm')": "EACCES",
        "open('/dev/urandom', 'rb').read(1)": "ok",
    }
    options = ("-p", "minimal", "--no-private-tmp", "-r", "../out/granted", "-d", "/dev/shm")
    assert sbx.attempt([*attempts], *LANDLOCK, *options) == [*attempts.values()]


@needs_abi(1)
def test_landlock_leaves_no_privilege(sbx):
    probe = "grep -E 'CapEff|CapPrm|NoNewPrivs|Seccomp:' /proc/self/status"
    words = sbx.sh(probe, *LANDLOCK, check=True).stdout.split()
    assert [int(value, 16) for value in words[1::2]] == [0, 0, 1, 2]


@needs_abi(1)
def test_landlock_lets_redirected_streams_be_reopened_only_as_they_were_given(sbx):
    given, output = sbx.write(sbx.outside / "in", "in\n"), sbx.write(sbx.outside / "log")
    script = "cat /dev/stdin >/dev/stdout; echo x >/dev/stdin"
    with open(given) as stdin, open(output, "w") as stdout:
        done = sbx.sh(script, *LANDLOCK, stdin=stdin, stdout=stdout)
    assert "Permission denied" in done.stderr
    assert (given.read_text(), output.read_text()) == ("in\n", "in\n")


def escaping_tree(sbx):
    """A script that leaves its session twice over, and a word that only that process has."""
    marker = f"{sbx.workspace}/escaped"
    sbx.write("escape.sh", "setsid sh -c '(touch up; sleep 600; :) &' \"$PWD/escaped\"\n")
    return "sh escape.sh; until [ -e up ]; do sleep .02; done", marker


@pytest.mark.parametrize("abi", [pytest.param(None, id="bwrap"), *abis(1, 5, 6, 9)])
def test_a_timeout_ends_a_tree_that_left_its_session(sbx, abi):
    if abi:
        inject_abi(sbx, abi)
        sbx.options = LANDLOCK
    script, marker = escaping_tree(sbx)
    # On a loaded machine the tree may not be up within a short limit.
    for seconds in (0.3, 3, 20):
        assert sbx.sh(f"{script}; sleep 600", "--timeout", seconds).returncode == 124
        assert not processes_with(marker)
        if (sbx.workspace / "up").exists():
            return
    pytest.fail("the tree never started")


@needs_abi(1)
@pytest.mark.parametrize("ending", ["exit", "kill the launcher"])
def test_landlock_ends_the_tree_with_the_run(sbx, ending):
    script, marker = escaping_tree(sbx)
    launcher = sbx.popen(*LANDLOCK, "--", "sh", "-c", f"{script}; read line", stdin=subprocess.PIPE)
    wait_for((sbx.workspace / "up").exists)
    assert processes_with(marker)
    launcher.stdin.close() if ending == "exit" else launcher.kill()
    wait_for(lambda: not processes_with(marker))


@needs_abi(1)
def test_a_warm_sandbox_under_landlock(sbx):
    done = sbx.api("""
        with pysbx.Sandbox("workspace", backend="landlock", protect_metadata=False).start() as live:
            for path in ("inside", "../out/outside"):
                print(live.run(["touch", path], capture_output=True).returncode)
            print(*sorted(live.layers))
    """)
    assert done.stdout.split() == ["0", "1", "landlock", "network", "seccomp"]
