/* Makes calls that a filter may refuse, each in a child, and prints what became of them.
 * Most have arguments that the kernel rejects, with an errno other than the filter's. */
#define _GNU_SOURCE
#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sched.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#define PROBE(name, call)                                                                       \
    do {                                                                                        \
        if (fork() == 0)                                                                        \
            _exit((call) < 0 ? errno : 0);                                                      \
        show(name);                                                                             \
    } while (0)

static void show(const char *name)
{
    int status;

    wait(&status);
    if (WIFSIGNALED(status))
        printf("%s SIG%s\n", name, sigabbrev_np(WTERMSIG(status)));
    else
        printf("%s %s\n", name, WEXITSTATUS(status) ? strerrorname_np(WEXITSTATUS(status)) : "ok");
    fflush(stdout);
}

static long add_filter(unsigned flags)
{
    struct sock_filter allow = BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW);

    prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
    return syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, flags, &(struct sock_fprog){1, &allow});
}

#ifdef __x86_64__
static long getpid_as_i386(void)
{
    long result = 20;

    __asm__ volatile("int $0x80" : "+a"(result));
    return result;
}
#endif

int main(int count, char **words)
{
    /* With arguments, run them under a filter that has taken the one listener. */
    if (count > 1) {
        dup(add_filter(SECCOMP_FILTER_FLAG_NEW_LISTENER));
        return execv(words[1], words + 1);
    }
    PROBE("ptrace", syscall(SYS_ptrace, 0, 0, 0, 0));
    PROBE("process_vm_readv", syscall(SYS_process_vm_readv, getpid(), 0, 0, 0, 0, 0));
    PROBE("process_vm_writev", syscall(SYS_process_vm_writev, getpid(), 0, 0, 0, 0, 0));
    PROBE("pidfd_getfd", syscall(SYS_pidfd_getfd, -1, 0, 0));
    PROBE("io_uring", syscall(SYS_io_uring_enter, -1, 0, 0, 0, 0, 0));
    PROBE("add_key", syscall(SYS_add_key, 0, 0, 0, 0, 0));
    PROBE("request_key", syscall(SYS_request_key, 0, 0, 0, 0));
    PROBE("keyctl", syscall(SYS_keyctl, 9999, 0, 0, 0, 0));
    PROBE("tiocsti", ioctl(-1, TIOCSTI, ""));
    PROBE("tioclinux", ioctl(-1, TIOCLINUX, ""));
    PROBE("unshare", unshare(CLONE_NEWUSER));
    PROBE("clone", syscall(SYS_clone, CLONE_NEWUSER | CLONE_FS, 0, 0, 0, 0));
    PROBE("clone3", syscall(SYS_clone3, 0, 0));
    PROBE("setns", setns(-1, 0));
    PROBE("listener", add_filter(SECCOMP_FILTER_FLAG_NEW_LISTENER));
    PROBE("filter", add_filter(0));
    PROBE("bpf", syscall(SYS_bpf, -1, 0, 0));
    PROBE("userfaultfd", syscall(SYS_userfaultfd, -1));
    PROBE("fanotify_init", syscall(SYS_fanotify_init, 0x200, -1));
    PROBE("open_tree", syscall(SYS_open_tree, -1, "", -1));
    PROBE("perf_event_open", syscall(SYS_perf_event_open, 0, 0, 0, 0, -1));
    PROBE("personality", syscall(SYS_personality, 0xFFFFFFFF));
    PROBE("inet", socket(AF_INET, SOCK_STREAM, 0));
    PROBE("vsock", socket(AF_VSOCK, 0xFF, 0));
#ifdef __x86_64__
    PROBE("x32", syscall(0x40000000 | SYS_getpid));
    PROBE("i386", getpid_as_i386());
#endif
    return 0;
}
