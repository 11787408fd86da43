"""Python statements that touch files, and ways to run them inside a sandbox."""

import os
import subprocess

from support.driver import SYSTEM_PYTHON

PROTECTED_NAMES = (".git", ".agents", ".codex", ".aws")
# How a write at or below a placeholder fails. That depends on its kind, and on who mounted on it.
HELD = {"EROFS", "EACCES", "ENOTDIR", "ENOENT", "ENXIO", "EEXIST"}

_ON_REQUEST = """
import errno, os, sys
print("ready", flush=True)
for statement in sys.stdin:
    try:
        exec(statement)
        print("ok", flush=True)
    except OSError as error:
        print(errno.errorcode[error.errno], flush=True)
"""


def read(path):
    return f"open({os.fspath(path)!a}, 'rb').read()"


def write(path):
    """Open a file that exists for writing, and leave its content alone."""
    return f"os.close(os.open({os.fspath(path)!a}, os.O_WRONLY))"


def create(path):
    return f"open({os.fspath(path)!a}, 'w').close()"


def mkdir(path):
    return f"os.makedirs({os.fspath(path)!a})"


def ls(path):
    return f"os.listdir({os.fspath(path)!a})"


def rename(old, new):
    return f"os.rename({os.fspath(old)!a}, {os.fspath(new)!a})"


def remove(path):
    return f"os.unlink({os.fspath(path)!a})"


def rmdir(path):
    return f"os.rmdir({os.fspath(path)!a})"


def chmod(path, mode):
    return f"os.chmod({os.fspath(path)!a}, {mode})"


def expect(sbx, options, outcomes, **keywords):
    """Run the statements in order, in one launch. Each must give its outcome."""
    found = sbx.attempt(list(outcomes), *options, **keywords)
    got = dict(zip(outcomes, found, strict=True))
    # A set of outcomes allows any of them.
    sets = {each: got[each] for each, one in outcomes.items() if got[each] in set(one)}
    assert got == outcomes | sets


def refusal(sbx, *options, **keywords):
    """The message with which a launch is refused."""
    done = sbx.sh("echo started", *options, **keywords)
    assert (done.returncode, done.stdout) == (125, ""), done.stderr
    assert all(line.startswith("pysbx: ") for line in done.stderr.splitlines())
    return done.stderr


def tree(folder):
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*"))


def with_host_mounts(sbx, *mounts):
    """Start pysbx in a mount namespace of its own, so that it meets a scratch /tmp or /run."""
    sbx.prefix = [sbx.install.bwrap, "--die-with-parent", "--dev-bind", "/", "/", *mounts, "--"]


class Waiting:
    """A run that stays open, and tries each statement that it is given."""

    def __init__(self, sbx, *options, **keywords):
        command = ("--", SYSTEM_PYTHON, "-ISc", _ON_REQUEST, sbx.root)
        self.process = sbx.popen(*options, *command, stdin=subprocess.PIPE, **keywords)

    def ready(self):
        assert self.process.stdout.readline() == "ready\n", self.process.stderr.read()
        return self

    def attempt(self, statement):
        print(statement, file=self.process.stdin, flush=True)
        return self.process.stdout.readline().strip()

    def end(self):
        self.process.stdin.close()
        assert self.process.wait(60) == 0, self.process.stderr.read()
