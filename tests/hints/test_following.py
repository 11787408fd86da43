"""Each hint is safe, and a job that follows it passes."""

import json
import shutil
import socket

import pytest
from hosts.simulated import KERNEL_ABI, LANDLOCK, inject_abi, under_bwrap
from support.driver import SYSTEM_PYTHON
from support.hints import follow_hints


def follow(sbx, script, *options):
    return follow_hints(lambda more: sbx.sh(script, *options, *more), sbx.root / "report.json")


def said(done):
    return [line[7:] for line in done.stderr.splitlines() if line.startswith("pysbx: ")]


def files_in(folder):
    return sorted(str(path) for path in folder.rglob("*") if ".local" not in path.parts)


@pytest.mark.parametrize("options", [[], ["--draft", "try"]])
def test_the_home_folder_and_its_caches_stay_as_they_are(sbx, options):
    sbx.write(sbx.home / ".cache/uv/old")
    sbx.write(sbx.home / ".bashrc")
    sbx.write(sbx.home / "bin/tool")
    before = files_in(sbx.home)
    script = "mkdir ~/.foo ~/plain && touch ~/.cache/uv/new ~/bin/ls && echo id >>~/.bashrc"
    assert follow(sbx, script, *options) == (0, [["--overlay", str(sbx.home)]])
    assert files_in(sbx.home) == before
    assert (sbx.home / ".bashrc").read_text() == ""


def test_a_new_folder_at_the_root_is_private(sbx):
    top = f"/{sbx.root.name}"
    assert follow(sbx, f"mkdir -p {top} && touch {top}/a") == (0, [["--tmpfs", top]])
    assert follow(sbx, f"touch {top}") == (1, [])


def test_a_home_folder_that_is_hidden_stays_hidden(user_sbx):
    user_sbx.write(user_sbx.home / "diary")
    script = "mkdir -p ~/.cache/uv && test ! -e ~/diary"
    assert follow(user_sbx, script, "-p", "minimal") == (0, [["--tmpfs", str(user_sbx.home)]])


def test_a_home_folder_with_a_mount_in_it_gets_a_smaller_layer(user_sbx):
    home = user_sbx.home
    user_sbx.write(home / ".cache/old")
    (home / "my disk").mkdir()
    under_bwrap(user_sbx, "--tmpfs", home / "my disk")
    followed = [["--overlay", f"{home}/.cache"], ["--tmpfs", f"{home}/.foo"]]
    assert follow(user_sbx, "touch ~/.cache/new && mkdir -p ~/.foo") == (0, followed)


def test_only_places_of_plain_data_are_granted(user_sbx):
    out, home = user_sbx.outside, user_sbx.home
    unsafe = ["on path/a", "tool/bin/a", "tool/lib/a", "venv/lib/a", ".config/a", "My Cache/a"]
    unsafe += ["store/a", "projects/a", "repo/.git/a", "remote.git/a", "secrets/a", "../a"]
    for name in [*unsafe, "venv/pyvenv.cfg", "projects/one/.git/HEAD", "data/a"]:
        (out / name).parent.mkdir(parents=True, exist_ok=True)
    user_sbx.write(out / "venv/pyvenv.cfg")
    (home / "Documents").mkdir()
    user_sbx.env["PATH"] += f":{out}/on path:{out}/tool/bin"
    user_sbx.env["TOOL_HOME"] = out / "store"
    paths = [out / name for name in (*unsafe, "data/a")] + [home / "Documents/a"]
    denials = user_sbx.report("--", "touch", *paths)["denials"]
    assert len(denials) == len(paths)
    granted = [path for denial in denials for path in denial["remedy"].get("write", [])]
    assert granted == [f"{out}/data", f"{home}/Documents"]


@pytest.mark.parametrize("profile", ["workspace", "minimal"])
def test_what_is_denied_or_secret_is_never_offered(user_sbx, profile):
    home, out = user_sbx.home, user_sbx.outside
    names = (home / ".ssh/id_ed25519", out / "mine/key", out / "a.secret")
    paths = [user_sbx.write(name) for name in names]
    denies = ["-d", home / ".ssh", "-d", out / "mine", "-d", f"{out}/*.secret"]
    report = user_sbx.report("-p", profile, *denies, "--", "cat", *paths)
    found = [(each["target"], each["hint"], each["remedy"]) for each in report["denials"]]
    assert found == [(str(path), None, {}) for path in paths]
    assert not any(hint["options"] for hint in report["hints"])


def test_a_hidden_secret_is_not_offered_though_nobody_denied_it(user_sbx):
    home, out = user_sbx.home, user_sbx.outside
    secrets = [home / ".aws/credentials", home / ".netrc", out / ".env", out / "tls.pem"]
    paths = [user_sbx.write(path) for path in (*secrets, out / "notes")]
    denials = user_sbx.report("-p", "minimal", "--", "cat", home, *paths)["denials"]
    assert [each["hint"] for each in denials] == [None] * 5 + [f"--read {out}/notes"]


def test_a_workspace_that_is_the_home_folder_is_not_offered(user_sbx):
    options = ("-p", "read-only", "-C", user_sbx.home)
    assert follow(user_sbx, "touch a", *options) == (0, [["--overlay", str(user_sbx.home)]])


def test_a_protected_name_in_a_read_only_workspace_stays_protected(user_sbx):
    user_sbx.write(".codex/config.toml")
    followed = [["--write", str(user_sbx.workspace)]]
    assert follow(user_sbx, "touch .codex/a", "-p", "read-only") == (1, followed)


def test_a_grant_that_was_skipped_is_named(user_sbx):
    store = user_sbx.home / ".pnpm-store"
    script = "mkdir -p ~/.pnpm-store/v3"
    [hint] = said(user_sbx.sh(script, "-w", store))
    assert f"{store} is not granted, because it does not exist: create it first" in hint
    store.mkdir()
    user_sbx.sh(script, "-w", store, check=True)


def test_the_landlock_backend_is_offered_only_what_it_can_do(user_sbx):
    lines = said(user_sbx.sh("mkdir ~/.foo", *LANDLOCK))
    assert not any("--overlay" in line or "--write" in line or "agent" in line for line in lines)
    option = lines[0].partition(" another with ")[2]
    script = f"pysbx run {' '.join(LANDLOCK)} {option} -- sh -c 'mkdir ~/.foo'"
    user_sbx.host("sh", "-c", script, env={"TMPDIR": user_sbx.outside}, check=True)
    assert follow(user_sbx, "touch a", "-p", "read-only", "--backend", "landlock") == (1, [])
    inject_abi(user_sbx, min(KERNEL_ABI, 6))  # where this backend reports refused calls
    script = f"{SYSTEM_PYTHON} -ISc 'import socket; socket.socket()'"
    assert follow(user_sbx, script, *LANDLOCK) == (0, [["--network", "on"]])


def test_the_agent_profile_is_offered_only_where_it_drops_no_rule(user_sbx):
    profile = user_sbx.write("mine.toml", 'extends = "workspace"\ndeny = ["notes"]\n')
    assert said(user_sbx.sh("mkdir ~/.foo"))[0].endswith(", or use -p agent")
    for name in (profile, "read-only"):
        assert "agent" not in user_sbx.sh("mkdir ~/.foo", "-p", name).stderr


def test_a_read_only_home_comes_before_a_socket_that_was_only_tried(user_sbx):
    probing = "import ctypes, os, sys; ctypes.CDLL(None).socket(10, 1, 0)\n"
    [hint] = said(user_sbx.python(probing + "os.mkdir(os.path.expanduser('~/.cache'))"))
    assert f"--overlay {user_sbx.home}" in hint
    [hint] = said(user_sbx.python(probing + "sys.exit('OSError: Read-only file system')"))
    assert f"--overlay {user_sbx.home}" in hint
    [hint] = said(user_sbx.python(probing + "sys.exit(1)"))
    assert "--network loopback" in hint


def test_maven_which_complains_on_stdout_and_names_no_cause(user_sbx):
    if not shutil.which("mvn"):
        pytest.skip("Maven is not installed")
    parts = "<modelVersion>4.0.0</modelVersion><groupId>a</groupId><artifactId>b</artifactId>"
    user_sbx.write("pom.xml", f"<project>{parts}<version>1</version></project>")
    user_sbx.env["MAVEN_OPTS"] = f"-Duser.home={user_sbx.home} -XX:TieredStopAtLevel=1"
    assert follow(user_sbx, "mvn --offline validate") == (0, [["--overlay", str(user_sbx.home)]])


@pytest.mark.parametrize("place", ["top", "subfolder", "worktree", "draft", "read-only"])
def test_git_is_offered_git_write(user_sbx, place):
    ws = user_sbx.workspace
    user_sbx.write("sub/a")
    user_sbx.host("sh", "-ec", "git init -q; git add -A; git commit -qm first", check=True)
    user_sbx.git("worktree", "add", "-q", user_sbx.outside / "linked")
    options = {
        "subfolder": ["-C", ws / "sub"],
        "worktree": ["-C", user_sbx.outside / "linked"],
        "draft": ["--draft", "try"],
        "read-only": ["-p", "read-only"],
    }.get(place, [])
    offered = [*["--write", str(ws)] * (place == "read-only"), "--git-write"]
    assert follow(user_sbx, "git commit -qm second --allow-empty", *options) == (0, [offered])
    assert ("second" in user_sbx.git("log", "--all").stdout) == (place != "draft")


def test_git_is_offered_git_write_where_it_names_no_path(user_sbx):
    user_sbx.host("sh", "-ec", "git init -q; git commit -qm first --allow-empty", check=True)
    assert follow(user_sbx, "git tag -a v1 -m release") == (0, [["--git-write"]])
    assert user_sbx.git("tag").stdout == "v1\n"


def test_a_new_repository_is_offered_git_write_and_another_nothing(user_sbx):
    assert follow(user_sbx, "git init -q") == (0, [["--git-write"]])
    assert (user_sbx.workspace / ".git/HEAD").exists()
    user_sbx.git("init", "-q", user_sbx.outside)
    assert follow(user_sbx, "git -C ../out commit -m other --allow-empty") == (128, [])


def test_under_the_agent_profile(user_sbx):
    root = user_sbx.root
    for name in (".env", ".vscode/tasks.json", user_sbx.home / ".ssh/id_rsa"):
        user_sbx.write(name, "TOKEN=1")
    script = "touch .env .vscode/a ~/.ssh/a ~/.fine ../beside"
    report = user_sbx.report("-p", "agent", "sh", "-c", script)
    assert [denial["hint"] for denial in report["denials"]] == [None] * 4
    script = "touch ../out/a ~/.fine && ! grep -s T .env"
    assert follow(user_sbx, script, "-p", "agent") == (0, [["--write", f"{root}/out"]])
    assert not (root / "beside").exists()


def test_a_socket_that_leads_out_is_not_offered(user_sbx):
    paths = [str(user_sbx.outside / name) for name in ("docker.sock", "app.sock")]
    inject_abi(user_sbx, min(KERNEL_ABI, 6))  # where the refusal itself names the socket
    probes = [f"socket.socket(socket.AF_UNIX).connect({path!r})" for path in paths]
    with socket.socket(socket.AF_UNIX) as first, socket.socket(socket.AF_UNIX) as second:
        for server, path in zip((first, second), paths, strict=True):
            server.bind(path)
            server.listen()
        report = user_sbx.root / "report.json"
        assert user_sbx.attempt(probes, "--report", report) == ["EACCES"] * 2
    denials = json.loads(report.read_text())["denials"]
    assert [each["remedy"] for each in denials] == [{}, {"allow_sockets": paths[1:]}]


def test_python_gets_the_same_remedies_and_describe_offers_none(user_sbx):
    done = user_sbx.api("""
        box = pysbx.Sandbox("workspace")
        [denial] = box.run("mkdir ~/.foo", shell=True, capture_output=True).denials
        pysbx.run("mkdir ~/.foo", "workspace", shell=True, check=True, **denial.remedy)
        print(denial.remedy, "--" in box.describe())
    """)
    assert done.stdout == f"{ {'overlays': [str(user_sbx.home)]} } False\n"


def test_a_change_of_owner(sbx):
    sbx.write("a")
    assert follow(sbx, "chown 12345 a") == (0, [["--fake-root"]])
    assert said(sbx.sh("chown 12345 missing")) == []


def test_a_new_worktree_beside_the_workspace_is_no_write_to_git(user_sbx):
    user_sbx.host("sh", "-c", "git init -q; git commit -qm first --allow-empty", check=True)
    said = user_sbx.sh("git worktree add -q ../beside", "-p", "agent").stderr
    assert "beside/.git" in said.partition("pysbx:")[2]
    assert "takes code" not in said
