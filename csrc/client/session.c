/* The client of a session. It passes on its arguments, variables and streams, and then only its
 * signals: the owner does the rest, by the same code as a plain run (pysbx/server/calls.py).
 *
 * It reports no errors. Whatever goes wrong before the command starts, Python meets again and
 * explains. */
#include "client/session.h"

#include "core/core.h"
#include "core/syscalls.h"

#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>

#define OPTION "--session"

enum { STREAMS = 3, LONGEST_NAME = 64, PATIENCE_MS = 2000 };

/* pysbx/relay/signals.py has the same. */
static const int PASSED_ON[] = {SIGHUP,  SIGINT,  SIGQUIT, SIGTERM, SIGUSR1,
                                SIGUSR2, SIGALRM, SIGTSTP, SIGCONT, SIGWINCH};

extern char **environ;

/* Returns a guess, which the owner checks when it parses the words. */
static const char *session_named_in(char **words)
{
    const char *name = getenv("PYSBX_SESSION");

    if (!words[0] || strcmp(words[0], "run") != 0)
        return NULL;
    for (; *words && strcmp(*words, "--") != 0; words++) {
        if (strcmp(*words, OPTION) == 0)
            return words[1];
        if (strncmp(*words, OPTION "=", sizeof OPTION) == 0)
            return *words + sizeof OPTION;
    }
    return name;
}

/* Only the processes of its own session can control a terminal. */
static bool can_pass_streams(void)
{
    for (int fd = 0; fd < STREAMS; fd++)
        if (fcntl(fd, F_GETFD) < 0 || isatty(fd))
            return false;
    return true;
}

/* pysbx/server/registry.py has the same folder, and checks it in the same way. */
static int open_registry(void)
{
    const char *state = getenv("XDG_STATE_HOME");
    bool has_state = state && state[0] == '/';
    const char *base = has_state ? state : getenv("HOME");
    char path[PATH_MAX];
    struct stat status;

    if (!base || base[0] != '/' ||
        snprintf(path, sizeof path, "%s%s/pysbx/sessions", base,
                 has_state ? "" : "/.local/state") >= (int)sizeof path)
        return -1;
    int folder = open(path, O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (folder < 0 || (fstat(folder, &status) == 0 && status.st_uid == geteuid() &&
                       !(status.st_mode & (S_IWGRP | S_IWOTH))))
        return folder;
    close(folder);
    return -1;
}

static bool connect_to(int connection, const char *name)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    int folder = open_registry();

    if (folder < 0)
        return false;
    snprintf(address.sun_path, sizeof address.sun_path, "/proc/self/fd/%d/%s.sock", folder, name);
    bool is_connected = connect(connection, (struct sockaddr *)&address, sizeof address) == 0;
    close(folder);
    return is_connected;
}

static bool is_same_file(const char *ours, int owner, const char *name)
{
    char theirs[64];
    struct stat one, other;

    snprintf(theirs, sizeof theirs, "/proc/%d/%s", owner, name);
    return stat(ours, &one) == 0 && stat(theirs, &other) == 0 && one.st_dev == other.st_dev &&
           one.st_ino == other.st_ino;
}

/* The owner looks at the profile files for us, so it must see the files that we see. */
static bool greet(int connection)
{
    struct sbx_hello hello;

    if (poll(&(struct pollfd){connection, POLLIN, 0}, 1, PATIENCE_MS) <= 0)
        return false;
    ssize_t size = recv(connection, &hello, sizeof hello, 0);
    int owner = size > 0 ? sbx_answer_hello(connection, &hello, (size_t)size) : -1;
    return owner > 0 && is_same_file("/proc/self/ns/mnt", owner, "ns/mnt") &&
           is_same_file("/", owner, "root");
}

static size_t put_all(FILE *file, char **texts)
{
    size_t count = 0;

    for (; texts[count]; count++)
        fwrite(texts[count], strlen(texts[count]) + 1, 1, file);
    return count;
}

/* The form of a call is in core/api.h. */
static bool describe_call(FILE *file, char **words)
{
    char folder[PATH_MAX];
    mode_t mask = umask(0);

    umask(mask);
    if (!getcwd(folder, sizeof folder))
        return false;
    put_all(file, (char *[]){PYSBX_VERSION, folder, NULL});
    size_t word_count = put_all(file, words);
    put_all(file, environ);
    fprintf(file, "%zu%c%u", word_count, '\0', (unsigned)mask);
    return fflush(file) == 0 && !ferror(file);
}

static bool send_call(int connection, char **words)
{
    const int fds[] = {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO, sbx_memfd("call")};
    FILE *file = fdopen(fds[STREAMS], "w");
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof fds)] = {0};
    struct msghdr message = {
        .msg_iov = &(struct iovec){&(char){SBX_CALL}, 1},
        .msg_iovlen = 1,
        .msg_control = control,
        .msg_controllen = sizeof control,
    };
    struct cmsghdr *rights = CMSG_FIRSTHDR(&message);

    if (!file)
        return false;
    rights->cmsg_len = CMSG_LEN(sizeof fds);
    rights->cmsg_level = SOL_SOCKET;
    rights->cmsg_type = SCM_RIGHTS;
    memcpy(CMSG_DATA(rights), fds, sizeof fds);
    bool is_sent = describe_call(file, words) && sendmsg(connection, &message, MSG_NOSIGNAL) > 0;
    fclose(file);
    return is_sent;
}

static int receive_byte(int connection)
{
    unsigned char byte;
    long size;

    /* A peer that closes with a signal unread gives this error once, ahead of its last packet. */
    while ((size = recv(connection, &byte, 1, 0)) < 0 && (errno == EINTR || errno == ECONNRESET))
        continue;
    return size == 1 ? byte : -1;
}

static void send_byte(int connection, int byte)
{
    send(connection, &(unsigned char){(unsigned char)byte}, 1, MSG_NOSIGNAL);
}

/* One that the caller ignores, as nohup does, stays ignored. */
static int take_signals(sigset_t *before)
{
    struct sigaction action;
    sigset_t signals;

    sigemptyset(&signals);
    for (size_t i = 0; i < sizeof PASSED_ON / sizeof *PASSED_ON; i++)
        if (sigaction(PASSED_ON[i], NULL, &action) == 0 && action.sa_handler != SIG_IGN)
            sigaddset(&signals, PASSED_ON[i]);
    int fd = signalfd(-1, &signals, SFD_CLOEXEC);
    if (fd >= 0)
        sigprocmask(SIG_BLOCK, &signals, before);
    return fd;
}

/* Returns on SIGCONT, or at once if no shell could send one. */
static void stop_self(void)
{
    sigset_t stop;

    sigemptyset(&stop);
    sigaddset(&stop, SIGTSTP);
    raise(SIGTSTP);
    sigprocmask(SIG_UNBLOCK, &stop, NULL);
    sigprocmask(SIG_BLOCK, &stop, NULL);
}

static void pass_signals_on(int connection, int signals)
{
    struct pollfd watched[] = {{connection, POLLIN, 0}, {signals, POLLIN, 0}};
    struct signalfd_siginfo info;

    send_byte(connection, SBX_CALL_START);
    while (TEMP_FAILURE_RETRY(poll(watched, 2, -1)) > 0 && !watched[0].revents &&
           read(signals, &info, sizeof info) == sizeof info) {
        send_byte(connection, (int)info.ssi_signo);
        if (info.ssi_signo == SIGTSTP) {
            stop_self();
            send_byte(connection, SIGCONT);
        }
    }
}

static int receive_status(int connection)
{
    int status = receive_byte(connection) == SBX_CALL_ENDED ? receive_byte(connection) : -1;

    return status < 0 ? 128 + SIGKILL : status; /* the command has ended with its session */
}

void call_session(char **words)
{
    const char *name = session_named_in(words);
    sigset_t mask;

    if (!name || !name[0] || strchr(name, '/') || strlen(name) > LONGEST_NAME || !can_pass_streams())
        return;
    int connection = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0), signals;
    if (connection < 0)
        return;
    if (connect_to(connection, name) && greet(connection) && send_call(connection, words) &&
        receive_byte(connection) == SBX_CALL_START && (signals = take_signals(&mask)) >= 0) {
        pass_signals_on(connection, signals);
        sigprocmask(SIG_SETMASK, &mask, NULL);
        _exit(receive_status(connection));
    }
    close(connection);
}
