"""`pysbx run`: exit statuses, messages and the environment."""

import os
import shutil

import pytest
from support.imports import watch_imports

import pysbx


@pytest.fixture
def sbx(user_sbx):
    return user_sbx


@pytest.mark.parametrize(
    ("script", "status"), [("exit 0", 0), ("exit 3", 3), ("exit 255", 255), ("kill -9 $$", 137)]
)
def test_the_commands_status_is_passed_on(sbx, script, status):
    done = sbx.sh(script)
    assert (done.returncode, done.stderr) == (status, "")


@pytest.mark.parametrize(
    ("command", "status", "message"),
    [
        ("no-such-command", 127, "no-such-command: command not found"),
        ("./missing", 127, "./missing: command not found"),
        ("./plain", 126, "./plain: Permission denied"),
        ("./text", 126, "./text: Exec format error"),
        ("\x1b[2J", 127, "\\x1b[2J: command not found"),
    ],
)
def test_a_command_that_cannot_run_gets_one_line(sbx, command, status, message):
    sbx.write("plain")
    sbx.write("text", "words").chmod(0o755)
    done = sbx.run("--", command)
    assert (done.returncode, done.stderr) == (status, f"pysbx: {message}\n")


@pytest.mark.parametrize(
    ("words", "named"),
    [
        ([], "required"),
        (["rnu"], "rnu"),
        (["run"], "the command is missing"),
        (["run", "--"], "the command is missing"),
        (["run", "--netwrk", "on", "--", "true"], "--netwrk"),
        (["run", "--network", "of", "--", "true"], "did you mean off"),
        (["run", "--timeout", "nan", "--", "true"], "seconds"),
        (["run", "-p", "readonly", "--", "true"], "did you mean read-only"),
        (["run", "-C", "missing", "--", "true"], "does not exist"),
        (["run", "--set-env", "NAME", "--", "true"], "NAME=VALUE"),
    ],
)
def test_a_usage_error_exits_125(sbx, words, named):
    done = sbx.pysbx(*words)
    assert (done.returncode, done.stdout) == (125, "")
    assert named in done.stderr
    assert all(line.startswith("pysbx: ") for line in done.stderr.splitlines())


def test_arguments_arrive_as_typed(sbx):
    words = [b"--", b"-p", b"", b"two words", b"\xff", b"--help"]
    done = sbx.run("--", "sh", "-c", r'printf "%s\0" "$@"', "sh", *words, text=False)
    assert done.stdout.split(b"\0")[:-1] == words
    assert sbx.run("echo", "-p", "--", "x").stdout == "-p -- x\n"


def test_help_and_version(sbx):
    assert sbx.pysbx("--version", check=True).stdout == f"pysbx {pysbx.__version__}\n"
    assert "pysbx run -- make test" in sbx.pysbx("--help", check=True).stdout
    groups = sbx.pysbx("run", "--help", check=True).stdout.split("\n\n")
    [network] = [group for group in groups if group.startswith("let it reach the network:")]
    assert "--deny-domain DOMAIN" in network
    assert "--mask" not in network
    first = groups[2]
    assert first.startswith("most used:\n  -p, --profile")
    assert first.count("\n  -") == 12
    assert [group for group in groups if "--allow-domain DOMAIN" in group] == [first]


def test_the_workspace_is_where_the_command_starts(sbx):
    folder = sbx.home / "my pröject"
    folder.mkdir()
    done = sbx.sh("touch made; printenv PWD", "-C", "~/my pröject/", env={"PWD": "/"})
    assert done.stdout == f"{folder}\n"
    assert (folder / "made").exists()


def test_it_runs_with_its_streams_closed(sbx):
    sbx.host(
        "sh", "-c", "pysbx run -- sh -c 'echo a; echo b >&2; touch made' <&- >&- 2>&-", check=True
    )
    assert (sbx.workspace / "made").exists()


def variables(sbx, *options):
    done = sbx.run(*options, "--", "env", env={"A_TOKEN": "1", "B_TOKEN": "2", "OTHER": "3"})
    return dict(line.split("=", 1) for line in done.stdout.splitlines())


def test_the_environment_options(sbx):
    inherited = variables(sbx)
    assert inherited == {
        **sbx.env,
        "A_TOKEN": "1",
        "B_TOKEN": "2",
        "OTHER": "3",
        "PYSBX_SANDBOX": "1",
    }
    assert set(inherited) - set(variables(sbx, "--unset-env", "*_TOKEN")) == {"A_TOKEN", "B_TOKEN"}
    assert variables(sbx, "--clear-env", "--set-env", "A=b=c") == {"A": "b=c", "PYSBX_SANDBOX": "1"}


def test_python_m_imports_nothing_from_the_workspace(sbx):
    for name in ("argparse", "typing", "signal", "fcntl", "shlex", "json"):
        sbx.write(f"{name}.py", "raise SystemExit('planted')")
    done = sbx.host(sbx.install.python, "-m", "pysbx", "run", "--", "echo", "hi")
    assert (done.returncode, done.stdout) == (0, "hi\n")
    assert "planted" in sbx.host(sbx.install.python, "-c", "import argparse").stderr


def test_nothing_is_imported_once_the_command_has_started(sbx):
    script = f"touch {sbx.outside}/x; python3 -c 'import socket; socket.socket()'"
    done, before, after = watch_imports(sbx, "--report", sbx.outside / "report", script=script)
    assert before >= {"re", "pysbx.cli.report"}
    assert after == set()
    assert done.stderr.count("allow it with") == 2


@pytest.mark.parametrize("options", [[], ["-p", "agent"], ["--allow-domain", "example.org"]])
def test_run_leaves_the_slow_modules_alone(sbx, options):
    sbx.git("init", "-q")
    _, imported, _ = watch_imports(sbx, *options)
    assert "pysbx.launch.setup.instance" in imported
    assert not imported & {"rich", "subprocess", "pathlib", "dataclasses", "json", "tomllib"}
    assert not imported & {"typing", "hashlib", "socket", "threading", "argparse", "signal"}
    assert not imported & {"ipaddress", "urllib"}


def test_a_closed_pipe_ends_the_command_quietly(sbx):
    done = sbx.host("sh", "-c", "pysbx run -- yes | head -n 1; pysbx run -- yes 2>&1 | head -n 1")
    assert (done.stdout, done.stderr) == ("y\ny\n", "")


def test_a_removed_current_folder_is_named(sbx):
    (sbx.workspace / "gone").mkdir()
    done = sbx.host("sh", "-c", "cd gone; rmdir ../gone; pysbx run -- true")
    assert (done.returncode, "has been removed" in done.stderr) == (125, True)
    assert not os.listdir(sbx.workspace)


def test_a_long_command_arrives_whole(sbx):
    words = ["x" * 100_000, "y" * 100_000]
    done = sbx.run("--", "sh", "-c", 'cat; echo "$@"', "sh", *words, input="first ")
    assert done.stdout.split() == ["first", *words]


def test_a_module_that_has_changed_since_it_was_compiled_is_read_again(user_sbx):
    venv = shutil.copytree(user_sbx.install.folder, user_sbx.outside / "venv", symlinks=True)
    run = (venv / "bin/pysbx", "run", "true")
    assert user_sbx.host(*run, check=True).stdout == ""
    with next(venv.glob("lib/*/site-packages/pysbx/cli/run.py")).open("a") as source:
        source.write("print('changed')")
    assert user_sbx.host(*run, check=True).stdout == "changed\n"
