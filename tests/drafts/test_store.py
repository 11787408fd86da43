"""The store, its leases and private layers."""

import os
import random
from pathlib import Path

import pytest

from pysbx import ProfileError, Sandbox, SandboxError
from pysbx.launch.setup.instance import Instance
from pysbx.plan.files.scan import find_matches
from pysbx.policy.model import Glob
from pysbx.policy.patterns import Pattern
from pysbx.store import private
from pysbx.store.leases import Leases


@pytest.fixture
def store(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    return tmp_path / "state/pysbx"


@pytest.fixture
def lease(store, tmp_path):
    (workspace := tmp_path / "real").mkdir(0o751)

    def take(**given):
        defaults = {"draft": None, "ephemeral": False, "overlays": (), "rootfs": None}
        return Leases(str(workspace), **{**defaults, "look_only": False, **given})

    take.workspace = str(workspace)
    return take


def test_the_store_is_private_and_refuses_another_format(store, lease):
    leases = lease(ephemeral=True)
    assert os.stat(leases.stacks[lease.workspace].upper).st_mode & 0o777 == 0o751
    leases.release()
    assert (store.stat().st_mode & 0o777, (store / "format").read_text()) == (0o700, "1\n")
    assert list((store / "runs").iterdir()) == []
    (store / "format").write_text("2\n")
    with pytest.raises(SandboxError, match=r"format '2'.*\nupgrade"):
        lease(draft="d")


@pytest.mark.kernel
def test_a_second_attempt_can_mount_the_draft_again(store, lease, monkeypatch):
    finish, attempts = Instance._finish_setup, []

    def fail_once(instance, first):
        finish(instance, first)
        attempts.append(instance)
        if len(attempts) == 1:
            raise SandboxError("a path has moved", kind="changed")

    monkeypatch.setattr(Instance, "_finish_setup", fail_once)
    assert (
        Sandbox("workspace", workspace=lease.workspace, draft="d").run(["touch", "new"]).returncode
        == 0
    )
    assert len(attempts) == 2


def test_looking_changes_nothing_and_takes_no_lock(store, lease):
    assert lease(draft="d", overlays=["/usr"], rootfs="/etc", look_only=True).locks == []
    assert not store.parent.exists()
    taken = lease(draft="d")
    looked = lease(draft="d", look_only=True)
    assert looked.stacks[lease.workspace].upper == taken.stacks[lease.workspace].upper
    taken.release()


@pytest.mark.parametrize("look_only", [False, True])
def test_a_store_on_nfs_is_refused(lease, monkeypatch, look_only):
    monkeypatch.setattr("pysbx.store.layout.file_system_of", lambda _: "nfs4")
    with pytest.raises(SandboxError, match=r"is on nfs4.*\nset XDG_STATE_HOME"):
        lease(ephemeral=True, look_only=look_only)


@pytest.mark.parametrize("name", ["", ".", "..", "a/b", "-a", "a\n", "a\0", "\udcff", "a" * 101])
def test_a_bad_name_is_refused(store, lease, name):
    with pytest.raises(ProfileError, match="cannot be the name of a draft"):
        lease(draft=name)
    assert not store.exists()


def test_a_draft_keeps_to_its_image(lease):
    lease(draft="d", rootfs="/usr").release()
    with pytest.raises(ProfileError, match="the image /usr, not to /etc"):
        lease(draft="d", rootfs="/etc")
    lease(draft="d", rootfs="/usr").release()


def test_runs_that_always_overlap_keep_every_write_in_few_layers(lease):
    real, live = lease.workspace, []
    for number in range(40):
        live.append(lease(overlays=[real]))
        stack = live[-1].stacks[real]
        assert len(stack.lowers) <= private.MAX_LAYERS
        os.mkdir(f"{stack.upper}/cache")
        for name in ("last", number):
            Path(f"{stack.upper}/cache/{name}").write_text(str(number))
        for each in live:
            assert all(os.path.exists(f"{low}/cache/last") for low in each.stacks[real].lowers)
        if len(live) > 2:
            live.pop(0).release()
    for each in live:
        each.release()
    [merged] = lease(overlays=[real], look_only=True).stacks[real].lowers
    assert len(os.listdir(f"{merged}/cache")) == 41
    assert Path(f"{merged}/cache/last").read_text() == "39"
    assert len([each for each in Path(merged).parent.iterdir() if each.is_dir()]) == 1


@pytest.mark.kernels("6.1")
def test_parallel_runs_share_a_private_layer_until_it_is_cleaned(as_user):
    as_user("""
        from concurrent.futures import ThreadPoolExecutor
        from draft_trials import waiting_run
        os.chdir("../out")
        host("mkdir cache; echo real >cache/real")
        options = {"draft": None, "overlays": [os.path.abspath("cache")]}
        sh("echo first >cache/first", **options)
        with waiting_run("touch cache/killed", **options) as process:
            with ThreadPoolExecutor(4) as pool:
                script = "mkdir -p cache/d; touch cache/d/%d; cat cache/real cache/first"
                outputs = pool.map(lambda number: sh(script % number, **options), range(8))
                same(set(outputs), {"real\\nfirst\\n"})
            done = cli("clean")
            assert done.returncode == 125 and "in use" in done.stderr, done
            process.kill()
        same(sh("cat cache/killed; ls cache/d", **options).split(), [*"01234567"])
        same(cli("clean").returncode, 0)
        same((sh("ls cache", **options), os.listdir("cache")), ("real\\n", ["real"]))
    """)


def test_any_modes_can_be_thrown_away(as_user):
    as_user("""
        script = "mkdir -p a/b; touch a/b/f; chmod 0 a/b/f a/b a ."
        sh(script, draft=None, ephemeral=True)
        sh(script)
        same(changes(), {"a/b/f": "added"})
        same(sh("stat -c %a a"), "0\\n")
        sh(script.replace("a", "z"))
        Draft("d").discard()
        same((os.listdir(), host(f"find {STORE} -name b -o -name d")), ([], ""))
    """)


def test_a_pattern_covers_what_the_scanner_finds(tmp_path):
    chance = random.Random(0)
    names = ["a", "ab", ".env", "b.pem", "é", "e\u0301", "\udcff"]
    pieces = ["*", "**", "?", "a*", "*.pem", "[!a]*", "{a,é}", "[a-b]?", ".env", "*b*"]
    for _ in range(60):
        tmp_path.joinpath(*chance.choices(names, k=3)).mkdir(parents=True, exist_ok=True)
    paths = sorted(map(str, tmp_path.rglob("*")))
    for _ in range(100):
        text = "/".join(chance.choices(pieces, k=chance.randint(1, 3)))
        found = [
            f"{each.path}/" for each in find_matches([Glob(str(tmp_path), text, "")], None, [])
        ]
        expected = [path for path in paths if f"{path}/".startswith(tuple(found))]
        assert list(filter(Pattern(str(tmp_path), text).covers, paths)) == expected, text
