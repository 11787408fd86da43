"""A pattern, a NUL and a file's name. Where fnmatch knows the syntax, the scan must agree."""

import os
import re
import sys
from fnmatch import fnmatchcase

import atheris

with atheris.instrument_imports(include=["pysbx.policy.globs"]):
    from pysbx import ProfileError
    from pysbx.plan.files.scan import find_matches
    from pysbx.policy.globs import is_pattern, split_pattern
    from pysbx.policy.model import Glob

TREE = os.path.abspath("tree")
# Braces, escapes and [^ differ, and in a class a slash does not end the name.
BEYOND_FNMATCH = re.compile(r"[{\\]|\[\^|\[.*/", re.DOTALL)


def matches(steps, names):
    if not steps or not names:
        return not steps and not names
    if steps[0] == "**" and steps[1:]:
        return matches(steps[1:], names) or matches(steps, names[1:])
    return fnmatchcase(names[0], steps[0]) and matches(steps[1:], names[1:])


def expected_match(pattern, names):
    """A matching folder is denied whole, so only the topmost match counts."""
    steps = [step for step in pattern.split("/") if step not in ("", ".")]
    paths = (names[:depth] for depth in range(1, len(names) + 1))
    return [os.path.join(TREE, *path) for path in paths if matches(steps, path)][:1]


def test_one_input(data):
    text, _, name = os.fsdecode(data).partition("\0")
    if "/" in name or "\0" in name or name in ("", ".", "..") or len(os.fsencode(name)) > 255:
        name = "file"
    path = os.path.join(TREE, "a/b", name)
    os.mknod(path)
    try:
        is_pattern(text)
        _, pattern = split_pattern(text)
        found = [match.path for match in find_matches([Glob(TREE, pattern, "fuzz")], None, [])]
    except ProfileError:
        return
    finally:
        os.unlink(path)
    if data.isascii() and not BEYOND_FNMATCH.search(pattern):
        assert found == expected_match(pattern, ["a", "b", name])


os.makedirs(f"{TREE}/a/b", exist_ok=True)
atheris.Setup(sys.argv, test_one_input)
atheris.Fuzz()
