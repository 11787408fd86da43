"""A seccomp profile for Docker, Podman and Kubernetes, under which the bwrap backend works.

It allows what an ordinary program in a container may call, and the few calls that bwrap needs.
Inside the sandbox, pysbx's own filter takes those away again.
"""

import errno
import json

_ORDINARY = {
    "processes": """
        arch_prctl capget capset chroot execve execveat exit exit_group fork get_robust_list
        get_thread_area getcpu getpgid getpgrp getpid getppid getpriority getrlimit getrusage getsid
        gettid ioprio_get ioprio_set modify_ldt pidfd_open prctl prlimit64 process_mrelease
        process_vm_readv process_vm_writev ptrace rseq sched_get_priority_max sched_get_priority_min
        sched_getaffinity sched_getattr sched_getparam sched_getscheduler sched_rr_get_interval
        sched_setaffinity sched_setattr sched_setparam sched_setscheduler sched_yield
        set_robust_list set_thread_area set_tid_address setpgid setpriority setrlimit setsid
        uretprobe vfork wait4 waitid""",
    "users and groups": """
        getegid geteuid getgid getgroups getresgid getresuid getuid setfsgid setfsuid setgid
        setgroups setregid setresgid setresuid setreuid setuid""",
    "memory": """
        brk cachestat madvise map_shadow_stack membarrier memfd_create memfd_secret mincore mlock
        mlock2 mlockall mmap mprotect mremap mseal msync munlock munlockall munmap pkey_alloc
        pkey_free pkey_mprotect remap_file_pages""",
    "paths": """
        access chdir chmod chown creat faccessat faccessat2 fchdir fchmod fchmodat fchmodat2 fchown
        fchownat fstat fstatfs futimesat getcwd getdents getdents64 lchown link linkat listmount
        lstat mkdir mkdirat mknod mknodat name_to_handle_at newfstatat open openat openat2 readlink
        readlinkat rename renameat renameat2 rmdir stat statfs statmount statx symlink symlinkat
        truncate umask unlink unlinkat utime utimensat utimes""",
    "extended attributes": """
        fgetxattr flistxattr fremovexattr fsetxattr getxattr getxattrat lgetxattr listxattr
        listxattrat llistxattr lremovexattr lsetxattr removexattr removexattrat setxattr
        setxattrat""",
    "descriptors": """
        close close_range copy_file_range dup dup2 dup3 fadvise64 fallocate fcntl fdatasync flock
        fsync ftruncate io_cancel io_destroy io_getevents io_pgetevents io_setup io_submit ioctl
        lseek pipe pipe2 pread64 preadv preadv2 pwrite64 pwritev pwritev2 read readahead readv
        sendfile splice sync sync_file_range syncfs tee vmsplice write writev""",
    "waiting": """
        epoll_create epoll_create1 epoll_ctl epoll_pwait epoll_pwait2 epoll_wait eventfd eventfd2
        fanotify_mark futex futex_requeue futex_wait futex_waitv futex_wake inotify_add_watch
        inotify_init inotify_init1 inotify_rm_watch poll ppoll pselect6 select""",
    "signals": """
        kill pause pidfd_send_signal restart_syscall rt_sigaction rt_sigpending rt_sigprocmask
        rt_sigqueueinfo rt_sigreturn rt_sigsuspend rt_sigtimedwait rt_tgsigqueueinfo sigaltstack
        signalfd signalfd4 tgkill tkill""",
    "time": """
        adjtimex alarm clock_adjtime clock_getres clock_gettime clock_nanosleep getitimer
        gettimeofday nanosleep setitimer time timer_create timer_delete timer_getoverrun
        timer_gettime timer_settime timerfd_create timerfd_gettime timerfd_settime times""",
    "sockets": """
        accept accept4 bind connect getpeername getsockname getsockopt listen recvfrom recvmmsg
        recvmsg sendmmsg sendmsg sendto setsockopt shutdown socketpair""",
    "shared memory and queues": """
        mq_getsetattr mq_notify mq_open mq_timedreceive mq_timedsend mq_unlink msgctl msgget msgrcv
        msgsnd semctl semget semop semtimedop shmat shmctl shmdt shmget""",
    "the system": "getrandom sysinfo uname",
    "confining oneself": """
        landlock_add_rule landlock_create_ruleset landlock_restrict_self seccomp""",
}
_FOR_PYSBX = {
    "pysbx: namespaces": "clone setns unshare",
    "pysbx: mounts, in its own namespace": """
        mount mount_setattr move_mount open_tree pivot_root umount2""",
    "pysbx: making a command's connections for it": "pidfd_getfd",
}
_AF_ALG, _AF_VSOCK = 38, 40
# Asking, and Linux's own, with a 32-bit or an old release's name.
_PERSONALITIES = (0xFFFFFFFF, 0, 0x8, 0x20000, 0x20008)


def print_profile() -> int:
    rules = [_allow(names, why) for why, names in (_ORDINARY | _FOR_PYSBX).items()]
    why = "all but the kernel's cryptography, and the way to a hypervisor"
    for relation, family in ("LT", _AF_ALG), ("EQ", _AF_ALG + 1), ("GT", _AF_VSOCK):
        rules.append(_allow("socket", why) | _first_argument(relation, family))
    why = "none that turns a defence off"
    rules += [_allow("personality", why) | _first_argument("EQ", x) for x in _PERSONALITIES]
    # With this errno a program goes on to an older call, as libc does from clone3 to clone. That
    # one has a rule as well, since Docker 20.10 ignores the default's errno.
    rules.append({"action": "SCMP_ACT_ERRNO", "errnoRet": errno.ENOSYS, "names": ["clone3"]})
    profile = {"defaultAction": "SCMP_ACT_ERRNO", "defaultErrnoRet": errno.ENOSYS}
    print(json.dumps(profile | {"syscalls": rules}, indent=2))
    return 0


def _allow(names: str, why: str) -> dict[str, object]:
    return {"comment": why, "action": "SCMP_ACT_ALLOW", "names": names.split()}


def _first_argument(relation: str, value: int) -> dict[str, object]:
    return {"args": [{"index": 0, "op": f"SCMP_CMP_{relation}", "value": value}]}
