"""The host may change a file between the plan and the mounts. No wall goes missing for it."""

import os

import pytest

from pysbx.paths import resolve as resolving
from pysbx.plan.files import scan
from pysbx.policy.model import Glob


def launch(sbx, change, script, **policy):
    """The output or the refusal, when `change` is made just before the first bwrap starts."""
    done = sbx.api(f"""
        import os, pysbx.launch.setup.stage_one as stage_one
        spawn = stage_one.spawn
        def change_and_spawn(*arguments):
            stage_one.spawn = spawn
            os.system({change!r})
            return spawn(*arguments)
        stage_one.spawn = change_and_spawn
        try:
            pysbx.run({script!r}, "workspace", shell=True, **{policy!r})
        except pysbx.SandboxError as error:
            print(error)
    """)
    return done.stdout


@pytest.fixture
def key(sbx):
    return sbx.write("a/0.key", "secret")


def test_a_match_may_vanish(sbx, key):
    assert launch(sbx, "rm a/0.key", "echo ran", deny="**/*.key") == "ran\n"


@pytest.mark.parametrize("patterns", [[], ["**/*.key"]])
def test_a_file_that_is_denied_by_name_cannot_be_made_again(sbx, key, patterns):
    script = "touch a/0.key || echo held"
    assert launch(sbx, "rm a/0.key", script, deny=[str(key), *patterns]) == "held\n"
    assert not os.path.lexists(key)


@pytest.mark.parametrize("change", ["mv a b", "mv a b; mkdir a", "mkdir b; mv a/0.key b"])
def test_a_match_that_moves_is_denied_under_its_new_name(sbx, key, change):
    assert launch(sbx, change, "cat b/0.key || echo denied", deny="**/*.key") == "denied\n"
    assert not os.path.lexists(key)


def test_a_folder_that_is_renamed_during_the_scan_is_scanned_again(tmp_path, monkeypatch):
    (tmp_path / "new").mkdir()
    (tmp_path / "new/.env").touch()
    answers = [scan._glob.scan, lambda *_: [(f"{tmp_path}/old", "gone", 0)]]
    monkeypatch.setattr(scan._glob, "scan", lambda *given: answers.pop(-1)(*given[:5]))
    monkeypatch.setattr(scan, "_CLOCK_TICK_SECONDS", 60)
    (match,) = scan.find_matches([Glob(str(tmp_path), "**/.env", "a test")], None, [])
    assert match.path == f"{tmp_path}/new/.env"


def test_a_second_attempt_keeps_the_pins_on_links(sbx):
    sbx.write("conf")
    (sbx.workspace / ".env").symlink_to(sbx.write("real"))
    save, script = "touch new; mv new conf", "rm .env && echo removed || echo pinned"
    assert launch(sbx, save, script, read="conf", deny="**/.env") == "pinned\n"
    assert launch(sbx, save, script, read="conf") == "removed\n"


def test_what_lies_below_a_missing_folder_is_missing_even_if_it_appears(tmp_path, monkeypatch):
    inspect = resolving._inspect

    def inspect_as_it_appears(path):
        found = inspect(path)
        os.makedirs(path + "/key" * path.endswith("/a"), exist_ok=True)
        return found

    monkeypatch.setattr(resolving, "_inspect", inspect_as_it_appears)
    place = resolving.resolve(f"{tmp_path}/a/key")
    assert (place.kind, place.reached) == ("missing", str(tmp_path))


def test_another_users_placeholder_that_goes_and_comes_back(user_sbx):
    done = user_sbx.api("""
        import os
        from pysbx.plan.files import rules
        os.mkdir("a")
        os.chmod("a", 0o1754)
        rules.may_change = lambda path: False  # by now it is the other user's again
        with pysbx.Sandbox("workspace", deny=["a/key"]).start() as live:
            live.run("mkdir -p a/key/x || echo held", shell=True)
    """)
    assert done.stdout == "held\n"
