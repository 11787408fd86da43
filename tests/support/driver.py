"""Runs the real pysbx as one user, in a scratch folder of that user's."""

import contextlib
import json
import os
import pwd
import signal
import subprocess
import textwrap
import time
from pathlib import Path

# Not `nobody`, whose uid is also what a user namespace shows for every unmapped owner.
ORDINARY_USER = "daemon"
SYSTEM_PYTHON = "/usr/bin/python3"

# Prints "ok", or the name of the errno, for each Python statement among its arguments.
ATTEMPT = """
import errno, fcntl, os, socket, sys
for statement in sys.argv[1:]:
    try:
        exec(statement)
        print("ok")
    except OSError as error:
        print(errno.errorcode[error.errno])
"""


class Driver:
    """`workspace` is the current folder. `outside` and `home` lie beside it, and not in /tmp."""

    def __init__(self, install, root, as_root):
        self.install = install
        self.root = root
        self.is_root = as_root
        account = pwd.getpwnam(ORDINARY_USER)
        self._switches = os.getuid() == 0 and not as_root
        self.uid = account.pw_uid if self._switches else os.getuid()
        self.gid = account.pw_gid if self._switches else os.getgid()
        self.workspace, self.outside, self.home = (root / each for each in ("ws", "out", "home"))
        for folder in (self.workspace, self.outside, self.home):
            folder.mkdir()
        self.env = {
            "PATH": f"{install.folder}/bin:{_searchable_path()}",
            "HOME": str(self.home),
            "LANG": "C.UTF-8",
            # Most tests are of one option, on the plainest base. Those of the default remove this.
            "PYSBX_PROFILE": "workspace",
            **{f"GIT_{who}_NAME": "test" for who in ("AUTHOR", "COMMITTER")},
            **{f"GIT_{who}_EMAIL": "test@example.org" for who in ("AUTHOR", "COMMITTER")},
        }
        self.options = []  # given to every `pysbx run`, before the test's own
        self.prefix = []  # a program to start pysbx under, such as one that simulates a host
        self.program = [install.pysbx]
        self.keeps_its_owner = set()  # paths that are not handed over to this user
        self._started = []

    def write(self, path, content=""):
        """Make a file and its folders. A relative path is in the workspace."""
        path = self.workspace / path
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    def use_python_m(self):
        """For tests that reach into pysbx by PYTHONPATH or a .pth file, which `pysbx` ignores."""
        self.program = [self.install.python, "-m", "pysbx"]

    def hide_system_bwrap(self):
        """For tests of what happens without one, on a host that may have one."""
        folders = map(Path, self.env["PATH"].split(":"))
        self.env["PATH"] = ":".join(str(self.install.without_bwrap(each)) for each in folders)

    def spawn(self, *words, env=None, **keywords):
        """Start any program as this user, to whom all scratch files are first handed over.

        In `env`, None removes a variable.
        """
        if self._switches:
            self._hand_over()
            keywords = {"user": self.uid, "group": self.gid, "extra_groups": [], **keywords}
        merged = {**self.env, **(env or {})}
        defaults = {"cwd": self.workspace, "text": True, "stdin": subprocess.DEVNULL}
        defaults |= {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        process = subprocess.Popen(
            [word if isinstance(word, bytes) else str(word) for word in words],
            env={name: str(value) for name, value in merged.items() if value is not None},
            **{**defaults, **keywords},
        )
        self._started.append(process)
        return process

    def host(self, *words, input=None, timeout=60, check=False, **keywords):
        """Run any program as this user, with no sandbox."""
        if input is not None:
            keywords["stdin"] = subprocess.PIPE
        process = self.spawn(*words, **keywords)
        stdout, stderr = process.communicate(input, timeout)
        assert not check or process.returncode == 0, f"{stdout}\n{stderr}"
        return subprocess.CompletedProcess(process.args, process.returncode, stdout, stderr)

    def pysbx(self, *words, **keywords):
        return self.host(*self.prefix, *self.program, *words, **keywords)

    def run(self, *words, **keywords):
        """`pysbx run WORDS`"""
        return self.pysbx("run", *self.options, *words, **keywords)

    def popen(self, *words, **keywords):
        """`pysbx run WORDS`, left running."""
        return self.spawn(*self.prefix, *self.program, "run", *self.options, *words, **keywords)

    def sh(self, script, *options, **keywords):
        return self.run(*options, "--", "sh", "-c", script, **keywords)

    def python(self, code, *options, **keywords):
        return self.run(*options, "--", SYSTEM_PYTHON, "-c", textwrap.dedent(code), **keywords)

    def attempt(self, statements, *options, **keywords):
        """Run Python statements inside. Each gives "ok" or an errno's name, in a list or alone."""
        listed = [statements] if isinstance(statements, str) else statements
        words = ("--", SYSTEM_PYTHON, "-ISc", ATTEMPT, *listed)
        outcomes = self.run(*options, *words, check=True, **keywords).stdout.split()
        return outcomes[0] if isinstance(statements, str) else outcomes

    def api(self, code, **keywords):
        """Run a Python program that has pysbx imported. It must succeed."""
        program = "import pysbx\n" + textwrap.dedent(code)
        words = (*self.prefix, self.install.python, "-Ic", program)
        return self.host(*words, **{"check": True, **keywords})

    def explain(self, *words, **keywords):
        return json.loads(self.pysbx("explain", "--json", *words, check=True, **keywords).stdout)

    def report(self, *words, **keywords):
        """`pysbx run --report FILE WORDS`, and that file's content."""
        path = self.root / "report.json"
        self.run("--report", path, *words, **keywords)
        return json.loads(path.read_text())

    def git(self, *words, **keywords):
        return self.host("git", *words, check=True, **keywords)

    def end_processes(self):
        for process in self._started:
            process.kill()
            with process:
                pass

    def _hand_over(self):
        os.chown(self.root, self.uid, self.gid)
        for folder, folders, files in os.walk(self.root):
            for name in folders + files:
                path = os.path.join(folder, name)
                try:
                    if os.lstat(path).st_uid != self.uid and path not in self.keeps_its_owner:
                        os.lchown(path, self.uid, self.gid)
                except OSError:  # a placeholder that has gone, or too long a path
                    pass


def _searchable_path():
    def is_public(folder):
        return all(each.stat().st_mode & 0o001 for each in (folder, *folder.parents))

    folders = map(Path, os.environ["PATH"].split(":"))
    usable = [each for each in folders if each.is_absolute() and each.is_dir() and is_public(each)]
    return ":".join(map(str, usable))


def wait_for(condition, seconds=20):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "it did not happen in time"
        time.sleep(0.01)
    return value


def processes_with(marker):
    """The pids of the live processes that have `marker` in their command line."""
    found = []
    for path in Path("/proc").glob("[0-9]*/cmdline"):
        try:
            if marker.encode() in path.read_bytes():
                found.append(int(path.parent.name))
        except OSError:
            continue
    return found


def children_of(pid):
    tasks = Path(f"/proc/{pid}/task").glob("*/children")
    return [int(word) for task in tasks for word in task.read_text().split()]


@contextlib.contextmanager
def stopped(pids):
    """Hold processes that the test started still, so that several changes look like one to them."""
    for pid in pids:
        os.kill(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        for pid in pids:
            os.kill(pid, signal.SIGCONT)
