"""Helpers for the programs that the tests of drafts run as a user of pysbx."""

import os
import stat
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pysbx
from pysbx import Draft

STORE = Path.home() / ".local/state/pysbx"


def sh(script, **options):
    """Run a script in a sandbox, by default in the draft `d`, and return its output."""
    return run(["sh", "-ec", script], **options)


def run(words, draft="d", **options):
    box = pysbx.Sandbox("workspace", **({"draft": draft} if draft else {}), **options)
    return box.run(words, stdin=0, stdout=subprocess.PIPE, text=True, check=True).stdout


def host(script):
    return subprocess.check_output(["sh", "-ec", script], text=True)


def cli(*words, **keywords):
    program = Path(sys.executable).with_name("pysbx")
    return subprocess.run([program, *words], capture_output=True, text=True, **keywords)


def changes(name="d"):
    return {each.path: each.kind for each in Draft(name).changes()}


def upper(name="d"):
    """The draft's upper layer, where a test plants what no sandbox would let a command make."""
    return Path(Draft(name)._folder.upper)


def same(found, expected):
    if isinstance(found, dict) and isinstance(expected, dict):
        keys = [k for k in {*found, *expected} if found.get(k) != expected.get(k)]
        assert not keys, {key: (found.get(key), expected.get(key)) for key in keys}
    assert found == expected, f"{found!r} is not {expected!r}"


@contextmanager
def refused(*words, kind=None):
    try:
        yield
    except pysbx.SandboxError as error:
        if kind not in (None, error.kind) or not all(word in str(error) for word in words):
            raise
    else:
        raise AssertionError("it was not refused")


def snapshot(root=".", with_links=False):
    """The mode and content of every path, and if asked for, the first name of each file."""
    found, first_names = {}, {}

    def visit(path):
        status = os.lstat(full := os.path.join(root, path))
        mode, content = status.st_mode, None
        needed = 0o500 if stat.S_ISDIR(mode) else 0o400
        if is_closed := mode & needed != needed and os.geteuid() != 0:
            os.chmod(full, mode | needed)
        if stat.S_ISDIR(mode):
            for name in sorted(os.listdir(full)):
                visit(os.path.join(path, name))
        elif stat.S_ISLNK(mode):
            content = os.readlink(full)
        elif stat.S_ISREG(mode):
            content = Path(full).read_bytes()
        if is_closed:
            os.chmod(full, mode)
        first_name = first_names.setdefault(status.st_ino, path) if with_links else None
        found[path] = (oct(mode), content, first_name)

    visit("")
    return found
