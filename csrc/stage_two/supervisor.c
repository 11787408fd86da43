/* A supervisor looks after one command at a time: it starts it, passes signals on, answers its denied
 * calls, times it, reaps what it orphans and reports how it ended. In a cold sandbox PID 1 is the
 * supervisor. In a warm one each running command has its own, so that a process tree and a seccomp
 * listener each belong to exactly one command. */
#include "stage_two/channel.h"
#include "stage_two/denials.h"
#include "stage_two/feed.h"
#include "stage_two/listener.h"
#include "stage_two/network.h"
#include "stage_two/roles.h"
#include "stage_two/spawn.h"
#include "stage_two/terminal.h"
#include "stage_two/tree.h"
#include "stage_two/walls.h"

#include <errno.h>
#include <limits.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

enum { OWNER, CHANNEL, SIGNALS, DIALING, FEEDING, FIRST_PIPE, WATCHED = FIRST_PIPE + 2 };
enum { NEVER = 0, KILL_AGAIN_MS = 50 };

struct job {
    pid_t pid; /* 0 when there is no command to report on */
    int status;
    bool exited, timed_out, ended_leftovers;
    enum { RUNNING, LINGERING, TERMINATING, KILLING } phase;
    uint64_t deadline; /* of the phase */
    uint64_t linger_ms;
    struct sbx_usage usage;
};

struct supervisor {
    struct sandbox sandbox;
    struct records limits; /* found once, since the set-up may have thousands of records */
    struct pollfd watched[WATCHED];
    struct job job;
    struct feed feed;
    int terminal; /* the command's, or -1 */
    bool warm, retiring;
};

static uint64_t now_ms(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000 + (uint64_t)now.tv_nsec / 1000000;
}

static void start_killing(struct job *job)
{
    job->phase = KILLING;
    job->deadline = now_ms() + KILL_AGAIN_MS;
    signal_descendants(SIGKILL, NULL);
}

static void end_job(struct job *job, int grace_ms)
{
    if (grace_ms == 0) {
        start_killing(job);
    } else if (job->phase == RUNNING) {
        job->phase = TERMINATING;
        job->deadline = now_ms() + (uint64_t)grace_ms;
        signal_descendants(SIGTERM, NULL);
        signal_descendants(SIGCONT, NULL);
    }
}

static void check_deadline(struct job *job)
{
    if (job->deadline == NEVER || now_ms() < job->deadline)
        return;
    job->timed_out |= job->phase == RUNNING;
    job->ended_leftovers |= job->phase == LINGERING;
    end_job(job, job->phase == RUNNING ? SBX_GRACE_MS : 0);
}

static int time_left(const struct job *job)
{
    if (job->deadline == NEVER)
        return -1;
    uint64_t now = now_ms(), left = job->deadline > now ? job->deadline - now : 0;
    return left > INT_MAX ? INT_MAX : (int)left;
}

static int read_command(const struct request *request, struct records *records)
{
    errno = EMFILE;
    if (request->lost_fds)
        return -1;
    if (request->text_length == 0)
        return request->fd_count ? read_records(request->fds[request->fd_count - 1], records) : -1;
    char *bytes = malloc(request->text_length);
    if (!bytes)
        return -1;
    return parse_records(memcpy(bytes, request->text, request->text_length), request->text_length,
                         records);
}

static bool feed_stdin(struct supervisor *supervisor, struct request *request, const struct records *records)
{
    if (!find_record(records, FEED))
        return true;
    errno = EMFILE;
    return request->fd_count > 0 &&
           open_feed(&supervisor->feed, &request->fds[0], &supervisor->watched[FEEDING]) >= 0;
}

static void start_job(struct supervisor *supervisor, struct request *request)
{
    __attribute__((cleanup(free_records))) struct records records = {0};

    if (read_command(request, &records) < 0 || !feed_stdin(supervisor, request, &records) ||
        !take_terminal(&records, request, &supervisor->terminal)) {
        SEND(SBX_NOT_STARTED, errno, SBX_AT_SETUP);
        return;
    }
    report_denials(true);
    pid_t pid = spawn(&(struct command){
        &supervisor->limits, &records, request->fds, request->fd_count, supervisor->terminal});
    if (pid < 0)
        return;
    supervisor->job.pid = pid;
    FOR_EACH(timeout, &records, TIMEOUT)
        supervisor->job.deadline = now_ms() + timeout->number[0];
    FOR_EACH(linger, &records, LINGER)
        supervisor->job.linger_ms = linger->number[0];
    if (find_record(&records, ANNOUNCE))
        SEND(SBX_STARTED, 0);
}

/* Once the command is reaped its pid may be anybody's. */
static void signal_job(const struct job *job, int signal, bool whole_group)
{
    if (job->pid && !job->exited && !(whole_group && kill(-job->pid, signal) == 0))
        kill(job->pid, signal);
}

static void bring_to_foreground(const struct supervisor *supervisor)
{
    int terminal = supervisor->terminal;

    if (tcgetpgrp(terminal) == getpgrp())
        tcsetpgrp(terminal, supervisor->job.pid);
    signal_job(&supervisor->job, SIGCONT, true);
}

static void stop_watching(struct pollfd *watched)
{
    close_if_open(&watched->fd);
    watched->fd = -1;
}

static void adopt_pipes(struct supervisor *supervisor, struct request *request)
{
    for (size_t slot = FIRST_PIPE; slot < WATCHED && request->fd_count > 0; slot++) {
        stop_watching(&supervisor->watched[slot]);
        supervisor->watched[slot].fd = request->fds[--request->fd_count];
    }
}

static void serve_channel(struct supervisor *supervisor)
{
    __attribute__((cleanup(close_request))) struct request request;
    struct job *job = &supervisor->job;

    if (!receive_request(&request)) {
        supervisor->watched[CHANNEL].fd = -1;
        supervisor->retiring = true;
        if (job->pid)
            start_killing(job);
    } else if (request.header.kind == SBX_DISCARD) {
        adopt_pipes(supervisor, &request);
    } else if (!job->pid) {
        /* Anything else was meant for a command that has ended since. */
        if (request.header.kind == SBX_SPAWN)
            start_job(supervisor, &request);
        if (request.header.kind == SBX_OPEN_PTY)
            hand_over_pty();
        if (!job->pid)
            close_feed(&supervisor->feed, &supervisor->watched[FEEDING]);
    } else if (request.header.kind == SBX_SIGNAL) {
        signal_job(job, request.header.number[0], request.header.number[1]);
    } else if (request.header.kind == SBX_END) {
        end_job(job, request.header.number[0]);
    } else if (request.header.kind == SBX_FOREGROUND) {
        bring_to_foreground(supervisor);
    } else if (request.header.kind == SBX_FORGET) {
        report_denials(true);
    }
}

static void add_usage(struct sbx_usage *usage, const struct rusage *used)
{
    usage->cpu_microseconds += (uint64_t)(used->ru_utime.tv_sec + used->ru_stime.tv_sec) * 1000000 +
                               (uint64_t)(used->ru_utime.tv_usec + used->ru_stime.tv_usec);
    if ((uint64_t)used->ru_maxrss > usage->peak_kibibytes)
        usage->peak_kibibytes = (uint64_t)used->ru_maxrss;
}

static void reap(struct supervisor *supervisor)
{
    struct job *job = &supervisor->job;
    int flags = WNOHANG | __WALL | (supervisor->terminal >= 0 ? WUNTRACED : 0), status;
    struct rusage used;

    for (pid_t pid; (pid = wait4(-1, &status, flags, &used)) > 0;) {
        if (job->pid && !WIFSTOPPED(status))
            add_usage(&job->usage, &used);
        if (pid != job->pid || job->exited)
            continue;
        if (WIFSTOPPED(status)) {
            /* A full channel would stall us, and with us the timeout. */
            if (poll(&(struct pollfd){SBX_CHANNEL_FD, POLLOUT, 0}, 1, 0) > 0)
                SEND(SBX_STOPPED, WSTOPSIG(status));
            continue;
        }
        job->exited = true;
        job->status = status;
    }
}

/* A command that ends by itself may leave servers in a warm sandbox. One that is being ended
 * is over only when its whole tree is, and all of the tree gets the same time to clean up.
 * Lingering tells a server from a helper that ends by itself once its parent has gone. */
static void finish_job(struct supervisor *supervisor)
{
    struct job *job = &supervisor->job;

    if (!job->exited)
        return;
    if (job->phase == RUNNING && job->linger_ms && !supervisor->warm) {
        job->phase = LINGERING;
        job->deadline = now_ms() + job->linger_ms;
    }
    if ((job->phase == LINGERING || job->phase == TERMINATING) && has_children())
        return;
    if (!supervisor->warm || job->phase == KILLING)
        end_everything();
    close_feed(&supervisor->feed, &supervisor->watched[FEEDING]);
    report_denials(false);
    struct sbx_header exited = {
        SBX_EXITED, {job->status, job->timed_out, has_children(), job->ended_leftovers}};
    send_event(exited, (const char *)&job->usage, sizeof job->usage, -1);
    *job = (struct job){0};
    close_if_open(&supervisor->terminal);
    supervisor->terminal = -1;
    supervisor->retiring |= !supervisor->warm;
}

static void serve_signal(struct supervisor *supervisor)
{
    struct signalfd_siginfo info;

    if (read(supervisor->sandbox.signals, &info, sizeof info) != sizeof info)
        return;
    if (info.ssi_signo == SIGCHLD)
        reap(supervisor);
    else
        signal_job(&supervisor->job, (int)info.ssi_signo, false);
}

/* A server that outlives its command would otherwise die of SIGPIPE at its next log line. */
static void discard_output(struct pollfd *pipe)
{
    static char sink[64 << 10];
    ssize_t length = read(pipe->fd, sink, sizeof sink);

    if (length == 0 || (length < 0 && errno != EAGAIN))
        stop_watching(pipe);
}

static void serve(struct supervisor *supervisor)
{
    struct pollfd *watched = supervisor->watched;

    if (watched[CHANNEL].revents)
        serve_channel(supervisor);
    if (watched[SIGNALS].revents)
        serve_signal(supervisor);
    if (watched[DIALING].revents && !serve_dialer(watched[DIALING].fd))
        stop_watching(&watched[DIALING]);
    if (watched[FEEDING].revents)
        serve_feed(&supervisor->feed, &watched[FEEDING]);
    for (size_t slot = FIRST_PIPE; slot < WATCHED; slot++)
        if (watched[slot].revents && watched[slot].fd >= 0)
            discard_output(&watched[slot]);
    check_deadline(&supervisor->job);
    finish_job(supervisor);
}

int run_supervisor(struct sandbox sandbox)
{
    struct supervisor supervisor = {
        .sandbox = sandbox,
        .limits = span_of(sandbox.setup, LIMIT),
        .feed = {-1, -1, 0},
        .terminal = -1,
        .warm = find_record(sandbox.setup, WARM),
    };

    must(prctl(PR_SET_CHILD_SUBREAPER, 1), "become a subreaper", NULL);
    bool can_listen = start_listener_thread(sandbox.setup);
    int listener = install_filter(sandbox.setup, can_listen);
    if (can_listen)
        serve_filter(listener);
    const int fds[WATCHED] = {
        SBX_OWNER_FD, SBX_CHANNEL_FD, sandbox.signals, sandbox.dialer, -1, -1, -1};
    for (size_t slot = 0; slot < WATCHED; slot++)
        supervisor.watched[slot] = (struct pollfd){.fd = fds[slot], .events = POLLIN};
    SEND(SBX_READY, listener >= 0);

    while (!supervisor.retiring || has_children()) {
        if (poll(supervisor.watched, WATCHED, time_left(&supervisor.job)) < 0 && errno != EINTR)
            break;
        /* The channel alone is not enough: a fork of the launcher may hold its other end. */
        if (supervisor.watched[OWNER].revents)
            break;
        serve(&supervisor);
    }
    end_everything();
    return 0;
}
