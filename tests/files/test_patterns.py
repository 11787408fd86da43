"""Deny patterns, from the option to the kernel. tests/globs covers the scanner itself."""

import os
import resource

import pytest
from files.probes import chmod, create, expect, ls, read, refusal, write

import pysbx
from pysbx._native import _glob

_COUNT_DENIED = """
import glob
names, denied = glob.glob("**/*.key", recursive=True), 0
for name in names:
    try:
        open(name)
    except PermissionError:
        denied += 1
print(denied, "of", len(names))
"""


def make_files(folder, names):
    """As hard links, which are far quicker to make."""
    folder.mkdir(parents=True, exist_ok=True)
    first, *others = (f"{folder}/{name}" for name in names)
    with open(first, "w"):
        for name in others:
            os.link(first, name)


def few_descriptors():
    resource.setrlimit(resource.RLIMIT_NOFILE, (1024, 1024))


def test_patterns_are_anchored_and_ignore_nothing(either):
    denied = [
        "top.env",
        ".env",
        "a/b/deep.key",
        ".hidden/.key",
        "ignored/x.key",
        "c1.pem",
        "c2.crt",
    ]
    denied.append(os.fsdecode(b"\xff/\xfe.key"))
    allowed = ["a/deep.env", "c3.pem", "top.ENV"]
    for name in denied + allowed:
        either.write(name)
    either.write(".gitignore", "ignored/\n")
    expect(
        either,
        ["-d", "*.env", "-d", "**/*.key", "-d", "?[12].{pem,crt}"],
        {read(name): "EACCES" if name in denied else "ok" for name in denied + allowed},
    )


def test_a_match_beats_any_grant(sbx):
    for name in ("a.key", "x/secrets/open/file", "x/secrets/file"):
        sbx.write(name)
    grants = ["-w", "a.key", "-w", "x/secrets/open", "-r", "x/secrets/file"]
    probes = [read("a.key"), ls("x/secrets"), ls("x/secrets/open"), read("x/secrets/file")]
    expect(sbx, ["-d", "*.key", "-d", "**/secrets", *grants], dict.fromkeys(probes, "EACCES"))
    expect(sbx, grants, dict.fromkeys(probes, "ok"))


def test_a_deny_covers_its_literal_spelling(user_sbx):
    for name in ("app/[id]/key", "app/i/key", "app/x/key"):
        user_sbx.write(name)
    outcomes = {read("app/[id]/key"): "EACCES", read("app/i/key"): "EACCES"}
    expect(user_sbx, ["-d", "app/[id]/key"], {**outcomes, read("app/x/key"): "ok"})


@pytest.mark.parametrize("start", ["", "~/p[1]{a,b}/", "{home}/p[1]{a,b}/"])
def test_the_workspaces_own_name_is_never_a_pattern(user_sbx, start):
    workspace = user_sbx.write(user_sbx.home / "p[1]{a,b}/x.key").parent
    pattern = start.replace("{home}", str(user_sbx.home)) + "*.key"
    expect(user_sbx, ["-C", workspace, "-d", pattern], {read("x.key"): "EACCES"})


def test_depth_limits_the_scan(user_sbx):
    for name in ("1.key", "a/2.key", "a/b/3.key"):
        user_sbx.write(name)
    outcomes = {read("1.key"): "EACCES", read("a/2.key"): "EACCES", read("a/b/3.key"): "ok"}
    expect(user_sbx, ["-d", "**/*.key", "--glob-depth", "2"], outcomes)
    expect(user_sbx, ["-d", "**/*.key", "--glob-depth", 2**62], dict.fromkeys(outcomes, "EACCES"))


def test_a_matching_link_does_not_leave_its_target_readable(either):
    either.write(either.outside / "folder/file")
    either.write("plain")
    links = {"file.env": "plain", "folder.env": "../out/folder", "chain.env": "file.env"}
    links |= {"dangling.env": "missing", "loop.env": "loop.env", "null.env": os.devnull}
    for name, target in links.items():
        (either.workspace / name).symlink_to(target)
    probes = [read("file.env"), read("chain.env"), read("folder.env/file")]
    expect(either, ["-d", "*.env"], {**dict.fromkeys(probes, "EACCES"), write(os.devnull): "ok"})
    expect(either, [], dict.fromkeys(probes, "ok"))


@pytest.mark.parametrize("target", ["/", "."])
def test_a_matching_link_that_would_hide_the_workspace_is_named(user_sbx, target):
    (user_sbx.workspace / "all.env").symlink_to(target)
    assert f"{user_sbx.workspace}/all.env" in refusal(user_sbx, "-d", "*.env")


@pytest.mark.parametrize("mode", ["000", "100", "400"])
def test_a_folder_that_cannot_be_scanned_is_no_way_round(sbx, mode):
    sbx.write("locked/a.key")
    sbx.write("linked/secret")
    (sbx.workspace / "link.env").symlink_to("linked/secret")
    sbx.host("chmod", mode, "locked", "linked", check=True)
    probes = [
        chmod("locked", 0o700),
        chmod("linked", 0o700),
        read("locked/a.key"),
        read("link.env"),
    ]
    assert sbx.attempt(probes, "-d", "lock*/*.key", "-d", "*.env")[2:] == ["EACCES"] * 2
    expect(sbx, [], dict.fromkeys(probes, "ok"))


def test_a_scan_is_a_snapshot_and_a_hard_link_is_another_path(user_sbx):
    os.link(user_sbx.write("old.key"), user_sbx.workspace / "alias")
    outcomes = {create("new.key"): "ok", read("new.key"): "ok", read("alias"): "ok"}
    expect(user_sbx, ["-d", "*.key"], {**outcomes, read("old.key"): "EACCES"})


def test_3500_matches_in_one_folder(user_sbx):
    make_files(user_sbx.workspace, [f"{number}.key" for number in range(3500)])
    assert user_sbx.python(_COUNT_DENIED, "-d", "**/*.key").stdout == "3500 of 3500\n"
    assert user_sbx.python(_COUNT_DENIED).stdout == "0 of 3500\n"


@pytest.mark.parametrize("limit", [None, few_descriptors])
def test_8192_matches_work_and_one_more_is_refused(sbx, limit):
    for folder in range(1024 if limit else 8):
        make_files(sbx.workspace / str(folder), [f"{n}.key" for n in range(8 if limit else 1024)])
    done = sbx.python(_COUNT_DENIED, "-d", "**/*.key", preexec_fn=limit)
    assert (done.stdout, done.stderr) == ("8192 of 8192\n", "")
    sbx.write("extra.key")
    message = refusal(sbx, "-d", "*.pem", "-d", "**/*.key", preexec_fn=limit)
    assert f"more than 8,192 paths, and {sbx.workspace}/**/*.key (--deny)" in message
    assert "--glob-depth" in message


@pytest.mark.kernel
def test_ten_patterns_over_100000_files_take_one_walk(tmp_path, monkeypatch):
    for folder in range(10):
        make_files(tmp_path / str(folder), [f"secret.e{folder}", *map(str, range(9999))])
    walks, scan = [], _glob.scan
    monkeypatch.setattr(_glob, "scan", lambda *arguments: walks.append(1) or scan(*arguments))
    box = pysbx.Sandbox(
        "workspace", workspace=tmp_path, deny=[f"**/*.e{number}" for number in range(10)]
    )
    done = box.run("cat */secret.* 0/0", shell=True, capture_output=True, text=True)
    assert (done.stderr.count("Permission denied"), len(walks)) == (10, 1)
