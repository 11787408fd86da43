"""Reads, writes and denies at any nesting, against the kernel."""

import os
import socket

import pytest
from files.probes import (
    chmod,
    create,
    expect,
    ls,
    mkdir,
    read,
    refusal,
    remove,
    rename,
    rmdir,
    with_host_mounts,
    write,
)


def test_without_rules_every_probe_succeeds(sbx):
    sbx.write("a/file")
    probes = [read("a/file"), write("a/file"), create("a/new"), ls("a"), mkdir("a/b/c")]
    probes += [chmod("a", 0o700), rename("a", "z"), remove("z/file"), rmdir("z/b/c")]
    expect(sbx, [], dict.fromkeys(probes, "ok"))


def test_the_deepest_rule_wins_in_any_order(either):
    folders = ["a", "a/b", "a/b/c", "a/b/c/d", "a/b/c/d/e", "a/b/c/d/e/f"]
    for folder in folders:
        either.write(f"{folder}/file")
    rules = list(zip(["-d", "-r", "-w", "-d", "-w", "-r"], folders, strict=True))
    outcomes = {
        read("a/file"): "ENOENT",
        ls("a"): "EACCES",
        read("a/b/file"): "ok",
        write("a/b/file"): "EROFS",
        write("a/b/c/file"): "ok",
        ls("a/b/c/d"): "EACCES",
        create("a/b/c/d/new"): "EROFS",
        write("a/b/c/d/e/file"): "ok",
        read("a/b/c/d/e/f/file"): "ok",
        write("a/b/c/d/e/f/file"): "EROFS",
    }
    for ordered in (rules, rules[::-1]):
        expect(either, [word for rule in ordered for word in rule], outcomes)


def test_rules_on_one_path(sbx):
    for name in ("denied", "read", "written"):
        sbx.write(f"{name}/file")
    options = ["-d", "denied", "-w", "denied", "-w", "read", "-r", "read"]
    outcomes = {read("denied/file"): "EACCES", write("read/file"): "EROFS"}
    expect(
        sbx,
        [*options, "-r", "written", "-w", "written"],
        {**outcomes, write("written/file"): "ok"},
    )


def test_reading_the_workspace_makes_it_read_only(sbx):
    sbx.write("file")
    expect(sbx, ["-r", "."], {read("file"): "ok", create("new"): "EROFS"})


def test_a_deny_inside_a_deny(either):
    either.write("a/b/file")
    either.write("a/x.key")
    outcomes = {read("a/b/file"): "EACCES", read("a/x.key"): "EACCES"}
    expect(either, ["-d", "a", "-d", "a/b", "-d", "**/*.key", "-d", "a/missing"], outcomes)


def test_a_rule_may_name_a_single_file(either):
    one, other = either.write(either.outside / "one.txt"), either.write(either.outside / "other")
    either.write("kept")
    either.write("secret/shown")
    expect(
        either,
        ["-w", one, "-r", "kept", "-d", "secret", "-r", "secret/shown"],
        {
            f"open({str(one)!r}, 'w').write('changed')": "ok",
            write(other): "EROFS",
            write("kept"): "EROFS",
            remove("kept"): "EBUSY",
            read("secret/shown"): "ok",
            ls("secret"): "EACCES",
        },
    )
    assert one.read_text() == "changed"


def test_what_masks_look_like(either):
    for path in ("file", "folder/x", "reopened/way/down/x", "reopened/way/other"):
        either.write(path, "secret")
    options = ["-d", "file", "-d", "folder", "-d", "reopened", "-r", "reopened/way/down"]
    done = either.sh(
        "stat -c '%a %F' file folder reopened reopened/way; stat -fc %T folder", *options
    )
    assert done.stdout.splitlines() == [
        *("0 regular empty file", "0 directory", "111 directory", "111 directory", "tmpfs")
    ]


def test_a_write_into_a_denied_path_fails_and_never_vanishes(either):
    either.write("folder/file", "secret")
    either.write("file", "secret")
    expect(
        either,
        ["-d", "folder", "-d", "file"],
        {
            create("folder/new"): "EACCES",
            chmod("folder", 0o777): "EROFS",
            chmod("file", 0o777): "EROFS",
            read("file"): "EACCES",
            create("file"): "EROFS",
            remove("file"): "EBUSY",
            rmdir("folder"): "EBUSY",
            create("other"): "ok",
            rename("other", "file"): "EBUSY",
            "os.link('file', 'alias')": "EXDEV",
        },
    )
    assert os.listdir(either.workspace / "folder") == ["file"]
    assert (either.workspace / "file").read_text() == "secret"


def test_a_socket_or_a_fifo_can_be_denied(either):
    os.mkfifo(either.workspace / "fifo")
    with socket.socket(socket.AF_UNIX) as server:
        server.bind(str(either.workspace / "socket"))
        server.listen()
        probes = ["os.open('fifo', os.O_RDWR)", "socket.socket(socket.AF_UNIX).connect('socket')"]
        options = ["--allow-socket", "*"]
        expect(either, options, dict.fromkeys(probes, "ok"))
        expect(either, [*options, "-d", "fifo", "-d", "socket"], dict.fromkeys(probes, "EACCES"))


def test_minimal_shows_the_system_folders_and_the_workspace(sbx):
    system = ("/bin", "/sbin", "/usr", "/etc", "/lib", "/lib64", "/nix/store")
    present = [folder for folder in (*system, "/run/current-system/sw") if os.path.exists(folder)]
    done = sbx.sh(f"ls -A /; ls -A {sbx.root}", "-p", "minimal", "-d", sbx.outside)
    tops = {folder.split("/")[1] for folder in (*present, str(sbx.root), "/dev", "/proc", "/tmp")}
    assert done.stdout.split() == [*sorted(tops), "ws"]


def test_the_empty_root_of_a_restricted_view_is_read_only(sbx):
    outcomes = {create("/new"): "EROFS", create(sbx.root / "new"): "EROFS", create("new"): "ok"}
    expect(sbx, ["-p", "minimal"], outcomes)


def test_denying_the_root_leaves_the_narrower_grants(sbx):
    hidden = sbx.write(sbx.outside / "file")
    grants = [word for path in ("/usr", "/bin", "/lib", "/lib64") for word in ("-r", path)]
    expect(sbx, ["-d", "/", *grants], {read(hidden): "ENOENT", create("new"): "ok"})


def test_a_writable_root_with_a_deny(either):
    secret = either.write(either.outside / "a/secret")
    expect(
        either,
        ["-p", "full-access", "-d", secret, "-r", either.install.folder],  # or no bwrap is trusted
        {
            read(secret): "EACCES",
            rename(secret.parent, either.outside / "b"): "EBUSY",
            create(either.home / "new"): "ok",
            rename(either.home / "new", secret.parent / "new"): "ok",
            write(os.devnull): "ok",
        },
    )


def test_a_missing_writable_root_is_skipped(user_sbx):
    missing = user_sbx.outside / "missing"
    expect(user_sbx, ["-w", missing], {mkdir(missing): "EROFS"})
    assert user_sbx.explain("-w", missing)["skipped"] == [
        {"path": str(missing), "rule": "--write", "reason": "it does not exist"}
    ]


def test_a_writable_root_under_dev(either):
    shared = either.write(either.outside / "shm/project/file").parent.parent
    either.write(shared / "project/a/key")
    with_host_mounts(either, "--bind", shared, "/dev/shm")
    expect(either, [], {read("/dev/shm/project/file"): "ENOENT"})
    expect(
        either,
        ["-w", "/dev/shm/project", "-d", "/dev/shm/project/**/key"],
        {
            create("/dev/shm/project/new"): "ok",
            read("/dev/shm/project/a/key"): "EACCES",
            rename("/dev/shm/project/a", "/dev/shm/project/b"): "EBUSY",
        },
    )
    assert (shared / "project/new").exists()


def test_rules_on_the_sandboxs_own_devices(either):
    expect(
        either,
        ["-r", "/dev/urandom", "-w", "/dev/null", "-d", "/dev/zero", "-d", "/proc/cpuinfo"],
        {
            "open('/dev/urandom', 'rb').read(1)": "ok",
            write("/dev/null"): "ok",
            "open('/dev/zero', 'rb').read(1)": "EACCES",
            read("/proc/cpuinfo"): "EACCES",
            read("/proc/meminfo"): "ok",
        },
    )


@pytest.mark.parametrize(
    ("option", "path", "message"),
    [
        ("-d", "/dev", "the sandbox has its own /dev"),
        ("-w", "/proc/sys", "the sandbox has its own /proc"),
        ("-d", "/proc/self/environ", "the sandbox has its own /proc"),
        ("-d", "/proc/*/environ", "the sandbox has its own /dev and /proc"),
        ("-r", "/dev/ptmx", "no mount makes a device read-only"),
    ],
)
def test_a_rule_that_cannot_mean_what_it_says_is_refused(user_sbx, option, path, message):
    assert message in refusal(user_sbx, option, path)


def test_a_deny_below_a_locked_folder_holds_after_a_chmod(sbx):
    sbx.write("locked/key")
    sbx.host("chmod", "0", "locked", check=True)
    outcomes = {chmod("locked", 0o700): "EROFS", read("locked/key"): "EACCES"}
    expect(sbx, ["-d", "locked/key"], outcomes)
    expect(sbx, [], dict.fromkeys(outcomes, "ok"))


def test_a_deny_below_another_users_private_folder_starts(either):
    secret = either.write(either.outside / "theirs/.ssh/key")
    if either.is_root:
        os.chown(either.outside / "theirs", 12345, 12345)
    (either.outside / "theirs").chmod(0o700)
    expect(
        either, ["-d", secret.parent, "-d", f"{either.outside}/**/key"], {read(secret): "EACCES"}
    )


def test_a_private_tmp_keeps_the_workspace_and_its_rules(in_tmp):
    in_tmp.write("a/key")
    outcomes = {read("a/key"): "EACCES", ls("a"): "ok", create("/tmp/new"): "ok"}
    options = ["--private-tmp", "-d", "a/key"]
    expect(in_tmp, options, {**outcomes, rename("a", "b"): "EBUSY", create("new"): "ok"})
    expect(in_tmp, ["-r", ".", "-d", "a"], {read("a/key"): "EACCES", create("new"): "EROFS"})
    expect(in_tmp, ["-p", "read-only", *options], {**outcomes, create("new"): "EROFS"})


def test_names_that_are_not_plain_text(either):
    names = ["a b", "new\nline", "--bind", "caf\u00e9", os.fsdecode(b"\xff"), "back\\slash"]
    for name in names:
        either.write(f"{name}/{name}")
    options = [word for name in names for word in ("-d", f"./{name}/{name}")]
    expect(either, options, {read(f"{name}/{name}"): "EACCES" for name in names})


def test_hundreds_of_grants(user_sbx):
    paths = [user_sbx.write(f"{number}/file") for number in range(200)]
    options = [word for path in paths for word in ("-r", path)]
    expect(user_sbx, options, {write(path): "EROFS" for path in paths})


def test_more_grants_than_bwrap_can_take_are_refused_with_the_fix(user_sbx):
    files = [user_sbx.write(user_sbx.outside / str(number)) for number in range(3000)]
    options = [word for file in files for word in ("-w", file)]
    assert "grant the folders that hold them instead" in refusal(user_sbx, *options)


def test_a_workspace_that_cannot_be_entered_is_refused(sbx):
    sbx.host("mkdir", "-p", "closed/ws", check=True)
    sbx.host("chmod", "600", "closed", check=True)
    assert str(sbx.workspace / "closed") in refusal(sbx, "-C", "closed/ws")
