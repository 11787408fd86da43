/* Ways to make a descriptor that libc, or some builds of Python, do not offer. */
#include "core/core.h"
#include "core/syscalls.h"

#include <fcntl.h>
#include <sys/eventfd.h>

enum { RESOLVE_WITHOUT_SYMLINKS = 0x04, MEMFD_CLOEXEC = 1 };

int sbx_open_exact(const char *path, int flags)
{
    struct {
        uint64_t flags, mode, resolve;
    } how = {(uint64_t)(flags | O_CLOEXEC), flags & O_CREAT ? 0666 : 0, RESOLVE_WITHOUT_SYMLINKS};

    return (int)syscall(NR_OPENAT2, AT_FDCWD, path, &how, sizeof how);
}

int sbx_pidfd_of_self(void)
{
    return (int)syscall(NR_PIDFD_OPEN, getpid(), 0);
}

int sbx_memfd(const char *name)
{
    return (int)syscall(SYS_memfd_create, name, MEMFD_CLOEXEC);
}

int sbx_eventfd(void)
{
    return eventfd(0, EFD_CLOEXEC);
}
