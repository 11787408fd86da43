"""What the default profile shows of a home folder, and of the rest of the host."""

import json
import os
import random
import shutil
import string
import textwrap
import tomllib

import pytest
from hosts.simulated import with_setuid_bwrap

SECRET = "hunter2planted"
WORKSPACE = ("-p", "workspace")


@pytest.fixture(autouse=True)
def _with_no_profile(request):
    for name in {"sbx", "user_sbx"}.intersection(request.fixturenames):
        del request.getfixturevalue(name).env["PYSBX_PROFILE"]


def program(sbx, path, script):
    made = sbx.write(sbx.home / path, f"#!/bin/sh\n{script}\n")
    made.chmod(0o755)
    return made


def plant_at_random(sbx):
    """Return the files and the variables that now hold the secret."""
    draw = random.Random()

    def word(letters=string.ascii_lowercase, length=9):
        return "".join(draw.choices(letters, k=length))

    folders = ["", ".config", ".local", ".local/share", ".local/state", ".cache", ".cargo", ".npm"]
    folders += [".m2", ".gradle", ".ssh", "go", "code", "code/other", "Documents", ".config/git"]
    folders += [".config/pip", ".local/share/uv", ".cache/huggingface", ".conda", "../out"]
    files = [".bashrc", ".profile", "code/other/.env", "Downloads/keys.csv"]
    for folder in folders:
        files += [f"./{folder}/{x}" for x in (word(), f".{word()}", f"{word()}/{word()}.json")]
    for name in files:
        sbx.write(sbx.home / name, SECRET)
    settings = {
        ".cargo/config": f'[registry]\ntoken = "{SECRET}"\n',
        ".npmrc": f"//example.org/:_authToken={SECRET}\n",
        ".condarc": f"channels:\n  - https://example.org/t/{SECRET}/main\n",
        ".gitconfig": "[include]\n\tpath = Documents/work.inc\n",
        "Documents/work.inc": f"[http]\n\textraheader = Basic {SECRET}\n",
    }
    for name, content in settings.items():
        sbx.write(sbx.home / name, content)
    for folder in (".cache/pip", ".cargo/bin", ".cargo/registry", ".local/bin", "go/pkg"):
        (sbx.home / folder).mkdir()
    shapes = [
        *(f"Server=db;{key}={SECRET}" for key in ("Pwd", "AccountKey", "Password")),
        f"https://hooks.example.org/services/T0/B0/{SECRET}",
        f"https://example.org/api/webhooks/1/{SECRET}",
        f"https://example.org/t/{SECRET}/channel",
        f"https://example.org/a?sv=1&sig={SECRET}",
        f"postgres://me:{SECRET}@example.org/db",
        f"Bearer {SECRET}",
        f"-----BEGIN OPENSSH PRIVATE KEY-----\n{SECRET}",
        *(f"{start}{SECRET}a1B2c3D4e5F6g7H8" for start in ("ghp_", "sk-", "xoxb-", "")),
    ]
    env = {word(string.ascii_uppercase): value for value in shapes} | {"SSHPASS": SECRET}
    env["PATH"] = f"{sbx.home}/.local/bin:{sbx.home}/.cargo/bin:{sbx.home}:{sbx.env['PATH']}"
    return len(files) + len(settings) - 1, env


@pytest.mark.kernels("5.10", "6.1")
def test_no_secret_in_a_home_or_a_variable_can_be_read_with_no_options(sbx):
    project = sbx.write(sbx.home / "code/mine/file").parent
    files, env = plant_at_random(sbx)
    script = f"grep -rl {SECRET} {sbx.root} | wc -l; env | grep -c {SECRET}"
    assert sbx.sh(script, cwd=project, env=env).stdout.split() == ["0", "0"]
    call = f"pysbx.run({script!r}, shell=True)"
    assert sbx.api(call, cwd=project, env=env).stdout.split() == ["0", "0"]
    everything = [str(files), str(len(env) - 1)]
    assert sbx.sh(script, *WORKSPACE, cwd=project, env=env).stdout.split() == everything


def test_the_rest_of_the_host_is_closed_and_a_profile_file_starts_from_there(user_sbx):
    sbx = user_sbx
    probes = [f"os.listdir({path!r})" for path in ("/usr", "/mnt", "/srv", str(sbx.outside))]
    assert sbx.attempt(probes) == ["ok", *["ENOENT"] * 3]
    assert sbx.attempt(probes, "-p", sbx.write(sbx.home / "p.toml")) == ["ok", *["ENOENT"] * 3]
    assert sbx.attempt(probes, *WORKSPACE) == sbx.attempt(probes, "-r", "/") == ["ok"] * 4


def test_tools_that_are_installed_in_the_home_folder_run(sbx):
    home, data = sbx.home, sbx.home / ".local/share"
    shims = {".pyenv": "versions/3/bin", ".local/share/mise": "installs/a/1/bin"}
    for number, (root, folder) in enumerate(shims.items()):
        real = program(sbx, f"{root}/{folder}/real", "echo ran")
        program(sbx, f"{root}/shims/shim{number}", f"exec {real}")
    program(sbx, ".cargo/bin/proxy", "exec ~/.rustup/toolchains/a/bin/real")
    program(sbx, ".rustup/toolchains/a/bin/real", "echo ran")
    program(sbx, ".sdkman/candidates/java/21/bin/sdk", "echo ran")
    (home / ".sdkman/candidates/java/current").symlink_to("21")
    program(sbx, "apps/odd/bin/odd", "cat ~/apps/odd/lib/text")
    sbx.write(home / "apps/odd/lib/text", "ran\n")
    sbx.write(home / "apps/odd/notes", SECRET)
    (home / ".local/bin").mkdir()
    (home / "bin").symlink_to(".local/bin")
    targets = {
        "uv-tool": program(sbx, data / "uv/tools/t/bin/t", "echo ran"),
        "pipx-tool": program(sbx, data / "pipx/venvs/t/bin/t", "echo ran"),
        "odd": home / "apps/odd/bin/odd",
        "single": program(sbx, "Downloads/single", "echo ran"),
    }
    for name, target in targets.items():
        (home / ".local/bin" / name).symlink_to(target)
    (sbx.workspace / "python").symlink_to(program(sbx, data / "uv/python/c-3/bin/py", "echo ran"))
    program(sbx, "miniconda3/envs/a/bin/conda-tool", "echo ran")
    folders = ["bin", ".cargo/bin", ".sdkman/candidates/java/current/bin", "miniconda3/envs/a/bin"]
    folders += [f"{root}/shims" for root in shims]
    env = {"PATH": ":".join([*(f"{home}/{each}" for each in folders), sbx.env["PATH"]])}
    names = [*targets, "shim0", "shim1", "proxy", "sdk", "conda-tool", "./python"]
    script = "; ".join([*names, "ls ~/apps/odd ~/Downloads"])
    done = sbx.sh(script, env=env, check=True)
    assert (done.stdout.count("ran\n"), done.stderr) == (len(names), "")
    assert "notes" not in done.stdout


def test_nothing_that_a_command_can_write_shows_more(user_sbx):
    sbx = user_sbx
    tool = program(sbx, "private/bin/tool", f"echo {SECRET}")
    sbx.write(sbx.home / "private/pyvenv.cfg")
    sbx.git("init", "-q", sbx.home / "private")
    plant = f"""
        mkdir -p .venv/bin; ln -s {tool} .venv/bin/python; ln -s {tool.parent} tools
        echo home = {tool.parent} > .venv/pyvenv.cfg; ln -s {tool} npmrc
        echo gitdir: ~/private/.git > .git
    """
    sbx.host("sh", "-ec", plant, check=True)
    (sbx.home / ".npmrc").symlink_to(sbx.workspace / "npmrc")
    env = {"PATH": f"{sbx.workspace}/.venv/bin:{sbx.workspace}/tools:{sbx.env['PATH']}"}
    script = "cat .venv/bin/python tools/tool ~/.npmrc; ls -A ~/private"
    assert sbx.sh(script, env=env).stdout == ""
    assert sbx.sh(script, *WORKSPACE, env=env).stdout.count(SECRET) == 3


def test_a_tool_and_a_setting_that_the_host_replaces_are_new_inside(user_sbx):
    sbx = user_sbx
    program(sbx, ".local/bin/tool", "echo old")
    sbx.write(sbx.home / ".npmrc", "a=old\n")
    sbx.env["PATH"] += f":{sbx.home}/.local/bin"
    script = ("chmod +x ~/.local/bin/tool; tool; cat ~/.npmrc", "--session", "s")
    try:
        assert sbx.sh(*script).stdout == "old\na=old\n"
        program(sbx, "new", "echo new").replace(sbx.home / ".local/bin/tool")
        sbx.write("new", f"a=new\n_auth={SECRET}\n").replace(sbx.home / ".npmrc")
        other_path = {"PATH": f"{sbx.outside}:{sbx.env['PATH']}"}
        assert sbx.sh(*script, "-p", "agent", env=other_path).stdout == "new\na=new\n"
    finally:
        sbx.pysbx("session", "stop", "s")
    sbx.sh("echo echo added > ~/.local/bin/more; chmod +x ~/.local/bin/more", check=True)
    assert sbx.sh("~/.local/bin/more").stdout == "added\n"
    assert not (sbx.home / ".local/bin/more").exists()
    (sbx.home / ".npmrc").unlink()
    assert sbx.sh(script[0]).stdout == "new\n"


def test_a_repository_that_a_command_made_cannot_borrow_another_folder(user_sbx):
    sbx = user_sbx
    other, notes = sbx.home / "other/.git/objects", sbx.write(sbx.home / "notes/a").parent
    sbx.host("git", "init", "-q", other.parent.parent, check=True)
    plant = f"""git init -q sub; ln -s {notes} objects
        printf '%s\\n' {other} $PWD/objects >sub/.git/objects/info/alternates"""
    sbx.sh(plant)
    probe = f"for each in {other} {notes}; do test -d $each && echo $each; done"
    # Alone it may be the user's own `git clone --reference`. Inside another it is not trusted.
    assert sbx.sh(probe, cwd=sbx.workspace / "sub").stdout == f"{other}\n"
    sbx.git("init", "-q")
    assert sbx.sh(probe, cwd=sbx.workspace / "sub").stdout == ""


def test_in_a_session_a_file_that_gains_a_secret_is_hidden(user_sbx):
    sbx, session = user_sbx, ("-p", "agent", "--session", "s")
    show = "cat .env .npmrc lib/.git/config .git/modules/old/config"
    make = """echo A=1 >.env; git init -q; git add .; git commit -qm one; echo b=2 >.npmrc
        git init -q lib; git init -q --bare .git/modules/old
        git -C .git/modules/old config a.token hunter2"""
    change = """echo KEY=hunter2 >>.env; echo _auth=hunter2 >>.npmrc
        git -C lib config a.token hunter2; git -C .git/modules/old config a.b c"""
    sbx.host("sh", "-ec", make, check=True)
    try:
        assert sbx.sh(show, *session, check=True).stdout.startswith("A=1\nb=2\n[core]")
        sbx.host("sh", "-ec", change, check=True)
        seen = sbx.sh(f"{show}; echo served", *session).stdout
        assert ("hunter2" in seen, seen.endswith("served\n")) == (False, True)
    finally:
        sbx.pysbx("session", "stop", "s")


def test_a_secret_that_appears_in_a_session_is_hidden_from_the_next_command(sbx):
    sbx.write(".gitignore", ".env\n")
    code = f"""
        import os
        script = "cat .env a/b/.env ~/.aws/credentials; mv a c"
        with pysbx.Sandbox("agent").start() as live, pysbx.Sandbox("workspace").start() as twin:
            live.run("true")
            for path in (".env", "a/b/.env", os.path.expanduser("~/.aws/credentials")):
                os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
                with open(path, "w") as file:
                    file.write("{SECRET}")
            for box in (live, twin):
                done = box.run(script, shell=True, capture_output=True, text=True)
                print(done.stdout.count("{SECRET}"), done.returncode, len(done.alerts))
    """
    assert sbx.api(code).stdout.split() == ["0", "1", "0", "3", "0", "0"]


def test_settings_work_as_outside_but_for_their_secrets(user_sbx):
    sbx = user_sbx
    uv = f'cache-keys = [\n  {{ file = "a" }},\n]\nindex-url = "https://me:{SECRET}@example.org/"\n'
    sbx.write(sbx.home / ".config/uv/uv.toml", uv)
    sbx.write(sbx.home / "dotfiles/ignore", "*.swp\n")
    sbx.write(sbx.home / "dotfiles/work", f"[user]\nname = é\n[github]\ntoken = {SECRET}\n")
    own = "[alias]\npat = status\n[include]\npath = ~/dotfiles/work\n"
    sbx.write(sbx.home / "dotfiles/git", f"{own}[core]\nexcludesfile = ~/dotfiles/ignore\n")
    (sbx.home / ".gitconfig").symlink_to("dotfiles/git")
    sbx.git("init", "-q")
    env = {"GIT_CONFIG_COUNT": 2, "GIT_CONFIG_VALUE_0": "a:", "GIT_CONFIG_VALUE_1": SECRET}
    env["GIT_CONFIG_KEY_0"] = f"url.https://me:{SECRET}@example.org/.insteadOf"
    env["GIT_CONFIG_KEY_1"] = "http.extraHeader"
    script = "touch a.swp; git pat -s; git config user.name; git config -l"
    inside = sbx.sh(script, env=env, check=True).stdout
    assert (inside.split()[0], SECRET in inside) == ("é", False)
    assert sbx.sh(script, *WORKSPACE, env=env, check=True).stdout.count(SECRET) == 3
    shown = tomllib.loads(sbx.sh("cat ~/.config/uv/uv.toml").stdout)
    assert shown == {"cache-keys": [{"file": "a"}], "index-url": "https://example.org/"}
    assert sbx.sh("cat ~/.config/uv/uv.toml", "-d", "~/.config/**/*.toml").stdout == ""


@pytest.mark.parametrize("options", [(), ("--no-git-write",), ("--draft", "d")])
def test_the_repositorys_own_settings_lose_their_secrets(user_sbx, options):
    sbx = user_sbx
    for folder in (".", "nested"):
        sbx.git("init", "-q", folder)
        sbx.git("-C", folder, "remote", "add", "origin", f"https://me:{SECRET}@example.org/a")
        sbx.git("-C", folder, "config", "http.extraheader", f"Basic {SECRET}")
    if "--no-git-write" in options:
        shutil.copytree(sbx.workspace / "nested/.git", sbx.workspace / ".git/modules/a/b")
    script = f"git remote get-url origin; grep -rl {SECRET} . /dev/.pysbx-git"
    assert sbx.sh(script, *options).stdout == "https://example.org/a\n"
    assert len(sbx.sh(script, *WORKSPACE).stdout.split()) == 3 + ("--no-git-write" in options)
    if not options:
        sbx.sh("git commit -q --allow-empty -m one", check=True)
        assert sbx.git("log", "--format=%s").stdout == "one\n"
        assert sbx.git("config", "-l").stdout.count(SECRET) == 2


def test_the_env_files_of_the_whole_repository_are_hidden(user_sbx):
    sbx = user_sbx
    top = sbx.write(sbx.home / "code/top/.env", SECRET).parent
    sbx.git("init", "-q", top)
    sbx.write(top / "notes", "notes\n")
    inner = sbx.write(top / "app/file").parent
    assert sbx.sh("cat ../notes ../.env", cwd=inner).stdout == "notes\n"
    shutil.move(top / ".git", sbx.home / ".git")  # as for those who keep their settings in git
    assert sbx.sh("cat ../notes ../.env", cwd=inner).stdout == ""


def test_a_refused_read_gets_the_narrowest_grant_and_none_that_opens_a_key(user_sbx):
    sbx = user_sbx
    data = sbx.write(sbx.home / "Documents/data.csv", "1,2\n")
    (denial,) = sbx.report("cat", data)["denials"]
    assert denial["hint"] == f"--read {data}"
    assert sbx.run(*denial["hint"].split(), "cat", data).stdout == "1,2\n"
    keys = {".ssh/id_ed25519": "a", ".bashrc": "export MY_TOKEN=a", "code/other/.env": "a"}
    keys[".config/odd/state.json"] = json.dumps({"api_key": "a"}, indent=1)
    paths = [sbx.write(sbx.home / name, content) for name, content in keys.items()]
    denials = sbx.report("ls", *paths, paths[2].parent)["denials"]
    assert [each["hint"] for each in denials] == [None] * 5


def test_the_python_that_pysbx_runs_from_is_read_only_unless_it_is_granted(user_sbx):
    sbx, venv = user_sbx, user_sbx.workspace / ".venv"
    shutil.copytree(sbx.install.folder, venv, symlinks=True)
    sbx.program = [venv / "bin/pysbx"]
    planted = venv / sbx.install.site_packages.relative_to(sbx.install.folder) / "a.pth"
    done = sbx.run("touch", planted)
    assert (done.returncode, planted.exists()) == (1, False)
    assert f"--write {venv}" in done.stderr
    assert sbx.explain()["warnings"] == []
    sbx.run("-w", ".venv", "touch", planted, check=True)


def test_it_starts_with_no_home_folder(sbx):
    code = textwrap.dedent("import tempfile; print(tempfile.mkdtemp()[:5])")
    for home in (sbx.outside / "none", "/proc/none"):
        assert sbx.python(code, env={"HOME": home}).stdout == "/tmp/\n"


@pytest.mark.parametrize("workspace", ["/tmp", "~/.config", "~/.local/bin", "~/link"])
def test_it_starts_in_an_odd_workspace_of_an_odd_home(user_sbx, workspace):
    sbx = user_sbx
    sbx.write(sbx.home / "dot files/é/config/git/config", f"[a]\nb = c\ntoken = {SECRET}\n")
    sbx.write(sbx.outside / "cache/pip/warm", "warm")
    program(sbx, ".local/bin/tool", "")
    links = {".config": "dot files/é/config", ".cache": sbx.outside / "cache", "link": "../ws"}
    for name, target in links.items():
        (sbx.home / name).symlink_to(target)
    if workspace == "/tmp":  # which must not be the host's, where other tests keep their files
        mount = 'mount -t tmpfs none /tmp && exec "$@"'
        sbx.prefix = ["unshare", "-c", "--keep-caps", "--mount", "sh", "-c", mount, "-"]
    script = "touch new; git config a.b; git config a.token; cat ~/.cache/pip/warm"
    done = sbx.sh(script, "-C", workspace, check=True)
    assert (done.stdout, done.stderr) == ("c\nwarm", "")


@pytest.mark.parametrize("host", ["a home on a network", "a setuid bwrap"])
def test_a_harder_host_shows_the_same_list(user_sbx, host):
    if os.getuid() != 0 or not os.path.exists("/dev/fuse"):
        pytest.skip("these hosts take root and FUSE")
    sbx = user_sbx
    project = sbx.write(sbx.home / "code/mine/.env", SECRET).parent
    _, env = plant_at_random(sbx)
    program(sbx, ".local/bin/tool", "echo ran")
    sbx.git("init", "-q", project)
    sbx.git("config", "http.extraheader", SECRET, cwd=project)
    options = ["-C", project, "--no-git-write"]
    if host == "a setuid bwrap":
        sbx.env["PATH"] = env.pop("PATH")
        sbx.prefix = with_setuid_bwrap(sbx)
        options = ["-C", project, "--bwrap", "system"]
    else:
        script = f"""
            bindfs {sbx.home} {sbx.home} || exit 99
            setpriv --reuid {sbx.uid} --regid {sbx.gid} --clear-groups "$@"; status=$?
            umount -l {sbx.home}; exit $status
        """
        sbx.prefix = ["unshare", "--mount", "sh", "-c", script, "sh"]
    script = f"tool; grep -rl {SECRET} {sbx.root}; touch ../a ~/.a; ls -d ~/.a; git config -l"
    done = sbx.sh(script, *options, env=env, user=0, group=0, check=True)
    kept = [f"{sbx.home}/.a"] * (host == "a home on a network")
    assert [line for line in done.stdout.splitlines() if "=" not in line] == ["ran", *kept]
    assert (SECRET in done.stdout, "'../a': Read-only" in done.stderr) == (False, True)


def test_a_login_shell_keeps_the_programs_of_the_home_folder(sbx):
    folder = program(sbx, ".cargo/bin/tool", "echo ran").parent
    sbx.env["PATH"] += f":{folder}"
    for options in ([], ["-r", "/"], ["-r", "/etc/profile"]):
        assert sbx.run(*options, "--", "bash", "-lc", "tool").stdout == "ran\n"
