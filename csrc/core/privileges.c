/* The one-way steps by which a process gives up power. */
#include "core/privileges.h"

#include "core/core.h"
#include "core/syscalls.h"

#include <errno.h>
#include <linux/capability.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/resource.h>

int sbx_holds_capabilities(void)
{
    struct __user_cap_header_struct header = {_LINUX_CAPABILITY_VERSION_3, 0};
    struct __user_cap_data_struct sets[2] = {{0}};

    if (syscall(SYS_capget, &header, sets) < 0)
        return -1;
    return (sets[0].effective | sets[0].permitted | sets[0].inheritable | sets[1].effective |
            sets[1].permitted | sets[1].inheritable) != 0;
}

int drop_capabilities_but(int capability)
{
    struct __user_cap_header_struct header = {_LINUX_CAPABILITY_VERSION_3, 0};
    struct __user_cap_data_struct held[2] = {{0}};

    /* EINVAL marks the last capability. EPERM means no CAP_SETPCAP, as for any ordinary user,
     * and then no_new_privs is what keeps the bounding set out of reach. */
    for (unsigned long each = 0; prctl(PR_CAPBSET_DROP, each, 0, 0, 0) == 0;)
        each++;
    if (errno != EINVAL && errno != EPERM)
        return -1;
    bool may_keep = capability >= 0 && errno == EINVAL;
    if (may_keep && syscall(SYS_capget, &header, held) < 0)
        return -1;
    uint32_t kept = may_keep ? held[0].permitted & CAP_TO_MASK(capability) : 0;
    /* The ambient set follows the inheritable one down. */
    struct __user_cap_data_struct wanted[2] = {{.effective = kept, .permitted = kept}};
    return syscall(SYS_capset, &header, wanted) < 0 ? -1 : kept != 0;
}

int sbx_drop_capabilities(void)
{
    return drop_capabilities_but(-1);
}

int sbx_no_new_privs(void)
{
    return prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
}

int sbx_seccomp_install(const void *program, size_t length, unsigned flags)
{
    struct sock_fprog filter = {(unsigned short)length, (struct sock_filter *)program};

    if (length > SBX_MAX_INSTRUCTIONS) {
        errno = E2BIG;
        return -1;
    }
    return (int)syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, flags, &filter);
}

int sbx_lower_limit(int resource, uint64_t soft, uint64_t hard)
{
    struct rlimit limit;

    if (getrlimit(resource, &limit) < 0)
        return -1;
    if (soft < limit.rlim_cur)
        limit.rlim_cur = soft;
    if (hard < limit.rlim_max)
        limit.rlim_max = hard;
    return setrlimit(resource, &limit);
}
