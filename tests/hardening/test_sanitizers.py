"""Real launches with stage two, the core and the scanner built under ASan and UBSan."""

import dataclasses
import os
import shutil
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from support.driver import SYSTEM_PYTHON
from support.install import REPOSITORY, Install

from buildtools.executables import build_stage_two
from buildtools.toolchain import Toolchain
from pysbx.plan.host import ABI_VARIABLE

# One worker, so that the build is made once.
pytestmark = [pytest.mark.xdist_group("sanitized"), pytest.mark.timeout(300)]

# Python frees little at exit, and its own allocator would hide the ends of small blocks.
ASAN_FOR_PYTHON = {
    "LD_PRELOAD": subprocess.getoutput("cc -print-file-name=libasan.so"),
    "ASAN_OPTIONS": "detect_leaks=0:malloc_context_size=0",
    "PYTHONMALLOC": "malloc",
}

# Stage two has no environment to name a log in, and the launcher drops its stderr once it is ready.
KEEP_STAGE_TWOS_STDERR = """
import os
from pysbx._native import calls

def spawn(program, arguments, descriptors, spawn=calls.spawn):
    with open(os.environ["STAGE_TWO_LOG"], "ab") as log:
        return spawn(program, arguments, [*descriptors[:2], log.fileno(), *descriptors[3:]])

calls.spawn = spawn
"""

LAUNCHES = """
import functools, os, signal, socket, subprocess, sys

Sandbox = functools.partial(pysbx.Sandbox, unset_env=["LD_PRELOAD"], max_file_size="1M")

def exercise(box):
    run = functools.partial(box.run, capture_output=True, text=True)
    assert run(["cat"], input="hello").stdout == "hello"
    assert run(["echo", *"x" * 20_000], env={"A": "b" * 100_000}).stdout.count("x") == 20_000
    assert run("exit 7", shell=True, cwd="/").returncode == 7
    assert run("(sleep 60 &); kill -9 $$", shell=True, stdin=subprocess.DEVNULL).returncode == -9
    assert "not permitted" in run(["unshare", "--user", "true"]).stderr
    pipes = [fd for _ in range(50) for fd in os.pipe()]
    assert run(["test", "-e", f"/proc/self/fd/{pipes[-1]}"], pass_fds=pipes).returncode == 0
    for keywords, error in [
        ({"args": ["/" + "x" * 5000]}, OSError),
        ({"args": ["no-such-program"]}, FileNotFoundError),
        ({"args": ["true"], "cwd": "/no-such-folder"}, FileNotFoundError),
        ({"args": "sleep 60 & wait", "shell": True, "timeout": 0.05}, subprocess.TimeoutExpired),
    ]:
        try:
            run(**keywords)
        except error:
            continue
        raise AssertionError(keywords)
    with box.popen(["sleep", "60"]) as process:
        process.terminate()
        assert process.wait() == -signal.SIGTERM

masked = Sandbox("workspace", deny=["**/*.{key,pem}"], allow_ports=[8080, 8081])
assert masked.run(["cat", "d7/7.key"], capture_output=True).stderr.endswith(b"denied\\n")
for box in masked, Sandbox("workspace", backend="landlock", protect_metadata=False):
    exercise(box)
with masked.start() as live:
    exercise(live)
"""


@pytest.fixture(scope="module")
def install():
    """In place of the usual one, so that `sbx` runs the sanitized build."""
    with tempfile.TemporaryDirectory(prefix="pysbx-sanitized-", dir="/var/tmp") as name:
        install = Install(Path(name, "venv")).create()
        os.chmod(name, 0o755)
        command = [sys.executable, "setup.py", "--quiet", "build_ext"]
        command += ["--build-lib", f"{name}/lib", "--build-temp", f"{name}/temp"]
        # Unoptimised, so that no access is optimised away before it is checked.
        variables = os.environ | {"PYSBX_SANITIZE": "1", "CFLAGS": "-O0"}
        subprocess.run(command, cwd=REPOSITORY, env=variables, check=True)
        shutil.copytree(f"{name}/lib", install.site_packages, dirs_exist_ok=True)
        (install.site_packages / "keep_stderr.py").write_text(KEEP_STAGE_TWOS_STDERR)
        (install.site_packages / "keep_stderr.pth").write_text("import keep_stderr\n")
        yield install


def watch(sbx):
    """Returns the file that any report about stage two will be in."""
    log = sbx.write(sbx.home / "stage-two.log")
    sbx.env |= {"STAGE_TWO_LOG": log, **ASAN_FOR_PYTHON}
    sbx.use_python_m()
    sbx.options += ["--unset-env", "LD_PRELOAD"]
    return log


def test_cold_warm_and_landlock_launches(sbx):
    log = watch(sbx)
    for number in range(30):
        sbx.write(f"d{number}/{number}.key")
    done = sbx.api(LAUNCHES, check=False, timeout=240)
    assert log.read_text() == ""
    assert (done.returncode, done.stderr) == (0, "")


def test_the_connector(user_sbx):
    log = watch(user_sbx)
    user_sbx.env[ABI_VARIABLE] = 2
    for name in ("connections.py", "ways_to_the_host.py"):
        shutil.copy(REPOSITORY / "tests/seccomp" / name, user_sbx.workspace)
    code = f"""
        with pysbx.Sandbox("workspace", network="on", unset_env=["LD_PRELOAD"]).start() as live:
            for name in ("connections.py", "ways_to_the_host.py"):
                done = live.run(["{SYSTEM_PYTHON}", "-IS", name], check=True, capture_output=True)
                print(*[denial.operation for denial in done.denials][:1])
    """
    with socket.create_server(str(user_sbx.workspace / "host.sock"), family=socket.AF_UNIX):
        done = user_sbx.api(code, check=False)
    assert log.read_text() == ""
    assert (done.stdout, done.stderr) == ("\nconnect\n", "")


def test_a_launch_on_a_terminal(user_sbx):
    log = watch(user_sbx)
    command = f"pysbx run {' '.join(user_sbx.options)} -- sh -c 'tty; exit 5'"
    done = user_sbx.host("script", "-qec", command, os.devnull, input="")
    assert log.read_text() == ""
    assert done.returncode == 5, done.stdout
    assert "/dev/pts/0" in done.stdout


def test_the_scanners_own_tests(install, tmp_path):
    # Away from the checkout and its settings, so that `pysbx` is the sanitized one.
    for name in ("test_matching.py", "test_walk.py"):
        shutil.copy(REPOSITORY / "tests/globs" / name, tmp_path)
    command = [install.python, "-m", "pytest", "-q", "--capture=sys", f"--basetemp={tmp_path}/t"]
    subprocess.run(command, cwd=tmp_path, env=os.environ | ASAN_FOR_PYTHON, check=True)


@pytest.mark.parametrize(
    ("fault", "report"),
    [
        ("#define calloc(count, size) calloc(1, size)", "heap-buffer-overflow"),
        ("#define free(block) free((char *)(block) + (1 << (int)sizeof(long) * 5))", "shift"),
    ],
    ids=["ASan", "UBSan"],
)
def test_a_fault_planted_in_stage_two_is_reported(user_sbx, monkeypatch, tmp_path, fault, report):
    """Both strike after the set-up, with the filter in place."""
    (tmp_path / "fault.h").write_text(f"#include <stdlib.h>\n{fault}\n")
    flags = ("-O0", "-w", "-include", str(tmp_path / "fault.h"))
    toolchain = dataclasses.replace(Toolchain.from_environment(), sanitize=True, extra_cflags=flags)
    monkeypatch.chdir(REPOSITORY)
    build_stage_two(user_sbx.home, toolchain, force=True)
    log = watch(user_sbx)

    program = f"""
        import pysbx._native
        pysbx._native.STAGE_TWO = "{user_sbx.home}/stage-two"
        pysbx.run(["true", "argument"], "workspace", clear_env=True)
    """
    user_sbx.api(program, check=False)

    assert report in log.read_text()


@pytest.mark.parametrize(
    ("misuse", "function"),
    [
        ("lib.sbx_assemble(0xC000003E, [(lib.SBX_RETURN,)], 1, ffi.new('char[8]'), 99)", "emit_"),
        ("_glob.scan([([], [Understated([(False, [])] * 99)])], None, [], 1, 1)", "load_patterns"),
    ],
    ids=["core", "scanner"],
)
def test_an_overflow_in_an_extension_module_is_reported(install, misuse, function):
    program = (
        "from pysbx._native import _glob\n"
        "from pysbx._native._core import ffi, lib\n"
        "class Understated(list): __len__ = lambda self: 1\n"
    )
    command = [install.python, "-Pc", program + misuse]
    done = subprocess.run(command, env=ASAN_FOR_PYTHON, capture_output=True, text=True)
    assert "AddressSanitizer" in done.stderr
    assert function in done.stderr
