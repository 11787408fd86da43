/* Ways to make a descriptor that libc, or some builds of Python, do not offer. */
#include "core/core.h"
#include "core/syscalls.h"

#include <fcntl.h>
#include <sys/eventfd.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

enum { RESOLVE_WITHOUT_SYMLINKS = 0x04, MEMFD_CLOEXEC = 1, PIDFD_SEND_SIGNAL = 424 };

int sbx_open_exact(const char *path, int flags)
{
    struct {
        uint64_t flags, mode, resolve;
    } how = {(uint64_t)(flags | O_CLOEXEC), flags & O_CREAT ? 0666 : 0, RESOLVE_WITHOUT_SYMLINKS};

    return (int)syscall(NR_OPENAT2, AT_FDCWD, path, &how, sizeof how);
}

int sbx_pidfd_open(int pid)
{
    return (int)syscall(NR_PIDFD_OPEN, pid, 0);
}

int sbx_memfd(const char *name)
{
    return (int)syscall(SYS_memfd_create, name, MEMFD_CLOEXEC);
}

int sbx_eventfd(void)
{
    return eventfd(0, EFD_CLOEXEC);
}

int sbx_signal_process(int process, int signal)
{
    return (int)syscall(PIDFD_SEND_SIGNAL, process, signal, NULL, 0);
}

int sbx_stream_kind(int fd)
{
    int flags = fcntl(fd, F_GETFD);
    struct stat status;

    if (flags < 0 || fstat(fd, &status) < 0)
        return -1;
    return (S_ISDIR(status.st_mode) ? SBX_IS_FOLDER : 0) |
           (S_ISCHR(status.st_mode) && status.st_rdev == makedev(1, 3) ? SBX_IS_NULL : 0) |
           (flags & FD_CLOEXEC ? SBX_IS_CLOSED_ON_EXEC : 0);
}
