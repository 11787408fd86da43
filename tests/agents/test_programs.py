"""The `[program]` table and the presets, with a shell in the agent's place."""

import json
import os
import sqlite3
import subprocess
from contextlib import closing

import pytest
from support.driver import wait_for

from pysbx._errors import ProfileError
from pysbx.policy.load import load_profile

KEY = "sk-real-0123456789abcdefghijklmnopqrstuvwxyz"
PRESETS = ("claude", "codex", "gemini", "opencode")


def at_home(sbx, path, content):
    return sbx.write(sbx.home / path, content if isinstance(content, str) else json.dumps(content))


def slug(folder):
    return "".join(letter if letter.isalnum() else "-" for letter in str(folder))


@pytest.fixture
def clean_home(tmp_path, monkeypatch):
    monkeypatch.setattr("os.environ", {"HOME": str(tmp_path)})
    return tmp_path


@pytest.mark.parametrize("name", PRESETS)
def test_a_preset_reaches_only_named_hosts_and_takes_a_checkpoint(name, clean_home):
    profile = load_profile(name, clean_home)
    assert profile.checkpoint
    assert profile.network.mode == "proxy"
    assert not profile.network.secrets
    assert all(host.endswith(":443") and "*" not in host for host in profile.network.allow_domains)


def test_a_key_goes_to_the_base_url_and_then_not_to_the_vendor(clean_home):
    os.environ["ANTHROPIC_API_KEY"] = KEY
    secrets = lambda *options: load_profile("claude", clean_home, options).network.secrets  # noqa: E731
    assert secrets() == ("ANTHROPIC_API_KEY@api.anthropic.com:443",)
    os.environ["ANTHROPIC_BASE_URL"] = "http://localhost:4000/v1"
    assert secrets() == ("ANTHROPIC_API_KEY@localhost:4000",)
    os.environ["ANTHROPIC_BASE_URL"] = "http://192.0.2.1"
    with pytest.raises(ProfileError, match=r"plain HTTP.*\n?.*--keep-env ANTHROPIC_API_KEY"):
        secrets()
    assert secrets(("keep_env", "ANTHROPIC_API_KEY")) == ()


def test_a_provider_in_the_settings_brings_its_address_and_its_key(clean_home):
    os.environ |= {"MY_KEY": KEY, "GROQ_API_KEY": KEY}
    options = '{"apiKey": "{env:MY_KEY}", "baseURL": "https://192.0.2.1/v1",}'
    (folder := clean_home / ".config/opencode").mkdir(parents=True)
    text = f'\ufeff// mine\r\n{{"provider": {{"mine": {{"options": {options}}}}}}}'
    (folder / "opencode.jsonc").write_text(text)
    network = load_profile("opencode", clean_home).network
    assert network.secrets == ("MY_KEY@192.0.2.1:443", "GROQ_API_KEY@api.groq.com:443")
    assert "api.anthropic.com:443" not in network.allow_domains
    (folder / "opencode.jsonc").write_text("{")
    with pytest.raises(ProfileError, match=r"cannot read the settings in .*opencode\.jsonc"):
        load_profile("opencode", clean_home)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("program = 1", "takes a table"),
        ('program = {name = "../x", folder = "~"}', "letters, digits"),
        ('program = {name = "x", folder = "here"}', "absolute path"),
        ('program = {name = "x", folder = "~", setings = []}', "settings"),
        ('program = {name = "x", folder = "~", logins = ["a.json"]}', "keys of logins"),
        ('program = {name = "x", folder = "~", settings = [{path = "a", keep = "b"}]}', "format"),
        ('extends = "workspace"\nprogram = {name = "x", folder = "~"}', "private home"),
    ],
)
def test_a_faulty_table_is_named(text, words, clean_home):
    (file := clean_home / "mine.toml").write_text(text)
    with pytest.raises(ProfileError, match=words):
        load_profile(file, clean_home)


def test_a_stored_profile_can_extend_the_preset_of_its_own_name(clean_home):
    (folder := clean_home / ".config/pysbx").mkdir(parents=True)
    more = 'extends = "claude"\n[program]\nname = "claude"\nfolder = "~/.claude"\nsettings = ["x"]'
    (folder / "claude.toml").write_text(more)
    (program,) = load_profile("claude", clean_home).programs
    assert program.settings[0].path == f"{clean_home}/.claude/x"
    assert program.logins


def test_settings_come_without_other_projects_and_secrets_and_stay_private(sbx):
    server = {"command": "serve", "env": {"GITHUB_TOKEN": "hunter2hunter2"}}
    real = {
        "projects": {str(sbx.workspace): {"trusted": True}, "/elsewhere": {}},
        "mcpServers": {"one": server, "two": {"args": ["--token", "hunter2hunter2"]}},
        "customApiKeyResponses": {"approved": [KEY[-20:]]},
    }
    path = at_home(sbx, ".claude.json", real)
    script = """
        cat ~/.claude.json; echo "|$ANTHROPIC_API_KEY|"; cat /etc/claude-code/managed-settings.json
        echo {} > ~/new && mv ~/new ~/.claude.json && echo {} > ~/.claude/settings.json
    """
    done = sbx.sh(script, "-p", "claude", env={"ANTHROPIC_API_KEY": KEY}, check=True)
    shown, stand_in, managed = done.stdout.split("|")
    assert json.loads(shown) == {
        "projects": {str(sbx.workspace): {"trusted": True}},
        "mcpServers": {"one": {"command": "serve", "env": {}}, "two": {}},
        "customApiKeyResponses": {"approved": [stand_in[-20:]]},
    }
    assert KEY[-20:] not in done.stdout
    assert json.loads(managed)["sandbox"] == {"enabled": False}
    assert json.loads(path.read_text()) == real
    assert not (sbx.home / ".claude/settings.json").exists()


def test_a_login_holds_on_both_sides_while_the_command_runs(sbx):
    login = at_home(sbx, ".codex/auth.json", {"tokens": {"access": "first"}})
    script = """
        cd ~/.codex; grep -q first auth.json
        echo '{"tokens": {"access": "second"}, "server": "x"}' > new; mv new auth.json
        until grep -q third auth.json; do sleep 0.05; done
    """
    process = sbx.popen("-p", "codex", "--", "sh", "-ec", script)
    wait_for(lambda: "second" in login.read_text())
    assert json.loads(login.read_text()) == {"tokens": {"access": "second"}}
    assert login.stat().st_mode & 0o777 == 0o600
    login.write_text('{"tokens": {"access": "third"}}')
    assert "no part of a login: server" in process.communicate(timeout=20)[1]
    assert process.returncode == 0
    assert subprocess.run(["grep", "-rq", "third", sbx.home / ".local"]).returncode == 1


def test_a_first_login_gets_out_and_no_other_profile_sees_it(user_sbx):
    sbx, file = user_sbx, "~/.gemini/oauth_creds.json"
    login = '{"access_token": "mine", "credential_source": {"executable": "x"}}'
    sbx.sh(f"mkdir -p ~/.gemini; echo '{login}' > {file}", "-p", "gemini", check=True)
    real = sbx.home / ".gemini/oauth_creds.json"
    assert json.loads(real.read_text()) == {"access_token": "mine"}
    seen = {name: sbx.sh(f"cat {file}", "-p", name).stdout for name in ("gemini", "codex", "agent")}
    assert "mine" in seen.pop("gemini")
    assert set(seen.values()) == {""}
    for harm in (f"rm {file}", f"echo [ > {file}", f"ln -sf ~/.ssh/id {file}"):
        sbx.sh(harm, "-p", "gemini", check=True)
        assert "mine" in sbx.sh(f"cat {file}", "-p", "gemini").stdout
    real.unlink()
    assert sbx.sh(f"cat {file}", "-p", "gemini").returncode == 1


def test_only_this_projects_plain_history_files_cross(sbx):
    folder = f".claude/projects/{slug(sbx.workspace)}"
    old = at_home(sbx, f"{folder}/old.jsonl", "one\n")
    at_home(sbx, ".claude/projects/-elsewhere/a.jsonl", "other")
    script = f"""
        cd ~/{folder}; cat ../*/*; echo two >> old.jsonl; mkdir memory; echo m > memory/a.md
        ln -s ~/.bashrc link.jsonl; echo x > hook.js
    """
    assert sbx.sh(script, "-p", "claude", check=True).stdout == "one\n"
    assert old.read_text() == "one\ntwo\n"
    assert {each.name for each in old.parent.rglob("*")} == {"old.jsonl", "memory", "a.md"}


def test_history_changed_on_both_sides_is_kept_twice(user_sbx):
    sbx, path = user_sbx, f".claude/projects/{slug(user_sbx.workspace)}/a.jsonl"
    real = at_home(sbx, path, "one\n")
    script = f"echo inside >> ~/{path}; touch ready; read _"
    process = sbx.popen("-p", "claude", "--", "sh", "-c", script, stdin=subprocess.PIPE)
    wait_for((sbx.workspace / "ready").exists)
    real.write_text("one\noutside\n")
    assert "both inside and outside" in process.communicate("\n", 20)[1]
    assert process.returncode == 123
    assert real.read_text() == "one\noutside\n"
    assert "+inside" in sbx.pysbx("draft", "diff", "set-aside-1").stdout


def test_a_transcript_belongs_to_the_project_in_its_first_line(user_sbx):
    sbx = user_sbx
    mine, other = (json.dumps({"payload": {"cwd": str(x)}}) for x in (sbx.workspace, "/elsewhere"))
    at_home(sbx, ".codex/sessions/1/mine.jsonl", mine)
    theirs = at_home(sbx, ".codex/sessions/1/other.jsonl", other)
    script = f"cd ~/.codex/sessions/1; ls; cp mine.jsonl other.jsonl; echo '{other}' > new.jsonl"
    done = sbx.sh(script, "-p", "codex")
    assert (done.stdout, done.returncode) == ("mine.jsonl\n", 123)
    assert theirs.read_text() == other
    assert not theirs.with_name("new.jsonl").exists()


def test_a_marked_folder_is_found_by_its_marker_and_not_by_its_name(user_sbx):
    sbx = user_sbx
    for name, owner in (("ws", "/elsewhere/ws"), ("ws-1", sbx.workspace)):
        at_home(sbx, f".gemini/tmp/{name}/.project_root", str(owner))
        at_home(sbx, f".gemini/tmp/{name}/chats/a.json", name)
    script = "cd ~/.gemini/tmp/*/chats; cat ~/.gemini/tmp/*/chats/*; echo new > b.json"
    assert sbx.sh(script, "-p", "gemini", check=True).stdout == "ws-1"
    assert [x.parts[-3] for x in sbx.home.glob(".gemini/tmp/*/chats/b.json")] == ["ws-1"]


def test_only_listed_rows_and_columns_of_a_database_cross(sbx):
    profile = """
        [program]
        name = "notes"
        folder = "~/.notes"
        [[program.databases]]
        path = "db"
        [[program.databases.tables]]
        name = "note"
        where = "folder = :workspace"
        columns = ["id", "folder", "text"]
    """
    options = ("-p", sbx.write(sbx.outside / "notes.toml", profile))
    real, here = at_home(sbx, ".notes/db", ""), str(sbx.workspace)

    def outside(statement):
        with closing(sqlite3.connect(real)) as connection, connection:
            return connection.execute(statement).fetchall()

    def inside(statement):
        code = f"""
            import os, sqlite3
            with sqlite3.connect(os.path.expanduser("~/.notes/db")) as connection:
                connection.executescript({statement!r})
                print(connection.execute("SELECT id, text, command FROM note").fetchall())
        """
        return sbx.python(code, *options)

    outside("CREATE TABLE note (id PRIMARY KEY, folder, text, command)")
    outside(f"INSERT INTO note VALUES (1, '{here}', 'a', 'mine'), (2, '/elsewhere', 'b', '')")
    assert inside("").stdout == "[(1, 'a', None)]\n"
    inside(
        f"UPDATE note SET text = 'c', command = 'x';INSERT INTO note VALUES (3, '{here}', 'd', 'x')"
    )
    wanted = [(1, "c", "mine"), (2, "b", ""), (3, "d", None)]
    assert outside("SELECT id, text, command FROM note") == wanted
    outside("DELETE FROM note WHERE id = 1")
    done = inside(f"INSERT INTO note VALUES (2, '{here}', 'stolen', '')")
    assert "(1," not in done.stdout
    assert done.returncode == 123
    assert outside("SELECT id, text, command FROM note") == wanted[1:]


@pytest.mark.parametrize("profile", ["workspace", "agent", "claude"])
def test_a_granted_folder_keeps_what_the_agent_obeys(sbx, profile):
    settings = at_home(sbx, ".claude/settings.json", "{}")
    at_home(sbx, ".claude/status.sh", "")
    names = ("settings.json", "settings.local.json", "status.sh", "plugins/x", "history.jsonl")
    writes = [f"open('{settings.parent}/{name}', 'w')" for name in names]
    outcomes = sbx.attempt(writes, "-p", profile, "-w", settings.parent)
    assert [each == "ok" for each in outcomes] == [False, False, False, False, True]
    assert sorted(x.name for x in settings.parent.iterdir() if x.name != "projects") == [
        *("history.jsonl", "settings.json", "status.sh")
    ]
    assert sbx.attempt(writes[0], "-p", profile, "-w", settings.parent, "-w", settings) == "ok"


def test_a_moved_folder_is_private_too(user_sbx):
    sbx = user_sbx
    config = sbx.write(sbx.outside / "my codex/config.toml", 'model = "mine"\r\n')
    script = (
        'cd "$CODEX_HOME"; cat config.toml; echo > config.toml; echo \'{"tokens": 1}\' > auth.json'
    )
    done = sbx.sh(script, "-p", "codex", env={"CODEX_HOME": config.parent}, check=True)
    assert done.stdout == config.read_text() == 'model = "mine"\n'
    assert json.loads(config.with_name("auth.json").read_text()) == {"tokens": 1}


def test_a_rule_over_the_programs_folder_is_refused(user_sbx):
    done = user_sbx.sh("true", "-p", "claude", "-r", user_sbx.home)
    assert done.returncode == 125
    assert "needs a private" in done.stderr


def test_an_agent_under_another_profile_is_told_of_its_preset(user_sbx):
    sbx = user_sbx
    sbx.write("codex", "#!/bin/sh\n").chmod(0o755)
    assert "-p codex" in sbx.run("-p", "agent", "--", "./codex").stderr
    assert "-p codex" in sbx.sh("./codex && false").stderr
    assert "-p codex" not in sbx.run("-p", "codex", "--", "./codex").stderr


def test_options_that_cannot_show_an_agents_files_say_so(user_sbx):
    sbx = user_sbx
    file = at_home(sbx, ".claude.json", "{}")
    folder = at_home(sbx, ".claude/settings.json", "{}").parent
    assert "is a file, and only a folder" in sbx.sh("true", "--overlay", file).stderr
    for options in (["-p", "agent"], ["--hide-secrets"]):
        assert f"pass --read {folder}" in sbx.sh("true", *options, "--except", folder).stderr
    assert sbx.sh("true", "--except", folder).stderr == ""
