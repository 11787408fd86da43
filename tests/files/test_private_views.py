"""Drafts, private layers and second paths, as a command sees them."""

import errno
import os

import pytest
from files.probes import (
    HELD,
    Waiting,
    create,
    expect,
    ls,
    mkdir,
    read,
    refusal,
    remove,
    rename,
    tree,
    with_host_mounts,
    write,
)
from hosts.simulated import LANDLOCK, needs_abi, without_capabilities
from support.driver import wait_for

HAS_OVERLAYS = tuple(map(int, os.uname().release.split(".")[:2])) >= (5, 11)
pytestmark = pytest.mark.skipif(
    not HAS_OVERLAYS, reason="only Linux 5.11 and later let a user mount an overlay"
)
DRAFT = ("--draft", "one")


def changes(sbx):
    program = (
        "print(*[f'{each.kind} {each.path}' for each in pysbx.Draft('one').changes()], sep=',')"
    )
    return sbx.api(program).stdout.strip()


@pytest.mark.kernels
@pytest.mark.parametrize("fixture", ["sbx", "in_tmp"])
def test_a_draft_takes_the_writes_and_the_next_run_goes_on_from_them(sbx, fixture, request):
    sbx = request.getfixturevalue(fixture)
    sbx.write("a/kept", "real")
    sbx.sh("rm -rf ./*; echo new > added", *DRAFT, "-d", ".env", "-d", "b/key")
    assert tree(sbx.workspace) == ["a", "a/kept"]
    assert sbx.sh("ls; cat added", *DRAFT).stdout == "added\nnew\n"
    assert changes(sbx) == "deleted a/kept,added added"


def test_an_ephemeral_run_leaves_nothing(sbx):
    sbx.write("file", "real")
    assert sbx.sh("echo new > file; cat file", "--ephemeral").stdout == "new\n"
    assert sbx.sh("cat file", "--ephemeral").stdout == "real"


@pytest.mark.parametrize("pattern", ["**/.env", "../**/.env", "../w?/*/.env"])
def test_rules_hold_in_a_draft_also_for_what_it_has_added(sbx, pattern):
    for name in (".git/config", "a/.env", "gone/.env", "key", "docs/page"):
        sbx.write(name, "real")
    script = "mkdir b c; echo s > b/.env; echo s > plain; ln -s ../plain c/.env; rm -r gone key"
    sbx.sh(script, *DRAFT, check=True)
    probes = dict.fromkeys(map(read, ["a/.env", "b/.env", "c/.env", "plain"]), "EACCES")
    probes |= {
        write(".git/config"): "EROFS",
        write("docs/page"): "EROFS",
        remove("c/.env"): "EBUSY",
    }
    probes |= {create("key"): HELD, mkdir(".codex/x"): HELD, rename("b", "z"): "EBUSY"}
    before = tree(sbx.workspace), changes(sbx)
    expect(sbx, [*DRAFT, "-d", pattern, "-d", "key", "-r", "docs"], probes)
    assert (tree(sbx.workspace), changes(sbx)) == before
    expect(sbx, [*DRAFT, "--no-protect-metadata"], dict.fromkeys(probes, "ok"))


def test_no_placeholder_touches_the_real_workspace_and_a_second_sandbox_is_told(sbx):
    run = Waiting(sbx, *DRAFT, "-d", ".env").ready()
    assert tree(sbx.workspace) == []
    assert "in use" in refusal(sbx, *DRAFT)
    run.end()
    assert changes(sbx) == ""


def test_a_grant_inside_the_workspace_goes_to_the_draft_too(sbx):
    sbx.write("out/file")
    probes = {create("out/new"): "ok", create("new"): "EROFS"}
    expect(sbx, ["-p", "read-only", "-w", "out", *DRAFT], probes)
    assert (tree(sbx.workspace), changes(sbx)) == (["out", "out/file"], "added out/new")


def test_a_workspace_that_the_host_replaces_does_not_become_writable(in_tmp):
    run = Waiting(in_tmp, *DRAFT, "-C", in_tmp.outside).ready()
    in_tmp.host("sh", "-c", "rmdir ../out; mkdir ../out", check=True)
    wait_for(lambda: run.attempt(ls(in_tmp.outside)) == "EACCES")
    run.end()


@pytest.mark.kernels
def test_a_private_home_with_the_workspace_and_the_store_inside(sbx):
    sbx.workspace = sbx.write(sbx.home / "project/file").parent
    sbx.write(sbx.home / ".gitconfig", "[a]\nb = real\n")
    script = "git config --global a.b; git config --global a.b $1; touch $1"
    for new, old in (("one", "real"), ("two", "one"), ("three", "two")):
        done = sbx.run("--overlay", "~", "sh", "-ec", script, "sh", new)
        assert (done.stdout, done.stderr) == (f"{old}\n", "")
    assert tree(sbx.workspace) == ["file", "one", "three", "two"]
    assert (sbx.home / ".gitconfig").read_text() == "[a]\nb = real\n"
    expect(sbx, ["--overlay", "~"], {ls(sbx.home / ".local/state/pysbx"): "EACCES"})
    sbx.pysbx("clean", check=True)
    assert sbx.run("--overlay", "~", "git", "config", "--global", "a.b").stdout == "real\n"


def test_no_grant_opens_the_store_or_the_staging_folder(sbx):
    sbx.sh("echo secret > file", *DRAFT, check=True)
    store = sbx.home / ".local/state/pysbx"
    inside = next(path for path in store.iterdir() if path.is_dir())
    probes = {
        ls(store): "EACCES",
        ls(inside): "EACCES",
        rename(store.parent, sbx.home / "z"): "EBUSY",
    }
    expect(sbx, ["-w", "~", "-w", store, "-w", inside], probes)
    staging = "/dev/.pysbx-staging"
    expect(sbx, DRAFT, {ls(staging): "EACCES", rename(staging, "/dev/z"): "EBUSY"})
    through = ["--mount", f"{sbx.home}:/second"]
    expect(sbx, through, {ls("/second/.local/state/pysbx"): "EACCES", ls("/second/.local"): "ok"})
    assert "store is hidden" in refusal(sbx, "--mount", f"{inside}:/second")


@pytest.mark.parametrize("profile", ["workspace", "minimal", "read-only"])
def test_folders_that_the_host_lacks(sbx, profile):
    existing = sbx.write(sbx.outside / "file").parent
    places = ["/pysbx-logs/a", sbx.home / "new/b", existing, sbx.workspace / "build/c"]
    options = [word for place in places for word in ("--tmpfs", place)]
    probes = {create(f"{place}/new"): "ok" for place in places}
    probes |= {read(existing / "file"): "ENOENT", mkdir("/other"): "EROFS", ls("/usr/bin"): "ok"}
    expect(sbx, ["-p", profile, *options], probes)
    assert (tree(sbx.workspace), tree(sbx.home), tree(existing)) == ([], [], ["file"])
    assert not os.path.lexists("/pysbx-logs")


@pytest.mark.parametrize("profile", ["workspace", "read-only", "full-access"])
def test_the_workspace_stays_in_an_empty_folder_above_it(sbx, profile):
    for name in ("file", "key", sbx.outside / "file"):
        sbx.write(name)
    probes = {read("file"): "ok", read("key"): "EACCES", read(sbx.outside / "file"): "ENOENT"}
    probes[create("new")] = "EROFS" if profile == "read-only" else "ok"
    expect(sbx, ["-p", profile, "-d", "key", "--tmpfs", sbx.workspace.parent], probes)
    assert (sbx.workspace / "new").exists() == (profile != "read-only")


def test_a_new_folder_where_only_the_host_refuses_to_make_one(user_sbx):
    key = user_sbx.write(user_sbx.outside / "key")
    places = ["/pysbx-logs", "/usr/share/pysbx-logs"]
    probes = {create(f"{place}/new"): "ok" for place in (*places, user_sbx.outside)}
    probes |= {read(key): "EACCES", ls("/usr/share/doc"): "ok"}
    expect(user_sbx, ["-p", "full-access", "-d", key, *(f"--tmpfs={at}" for at in places)], probes)
    assert tree(user_sbx.outside) == ["key", "new"]


@pytest.mark.parametrize("extra", [[], DRAFT, ["-p", "minimal"]], ids=["plain", "draft", "minimal"])
def test_every_rule_holds_at_a_second_path(sbx, extra):
    for name in (".git/config", "a/.env", "key", "other"):
        sbx.write(name)
    probes = {}
    for top in (sbx.workspace, "/second"):
        probes |= dict.fromkeys(
            [read(f"{top}/{name}") for name in ("a/.env", "key", "other")], "EACCES"
        )
        probes |= {write(f"{top}/.git/config"): "EROFS", mkdir(f"{top}/.codex/x"): HELD}
        probes |= {rename(f"{top}/a", f"{top}/b"): "EBUSY"}
    probes |= {create("/second/new"): "ok", read("new"): "ok"}
    rules = ["-d", "**/.env", "-d", "key", "-d", "/second/other"]
    expect(sbx, [*extra, "--mount", ".:/second", *rules], probes)
    assert (sbx.workspace / "new").exists() == (extra != DRAFT)
    assert not os.path.lexists(sbx.workspace / ".codex")


def test_a_mount_is_writable_unless_it_or_a_rule_says_otherwise(sbx):
    sbx.write(sbx.outside / "file")
    sbx.write(".git/config")
    mounts = [f"{sbx.outside}:/rw", f"{sbx.outside}:/ro:ro", ".git:/git", "../out/file:sub/file"]
    probes = {create("/rw/new"): "ok", create("/ro/new"): "EROFS", write("/git/config"): "EROFS"}
    probes |= {
        create(sbx.outside / "new"): "EROFS",
        mkdir("/rw/.git/x"): HELD,
        write("sub/file"): "ok",
    }
    expect(sbx, [word for mount in mounts for word in ("--mount", mount)], probes)
    assert (tree(sbx.outside), tree(sbx.workspace)) == (["file", "new"], [".git", ".git/config"])


def test_the_hosts_proc_and_a_hidden_tmp_do_not_show_at_a_second_path(sbx):
    probes = {ls("/host/proc"): "EACCES", ls("/host/tmp"): "EACCES", ls("/host/usr"): "ok"}
    expect(sbx, ["--private-tmp", "--mount", "/:/host:ro"], probes)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--mount", "a"], "SOURCE:TARGET"),
        (["--mount", "missing:/a"], "does not exist"),
        (["--mount", "/usr:/proc/a"], "has its own"),
        (["--mount", "/usr:.."], "would hide the workspace"),
        (["--tmpfs", "/a", "--mount", "/usr:/a/"], "two things"),
        (["--tmpfs", "/etc/passwd"], "cannot be a folder"),
        (["--overlay", "missing"], "is not a folder"),
        (["--overlay", "/"], "cannot lie under"),
        (["--draft", "../a"], "name"),
    ],
)
def test_a_mistake_is_named(user_sbx, options, cause):
    assert cause in refusal(user_sbx, *options)


@needs_abi(1)
@pytest.mark.parametrize("option", [DRAFT, ["--ephemeral"], ["--tmpfs", "/a"], ["--fake-root"]])
def test_the_landlock_backend_refuses_each_by_name(user_sbx, option):
    assert option[0] in refusal(user_sbx, *LANDLOCK, *option)


def test_so_does_a_bwrap_without_capabilities(user_sbx):
    without_capabilities(user_sbx)
    assert "--draft needs a bwrap" in refusal(user_sbx, *DRAFT)


def test_a_folder_with_a_mount_inside_is_refused_with_the_cause(sbx):
    sbx.write("mounted/file")
    with_host_mounts(sbx, "--tmpfs", sbx.workspace / "mounted")
    assert "another file system is mounted inside it" in refusal(sbx, *DRAFT)


def test_what_an_overlay_cannot_do_gets_a_hint(user_sbx):
    user_sbx.write("folder/file")
    done = user_sbx.python("import os; os.rename('folder', 'new')", *DRAFT)
    assert f"[Errno {errno.EXDEV}]" in done.stderr
    assert "cannot be renamed in one step" in done.stderr
    if os.getuid() == 0:
        file = user_sbx.write("shared")
        os.chown(file, user_sbx.uid, 12345)
        assert "owner or group is not yours" in user_sbx.sh("echo >> shared", *DRAFT).stderr


def test_explain_changes_nothing_and_shows_the_second_path(user_sbx):
    plan = user_sbx.explain(*DRAFT, "--mount", ".:/second", "/second/.git", "/second/new")
    assert [answer["access"] for answer in plan["paths"]] == ["read", "write"]
    assert tree(user_sbx.home) == tree(user_sbx.workspace) == []


@pytest.mark.parametrize("change", ["mkdir -p tools/h", "mkdir -p other/h; ln -s other tools"])
def test_a_rule_holds_where_a_draft_has_replaced_a_link_on_its_way(sbx, change):
    setup = "git init; mkdir -p real/h; ln -s real tools; git config core.hooksPath tools/h"
    sbx.host("sh", "-ec", setup, check=True)
    unprotected = ("--draft", "d", "--no-protect-metadata")
    sbx.sh(f"rm tools; {change}", *unprotected, check=True)
    # Left to the mount watcher, this would be a race with stage two's check.
    for _ in range(5):
        done = sbx.sh("touch tools/h/pre-commit", "--draft", "d")
        assert done.returncode == 1
        assert "Read-only file system" in done.stderr
    sbx.sh("touch tools/h/pre-commit", *unprotected, check=True)
