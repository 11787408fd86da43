"""Profiles as people really save and type them give the same policy."""

import unicodedata

import pytest

from pysbx.plan.files.build import plan_files

PROFILE = """\
extends = "workspace"  # déjà vu
network = "loopback"
read = ["docs"]
deny = ["clés/privée", "~/.ssh", "**/*.pem"]
"""

FORMS = {
    "CRLF": PROFILE.replace("\n", "\r\n"),
    "byte-order mark": "\ufeff" + PROFILE,
    "no final newline": PROFILE.rstrip(),
    "indented and padded": PROFILE.replace("\n", " \t\n\n  "),
    "spaces in words": PROFILE.replace('"workspace"', '" workspace "').replace('k"', 'k "'),
    "decomposed accents": unicodedata.normalize("NFD", PROFILE),
    "trailing slashes": PROFILE.replace('docs"', 'docs/"').replace('.ssh"', '.ssh/"'),
    "leading dots": PROFILE.replace('"docs', '"./docs').replace('"**', '"./**'),
    "doubled slashes": PROFILE.replace("s/p", "s//p").replace("*/*", "*//*"),
    "one path without a list": PROFILE.replace('["docs"]', '"docs"'),
}


@pytest.mark.parametrize("on_disk", ["NFC", "NFD"])
@pytest.mark.parametrize("form", FORMS)
def test_the_same_policy(load, workspace, home, form, on_disk):
    key = workspace / unicodedata.normalize(on_disk, "clés/privée")
    expected = {key: "deny", home / ".ssh": "deny", workspace / "a/b.pem": "deny"}
    expected[workspace / "docs"] = "read"
    for path in expected:
        path.mkdir(parents=True)
    profile = load(FORMS[form])
    policy = plan_files(profile, has_view=True)
    assert {path: policy.access(str(path)) for path in expected} == expected
    assert profile.network.mode == "loopback"


@pytest.mark.parametrize("name", [" padded ", "$dollar", "~", "~nobody-here/x", "a\\b", "star*"])
def test_an_odd_name_that_exists_is_taken_as_written(load, workspace, name):
    (workspace / name).mkdir(parents=True)
    policy = plan_files(load(read=[f"./{name}" if name == "~" else name]), has_view=True)
    assert policy.access(str(workspace / name)) == "read"


def test_exactly_one_mebibyte_is_allowed(load):
    assert load("glob_depth = 3 #".ljust(2**20)).glob_depth == 3
