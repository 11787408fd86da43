"""A stream that fails or stalls does to `pysbx run` what it would do to the command."""

import os
import resource
import signal
import socket
import subprocess

import pytest
from hosts.simulated import under_bwrap
from support.driver import wait_for


def with_a_full_disk(sbx):
    """A small file system of the test's own on `outside`, with one empty file and no room."""
    under_bwrap(sbx, "--size", "8192", "--tmpfs", sbx.outside)
    fill = f"cd {sbx.outside} && mountpoint -q . && : >file && ! head -c 9000 /dev/zero >fill 2>&1"
    sbx.prefix += ["sh", "-c", f'({fill}) && exec "$@"', "sh"]


@pytest.mark.parametrize("place", ["/dev/full", "../out/file"])
@pytest.mark.parametrize("wrapper", ["pysbx run --", ""], ids=["inside", "outside"])
def test_a_write_that_finds_no_room_fails(user_sbx, place, wrapper):
    with_a_full_disk(user_sbx)
    script = f"{wrapper} /bin/echo data >{place} 2>&1; echo $?"
    assert user_sbx.host(*user_sbx.prefix, "sh", "-c", script).stdout == "1\n"


def test_a_write_to_a_pipe_that_nobody_reads_fails(user_sbx):
    reader, writer = os.pipe()
    os.close(reader)
    done = user_sbx.run("/bin/echo", "data", stdout=writer, stderr=subprocess.STDOUT)
    os.close(writer)
    assert done.returncode == 128 + signal.SIGPIPE


@pytest.mark.parametrize("redirection", [">", ">>"])
def test_hints_follow_what_this_run_wrote_to_a_file(user_sbx, redirection):
    log = user_sbx.write("log", f"touch: cannot touch '{user_sbx.home}/a': Read-only file system\n")
    user_sbx.host("sh", "-c", f"pysbx run -- touch ../out/b 2{redirection}log")
    hints = [line for line in log.read_text().splitlines() if line.startswith("pysbx: ")]
    assert [hint.rpartition(" ")[2] for hint in hints] == [str(user_sbx.outside)]


@pytest.fixture(params=["pipe", "socket", "terminal"])
def unread(request):
    """The writing end of a stream that is open, and that nobody reads."""
    ends = {
        "pipe": os.pipe,
        "socket": lambda: [end.detach() for end in socket.socketpair()],
        "terminal": os.openpty,
    }[request.param]()
    yield ends[1]
    for fd in ends:
        os.close(fd)


def test_a_timeout_ends_a_run_whose_stderr_nobody_reads(user_sbx, unread):
    assert user_sbx.sh("yes >&2", "--timeout", "0.5", stderr=unread, timeout=30).returncode == 124


def test_a_timeout_also_covers_output_that_pysbx_still_holds(user_sbx):
    reader, writer = os.pipe()
    done = user_sbx.sh("head -c 100000 /dev/zero >&2", "--timeout", "0.5", stderr=writer)
    os.close(reader), os.close(writer)
    assert done.returncode == 124


def test_one_term_ends_a_run_whose_stderr_nobody_reads(user_sbx):
    launcher = user_sbx.popen("sh", "-c", "head -c 100000 /dev/zero >&2; touch up; exec yes >&2")
    wait_for((user_sbx.workspace / "up").exists)
    launcher.terminate()
    assert launcher.wait(30) == 128 + signal.SIGTERM


def test_a_report_that_cannot_be_written_leaves_the_true_status(user_sbx):
    with_a_full_disk(user_sbx)
    done = user_sbx.sh("exit 3", "--report", "../out/file")
    assert done.returncode == 3
    assert "cannot write the report" in done.stderr
    assert user_sbx.run("--report", "../out/file", "no-such-program").returncode == 127


def test_a_low_limit_on_processes_is_named(user_sbx):
    """In a user namespace of its own, the limit counts this test's processes alone."""
    under_bwrap(user_sbx)
    user_sbx.prefix += ["prlimit", "--nproc=0"]
    statuses = set()
    for limit in range(1, 8):
        user_sbx.prefix[-1] = f"--nproc={limit}"
        done = user_sbx.run("/bin/true")
        statuses.add(done.returncode)
        assert ("too many processes" in done.stderr) == (done.returncode == 125), done.stderr
        assert ("ulimit -u" in done.stderr) == (done.returncode == 125)
    assert statuses == {0, 125}


def test_a_low_limit_on_descriptors_is_named(user_sbx):
    statuses = set()
    for limit in range(8, 48, 2):

        def lower(limit=limit):
            resource.setrlimit(resource.RLIMIT_NOFILE, (limit, limit))

        done = user_sbx.run("/bin/true", preexec_fn=lower)
        statuses.add(done.returncode)
        assert ("ulimit -n" in done.stderr) == (done.returncode == 125), done.stderr
    assert statuses == {0, 125}


def test_a_second_profile_wins_and_pysbx_says_what_it_dropped(user_sbx):
    user_sbx.write("secret", "read")
    first = user_sbx.write(user_sbx.outside / "first.toml", "deny = ['secret']")
    done = user_sbx.sh("cat secret", "-p", first, "-p", "read-only")
    assert done.stdout == "read"
    assert f"the rules of {first} are dropped" in done.stderr
    assert user_sbx.sh("true", "-p", first, "-p", first).stderr == ""
