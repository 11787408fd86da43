"""A missing protected path cannot be created, and keeping it so leaves nothing behind."""

import fcntl
import os
import stat

import pytest
from files.probes import (
    PROTECTED_NAMES,
    Waiting,
    create,
    expect,
    ls,
    mkdir,
    refusal,
    rename,
    rmdir,
    tree,
    with_host_mounts,
)
from support.driver import processes_with, wait_for


def test_missing_paths_cannot_be_created(anywhere):
    outcomes = {create(f"{name}/config"): "EROFS" for name in PROTECTED_NAMES}
    outcomes |= {
        create(".env"): "EISDIR",
        rmdir(".env"): "EBUSY",
        create("a/b/key/x"): "EACCES",
        rename("a", "z"): "EBUSY",
        create("docs/page"): "EROFS",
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
    outcomes = {ls("/tmp/.aws"): "ENOENT", ls(tmpdir / ".git"): "ENOENT", ls(".git"): "ok"}
    expect(sbx, options, {**outcomes, create("/tmp/.git/config"): "EROFS"}, env={"TMPDIR": tmpdir})


def test_another_sandboxs_placeholder_in_tmp_is_left_alone(user_sbx):
    (user_sbx.outside / ".agents").mkdir(0o555)
    with_host_mounts(user_sbx, "--bind", user_sbx.outside, "/tmp")
    assert "/tmp/.agents" not in user_sbx.explain()["plan"]["bwrap_arguments"]


def test_a_workspace_that_is_also_tmpdir_keeps_its_protection(user_sbx):
    expect(user_sbx, [], {create(".git/config"): "EROFS"}, env={"TMPDIR": user_sbx.workspace})


def test_none_where_the_command_cannot_write(sbx):
    expect(sbx, ["-d", sbx.outside / "missing"], {ls(sbx.outside / "missing"): "ENOENT"})


def test_the_second_of_two_overlapping_runs_keeps_its_protection(anywhere):
    first = Waiting(anywhere, "-d", ".env", env={"TMPDIR": anywhere.home}).ready()
    second = Waiting(anywhere, "-d", ".env", env={"TMPDIR": anywhere.outside}).ready()
    first.end()
    assert second.attempt(create(".env")) == "EISDIR"
    assert second.attempt(create(".git/config")) == "EROFS"
    assert second.attempt(create("other")) == "ok"
    second.end()
    assert tree(anywhere.workspace) == ["other"]


def test_a_pattern_that_matches_another_runs_placeholder_keeps_it(sbx):
    first = Waiting(sbx, "-d", ".env").ready()
    second = Waiting(sbx, "-d", "**/.env").ready()
    first.end()
    assert second.attempt(create(".env")) == "EISDIR"
    second.end()
    assert tree(sbx.workspace) == []


def test_fifty_runs_at_once(user_sbx):
    runs = [Waiting(user_sbx, "-d", "a/.env") for _ in range(50)]
    for run in runs:
        run.ready()
    for run in runs:
        assert run.attempt(create("a/.env")) == "EISDIR"
        assert run.attempt(create(".git/config")) == "EROFS"
        run.end()
    assert tree(user_sbx.workspace) == []


def test_runs_that_come_and_go_never_lose_their_protection(sbx):
    done = sbx.api("""
        from concurrent.futures import ThreadPoolExecutor
        def run(number):
            box = pysbx.Sandbox(deny=["a/b/.env"])
            script = "rmdir a/b/.env || mkdir -p .git/x || echo held"
            return box.run(script, shell=True, capture_output=True, text=True).stdout
        with ThreadPoolExecutor(3) as pool:
            print(set(pool.map(run, range(60))))
    """)
    assert done.stdout == "{'held\\n'}\n"
    assert tree(sbx.workspace) == []


@pytest.mark.parametrize("mode", [0o1744, 0o755], ids=["placeholder", "ordinary"])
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
            return place
        rules.resolve = resolve_as_the_last_run_leaves
        try:
            pysbx.Sandbox(deny=["a/key"]).run("mkdir -p a/key/x || echo held", shell=True)
        except pysbx.SandboxError as error:
            print(error)
    """)
    if mode == 0o755:  # it was not pysbx's to make again
        assert done.stdout.startswith(f"cannot keep the missing {sbx.workspace}/a/key from")
    else:
        assert done.stdout == "held\n"
    assert tree(sbx.workspace) == []


def test_another_users_placeholder_on_the_way_is_held_too(sbx):
    if os.getuid() != 0:
        pytest.skip("only root can make a folder for another user")
    folder = sbx.workspace / "a"
    folder.mkdir()
    folder.chmod(0o1744)
    os.chown(folder, 12345, 12345)
    sbx.keeps_its_owner.add(str(folder))
    run = Waiting(sbx, "-d", "a/key").ready()
    assert run.attempt(mkdir("a/key/x")) == "EACCES"
    fd = os.open(folder, os.O_RDONLY)
    with pytest.raises(BlockingIOError):  # what the other user's run tries before it removes it
        fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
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
    (user_sbx.workspace / ".git").chmod(0o1744)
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
    (sbx.outside / "key").chmod(0o1744)
    script = (
        "touch .agents/notes; rmdir .aws; mkdir .aws; rmdir .codex; touch .codex;"
        "rmdir a/key a; ln -s ../out a"
    )
    sbx.host("sh", "-ec", script, check=True)
    run.end()
    assert sorted(os.listdir(sbx.workspace)) == [".agents", ".aws", ".codex", "a"]
    assert (sbx.workspace / ".agents/notes").exists()
    assert (sbx.outside / "key").exists()


def test_a_strict_umask_leaves_nothing_either(sbx):
    expect(sbx, ["-d", "a/key"], {create(".git/config"): "EROFS"}, umask=0o077)
    assert tree(sbx.workspace) == []


def test_a_failed_launch_leaves_nothing(user_sbx):
    assert user_sbx.run("no-such-command").returncode == 127
    assert tree(user_sbx.workspace) == []


def test_a_placeholder_that_cannot_be_made_stops_the_launch(user_sbx):
    user_sbx.host("mkdir", "-m", "555", "sealed", check=True)
    message = refusal(user_sbx, "-d", "sealed/key")
    assert f"cannot keep the missing {user_sbx.workspace}/sealed/key from being created" in message
    assert tree(user_sbx.workspace) == ["sealed"]


def test_running_out_of_descriptors_leaves_nothing(user_sbx):
    user_sbx.prefix = ["sh", "-c", 'ulimit -n 64 && exec "$@"', "sh"]
    options = [word for number in range(100) for word in ("-d", f"a/{number}")]
    assert "ulimit -n" in refusal(user_sbx, *options)
    assert tree(user_sbx.workspace) == []
