"""Our readers of git's files agree with git."""

import os
import random
import subprocess

import pytest

from pysbx import ProfileError
from pysbx.git import index
from pysbx.git.config import Setting, from_dotted_name, parse_config
from pysbx.git.programs import programs_in
from pysbx.git.reading import Allowance
from pysbx.git.sources import environment_settings, with_includes
from pysbx.gitwrite.index import difference, entries_of


def git(folder, *words, input=None):
    env = {"PATH": os.environ["PATH"], "HOME": str(folder)}
    return subprocess.check_output(["git", "-C", folder, *words], input=input, env=env)


@pytest.mark.parametrize(
    "content",
    [
        b"[CORE]\n\tHooksPath = a b  # c\nflag\n",
        b'\xef\xbb\xbf[core] hooksPath=" a ; b" c;d\r\n[a][b] c = d',
        b'[core]\nhooksPath = a\\\n  b\\\r\n"c\\\nd"\\t\\"\\\\\nx = y\\',
        b'[includeIf "gitdir:A]\\"\\\\\\b"]\npath = \xff\n[Old.Style]\nk=\n',
        b"[a]\n# b = c\\\nd = e\n;[f]\ng = h ; i\\\nj = k\n",
    ],
)
def test_configuration_is_read_as_git_reads_it(tmp_path, content):
    (tmp_path / "file").write_bytes(content)
    listed = os.fsdecode(git(tmp_path, "config", "-f", "file", "-lz")).split("\0")[:-1]
    pairs = (each.partition("\n") for each in listed)
    expected = [from_dotted_name(name, value if given else "true") for name, given, value in pairs]
    assert parse_config(content) == expected


@pytest.mark.parametrize("hash_name", ["sha1", "sha256"])
@pytest.mark.parametrize("version", [2, 3, 4])
@pytest.mark.parametrize("is_split", [False, True])
def test_gitlinks_are_those_that_git_lists(tmp_path, hash_name, version, is_split):
    size = {"sha1": 20, "sha256": 32}[hash_name]

    def enter(mode, *paths):
        # This object name has a gitlink's mode in it, at every alignment.
        lines = (f"{mode} {('0000e00000' * 7)[: size * 2 - 2]}11\t{path}\n" for path in paths)
        git(tmp_path, "update-index", "--index-info", input="".join(lines).encode())

    git(tmp_path, "init", "-q", "--template=", f"--object-format={hash_name}")
    git(tmp_path, "config", "splitIndex.maxPercentChange", "100")
    enter("100644", *(f"d/{'n' * (number % 9)}{number}" for number in range(300)), "l" * 200)
    enter("160000", "a", "d/gone", "d/kept", "d/to-file", "é/x y", "z" * 150)
    if version == 3:
        git(tmp_path, "update-index", "--skip-worktree", "a", "d/0")
    git(tmp_path, "update-index", f"--index-version={version}")
    if is_split:
        git(tmp_path, "update-index", "--split-index")
    enter("160000", "d/nn200", "new")
    enter("100644", "d/to-file")
    enter("0", "d/gone")

    content = (tmp_path / ".git/index").read_bytes()
    halves = [
        each for each in tmp_path.glob(".git/shared*") if index.shares_with(content, each.name)
    ]
    assert len(halves) == is_split
    found = index.gitlinks(content, size, halves[0].read_bytes() if halves else b"")
    assert sorted(found) == ["a", "d/kept", "d/nn200", "new", "z" * 150, "é/x y"]
    assert git(tmp_path, "ls-files", "-s").count(b"160000 ") == 6


@pytest.mark.parametrize(
    ("key", "value", "certain"),
    [
        ("core.fsmonitor", "true", []),
        ("core.fsmonitor", ".git/hooks/query", [".git/hooks/query"]),
        ("filter.clean", "A=b/c env python3.12 strip.py %f", ["strip.py"]),
        ("filter.clean", '"my env/python" -m strip | sed s/a/b/', ["my env/python"]),
        ("diff.textconv", "sh -c 'cd x && ./show \"$1\"'", ["./show"]),
        ("alias.x", '!"$(git rev-parse --show-toplevel)/x" origin/main', ["./x"]),
        ("alias.x", "log a/b", []),
        ("credential.helper", "!$HOME/helper", ["/home/me/helper"]),
        ("pager.log", ". ./env; ~/page", ["./env", "/home/me/page"]),
        ("gpg.program", "my tools/gpg", ["my tools/gpg"]),
        ("user.name", "a/b", []),
    ],
)
def test_the_programs_that_a_setting_names(monkeypatch, key, value, certain):
    monkeypatch.setenv("HOME", "/home/me")
    assert [
        each.path for each in programs_in(Setting(key, "", value)) if each.is_certain
    ] == certain


def test_settings_that_an_outer_git_passes_down(monkeypatch):
    monkeypatch.setenv("GIT_CONFIG_PARAMETERS", "'Core.HooksPath'='a b' 'diff.X.command=./c'")
    expected = {Setting("core.hookspath", "", "a b"), Setting("diff.command", "X", "./c")}
    assert expected <= set(environment_settings())


def test_a_file_that_includes_itself_is_read_a_bounded_number_of_times(tmp_path):
    content = b"[include]\npath = ./file\n"
    (tmp_path / "file").write_bytes(content)
    _, included = with_includes(parse_config(content), f"{tmp_path}/file", Allowance(2**20, "it"))
    assert len(included) == 10
    with pytest.raises(ProfileError, match="past the limit"):
        with_includes(parse_config(content), f"{tmp_path}/file", Allowance(100, "it"))


def test_a_large_index_is_read_again_only_when_it_has_changed(tmp_path, monkeypatch):
    monkeypatch.setattr(index, "file_clock", lambda: 2**63)
    git(tmp_path, "init", "-q", "--template=")
    lines = "".join(f"100644 {'1' * 40}\t{number}\n" for number in range(2000))
    git(tmp_path, "update-index", "--index-info", input=lines.encode())
    file = f"{tmp_path}/.git/index"
    assert index.read_gitlinks(file, [], 20, Allowance(2**20, "it")) == []
    assert index.read_gitlinks(file, [], 20, Allowance(0, "it")) == []
    git(tmp_path, "update-index", "--add", "--cacheinfo", f"160000,{'1' * 40},sub")
    assert index.read_gitlinks(file, [], 20, Allowance(2**20, "it")) == ["sub"]


def test_an_index_that_is_all_gitlink_modes_is_refused(tmp_path):
    (tmp_path / "index").write_bytes(b"DIRC\0\0\0\2" + b"\0\0\xe0\0" * 2000)
    with pytest.raises(ProfileError, match="past the limit"):
        index.read_gitlinks(f"{tmp_path}/index", [], 20, Allowance(2**20, "it"))


def test_a_redirection_names_no_program():
    found = programs_in(Setting("core.pager", "", "less 2>log >out"))
    assert not any(">" in each.path for each in found)


@pytest.mark.parametrize("count", [0, 1, 90, 2000])
def test_the_difference_of_two_listings_is_that_of_their_lines(count):
    chance = random.Random(count)
    lines = [b"H 100644 %040x 0\tfile%05d" % (7, number) for number in range(count)]
    for _ in range(50):
        old, new = ([line for line in lines if chance.random() * (count + 1) > 1] for _ in range(2))
        listings = [b"".join(line + b"\0" for line in each) for each in (old, new)]
        only = [entries_of(sorted({*one} - {*other})) for one, other in ((old, new), (new, old))]
        assert list(difference(*listings)) == only
