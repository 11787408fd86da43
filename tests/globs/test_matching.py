import os
import unicodedata

import pytest

from pysbx.plan.files.scan import find_matches
from pysbx.policy.model import Glob


def nfd(text):
    return unicodedata.normalize("NFD", text)


@pytest.mark.parametrize(
    ("pattern", "matching", "others"),
    [
        ("*.env", ["a.env", ".env", ".b.env"], ["d/a.env", "a.ENV", "a.envy"]),
        ("**/*.env", ["a.env", "d/a.env", ".d/e/f/.env"], ["d/env"]),
        ("a/**", ["a/b", "a/.c"], ["ab", "b/a/c"]),
        ("a/**/**/z", ["a/z", "a/b/c/z"], ["z", "b/z"]),
        ("**/a/b", ["a/b", "a/a/b", "x/a/b"], ["a/x/b", "b"]),
        ("a**z", ["az", "abz"], ["a/z"]),
        ("*/x", ["a/x"], ["x", "a/b/x"]),
        ("*ab*ab", ["abab", "aabxabab"], ["ab", "ababa"]),
        ("a?c", ["abc", "a\nc", "aéc", "a😀c", nfd("aệc"), "a\udcffc"], ["ac", "abbc", "a/c"]),
        ("*??", ["ab", "\udce2\udc82", "\udcc0\udc80"], ["é", "€"]),
        ("[a-cx]", ["a", "b", "c", "x"], ["d", "-", "A", "ab"]),
        ("[!a-c]", ["d", "é", "\udcff"], ["a", "c"]),
        ("[^a]", ["b", "^"], ["a"]),
        ("[]a-]", ["]", "a", "-"], ["b"]),
        (r"[a\-c\]\\]", ["a", "-", "c", "]", "\\"], ["b"]),
        ("[{,}]", ["{", ",", "}"], ["a"]),
        ("{a,b/{c,d*},}x", ["ax", "b/cx", "b/dex", "x"], ["bx", "b/x"]),
        ("{**/a,b}", ["a", "b", "d/a"], ["d/b"]),
        ("*.{env}", ["a.env", "a.{env}"], ["a.e"]),
        ("*{}", ["a{}"], ["a"]),
        ("a[b*", ["a[bc"], ["abc"]),
        ("{a,*", ["{a,b"], ["a", "b"]),
        (r"\*\?\[a]\{b,c}\\", ["*?[a]{b,c}\\"], ["xyab\\"]),
        ("\udcff*", ["\udcff\udcfe"], ["\udcfe", "ÿ"]),
        ("é*/ü", ["é1/ü", nfd("é2/ü"), nfd("é3") + "/ü"], ["e/u"]),
        (nfd("*é한"), ["é한", nfd("xé한")], ["e한"]),
        ("x[éà-ã]", ["xé", nfd("xé"), "xá", nfd("xá")], ["xe", "xa", "xè", nfd("xè")]),
        (nfd("x[éà-ã]"), ["xé", nfd("xé"), "xá", nfd("xá")], ["xe", "xa", "xè"]),
        ("[!e]", ["é", nfd("é")], ["e"]),
        ("[一-龥]", ["中"], ["a"]),
        ("*a" * 100 + "*b?", ["a" * 250 + "bc"], ["b" + "a" * 254]),
        ("**/a/" * 20 + "b", ["a/" * 20 + "b"], ["a/" * 19 + "b", "a/" * 200 + "c"]),
    ],
    ids=lambda value: ascii(value[:20]) if isinstance(value, str) else "",
)
def test_pattern(tmp_path, pattern, matching, others):
    for name in matching + others:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    found = find_matches([Glob(str(tmp_path), pattern, "test")], None, [])
    assert [os.path.relpath(match.path, tmp_path) for match in found] == sorted(matching)
