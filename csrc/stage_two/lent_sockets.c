/* A container refuses pidfd_getfd, by which the connector gets at a caller's socket. So we make each
 * socket ourselves, hand it in, and keep a copy until it is connected or listens. The command keeps
 * the very socket that it began with, and so its options, duplicates and epoll entries too.
 *
 * Nothing tells us when the command closes one before that. We look for it among the descriptors of
 * its processes: soon if it holds a port, and otherwise when many have gathered. */
#include "stage_two/lent_sockets.h"

#include "core/syscalls.h"
#include "stage_two/channel.h"
#include "stage_two/denials.h"
#include "stage_two/open_sockets.h"
#include "stage_two/own_servers.h"
#include "stage_two/tree.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/stat.h>

#define ADD_DESCRIPTOR _IOW('!', 3, struct added_descriptor)
enum { AND_ANSWER = 2 }; /* from Linux 5.14 */
enum { SHORTEST_PAUSE_US = 2000, LONGEST_PAUSE_US = 500000, SPARE_DESCRIPTORS = 32 };

struct added_descriptor {
    uint64_t call;
    uint32_t flags, ours, theirs, their_flags;
};

struct loan {
    int socket;
    ino_t inode;
    uint64_t cookie;
    pid_t holder; /* where it was seen last, and under which number */
    int number;
    uint64_t watched_since, due; /* or 0 */
    bool may_be_asked_again, is_missing;
};

static struct {
    struct loan *items;
    size_t count, capacity;
} loans;

#define FOR_EACH_LOAN(loan)                                                                     \
    for (struct loan *loan = loans.items; loan && loan < loans.items + loans.count; loan++)

/* Returns the inode of the socket behind a link of /proc, or 0 and errno. */
static ino_t socket_at(int folder, const char *link)
{
    char text[40] = {0};
    unsigned long inode = 0;

    if (readlinkat(folder, link, text, sizeof text - 1) < 0)
        errno = errno == ENOENT ? EBADF : errno;
    else if (sscanf(text, "socket:[%lu]", &inode) != 1)
        errno = ENOTSOCK;
    return inode;
}

static ino_t socket_of(pid_t thread, int fd)
{
    char link[48];

    snprintf(link, sizeof link, "/proc/%d/fd/%d", thread, fd);
    return socket_at(AT_FDCWD, link);
}

static void look_in(pid_t pid)
{
    char path[32];

    snprintf(path, sizeof path, "/proc/%d/fd", pid);
    DIR *folder = opendir(path);
    for (struct dirent *entry; folder && (entry = readdir(folder));) {
        ino_t inode = socket_at(dirfd(folder), entry->d_name);

        FOR_EACH_LOAN(loan) {
            if (loan->is_missing && loan->inode == inode) {
                loan->is_missing = false;
                loan->holder = pid;
                loan->number = atoi(entry->d_name);
            }
        }
    }
    if (folder)
        closedir(folder);
}

static void let_go(struct loan *loan)
{
    close(loan->socket);
    *loan = loans.items[--loans.count];
}

static bool note_if_missing(struct loan *loan)
{
    return loan->is_missing = socket_of(loan->holder, loan->number) != loan->inode;
}

/* A socket may have moved, by dup or by fork, so every process is searched before one goes. */
static void let_the_missing_go(void)
{
    struct pids below = find_descendants(getpid());

    for (size_t i = 1; i < below.count; i++)
        look_in(below.items[i]);
    free(below.items);
    for (size_t i = loans.count; i-- > 0;)
        if (loans.items[i].is_missing)
            let_go(&loans.items[i]);
}

static bool needs_us_no_more(const struct loan *loan)
{
    struct address peer = {.length = sizeof peer.bytes};

    if (loan->may_be_asked_again)
        return false;
    if (socket_option(loan->socket, SO_DOMAIN) == AF_NETLINK)
        return true;
    return socket_option(loan->socket, SO_TYPE) != SOCK_DGRAM &&
           (socket_option(loan->socket, SO_ACCEPTCONN) == 1 ||
            getpeername(loan->socket, &peer.any, &peer.length) == 0);
}

uint64_t sweep_lent_sockets(bool all)
{
    uint64_t now = loans.count ? now_us() : 0, next = 0;
    bool misses_some = false;

    for (size_t i = loans.count; i-- > 0;) {
        struct loan *loan = &loans.items[i];
        uint64_t pause = SHORTEST_PAUSE_US + (now - loan->watched_since) / 16;

        if (loan->due && (all || loan->due <= now)) {
            if (needs_us_no_more(loan)) {
                let_go(loan);
                continue;
            }
            misses_some |= note_if_missing(loan);
            loan->due = now + (pause < LONGEST_PAUSE_US ? pause : LONGEST_PAUSE_US);
        }
        if (loan->due && (!next || loan->due < next))
            next = loan->due;
    }
    if (misses_some)
        let_the_missing_go();
    return next;
}

void watch_lent_socket(uint64_t cookie, bool is_told)
{
    FOR_EACH_LOAN(loan) {
        if (loan->cookie != cookie)
            continue;
        loan->may_be_asked_again = !is_told;
        loan->watched_since = now_us();
        loan->due = loan->watched_since + SHORTEST_PAUSE_US;
        if (needs_us_no_more(loan))
            let_go(loan);
        return;
    }
}

int copy_lent_socket(pid_t thread, int fd)
{
    ino_t inode = socket_of(thread, fd);

    if (!inode)
        return -1;
    FOR_EACH_LOAN(loan)
        if (loan->inode == inode)
            return fcntl(loan->socket, F_DUPFD_CLOEXEC, 0);
    errno = EISCONN;
    return -1;
}

static void let_the_closed_go(void)
{
    FOR_EACH_LOAN(loan)
        note_if_missing(loan);
    let_the_missing_go();
}

/* Returns 0 or an errno. The supervisor needs a few descriptors to find what it must end. */
static int make_room(void)
{
    size_t most = (size_t)getdtablesize() / 2;

    if (loans.count < loans.capacity && loans.count + SPARE_DESCRIPTORS < most)
        return 0;
    if (loans.count)
        let_the_closed_go();
    size_t capacity = loans.count * 2 + 64;
    struct loan *items = realloc(loans.items, capacity * sizeof *items);
    if (!items)
        return ENOMEM;
    loans.items = items;
    loans.capacity = capacity;
    return loans.count + SPARE_DESCRIPTORS < most ? 0 : EMFILE;
}

static int hand_in(int listener, const struct seccomp_notif *call, const struct records *setup)
{
    int family = (int)call->data.args[0], type = (int)call->data.args[1], error = make_room();
    struct stat status;

    if (error)
        return error;
    AUTO_CLOSE int made = socket(family, type | SOCK_CLOEXEC, (int)call->data.args[2]);
    if (made < 0 || fstat(made, &status) < 0)
        return errno;
    if (find_record(setup, SHARED_LOOPBACK) && (error = keep_to_loopback(made)))
        return error;
    struct added_descriptor added = {
        call->id, AND_ANSWER, (uint32_t)made, 0, type & SOCK_CLOEXEC ? O_CLOEXEC : 0};
    int number = ioctl(listener, ADD_DESCRIPTOR, &added);
    if (number < 0)
        return errno;
    loans.items[loans.count++] = (struct loan){
        made, status.st_ino, cookie_of(made), (pid_t)call->pid, number, 0, 0, false, false};
    made = -1;
    return 0;
}

bool lend_socket(int listener, const struct seccomp_notif *call, const struct records *setup)
{
    if (call->data.nr != SYS_socket)
        return false;
    int error = hand_in(listener, call, setup);
    if (error)
        answer_call(listener, call, error);
    return true;
}
