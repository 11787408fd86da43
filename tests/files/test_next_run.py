"""Nothing that one command leaves behind makes the next run enforce less."""

import pytest
from files.probes import HELD, Waiting, expect


def test_a_link_named_like_a_pattern_does_not_vouch_for_other_links(sbx):
    sbx.options = ["-w", "out", "-d", "*.key"]
    sbx.sh(f"ln -s {sbx.outside} out && ln -s . '*.key'", check=True)
    assert "is a symlink" in sbx.sh("touch out/escaped").stderr
    assert not list(sbx.outside.iterdir())


def test_a_folder_named_like_a_pattern_does_not_either(sbx):
    sbx.options = ["-d", "[ab]", "-r", "[ab]/link"]
    (sbx.workspace / "[ab]").mkdir()
    (sbx.workspace / "[ab]/link").symlink_to(sbx.outside)
    assert "is a symlink" in sbx.sh("true").stderr


def test_a_link_cannot_make_files_unrestricted(sbx):
    sbx.write("docs/page")
    sbx.options = ["-p", "full-access", "-r", "docs", "-w", "out"]
    sbx.sh("ln -s docs out", check=True)
    assert "is a symlink" in sbx.sh("touch docs/new").stderr
    assert not (sbx.workspace / "docs/new").exists()


def test_a_link_from_a_wider_run_carries_no_write_grant(sbx):
    sbx.sh(f"ln -s {sbx.outside} build", check=True)
    assert "is a symlink" in sbx.sh("touch build/new", "-r", ".", "-w", "build").stderr
    assert not list(sbx.outside.iterdir())
    sbx.sh("touch build/new", "-r", ".", "-w", sbx.outside, check=True)


@pytest.mark.parametrize(
    ("folder", "file", "options"),
    [
        ("app/[id]", "app/[id]/key", ["-d", "app/[id]/key"]),
        ("sub", "sub/.git", []),
        ("a", "a/repo/.git/config", ["-w", "a/repo"]),
    ],
)
def test_locking_a_folder_frees_nothing_in_it(sbx, folder, file, options):
    sbx.git("init", "-q")
    sbx.write(".gitmodules", "path = sub\n")
    sbx.write(file, "kept")
    sbx.sh(f"chmod 0 '{folder}'", *options, check=True)
    change = f"chmod 755 '{folder}'; echo changed > '{file}'"
    assert sbx.sh(change, *options).returncode != 0
    (sbx.workspace / folder).chmod(0o755)
    assert (sbx.workspace / file).read_text() == "kept"
    sbx.sh(change, "--no-protect-metadata", check=True)


def test_the_link_that_names_the_workspace_stays(sbx):
    link = sbx.outside / "current"
    link.symlink_to(sbx.workspace)
    remove = f"os.unlink('{link}')"
    assert sbx.attempt([remove, "open('new', 'w')"], "-C", link, "-w", sbx.outside) == [
        "EBUSY",
        "ok",
    ]
    assert sbx.attempt(remove, "-w", sbx.outside) == "ok"


def test_a_matching_link_cannot_be_renamed_to_free_its_target(sbx):
    (sbx.workspace / "config").mkdir()
    (sbx.workspace / "config/.env").symlink_to(sbx.write(sbx.outside / "secret"))
    renames = ["os.rename('config/.env', 'config/e')", "os.rename('config', 'moved')"]
    assert sbx.attempt(renames, "-d", "**/.env") == ["EBUSY"] * 2
    assert sbx.attempt(renames) == ["ok"] * 2


@pytest.mark.parametrize("other_run", [[], ["-d", "sub/.env"], ["-w", "sub"]])
def test_no_repository_can_be_planted_in_a_submodule_that_is_not_checked_out(sbx, other_run):
    sbx.git("init", "-q")
    sbx.git("update-index", "--add", "--cacheinfo", f"160000,{'1' * 40},sub")
    sbx.write(".gitmodules", '[submodule "sub"]\n\tpath = sub\n')
    (sbx.workspace / "sub").mkdir()
    plants = ["open('.gitmodules', 'a')", "os.makedirs('sub/.git/hooks')"]
    placeholders = Waiting(sbx, *other_run).ready()
    expect(sbx, [], {plants[0]: "EROFS", plants[1]: HELD})
    placeholders.end()
    sbx.sh("git status", check=True)
    assert sbx.attempt(plants, "-w", ".git") == ["ok"] * 2


def test_a_pointer_file_does_not_clear_a_planted_bwrap(sbx):
    sbx.git("init", "-q")
    sbx.write(sbx.outside / "bin/bwrap", f"#!/bin/sh\ntouch {sbx.home}/ran\n").chmod(0o755)
    sbx.write("x/.git", f"gitdir: {sbx.outside}/bin\n")
    sbx.write(".gitmodules", "path = x\n")
    sbx.env["PATH"] = f"{sbx.outside}/bin:{sbx.env['PATH']}"
    sbx.run("-w", sbx.outside, "true", check=True)
    sbx.run("-p", "read-only", "-C", sbx.outside, "true", check=True)
    assert not (sbx.home / "ran").exists()
    sbx.run("true", check=True)
    assert (sbx.home / "ran").exists()
