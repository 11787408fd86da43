"""Each body runs against subprocess, a cold sandbox and a warm one."""

import errno
import os
import signal
import subprocess
import threading
from pathlib import Path
from subprocess import DEVNULL, PIPE, STDOUT

import pytest
from support.driver import wait_for

BOTH = "echo out; echo err >&2"


def test_result(runner):
    args = ["sh", "-c", f"{BOTH}; exit 3"]
    done = runner.run(args, capture_output=True)
    assert isinstance(done, subprocess.CompletedProcess)
    assert (done.args, done.returncode, done.stdout, done.stderr) == (args, 3, b"out\n", b"err\n")


@pytest.mark.parametrize(
    ("keywords", "expected"),
    [
        ({"stdout": DEVNULL, "stderr": DEVNULL}, (None, None)),
        ({"stdout": PIPE, "stderr": DEVNULL}, (b"out\n", None)),
        ({"stdout": PIPE, "stderr": STDOUT}, (b"out\nerr\n", None)),
        ({"stdout": DEVNULL, "stderr": STDOUT}, (None, None)),
        ({"capture_output": True, "text": True}, ("out\n", "err\n")),
        ({"capture_output": True, "universal_newlines": True}, ("out\n", "err\n")),
        ({"capture_output": True, "encoding": "locale"}, ("out\n", "err\n")),
    ],
)
def test_redirections(runner, keywords, expected):
    done = runner.run(BOTH, shell=True, check=True, **keywords)
    assert (done.stdout, done.stderr) == expected


def test_streams_are_inherited(capfd, runner):
    runner.run(BOTH, shell=True)
    assert capfd.readouterr() == ("out\n", "err\n")


def test_files_as_streams(runner):
    Path("in").write_text("skip keep")
    with open("in", "rb", 0) as source, open("out", "w") as sink:
        source.seek(5)
        runner.run("cat; echo ! >&2", shell=True, stdin=source, stdout=sink, stderr=sink.fileno())
    assert Path("out").read_text() == "keep!\n"


def test_arguments_arrive_unchanged(runner):
    words = ["", "a b", "$HOME", "--", "\n", "é", b"\xff", Path("a/b")]
    done = runner.run([Path("printf"), r"%s\0", *words], stdout=PIPE)
    assert done.stdout.split(b"\0")[:-1] == list(map(os.fsencode, words))


def test_shell(runner):
    assert runner.run(["echo $0 $1", "a", "b"], shell=True, stdout=PIPE).stdout == b"a b\n"
    assert runner.run("[[ a == a ]]", shell=True, executable="/bin/bash").returncode == 0


@pytest.mark.parametrize("size", [0, 5, 3_000_000])
def test_input(runner, size):
    content = os.urandom(size)
    done = runner.run(["tee", "/dev/stderr"], input=content, capture_output=True)
    assert done.stdout == done.stderr == content


def test_input_that_is_not_read(runner):
    assert runner.run(["head", "-c1"], input=bytearray(3_000_000), stdout=PIPE).stdout == b"\0"


def test_text(runner):
    assert runner.run("cat", input="a\r\nb\rc", text=True, stdout=PIPE).stdout == "a\nb\nc"
    assert runner.run(["wc", "-c"], input="é", encoding="latin-1", stdout=PIPE).stdout == "1\n"
    invalid = ["printf", r"\377"]
    assert runner.run(invalid, encoding="utf-8", errors="replace", stdout=PIPE).stdout == "\ufffd"
    with pytest.raises(UnicodeDecodeError):
        runner.run(invalid, encoding="utf-8", stdout=PIPE)


def test_environment(runner, monkeypatch):
    monkeypatch.setenv("SET_LATE", "inherited")
    script = "echo $SET_LATE,$GIVEN"
    assert runner.run(script, shell=True, stdout=PIPE).stdout == b"inherited,\n"
    assert runner.run(script, shell=True, stdout=PIPE, env={"GIVEN": "a=b"}).stdout == b",a=b\n"


def test_programs_are_found_by_the_commands_path_and_folder(runner, workspace):
    Path("bin").mkdir()
    Path("bin/tool").write_text("#!/bin/sh\npwd -P\n")
    Path("bin/tool").chmod(0o755)
    assert runner.run("tool", env={"PATH": f"/missing:{workspace}/bin"}).returncode == 0
    for cwd in ("bin", workspace / "bin", b"bin"):
        assert runner.run("./tool", cwd=cwd, stdout=PIPE, text=True).stdout == f"{workspace}/bin\n"


def test_only_passed_descriptors_are_open(runner):
    reader, writer = os.pipe()
    with open(reader, "rb") as pipe:
        with open(writer, "wb"):
            os.set_inheritable(writer, True)
            args = ["bash", "-c", f"echo hi >&{writer}"]
            assert runner.run(args, stderr=DEVNULL).returncode == 1
            assert runner.run(args, pass_fds=[writer]).returncode == 0
        assert pipe.read() == b"hi\n"


def test_a_signal_gives_a_negative_code(runner):
    assert runner.run("kill -USR1 $$", shell=True).returncode == -signal.SIGUSR1
    assert runner.run("exit 138", shell=True).returncode == 138


def test_sigpipe_is_restored(runner):
    assert runner.run("yes | head -n1", shell=True, capture_output=True).stderr == b""


def test_check(runner):
    with pytest.raises(subprocess.CalledProcessError) as caught:
        runner.run(f"{BOTH}; exit 3", shell=True, capture_output=True, text=True, check=True)
    error = caught.value
    assert (error.returncode, error.output, error.stderr) == (3, "out\n", "err\n")
    assert error.cmd == f"{BOTH}; exit 3"


@pytest.mark.parametrize("timeout", [0.05, 0, -100])
def test_timeout(runner, timeout):
    with pytest.raises(subprocess.TimeoutExpired) as caught:
        runner.run(["sleep", "300"], timeout=timeout, capture_output=True)
    error = caught.value
    assert (error.cmd, error.stdout, error.stderr) == (["sleep", "300"], None, None)
    assert runner.run("true", timeout=60).returncode == 0


def test_a_command_that_cannot_start(runner, workspace):
    Path("plain").write_text("echo")
    Path("no-shebang").write_text("echo")
    Path("no-shebang").chmod(0o755)
    missing = str(workspace / "missing")
    for args, keywords, number, name in [
        (["no-such-program"], {}, errno.ENOENT, "no-such-program"),
        ("echo hi", {}, errno.ENOENT, "echo hi"),
        (["./plain"], {}, errno.EACCES, "./plain"),
        (["./no-shebang"], {}, errno.ENOEXEC, "./no-shebang"),
        (["true"], {"cwd": missing}, errno.ENOENT, missing),
        (["true", "x" * 200_000], {}, errno.E2BIG, "true"),
    ]:
        for start in (runner.run, runner.popen):
            with pytest.raises(OSError, match=os.strerror(number)) as caught:
                start(args, **keywords)
            assert (caught.value.errno, caught.value.filename) == (number, name)


def test_bad_arguments(runner):
    for args, keywords, kind in [
        (["a\0b"], {}, ValueError),
        (["echo", 1], {}, TypeError),
        ("true", {"env": {"A=B": "c"}}, ValueError),
        ("true", {"env": {"A": "\0"}}, ValueError),
        ("true", {"env": {"A": 1}}, TypeError),
        ("true", {"input": b"a", "stdin": PIPE}, ValueError),
        ("true", {"input": "a"}, TypeError),
        ("true", {"capture_output": True, "stdout": PIPE}, ValueError),
        ("true", {"stdout": PIPE, "encoding": "no-such"}, LookupError),
        ("true", {"no_such_keyword": 1}, TypeError),
    ]:
        with pytest.raises(kind):
            runner.run(args, **keywords)
    assert runner.run("true").returncode == 0


@pytest.mark.parametrize("bufsize", [-1, 0, 1])
def test_popen_dialogue(runner, bufsize):
    with runner.popen("cat", stdin=PIPE, stdout=PIPE, text=True, bufsize=bufsize) as process:
        process.stdin.write("one\n")
        if bufsize < 0:
            process.stdin.flush()
        assert process.stdout.readline() == "one\n"
        assert (process.poll(), process.returncode, process.stderr) == (None, None, None)
        assert Path(f"/proc/{process.pid}/cmdline").read_bytes() == b"cat\0"
    assert process.returncode == 0
    assert process.stdout.closed


@pytest.mark.parametrize("bufsize", [-1, 0])
@pytest.mark.parametrize("text", [False, True])
def test_communicate_keeps_what_readline_has_buffered(runner, text, bufsize):
    content = "first\n." + "é" * 50_000
    Path("in").write_text(content, "utf-8")
    encoding = "utf-8" if text else None
    process = runner.popen(["cat", "in"], stdout=PIPE, encoding=encoding, bufsize=bufsize)
    seen = process.stdout.readline() + process.communicate()[0]
    assert seen == (content if text else content.encode())


def test_communicate_goes_on_after_a_timeout(runner):
    script = "cat; until [ -e go ]; do sleep .01; done; echo late >&2"
    process = runner.popen(script, shell=True, stdin=PIPE, stdout=PIPE, stderr=PIPE, text=True)

    def output_so_far(**keywords):
        with pytest.raises(subprocess.TimeoutExpired) as caught:
            process.communicate(timeout=0.02, **keywords)
        return caught.value.stdout

    output_so_far(input="early")
    assert wait_for(output_so_far) == b"early"
    with pytest.raises(ValueError, match="Cannot send input"):
        process.communicate("more")
    Path("go").touch()
    assert process.communicate() == ("early", "late\n")
    assert process.returncode == 0


def test_communicate_after_the_end(runner):
    process = runner.popen(BOTH, shell=True, stdout=PIPE, stderr=PIPE)
    assert process.wait() == 0
    assert process.communicate() == (b"out\n", b"err\n")


def test_signals(runner):
    for end, number in [
        (lambda process: process.terminate(), signal.SIGTERM),
        (lambda process: process.kill(), signal.SIGKILL),
        (lambda process: process.send_signal(signal.SIGUSR2), signal.SIGUSR2),
    ]:
        process = runner.popen(["sleep", "300"])
        with pytest.raises(subprocess.TimeoutExpired):
            process.wait(0.01)
        with pytest.raises(OSError, match="Invalid argument"):
            process.send_signal(1000)
        end(process)
        assert process.wait() == -number
        end(process)
        assert process.poll() == -number


def test_pipeline(runner):
    with runner.popen(["yes"], stdout=PIPE) as source:
        done = runner.run(["head", "-n2"], stdin=source.stdout, stdout=PIPE)
    assert (done.stdout, source.returncode) == (b"y\ny\n", -signal.SIGPIPE)


def test_many_threads_wait_for_one_process(runner):
    process = runner.popen("cat; exit 4", shell=True, stdin=PIPE, stdout=PIPE)
    codes = []
    threads = [threading.Thread(target=lambda: codes.append(process.wait())) for _ in range(4)]
    for thread in threads:
        thread.start()
    assert process.communicate(b"hi") == (b"hi", None)
    for thread in threads:
        thread.join()
    assert codes == [4] * 4
