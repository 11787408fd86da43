"""Resource limits."""

import signal
from types import SimpleNamespace

import pytest
from support.driver import SYSTEM_PYTHON

from pysbx.plan.limits import counts_processes_by_namespace

COUNT_FORKS = """
import os, signal
children = []
try:
    while len(children) < 30:
        children.append(os.fork() or signal.pause())
except BlockingIOError:
    pass
print(len(children))
for pid in children:
    os.kill(pid, signal.SIGKILL)
    os.waitpid(pid, 0)
"""


def test_memory(sbx):
    statements = [
        "import mmap; mmap.mmap(-1, 32 << 20, mmap.MAP_PRIVATE)",
        "mmap.mmap(-1, 256 << 20, mmap.MAP_PRIVATE)",
        "mmap.mmap(-1, 256 << 20, mmap.MAP_SHARED)",  # which the docs say that the limit misses
    ]
    assert sbx.attempt(statements, "--max-process-memory", "128M") == ["ok", "ENOMEM", "ok"]
    assert sbx.attempt(statements) == ["ok"] * 3


def test_node_starts_under_a_memory_limit_and_is_held_to_it(user_sbx):
    code = "console.log('up'); Buffer.alloc(2 ** 29)"
    done = user_sbx.run("--max-process-memory", "256M", "--", "node", "-e", code)
    assert (done.returncode, done.stdout) == (1, "up\n")
    user_sbx.run("--", "node", "-e", code, check=True)


@pytest.mark.parametrize("options", [[], ["--allow-url", "https://example.org/"]])
def test_the_jvm_starts_under_a_memory_limit_on_a_large_host(user_sbx, options):
    large_host = {"JAVA_TOOL_OPTIONS": "-XX:MaxRAM=256g"}
    words = ("--max-process-memory", "256M", *options, "--", "java", "-XshowSettings", "-version")
    done = user_sbx.run(*words, env=large_host, check=True)
    assert ("ssl.trustStore" in done.stderr) == bool(options)


def test_cpu_time(user_sbx):
    done = user_sbx.sh("ulimit -c 0; while :; do :; done", "--max-cpu-seconds", "1")
    assert done.returncode == 128 + signal.SIGXCPU
    assert "the limit of --max-cpu-seconds" in done.stderr


def test_file_size(sbx):
    assert sbx.sh("head -c 1024 /dev/zero > fits", "--max-file-size", "1K").returncode == 0
    done = sbx.sh("ulimit -c 0; exec head -c 5000 /dev/zero > big", "--max-file-size", "1K")
    assert done.returncode == 128 + signal.SIGXFSZ
    assert "the limit of --max-file-size" in done.stderr
    assert (sbx.workspace / "big").stat().st_size == 1024


def test_the_command_cannot_raise_a_limit(sbx):
    options = ("--max-process-memory", "1G", "--max-cpu-seconds", "9", "--max-file-size", "1M")
    script = "for flag in d t f; do ulimit -$flag unlimited && echo raised; done"
    assert sbx.sh(script, *options).stdout == ""
    assert sbx.sh(script).stdout == "raised\n" * 3


def test_processes_are_counted_inside_the_sandbox_only(user_sbx):
    for _ in range(6):
        user_sbx.spawn("sleep", "300")
    assert user_sbx.python(COUNT_FORKS, "--max-processes", "5").stdout == "4\n"
    assert user_sbx.python(COUNT_FORKS).stdout == "30\n"


def test_a_warm_sandbox_keeps_its_processes_for_commands(user_sbx):
    done = user_sbx.api(f"""
        import time
        with pysbx.Sandbox("workspace", max_processes=12).start() as live:
            def forks():
                args = ["{SYSTEM_PYTHON}", "-ISc", {COUNT_FORKS!r}]
                return int(live.run(args, capture_output=True, check=True).stdout)

            print(before := forks())
            for process in [live.popen("true") for _ in range(5)]:
                process.wait()
            while forks() < before:  # until the spare supervisors have gone
                time.sleep(0.01)
    """)
    assert done.stdout == "10\n"


def test_limits_hold_in_a_warm_sandbox_and_without_walls(user_sbx):
    done = user_sbx.api("""
        limits = dict(max_process_memory="512M", max_cpu_seconds=7, max_file_size=2**20)
        script = "echo $(ulimit -d) $(ulimit -t) $(ulimit -f)"
        pysbx.run(script, "full-access", shell=True, **limits)
        with pysbx.Sandbox("workspace", **limits).start() as live:
            live.run(script, shell=True)
    """)
    assert done.stdout == "524288 7 2048\n" * 2


@pytest.mark.parametrize(("release", "is_used"), [("5.10.0-28-amd64", False), ("5.14.0", True)])
def test_the_rlimit_is_used_only_where_it_counts_the_sandbox_alone(monkeypatch, release, is_used):
    monkeypatch.setattr("os.uname", lambda: SimpleNamespace(release=release))
    assert counts_processes_by_namespace() == is_used
