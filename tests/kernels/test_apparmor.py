"""Real AppArmor profiles, loaded into a guest's kernel. 6.12 is the first that mediates `userns`.

Ubuntu's restriction is a patch that Debian's kernel lacks. A profile does the same here: it lets
a process create a user namespace and denies it every capability, unless it runs a program that has
a profile of its own.
"""

import contextlib
import json
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from hosts.simulated import showing_settings
from support.install import OLD_BWRAP, REPOSITORY

pytestmark = pytest.mark.kernels("6.12")

PACKAGES = Path("/guest/apparmor")
PARSER = f"""#!/bin/sh
lib={PACKAGES}/usr/lib/x86_64-linux-gnu
exec $lib/ld-linux-x86-64.so.2 --library-path $lib {PACKAGES}/usr/sbin/apparmor_parser \\
    --config-file /dev/null --skip-cache "$@"
"""
RESTRICTION = """
abi <abi/4.0>,
profile restricted flags=(attach_disconnected) {
  deny capability,
  file rwlkm /{**,}, network, unix, ptrace, signal, userns,
  pix /**,
}
"""
ENTER = 'echo exec restricted >/proc/self/attr/apparmor/exec && exec "$@"'
WALLS = {
    "open('secret')": "EACCES",
    "open('../out/file', 'w')": "EROFS",
    "os.mkdir('.git/x')": "EROFS",
    "socket.socket()": "EPERM",
    "open('file', 'w')": "ok",
}


@pytest.fixture(scope="module")
def shell():
    """Runs a command as an administrator would, with sudo and apparmor_parser on PATH."""
    tools = Path("/opt/administrator")
    tools.mkdir(parents=True)
    for name, script in (("apparmor_parser", PARSER), ("sudo", '#!/bin/sh\nexec "$@"\n')):
        (tools / name).write_text(script)
        (tools / name).chmod(0o755)
    for part in ("abi", "tunables"):
        shutil.copytree(PACKAGES / "etc/apparmor.d" / part, f"/etc/apparmor.d/{part}")
    for part in ("home.d", "xdg-user-dirs.d"):  # the package's installer makes these
        Path("/etc/apparmor.d/tunables", part).mkdir(exist_ok=True)

    def run(command, input=None):
        environment = {"PATH": f"{tools}:/usr/bin"}
        subprocess.run(command, shell=True, env=environment, input=input, text=True, check=True)

    run("apparmor_parser -r", RESTRICTION)
    return run


@contextlib.contextmanager
def system_bwrap(shell):
    """Debian's older bwrap at /usr/bin/bwrap, under the profile that Ubuntu has for it."""
    profile = PACKAGES / "usr/share/apparmor/extra-profiles/bwrap-userns-restrict"
    shell(f"mkdir -p /opt/layer && cp {OLD_BWRAP} /opt/layer/bwrap")
    shell("mount -t overlay -o lowerdir=/opt/layer:/usr/bin overlay /usr/bin")
    shell(f"apparmor_parser -r {profile}")
    yield
    shell(f"apparmor_parser -R {profile} && umount --lazy /usr/bin")


def restrict(sbx):
    sbx.prefix = ["sh", "-c", ENTER, "-"]
    sbx.write("secret")
    sbx.write(".git/HEAD")


def test_the_refusal_has_a_command_that_lifts_it(user_sbx, shell):
    """The install is moved to a path that both AppArmor and a shell would misread."""
    moved = user_sbx.root / 'it\'s "my" [app] {1,2} é* \\n'
    shutil.copytree(user_sbx.install.package, moved / "pysbx")
    user_sbx.use_python_m()
    user_sbx.env["PYTHONPATH"] = moved
    user_sbx.hide_system_bwrap()
    restrict(user_sbx)
    _, settings, place = showing_settings(user_sbx, apparmor_restrict_unprivileged_userns=1)

    assert "with the profile restricted" in user_sbx.sh("true").stderr.splitlines()[0]
    shell(f"mount --bind {settings} {place}")
    try:
        cause, fix, *_ = user_sbx.sh("true").stderr.splitlines()
    finally:
        shell(f"umount {place}")
    assert "AppArmor restricts user namespaces" in cause

    shell(fix.removeprefix("pysbx: give the bundled bwrap a profile: "))
    assert user_sbx.attempt([*WALLS], "-d", "secret") == [*WALLS.values()]


def test_the_manuals_step_for_github_actions(user_sbx, shell):
    manual = (REPOSITORY / "docs/security.md").read_text()
    step = re.search(r"run: \|\n(.*?) +pysbx doctor\n```", manual, re.DOTALL)[1]
    user_sbx.hide_system_bwrap()
    restrict(user_sbx)
    shell(f"PATH={user_sbx.install.folder}/bin:$PATH; cd /\n{step}")
    try:
        assert user_sbx.sh("echo ran").stdout == "ran\n"
    finally:
        shell("apparmor_parser -R", "profile pysbx-bwrap {}")


def test_under_ubuntus_profile_for_bwrap(user_sbx, shell):
    restrict(user_sbx)
    report = user_sbx.root / "report.json"
    with system_bwrap(shell):
        options = ("-d", "secret", "--report", report)
        assert user_sbx.attempt([*WALLS], *options, timeout=300) == [*WALLS.values()]
        assert not json.loads(report.read_text())["layers"]["view"]["complete"]

        user_sbx.prefix, as_root = [], {"user": 0, "group": 0, "timeout": 300}
        refused = user_sbx.sh("true", "--bwrap", "system", **as_root)
        assert refused.returncode == 125
        assert "AppArmor's profile for /usr/bin/bwrap" in refused.stderr
        assert user_sbx.sh("true", "--bwrap", "bundled", **as_root).returncode == 0
