/* Landlock's three calls. Which rights to handle and grant is decided in Python. The structures
 * are declared here because a build host's headers may be older than the kernel that runs us. */
#include "core/core.h"
#include "core/syscalls.h"

#include <sys/stat.h>

enum { CREATE_RULESET_VERSION = 1, RULE_PATH_BENEATH = 1, RESTRICT_SELF_TSYNC = 1 << 3 };

/* EXECUTE, WRITE_FILE, READ_FILE, TRUNCATE, IOCTL_DEV and RESOLVE_UNIX. The kernel rejects any
 * other right on something that is not a folder. */
static const uint64_t FILE_RIGHTS = 1 << 0 | 1 << 1 | 1 << 2 | 1 << 14 | 1 << 15 | 1 << 16;

struct ruleset_attributes {
    uint64_t handled_fs, handled_net, scoped;
};

struct __attribute__((packed)) path_beneath {
    uint64_t rights;
    int32_t fd;
};

int sbx_landlock_abi(void)
{
    return (int)syscall(NR_LANDLOCK_CREATE_RULESET, NULL, 0, CREATE_RULESET_VERSION);
}

int sbx_landlock_create(uint64_t handled, uint64_t scoped)
{
    struct ruleset_attributes attributes = {.handled_fs = handled, .scoped = scoped};

    return (int)syscall(NR_LANDLOCK_CREATE_RULESET, &attributes, sizeof attributes, 0);
}

int sbx_landlock_grant(int ruleset, int fd, uint64_t rights)
{
    struct stat status;

    if (fstat(fd, &status) < 0)
        return -1;
    struct path_beneath rule = {S_ISDIR(status.st_mode) ? rights : rights & FILE_RIGHTS, fd};
    if (rule.rights == 0)
        return 0;
    return (int)syscall(NR_LANDLOCK_ADD_RULE, ruleset, RULE_PATH_BENEATH, &rule, 0);
}

int sbx_landlock_enforce(int ruleset, bool all_threads)
{
    return (int)syscall(NR_LANDLOCK_RESTRICT_SELF, ruleset, all_threads ? RESTRICT_SELF_TSYNC : 0);
}
