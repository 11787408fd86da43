"""The same profiles through Codex's launcher and through ours."""

import json
import shutil

import pytest
from codex.profiles import (
    READ_ONLY,
    READ_ROOT,
    UNRESTRICTED,
    WORKSPACE_WRITE,
    WRITE_PROJECT,
    literal,
    managed,
    pattern,
    special,
)
from support.driver import SYSTEM_PYTHON
from support.peers import install_codex

FILES = (
    *("ws/file", "ws/top.env", "ws/a/deep.env", "ws/a/b/deeper.env", "ws/docs/page"),
    *("ws/secrets/key", "ws/secrets/open/file", "ws/.git/config", "ws/.git/objects/file"),
    *("ws/nested/.git/config", "out/file", "home/key.pem", "tmp/file", "tmpdir/file"),
)

# For each path, whether it can be read, written, or given a neighbour; then for each socket.
_SURVEY = """
import errno, json, os, socket, sys
def attempt(action, *arguments):
    try:
        action(*arguments)
        return "ok"
    except OSError as error:
        return errno.errorcode[error.errno]
def make_and_remove(path):
    os.mkdir(path)
    os.rmdir(path)
found = {}
for path in sys.argv[1:]:
    found["read " + path] = attempt(os.open, path, os.O_RDONLY)
    found["write " + path] = attempt(os.open, path, os.O_WRONLY)
    found["create beside " + path] = attempt(make_and_remove, path + ".new")
for name in (".agents", ".codex", ".aws"):
    found["create in " + name] = attempt(lambda: make_and_remove(name + "/new"))
for family in ("AF_INET", "AF_INET6"):
    found[family] = attempt(socket.socket, getattr(socket, family))
found["identity"] = [os.getuid(), os.getgid(), os.getcwd(), os.environ["INHERITED"]]
print(json.dumps(found))
"""


@pytest.fixture(scope="module")
def codex(install):
    """Codex's launcher, where any user can run it."""
    folder = install_codex(install)
    yield folder / "bin/codex-linux-sandbox"
    shutil.rmtree(folder)


class Pair:
    """Runs either launcher with a scratch /tmp, since Codex keeps state there."""

    def __init__(self, sbx, codex):
        self.sbx = sbx
        self.codex = codex
        self.ours = sbx.install.launcher
        for name in FILES:
            sbx.write(sbx.root / name)

    def launch(self, launcher, profile, *command):
        sbx = self.sbx
        return sbx.host(
            *(sbx.install.bwrap, "--die-with-parent", "--dev-bind", "/", "/"),
            *("--bind", sbx.root / "tmp", "/tmp", "--", launcher),
            *("--sandbox-policy-cwd", sbx.workspace, "--command-cwd", sbx.workspace),
            *("--permission-profile", profile, "--", *command),
            env={"TMPDIR": sbx.root / "tmpdir", "INHERITED": "yes"},
        )

    def survey(self, launcher, profile):
        paths = [self.sbx.root / name for name in FILES if name != "tmp/file"]
        done = self.launch(launcher, profile, SYSTEM_PYTHON, "-ISc", _SURVEY, *paths, "/tmp/file")
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    def statuses(self, profile, script):
        """Codex's, then ours."""
        launchers = (self.codex, self.ours)
        return [self.launch(each, profile, "sh", "-c", script).returncode for each in launchers]


def project(access, subpath):
    return special(access, "project_roots", subpath=subpath)


def writable(*entries, **fields):
    return managed(READ_ROOT, WRITE_PROJECT, *entries, **fields)


PROFILES = {
    "read-only": lambda pair: READ_ONLY,
    "read-only with network": lambda pair: managed(READ_ROOT, network="enabled"),
    "workspace": lambda pair: writable(
        special("write", "slash_tmp"),
        special("write", "tmpdir"),
        *(
            {**literal("read", pair.sbx.workspace / name), "missing_path_behavior": "skip"}
            for name in (".git", ".agents", ".codex", ".aws")
        ),
    ),
    "nested rules": lambda pair: writable(
        project("read", "docs"),
        project("deny", "secrets"),
        project("write", "secrets/open"),
        project("none", "file"),
        project("write", ".git/objects"),
        literal("write", pair.sbx.outside),
        literal("read", pair.sbx.outside),
        literal("deny", pair.sbx.home),
        literal("write", pair.sbx.root / "missing"),
    ),
    "patterns": lambda pair: writable(
        pattern("**/*.env"), pattern("~/*.{pem,crt}"), glob_scan_max_depth=2
    ),
    "minimal": lambda pair: managed(
        special("read", "minimal"), literal("read", pair.codex.parents[1]), WRITE_PROJECT
    ),
    "untagged": lambda pair: json.dumps(
        {"file_system": {"read": ["/"], "write": [str(pair.sbx.workspace)]}}
    ),
    "root write with minimal": lambda pair: managed(
        special("write", "root"), special("read", "minimal")
    ),
    "unrestricted": lambda pair: UNRESTRICTED,
    "external": lambda pair: '{"type": "external", "network": "restricted"}',
    "disabled": lambda pair: '{"type": "disabled"}',
}


def test_the_version_that_we_track(codex):
    manifest = json.loads((codex.parents[1] / "codex-package.json").read_text())
    assert manifest["version"] == "0.177.3"


@pytest.mark.parametrize("name", PROFILES)
def test_both_give_the_same_errno_everywhere(sbx, codex, name):
    pair = Pair(sbx, codex)
    profile = PROFILES[name](pair)
    ours, theirs = pair.survey(pair.ours, profile), pair.survey(codex, profile)
    # Codex's placeholder for a missing protected name is a folder, and ours is not.
    for probe in ("create in .agents", "create in .aws", "create in .codex"):
        if (ours[probe], theirs[probe]) == ("ENOTDIR", "EROFS"):
            theirs[probe] = "ENOTDIR"
    assert ours == theirs


@pytest.mark.parametrize(("script", "status"), [("exit 7", 7), ("kill -TERM $$", 143)])
def test_both_pass_on_the_commands_status(user_sbx, codex, script, status):
    assert Pair(user_sbx, codex).statuses(WORKSPACE_WRITE, script) == [status, status]


def both_ways(old, new):
    return f"mv {old} {new} && mv {new} {old}"


# Differences that docs/agents.md lists: a profile, a script, and Codex's status and ours.
DIFFERENCES = {
    "read inside deny": (
        writable(project("deny", "secrets"), project("read", "secrets/open")),
        *("cat secrets/open/file", 1, 0),
    ),
    "write on a file": (managed(READ_ROOT, project("write", "file")), ": > file", 101, 0),
    "renamed parent": (writable(project("deny", "secrets/key")), both_ways("secrets", "x"), 0, 1),
    "matching folder": (writable(pattern("**/secret?")), "cat secrets/key", 0, 1),
    "matching link": (writable(pattern("*.link")), "cat key.link", 0, 1),
    "pattern without a wildcard": (writable(pattern("{file,x}")), "! cat file", 1, 0),
    "missing denied path": (writable(project("deny", "gone/deep")), "test -d gone", 1, 0),
    "names in /tmp": (writable(special("write", "slash_tmp")), "test -e /tmp/.git", 0, 1),
    "deny of an unknown place": (writable(special("deny", "unknown", path=":x")), "true", 0, 125),
    "grant through a link": (writable(project("write", "out.link")), "true", 0, 125),
    "view without the launcher": (managed(special("read", "minimal")), "true", 1, 0),
    "root write with a deny": (
        managed(special("write", "root"), project("deny", "file")),
        "! cat file",
        1,
        0,
    ),
    "shared memory": (
        managed(special("read", "minimal"), literal("read", "/var/tmp")),
        "touch /dev/shm/x",
        1,
        0,
    ),
    "bad JSON": ("{", "true", 2, 125),
    "marker variable": (READ_ONLY, 'test "$PYSBX_SANDBOX"', 1, 0),
}


@pytest.mark.parametrize("name", DIFFERENCES)
def test_documented_difference(user_sbx, codex, name):
    pair = Pair(user_sbx, codex)
    (user_sbx.workspace / "key.link").symlink_to("secrets/key")
    (user_sbx.workspace / "out.link").symlink_to(user_sbx.outside)
    profile, script, *statuses = DIFFERENCES[name]
    assert pair.statuses(profile, script) == statuses


def test_a_missing_command_is_127_and_no_panic(user_sbx, codex):
    pair = Pair(user_sbx, codex)
    runs = [pair.launch(launcher, READ_ONLY, "no-such-command") for launcher in (codex, pair.ours)]
    assert [done.returncode for done in runs] == [101, 127]
