import subprocess
import sys

import pytest

from pysbx._errors import ProfileError
from pysbx.policy import globs
from pysbx.policy.globs import is_pattern, parse_pattern, split_pattern


@pytest.mark.parametrize(
    "text", ["*.env", "a?", "a/[id]/b", "[]]", "{a,b}", "x{a,}", "{{a,b}", r"a\*", r"\[id\]"]
)
def test_is_a_pattern(text):
    assert is_pattern(text)


@pytest.mark.parametrize(
    "text", ["", "~/.ssh", "a[b", "a]b[", "[]", "[!]", "{a}", "{a,b", "a,b}", r"{a\,b}", r"a\b"]
)
def test_is_not_a_pattern(text):
    assert not is_pattern(text)


@pytest.mark.parametrize(
    ("text", "folders", "rest"),
    [
        ("*.env", "", "*.env"),
        ("/*.env", "/", "*.env"),
        ("/a/b/**/c/d", "/a/b", "**/c/d"),
        ("~/.config/*/token", "~/.config", "*/token"),
        ("../../x/?", "../../x", "?"),
        (".//a/././/b*//./c/", "a", "b*/c"),
        ("//a/**/.", "/a", "**"),
        ("a/{b/c,d}/e", "a", "{b/c,d}/e"),
        ("a/[^/]*", "a", "[^/]*"),
        ("a[b/{c}/{d/*", "a[b/{c}/{d", "*"),
        (r"app/\[id\]/*.key", "app/[id]", "*.key"),
        (r"a/b\*", "a", r"b\*"),
        ("./~/*", "./~", "*"),
        (r"\~/*", "./~", "*"),
        ("~$*", "", "~$*"),
        (r"\!*", "", r"\!*"),
    ],
)
def test_split(text, folders, rest):
    assert split_pattern(text) == (folders, rest)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[z-a]", "z-a runs backwards"),
        ("*/../x", r"\.\. after a wildcard"),
        ("a/{..,b}/x", r"\.\. after a wildcard"),
        ("{a,b}" * 9, "more than 256 alternatives"),
        ("{a,b}" * 200, "more than 256 alternatives"),
        ("{" * 500 + "*" + "}" * 500, "more than 256 alternatives"),
        ("*" * 1025, "longer than 1,024"),
        ("*\0", "no file name"),
        ("*\ud800", "no file name"),
        ("*\\", "lone backslash"),
        ("!*.example", "negated"),
        ("[[:digit:]]", "named classes"),
        ("a[/]b", "slash"),
        ("{/etc,/opt}/*.key", "starts with /"),
        ("{~/a,b}", "starts with /"),
        ("a/{,b}", "empty"),
        ("", "empty"),
    ],
    ids=lambda value: ascii(value[:20]),
)
def test_refusal_gives_cause_and_fix(text, cause):
    with pytest.raises(ProfileError, match=cause) as refusal:
        split_pattern(text)
    assert len(str(refusal.value).splitlines()) == 2


def test_the_limits_themselves_are_allowed():
    assert len(parse_pattern("{a,b}" * 8)) == 256
    assert split_pattern("?" * 1024) == ("", "?" * 1024)
    assert len(parse_pattern("{a," * 255 + "b" + "}" * 255)) == 256


def test_plain_patterns_import_nothing_more():
    script = (
        "import sys; from pysbx.policy.globs import split_pattern; before = set(sys.modules);"
        "split_pattern('**/*.{a,[b-c]}'); print(*set(sys.modules) - before)"
    )
    root = globs.__file__.rsplit("/", 3)[0]
    assert subprocess.check_output([sys.executable, "-c", script], cwd=root).split() == []
