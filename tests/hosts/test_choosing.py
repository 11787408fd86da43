"""What the Landlock backend refuses, and which backend and bwrap a launch takes."""

import errno
import json
import os

import pytest
from hosts.simulated import (
    LANDLOCK,
    inject_abi,
    needs_abi,
    put_on_path,
    refusing,
    with_package_file,
    without_user_namespaces,
)

pytestmark = needs_abi(1)

CODEX_READ_ONLY = {
    "type": "managed",
    "network": "restricted",
    "file_system": {
        "type": "restricted",
        "entries": [{"path": {"type": "special", "value": {"kind": "root"}}, "access": "read"}],
    },
}


def refusal(sbx, *options):
    done = sbx.sh("echo ran", *options)
    assert (done.returncode, done.stdout) == (125, "")
    assert all(line.startswith("pysbx: ") for line in done.stderr.splitlines())
    return done.stderr


@pytest.mark.parametrize(
    ("options", "named", "fix"),
    [
        (["-r", "docs"], "keep {ws}/docs read-only", "drop that rule"),
        (["-d", "docs"], "deny {ws}/docs", "drop that rule"),
        (["-d", "missing"], "deny {ws}/missing", "drop that rule"),
        (["-d", "/etc/passwd"], "deny /etc/passwd", "drop that rule"),
        (["-p", "full-access", "-d", "docs"], "deny {ws}/docs", "drop that rule"),
        (["-p", "minimal", "--no-private-tmp", "-d", "/proc/stat"], "deny /proc/stat", "drop"),
        (["-p", "minimal", "--no-private-tmp", "-d", "/proc"], "deny /proc", "drop"),
        (["-d", "**/*.key"], "**/*.key", "drop the pattern"),
        (["--network", "loopback"], "private network (loopback)", "--network off"),
        (["--allow-domain", "example.org"], "private network (proxy)", "--network off"),
        (["--private-tmp"], "private /tmp", "--no-private-tmp"),
        (["--max-processes", "9"], "--max-processes", "drop the limit"),
    ],
)
def test_landlock_refuses_by_name(user_sbx, options, named, fix):
    user_sbx.write("docs/page")
    cause, remedy = refusal(user_sbx, *LANDLOCK, *options).splitlines()
    assert named.format(ws=user_sbx.workspace) in cause
    assert fix in remedy
    assert "--backend bwrap" in remedy or "cgroup" in remedy


def test_landlock_refuses_a_rule_that_needs_a_folder_to_stay_in_place(user_sbx):
    # A folder in which nothing can be created, but which a writable parent lets be swapped.
    locked = user_sbx.write("locked/file").parent
    without_user_namespaces(user_sbx, "--ro-bind", locked, locked)
    assert f"keep {locked} from being" in refusal(user_sbx, *LANDLOCK, "-d", "locked/missing")


def test_the_protection_of_metadata_must_be_waived(user_sbx):
    user_sbx.write(".git/config")
    cause, remedy = refusal(user_sbx, "--backend", "landlock").splitlines()
    assert "is protected" in cause
    assert "--no-protect-metadata" in remedy
    assert [path.name for path in user_sbx.workspace.iterdir()] == [".git"]
    assert user_sbx.attempt("open('.git/config', 'w')", *LANDLOCK) == "ok"
    read_only = ("--backend", "landlock", "-p", "read-only")
    assert user_sbx.attempt("open('.git/config', 'w')", *read_only) == "EACCES"


def test_pysbx_own_files_inside_a_grant_are_reported(user_sbx):
    package = user_sbx.install.package
    options = ("--backend", "landlock", "-p", "read-only", "-w", package.parent)
    layers = user_sbx.explain(*options, "--no-protect-metadata")["layers"]
    assert f"{package} is writable (pysbx's own package)" in layers["landlock"]["lacks"]


def test_a_kernel_without_landlock(user_sbx):
    refusing(user_sbx, landlock_create_ruleset=errno.EOPNOTSUPP)
    assert "this kernel has no Landlock" in refusal(user_sbx, *LANDLOCK)
    view = user_sbx.report("--", "true")["layers"]["view"]
    assert "no Landlock behind it" in view["lacks"][0]


@pytest.mark.parametrize("options", [LANDLOCK, ()], ids=["landlock", "bwrap"])
def test_a_ruleset_that_is_not_enforced_is_an_error(user_sbx, options):
    refusing(user_sbx, landlock_restrict_self=errno.EPERM)
    message = refusal(user_sbx, *options)
    assert "could not enforce the Landlock ruleset" in message
    assert "user namespaces" not in message


def test_the_codex_launcher_has_the_backend(user_sbx):
    without_user_namespaces(user_sbx)
    words = [*user_sbx.prefix, user_sbx.install.launcher, "--sandbox-policy-cwd", "."]
    words += ["--permission-profile", json.dumps(CODEX_READ_ONLY)]
    assert user_sbx.host(*words, "--", "true").returncode == 125
    done = user_sbx.host(*words, "--use-legacy-landlock", "--", "touch", "file")
    assert done.returncode == 1
    assert "Permission denied" in done.stderr


@pytest.mark.parametrize("options", [["-p", "read-only"], ["--no-protect-metadata"]])
def test_the_default_never_falls_back(sbx, options):
    without_user_namespaces(sbx)
    assert "user namespaces" in refusal(sbx, *options)
    assert sbx.sh("echo ran", *options, "--backend", "landlock").stdout == "ran\n"


def test_auto_takes_bwrap_where_it_works(user_sbx):
    options = ("--backend", "auto", "--no-protect-metadata")
    assert user_sbx.report(*options, "--", "true")["backend"] == "bwrap"


def test_auto_falls_back_and_says_so(sbx):
    without_user_namespaces(sbx)
    options = ("--backend", "auto", "--no-protect-metadata")
    report = sbx.root / "report.json"
    done = sbx.sh("touch inside ../out/outside", *options, "--report", report)
    assert "Landlock" in done.stderr.splitlines()[0]
    assert json.loads(report.read_text())["backend"] == "landlock"
    assert (os.listdir(sbx.workspace), os.listdir(sbx.outside)) == (["inside"], [])
    assert sbx.explain(*options)["backend"] == "landlock"


@pytest.mark.parametrize(
    ("options", "abi", "named"),
    [
        ([], 9, "is protected"),
        (["--no-protect-metadata", "-d", "secret"], 9, "/secret"),
        (["--no-protect-metadata"], 0, "no Landlock"),
    ],
)
def test_auto_refuses_when_no_backend_can_enforce_it_all(user_sbx, options, abi, named):
    without_user_namespaces(user_sbx)
    inject_abi(user_sbx, abi)
    cause, *rest = refusal(user_sbx, "--backend", "auto", *options).splitlines()
    assert "no backend can enforce this policy" in cause
    assert named in cause
    assert any("user namespaces" in line for line in rest)
    assert not any("use --backend bwrap" in line for line in rest)


def uses_the_old_bwrap(sbx, *options):
    report = sbx.report(*options, "--", "true")
    assert report["exit_status"] == 0
    return any("older than 0.12" in lack for lack in report["layers"]["view"]["lacks"])


def test_the_old_bwrap_is_used_only_when_asked_for(sbx):
    put_on_path(sbx)
    assert not uses_the_old_bwrap(sbx)
    assert uses_the_old_bwrap(sbx, "--bwrap", "system")


def test_the_old_bwrap_stands_in_for_an_absent_one(user_sbx):
    with_package_file(user_sbx, "bwrap")
    assert "this build of pysbx has no bundled bwrap" in refusal(user_sbx)
    put_on_path(user_sbx)
    assert uses_the_old_bwrap(user_sbx)
    assert "no bundled bwrap" in refusal(user_sbx, "--bwrap", "bundled")


def test_the_old_bwrap_stands_in_for_one_that_cannot_start(user_sbx):
    with_package_file(user_sbx, "bwrap", user_sbx.install.bwrap.read_bytes(), mode=0o644)
    assert "bwrap cannot be executed" in refusal(user_sbx)
    put_on_path(user_sbx)
    assert uses_the_old_bwrap(user_sbx)


@pytest.mark.parametrize("count", [2, 40], ids=["few", "many"])
def test_the_old_bwrap_masks_and_protects(sbx, count):
    put_on_path(sbx)
    sbx.git("init", "-q")
    for number in range(count):
        sbx.write(f"keys/{number}.key")
    attempts = [
        "open('keys/1.key')",
        "os.mkdir('.git/x')",
        "os.rename('keys', 'k')",
        "os.mkdir('a')",
    ]
    outcomes = sbx.attempt(attempts, "--bwrap", "system", "-d", "**/*.key")
    assert outcomes == ["EACCES", "EROFS", "EBUSY", "ok"]


def test_a_healthy_host_pays_for_one_launch(user_sbx):
    log = user_sbx.root / "launches"
    put_on_path(user_sbx, f'echo "$1" >>{log}; exec {user_sbx.install.bwrap} "$@"')
    user_sbx.sh("true", check=True)
    assert len(set(log.read_text().split()) - {"--version", "--help"}) == 1
    assert len(log.read_text().split()) == len(set(log.read_text().split()))
