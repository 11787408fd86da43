"""A rule that the host knocks off comes back, and the lapse is reported."""

import functools
import json
import os
import subprocess

import pytest
from files.probes import HELD, Waiting, create, mkdir, read, remove, rename, tree, with_host_mounts
from hosts.simulated import without_capabilities
from support.driver import children_of, stopped, wait_for

SAVES = {
    "over it": "sed -i s/old/new/ a/b/.env",
    "with a backup": "mv a/b/.env a/b/backup; echo new > a/b/.env",
    "after removing it": "rm a/b/.env; echo new > a/b/.env",
    "as a link": "echo new > a/real; ln -sf ../real a/b/.env",
    "in a new folder": "mkdir -p z/b; echo new > z/b/.env; mv a y; mv z a",
}


def warm(sbx, policy, host_script, script):
    """What a command prints, and its alerts, right after the host has run a script."""
    done = sbx.api(f"""
        import json, subprocess
        with pysbx.Sandbox("workspace", **{policy!r}).start() as live:
            for _ in range(2):
                assert live.run("true").alerts == []
            subprocess.run({host_script!r}, shell=True, check=True)
            done = live.run({script!r}, shell=True, capture_output=True, text=True)
            print(json.dumps([done.stdout, [alert[:2] for alert in done.alerts]]))
            assert live.run("true").alerts == []
    """)
    output, alerts = json.loads(done.stdout)
    return output, [(kind, os.path.relpath(path, sbx.workspace)) for kind, path in alerts]


@pytest.mark.parametrize("save", SAVES)
@pytest.mark.parametrize("rule", ["a/b/.env", "**/.env"])
def test_a_warm_sandbox_has_it_back_before_the_next_command(sbx, save, rule):
    sbx.write("a/b/.env", "old")
    # Under load, a placeholder may come between the two steps of a save, and make it fail loudly.
    host_script = f"({SAVES[save]}) || (echo new > new; mv new a/b/.env)"
    script = "cat a/b/.env || echo denied; mv a/b a/c || rm a/b/.env || echo pinned"
    output, alerts = warm(sbx, {"deny": [rule]}, host_script, script)
    assert (output, alerts) == ("denied\npinned\n", [("lapse", "a/b/.env")])


def test_without_the_rule_the_saved_file_is_read(sbx):
    sbx.write("a/b/.env", "old")
    assert warm(sbx, {}, SAVES["over it"], "cat a/b/.env") == ("new", [])


@pytest.mark.kernels
def test_a_cold_run_says_so_at_once_and_in_its_report(sbx):
    sbx.write(".env", "old")
    run = Waiting(sbx, "-d", ".env", "--report", sbx.outside / "report").ready()
    for _ in range(3):
        sbx.host("sed", "-i", "s/old/new/", ".env", check=True)
        wait_for(lambda: run.attempt(read(".env")) == "EACCES")
    assert f"warning: {sbx.workspace}/.env was replaced" in run.process.stderr.readline()
    run.end()
    (alert,) = json.loads((sbx.outside / "report").read_text())["alerts"]
    assert (alert["kind"], alert["path"]) == ("lapse", f"{sbx.workspace}/.env")
    assert run.process.stderr.read() == ""


@pytest.mark.parametrize("rule", ["../out/link", ".env", "**/.env"])
def test_a_denied_symlink_that_is_repointed(sbx, rule):
    old, new = (sbx.write(sbx.home / name, "secret") for name in ("old", "new"))
    link = rule.removeprefix("**/")
    (sbx.workspace / link).symlink_to(old)
    if rule == ".env":
        assert "is a symlink" in sbx.run("-d", rule, "true").stderr
        return
    script = f"cat {link} || cat {new} || cat {old} || echo denied; rm {link} || echo pinned"
    output, alerts = warm(sbx, {"deny": [rule]}, f"ln -sf {new} {link}", script)
    assert (output, [kind for kind, _ in alerts]) == ("denied\npinned\n", ["lapse"])


@pytest.mark.parametrize("cleaning", ["git clean -fdq", "git stash -uq"])
@pytest.mark.parametrize("exists", [False, True])
def test_a_protected_name_that_git_cleans_away_stays_protected(sbx, cleaning, exists):
    sbx.host("sh", "-ec", "git init -q; git commit -qm first --allow-empty; touch a", check=True)
    if exists:
        sbx.write(".codex/config.toml")
    script = "mkdir -p .codex && touch .codex/config.toml || echo refused"
    assert warm(sbx, {}, cleaning, script) == ("refused\n", [("lapse", ".codex")] * exists)
    assert os.listdir(sbx.workspace) == [".git"]


def test_a_placeholder_that_the_host_removes_comes_back(sbx):
    run = Waiting(sbx, "-d", "a/key").ready()
    sbx.host("rm", "-r", "a", ".git", ".aws", check=True)
    wait_for(lambda: len(tree(sbx.workspace)) == 6 and run.attempt("assert 1") == "ok")
    wait_for(lambda: run.attempt("os.chmod('a/key', 0o1600)") == "EROFS")
    wait_for(lambda: run.attempt("os.chmod('.aws', 0o1600)") == "EROFS")
    assert {run.attempt(each) for each in (create("a/key"), mkdir(".git"), mkdir(".aws"))} <= HELD
    assert run.attempt(remove(".git")) == run.attempt(rename("a", "b")) == "EBUSY"
    run.end()
    assert tree(sbx.workspace) == []


def test_a_denied_path_that_only_the_host_can_create(sbx):
    script = "cat ~/.aws/key || echo denied"
    output, _ = warm(sbx, {"deny": ["~/.aws"]}, "mkdir ~/.aws; echo secret > ~/.aws/key", script)
    assert output == "denied\n"


def test_ordinary_work_on_either_side_is_no_lapse(sbx):
    sbx.write("a/.env")
    work = "for n in 1 2 3; do touch a/$n $n; mv a/$n a/x; mkdir d; rmdir d; done; "
    host_script = work + "echo new >> a/.env; chmod 600 a/.env"
    assert warm(sbx, {"deny": ["a/.env"]}, host_script, work + "echo done") == ("done\n", [])


STOPS = """
import os, subprocess
with pysbx.Sandbox("workspace", deny=[".env"]).start() as live:
    {breaking}
    try:
        live.run("cat .env", shell=True)
    except pysbx.SandboxError as error:
        print(error.kind, error.cause)
"""


def test_where_it_cannot_be_put_back_no_more_commands_start(user_sbx):
    without_capabilities(user_sbx)
    user_sbx.write(".env", "old")
    done = user_sbx.api(STOPS.format(breaking="os.system('sed -i s/old/new/ .env')"))
    assert done.stdout.startswith(f"changed {user_sbx.workspace}/.env has been removed or replaced")
    lacks = user_sbx.explain()["layers"]["view"]["lacks"]
    assert [("cannot be put back" in lack, "during set-up" in lack) for lack in lacks] == [
        (False, True),
        (True, False),
    ]
    assert user_sbx.sh("true", "-d", ".env", check=True).stderr == ""


def test_without_its_mount_watcher_a_sandbox_starts_no_more_commands(user_sbx):
    user_sbx.write(".env", "secret")
    done = user_sbx.api(STOPS.format(breaking="os.kill(live._pool.instance.mount_watcher._pid, 9)"))
    assert done.stdout.startswith("changed the process that keeps")


def test_the_mount_watcher_is_out_of_sight_and_ends_with_the_launcher(sbx):
    run = Waiting(sbx).ready()
    children = children_of(run.process.pid)
    count = "assert sum(name.isdigit() for name in os.listdir('/proc')) == 2"
    assert (len(children), run.attempt(count)) == (2, "ok")
    run.process.kill()
    wait_for(lambda: not any(os.path.exists(f"/proc/{pid}/fd/0") for pid in children))


@pytest.mark.kernels
def test_a_file_system_that_the_host_mounts_later_does_not_arrive(sbx):
    """The host is a mount namespace of the test's own, whose mounts are shared."""
    sbx.prefix = ["unshare", "--user", "--map-current-user", "--keep-caps", "--mount"]
    sbx.prefix += ["--propagation", "shared"]
    mounting = f"mount -t tmpfs later {sbx.outside} && touch {sbx.outside}/file"
    script = f"chmod 700 {sbx.outside} || ls {sbx.outside} || echo missing"
    assert warm(sbx, {}, mounting, script) == ("", [])
    assert warm(sbx, {}, "true", f"chmod 700 {sbx.outside} || echo refused")[0] == "refused\n"


@pytest.mark.kernels
def test_a_protected_folder_is_read_only_down_to_the_mounts_inside_it(sbx):
    sbx.write("docs/mounted/file")
    with_host_mounts(sbx, "--bind", sbx.outside, sbx.workspace / "docs/mounted")
    assert sbx.attempt(create("docs/mounted/new"), "-r", "docs") == "EROFS"
    assert sbx.attempt(create("docs/mounted/new")) == "ok"


@pytest.fixture
def any_case(sbx):
    """A FUSE mount that ignores case, in a mount namespace that only this test is in."""
    if os.getuid() != 0 or not os.path.exists("/dev/fuse"):
        pytest.skip("mounting NTFS takes root and FUSE")
    image = sbx.root / "image"
    image.touch()
    os.truncate(image, 4 * 2**20)
    subprocess.run(["/sbin/mkntfs", "-FQq", image], check=True, capture_output=True)
    become = f"setpriv --reuid {sbx.uid} --regid {sbx.gid} --clear-groups"
    script = f"""
        lowntfs-3g -o ignore_case,allow_other,uid={sbx.uid} {image} {sbx.outside} || exit 99
        mkdir -p {sbx.outside}/a; echo secret > {sbx.outside}/a/.env
        {become} "$@"; status=$?; umount {sbx.outside}; exit $status
    """
    sbx.prefix = ["unshare", "--mount", "sh", "-c", script, "sh"]
    return lambda *words: sbx.run("-C", sbx.outside, *words, user=0, group=0)


def test_a_file_system_that_ignores_case(any_case):
    reading = ("--no-protect-metadata", "sh", "-c", "cat a/.ENV || cat A/.env")
    assert any_case(*reading).stdout == "secret\n"
    for rule in ("a/.env", "**/.env", "A/.ENV"):
        done = any_case("-d", rule, *reading)
        assert (done.stdout, "ignores case" in done.stderr) == ("", True)


@pytest.mark.parametrize(
    ("policy", "name", "quick_command"),
    [
        ({"deny": ["**/.env"]}, ".env", "mv .env got"),
        ({"deny": [".env"]}, ".env", "mv .env got; ln -s /usr/missing .env"),
        ({}, ".codex", "rm .codex; ln -s /usr .codex"),
    ],
)
def test_a_lapse_is_reported_whatever_the_command_makes_of_it(sbx, policy, name, quick_command):
    """The mount watcher is held still, so that the command is sure to be quicker."""
    sbx.write(name, "old")
    options = [word for rule in policy.get("deny", []) for word in ("-d", rule)]
    run = Waiting(sbx, *options).ready()
    with stopped(children_of(run.process.pid)[1:]):
        sbx.host("sed", "-i", "s/old/new/", name, check=True)
        assert run.attempt(f"assert os.system({quick_command!r}) == 0") == "ok"
    assert f"{name} was replaced" in run.process.stderr.readline()
    if "ln" in quick_command:
        wait_for(
            lambda: run.attempt(f"os.rename('{name}', 'x'); os.rename('x', '{name}')") == "EBUSY"
        )
    run.end()


def test_every_one_of_many_lapses_is_reported(user_sbx):
    for number in range(300):
        user_sbx.write(f"{number}.key")
    _, alerts = warm(user_sbx, {"deny": ["*.key"]}, "sed -i s/a/b/ *.key", "true")
    assert len(alerts) == 300


def test_a_change_on_the_far_side_of_a_fuse_mount(sbx):
    if os.getuid() != 0 or not os.path.exists("/dev/fuse"):
        pytest.skip("this mount takes root and FUSE")
    sbx.write(sbx.outside / ".env", "secret")
    become = f"setpriv --reuid {sbx.uid} --regid {sbx.gid} --clear-groups"
    script = f"""
        bindfs -o entry_timeout=0,attr_timeout=0 {sbx.outside} {sbx.workspace} || exit 99
        (cd {sbx.workspace}; {become} "$@"); status=$?; umount -l {sbx.workspace}; exit $status
    """
    sbx.prefix = ["unshare", "--mount", "sh", "-c", script, "sh"]
    sbx.host = functools.partial(sbx.host, user=0, group=0)
    saving = f"cd {sbx.outside}; mv .env away; ls {sbx.workspace}/.env; sleep .5; mv away .env"
    assert warm(sbx, {"deny": [".env"]}, saving, "cat .env || echo denied") == (
        "denied\n",
        [("lapse", ".env")],
    )
