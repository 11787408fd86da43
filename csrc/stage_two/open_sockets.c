/* A socket file is known by its inode, since the command can give any file in /tmp any name. An
 * inode's number is used again once the file has gone, so each file is held open while it counts.
 *
 * The supervisors of a warm sandbox must know each other's sockets. Each one locks a byte of a shared
 * memory file for every file that it holds. The kernel lifts those locks if the supervisor is killed,
 * so that no number outlasts its file. */
#include "stage_two/open_sockets.h"

#include "core/syscalls.h"
#include "stage_two/channel.h"
#include "stage_two/tree.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/time.h>
#include <time.h>
#include <unistd.h>

/* This byte is locked from a socket's first listen until it counts, and by whoever looks one up. */
enum { TURN = 0 };

enum { LONGEST_WAIT_US = 20000, SPARE_DESCRIPTORS = 16 };

static int ledger;
static pid_t first_process;
static struct {
    int *files;
    size_t count, capacity;
} claimed;

/* Returns the byte that stands for a file, which two files share by a chance of 1 in 2^62. */
static off_t byte_of(int file)
{
    struct stat status;

    if (fstat(file, &status) < 0)
        return -1;
    uint64_t mixed = status.st_ino * 0x9E3779B97F4A7C15u + status.st_dev * 0xC2B2AE3D27D4EB4Fu;
    return (off_t)(mixed >> 2) + 1;
}

static int lock(int command, short type, off_t byte)
{
    struct flock range = {.l_type = type, .l_start = byte, .l_len = 1};

    return TEMP_FAILURE_RETRY(fcntl(ledger, command, &range)) < 0 ? -1 : range.l_type;
}

void prepare_open_sockets(const struct records *setup)
{
    first_process = getpid();
    ledger = (int)must(sbx_memfd("sockets"), "make the list of sockets", NULL);
    FOR_EACH(grant, setup, GRANT_SOCKET) {
        /* It stays open. Unlike a supervisor's lock, this one is shared with every fork. */
        int file = (int)must(sbx_open_exact(grant->text, O_PATH), "open", grant->text);
        must(lock(F_OFD_SETLK, F_RDLCK, byte_of(file)), "grant the socket", grant->text);
    }
}

bool is_open_file(int file)
{
    off_t byte = byte_of(file);

    lock(F_SETLKW, F_WRLCK, TURN);
    /* Each way of asking overlooks the locks that were set in the same way, by the asker. */
    bool is_open = lock(F_OFD_GETLK, F_WRLCK, byte) == F_RDLCK ||
                   lock(F_GETLK, F_WRLCK, byte) == F_RDLCK;
    lock(F_SETLK, F_UNLCK, TURN);
    return is_open;
}

struct address address_of(int file)
{
    struct address address = {.local.sun_family = AF_UNIX, .length = sizeof address.local};

    snprintf(address.local.sun_path, sizeof address.local.sun_path, "/proc/self/fd/%d", file);
    return address;
}

int socket_option(int socket, int name)
{
    int value;

    return getsockopt(socket, SOL_SOCKET, name, &value, &(socklen_t){sizeof value}) < 0 ? -1 : value;
}

uint64_t cookie_of(int socket)
{
    uint64_t cookie = 0;

    getsockopt(socket, SOL_SOCKET, SO_COOKIE, &cookie, &(socklen_t){sizeof cookie});
    return cookie;
}

uint64_t now_us(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000000 + (uint64_t)now.tv_nsec / 1000;
}

void cut_waits_short(bool on)
{
    struct timeval period = {.tv_usec = on ? LONGEST_WAIT_US : 0};

    setitimer(ITIMER_REAL, &(struct itimerval){period, period}, NULL);
}

/* The kernel looks at the server first, and only then finds that one of a pair cannot connect. */
int knock(const struct address *address, int type)
{
    int pair[2], kind = type == SOCK_SEQPACKET ? type : SOCK_STREAM;

    if (socketpair(AF_UNIX, kind | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, pair) < 0)
        return errno;
    int error = connect(pair[0], &address->any, address->length) < 0 ? errno : 0;
    close(pair[0]);
    close(pair[1]);
    return error == EISCONN || error == EAGAIN || error == EPROTOTYPE ? 0 : error;
}

static void release_dead_files(void)
{
    for (size_t i = claimed.count; i-- > 0;) {
        struct address address = address_of(claimed.files[i]);

        if (knock(&address, SOCK_STREAM) == ECONNREFUSED &&
            lock(F_SETLK, F_UNLCK, byte_of(claimed.files[i])) >= 0) {
            close(claimed.files[i]);
            claimed.files[i] = claimed.files[--claimed.count];
        }
    }
}

static bool make_room(void)
{
    if (claimed.count < claimed.capacity)
        return true;
    release_dead_files();
    size_t capacity = claimed.count + claimed.count / 4 + 16;
    int *files = realloc(claimed.files, capacity * sizeof *files);
    if (files) {
        claimed.files = files;
        claimed.capacity = capacity;
    }
    return files != NULL;
}

static void drop_first_connection(int server)
{
    int was_nonblocking = (fcntl(server, F_GETFL) & O_NONBLOCK) != 0;

    ioctl(server, FIONBIO, &(int){1});
    cut_waits_short(true);
    close_if_open(&(int){accept4(server, NULL, NULL, SOCK_CLOEXEC)});
    cut_waits_short(false);
    ioctl(server, FIONBIO, &was_nonblocking);
}

/* The command may have moved a socket of the host's to its own socket's name, and the kernel does
 * not say which file a socket is bound to. It does tell a client who made the server listen. So we
 * listen, and connect once. Knocking first keeps that connection from a running server. */
static bool listens_at(int server, int file)
{
    struct address address = address_of(file);
    int type = socket_option(server, SO_TYPE);
    AUTO_CLOSE int client = socket(AF_UNIX, type | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    struct ucred peer = {0};

    /* This queue holds one connection. If ours gets in, it is the one to drop. */
    if (knock(&address, type) != ECONNREFUSED || listen(server, 0) < 0)
        return false;
    if (connect(client, &address.any, address.length) == 0)
        drop_first_connection(server);
    else if (errno != EAGAIN || listen(server, SOMAXCONN) < 0 ||
             connect(client, &address.any, address.length) < 0)
        return false;
    getsockopt(client, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof peer});
    return peer.pid == getpid();
}

void claim_file(int socket, int file)
{
    int held = make_room() ? fcntl(file, F_DUPFD_CLOEXEC, 0) : -1;

    lock(F_SETLKW, F_WRLCK, TURN);
    /* The supervisor needs a few descriptors to find the processes that it must end. */
    if (held >= 0 && held + SPARE_DESCRIPTORS < getdtablesize() && listens_at(socket, held) &&
        lock(F_SETLK, F_RDLCK, byte_of(held)) >= 0)
        claimed.files[claimed.count++] = held;
    else
        close_if_open(&held);
    lock(F_SETLK, F_UNLCK, TURN);
}

static bool is_bound_to(int socket, const struct address *address, int type)
{
    struct address name = {.length = sizeof name.bytes};

    return getsockname(socket, &name.any, &name.length) == 0 && name.length == address->length &&
           memcmp(name.bytes, address->bytes, name.length) == 0 &&
           socket_option(socket, SO_TYPE) == type && socket_option(socket, SO_ACCEPTCONN) == 1;
}

static int copy_bound_socket(pid_t pid, const struct address *address, int type)
{
    struct caller holder = find_caller(pid);

    for (int fd = 0, end = process_status(pid, "FDSize"); fd < end; fd++) {
        int copy = copy_descriptor(&holder, fd);

        if (copy < 0 && errno != EBADF)
            break;
        if (copy >= 0 && is_bound_to(copy, address, type))
            return copy;
        close_if_open(&copy);
    }
    return -1;
}

/* Closing a copy of the ledger would lift our locks, so its holders must not be searched. */
static bool is_stage_two(pid_t pid)
{
    bool is_warm = getpid() != first_process;

    return pid == first_process || (is_warm && process_status(pid, "PPid") == first_process);
}

int hold_own_abstract(const struct address *address, int type)
{
    struct pids pids = find_descendants(first_process);
    int socket = -1;

    for (size_t i = 0; i < pids.count && socket < 0; i++)
        if (!is_stage_two(pids.items[i]))
            socket = copy_bound_socket(pids.items[i], address, type);
    free(pids.items);
    return socket;
}
