"""What --git-write parses by itself. Any bytes are refused, or come back with nothing to run.

An input is a path, a line end and the content. Objects and indexes are parsed by a confined git.
"""

import os
import re
import sys

import atheris

with atheris.instrument_imports(include=["pysbx.gitwrite"]):
    from pysbx.git.config import parse_config
    from pysbx.gitwrite import progress, refs
    from pysbx.gitwrite.errors import RefusedError
    from pysbx.gitwrite.settings import SettingsChange

BASE = b"[core]\n\tbare = false\n"
RUNS_A_PROGRAM = r"alias\.|include|filter\.|core\.(fsmonitor|hookspath|pager|editor|sshcommand)"


def check(path, content):
    if path == "config":
        merged = SettingsChange(BASE, BASE + content).applied_to(BASE)
        for key, _, value in parse_config(merged):
            assert not re.match(RUNS_A_PROGRAM, key)
            assert key != "remote.url" or ":" in value.partition("/")[0]
    elif path == "packed-refs":
        packed = refs.FileRefs({path: content}.get)
        for name in refs.names_that_differ(None, content):
            packed.value(name)
    elif path.startswith("logs/"):
        for entry in refs.parse_log(content.split(b"\n")):
            assert refs.parse_log([entry.line[:-1]]) == [entry]
    else:
        kept, named = progress.checked(path, content)
        assert not (path.endswith("todo") and re.search(rb"(?m)^\s*(x|exec)\s", kept))
        assert not any("\n" in name or name.startswith("^") for name in named)


def test_one(data):
    path, _, content = data.partition(b"\n")
    try:
        check(os.fsdecode(path), content)
    except RefusedError:
        pass


atheris.Setup(sys.argv, test_one)
atheris.Fuzz()
