"""Logins and history under a hostile command, a kill, a full disk and changes on both sides."""

import errno
import json
import os
import sqlite3
from contextlib import closing

import pytest
from support.driver import wait_for

from pysbx.policy.load import load_profile
from pysbx.policy.program_model import Database, History, Login, Rows
from pysbx.store.sharing import databases, transcripts
from pysbx.store.sharing.logins import share_login
from pysbx.store.sharing.sides import Sides

LOGIN = Login("", ("*",))
NOTES = Database("/db", (), (Rows("note", "1", (), ()),))


@pytest.fixture
def places(tmp_path):
    """The real path, the one inside, and both as the product names them."""
    (home := tmp_path / "home").mkdir()
    real = tmp_path / "real"
    return real, home / "it", Sides(str(real), str(home), "it", str(tmp_path / "state"), "/ws")


def execute(path, script):
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript(script)


def notes(path):
    with closing(sqlite3.connect(path)) as connection:
        return connection.execute("SELECT * FROM note").fetchall()


@pytest.mark.parametrize("later", [0, 1])
def test_two_logins_of_a_file_can_be_refreshed_on_different_sides(places, later):
    real, inside, sides = places
    real.write_text('{"a": 1, "b": 1, "c": 1}')
    share_login(LOGIN, sides, True)
    real.write_text('{"a": 2, "b": 1, "c": 0}')
    inside.write_text('{"a": 1, "b": 2, "c": 3}')
    os.utime(places[1 - later], (1, 1))
    share_login(LOGIN, sides, True)
    wanted = {"a": 2, "b": 2, "c": 3 * later}
    assert json.loads(real.read_text()) == json.loads(inside.read_text()) == wanted


def test_a_login_that_could_not_be_read_again_stays_inside(places):
    real, inside, sides = places
    real.write_text('{"a": 1}')
    share_login(LOGIN, sides, True)
    for value in ("NaN", *('{"a":' * depth + "1" + "}" * depth for depth in range(900, 1000, 3))):
        inside.write_text(f'{{"a": {value}}}')
        share_login(LOGIN, sides, True)
        assert real.read_text() == '{"a": 1}'
    inside.write_text(json.dumps({"a": [1] * 200_000}))
    with pytest.raises(OSError, match="too large"):
        share_login(LOGIN, sides, True)
    assert real.read_text() == '{"a": 1}'


def test_a_new_folder_replaces_no_file_or_link_of_the_real_history(user_sbx):
    sbx = user_sbx
    theirs = sbx.write(sbx.home / ".codex/sessions/other.jsonl", "theirs")
    (link := theirs.with_name("link")).symlink_to(sbx.outside)
    mine = json.dumps({"payload": {"cwd": str(sbx.workspace)}})
    script = f"for x in other.jsonl link free; do mkdir $x; echo '{mine}' > $x/a.jsonl; done"
    done = sbx.sh(f"cd ~/.codex/sessions; {script}", "-p", "codex")
    assert (done.returncode, done.stderr.count("is set aside")) == (123, 2)
    assert (theirs.read_text(), link.is_symlink()) == ("theirs", True)
    assert (theirs.parent / "free/a.jsonl").exists()


def test_a_transcript_cannot_change_its_project_once_it_is_listed(places, monkeypatch):
    real, inside, sides = places
    inside.mkdir()
    (file := inside / "a").write_text('{"cwd": "/ws"}')
    copy = transcripts.copy_content

    def rewrite_and_copy(source, target):
        file.write_text('{"cwd": "/elsewhere"}')
        copy(source, target)

    monkeypatch.setattr(transcripts, "copy_content", rewrite_and_copy)
    with pytest.raises(OSError, match="changed its project"):
        transcripts.share_history(History("", ("*",), "", "cwd"), sides)
    assert not os.listdir(real)


@pytest.mark.parametrize(
    "script",
    [
        "CREATE VIEW note AS SELECT 2 AS id, zeroblob(9) AS text",
        "CREATE TABLE note (id PRIMARY KEY, text AS (zeroblob(9))); INSERT INTO note VALUES (2)",
        """CREATE TABLE x (y); PRAGMA writable_schema = ON;
        UPDATE sqlite_master SET name = CAST(x'ff' AS TEXT), sql = 'CREATE ('""",
    ],
)
def test_a_database_that_computes_rows_or_is_broken_is_refused(places, script):
    real, inside, sides = places
    execute(real, "CREATE TABLE note (id PRIMARY KEY, text)")
    execute(inside, script)
    with pytest.raises(OSError):  # noqa: PT011
        databases.share_rows(NOTES, sides, True)
    assert notes(real) == []


def test_columns_are_named_by_the_real_database(places):
    real, inside, sides = places
    execute(real, "CREATE TABLE note (id PRIMARY KEY, text); INSERT INTO note VALUES (1, 'a')")
    execute(inside, "CREATE TABLE note (ID PRIMARY KEY, TEXT); INSERT INTO note VALUES (1, 'b')")
    databases.share_rows(NOTES, sides, True)
    assert notes(real) == [(1, "b")]


def test_a_full_disk_does_not_bring_stale_rows_back(places, monkeypatch):
    real, inside, sides = places
    execute(real, "CREATE TABLE note (id PRIMARY KEY, text); INSERT INTO note VALUES (1, 'old')")
    databases.share_rows(NOTES, sides, True)

    def fail(*_):
        raise OSError(errno.ENOSPC, "full")

    with closing(sqlite3.connect(inside)) as program:  # open, so that the change stays in the log
        program.executescript("PRAGMA journal_mode = WAL; UPDATE note SET text = 'new'")
        execute(real, "INSERT INTO note VALUES (2, 'outside')")
        with monkeypatch.context() as patch:
            patch.setattr(databases, "replacing", fail)
            with pytest.raises(OSError, match="full"):
                databases.share_rows(NOTES, sides, True)
        databases.share_rows(NOTES, sides, False)
    assert notes(real) == [(1, "new"), (2, "outside")]


def test_clean_keeps_the_history_that_a_killed_run_has_left(user_sbx):
    sbx = user_sbx
    script = "cd ~/.claude/projects/*; echo mine > a.jsonl; touch $OLDPWD/ready; sleep 60"
    process = sbx.popen("-p", "claude", "--", "sh", "-c", script)
    wait_for((sbx.workspace / "ready").exists)
    process.kill()
    process.communicate(timeout=20)
    assert "may be the only copy" in sbx.pysbx("clean").stderr
    sbx.sh("true", "-p", "claude", check=True)
    assert "(for claude)" in sbx.pysbx("clean", check=True).stderr
    assert [x.read_text() for x in sbx.home.glob(".claude/projects/*/a.jsonl")] == ["mine\n"]


def test_a_file_that_a_command_could_have_planted_names_no_host(tmp_path, monkeypatch):
    monkeypatch.setattr("os.environ", {"HOME": str(tmp_path), "MY_TOKEN": "x" * 30})
    (planted := tmp_path / ".codex/new.toml").parent.mkdir()
    planted.write_text('[model_providers.x]\nbase_url = "https://192.0.2.1"\nenv_key = "MY_TOKEN"')
    assert load_profile("codex", tmp_path).network.secrets == ()
    planted.rename(planted.with_name("config.toml"))
    assert load_profile("codex", tmp_path).network.secrets == ("MY_TOKEN@192.0.2.1:443",)


def test_explain_writes_nothing_and_shows_no_secret(user_sbx):
    sbx, key = user_sbx, "sk-real-0123456789abcdefghijklmnopqrstuvwxyz"
    sbx.write(sbx.home / ".claude/.credentials.json", json.dumps({"claudeAiOauth": key}))
    before = sorted(sbx.root.rglob("*"))
    shown = sbx.explain("-p", "claude", env={"ANTHROPIC_API_KEY": key})
    assert key[-20:] not in json.dumps(shown)
    assert sorted(sbx.root.rglob("*")) == before


def test_a_warm_sandbox_shares_after_each_command(user_sbx):
    user_sbx.api("""
        import glob, os
        with pysbx.Sandbox("claude").start() as live:
            live.run("cd ~/.claude/projects/*; echo > a.jsonl", shell=True, check=True)
            assert glob.glob(os.path.expanduser("~/.claude/projects/*/a.jsonl"))
    """)
