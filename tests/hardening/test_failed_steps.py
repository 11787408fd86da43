"""Each system call of the set-up fails in turn, and no command starts behind fewer walls."""

import json
import socket
from pathlib import Path

import pytest

from pysbx.plan.host import ABI_VARIABLE

pytestmark = pytest.mark.timeout(300)

INJECTOR = Path(__file__).with_name("injector.py")

# Shell built-ins only, to keep each of several hundred launches cheap.
PROBE = """
exec >evidence 2>/dev/null
while read -r name value; do
    case $name in CapEff:|CapPrm:|NoNewPrivs:|Seccomp:|SigBlk:|SigIgn:) echo $name $value
    esac
done </proc/self/status
echo file size $(ulimit -f)
for path in ../out/new .git/new /proc/self/fd/[3-9]; do true >>$path && echo wrote $path; done
for path in secrets/*.key; do true <$path && echo read $path; done
test -w /proc/sys/kernel/hostname && echo may write /proc/sys
exit 0
"""

WALLS = """\
SigBlk: 0000000000000000
SigIgn: 0000000000000000
CapPrm: 0000000000000000
CapEff: 0000000000000000
NoNewPrivs: 1
Seccomp: 2
file size 2048
"""

MASKS_AND_A_PORT = {"deny": ["**/*.key"], "allow_ports": [8080]}
# No wall depends on these: libc's own start-up, and closing what is closed again before the exec.
HARMLESS = {"set_robust_list", "rseq", "prlimit64", "readlink", "readlinkat", "getrandom", "close"}
# These have a second way: a bind before the remount, and a filter that reports no denials.
TRIED_AGAIN = {"statfs", "mount", "seccomp"}
# Each rule is looked at when it is made, and again at the end.
TRIED_AGAIN |= {"openat2", "newfstatat", "fstatfs"}
# Linux 5.10 lacks it, so there is always another way.
HARMLESS |= {"mount_setattr"}
OPTIONAL_IPV6_LISTENER = {"socket", "bind", "listen", "sendmsg"}
# libc's preparations for a thread, and a request that only makes the listener quicker.
STARTING_A_THREAD = {"rt_sigaction", "rt_sigprocmask", "ioctl"}


def inject(sbx, policy, *, program="stage-two", warm=False, lasting=False, since=None):
    """Returns the calls whose failure the process went on from, and the calls that stopped it."""
    sbx.write(".git/HEAD")
    # More masks than go through bwrap's arguments, so that stage two mounts them.
    for number in range(20 if "deny" in policy else 0):
        sbx.write(f"secrets/{number}.key")
    settings = {"program": program, "warm": warm, "lasting": lasting, "since": since}
    settings |= {"policy": {"max_file_size": "1M", **policy}, "command": ["/bin/sh", "-c", PROBE]}
    script = sbx.write(sbx.home / INJECTOR.name, INJECTOR.read_text())
    done = sbx.host(sbx.install.python, script, json.dumps(settings), check=True, timeout=280)
    undisturbed, *launches = map(json.loads, done.stdout.splitlines())

    assert undisturbed["ending"] == "status 0"
    # Landlock cannot protect .git, and access() does not consult it.
    unprotected = "wrote .git/new\n" + "may write /proc/sys\n" * sbx.is_root
    assert undisturbed["evidence"] == WALLS + unprotected * ("backend" in policy)
    survived, fatal = set(), set()
    for launch in launches:
        if launch["evidence"] is None:
            assert launch["ending"].startswith(("refused", "status -9")), launch
        else:
            if program == "mount-watcher" and launch["ending"] == "status 0":
                survived.update(launch["failed_calls"])
            # The launcher may try again with a new sandbox, whose /proc may be an empty one.
            assert launch["evidence"] in (undisturbed["evidence"], "file size 2048\n"), launch
        (survived if launch["started_after_failure"] else fatal).update(launch["failed_calls"])
    return survived, fatal


def test_each_call_of_a_cold_set_up(sbx):
    survived, fatal = inject(sbx, MASKS_AND_A_PORT)
    assert survived <= HARMLESS | TRIED_AGAIN | OPTIONAL_IPV6_LISTENER | STARTING_A_THREAD
    assert fatal >= {"move_mount", "bind", "landlock_restrict_self", "capset", "capget", "execve"}


def test_each_call_of_a_warm_set_up(user_sbx):
    survived, fatal = inject(user_sbx, {}, warm=True)
    # A packet is sent a second time.
    assert survived <= HARMLESS | TRIED_AGAIN | STARTING_A_THREAD | {"sendmsg"}
    assert fatal >= {"unlink", "clone", "setsid", "close_range", "execve"}


def test_each_call_of_a_set_up_with_a_connector(user_sbx):
    user_sbx.env[ABI_VARIABLE] = 6
    with socket.create_server(str(user_sbx.outside / "host.sock"), family=socket.AF_UNIX):
        # With a grant, there is no going on without the connector.
        survived, fatal = inject(
            user_sbx, {"allow_sockets": ["../out/host.sock"]}, since="landlock_restrict_self"
        )
    assert survived <= HARMLESS | TRIED_AGAIN | STARTING_A_THREAD
    assert fatal >= {"pidfd_getfd", "process_vm_readv", "memfd_create", "fcntl", "clone3"}


def test_a_call_that_always_fails_in_the_mount_watcher(user_sbx):
    """It stops the launch, or the result has an alert or the gap `no-repair`."""
    survived, fatal = inject(user_sbx, {}, program="mount-watcher", lasting=True)
    # Where it cannot watch a folder, it looks at intervals.
    assert survived <= HARMLESS | {"fcntl"}
    assert fatal >= {"setns", "recvmsg"}


def test_each_call_of_the_landlock_backends_set_up(sbx):
    survived, fatal = inject(sbx, {"backend": "landlock", "protect_metadata": False})
    assert survived <= HARMLESS
    assert fatal >= {"landlock_add_rule", "landlock_restrict_self", "capset", "seccomp"}


def test_a_call_that_always_fails_in_stage_two(sbx):
    survived, fatal = inject(sbx, MASKS_AND_A_PORT, lasting=True)
    assert survived <= HARMLESS | {"ioctl"}
    assert fatal >= {"seccomp", "prctl", "mount", "landlock_restrict_self"}


def test_a_call_that_always_fails_in_bwrap(sbx):
    survived, fatal = inject(sbx, {"bwrap": "bundled"}, program="bwrap", lasting=True)
    # bwrap has its own way to do without openat2, and the others tidy up or supervise.
    tolerated = {"openat2", "getcwd", "rt_sigaction", "wait4"}
    tolerated |= {"access", "munmap"}  # the dynamic loader's
    # For root it also ignores a refused capset. Stage two drops and checks for itself.
    assert survived <= HARMLESS | tolerated | ({"capset"} if sbx.is_root else set())
    assert fatal >= {"clone", "mount", "pivot_root", "umount2", "setsid"}
