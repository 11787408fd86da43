#include "stage_two/caller.h"

#include "core/syscalls.h"
#include "stage_two/channel.h"
#include "stage_two/tree.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/openat2.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/uio.h>

enum { PIDFD_OF_THREAD = O_EXCL }; /* from Linux 6.9 */
enum { SMALLEST_PAGE = 4096 };
static const uint64_t WITHOUT_TAG = UINT64_MAX >> 8; /* a pointer's top byte is free on aarch64 */

static int (*copy_socket)(pid_t thread, int fd);

void do_without_pidfd_getfd(int (*copy)(pid_t thread, int fd))
{
    copy_socket = copy;
}

bool can_read_callers(void)
{
    AUTO_CLOSE int pidfd = sbx_pidfd_open(getpid());
    struct caller self = {getpid(), getpid(), pidfd};
    AUTO_CLOSE int fd = open_descriptor_of(&self, SBX_CHANNEL_FD);
    struct address original = {0}, copy;

    /* We are not dumpable, so we cannot try /proc/PID/mem on ourselves. */
    return fd >= 0 && (copy_socket || copy_address(&self, (uintptr_t)&original, 1, &copy) == 0) &&
           access("/proc/self/fd", F_OK) == 0;
}

int process_status(pid_t pid, const char *field)
{
    char path[32], label[16], text[1024] = {0};

    snprintf(path, sizeof path, "/proc/%d/status", pid);
    int length = snprintf(label, sizeof label, "\n%s:", field);
    AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC);
    const char *line = fd >= 0 && read(fd, text, sizeof text - 1) > 0 ? strstr(text, label) : NULL;
    return line ? atoi(line + length) : -1;
}

static struct caller open_caller(pid_t thread)
{
    pid_t owner = thread;
    long pidfd = syscall(NR_PIDFD_OPEN, thread, 0);

    if (pidfd < 0)
        pidfd = syscall(NR_PIDFD_OPEN, thread, PIDFD_OF_THREAD);
    if (pidfd < 0)
        pidfd = syscall(NR_PIDFD_OPEN, owner = process_status(thread, "Tgid"), 0);
    return (struct caller){thread, owner, (int)pidfd};
}

static bool is_still(const struct caller *caller, pid_t thread)
{
    return caller->thread == thread &&
           (caller->owner == thread || is_thread_of(caller->owner, thread)) &&
           syscall(SYS_pidfd_send_signal, caller->pidfd, 0, NULL, 0) == 0;
}

/* A new pidfd costs as much as the rest of a connect, so the latest few are kept. */
struct caller find_caller(pid_t thread)
{
    static struct caller recent[8];
    struct caller *caller = &recent[(size_t)thread % (sizeof recent / sizeof *recent)];

    if (!is_still(caller, thread)) {
        if (caller->thread)
            close_if_open(&caller->pidfd);
        *caller = open_caller(thread);
    }
    return *caller;
}

int copy_descriptor(const struct caller *caller, int fd)
{
    if (copy_socket)
        return copy_socket(caller->thread, fd);
    return (int)syscall(SYS_pidfd_getfd, caller->pidfd, fd, 0);
}

/* Docker 20.10 refuses process_vm_readv too. */
static int copy_through_proc(pid_t thread, uint64_t pointer, void *bytes, size_t size)
{
    char path[32];

    snprintf(path, sizeof path, "/proc/%d/mem", thread);
    AUTO_CLOSE int memory = open(path, O_RDONLY | O_CLOEXEC);
    if (memory < 0)
        return -1;
    bool is_whole = pread(memory, bytes, size, (off_t)(pointer & WITHOUT_TAG)) == (ssize_t)size;
    errno = EFAULT;
    return is_whole ? 0 : -1;
}

int copy_memory(const struct caller *caller, uint64_t pointer, void *bytes, size_t size)
{
    struct iovec ours = {bytes, size}, theirs = {(void *)pointer, size};

    if (copy_socket)
        return copy_through_proc(caller->thread, pointer, bytes, size);
    errno = EFAULT; /* if only a part can be read */
    return process_vm_readv(caller->thread, &ours, 1, &theirs, 1, 0) == (ssize_t)size ? 0 : -1;
}

/* It reads a page at a time, since the one after the text may not be there. */
int copy_text(const struct caller *caller, uint64_t pointer, char *text, size_t capacity)
{
    for (size_t done = 0, step; done < capacity; done += step) {
        step = SMALLEST_PAGE - (pointer + done) % SMALLEST_PAGE;
        step = step < capacity - done ? step : capacity - done;
        if (copy_memory(caller, pointer + done, text + done, step) < 0)
            return -1;
        if (memchr(text + done, '\0', step))
            return 0;
    }
    errno = ENAMETOOLONG;
    return -1;
}

int copy_address(const struct caller *caller, uint64_t pointer, int length, struct address *address)
{
    memset(address, 0, sizeof *address);
    address->length = (socklen_t)length;
    errno = EINVAL;
    if (address->length > sizeof address->bytes)
        return -1;
    return copy_memory(caller, pointer, address->bytes, address->length);
}

/* Moves `path` past `start` and the slashes after it, if it begins with those whole components. */
static bool skip(const char **path, const char *start)
{
    size_t length = strlen(start);

    if (strncmp(*path, start, length) != 0 || ((*path)[length] != '/' && (*path)[length] != '\0'))
        return false;
    *path += length + strspn(*path + length, "/");
    return true;
}

/* Moves `path` past a number, and returns it. Returns -1 if no number is there. */
static int skip_number(const char **path)
{
    char digits[10];

    return sscanf(*path, "%9[0-9]", digits) == 1 && skip(path, digits) ? atoi(digits) : -1;
}

static bool skip_own_entry_of_proc(const struct caller *caller, const char **path)
{
    return skip(path, "/proc") &&
           (skip(path, "self") || skip(path, "thread-self") ||
            is_thread_of(skip_number(path), caller->thread));
}

static int open_directory_of(const struct caller *caller)
{
    char link[32];

    snprintf(link, sizeof link, "/proc/%d/cwd", caller->thread);
    return open(link, O_PATH | O_CLOEXEC);
}

int open_descriptor_of(const struct caller *caller, int fd)
{
    char link[48];

    snprintf(link, sizeof link, "/proc/%d/fd/%d", caller->thread, fd);
    int copy = copy_socket ? open(link, O_PATH | O_CLOEXEC) : copy_descriptor(caller, fd);
    errno = EBADF;
    return copy;
}

static int open_link_to_descriptor(const struct caller *caller, const char **path)
{
    int copy = open_descriptor_of(caller, skip_number(path));

    errno = ENOENT;
    return copy;
}

/* Opens the place where `path` starts, and leaves the rest in it. Programs go through their own
 * entry of /proc to fit a long path into an address, and here "self" would be stage two. */
static int open_start(const struct caller *caller, int start, const char **path)
{
    const char *rest = *path;
    bool is_own = skip_own_entry_of_proc(caller, &rest);

    if (**path != '/')
        return start == AT_FDCWD ? open_directory_of(caller) : open_descriptor_of(caller, start);
    if (is_own && skip(&rest, "cwd")) {
        *path = rest;
        return open_directory_of(caller);
    }
    if (is_own && skip(&rest, "fd")) {
        *path = rest;
        return open_link_to_descriptor(caller, path);
    }
    if (is_own && skip(&rest, "root"))
        *path = rest;
    else if (skip(path, "/dev/fd"))
        return open_link_to_descriptor(caller, path);
    return open("/", O_PATH | O_CLOEXEC);
}

int open_from(const struct caller *caller, int start, const char *path, bool follows_last)
{
    /* Any other link of /proc could lead through our own descriptors, out of the view. */
    struct open_how how = {.flags = O_PATH | O_CLOEXEC, .resolve = RESOLVE_NO_MAGICLINKS};
    AUTO_CLOSE int folder = open_start(caller, start, &path);

    how.flags |= follows_last ? 0 : O_NOFOLLOW;
    if (folder < 0)
        return -1;
    if (*path == '\0')
        return fcntl(folder, F_DUPFD_CLOEXEC, 0);
    return (int)syscall(NR_OPENAT2, folder, path, &how, sizeof how);
}

int open_as_caller(const struct caller *caller, const char *path)
{
    return open_from(caller, AT_FDCWD, path, true);
}
