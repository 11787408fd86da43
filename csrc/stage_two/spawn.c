/* From the supervisor to the command. The child shares our memory until it executes, which is both
 * the quickest way and how a failure gets back to us with no descriptor left open for it. */
#include "stage_two/spawn.h"

#include "stage_two/channel.h"
#include "stage_two/file_server.h"
#include "stage_two/guard.h"

#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

struct stream {
    int source, target;
};

struct child {
    const struct command *command;
    char **arguments, **variables;
    struct stream streams[SBX_MAX_PASSED_FDS + 3];
    size_t stream_count;
    enum sbx_stage stage;
    int error;
};

static bool list_streams(struct child *child)
{
    const struct command *command = child->command;
    size_t used = 0;

    FOR_EACH(record, command->records, STREAM) {
        int source = command->terminal;

        errno = EMFILE;
        if (child->stream_count == sizeof child->streams / sizeof *child->streams)
            return false;
        /* The view's /dev/null is read-only, so root cannot chmod it as it could the host's. */
        if (record->number[1] == FROM_NULL)
            source = open("/dev/null", O_RDWR | O_CLOEXEC);
        if (record->number[1] == FROM_LAUNCHER)
            source = used < command->fd_count ? command->fds[used++] : -1;
        if (source < 0)
            return false;
        child->streams[child->stream_count++] = (struct stream){source, (int)record->number[0]};
    }
    return true;
}

static bool is_target(const struct child *child, int fd)
{
    for (size_t i = 0; i < child->stream_count; i++)
        if (child->streams[i].target == fd)
            return true;
    return false;
}

/* Everything else is closed now rather than on exec: the directory and the program are named by
 * the untrusted side, and /proc/self/fd/N could lead either one out of the view. */
static bool arrange_streams(struct child *child)
{
    struct stream *end = child->streams + child->stream_count;
    unsigned unused = 0;

    for (struct stream *stream = child->streams; stream < end; stream++)
        while (is_target(child, stream->source))
            if ((stream->source = dup(stream->source)) < 0)
                return false;
    for (struct stream *stream = child->streams; stream < end; stream++)
        if (dup2(stream->source, stream->target) < 0)
            return false;
    /* The launcher lists targets in rising order. */
    for (struct stream *stream = child->streams; stream < end; stream++) {
        unsigned target = (unsigned)stream->target;
        if (target > unused && close_between(unused, target - 1) < 0)
            return false;
        unused = target + 1;
    }
    return close_between(unused, ~0u) == 0;
}

static bool prepare(struct child *child)
{
    const struct command *command = child->command;
    sigset_t none;

    if (prctl(PR_SET_PDEATHSIG, SIGKILL) < 0 || setpgid(0, 0) < 0)
        return false;
    if (command->terminal >= 0 && !find_record(command->records, BACKGROUND) &&
        tcsetpgrp(command->terminal, getpid()) < 0)
        return false;
    if (find_record(command->records, ANNOUNCE))
        SEND(SBX_PID, 0);
    if (!list_streams(child) || !arrange_streams(child))
        return false;
    FOR_EACH(limit, command->limits, LIMIT)
        if (sbx_lower_limit((int)limit->number[0], limit->number[1], limit->number[2]) < 0)
            return false;
    FOR_EACH(mask, command->records, UMASK)
        umask((mode_t)mask->number[0]);
    sigemptyset(&none);
    return sigprocmask(SIG_SETMASK, &none, NULL) == 0;
}

static bool enter_directory(struct child *child)
{
    child->stage = SBX_AT_CHDIR;
    FOR_EACH(directory, child->command->records, DIRECTORY)
        return chdir(directory->text) == 0;
    return true;
}

/* As in subprocess, the first error other than "not here" is the one to tell. */
static void execute(struct child *child)
{
    int error = ENOENT;

    child->stage = SBX_AT_EXEC;
    FOR_EACH(program, child->command->records, PROGRAM) {
        execve(program->text, child->arguments, child->variables);
        if (error == ENOENT || error == ENOTDIR)
            error = errno;
    }
    errno = error;
}

static int become_command(void *argument)
{
    struct child *child = argument;

    if (prepare(child) && enter_directory(child))
        execute(child);
    child->error = errno;
    return EXIT_FAILURE;
}

/* It executes nothing, so it needs memory of its own. The launcher sees a failure as its end. */
static pid_t fork_file_server(struct child *child)
{
    pid_t pid = fork_trusted();

    if (pid == 0 && prepare(child))
        serve_files();
    if (pid == 0)
        _exit(EXIT_FAILURE);
    return pid;
}

static char **collect(const struct records *records, enum record_kind kind)
{
    char **texts = calloc(records->count + 1, sizeof *texts);
    size_t count = 0;

    if (texts) {
        FOR_EACH(record, records, kind)
            texts[count++] = record->text;
    }
    return texts;
}

pid_t spawn(const struct command *command)
{
    static _Alignas(16) char stack[64 << 10];
    struct child child = {
        .command = command,
        .arguments = collect(command->records, ARGUMENT),
        .variables = collect(command->records, VARIABLE),
    };
    pid_t pid = -1;

    if (find_record(command->records, SERVE_FILES))
        pid = fork_file_server(&child);
    else if (child.arguments && child.variables)
        pid = clone(become_command, stack + sizeof stack, CLONE_VM | CLONE_VFORK | SIGCHLD, &child);
    if (pid < 0)
        child.error = errno;
    free(child.arguments);
    free(child.variables);
    if (child.error == 0)
        return pid;
    if (pid > 0)
        waitpid(pid, NULL, 0);
    SEND(SBX_NOT_STARTED, child.error, (int32_t)child.stage);
    return -1;
}
