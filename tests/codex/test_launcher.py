"""`pysbx-linux-sandbox`"""

import pytest
from codex.profiles import (
    READ_ONLY,
    READ_ROOT,
    WORKSPACE_WRITE,
    WRITE_PROJECT,
    managed,
    special,
)


def launch(sbx, *words, profile=WORKSPACE_WRITE, program=None, **keywords):
    policy = ("--sandbox-policy-cwd", sbx.workspace, "--permission-profile", profile)
    return sbx.host(program or sbx.install.launcher, *policy, *words, **keywords)


def test_the_profile_is_enforced_and_the_streams_pass_through(sbx):
    script = "cat; touch new; touch ../out/new; mkdir .git/x"
    sbx.write(".git/HEAD")
    done = launch(sbx, "--command-cwd", sbx.workspace, "--", "sh", "-c", script, input="in\n")
    assert (done.returncode, done.stdout) == (1, "in\n")
    assert [line.endswith("Read-only file system") for line in done.stderr.splitlines()] == [1, 1]
    assert sorted(path.name for path in sbx.workspace.iterdir()) == [".git", "new"]


@pytest.mark.parametrize("script", ["pysbx", "launcher"])
def test_the_name_codex_linux_sandbox_chooses_the_launcher(user_sbx, script):
    alias = user_sbx.home / "codex-linux-sandbox"
    alias.symlink_to(getattr(user_sbx.install, script))
    assert launch(user_sbx, "--", "echo", "hello", program=alias).stdout == "hello\n"


def test_flags_take_an_equals_sign_and_end_at_the_first_other_word(user_sbx):
    flags = (f"--sandbox-policy-cwd={user_sbx.workspace}", f"--permission-profile={READ_ONLY}")
    command = ("printf", "%s ", "--no-proc", "--", "--help", "--transparent-tcp", b"\xff")
    done = user_sbx.host(user_sbx.install.launcher, *flags, *command, text=False)
    assert done.stdout == b"--no-proc -- --help --transparent-tcp \xff "


@pytest.mark.parametrize(
    ("command", "status", "message"),
    [
        (["sh", "-c", "exit 7"], 7, ""),
        (["sh", "-c", "kill -TERM $$"], 143, ""),
        (["no-such-command"], 127, "pysbx: no-such-command: command not found\n"),
        (["/etc/passwd"], 126, "pysbx: /etc/passwd: Permission denied\n"),
    ],
)
def test_exit_status(user_sbx, command, status, message):
    done = launch(user_sbx, "--", *command)
    assert (done.returncode, done.stderr) == (status, message)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([], "the command is missing"),
        (["--version", "true"], "--version"),
        (["--sandbox-policy", "{}", "true"], "--sandbox-policy"),
        (["--permission-profile", "{", "true"], "--permission-profile is not valid JSON"),
        (["--sandbox-policy-cwd", "missing", "true"], "missing does not exist"),
        (["--command-cwd", "missing", "true"], "missing: No such file or directory"),
        (["--command-cwd", "/", "--managed-network", "[]", "true"], "it takes an object"),
        (["--inherit-pid-namespace", "true"], "--inherit-pid-namespace is not implemented"),
        (["--transparent-tcp", "--", "true"], "--transparent-tcp is not implemented"),
        (["--apply-seccomp-then-exec", "true"], "--apply-seccomp-then-exec is not implemented"),
        (["--inner-exe-fd=3", "true"], "--inner-exe-fd is not implemented"),
    ],
)
def test_refusals_exit_125_and_name_the_cause(user_sbx, words, message):
    done = launch(user_sbx, *words)
    assert done.returncode == 125
    assert done.stderr.startswith("pysbx: ")
    assert message in done.stderr


def test_the_required_flags_and_help(user_sbx):
    done = user_sbx.host(user_sbx.install.launcher, "--", "true")
    assert done.returncode == 125
    assert "--sandbox-policy-cwd, --permission-profile" in done.stderr
    assert "--managed-network" in user_sbx.host(user_sbx.install.launcher, "-h", check=True).stdout


def test_where_the_command_starts(user_sbx):
    home, outside = user_sbx.home, user_sbx.outside
    assert launch(user_sbx, "pwd", cwd=home).stdout == f"{home}\n"
    assert launch(user_sbx, "--command-cwd", outside, "pwd", cwd=home).stdout == f"{outside}\n"
    minimal = managed(special("read", "minimal"), WRITE_PROJECT)
    assert launch(user_sbx, "pwd", cwd=home, profile=minimal).stdout == "/\n"


def test_no_proc(sbx):
    assert "self" in launch(sbx, "ls", "/proc").stdout.split()
    assert launch(sbx, "--no-proc", "ls", "/proc", check=True).stdout == ""


def test_pinning_the_inner_helper_is_accepted(user_sbx):
    assert launch(user_sbx, "--pin-inner-helper-with-fallback", "/x", "echo", "hi").stdout == "hi\n"


def test_legacy_landlock(sbx):
    script = ("sh", "-c", "touch new; touch ../out/new")
    refused = launch(sbx, "--use-legacy-landlock", *script)
    assert refused.returncode == 125
    assert "--no-protect-metadata" in refused.stderr
    done = launch(sbx, "--use-legacy-landlock", "--no-protect-metadata", *script)
    assert "Permission denied" in done.stderr
    assert ((sbx.workspace / "new").exists(), (sbx.outside / "new").exists()) == (True, False)


def test_explain_says_that_an_enabled_network_leaves_sockets_open(user_sbx):
    profile = user_sbx.write("p.json", managed(READ_ROOT, network="enabled"))
    assert "The host's Unix sockets are open." in user_sbx.explain("-p", profile)["notes"]
