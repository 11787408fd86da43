/* What old kernel headers and other C libraries lack. The numbers are the same on x86-64 and aarch64. */
#pragma once

#include <errno.h>
#include <sys/syscall.h>
#include <unistd.h>

#ifndef TEMP_FAILURE_RETRY /* which musl lacks */
#define TEMP_FAILURE_RETRY(call)                                                                \
    __extension__({                                                                             \
        long outcome_;                                                                          \
        while ((outcome_ = (call)) < 0 && errno == EINTR)                                       \
            continue;                                                                           \
        outcome_;                                                                               \
    })
#endif

enum {
    NR_OPEN_TREE = 428,
    NR_MOVE_MOUNT = 429,
    NR_PIDFD_OPEN = 434,
    NR_CLOSE_RANGE = 436,
    NR_OPENAT2 = 437,
    NR_LANDLOCK_CREATE_RULESET = 444,
    NR_LANDLOCK_ADD_RULE = 445,
    NR_LANDLOCK_RESTRICT_SELF = 446,
    NR_FCHMODAT2 = 452,
};
