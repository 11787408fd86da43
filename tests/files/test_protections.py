"""What is read-only or hidden without a rule: metadata, pysbx's own files, known ways out."""

import os

import pytest
from files.probes import (
    HELD,
    PROTECTED_NAMES,
    create,
    expect,
    ls,
    mkdir,
    read,
    rename,
    tree,
    with_host_mounts,
    write,
)


def repository(sbx, path):
    sbx.git("init", "-q", path)
    sbx.git("-C", path, "commit", "-q", "--allow-empty", "-m", "first")
    return path


def test_protected_names_directly_under_each_writable_root(sbx):
    roots = (sbx.workspace, sbx.outside)
    files = [sbx.write(root / name / "file") for root in roots for name in PROTECTED_NAMES]
    nested = sbx.write("nested/.git/config")
    outcomes = {write(file): "EROFS" for file in files} | {rename(".git", "old"): "EBUSY"}
    expect(sbx, ["-w", sbx.outside], {**outcomes, read(files[0]): "ok", write(nested): "ok"})
    expect(sbx, ["-w", sbx.outside, "--no-protect-metadata"], dict.fromkeys(outcomes, "ok"))


def test_an_explicit_grant_lifts_a_protection(sbx):
    for path in (".git/config", ".git/objects/file", ".aws/config"):
        sbx.write(path)
    expect(
        sbx,
        ["-w", ".git/objects", "-w", ".aws", "-w", ".agents"],
        {
            write(".git/objects/file"): "ok",
            write(".git/config"): "EROFS",
            write(".aws/config"): "ok",
            mkdir(".agents"): "ok",
            mkdir(".codex/x"): HELD,
            ls(".git/objects/.git"): "ENOENT",
        },
    )


def test_a_worktree_protects_its_git_and_common_folders(either):
    main = repository(either, either.outside / "deep/main")
    either.git("-C", main, "worktree", "add", "-q", either.workspace)
    outcomes = {
        write(".git"): "EROFS",
        write(main / ".git/worktrees/ws/HEAD"): "EROFS",
        create(main / ".git/hooks/pre-commit"): "EROFS",
        rename(main, main.with_name("moved")): "EBUSY",
    }
    expect(either, ["-w", either.outside], {**outcomes, create(main / "file"): "ok"})
    expect(either, ["-w", either.outside, "--no-protect-metadata"], dict.fromkeys(outcomes, "ok"))


def test_a_commit_in_a_worktree_works_once_the_main_git_is_granted(sbx):
    main = repository(sbx, sbx.outside / "main")
    sbx.git("-C", main, "worktree", "add", "-q", sbx.workspace)
    script = "touch file && git add file && git commit -qm second"
    assert "Read-only file system" in sbx.sh(script).stderr
    sbx.sh(script, "-w", main / ".git", check=True)
    assert sbx.git("log", "--format=%s").stdout.split() == ["second", "first"]


@pytest.mark.parametrize("ending", ["", "\n", "\r\n"])
def test_a_dangling_pointer_cannot_be_given_a_target(user_sbx, ending):
    user_sbx.write(".git", f"gitdir: store/repo{ending}")
    expect(user_sbx, [], {create("store/repo/config"): "EROFS", mkdir("store2/repo"): "ok"})
    assert tree(user_sbx.workspace) == [".git", "store2", "store2/repo"]


def test_a_pointer_adds_nothing_to_a_restricted_view(user_sbx):
    secret = user_sbx.write(user_sbx.outside / "secret")
    user_sbx.write(".git", f"gitdir: {user_sbx.outside}\n")
    expect(user_sbx, ["-p", "minimal"], {read(secret): "ENOENT"})


def test_submodules_stay_protected_after_gitmodules_is_edited(sbx):
    inner, library = repository(sbx, sbx.outside / "inner"), repository(sbx, sbx.outside / "lib")
    submodule = ("-c", "protocol.file.allow=always", "submodule", "-q")
    sbx.git("-C", library, *submodule, "add", inner, "inner")
    sbx.git("-C", library, "commit", "-qm", "second")
    repository(sbx, sbx.workspace)
    sbx.git(*submodule, "add", library, "third party/lib")
    sbx.git(*submodule, "update", "--init", "--recursive")
    outcomes = {
        write("third party/lib/.git"): "EROFS",
        write("third party/lib/inner/.git"): "EROFS",
        rename("third party", "moved"): "EBUSY",
    }
    emptied = {create(".gitmodules"): "ok", create("third party/lib/.gitmodules"): "ok"}
    expect(sbx, [], outcomes | emptied)
    expect(sbx, [], outcomes)
    expect(sbx, ["--no-protect-metadata"], dict.fromkeys(outcomes, "ok"))


def test_odd_git_files_do_not_stop_a_launch(user_sbx):
    user_sbx.write(".git/config", b'[submodule "\xff\0"]\n[submodule "../.."]\n[submodule "."]\n')
    os.mkfifo(user_sbx.workspace / ".gitmodules")
    expect(user_sbx, [], {write(".git/config"): "EROFS"})


def test_the_package_stays_read_only_whatever_is_granted(sbx):
    site, package = sbx.install.site_packages, sbx.install.package
    options = ["-w", site, "-w", package, "-w", package / "cli", "--no-protect-metadata"]
    paths = [site, package, package / "cli", package / "_native/stage-two"]
    done = sbx.python(
        f"""
        import os
        print([bool(os.statvfs(path).f_flag & os.ST_RDONLY) for path in {list(map(str, paths))}])
        """,
        *options,
    )
    assert done.stdout == "[False, True, True, True]\n"


def test_the_profile_in_use_and_its_parents_cannot_be_changed(sbx):
    sbx.write("conf/base.toml")
    sbx.write("conf/dev.toml", "extends = 'base.toml'\nwrite = ['conf/dev.toml']")
    outcomes = {write("conf/dev.toml"): "EROFS", write("conf/base.toml"): "EROFS"}
    outcomes[rename("conf", "old")] = "EBUSY"
    expect(sbx, ["-p", "conf/dev.toml", "--no-protect-metadata"], outcomes)
    expect(sbx, [], dict.fromkeys(outcomes, "ok"))


def test_the_profile_folder_cannot_be_changed_or_created(sbx):
    folder = sbx.home / ".config/pysbx"
    outcomes = {create(folder / "dev.toml"): "EROFS", mkdir(sbx.home / ".config/other"): "ok"}
    expect(sbx, ["-w", "~"], outcomes)
    assert tree(sbx.home) == [".config", ".config/other"]
    expect(sbx, ["-w", "~", "-w", folder], {write(sbx.write(folder / "dev.toml")): "EROFS"})


def test_the_journal_cannot_be_changed(sbx):
    with_host_mounts(sbx, "--bind", sbx.outside, "/dev/shm")
    journal = f"/dev/shm/pysbx-{sbx.uid}"
    outcomes = {create(f"{journal}/x"): "EROFS", rename(journal, "/dev/shm/old"): "EBUSY"}
    expect(sbx, ["-w", "/dev/shm"], {**outcomes, create("/dev/shm/new"): "ok"})


def test_the_sockets_of_codex_and_wsl_are_hidden(sbx):
    daemon = f"codex-daemon-{sbx.uid}"
    for path in (f"tmp/{daemon}/socket", "tmp/other", "run/WSL/1_interop", "run/other"):
        sbx.write(sbx.outside / path)
    with_host_mounts(
        sbx, "--bind", sbx.outside / "tmp", "/tmp", "--bind", sbx.outside / "run", "/run"
    )
    hidden = [read(f"/tmp/{daemon}/socket"), read("/run/WSL/1_interop")]
    others = dict.fromkeys([read("/tmp/other"), read("/run/other")], "ok")
    for profile in ("workspace", "read-only"):
        expect(sbx, ["-p", profile], dict.fromkeys(hidden, "EACCES") | others)
    expect(sbx, ["-p", "full-access"], dict.fromkeys(hidden, "ok"))
