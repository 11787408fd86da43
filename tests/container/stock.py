"""Runs a program under the restrictions of a default container. It is a test host, and no wall.

usage: stock.py UID GID SECCOMP_PROFILE|- OVERLAID_FOLDER|- PROGRAM...

The network stays the caller's, so that a test's servers stand for the container's services. With a
profile, /proc is left unmasked, as the manual advises. Without root there is only the filter.
"""

import ctypes
import errno
import json
import os
import signal
import subprocess
import sys

# CHOWN, DAC_OVERRIDE, FOWNER, FSETID, KILL, SETGID, SETUID, SETPCAP, NET_BIND_SERVICE, NET_RAW,
# SYS_CHROOT, MKNOD, AUDIT_WRITE and SETFCAP.
_CAPABILITIES = {0, 1, 3, 4, 5, 6, 7, 8, 10, 13, 18, 27, 29, 31}
_REFUSED = """
    unshare setns mount umount2 pivot_root mount_setattr move_mount open_tree fsopen fsconfig
    fsmount fspick sethostname pidfd_getfd kcmp process_madvise keyctl add_key request_key bpf
    perf_event_open userfaultfd fanotify_init open_by_handle_at io_uring_setup io_uring_enter
    io_uring_register mbind get_mempolicy set_mempolicy move_pages syslog"""
_NEW_MOUNTS, _NEW_IPC, _NEW_USERS, _NEW_PIDS, _NEW_NETWORK = (1 << x for x in (17, 27, 28, 29, 30))
_ALLOW, _ERRNO = 0x7FFF0000, 0x50000
_RELATIONS = {"SCMP_CMP_LT": 2, "SCMP_CMP_EQ": 4, "SCMP_CMP_GT": 6}
_MASKED_EQUAL, _SETS_NO_NEW_PRIVS = 7, 3
_PR_SET_PDEATHSIG, _PR_CAPBSET_DROP = 1, 24

libc = ctypes.CDLL(None)
seccomp = ctypes.CDLL("libseccomp.so.2")
seccomp.seccomp_init.restype = ctypes.c_void_p


def default_rules():
    rules = [(name, _ERRNO | errno.EPERM, ()) for name in _REFUSED.split()]
    flags = (_NEW_MOUNTS, _NEW_IPC, _NEW_USERS, _NEW_PIDS, _NEW_NETWORK)
    rules += [("clone", _ERRNO | errno.EPERM, (_MASKED_EQUAL, flag, flag)) for flag in flags]
    return _ALLOW, [*rules, ("clone3", _ERRNO | errno.ENOSYS, ())]


def rules_of(path):
    with open(path) as file:
        profile = json.load(file)
    rules = []
    for rule in (each for each in profile["syscalls"] if each["action"] == "SCMP_ACT_ALLOW"):
        tests = [(_RELATIONS[each["op"]], each["value"], 0) for each in rule.get("args", ())]
        rules += [(name, _ALLOW, tests[0] if tests else ()) for name in rule["names"]]
    return _ERRNO | profile["defaultErrnoRet"], rules


def install_filter(default, rules):
    """A rule's test is on the first argument. A call that libseccomp does not know is left out."""
    context = ctypes.c_void_p(seccomp.seccomp_init(default))
    seccomp.seccomp_attr_set(context, _SETS_NO_NEW_PRIVS, os.getuid() != 0)
    for name, action, test in rules:
        if (number := seccomp.seccomp_syscall_resolve_name(name.encode())) >= 0:
            compared = (ctypes.c_uint64 * 3)(test[0] << 32, *test[1:]) if test else None
            assert not seccomp.seccomp_rule_add_array(context, action, number, bool(test), compared)
    assert seccomp.seccomp_load(context) == 0


def mount(source, target, kind, flags, options=""):
    words = (each.encode() for each in (source, target, kind))
    assert libc.mount(*words, flags, options.encode()) == 0, target


def lay_out(is_masked, overlaid):
    bind, read_only_again, all_private = 0x1000, 0x1021, 0x44000
    mount("", "/", "", all_private)
    mount("proc", "/proc", "proc", 0)
    mount("shm", "/dev/shm", "tmpfs", 0, "size=64m")
    if is_masked:
        mount("/dev/null", "/proc/timer_list", "", bind)
        mount("/proc/sys", "/proc/sys", "", bind)
        mount("", "/proc/sys", "", read_only_again)
    if overlaid != "-":  # what is written there lasts beside it, for the next container
        os.makedirs(work := f"{overlaid}.work", exist_ok=True)
        if not os.path.isdir(upper := f"{overlaid}.upper"):
            os.mkdir(upper)
            os.chown(upper, *os.stat(overlaid)[4:6])
        layers = f"lowerdir={overlaid},upperdir={upper},workdir={work}"
        mount("overlay", overlaid, "overlay", 0, layers)
        os.chdir(os.getcwd())


def wait_for(child):
    """Reap as an init process does, and end as the child did."""
    while (ended := os.wait())[0] != child:
        pass
    status = os.waitstatus_to_exitcode(ended[1])
    os._exit(status if status >= 0 else 128 - status)


def main(uid, gid, profile, overlaid, *program):
    rules = default_rules() if profile == "-" else rules_of(profile)
    if is_root := os.getuid() == 0:
        assert libc.unshare(_NEW_PIDS) == 0
        if child := os.fork():
            wait_for(child)
        libc.prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        assert libc.unshare(_NEW_MOUNTS | _NEW_IPC) == 0
        lay_out(profile == "-", overlaid)
    install_filter(*rules)
    keywords = {}
    if is_root:
        for capability in set(range(64)) - _CAPABILITIES:
            libc.prctl(_PR_CAPBSET_DROP, capability)
        keywords = {"user": int(uid), "group": int(gid), "extra_groups": []}
    started = subprocess.Popen(program, **keywords)
    wait_for(started.pid)


if __name__ == "__main__":
    main(*sys.argv[1:])
