/* Stage two: the first process inside the sandbox. bwrap has built the view by now, and this
 * finishes it, gives up every privilege, and then runs commands for the launcher. It reads its
 * instructions from stdin, and has no environment for anything to leak through. */
#include "core/syscalls.h"
#include "stage_two/channel.h"
#include "stage_two/mount_watcher.h"
#include "stage_two/mounts.h"
#include "stage_two/network.h"
#include "stage_two/roles.h"
#include "stage_two/walls.h"
#include "stage_two/watcher_line.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/stat.h>

static void protect_self(void)
{
    errno = EPERM;
    if (getauxval(AT_SECURE))
        fail("run set-id", NULL);
    /* This is what keeps the command out of our memory and descriptors. */
    must(prctl(PR_SET_DUMPABLE, 0), "become non-dumpable", NULL);
}

/* Ignored signals survive exec. libc will not touch the two that it uses itself. */
static void reset_signals(void)
{
    const uint64_t default_action[4] = {0};

    for (int signal = 1; signal < NSIG; signal++)
        if (signal != SIGKILL && signal != SIGSTOP)
            must(syscall(SYS_rt_sigaction, signal, default_action, NULL, sizeof(uint64_t)),
                 "reset signals", NULL);
}

static int take_signals(void)
{
    const int forwarded[] = {SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};
    sigset_t signals;

    sigfillset(&signals);
    must(sigprocmask(SIG_SETMASK, &signals, NULL), "block signals", NULL);
    reset_signals();
    sigemptyset(&signals);
    for (size_t i = 0; i < sizeof forwarded / sizeof *forwarded; i++)
        sigaddset(&signals, forwarded[i]);
    return (int)must(signalfd(-1, &signals, SFD_CLOEXEC | SFD_NONBLOCK), "watch signals", NULL);
}

/* The launcher writes them while bwrap works. */
static void wait_for_instructions(void)
{
    struct pollfd watched[] = {{SBX_CHANNEL_FD, POLLIN, 0}, {SBX_OWNER_FD, POLLIN, 0}};

    must(poll(watched, 2, -1), "wait for the instructions", NULL);
    if (!watched[0].revents)
        _exit(1);
}

/* They stay open for good, so that the locks on placeholders and layers outlast every process. */
static struct request locks;

static void take_locks(void)
{
    errno = EPROTO;
    if (!receive_request(&locks) || locks.header.kind != SBX_BEGIN)
        fail("read the instructions", NULL);
    errno = EMFILE;
    if (locks.lost_fds)
        fail("take the launcher's locks", NULL);
}

/* After a killed launcher, this tells a checkpoint which changes came too late to be a command's. */
static void stamp_the_end(void)
{
    for (size_t i = 0; i < locks.fd_count; i++)
        if ((fcntl(locks.fds[i], F_GETFL) & O_ACCMODE) == O_WRONLY)
            futimens(locks.fds[i], NULL);
}

static void read_setup(struct records *setup)
{
    wait_for_instructions();
    must(read_records(STDIN_FILENO, setup), "read the instructions", NULL);
    FOR_EACH(record, setup, KEEP_BELOW)
        must(close_between((unsigned)record->number[0], ~0u), "close stray descriptors", NULL);
    take_locks();
    FOR_EACH(record, setup, UNLINK)
        must(unlink(record->text), "remove", record->text);
}

/* Holding an output stream open would keep its reader from ever seeing the end. */
static void close_granted_streams(const struct records *setup)
{
    FOR_EACH(record, setup, GRANT_FD)
        close((int)record->number[0]);
}

int main(int count, char **arguments)
{
    static struct records setup;
    struct sandbox sandbox = {.setup = &setup, .dialer = -1};

    protect_self();
    if (count > 1 && strcmp(arguments[1], "watch-mounts") == 0)
        _exit(run_mount_watcher());
    read_setup(&setup);
    finish_view(&setup);
    hand_over_listeners(&setup);
    sandbox.signals = take_signals();
    FOR_EACH(record, &setup, DIALER)
        sandbox.dialer = (int)record->number[0];
    restrict_self(&setup);
    close_granted_streams(&setup);
    FOR_EACH(record, &setup, MOUNT_WATCHER)
        wait_for_mount_watcher((int)record->number[0]);
    int status = find_record(&setup, WARM) ? run_pool(sandbox) : run_supervisor(sandbox);
    stamp_the_end();
    /* Nothing is buffered, and a sanitizer's exit handlers cannot work under the filter. */
    _exit(status);
}
