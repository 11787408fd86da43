/* Tell whether the other end of a session's socket is inside some sandbox that we are not in.
 *
 * A view hides the socket, but other backends cannot, so each end looks at the other. This look goes
 * by a pid, which can be reused. So the owner also asks for a secret that it keeps in a descriptor:
 * the kernel shows /proc/PID/fd to no process in a Landlock domain or a user namespace of its own. */
#include "core/core.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#define COUNT(array) (sizeof(array) / sizeof *(array))
#define STAGE_TWO "pysbx-stage-two"
#define OUR_MEMORY_FILE "/memfd:pysbx "

static const char *const FIELDS[] = {"NoNewPrivs:", "Seccomp:", "Seccomp_filters:"};
static const char *const NAMESPACES[] = {"ns/user", "ns/pid"};

struct confinement {
    long fields[COUNT(FIELDS)];
    char namespaces[COUNT(NAMESPACES)][64];
    long stage_two;
};

struct path {
    char text[64];
};

static struct path in_proc(long pid, const char *name)
{
    struct path path;

    snprintf(path.text, sizeof path.text, "/proc/%ld/%s", pid, name);
    return path;
}

static bool read_start(struct path path, char *text, size_t capacity)
{
    int fd = open(path.text, O_RDONLY | O_CLOEXEC);
    ssize_t length = fd < 0 ? -1 : read(fd, text, capacity - 1);

    if (fd >= 0)
        close(fd);
    text[length < 0 ? 0 : length] = '\0';
    return length >= 0;
}

/* Returns the nearest stage two that a process is or descends from, or 0. This is all that marks a
 * command of the backend that has no walls. /proc may hide the ancestors of other users. */
static long stage_two_above(long pid)
{
    char text[4096];

    while (pid > 0 && read_start(in_proc(pid, "cmdline"), text, sizeof text)) {
        size_t length = strlen(text), wanted = strlen(STAGE_TWO);
        if (length >= wanted && strcmp(text + length - wanted, STAGE_TWO) == 0)
            return pid;
        /* "pid (name) S parent ...", where the process chooses its name, brackets and all. */
        const char *end = read_start(in_proc(pid, "stat"), text, 256) ? strrchr(text, ')') : NULL;
        pid = end && strlen(end) > 4 ? atol(end + 4) : 0;
    }
    return 0;
}

static bool look_at(long pid, struct confinement *found)
{
    FILE *status = fopen(in_proc(pid, "status").text, "re");
    char *line = NULL;
    size_t capacity = 0;

    memset(found, 0, sizeof *found);
    if (!status)
        return false;
    while (getline(&line, &capacity, status) > 0)
        for (size_t i = 0; i < COUNT(FIELDS); i++)
            if (strncmp(line, FIELDS[i], strlen(FIELDS[i])) == 0)
                found->fields[i] = atol(line + strlen(FIELDS[i]));
    bool is_whole = feof(status);
    free(line);
    fclose(status);
    for (size_t i = 0; i < COUNT(NAMESPACES); i++)
        is_whole &= readlink(in_proc(pid, NAMESPACES[i]).text, found->namespaces[i],
                             sizeof *found->namespaces) > 0;
    found->stage_two = stage_two_above(pid);
    return is_whole;
}

int sbx_equal_peer(int connection)
{
    struct ucred peer;
    socklen_t size = sizeof peer;
    struct confinement theirs, ours;

    if (getsockopt(connection, SOL_SOCKET, SO_PEERCRED, &peer, &size) < 0)
        return -1;
    if (peer.uid == geteuid() && look_at(peer.pid, &theirs) && look_at(getpid(), &ours) &&
        memcmp(&theirs, &ours, sizeof ours) == 0)
        return peer.pid;
    errno = EPERM;
    return -1;
}

/* An impostor may name any descriptor, so only a memory file of pysbx's is read. */
static bool read_secrets(int owner, int descriptor, unsigned char secrets[2][SBX_SECRET_BYTES])
{
    char name[24], link[sizeof OUR_MEMORY_FILE] = "";
    struct stat file;

    snprintf(name, sizeof name, "fd/%d", descriptor);
    struct path path = in_proc(owner, name);
    if (readlink(path.text, link, sizeof link - 1) < 0 || strcmp(link, OUR_MEMORY_FILE) != 0)
        return false;
    int fd = open(path.text, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    bool is_read = fd >= 0 && fstat(fd, &file) == 0 && file.st_size == 2 * SBX_SECRET_BYTES &&
                   read(fd, secrets, 2 * SBX_SECRET_BYTES) == 2 * SBX_SECRET_BYTES;
    if (fd >= 0)
        close(fd);
    return is_read;
}

int sbx_answer_hello(int connection, const void *packet, size_t size)
{
    struct sbx_hello hello = {0};
    unsigned char secrets[2][SBX_SECRET_BYTES];

    memcpy(&hello, packet, size < sizeof hello ? size : sizeof hello);
    errno = EPROTO;
    if (hello.format != SBX_SESSION_FORMAT)
        return -1;
    int owner = sbx_equal_peer(connection);
    if (owner < 0 || !read_secrets(owner, hello.descriptor, secrets) ||
        memcmp(secrets[0], hello.proof, SBX_SECRET_BYTES) != 0) {
        errno = EPERM;
        return -1;
    }
    return send(connection, secrets[1], SBX_SECRET_BYTES, MSG_NOSIGNAL) < 0 ? -1 : owner;
}
