"""A missing protected path cannot be created, and keeping it so leaves nothing behind."""

import os
import stat
import subprocess

import pytest
from files.probes import (
    HELD,
    PROTECTED_NAMES,
    Waiting,
    create,
    expect,
    ls,
    mkdir,
    refusal,
    remove,
    rename,
    tree,
    with_host_mounts,
)
from support.driver import children_of, processes_with, stopped, wait_for

from pysbx.launch.setup.placeholders import locks


def test_missing_paths_cannot_be_created(anywhere):
    outcomes = {create(f"{name}/config"): HELD for name in PROTECTED_NAMES}
    outcomes |= {
        create(".env"): HELD,
        remove(".env"): "EBUSY",
        create("a/b/key/x"): HELD,
        rename("a", "z"): "EBUSY",
        create("docs/page"): HELD,
    }
    expect(anywhere, ["-d", ".env", "-d", "a/b/key", "-r", "docs"], outcomes)
    assert tree(anywhere.workspace) == []


def test_unprotected_they_can(sbx):
    outcomes = [create(".env"), mkdir("a/b/key"), *map(mkdir, PROTECTED_NAMES)]
    expect(sbx, ["--no-protect-metadata"], dict.fromkeys(outcomes, "ok"))


def test_the_way_to_a_missing_path_stays_usable(either):
    expect(either, ["-d", "a/b/key"], {create("a/file"): "ok"})
    assert tree(either.workspace) == ["a", "a/file"]
    assert stat.S_IMODE((either.workspace / "a").stat().st_mode) == 0o755


def test_git_sees_no_placeholder(sbx):
    sbx.git("init", "-q")
    sbx.write("real")
    options = ["-d", ".env", "-d", "config/key"]
    assert sbx.sh("git status --porcelain", *options, check=True).stdout == "?? real\n"
    run = Waiting(sbx, *options).ready()
    assert (sbx.workspace / ".env").exists()
    assert sbx.git("status", "--porcelain").stdout == "?? real\n"
    run.end()


def test_a_subfolder_of_a_checkout_is_still_in_that_checkout(user_sbx):
    user_sbx.git("init", "-q")
    user_sbx.write("sub/file")
    done = user_sbx.sh("git rev-parse --show-toplevel", "-C", "sub")
    assert done.stdout == f"{user_sbx.workspace}\n"


@pytest.mark.parametrize("named", [False, True])
def test_none_for_the_automatic_names_in_tmp_or_tmpdir(sbx, named):
    tmp, tmpdir = sbx.outside, sbx.home
    sbx.write(tmp / ".git/config")
    with_host_mounts(sbx, "--bind", tmp, "/tmp")
    options = ["-w", "/tmp", "-w", tmpdir] if named else []
    outcomes = {ls("/tmp/.aws"): "ENOENT", ls(tmpdir / ".git"): "ENOENT", "os.lstat('.git')": "ok"}
    expect(sbx, options, {**outcomes, create("/tmp/.git/config"): "EROFS"}, env={"TMPDIR": tmpdir})


def test_another_sandboxs_placeholder_in_tmp_is_left_alone(user_sbx):
    (user_sbx.outside / ".agents").mkdir(0o555)
    with_host_mounts(user_sbx, "--bind", user_sbx.outside, "/tmp")
    assert "/tmp/.agents" not in user_sbx.explain()["plan"]["bwrap_arguments"]


def test_a_workspace_that_is_also_tmpdir_keeps_its_protection(user_sbx):
    expect(user_sbx, [], {create(".git/config"): HELD}, env={"TMPDIR": user_sbx.workspace})


def test_none_where_the_command_cannot_write(sbx):
    expect(sbx, ["-d", sbx.outside / "missing"], {ls(sbx.outside / "missing"): "ENOENT"})


def test_the_second_of_two_overlapping_runs_keeps_its_protection(anywhere):
    first = Waiting(anywhere, "-d", ".env", env={"TMPDIR": anywhere.home}).ready()
    second = Waiting(anywhere, "-d", ".env", env={"TMPDIR": anywhere.outside}).ready()
    first.end()
    assert second.attempt(create(".env")) in HELD
    assert second.attempt(create(".git/config")) in HELD
    assert second.attempt(create("other")) == "ok"
    second.end()
    assert tree(anywhere.workspace) == ["other"]


def test_a_pattern_passes_over_another_runs_placeholder(sbx):
    first = Waiting(sbx, "-d", ".env").ready()
    second = Waiting(sbx, "-d", "**/.env").ready()
    first.end()
    second.end()
    assert (second.process.stderr.read(), tree(sbx.workspace)) == ("", [])


def test_fifty_runs_at_once(user_sbx):
    runs = [Waiting(user_sbx, "-d", "a/.env") for _ in range(50)]
    for run in runs:
        run.ready()
    for run in runs:
        assert run.attempt(create("a/.env")) in HELD
        assert run.attempt(create(".git/config")) in HELD
        run.end()
    assert tree(user_sbx.workspace) == []


def test_runs_that_come_and_go_never_lose_their_protection(sbx):
    done = sbx.api("""
        from concurrent.futures import ThreadPoolExecutor
        def run(number):
            box = pysbx.Sandbox("workspace", deny=["a/b/.env"])
            script = "rm -d a/b/.env || mkdir -p .git/x || echo held"
            return box.run(script, shell=True, capture_output=True, text=True).stdout
        with ThreadPoolExecutor(3) as pool:
            print(set(pool.map(run, range(60))))
    """)
    assert done.stdout == "{'held\\n'}\n"
    assert tree(sbx.workspace) == []


@pytest.mark.parametrize("mode", [0o1754, 0o755], ids=["placeholder", "ordinary"])
def test_a_folder_that_goes_in_the_middle_of_planning(sbx, mode):
    done = sbx.api(f"""
        import os
        from pysbx.plan.files import rules
        os.mkdir("a")
        os.chmod("a", {mode})
        resolve = rules.resolve
        def resolve_as_the_last_run_leaves(path):
            place = resolve(path)
            if path.endswith("/a/key"):
                os.rmdir("a")
                rules.resolve = resolve
            return place
        rules.resolve = resolve_as_the_last_run_leaves
        pysbx.Sandbox("workspace", deny=["a/key"]).run("mkdir -p a/key/x || echo held", shell=True)
    """)
    assert done.stdout == "held\n"
    assert tree(sbx.workspace) == []


def test_another_users_placeholder_on_the_way_is_held_too(sbx):
    if os.getuid() != 0:
        pytest.skip("only root can make a folder for another user")
    folder = sbx.workspace / "a"
    folder.mkdir()
    folder.chmod(0o1754)
    os.chown(folder, 12345, 12345)
    sbx.keeps_its_owner.add(str(folder))
    run = Waiting(sbx, "-d", "a/key").ready()
    assert run.attempt(mkdir("a/key/x")) == "EACCES"
    fd = os.open(sbx.workspace, os.O_RDONLY)
    assert locks.is_wanted(fd, "a")  # what the other user's run asks before it removes it
    os.close(fd)
    run.end()
    assert tree(sbx.workspace) == []


def test_the_next_run_reclaims_what_a_killed_one_left(either):
    run = Waiting(either, "-d", "a/.env").ready()
    assert (either.workspace / "a/.env").exists()
    run.process.kill()
    wait_for(lambda: not processes_with(str(either.root)))

    def is_clean_after_a_run():
        either.run("-p", "read-only", "--", "true", check=True)
        return tree(either.workspace) == []

    # Stage two keeps the locks until the last process has gone, a moment after its name has.
    wait_for(is_clean_after_a_run)


def test_a_run_takes_over_placeholders_that_no_journal_names(user_sbx):
    (user_sbx.workspace / ".git").mkdir()
    (user_sbx.workspace / ".git").chmod(0o1754)
    user_sbx.run("true", check=True)
    assert tree(user_sbx.workspace) == []


@pytest.mark.parametrize("mode", [0o755, 0o555, 0o700, 0o1700, 0o1777])
def test_the_users_own_empty_folders_stay(user_sbx, mode):
    folder = user_sbx.workspace / ".agents"
    folder.mkdir()
    folder.chmod(mode)
    user_sbx.run("true", check=True)
    assert stat.S_IMODE(folder.stat().st_mode) == mode


def test_what_the_user_makes_during_a_run_stays(sbx):
    run = Waiting(sbx, "-d", "a/key").ready()
    (sbx.outside / "key").mkdir()
    (sbx.outside / "key").chmod(0o1754)
    script = (
        "mkdir new; touch new/notes file; rm .agents; mv -T new .agents; mv file .codex;"
        "rm .aws; mkdir .aws; rm a/key; rmdir a; ln -s ../out a"
    )
    launcher_and_mount_watcher = [run.process.pid, *children_of(run.process.pid)]
    with stopped(launcher_and_mount_watcher):  # or a slow script would find its paths held again
        sbx.host("sh", "-ec", script, check=True)
    run.end()
    assert sorted(os.listdir(sbx.workspace)) == [".agents", ".aws", ".codex", "a"]
    assert (sbx.workspace / ".agents/notes").exists()
    assert (sbx.outside / "key").exists()


def test_a_strict_umask_leaves_nothing_either(sbx):
    expect(sbx, ["-d", "a/key"], {create(".git/config"): HELD}, umask=0o077)
    assert tree(sbx.workspace) == []


def test_a_failed_launch_leaves_nothing(user_sbx):
    assert user_sbx.run("no-such-command").returncode == 127
    assert tree(user_sbx.workspace) == []


def test_a_placeholder_that_cannot_be_made_stops_the_launch_and_the_fix_works(user_sbx):
    user_sbx.host("mkdir", "-m", "555", "sealed", check=True)
    message = refusal(user_sbx, "-d", "sealed/key")
    assert f"cannot keep the missing {user_sbx.workspace}/sealed/key from being created" in message
    assert f"--read {user_sbx.workspace}/sealed" in message
    assert tree(user_sbx.workspace) == ["sealed"]
    user_sbx.run("-d", "sealed/key", "-r", "sealed", "true", check=True)
    assert "--no-protect-metadata" in refusal(user_sbx, "-C", "sealed")
    user_sbx.run("-C", "sealed", "--no-protect-metadata", "true", check=True)


def test_a_placeholder_costs_no_descriptor(user_sbx):
    user_sbx.prefix = ["sh", "-c", 'ulimit -n 64 && exec "$@"', "sh"]
    options = [word for number in range(100) for word in ("-d", f"{number}/key")]
    expect(user_sbx, options, {create("0/key"): HELD, create("99/key"): HELD, create("0/a"): "ok"})
    assert tree(user_sbx.workspace) == ["0", "0/a"]


def test_one_runs_placeholder_in_the_way_of_anothers(sbx):
    first = Waiting(sbx, "-d", "a").ready()
    second = Waiting(sbx, "-d", "a/b/key").ready()
    first.end()
    assert (second.attempt(remove("a")), second.attempt(mkdir("a/b/key"))) == ("EBUSY", "ENOTDIR")
    second.end()
    assert tree(sbx.workspace) == []


def test_runs_in_nested_workspaces_share_a_placeholder(sbx):
    sbx.write("sub/file")
    inner = Waiting(sbx, "-C", "sub", "-d", ".env").ready()
    outer = Waiting(sbx, "-d", "sub/.env").ready()
    inner.end()
    assert (sbx.workspace / "sub/.env").is_socket()
    outer.end()
    assert (outer.process.stderr.read(), tree(sbx.workspace)) == ("", ["sub", "sub/file"])


@pytest.mark.parametrize("ending", ["exit", "kill"])
def test_they_go_after_the_workspace_has_been_renamed(sbx, ending):
    run = Waiting(sbx, "-d", "a/key").ready()
    moved = sbx.root / "moved"
    if ending == "kill":
        run.process.kill()
        wait_for(lambda: not processes_with(str(sbx.root)))
    with stopped(children_of(run.process.pid)):
        sbx.workspace.rename(moved)
    sbx.workspace = moved
    if ending == "exit":
        run.end()
    else:
        sbx.run("-C", sbx.outside, "true", check=True)  # which finds no such workspace
        wait_for(lambda: sbx.run("true", check=True) and tree(moved) == [])
    assert tree(moved) == []


@pytest.mark.parametrize("taken", [False, True])
def test_a_killed_runs_are_removed_though_the_journals_name_is_taken(user_sbx, taken):
    taking = "touch /dev/shm/pysbx-0" if taken else ":"
    script = f"""
        mount -t tmpfs none /dev/shm && {taking} || exit
        mkfifo ../out/up
        pysbx run -p workspace sh -c 'echo; exec sleep 300' >../out/up &
        read line <../out/up; kill -9 $!; wait
        test -e .codex || exit
        while [ -n "$(ls -A)" ]; do pysbx run -p workspace -C ../out true || exit; done
    """
    user_sbx.host("unshare", "-rm", "sh", "-c", script, check=True, timeout=30)


def test_one_that_another_kind_of_sandbox_has_mounted_on_stays_until_that_ends(user_sbx):
    """Codex takes a socket for a real file, and binds it read-only."""
    run = Waiting(user_sbx).ready()
    path = user_sbx.workspace / ".codex"
    words = (user_sbx.install.bwrap, "--dev-bind", "/", "/", "--ro-bind", path, path)
    other = user_sbx.spawn(*words, "sh", "-c", "echo; exec cat", stdin=subprocess.PIPE)
    other.stdout.readline()
    run.end()
    assert tree(user_sbx.workspace) == [".codex"]
    other.communicate()
    user_sbx.run("-p", "read-only", "true", check=True)
    assert tree(user_sbx.workspace) == []


def test_folders_stand_in_where_there_are_neither_sockets_nor_links(sbx):
    done = sbx.api("""
        import errno, os
        def refuse(*_, **__):
            raise OSError(errno.EPERM, "as on FAT")
        os.mknod = os.symlink = refuse
        pysbx.run("test -d .git && test -d .env && ! mkdir .git/x .env/x && echo held",
                  "workspace", shell=True,
                  deny=[".env"])
    """)
    assert (done.stdout, tree(sbx.workspace)) == ("held\n", [])


def test_a_file_that_is_saved_over_one_as_it_is_removed_is_kept(user_sbx):
    user_sbx.api("""
        import os
        rename = os.rename
        def save_then_rename(name, *arguments, **keywords):
            if name == ".env":
                os.system("echo saved > new; mv new .env")
            rename(name, *arguments, **keywords)
        os.rename = save_then_rename
        pysbx.run("true", "workspace", deny=[".env"])
    """)
    assert tree(user_sbx.workspace) == [".env"]
    assert (user_sbx.workspace / ".env").read_text() == "saved\n"
