"""--hide-secrets, against the real kernel."""

import os

import pytest

SECRET = "hunter2-planted"
WHOLE = (
    *(".ssh/id_ed25519", ".ssh/work/deploy key", ".gnupg/private-keys-v1.d/a.key", ".netrc"),
    *(".git-credentials", ".config/gh/hosts.yml", ".aws/credentials", ".aws/sso/cache/a.json"),
    *(".config/gcloud/credentials.db", ".azure/msal_token_cache.json", ".kube/config"),
    *(".docker/config.json", ".terraform.d/credentials.tfrc.json", ".pypirc", ".vault-token"),
    *(".cargo/credentials.toml", ".gem/credentials", ".cache/huggingface/token", ".pgpass"),
    *(".config/google-chrome/Profile 1/Cookies", ".mozilla/firefox/a.default/logins.json"),
    *(".local/share/keyrings/login.keyring", ".password-store/a.gpg", ".bash_history"),
    *(".zsh_history", ".psql_history", ".local/share/fish/fish_history", ".codex/auth.json"),
    *(".claude/.credentials.json", ".claude.json.backup", ".gemini/oauth_creds.json"),
)
MIXED = {
    ".npmrc": f"registry=https://setting.example.org/\r\n//example.org/:_authToken={SECRET}\r\n",
    ".config/pip/pip.conf": f"[global]\nindex-url = https://me:{SECRET}@setting.example.org/\n",
    ".m2/settings.xml": f"<s><url>setting</url><password>\n{SECRET}</password></s>",
    ".gradle/gradle.properties": f"signingKey=a\\\n{SECRET}\nsetting=1\n",
    ".gitconfig": f"[user]\n\tname = setting\n[github]\n\ttoken = {SECRET}\n",
}
SETTINGS = (".ssh/config", ".ssh/known_hosts", ".ssh/id_ed25519.pub", ".aws/config")
ENV_FILES = (".env", ".env.local", "apps/web/é/.env.production", "docker/prod.env")


def plant(sbx):
    for name in WHOLE:
        sbx.write(sbx.home / name, SECRET)
    for name, content in MIXED.items():
        sbx.write(sbx.home / name, content)
    for name in SETTINGS:
        sbx.write(sbx.home / name, "setting")
    for name in ENV_FILES:
        sbx.write(name, f"A={SECRET}")


def search(sbx, text, *options, **keywords):
    """The files that hold a text, as found by a search that must meet no unreadable one."""
    folders = (sbx.home, sbx.workspace, sbx.outside)
    words = ("grep", "-rl", "--exclude-dir=state", text, *folders)
    result = sbx.run(*options, "--", *words, **keywords)
    assert "grep:" not in result.stderr
    return {line.split("/", 5)[5] for line in result.stdout.splitlines()}


@pytest.mark.parametrize(
    "options", [("-p", "agent", "-r", "../out"), ("-p", "full-access", "--hide-secrets")]
)
def test_no_planted_secret_can_be_read_and_the_settings_beside_them_can(sbx, options):
    plant(sbx)
    assert search(sbx, SECRET) == {*WHOLE, *MIXED, *ENV_FILES}
    assert search(sbx, SECRET, *options) == set()
    unlisted = {".aws/config"} if "agent" in options else set()
    assert search(sbx, "setting", *options) == {*MIXED, *SETTINGS} - unlisted
    assert (sbx.home / ".ssh/id_ed25519").read_text() == SECRET


def test_stores_are_found_through_variables_and_symlinks(user_sbx):
    sbx, out = user_sbx, user_sbx.outside
    names = ("xdg/gh/hosts.yml", "gpg/key", "k1", "k2", "google.json", "dot/netrc", "dot/id_rsa")
    for name in names:
        sbx.write(out / name, SECRET)
    sbx.write(out / "dot/config", "setting")
    (sbx.home / ".ssh").mkdir()
    for link, target in {
        ".netrc": "netrc",
        ".ssh/id_rsa": "id_rsa",
        ".ssh/config": "config",
    }.items():
        (sbx.home / link).symlink_to(out / "dot" / target)
    (sbx.home / ".bash_history").symlink_to("/dev/null")
    env = {"XDG_CONFIG_HOME": f"{out}/xdg/", "GNUPGHOME": out / "gpg"}
    env |= {"KUBECONFIG": f"{out}/k1:{out}/k2", "GOOGLE_APPLICATION_CREDENTIALS": out / names[4]}
    assert search(sbx, SECRET, env=env) == set(names)
    assert search(sbx, SECRET, "--hide-secrets", env=env) == set()
    assert sbx.sh("cat ~/.ssh/config", "--hide-secrets", env=env).stdout == "setting"


def test_a_rule_that_names_a_secret_brings_back_that_one_alone(user_sbx):
    plant(user_sbx)
    options = ["--hide-secrets", "-r", "~/.aws/", "-r", "~/.ssh/id_ed25519", "-r", "~"]
    options += ["-r", "**/.env.p*", "--except", ".env.local", "-r", "**/prod*", "-w", "~/.cargo"]
    assert search(user_sbx, SECRET, *options) == {
        *(".aws/credentials", ".aws/sso/cache/a.json", ".ssh/id_ed25519"),
        *("apps/web/é/.env.production", ".env.local"),
    }


def test_explain_lists_what_is_hidden_and_shows_no_value(user_sbx):
    plant(user_sbx)
    told = user_sbx.explain("--hide-secrets", env={"MY_TOKEN": SECRET})
    hidden = {rule["path"] for rule in told["rules"] if rule["access"] == "deny"}
    assert {str(user_sbx.home / ".ssh"), str(user_sbx.workspace / ".env")} <= hidden
    assert any("MY_TOKEN" in note for note in told["notes"])
    assert SECRET not in str(told)


def test_secret_variables_are_removed_unless_they_are_kept_or_set(user_sbx):
    env = {"GITHUB_TOKEN": "1", "DATABASE_URL": "postgres://me:pw@db/x", "NPM_TOKEN": "2"}
    env |= {"SITE": "https://me@example.org:8/a@b", "API_KEY": "3"}
    script = 'echo "$GITHUB_TOKEN,$DATABASE_URL,$NPM_TOKEN,$SITE,$API_KEY"'
    options = ("--hide-secrets", "--keep-env", "NPM_*", "--set-env", "API_KEY=4")
    assert user_sbx.sh(script, *options, env=env).stdout == f",,2,{env['SITE']},4\n"
    assert user_sbx.sh(script, env=env).stdout == ",".join(env.values()) + "\n"
    program = """
        import os
        box = pysbx.Sandbox("workspace", hide_secrets=True)
        print(box.run(["env"], env={**os.environ, "OWN_TOKEN": "5"}, capture_output=True).stdout)
    """
    printed = user_sbx.api(program, env=env).stdout
    assert "OWN_TOKEN=5" in printed
    assert "GITHUB_TOKEN" not in printed


@pytest.mark.parametrize("index", ["--index-version=2", "--index-version=4", "--split-index"])
def test_git_sees_no_tracked_file_as_emptied_and_templates_stay_readable(user_sbx, index):
    sbx = user_sbx
    tracked = (".env.example", "web/.env.test", "web/.env.edited", "web/.env.skipped")
    for name in tracked:
        sbx.write(name, "A=setting\n")
    sbx.write("venv/.env/pyvenv.cfg", "setting")
    sbx.host("sh", "-c", "git init -q && git add . && git commit -qm one", check=True)
    sbx.git("update-index", "--skip-worktree", "web/.env.skipped")
    sbx.git("update-index", index)
    sbx.write("web/.env.skipped", SECRET)
    sbx.write(".env", SECRET)
    options = ("--hide-secrets", "-w", ".git")
    assert sbx.sh("git status --short", *options).stdout == ""
    assert search(sbx, "setting", *options) == {*tracked[:3], "venv/.env/pyvenv.cfg"}

    sbx.write("web/.env.edited", SECRET)
    sbx.sh("git add -f .env; git commit -qam two; git commit -qm two", *options)
    assert sbx.git("show", "HEAD:web/.env.edited").stdout == "A=setting\n"
    # Having made git track it, a command still cannot read it.
    reads = [f"assert not open({name!r}).read()" for name in (".env", *tracked[:1:-1])]
    assert sbx.attempt(reads, *options) == ["ok", "ok", "EACCES"]


def test_git_adds_no_hidden_file_as_empty_and_still_ignores_what_the_user_does(user_sbx):
    sbx = user_sbx
    sbx.git("init", "-q")
    sbx.write(sbx.home / ".config/git/ignore", "*.swp")
    sbx.write(".gitignore", "# .env\n# .env.local is not ignored\n.gitignore\n")
    for name in (".env", "a [b]/.env.local", "code.py", "code.swp"):
        sbx.write(name, SECRET)
    script = "git add -A && git ls-files"
    assert sbx.sh(script, "-p", "agent").stdout == "code.py\n"
    assert sbx.sh(script, "-w", ".git").stdout == ".env\na [b]/.env.local\ncode.py\n"


def is_leaked(result):
    return SECRET in result.stdout


@pytest.mark.parametrize(
    ("secret", "locked", "mode", "options"),
    [
        (".env", ".", "300", ()),
        ("a/.env", "a", "300", ()),
        ("a/b/.env", "a", "300", ("-w", "a/b")),
        # No search enters .cache.
        (".cache/linked", ".cache", "600", ()),
        (".cache/google.json", ".cache", "600", ()),
        (".cache/credentials.toml", ".cache", "300", ()),
        (".cache/credentials.toml", ".cache", "300", ("-w", ".cache")),
    ],
)
def test_locking_a_folder_keeps_no_secret_from_being_found(user_sbx, secret, locked, options, mode):
    sbx = user_sbx
    path, folder = sbx.write(secret, SECRET), sbx.workspace / locked
    (sbx.workspace / ".env.link").symlink_to(".cache/linked")
    env = {"GOOGLE_APPLICATION_CREDENTIALS": sbx.workspace / ".cache/google.json"}
    env |= {"CARGO_HOME": sbx.workspace / ".cache"}
    script = f"chmod 700 {folder}; cat {path}"
    sbx.sh(f"chmod {mode} {folder}", "--hide-secrets", *options, env=env, check=True)
    result = sbx.sh(script, "--hide-secrets", *options, env=env)
    assert not is_leaked(result)
    assert "cat: " in result.stderr or "chmod u+rx" in result.stderr
    folder.chmod(0o700)
    assert is_leaked(sbx.sh(script, *options, env=env))


def test_a_planted_git_pointer_opens_no_hidden_folder(user_sbx):
    key = user_sbx.write(user_sbx.home / ".ssh/id_rsa", SECRET)
    user_sbx.write(".git", f"gitdir: {key}\n")
    assert not is_leaked(user_sbx.sh(f"cat {key}", "-p", "agent", "-r", "~"))
    assert is_leaked(user_sbx.sh(f"cat {key}", "-p", "agent", "-r", "~", "--no-hide-secrets"))


def test_a_planted_link_does_not_pass_a_secret_off_as_settings(user_sbx):
    user_sbx.write(".env", f"PASSWORD=a\nSTRIPE={SECRET}\n")
    user_sbx.sh("ln -s .env .npmrc", "-p", "agent", check=True)
    assert user_sbx.sh("cat .env .npmrc", "-p", "agent", check=True).stdout == ""
    assert is_leaked(user_sbx.sh("cat .npmrc"))


def test_secrets_are_found_by_relative_paths_with_any_mode_and_in_folders_named_env(user_sbx):
    sbx = user_sbx
    names = {"keys/google.json", "kubeconfig", ".env/prod.env", ".env.d/a.env/.env"}
    for name in names:
        sbx.write(name, SECRET).chmod(0o755)  # as on a disk that Windows shares
    sbx.write("ask", "#!/bin/sh\necho setting").chmod(0o755)
    env = {"GOOGLE_APPLICATION_CREDENTIALS": "./keys/google.json", "KUBECONFIG": "kubeconfig"}
    env |= {"PASSWORD_COMMAND": sbx.workspace / "ask"}
    assert search(sbx, SECRET, env=env) == names
    assert search(sbx, SECRET, "--hide-secrets", env=env) == set()
    assert sbx.sh("./ask", "--hide-secrets", env=env).stdout == "setting\n"


def test_an_env_file_that_a_password_manager_serves_through_a_fifo_is_hidden(user_sbx):
    user_sbx.host("mkfifo", ".env", check=True)
    server = os.open(user_sbx.workspace / ".env", os.O_RDWR)
    try:
        os.write(server, SECRET.encode())
        script = f"head -c {len(SECRET)} .env"
        assert user_sbx.sh(script, "--hide-secrets", check=True).stdout == ""
        assert is_leaked(user_sbx.sh(script))
    finally:
        os.close(server)


def test_gits_ignore_file_brings_in_nothing_that_the_view_covers(user_sbx):
    sbx = user_sbx
    sbx.git("init", "-q")
    sbx.git("config", "core.excludesFile", sbx.write(sbx.outside / "private/key", SECRET))
    sbx.write(".env", "A=1")
    script = 'cat "$(git config core.excludesFile)"'
    assert is_leaked(sbx.sh(script, "--hide-secrets"))
    assert not is_leaked(sbx.sh(script, "--hide-secrets", "--tmpfs", sbx.outside, check=True))


def test_a_store_that_appears_deep_in_a_known_folder_is_hidden_from_the_next_command(user_sbx):
    (user_sbx.home / ".config/gh").mkdir(parents=True)
    done = user_sbx.api("""
        import os, time
        path = os.path.expanduser("~/.config/gh/hosts.yml")
        with pysbx.Sandbox("workspace", hide_secrets=True).start() as live:
            for _ in range(3):
                time.sleep(0.05)
                live.run(["true"], check=True)
            for name in (path, path + ".txt"):
                with open(name, "w") as file:
                    file.write(os.path.basename(name))
            live.run(["cat", path, path + ".txt"])
    """)
    assert done.stdout == "hosts.yml.txt"
