/* Stands in git's place inside a sandbox, and makes each git command one transaction. Before the
 * real git starts, it has the launcher bring the copy of the git folder up to date. Afterwards it
 * has the launcher take the changes, and fails if they were refused.
 *
 * It has no more rights than the command, and is never a wall: the launcher checks whatever is
 * changed without it too. pysbx/gitwrite/line.py is the other end. */
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <stdnoreturn.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define LINE "/dev/.pysbx-git/line"
#define PROGRAMS "/dev/.pysbx-git/programs"
#define OUTER "PYSBX_GIT_TRANSACTION"

/* A pipe delivers a packet of this size whole, however many write to it. */
enum { PACKET = 4096, CANNOT_RUN = 126, REFUSED = 1 };
enum request { BEGIN = 'B', END = 'E', KILLED = 'X', LISTED = 'L' };
enum answer { HOLD_ERRORS = 'H', FAIL = 'F', SUCCEED = 'S', LIST = 'L' };

struct line {
    int requests, answers;
    char name[48];
    char answer[PACKET + 1]; /* its kind, and then texts that each end in a NUL */
};

static noreturn void fail(const char *what)
{
    dprintf(STDERR_FILENO, "pysbx: %s: %s\n", what, strerror(errno));
    _exit(CANNOT_RUN);
}

static noreturn void become_git(char **arguments)
{
    char front[PATH_MAX], git[sizeof PROGRAMS + PATH_MAX];

    if (!realpath((const char *)getauxval(AT_EXECFN), front))
        fail("cannot find git");
    snprintf(git, sizeof git, PROGRAMS "%s", front);
    execv(git, arguments);
    fail("cannot run git");
}

/* A call from a hook belongs to the command that runs the hook, for as long as that lasts. */
static bool is_nested(void)
{
    const char *outer = getenv(OUTER);

    return outer && atoi(outer) > 0 && kill(atoi(outer), 0) == 0;
}

static bool ask(struct line *line, enum request kind, char **arguments)
{
    char packet[PACKET] = {0}, folder[PATH_MAX];
    size_t size = (size_t)snprintf(packet, PACKET, "%c%s", kind, line->name) + 1;
    const char *text = getcwd(folder, sizeof folder) ? folder : "/";

    for (; text && size + strlen(text) < PACKET; text = *arguments++)
        size = (size_t)(stpcpy(packet + size, text) - packet) + 1;
    if (write(line->requests, packet, PACKET) != PACKET)
        return false;
    struct pollfd ends[] = {{line->answers, POLLIN, 0}, {line->requests, 0, 0}};
    while (poll(ends, 2, -1) < 0)
        if (errno != EINTR)
            return false;
    return read(line->answers, line->answer, PACKET) == PACKET;
}

static bool begin(struct line *line, char **arguments)
{
    char path[sizeof LINE + sizeof line->name];
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    snprintf(line->name, sizeof line->name, "%d-%ld", getpid(), now.tv_nsec);
    snprintf(path, sizeof path, LINE "/%s", line->name);
    line->requests = open(LINE "/requests", O_WRONLY | O_NONBLOCK | O_CLOEXEC);
    if (line->requests < 0 || fcntl(line->requests, F_SETFL, 0) < 0 || mkfifo(path, 0600) < 0)
        return false;
    line->answers = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    bool has_begun = line->answers >= 0 && ask(line, BEGIN, arguments);
    unlink(path);
    return has_begun;
}

static bool asks_to_borrow(const char *word)
{
    bool is_short = word[0] == '-' && word[1] != '-';

    return (is_short && strchr(word, 's')) || !strcmp(word, "--shared") ||
           !strncmp(word, "--reference", strlen("--reference"));
}

/* Returns the index of the word "clone" if this is a clone that should own its objects, or else 0.
 * A local clone inherits the copy's path to the real objects, which exists only in the sandbox. */
static int find_plain_clone(int count, char **arguments)
{
    int at = 1;

    while (at < count && arguments[at][0] == '-')
        at += strcmp(arguments[at], "-C") && strcmp(arguments[at], "-c") ? 1 : 2;
    if (at >= count || strcmp(arguments[at], "clone"))
        return 0;
    for (int i = at + 1; i < count; i++)
        if (asks_to_borrow(arguments[i]))
            return 0;
    return at;
}

/* Puts the options that the launcher has named before the caller's arguments. */
static char **with_options(char *options, int count, char **arguments)
{
    char **all = calloc(PACKET + (size_t)count + 2, sizeof *all), **next = all;
    int clone = find_plain_clone(count, arguments);

    if (!all)
        fail("cannot run git");
    *next++ = arguments[0];
    for (; *options; options += strlen(options) + 1)
        *next++ = options;
    for (int i = 1; i < count; i++) {
        *next++ = arguments[i];
        if (i == clone)
            *next++ = "--dissociate";
    }
    return all;
}

/* The terminal signals git by itself, and job control is left to stop and continue us both. */
static int wait_passing_signals(pid_t git, const sigset_t *taken)
{
    siginfo_t info;
    int status;

    while (waitpid(git, &status, WNOHANG) != git)
        if (sigwaitinfo(taken, &info) > 0 && info.si_signo != SIGCHLD && info.si_code <= 0)
            kill(git, info.si_signo);
    return status;
}

static int run_git(char **arguments, int file, int stream)
{
    static const int signals[] = {SIGCHLD, SIGHUP,  SIGINT,  SIGQUIT, SIGTERM,
                                  SIGUSR1, SIGUSR2, SIGALRM, SIGPIPE};
    sigset_t taken, before;
    pid_t front = getpid();
    char number[16];

    sigemptyset(&taken);
    for (size_t i = 0; i < sizeof signals / sizeof *signals; i++)
        sigaddset(&taken, signals[i]);
    sigprocmask(SIG_BLOCK, &taken, &before);
    signal(SIGCHLD, SIG_DFL);
    snprintf(number, sizeof number, "%d", front);
    setenv(OUTER, number, 1);
    pid_t git = fork();
    if (git < 0)
        fail("cannot run git");
    if (git == 0) {
        if (prctl(PR_SET_PDEATHSIG, SIGKILL) < 0 || getppid() != front)
            _exit(CANNOT_RUN);
        if (file >= 0)
            dup2(file, stream);
        sigprocmask(SIG_SETMASK, &before, NULL);
        become_git(arguments);
    }
    return wait_passing_signals(git, &taken);
}

/* Runs git with the launcher's arguments, and hands the output over as a file in the line. */
static void list(struct line *line, char **arguments)
{
    char path[sizeof LINE + sizeof line->name];
    sigset_t before;

    snprintf(path, sizeof path, LINE "/%s", line->name);
    sigprocmask(SIG_BLOCK, NULL, &before);
    int file = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    int status = file < 0 ? 0 : run_git(with_options(line->answer + 1, 1, arguments), file, 1);
    sigprocmask(SIG_SETMASK, &before, NULL);
    if (status != 0)
        unlink(path);
    if (WIFSIGNALED(status))
        raise(WTERMSIG(status));
    if (!ask(line, LISTED, arguments))
        fail("cannot reach the launcher");
    unlink(path);
}

static void show_errors(int errors)
{
    char text[PACKET];
    ssize_t size;

    for (off_t at = 0; (size = pread(errors, text, sizeof text, at)) > 0; at += size)
        if (write(STDERR_FILENO, text, (size_t)size) < 0)
            return;
}

static noreturn void end_as(int status)
{
    if (WIFSIGNALED(status)) {
        sigset_t all;
        setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
        signal(WTERMSIG(status), SIG_DFL);
        sigfillset(&all);
        raise(WTERMSIG(status));
        sigprocmask(SIG_UNBLOCK, &all, NULL);
    }
    _exit(WEXITSTATUS(status));
}

int main(int count, char **arguments)
{
    static struct line line;

    if (count < 1 || is_nested() || !begin(&line, arguments))
        become_git(arguments);
    if (line.answer[0] == LIST)
        list(&line, arguments);
    int errors = line.answer[0] == HOLD_ERRORS ? memfd_create("errors", MFD_CLOEXEC) : -1;
    int status = run_git(with_options(line.answer + 1, count, arguments), errors, STDERR_FILENO);
    if (!ask(&line, WIFSIGNALED(status) ? KILLED : END, arguments))
        snprintf(line.answer, PACKET, "%cthe changes of this git command were not taken.", FAIL);
    if (line.answer[0] == SUCCEED)
        return 0;
    if (errors >= 0)
        show_errors(errors);
    if (line.answer[0] == FAIL)
        dprintf(STDERR_FILENO, "pysbx: %s\n", line.answer + 1);
    if (line.answer[0] == FAIL && status == 0)
        return REFUSED;
    end_as(status);
}
