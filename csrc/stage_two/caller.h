/* Reading what a waiting call names: its descriptors, its address and its paths. */
#pragma once

#include "core/core.h"

#include <sys/socket.h>
#include <sys/un.h>

struct caller {
    pid_t thread, owner; /* `owner` is what the pidfd stands for: the thread, or its process */
    int pidfd;
};

/* Our own copy, which the command cannot change. It is followed by zeros. */
struct address {
    union {
        struct sockaddr any;
        struct sockaddr_un local;
        char bytes[sizeof(struct sockaddr_storage)];
    };
    socklen_t length;
};

/* From now on copy_descriptor uses this, which knows only some of the caller's sockets, and all
 * else is read through /proc. */
void do_without_pidfd_getfd(int (*copy)(pid_t thread, int fd));

/* False where a container's filter refuses the calls that this takes, or /proc is empty. */
bool can_read_callers(void);

/* The result holds until the next call. On failure its `pidfd` is -1, and then each function below
 * fails too, with -1 and errno. */
struct caller find_caller(pid_t thread);

int copy_descriptor(const struct caller *caller, int fd);
int copy_address(const struct caller *caller, uint64_t pointer, int length, struct address *address);
int copy_memory(const struct caller *caller, uint64_t pointer, void *bytes, size_t size);
int copy_text(const struct caller *caller, uint64_t pointer, char *text, size_t capacity);

/* Returns a descriptor of the file behind one of the caller's. */
int open_descriptor_of(const struct caller *caller, int fd);

/* Returns a descriptor of what `path` means to the caller. `start` is its descriptor, or AT_FDCWD. */
int open_from(const struct caller *caller, int start, const char *path, bool follows_last);
int open_as_caller(const struct caller *caller, const char *path);

/* Returns a number from /proc/PID/status, such as that of "Tgid", or -1. */
int process_status(pid_t pid, const char *field);
